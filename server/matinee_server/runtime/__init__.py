"""Owns a worker's engines: schedules work on them, and follows the store and the pointer."""
