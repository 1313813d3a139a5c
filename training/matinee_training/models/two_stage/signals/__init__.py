"""Retrieval signals: scores that are inner products of a user and a movie vector."""
