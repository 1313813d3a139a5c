"""The events that the store keeps of a pair, against a reference model."""

import itertools

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from matinee_export.data.activity import Slot, get_slot
from matinee_export.data.events import Action
from matinee_server.domain.events import Event

KINDS = [
    {},
    {"progress": 0.95},
    *({"progress": progress} for progress in (0.0, 0.5)),
    *({"rating": rating} for rating in (0.0, 1.0)),
    *({"action": action} for action in list(Action)[1:]),
]
EVENTS = st.builds(
    lambda fields, time: Event("", "m", None, time)._replace(**fields),
    st.just({}) | st.sampled_from(KINDS),
    st.integers(1, 4),
)
USER_NUMBERS = itertools.count()


def select_kept_events(events):
    def get_precedence(event):
        progress = 1 if event.progress is None else event.progress
        return event.time, event.action, event.rating or 0, progress

    kept = {get_slot(event): event for event in sorted(events, key=get_precedence)}
    times = {event.time for event in events if get_slot(event) is Slot.COMPLETION}
    return set(kept.values()), [min(times)] if len(times) > 1 else []


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(batches=st.lists(st.lists(EVENTS, min_size=1, max_size=5), min_size=1, max_size=4))
def test_store_keeps_the_latest_of_each_slot_and_the_first_completion(store, batches):
    user_id = str(next(USER_NUMBERS))
    batches = [[event._replace(user_id=user_id) for event in batch] for batch in batches]
    commits = [store.record_events(batch) for batch in batches]
    stored = store.read_changes_since(commits[0].previous_revision).events
    expected, first_times = select_kept_events(list(itertools.chain(*batches)))
    assert expected <= set(stored) <= {event for commit in commits for event in commit.events}
    assert len(stored) == len(expected) + len(first_times)
    assert [event.time for event in stored if event not in expected] == first_times
