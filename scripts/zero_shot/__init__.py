"""What the scripts that fit and score `zero-shot` share."""
