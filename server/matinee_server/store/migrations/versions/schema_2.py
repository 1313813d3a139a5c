"""Add a random token for each commit, by which followers detect a restored backup."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "matinee_commits",
        sa.Column("revision", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("token", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "matinee_expired_tokens",
        sa.Column("first_revision", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("prefixes", sa.LargeBinary, nullable=False),
    )
