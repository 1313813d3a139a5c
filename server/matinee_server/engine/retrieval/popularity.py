"""Selects the first eligible movies of a ranking."""

from matinee_export.data.arrays import Array
from matinee_server.engine.eligibility import EligibleSet


def scan_ranking(ranking: Array, eligible: EligibleSet, excluded: Array, depth: int) -> Array:
    """Return the first `depth` movies of `ranking` that are eligible and not `excluded`."""
    prefix_length = int((4 * depth + len(excluded)) * eligible.inverse_selectivity)
    while True:
        movies = eligible.filter_movies(ranking[:prefix_length], excluded)
        if len(movies) >= depth or prefix_length >= len(ranking):
            return movies[:depth]
        prefix_length *= 8
