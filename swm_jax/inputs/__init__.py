"""Prompts, then tokens, then packed rows, then batches."""
