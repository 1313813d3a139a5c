import gc
import itertools
import math
import multiprocessing
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import make_url

from matinee_export.data.movie import Movie
from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Changes, Event
from matinee_server.engine.feedback_overlay import FeedbackOverlay
from matinee_server.store import StoreMismatchError, StoreUnavailableError, open_store, schema
from matinee_server.store.deletions import delete_events
from matinee_server.store.mutations import MutationWriter, Operation, RecordEvents
from tests.support.event_cases import Deletion, Rejected, apply_write
from tests.support.stores import (
    create_empty_database,
    execute_admin_sql,
    get_effective_events_by_pair,
    write_until_killed,
)
from tests.support.versions import make_manifest


def read_revision(store):
    with store.open_snapshot() as snapshot:
        return snapshot.revision


def strip_tokens(changes):
    return Changes(**{field.name: getattr(changes, field.name) for field in fields(Changes)})


def read_effective_events(store):
    return set(get_effective_events_by_pair(store.read_changes_since(0).events).values())


def test_record_is_independent_of_arrival_order(store):
    ratings = [(0.2, 10), (0.0, 20), (0.7, 20), (None, 30)]
    for number, order in enumerate(itertools.permutations(ratings)):
        for rating, timestamp in order:
            store.record_events([Event(str(number), "m", rating, timestamp)])
    assert read_effective_events(store) == {
        Event(str(number), "m", 0.7, 20) for number in range(24)
    }


def test_record_preserves_ids(store):
    events = {Event(id_, id_, 0.5, 1) for id_ in ("007", "7", "a", "A", "a ", "é'\"%;--🎬")}
    store.record_events(events)
    assert read_effective_events(store) == events


def test_record_names_the_entry_that_predates_a_deletion_and_stores_nothing(store):
    revision = store.delete_user("deleted").revision
    events = [Event(user_id, "a", 1.0, time.time() - 2) for user_id in ("retained", "deleted")]
    with pytest.raises(RequestError) as error_info:
        store.record_events(events, server_timed_indices={0})
    assert error_info.value.field == "feedback[1].event_time"
    assert read_revision(store) == revision
    events[1] = events[1]._replace(time=time.time())
    assert set(store.record_events(events).events) == set(events)


def test_commit_mutations_applies_records_and_deletions_in_order(store):
    before, after = (Event("u", movie_id, 1.0, 1) for movie_id in "ab")
    deletion = Operation(lambda transaction: delete_events(transaction, "u", None, None))
    mutations = [RecordEvents([before]), deletion, RecordEvents([after], {0})]
    assert MutationWriter(store._database).commit_mutations(mutations).events == [after]


def test_read_changes_since_returns_only_later_rows(store):
    store.record_events([Event("u", "old", 0.5, 1)])
    store.set_hidden(["old"], True)
    revision = read_revision(store)
    assert strip_tokens(store.read_changes_since(revision)) == Changes(revision)
    movie = Movie("new", "Nul\0 (2020)", 2020, ("Drama",), ("a", "b"), ("EU",))
    store.record_events([Event("u", "old", 0.5, 1), Event("u", "new", None, 2)])
    store.upsert_movies([Movie("new", "Draft"), movie])
    assert strip_tokens(store.read_changes_since(revision)) == Changes(
        revision + 2, [Event("u", "new", None, 2)], [], [movie]
    )


def test_read_changes_for_returns_all_hidden_flags_and_later_events(store):
    store.set_hidden(["a"], True)
    store.record_events([Event("u", "a", 0.5, 1)])
    manifest = make_manifest(store_id=store.id, revision=read_revision(store))
    store.record_events([Event("u", "b", 0.5, 1)])
    assert strip_tokens(store.read_changes_for(manifest)) == Changes(
        3, [Event("u", "b", 0.5, 1)], hidden={"a": True}
    )
    assert len(store.read_changes_for(make_manifest()).events) == 2


def test_large_backlog_is_loaded_without_an_object_per_event(store):
    events = [Event(f"u{n % 50}", f"é{n}", None if n % 3 else 0.5, n + 1) for n in range(3000)]
    store.record_events(events)
    store.read_changes_for(make_manifest())  # Fills SQLAlchemy's caches.
    gc.collect()
    object_count, overlay = len(gc.get_objects()), FeedbackOverlay()
    loaded = store.read_changes_for(make_manifest()).events
    for event in loaded:
        overlay.add_event(event)
    assert len(gc.get_objects()) - object_count < len(events) / 3
    assert set(loaded) == set(events)
    assert [loaded[-1], *loaded[249:252]] == [list(loaded)[-1], *list(loaded)[249:252]]
    assert overlay.merge_events("u0", ()) == events[::50][::-1]


def test_read_changes_for_rejects_other_store_or_later_revision(store):
    store.set_hidden(["a"], True)
    with pytest.raises(StoreMismatchError, match="another store"):
        store.read_changes_for(make_manifest(store_id="other", revision=1))
    with pytest.raises(StoreMismatchError, match="restored from a backup"):
        store.read_changes_for(make_manifest(store_id=store.id, revision=2))


def test_open_store_rejects_newer_schema(store, tmp_path, url):
    with store._database.begin_write() as connection:
        connection.execute(schema.state.update().values(schema_version=99))
    with pytest.raises(StoreMismatchError, match="schema 99"):
        open_store(ModelRepository(tmp_path), url)


def test_snapshot_excludes_later_writes(store):
    store.record_events([Event("u", "a", 0.5, 1)])
    with store.open_snapshot() as snapshot:
        store.record_events([Event("u", "b", 0.5, 1)])
        store.delete_user("u")
        rows = [tuple(row) for batch in snapshot.stream_event_batches(8) for row in batch]
    assert rows == [Event("u", "a", 0.5, 1)]


@pytest.mark.parametrize(
    ("event", "field"),
    [
        (Event("u", "m", math.nan, 1), "rating"),
        (Event("u", "m", 1.5, 1), "rating"),
        (Event("u", "m", 1.0, math.inf), "event_time"),
        (Event("u\0", "m", 1.0, 1), "user_id"),
    ],
)
def test_record_stores_nothing_if_one_event_is_invalid(store, event, field):
    with pytest.raises(InputError, match=field):
        store.record_events([Event("fine", "m", 1.0, 1), event])
    assert read_revision(store) == 0


def test_group_commit_batches_writes_and_isolates_invalid_one(store, monkeypatch):
    groups, entered, resume = [], threading.Event(), threading.Event()
    commit = MutationWriter.commit_mutations

    def commit_when_resumed(writer, writes):
        groups.append(len(writes))
        entered.set()
        resume.wait()
        return commit(writer, writes)

    monkeypatch.setattr(MutationWriter, "commit_mutations", commit_when_resumed)
    events = [Event(str(number), "m", 0.5, 1) for number in range(6)]
    with ThreadPoolExecutor(8) as executor:
        valid_writes = [executor.submit(store.record_events, events[:1])]
        entered.wait()
        valid_writes += [executor.submit(store.record_events, [event]) for event in events[1:]]
        invalid_write = executor.submit(store.upsert_movies, [Movie("m", title=object())])
        while store._committer._queue.qsize() < 6:
            time.sleep(0.001)
        resume.set()
    assert groups[:2] == [1, 6]
    assert invalid_write.exception()
    assert not any(future.exception() for future in valid_writes)
    assert read_effective_events(store) == set(events)


def test_commit_times_out_when_blocked(store, monkeypatch):
    monkeypatch.setattr("matinee_server.store.group_commit.COMMIT_TIMEOUT_SECONDS", 0.1)
    with store._database.begin_write(), pytest.raises(StoreUnavailableError, match="timed out"):
        store.set_hidden(["a"], True)


def test_read_changes_since_misses_no_concurrent_write(tmp_path, url):
    def write_events(name):
        with open_store(ModelRepository(tmp_path), url) as store:
            for number in range(40):
                store.record_events([Event(name, str(number), 0.5, 1)])

    received, revision = [], 0
    with ThreadPoolExecutor() as executor:
        writers = [
            executor.submit(write_events, name) for name in "abc"
        ]  # They race to create it, too.
        with open_store(ModelRepository(tmp_path), url) as store:
            finished = False
            while not finished:
                finished = all(writer.done() for writer in writers)
                changes = store.read_changes_since(revision)
                received, revision = received + changes.events, changes.revision
    assert [writer.exception() for writer in writers] == [None] * 3
    assert len(received) == len(set(received)) == 120


def test_commit_notifier_changes_after_every_write(store, tmp_path, url):
    with open_store(ModelRepository(tmp_path), url) as reader:
        values = [reader.commit_notifier.slots.tobytes()]
        for _ in range(3):
            store.record_events([Event("u", "m", 0.5, 1)])
            values.append(reader.commit_notifier.slots.tobytes())
    assert len(set(values)) == 4


def test_record_loses_no_acknowledged_write_on_sigkill(tmp_path, url):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.stores", "matinee_server.store.factory"])
    rng = random.Random(0)
    acknowledged = set()
    for iteration in range(50):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=write_until_killed, args=(tmp_path, url, iteration, sender))
        child.start()
        sender.close()
        with receiver, os.fdopen(receiver.fileno(), closefd=False) as lines:
            acknowledged.add(next(lines).strip())
            time.sleep(rng.uniform(0, 0.02))
            child.kill()
            acknowledged.update(line.strip() for line in lines)
        child.join()
    with open_store(ModelRepository(tmp_path), url) as store:
        events = store.read_changes_since(0).events
    stored = {event.user_id for event in events}
    assert acknowledged <= stored
    assert len(events) == 2 * len(stored)


@pytest.mark.external
def test_store_reconnects_after_database_outage(tmp_path):
    with (
        create_empty_database("postgresql") as url,
        open_store(ModelRepository(tmp_path), url) as store,
    ):
        name = make_url(url).database
        store.record_events([Event("u", "before", 0.5, 1)])
        execute_admin_sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        execute_admin_sql(
            f"SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity WHERE datname = '{name}'"
        )
        for attempt in (
            lambda: read_revision(store),
            lambda: store.record_events([Event("secret", "m", 0.5, 1)]),
        ):
            with pytest.raises(StoreUnavailableError, match="unavailable") as error_info:
                attempt()
            assert "secret" not in str(error_info.value)
        execute_admin_sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        store.record_events([Event("u", "after", 0.5, 1)])
        assert {event.movie_id for event in read_effective_events(store)} == {"before", "after"}


USERS, MOVIES = st.sampled_from("uv"), st.sampled_from("ab")
RATINGS = st.sampled_from([None, 0.0, 1.0])
EVENTS = st.tuples(USERS, MOVIES, RATINGS, st.integers(1, 6)).map(lambda fields: Event(*fields))
STEPS = st.one_of(
    st.tuples(st.just("record"), EVENTS),
    st.tuples(st.just("record"), EVENTS),
    st.tuples(st.just("delete"), st.tuples(USERS, st.none() | MOVIES, st.integers(0, 6))),
    st.tuples(st.just("poll"), st.none()),
)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(steps=st.lists(STEPS, min_size=5, max_size=25))
def test_store_and_follower_match_reference_model(store, steps):
    with store._database.begin_write() as connection:
        for table in (schema.events, schema.tombstones):
            connection.execute(table.delete())
    events, deleted_events, deletions, overlay, revision = [], [], [], FeedbackOverlay(), 0

    def is_covered(event, deletion):
        return deletion.user_id == event.user_id and deletion.movie_id in (None, event.movie_id)

    for kind, step in [*steps, ("poll", None)]:
        if kind == "record":
            times = [deletion.time for deletion in deletions if is_covered(step, deletion)]
            times += [event.time for event in deleted_events if event[:2] == step[:2]]
            if any(step.time <= timestamp for timestamp in times):
                apply_write(store, Rejected(step))
            else:
                apply_write(store, step)
                events.append(step)
        elif kind == "delete":
            deletions.append(deletion := Deletion(*step))
            apply_write(store, deletion)
            deleted_events += [event for event in events if is_covered(event, deletion)]
            events = [event for event in events if not is_covered(event, deletion)]
        else:
            changes = store.read_changes_since(revision)
            for tombstone in changes.tombstones:
                overlay.add_tombstone(tombstone)
            for event in changes.events:
                overlay.add_event(event)
            revision = changes.revision
            actual = {event for user in "uv" for event in overlay.merge_events(user, ())}
            assert actual == read_effective_events(store)
            assert actual == set(get_effective_events_by_pair(events).values())


def test_deserialize_movie_defaults_missing_keys_and_ignores_unknown_ones():
    assert schema.deserialize_movie({"movie_id": "m", "future_key": 1}) == Movie("m")
    movie = Movie("m", "Title", 1999, ("Drama",), ("tag",), ("uk",), "tt1")
    assert schema.deserialize_movie(schema.serialize_movie(movie)) == movie


def test_upsert_movies_keeps_a_row_written_after_read_revision(store):
    read_revision = store.upsert_movies([Movie("a", "Old"), Movie("b", "Old")]).revision
    store.upsert_movies([Movie("a", "Concurrent")])
    assert not store.upsert_movies([Movie("a", "File")], read_revision).movies
    store.upsert_movies([Movie("a", "File"), Movie("b", "File")], read_revision)
    titles = {movie.movie_id: movie.title for movie in store.read_changes_since(0).movies}
    assert titles == {"a": "Concurrent", "b": "File"}
