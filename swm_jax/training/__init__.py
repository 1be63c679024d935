"""The two objectives and the loop that trains on them."""
