"""Options that override what is inferred from the input."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from matinee_export.data.rating_scale import RatingScale
from matinee_training.data.tables.column_mapping import Field


@dataclass(frozen=True)
class ReadOptions:
    """A column is a name, a 1-based position or "none". An option that is None is inferred."""

    user_column: str | None = None
    movie_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    confidence_column: str | None = None
    scale: RatingScale | None = None
    date_format: str | None = None  # A strptime format, such as "%d/%m/%Y".
    encoding: str | None = None
    live_scale: RatingScale | None = None  # Set by `train`; applies if `scale` is None.
    progress_column: str | None = None
    action_column: str | None = None
    event_types: str | None = None  # The actions to read, such as "rating,purchase=watch".
    unrated: float | None = None  # The rating that means "not rated".
    query: str | None = None  # SQL, if the data is a database URL.
    movies_query: str | None = None  # This and the rest apply to the movies file.
    catalog_id_column: str | None = None
    title_column: str | None = None
    year_column: str | None = None
    genres_column: str | None = None

    def apply_overrides(self, fields: Iterable[Field]) -> list[Field]:
        """Give each field the value of its option: `user_column` for `--user-column`."""
        return [
            replace(field, override=vars(self).get(field.option[2:].replace("-", "_")))
            for field in fields
        ]
