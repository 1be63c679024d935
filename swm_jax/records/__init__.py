"""Transitions, posteriors and prediction rows, and the files that hold them."""
