"""FeedbackService's handlers, on a worker's runtime without a transport."""

import math
import shutil
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from matinee.v1 import feedback_pb2 as pb
from matinee.v1 import types_pb2
from matinee.v1.types_pb2 import Feedback
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.api.feedback_service import FeedbackService
from matinee_server.domain.errors import RequestError
from matinee_server.observability.metrics import MetricsRecorder
from matinee_server.runtime.request_queue import Deadline
from matinee_server.runtime.scheduler import Scheduler
from matinee_server.runtime.served_versions import ServedVersion, ServedVersions
from matinee_server.runtime.store_replicator import StoreReplicator
from matinee_server.runtime.version_loader import load_engine
from matinee_server.store import open_store

NOW = int(time.time())
EARLIER, LATER = Timestamp(seconds=NOW - 100, nanos=123_456_000), Timestamp(seconds=NOW - 50)


@pytest.fixture(scope="module")
def worker(trained, tmp_path_factory):
    """Each test uses its own user ids."""
    models = shutil.copytree(trained("biased-mf"), tmp_path_factory.mktemp("feedback") / "models")
    repository = ModelRepository(models)
    with open_store(repository) as store, closing(StoreReplicator(store)) as replicator:
        replicator.add_engine(engine := load_engine(repository, repository.get_live_version()))
        versions = ServedVersions(ServedVersion(engine))
        scheduler = Scheduler(versions, replicator, MetricsRecorder(), 100)
        methods = FeedbackService(scheduler, store).list_methods()
        yield SimpleNamespace(
            store=store, scheduler=scheduler, methods={m.name: m for m in methods}
        )


def call_rpc(worker, name, **fields):
    method = worker.methods[name]
    reply = method.handler(method.request_type(**fields), Deadline())
    return getattr(pb, f"{name}Response").FromString(reply.outcome)


def export_pages(worker, user_id, page_size=0):
    request = {"user_id": user_id, "page_size": page_size}
    pages = [call_rpc(worker, "ExportUser", **request)]
    while token := pages[-1].next_page_token:
        pages.append(call_rpc(worker, "ExportUser", page_token=token, **request))
    return pages


def export_movie_ids(worker, user_id):
    return {entry.movie_id for page in export_pages(worker, user_id) for entry in page.feedback}


def read_served_history(worker, user_id):
    def read_events(versions):
        return versions.live.engine.get_user_profile(user_id).events

    events = worker.scheduler.run_function(read_events, Deadline(), [user_id])
    return {(event.movie_id, event.rating, event.time) for event in events}


@pytest.mark.parametrize("page_size", [0, 1, 3])
def test_export_user_returns_everything_as_it_was_sent(worker, page_size):
    user_id = f"exported-{page_size}"
    entries = [
        {"rating": 3.7},
        {"thumb": types_pb2.THUMB_DOWN, "recommendation_id": "list"},
        {"rating": 5, "progress": 0.3},
        {"progress": 0},
        {},
        *({"action": action} for action in types_pb2.Action.values()[1:]),
    ]
    sent = [Feedback(movie_id=f"é{n}", event_time=EARLIER, **e) for n, e in enumerate(entries)]
    feedback = [
        Feedback(user_id=user_id, movie_id=f"é{n}", event_time=EARLIER, **entry)
        for n, entry in enumerate(entries)
    ]
    call_rpc(worker, "RecordFeedback", feedback=feedback)
    lists = [
        {"recommendation_id": id_, "movie_ids": ["b", "a"], "event_time": LATER} for id_ in "xyz"
    ]
    for fields in lists * 2:
        call_rpc(worker, "RecordImpressions", user_id=user_id, **fields)
    pages = export_pages(worker, user_id, page_size)
    assert [entry for page in pages for entry in page.feedback] == sent
    assert [i for page in pages for i in page.impressions] == [pb.Impression(**f) for f in lists]
    assert len(pages) == math.ceil((len(sent) + len(lists)) / (page_size or 1000))


def test_export_user_pages_fit_a_reply_and_tokens_are_bound_to_the_user(worker):
    movie_ids = [f"{number:0256}" for number in range(1000)]
    for number in range(20):
        fields = {"recommendation_id": str(number), "movie_ids": movie_ids}
        call_rpc(worker, "RecordImpressions", user_id="heavy", **fields)
    first, last = export_pages(worker, "heavy")
    assert len(first.impressions) + len(last.impressions) == 20
    with pytest.raises(RequestError, match="page_token"):
        call_rpc(worker, "ExportUser", user_id="other", page_token=first.next_page_token)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"progress": 1.5}, "progress"),
        ({"progress": math.nan}, "progress"),
        ({"action": 99}, "action"),
        ({"action": types_pb2.ACTION_CLICK, "progress": 0}, "progress"),
        ({"action": types_pb2.ACTION_DISMISS, "rating": 1}, "rating"),
        ({"action": types_pb2.ACTION_CLEAR_OPINION, "thumb": types_pb2.THUMB_UP}, "thumb"),
        ({"recommendation_id": "x" * 257}, "recommendation_id"),
    ],
)
def test_record_feedback_names_the_invalid_field_and_stores_nothing(worker, fields, field):
    feedback = [Feedback(user_id="atomic", movie_id="m1", **entry) for entry in ({}, fields)]
    with pytest.raises(RequestError) as error_info:
        call_rpc(worker, "RecordFeedback", feedback=feedback)
    assert error_info.value.field == f"feedback[1].{field}"
    assert export_movie_ids(worker, "atomic") == set()


@pytest.mark.parametrize(
    ("name", "fields", "field"),
    [
        ("RecordImpressions", {"recommendation_id": "r"}, "user_id"),
        ("RecordImpressions", {"user_id": "u"}, "recommendation_id"),
        (
            "RecordImpressions",
            {"user_id": "u", "recommendation_id": "r", "movie_ids": ["\0"]},
            "movie_ids",
        ),
        ("MergeUsers", {"source_user_id": "u"}, "target_user_id"),
        ("ExportUser", {"user_id": "u", "page_size": -1}, "page_size"),
        ("ExportUser", {"user_id": "u", "page_token": "é"}, "page_token"),
        ("DeleteUser", {"user_id": "u", "event_time": Timestamp(seconds=NOW * 2)}, "event_time"),
    ],
)
def test_invalid_request_names_the_field(worker, name, fields, field):
    with pytest.raises(RequestError) as error_info:
        call_rpc(worker, name, **fields)
    assert error_info.value.field == field


def test_allow_partial_stores_the_valid_entries_and_lists_the_others(worker):
    call_rpc(worker, "DeleteUser", user_id="partial", event_time=LATER)
    entries = [{"rating": 9}, {"event_time": EARLIER}, {}, {"event_time": LATER}, {"rating": 4}]
    feedback = [Feedback(user_id="partial", movie_id=f"m{n}", **e) for n, e in enumerate(entries)]
    errors = call_rpc(worker, "RecordFeedback", feedback=feedback, allow_partial=True).errors
    assert [(e.index, e.field) for e in errors] == [
        (0, "rating"),
        (1, "event_time"),
        (3, "event_time"),
    ]
    assert export_movie_ids(worker, "partial") == {"m2", "m4"}


def test_redelivered_deletion_erases_nothing_newer(worker):
    call_rpc(
        worker, "RecordFeedback", feedback=[Feedback(user_id="u3", movie_id="m1", event_time=LATER)]
    )
    for _ in range(2):
        call_rpc(worker, "DeleteUser", user_id="u3", event_time=EARLIER)
        call_rpc(worker, "DeleteFeedback", user_id="u3", movie_id="m1", event_time=EARLIER)
        assert read_served_history(worker, "u3") == {("m1", None, LATER.seconds)}


def test_merge_users_moves_the_trained_history_until_the_target_is_deleted(worker):
    call_rpc(worker, "RecordFeedback", feedback=[Feedback(user_id="u1", movie_id="m1", rating=5)])
    history = read_served_history(worker, "u1")
    assert len(history) > 1
    for expected in (history, set()):
        for _ in range(2):
            call_rpc(worker, "MergeUsers", source_user_id="u1", target_user_id="account")
            assert read_served_history(worker, "account") == expected
            assert read_served_history(worker, "u1") == set()
        call_rpc(worker, "DeleteUser", user_id="account")


def test_record_feedback_reports_a_deleted_movie_as_unknown_at_once(worker):
    feedback = [Feedback(user_id="late", movie_id=movie_id) for movie_id in ("m8", "m9")]
    worker.store.delete_movies(["m9"])
    for _ in range(2):
        assert call_rpc(worker, "RecordFeedback", feedback=feedback).unknown_movie_ids == ["m9"]
