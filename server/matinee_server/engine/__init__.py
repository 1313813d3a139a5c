"""Ranks movies for users, in batches, from one model version and the changes since its training."""
