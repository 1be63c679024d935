"""Training configs. Name one by its stem (`wm_8b`) or by its path."""
