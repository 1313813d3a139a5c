"""Data loading, model fitting and offline evaluation."""
