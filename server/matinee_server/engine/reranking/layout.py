"""Fills the positions of a list from its scored candidates.

A list is filled in blocks of ten positions, each exactly as a page of ten would be. So two pages
of ten are one page of twenty, also where a position depends on the movies before it.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from matinee_export.data.arrays import Array
from matinee_server.engine.reranking import exploration
from matinee_server.engine.reranking.rules import Pin, match_subset

BLOCK_LENGTH = 10

type Placement = tuple[int, str]
"""The position of a candidate in the candidates' arrays, and its source."""


def assign_pins(
    pins: Sequence[Pin], movies: Array, scores: Array, earlier_movies: Array
) -> dict[int, Placement]:
    """Return the best candidate of each pin, by offset. A taken offset passes it to the next."""
    placements: dict[int, Placement] = {}
    is_free, next_offset = np.ones(len(movies), bool), 0
    for pin in pins:
        offset = max(pin.offset, next_offset)
        if offset < len(earlier_movies):
            if match_subset(pin.movies, earlier_movies[offset : offset + 1])[0]:
                next_offset = offset + 1
        elif len(matches := (match_subset(pin.movies, movies) & is_free).nonzero()[0]):
            best = int(matches[np.lexsort((movies[matches], -scores[matches]))[0]])
            placements[offset], is_free[best], next_offset = (best, pin.source), False, offset + 1
    return placements


def fill_positions(
    offsets: range,
    order: list[int],
    window_length: int,
    arrange_window: Callable[[list[int], list[int]], list[int]],
    pins: dict[int, Placement],
    explored: list[int],
    exploration_share: float,
) -> tuple[list[int], dict[int, str]]:
    """Return the candidates for `offsets`, and the sources that are not the model, by position.

    Args:
        offsets: The positions of this page in the whole list.
        order: The candidates, best first.
        window_length: How many of the best remaining candidates compete for a block.
        arrange_window: Orders those, given the candidates that this page already has.
        pins: The pinned candidates by offset, which take no other position while others remain.
        explored: The candidates for exploration, best first.
        exploration_share: The share of positions for them.
    """
    taken = {candidate for candidate, _ in pins.values()}
    selected: list[int] = []
    sources: dict[int, str] = {}

    def skip_taken(candidates: list[int]) -> Iterator[int]:
        return (candidate for candidate in candidates if candidate not in taken)

    remaining_explored = skip_taken(explored)
    for start in offsets[::BLOCK_LENGTH]:
        window = [*islice(skip_taken(order), window_length)]
        remaining = skip_taken(arrange_window(window, selected) if window else [])
        for offset in range(start, min(start + BLOCK_LENGTH, offsets.stop)):
            candidate, source = pins.pop(offset, (None, ""))
            is_open = candidate is None and exploration_share
            if is_open and exploration.is_exploration_offset(offset, exploration_share):
                candidate, source = next(remaining_explored, None), exploration.SOURCE
            if candidate is None:
                candidate, source = next(remaining, None), ""
            if candidate is None:  # The list is too short to reach the remaining pins.
                if not pins:
                    return selected, sources
                candidate, source = pins.pop(min(pins))
            if source:
                sources[len(selected)] = source
            selected.append(candidate)
            taken.add(candidate)
    return selected, sources
