"""Merging users, and deletions that have an `event_time`."""

import time

import pytest

from matinee_export.data.events import Action, hash_id
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Event, Impression, Merge, Tombstone, TrainedEvents

NOW = float(int(time.time()))
OLD, NEW = Event("u", "a", 0.5, NOW - 30), Event("u", "b", 1.0, NOW - 10)
OLD_SHOWN, NEW_SHOWN = (Impression("u", event.movie_id, ("m",), event.time) for event in (OLD, NEW))


def read_merges(store):
    with store.open_snapshot() as snapshot:
        return set(snapshot.read_merges())


def make_merge(source_id, target_id, deleted_movie_ids=""):
    return Merge(hash_id(source_id), target_id, frozenset(map(hash_id, deleted_movie_ids)))


def test_timed_user_deletion_sends_later_rows_again_and_is_idempotent(store):
    store.record_events([OLD, NEW])
    for impression in (OLD_SHOWN, NEW_SHOWN):
        store.record_impression(impression)
    changes = store.delete_user("u", NOW - 20)
    assert changes.tombstones == [Tombstone(hash_id("u"), None, NOW - 20)]
    assert (changes.events, changes.impressions) == ([NEW], [NEW_SHOWN])
    store.record_events([late := Event("u", "c", 1.0, NOW - 15)])
    for repeated in (store.delete_user("u", NOW - 20), store.delete_feedback("u", "c", NOW - 25)):
        assert not repeated.tombstones
    stored = store.read_changes_since(0)
    assert (set(stored.events), stored.impressions) == ({NEW, late}, [NEW_SHOWN])


def test_timed_pair_deletion_keeps_later_events_and_other_movies(store):
    store.record_events([OLD, watch := OLD._replace(rating=None, time=NOW), NEW])
    assert set(store.delete_feedback("u", "a", NOW - 5).events) == {watch}
    assert set(store.read_changes_since(0).events) == {watch, NEW}
    with pytest.raises(RequestError, match="event_time"):
        store.record_events([OLD])


def test_merge_moves_stored_and_trained_history_by_precedence(store):
    newer_opinion = Event("t", "a", 0.0, NOW - 20)
    store.record_events([OLD, NEW, newer_opinion])
    store.record_impression(OLD_SHOWN)
    store.delete_feedback("u", "x")
    trained = [Event("u", "file", 0.25, 0), Event("u", "x", 1.0, 5), NEW._replace(is_thumb=True)]
    for _ in range(2):
        store.merge_users("u", "t", [TrainedEvents(0, trained)])
        stored = store.read_changes_since(0)
        moved = {event._replace(user_id="t") for event in (NEW, trained[0])}
        assert set(stored.events) == {newer_opinion, *moved}
        assert stored.impressions == [OLD_SHOWN._replace(user_id="t")]
        assert [tombstone[:2] for tombstone in stored.tombstones] == [(hash_id("u"), None)]
        assert read_merges(store) == {make_merge("u", "t", "x")}


@pytest.mark.parametrize(
    "stored", [OLD._replace(rating=None, action=Action.CLICK), OLD._replace(rating=0.25)]
)
def test_merge_moves_a_trained_rating_that_has_the_time_of_a_stored_event(store, stored):
    store.record_events([stored])
    store.merge_users("u", "t", [TrainedEvents(0, [OLD])])
    assert OLD._replace(user_id="t") in store.read_changes_since(0).events


@pytest.mark.parametrize("movie_id", [None, OLD.movie_id])
def test_merge_moves_what_a_version_learned_after_a_deletion_of_the_source(store, movie_id):
    """The file rows of a user who was merged into the source after that deletion."""
    deletion = store.delete_feedback("u", movie_id) if movie_id else store.delete_user("u")
    trained = [
        TrainedEvents(deletion.revision - 1, [OLD._replace(time=NOW - 5)]),
        TrainedEvents(deletion.revision, [OLD]),
    ]
    store.merge_users("u", "t", trained)
    assert list(store.read_changes_since(0).events) == [OLD._replace(user_id="t")]


def test_merges_follow_chains_and_the_deletions_of_the_target(store):
    store.merge_users("u", "v")
    store.delete_feedback("v", "a")
    store.merge_users("v", "w")
    store.merge_users("u", "other")
    for _ in range(2):
        store.delete_feedback("w", "b")
    store.delete_feedback("u", "c")
    store.delete_user("u")
    assert read_merges(store) == {make_merge("u", "w", "ab"), make_merge("v", "w", "ab")}
    store.delete_user("w")
    assert read_merges(store) == set()


def test_repeated_merge_restores_nothing_of_a_deleted_target(store):
    store.record_events([OLD])
    store.merge_users("u", "t", [TrainedEvents(0, [NEW])])
    store.delete_user("t")
    store.merge_users("u", "t", [TrainedEvents(0, [NEW])])
    assert (store.read_changes_since(0).events, read_merges(store)) == ([], set())


def test_merge_rejects_equal_ids(store):
    with pytest.raises(RequestError, match="target_user_id"):
        store.merge_users("u", "u")
