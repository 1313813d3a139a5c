"""Empty stores on either database, and helpers for testing them."""

import itertools
import os
import secrets
import threading
from contextlib import contextmanager

import psycopg
import pytest
from sqlalchemy import make_url

from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.store import open_store

DATABASES = ["sqlite", pytest.param("postgresql", marks=pytest.mark.external)]


def execute_admin_sql(statement):
    with psycopg.connect(os.environ["MATINEE_TEST_POSTGRES_URL"], autocommit=True) as connection:
        connection.execute(statement)


@contextmanager
def create_empty_database(kind):
    """Yield a URL for `open_store`. None selects the repository's SQLite file."""
    if kind == "sqlite":
        yield None
        return
    name = f"matinee_test_{secrets.token_hex(4)}"
    execute_admin_sql(f"CREATE DATABASE {name}")
    try:
        url = make_url(os.environ["MATINEE_TEST_POSTGRES_URL"]).set(database=name)
        yield url.render_as_string(hide_password=False)
    finally:
        execute_admin_sql(f"DROP DATABASE {name} WITH (FORCE)")


def get_effective_events_by_pair(events):
    """Return each pair's effective event: the latest rating, or else the latest watch."""
    ordered = sorted(events, key=lambda e: (e.rating is not None, e.time, e.rating or 0))
    return {(event.user_id, event.movie_id): event for event in ordered}


def write_until_killed(models, url, prefix, acknowledgements):
    """Runs in a child process. Each write is a pair of events, which must commit atomically."""
    store = open_store(ModelRepository(models), url)
    numbers = itertools.count()

    def write_events():
        for number in numbers:
            user_id = f"{prefix}-{number}"
            store.record_events([Event(user_id, "first", 0.5, 1), Event(user_id, "second", 1.0, 1)])
            os.write(acknowledgements.fileno(), f"{user_id}\n".encode())

    for _ in range(3):
        threading.Thread(target=write_events).start()
    write_events()
