"""Add actions, impressions, merges and rules.

The events move to a table of another name, so that an older server fails to use the store, rather
than read a click as a watch or delete a user without their impressions.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _move_events()
    _create_replicated_table(
        "matinee_impressions",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("list_key", sa.LargeBinary, nullable=False, index=True),
        sa.Column("microseconds", sa.BigInteger, nullable=False, index=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    _create_replicated_table(
        "matinee_rules",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("definition", sa.JSON),
    )
    op.create_table(
        "matinee_merges",
        sa.Column("source_hash", sa.LargeBinary, primary_key=True),
        sa.Column("target_number", sa.BigInteger, nullable=False, index=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "matinee_merge_exclusions",
        sa.Column("source_hash", sa.LargeBinary, primary_key=True),
        sa.Column("movie_hash", sa.LargeBinary, primary_key=True),
        sqlite_with_rowid=False,
    )


def _move_events() -> None:
    _create_replicated_table(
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
    op.execute(
        "INSERT INTO matinee_feedback (user_number, movie_id, slot, rating, time,"
        " action, recommendation_id, is_thumb, revision)"
        " SELECT user_number, movie_id, CASE WHEN is_opinion THEN 1 ELSE 0 END, rating, time,"
        " 0, '', FALSE, revision FROM matinee_events"
    )
    op.drop_table("matinee_events")


def _create_replicated_table(name: str, *columns: sa.Column[Any], **options: Any) -> None:
    revision_column = sa.Column("revision", sa.BigInteger, nullable=False, index=True)
    op.create_table(name, *columns, revision_column, **options)
