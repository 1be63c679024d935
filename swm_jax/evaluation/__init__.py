"""Scores for files of prediction rows."""
