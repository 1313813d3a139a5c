"""Sparse item-to-item neighbors, which keep what low rank loses: sequels, series and niches."""
