"""Which movies a list or a rule selects. The `.proto` files document each field."""

from typing import NamedTuple


class Filter(NamedTuple):
    """Restrictions on the movies of a list. `engine/eligibility.py` interprets them."""

    genres: tuple[str, ...] = ()
    exclude_genres: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    min_year: int | None = None
    max_year: int | None = None
    movie_ids: tuple[str, ...] = ()
    exclude_movie_ids: tuple[str, ...] = ()
    min_predicted_rating: float | None = None
    any_labels: tuple[str, ...] = ()
    exclude_labels: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    include_watched: bool = False
