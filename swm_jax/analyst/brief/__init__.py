"""The morning brief: what moved, why, what may move next, and how far to trust that."""
