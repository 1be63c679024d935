"""Code that is shared by the scripts that fit and score the `zero-shot` model."""
