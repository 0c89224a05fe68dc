"""Training on a weighted sample of a long table."""
