"""A world model and an attributor that need no training: a pretrained backbone, read as it is."""
