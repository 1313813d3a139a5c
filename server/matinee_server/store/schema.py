"""The store's tables. Each row that a follower needs has the revision that last wrote it."""

from typing import Any

import sqlalchemy as sa

from matinee_export.data.movie import Movie
from matinee_server.domain.filters import Filter
from matinee_server.domain.rows import Row
from matinee_server.domain.rules import Rule

SCHEMA_VERSION = 3  # Also the id of the latest script in migrations/versions.
ALL_MOVIES = b""  # The `movie_hash` of a deleted user's tombstone.

metadata = sa.MetaData()
_ROW_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # SQLite's rowid.

# One row. A sequence cannot provide revisions, because its numbers commit out of order.
state = sa.Table(
    "matinee_state",
    metadata,
    sa.Column("store_id", sa.Text, primary_key=True),
    sa.Column("schema_version", sa.Integer, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
)

# A random token for each recent commit. Revisions are reused after a restore, and tokens are not.
commits = sa.Table(
    "matinee_commits",
    metadata,
    sa.Column("revision", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("token", sa.Text, nullable=False),
    sqlite_with_rowid=False,
)
# The token prefixes of consecutive older commits, concatenated.
expired_tokens = sa.Table(
    "matinee_expired_tokens",
    metadata,
    sa.Column("first_revision", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("prefixes", sa.LargeBinary, nullable=False),
)

# Only this table and `impressions` have user ids. When SQLite moves rows between pages it leaves
# copies that `secure_delete` never clears, so rows are only appended or overwritten at their size.
users = sa.Table(
    "matinee_users",
    metadata,
    sa.Column("number", _ROW_NUMBER, primary_key=True),
    sa.Column("user_hash", sa.LargeBinary, nullable=False, unique=True),
    sa.Column("user_id", sa.Text, nullable=False),
)


def _define_replicated_table(name: str, *columns: sa.Column[Any], **options: Any) -> sa.Table:
    revision = sa.Column("revision", sa.BigInteger, nullable=False, index=True)
    return sa.Table(name, metadata, *columns, revision, **options)


# The deciding event of each `Slot` of a pair.
events = _define_replicated_table(
    "matinee_feedback",
    sa.Column("user_number", sa.BigInteger, primary_key=True),
    sa.Column("movie_id", sa.Text, primary_key=True),
    sa.Column("slot", sa.SmallInteger, primary_key=True),
    sa.Column("rating", sa.Double),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("action", sa.SmallInteger, nullable=False),
    sa.Column("progress", sa.Double),
    sa.Column("recommendation_id", sa.Text, nullable=False),
    sa.Column("is_thumb", sa.Boolean, nullable=False),
    sqlite_with_rowid=False,
)
# The events of schemas 1 and 2, for a read-only store, which is not migrated.
legacy_events = sa.table(
    "matinee_events", *map(sa.column, ("user_number", "movie_id", "rating", "time", "revision"))
)
# See `impressions.py`.
impressions = _define_replicated_table(
    "matinee_impressions",
    sa.Column("number", _ROW_NUMBER, primary_key=True),
    # The user's hash, followed by a prefix of the recommendation id's hash.
    sa.Column("list_key", sa.LargeBinary, nullable=False, index=True),
    sa.Column("microseconds", sa.BigInteger, nullable=False, index=True),  # Unix time.
    # The user id, the recommendation id and the movie ids, separated by NUL.
    sa.Column("content", sa.LargeBinary, nullable=False),
)
tombstones = _define_replicated_table(
    "matinee_tombstones",
    sa.Column("user_hash", sa.LargeBinary, primary_key=True),
    sa.Column("movie_hash", sa.LargeBinary, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sqlite_with_rowid=False,
)
# The user who owns a merged user's rows in training files, and the movies that are deleted there.
merges = sa.Table(
    "matinee_merges",
    metadata,
    sa.Column("source_hash", sa.LargeBinary, primary_key=True),
    sa.Column("target_number", sa.BigInteger, nullable=False, index=True),
    sqlite_with_rowid=False,
)
merge_exclusions = sa.Table(
    "matinee_merge_exclusions",
    metadata,
    sa.Column("source_hash", sa.LargeBinary, primary_key=True),
    sa.Column("movie_hash", sa.LargeBinary, primary_key=True),
    sqlite_with_rowid=False,
)
movies = _define_replicated_table(
    "matinee_movies",
    sa.Column("movie_id", sa.Text, primary_key=True),
    sa.Column("description", sa.JSON, nullable=False),
)
hidden = _define_replicated_table(
    "matinee_hidden",
    sa.Column("movie_id", sa.Text, primary_key=True),
    sa.Column("is_hidden", sa.Boolean, nullable=False),
)
rules = _define_replicated_table(
    "matinee_rules",
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("definition", sa.JSON(none_as_null=True)),  # NULL for a deleted rule.
)


def serialize_movie(movie: Movie) -> dict[str, Any]:
    """Return the JSON of the `description` column. Its keys are a stored format."""
    return {
        "movie_id": movie.movie_id,
        "title": movie.title,
        "year": movie.year,
        "genres": movie.genres,
        "tags": movie.tags,
        "labels": movie.labels,
        "imdb_id": movie.imdb_id,
        "in_catalog": movie.in_catalog,
        "available_from": movie.available_from,
        "available_until": movie.available_until,
        "attributes": movie.attributes,
        "added_time": movie.added_time,
    }


def deserialize_movie(description: dict[str, Any]) -> Movie:
    """Parse the `description` column. Missing keys get defaults, and unknown keys are ignored."""
    return Movie(
        movie_id=description["movie_id"],
        title=description.get("title", ""),
        year=description.get("year"),
        genres=tuple(description.get("genres", ())),
        tags=tuple(description.get("tags", ())),
        labels=tuple(description.get("labels", ())),
        imdb_id=description.get("imdb_id", ""),
        in_catalog=description.get("in_catalog", True),
        available_from=description.get("available_from"),
        available_until=description.get("available_until"),
        attributes=tuple((key, value) for key, value in description.get("attributes", ())),
        added_time=description.get("added_time"),
    )


def serialize_rule(rule: Rule) -> dict[str, Any]:
    """Return the JSON of the `definition` column. Its keys are the protobuf field names."""
    defaults = Filter._field_defaults
    conditions = {k: value for k, value in rule.filter._asdict().items() if value != defaults[k]}
    return rule._asdict() | {"filter": conditions}


def deserialize_rule(definition: dict[str, Any]) -> Rule:
    conditions: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in definition["filter"].items()
    }
    rule = Rule(**definition)
    return rule._replace(filter=Filter(**conditions), rows=tuple(map(Row, rule.rows)))
