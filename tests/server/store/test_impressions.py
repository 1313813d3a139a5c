"""The impression log: retries, limits, expiry and erasure."""

import random
import re
import time
from unittest.mock import patch

import pytest
from sqlalchemy import func, select

from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import IMPRESSION_RETENTION_SECONDS, Impression
from matinee_server.store import impressions, open_store, schema
from matinee_server.store.mutations import MutationWriter, RecordImpression
from tests.support.versions import make_manifest

NOW = float(int(time.time()))
SHOWN = Impression("u", "list", ("a", "é"), NOW - 10)


def read_impressions(store):
    with store.open_snapshot() as snapshot:
        return [item for batch in snapshot.stream_impression_batches() for item in batch]


def record_all(store, items):
    MutationWriter(store._database).commit_mutations([RecordImpression(item) for item in items])


def expire_all(store, now):
    with (
        patch("time.time", return_value=now),
        patch("matinee_server.store.mutations.get_current_time", return_value=now),
    ):
        while store.expire_impressions():
            pass


def test_record_impression_stores_each_movie_of_a_list_once(store):
    assert store.record_impression(SHOWN).impressions == [SHOWN]
    assert store.record_impression(SHOWN._replace(time=NOW)).impressions == []
    scrolled = Impression("u", "list", ("é", "c", "c"), NOW - 5)
    other_list = SHOWN._replace(recommendation_id="other", time=NOW)
    record_all(store, [scrolled, scrolled, other_list])
    assert read_impressions(store) == [SHOWN, scrolled._replace(movie_ids=("c",)), other_list]


def test_record_impression_limits_the_movies_of_a_list_over_all_calls(store):
    store.record_impression(SHOWN._replace(movie_ids=tuple(map(str, range(999)))))
    with pytest.raises(RequestError, match="movie_ids: would make more than 1,000"):
        store.record_impression(SHOWN)
    assert len(read_impressions(store)) == 1


def test_record_impression_makes_no_reader_wait(store):
    slots = store.commit_notifier.slots.tobytes()
    store.record_impression(SHOWN)
    assert store.commit_notifier.slots.tobytes() == slots


def test_delete_user_erases_impressions_and_rejects_their_retry(store):
    record_all(store, [SHOWN, other_user := SHOWN._replace(user_id="v")])
    store.delete_user("u")
    with pytest.raises(RequestError, match=r"^event_time"):
        store.record_impression(SHOWN)
    assert store.read_changes_since(0).impressions == read_impressions(store) == [other_user]


def test_backlog_has_the_latest_impressions_whatever_the_checkpoint(store, monkeypatch):
    monkeypatch.setattr("matinee_server.store.snapshot.MAX_LIVE_IMPRESSION_LISTS", 3)
    items = [Impression("u", str(n), ("a",), NOW - 10 + n) for n in range(5)]
    record_all(store, items[::-1])
    manifest = make_manifest(store_id=store.id, revision=1)
    assert list(store.read_changes_for(manifest).impressions) == items[2:]


def test_expiry_removes_old_rows_in_batches(store, monkeypatch):
    monkeypatch.setattr(impressions, "_EXPIRY_BATCH_SIZE", 10)
    monkeypatch.setattr(impressions, "_ERASED_MARGIN_ROWS", 5)
    items = [Impression("u", str(n), ("a",), NOW - 100 + n) for n in range(100)]
    record_all(store, [*items, SHOWN._replace(time=NOW - IMPRESSION_RETENTION_SECONDS - 1)])
    assert not store.expire_impressions()
    expire_all(store, items[79].time + IMPRESSION_RETENTION_SECONDS)
    assert read_impressions(store) == items[80:]
    with store._database.begin_read() as connection:
        assert connection.scalar(select(func.count()).select_from(schema.impressions)) == 25


def test_deletion_and_expiry_leave_no_bytes_in_the_sqlite_file(tmp_path):
    def find_numbers(prefix):
        content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        return {int(match) for match in re.findall(prefix + rb"-(\d{4})", content)}

    rng = random.Random(0)
    items = [
        Impression(f"user-{n:04}", f"list-{n:04}", (f"movie-{n:04}" * rng.randint(1, 20),), NOW + n)
        for n in range(4000)
    ]
    with open_store(ModelRepository(tmp_path)) as store:
        record_all(store, items)
        for expired_count in range(1100, 2000, 37):
            expire_all(store, NOW + expired_count - 1 + IMPRESSION_RETENTION_SECONDS)
        deleted = {*range(expired_count, expired_count + 40), *range(2100, 4000, 100)}
        for number in deleted:
            store.delete_user(f"user-{number:04}")
        expected = set(range(expired_count, 4000)) - deleted
        assert [find_numbers(prefix) for prefix in (b"user", b"list", b"movie")] == [expected] * 3
