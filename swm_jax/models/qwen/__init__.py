"""The network, its place on the devices, and its Hugging Face files."""
