"""The normalization and size limits that apply to every movie, from a file or an upsert."""

from collections.abc import Iterable, Sequence

from matinee_export.data.movie import Movie
from matinee_export.data.titles import split_year
from matinee_export.errors import InputError

MAX_ID_BYTES = 256  # Also the limit for one genre, tag or label.
MAX_TITLE_BYTES = 1_024
MAX_YEAR = 9_999
# Genres are sent with every recommendation: 1,000 of those must fit in gRPC's 4 MiB.
MAX_LIST_BYTES = {"genres": 1_024, "tags": 8_192, "labels": 4_096}
MAX_ATTRIBUTES = 32
MAX_ATTRIBUTE_BYTES = 4_096  # Of all keys and values.
_BYTES_PER_LIST_ENTRY = 2  # Protobuf's tag and length.
_PLACEHOLDER_NAMES = frozenset(("", "(no genres listed)", "unknown"))


class InvalidMovieError(InputError):
    """A movie's `field` is invalid."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field} {problem}")
        self.field = field
        self.problem = problem


def normalize_movie(movie: Movie) -> Movie:
    """Return `trim_movie(movie)`.

    Raises InvalidMovieError if a field exceeds its limit, text contains NUL, or the availability
    window is empty.
    """
    if movie.year is not None and not 1 <= movie.year <= MAX_YEAR:
        raise InvalidMovieError("year", f"must be from 1 to {MAX_YEAR}, or unset")
    movie = trim_movie(movie)
    if "\0" in movie.title:
        raise InvalidMovieError("title", "must not contain a NUL character")
    _check_size("movie_id", movie.movie_id, MAX_ID_BYTES)
    _check_size("imdb_id", movie.imdb_id, MAX_ID_BYTES)
    _check_size("title", movie.title, MAX_TITLE_BYTES)
    for field in MAX_LIST_BYTES:
        _check_name_sizes(field, getattr(movie, field))
    start, end = movie.available_from, movie.available_until
    if start is not None and end is not None and end <= start:
        raise InvalidMovieError("available_until", "must be later than available_from")
    if movie.attributes:
        _check_attributes(movie.attributes)
    return movie


def trim_movie(movie: Movie) -> Movie:
    """Return `movie` with trimmed text, and with its title's year if it has no other.

    Duplicate and placeholder genres, tags and labels are dropped. No limit is checked, so this also
    suits movies that an earlier release accepted.
    """
    return movie._replace(
        title=movie.title.strip(),
        year=movie.year or split_year(movie.title)[1] or None,
        genres=_trim_names(movie.genres),
        tags=_trim_names(movie.tags),
        labels=_trim_names(movie.labels),
    )


def trim_name(name: str) -> str:
    """Strip a genre, tag or label, and collapse its inner whitespace."""
    return " ".join(name.split())


def _trim_names(names: Iterable[str]) -> tuple[str, ...]:
    trimmed = map(trim_name, names)
    return tuple(dict.fromkeys(name for name in trimmed if name.lower() not in _PLACEHOLDER_NAMES))


def _check_name_sizes(field: str, names: Iterable[str]) -> None:
    sizes = [len(name.encode()) for name in names]
    if max(sizes, default=0) > MAX_ID_BYTES:
        raise InvalidMovieError(field, f"must be at most {MAX_ID_BYTES} bytes each")
    if sum(sizes) + _BYTES_PER_LIST_ENTRY * len(sizes) > MAX_LIST_BYTES[field]:
        raise InvalidMovieError(field, f"must be at most {MAX_LIST_BYTES[field]:,} bytes in total")


def _check_attributes(attributes: Sequence[tuple[str, str]]) -> None:
    if len(attributes) > MAX_ATTRIBUTES:
        raise InvalidMovieError("attributes", f"must have at most {MAX_ATTRIBUTES} entries")
    if not all(key for key, _ in attributes):
        raise InvalidMovieError("attributes", "must not have an empty key")
    text = "".join(key + value for key, value in attributes)
    if "\0" in text:
        raise InvalidMovieError("attributes", "must not contain a NUL character")
    _check_size("attributes", text, MAX_ATTRIBUTE_BYTES)


def _check_size(field: str, value: str, max_bytes: int) -> None:
    if len(value.encode()) > max_bytes:
        raise InvalidMovieError(field, f"must be at most {max_bytes:,} bytes")
