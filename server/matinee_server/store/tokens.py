"""Commit tokens: a random value per revision, which tells a restored history from a lost one.

An expired token leaves a prefix behind, because a rollback can return to a version of any age.
"""

import secrets
from itertools import groupby

from sqlalchemy import Connection, bindparam, select

from matinee_server.store.driver_statement import DriverStatement
from matinee_server.store.schema import commits, expired_tokens

# A follower that falls further behind must reload. Tokens take about 3 MB in SQLite.
RETAINED_TOKEN_COUNT = 100_000
TOKEN_PRUNE_INTERVAL = 1000
_PREFIX_BYTES = 4  # Trades disk space per commit against a 2^-32 chance of missing a restore.

_INSERT_TOKEN = DriverStatement(commits.insert())
_SELECT_TOKEN = DriverStatement(
    select(commits.c.token).where(commits.c.revision == bindparam("revision"))
)


def create_token(connection: Connection, revision: int) -> None:
    _INSERT_TOKEN.write_rows(connection, [(revision, secrets.token_hex(8))])
    if revision % TOKEN_PRUNE_INTERVAL == 0:
        _expire_tokens(connection, revision - RETAINED_TOKEN_COUNT)


def read_token(connection: Connection, revision: int) -> str:
    """Return the token of `revision`, or "" if it has expired or the revision never had one."""
    rows = _SELECT_TOKEN.read_rows(connection, revision)
    return rows[0].token if rows else ""


def read_token_prefix(connection: Connection, revision: int) -> str:
    """Return as much as is stored of the token of `revision`: "" only if it never had one."""
    if token := read_token(connection, revision):
        return token
    first_revision = expired_tokens.c.first_revision
    query = select(expired_tokens).where(first_revision <= revision).order_by(first_revision.desc())
    if (row := connection.execute(query.limit(1)).first()) is None:
        return ""
    start = (revision - row.first_revision) * _PREFIX_BYTES
    return row.prefixes[start : start + _PREFIX_BYTES].hex()


def _expire_tokens(connection: Connection, last_revision: int) -> None:
    statement = commits.delete().where(commits.c.revision <= last_revision).returning(commits)
    expired = enumerate(sorted(connection.execute(statement)))
    # One row for each run of revisions: during an upgrade, schema 1 servers commit without tokens.
    for _, run in groupby(expired, lambda entry: entry[1].revision - entry[0]):
        rows = [row for _, row in run]
        prefixes = b"".join(bytes.fromhex(row.token)[:_PREFIX_BYTES] for row in rows)
        values = {"first_revision": rows[0].revision, "prefixes": prefixes}
        connection.execute(expired_tokens.insert(), values)
