"""The rules of export `data/events.py`, the store's SQL and the engine's overlay, on one table."""

from itertools import groupby

import pytest

from matinee_export.data.events import select_effective_events
from matinee_server.domain.events import Event
from matinee_server.engine.feedback_overlay import FeedbackOverlay
from tests.support.event_cases import EVENT_CASES, UNDELETED_CASES, apply_write


def read_effective_events(store):
    return set(select_effective_events(store.read_changes_since(0).events))


def merge_changes(trained_events, changes_list):
    overlay = FeedbackOverlay()
    for changes in changes_list:
        for tombstone in changes.tombstones:
            overlay.add_tombstone(tombstone)
        for event in changes.events:
            overlay.add_event(event)
    return {
        event
        for user_id in "uv"
        for event in overlay.merge_events(
            user_id, [event for event in trained_events if event.user_id == user_id]
        )
    }


@pytest.mark.parametrize(("events", "expected"), UNDELETED_CASES)
def test_select_effective_events_gives_expected_events(events, expected):
    assert set(select_effective_events(events)) == expected


@pytest.mark.parametrize(("events", "expected"), UNDELETED_CASES)
def test_overlay_merges_undeduplicated_events_by_the_same_precedence(events, expected):
    assert set(FeedbackOverlay().merge_events("u", events)) == expected


@pytest.mark.parametrize(("writes", "expected"), EVENT_CASES)
def test_store_gives_expected_events_for_batched_writes(store, writes, expected):
    for kind, group in groupby(writes, type):
        if kind is Event:
            store.record_events(group)
        else:
            for write in group:
                apply_write(store, write)
    assert read_effective_events(store) == expected


@pytest.mark.parametrize(("writes", "expected"), EVENT_CASES)
def test_store_and_overlay_give_expected_events_for_any_checkpoint(store, writes, expected):
    commits, checkpoints = [], [set()]
    for write in writes:
        if changes := apply_write(store, write):
            commits.append(changes)
            checkpoints.append(read_effective_events(store))
    assert checkpoints[-1] == expected
    for revision, trained_events in enumerate(checkpoints):
        assert merge_changes(trained_events, commits[revision:]) == expected
        for since in range(revision + 1):  # A restart, and changes that overlap the version's.
            assert merge_changes(trained_events, [store.read_changes_since(since)] * 2) == expected
