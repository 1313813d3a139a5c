"""Importing one user's history from a Letterboxd or IMDb export, or from a plain-text list."""

from matinee_training.data.history_import.history import ImportedHistory, read_history

__all__ = ["ImportedHistory", "read_history"]
