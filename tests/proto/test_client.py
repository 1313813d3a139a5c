import asyncio
import inspect
import subprocess
import sys
import threading
from dataclasses import replace
from datetime import UTC, datetime

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matinee import (
    Action,
    AsyncClient,
    Client,
    Feedback,
    Filter,
    Movie,
    MovieQuery,
    RecommendRequest,
    Row,
    Rule,
    Thumb,
    Tls,
    request_builders,
)
from matinee.v1.admin_pb2 import ListVersionsResponse
from matinee.v1.catalog_pb2 import ListMoviesResponse, ListRulesResponse
from matinee.v1.feedback_pb2 import ExportUserResponse
from matinee.v1.recommender_pb2 import RecommendResponse, StreamRecommendResponse
from matinee.v1.types_pb2 import Error
from tests.support.certificates import generate_certificates
from tests.support.fake_server import METHODS, run_fake_server

EVENT_TIME = datetime(2020, 5, 17, tzinfo=UTC)
CALLS_BY_METHOD = {
    "recommend": lambda client: client.recommend("u"),
    "batch_recommend": lambda client: client.batch_recommend([RecommendRequest(user_id="u")]),
    "predict_ratings": lambda client: client.predict_ratings("u", ["m"]),
    "find_similar_movies": lambda client: client.find_similar_movies("m"),
    "search_movies": lambda client: client.search_movies("matrix"),
    "get_user_profile": lambda client: client.get_user_profile("u"),
    "get_model": lambda client: client.get_model(),
    "record_feedback": lambda client: client.record_feedback([Feedback(event_time=EVENT_TIME)]),
    "rate": lambda client: client.rate("u", "m", 0, event_time=EVENT_TIME),
    "thumb": lambda client: client.thumb("u", "m", up=False, event_time=EVENT_TIME),
    "watch": lambda client: client.watch("u", "m", event_time=EVENT_TIME),
    "delete_feedback": lambda client: client.delete_feedback("u", "m"),
    "delete_user": lambda client: client.delete_user("u"),
    "upsert_movies": lambda client: client.upsert_movies([Movie(movie_id="m")]),
    "set_movies_hidden": lambda client: client.set_movies_hidden(["m"]),
    "record_action": lambda client: client.record_action(
        "u", "m", Action.ACTION_SAVE, event_time=EVENT_TIME
    ),
    "record_impressions": lambda client: client.record_impressions(
        "u", "r", ["m"], event_time=EVENT_TIME
    ),
    "merge_users": lambda client: client.merge_users("visitor", "u"),
    "export_user": lambda client: client.export_user("u"),
    "delete_movies": lambda client: client.delete_movies(["m"]),
    "get_movies": lambda client: client.get_movies(["m"]),
    "list_movies": lambda client: client.list_movies(),
    "match_movies": lambda client: client.match_movies([MovieQuery(title="Heat")]),
    "upsert_rules": lambda client: client.upsert_rules([Rule(name="r")]),
    "delete_rules": lambda client: client.delete_rules(["r"]),
    "list_rules": lambda client: client.list_rules(),
    "get_access": lambda client: client.get_access(),
    "list_versions": lambda client: client.list_versions(),
    "get_traffic": lambda client: client.get_traffic(),
    "get_movie_trend": lambda client: client.get_movie_trend("m"),
    "get_results": lambda client: client.get_results(),
}
NEVER_RETRIED = {
    *("delete_feedback", "delete_user", "upsert_movies", "set_movies_hidden"),
    *("delete_movies", "upsert_rules", "delete_rules"),
}


@pytest.fixture
def server():
    with run_fake_server() as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.address) as client:
        yield client


def run_async(server, operation, **options):
    async def main():
        async with AsyncClient(server.address, **options) as client:
            return await operation(client)

    return asyncio.run(main())


def fail_first_call(server, code=grpc.StatusCode.UNAVAILABLE):
    def handle_request(request, context):
        if len(server.received_calls) == 1:
            context.abort(code, "injected failure")

    server.handlers = dict.fromkeys(METHODS, handle_request)


def test_client_and_async_client_send_identical_requests_to_every_rpc(server, client):
    async def call_all_methods(client):
        return [await call(client) for call in CALLS_BY_METHOD.values()]

    assert [call(client) for call in CALLS_BY_METHOD.values()] == run_async(
        server, call_all_methods
    )
    sent = [(call.rpc, call.request) for call in server.received_calls]
    assert sent[: len(CALLS_BY_METHOD)] == sent[len(CALLS_BY_METHOD) :]
    assert {rpc for rpc, _ in sent} == set(METHODS) - {"StreamRecommend"}


def test_client_methods_have_a_parameter_for_every_request_field(server, client):
    for name, call in CALLS_BY_METHOD.items():
        call(client)
        if name not in {"rate", "thumb", "watch", "record_action"}:
            fields = set(server.received_calls[-1].request.DESCRIPTOR.fields_by_name)
            assert set(inspect.signature(getattr(client, name)).parameters) == fields | {"timeout"}


def test_recommend_sends_all_options(server, client):
    options = {
        "count": 3,
        "filter": Filter(genres=["Drama"], min_year=0),
        "diversity": 0.5,
        "explain": True,
        "page_token": "next",
        "model_version": "v2",
        "row": Row.ROW_BECAUSE_YOU_WATCHED,
        "anchor_movie_id": "m",
        "group_user_ids": ["a", "b"],
        "exploration": 0.25,
        "with_attributes": True,
        "preview_rules": [Rule(name="draft", boost=2)],
        "ignored_rules": ["stored"],
    }
    client.recommend("007", history={"a": 0, "b": None}, **options)
    history = [Feedback(movie_id="a", rating=0), Feedback(movie_id="b")]
    assert server.get_requests("Recommend") == [
        RecommendRequest(user_id="007", history=history, **options)
    ]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("find_similar_movies", {"movie_id": "m", "count": 2, "with_attributes": True}),
        ("search_movies", {"query": "q", "count": 2, "user_id": "u", "include_hidden": True}),
        ("record_feedback", {"feedback": [], "allow_partial": True}),
        ("delete_feedback", {"user_id": "u", "movie_id": "m", "event_time": EVENT_TIME}),
        ("delete_user", {"user_id": "u", "event_time": EVENT_TIME}),
        ("merge_users", {"source_user_id": "a", "target_user_id": "b"}),
        ("export_user", {"user_id": "u", "page_size": 2, "page_token": "t"}),
        ("list_movies", {"page_size": 2, "page_token": "t", "hidden_only": True}),
        ("list_versions", {"page_size": 2, "page_token": "t"}),
    ],
)
def test_builder_copies_each_argument_to_its_field(name, arguments):
    request = getattr(request_builders, name)(**arguments).request
    assert request == type(request)(**arguments)


def test_upsert_movies_sends_update_mask_and_rejects_an_empty_one():
    request = request_builders.upsert_movies([], update_mask=["labels"]).request
    assert request.update_mask.paths == ["labels"]
    with pytest.raises(ValueError, match="update_mask is empty"):
        request_builders.upsert_movies([], update_mask=[])


@pytest.mark.parametrize(
    ("name", "rpc", "page_type", "arguments"),
    [
        ("iterate_movie_pages", "ListMovies", ListMoviesResponse, ()),
        ("iterate_rule_pages", "ListRules", ListRulesResponse, ()),
        ("iterate_export_pages", "ExportUser", ExportUserResponse, ("u",)),
        ("iterate_version_pages", "ListVersions", ListVersionsResponse, ()),
    ],
)
def test_pagers_follow_page_tokens(server, client, name, rpc, page_type, arguments):
    pages = {"": page_type(next_page_token="second"), "second": page_type()}
    server.handlers = {rpc: lambda request, context: pages[request.page_token]}

    async def list_pages(client):
        return [page async for page in getattr(client, name)(*arguments)]

    assert list(getattr(client, name)(*arguments)) == list(pages.values())
    assert run_async(server, list_pages) == list(pages.values())


def test_rate_thumb_and_watch_send_distinct_feedback(server, client):
    for name in ("rate", "thumb", "watch"):
        CALLS_BY_METHOD[name](client)
    shared_fields = {"user_id": "u", "movie_id": "m", "event_time": EVENT_TIME}
    assert [request.feedback[0] for request in server.get_requests("RecordFeedback")] == [
        Feedback(rating=0, **shared_fields),
        Feedback(thumb=Thumb.THUMB_DOWN, **shared_fields),
        Feedback(**shared_fields),
    ]


@settings(max_examples=30)
@given(st.lists(st.none() | st.datetimes(datetime(1971, 1, 1), timezones=st.just(UTC))))
def test_record_feedback_sets_only_missing_event_times(times):
    feedback = [Feedback(event_time=time) for time in times]
    before = datetime.now(UTC)
    sent = request_builders.record_feedback(feedback).request.feedback
    for time, input_entry, sent_entry in zip(times, feedback, sent, strict=True):
        event_time = sent_entry.event_time.ToDatetime(UTC)
        assert event_time == time if time else before <= event_time <= datetime.now(UTC)
        assert input_entry == Feedback(event_time=time)


def test_rate_keeps_event_time_on_retry(server, client):
    fail_first_call(server)
    client.rate("u", "m", 4)
    first, second = server.get_requests("RecordFeedback")
    assert first.feedback[0].HasField("event_time")
    assert first == second


@pytest.mark.parametrize("name", sorted(CALLS_BY_METHOD.keys() - NEVER_RETRIED))
def test_retries_cover_idempotent_calls(server, client, name):
    fail_first_call(server)
    CALLS_BY_METHOD[name](client)
    assert len(server.received_calls) == 2


@pytest.mark.parametrize("name", sorted(NEVER_RETRIED))
def test_retries_exclude_non_idempotent_writes(server, client, name):
    fail_first_call(server)
    with pytest.raises(grpc.RpcError, match="injected failure"):
        CALLS_BY_METHOD[name](client)
    assert len(server.received_calls) == 1


@pytest.mark.parametrize(
    ("code", "retries"),
    [(grpc.StatusCode.RESOURCE_EXHAUSTED, True), (grpc.StatusCode.UNAVAILABLE, False)],
)
def test_retries_exclude_overload_and_can_be_disabled(server, code, retries):
    fail_first_call(server, code)
    with (
        Client(server.address, retries=retries) as client,
        pytest.raises(grpc.RpcError) as error_info,
    ):
        client.recommend("u")
    assert error_info.value.code() == code


def test_timeout_of_a_call_overrides_the_client_default(server):
    with Client(server.address, timeout=100) as client:
        client.get_model()
        client.get_model(timeout=1000)
    default, overridden = (call.remaining_seconds for call in server.received_calls)
    assert default < 200 < overridden < 2000


def test_connections_are_used_in_round_robin_order(server):
    with Client(server.address, connections=3) as client:
        for _ in range(6):
            client.get_model()
    assert len({call.peer for call in server.received_calls}) == 3


def test_client_balances_over_replicas_and_fails_over(server):
    with run_fake_server() as other_server:
        client = Client(f"ipv4:{server.address},{other_server.address}")
        for _ in range(200):
            client.get_model()
    assert server.received_calls
    assert other_server.received_calls
    call_count = len(server.received_calls)
    with client:
        for _ in range(20):
            client.get_model()
    assert len(server.received_calls) == call_count + 20


def test_api_key_is_sent_with_calls_and_streams(server):
    with Client(server.address, api_key="s3cret") as client:
        client.get_model()
        list(client.stream_recommend([RecommendRequest()]))
    assert [call.metadata["authorization"] for call in server.received_calls] == [
        "Bearer s3cret"
    ] * 2


def test_tls_verifies_server_and_client(tmp_path):
    files = generate_certificates(tmp_path)
    credentials = grpc.ssl_server_credentials(
        [(files.key.read_bytes(), files.cert.read_bytes())], files.ca.read_bytes(), True
    )
    tls = Tls(files.ca, files.client_cert, files.client_key, server_name="localhost")
    with run_fake_server(credentials) as server:
        with Client(server.address, tls=tls) as client:
            client.get_model()
        run_async(server, CALLS_BY_METHOD["get_model"], tls=tls)
        for override in ({"ca": None}, {"server_name": "other"}, {"cert": None, "key": None}):
            client = Client(server.address, tls=replace(tls, **override), retries=False)
            with client, pytest.raises(grpc.RpcError):
                client.get_model()
    assert len(server.received_calls) == 2


def test_api_key_validation_error_omits_the_key():
    with pytest.raises(ValueError, match="printable") as error_info:
        Client(api_key="s3cret\n")
    assert "s3cret" not in str(error_info.value)


def test_set_movies_hidden_rejects_a_string_as_movie_ids(client):
    with pytest.raises(TypeError, match="movie_ids takes a list"):
        client.set_movies_hidden("12")


def test_pages_follow_tokens_to_the_end(server, client):
    next_tokens = {"": "2", "2": "3", "3": ""}
    server.handlers["Recommend"] = lambda request, _: RecommendResponse(
        next_page_token=next_tokens[request.page_token]
    )
    request = RecommendRequest(user_id="u", count=5)

    async def collect_responses(client):
        return [page async for page in client.pages(request)]

    assert list(client.pages(request)) == run_async(server, collect_responses)
    expected = [RecommendRequest(user_id="u", count=5, page_token=token) for token in next_tokens]
    assert server.get_requests("Recommend") == expected * 2


def test_stream_recommend_preserves_order_and_continues_after_an_error(server, client):
    responses = {
        "a": StreamRecommendResponse(response=RecommendResponse(model_version="a")),
        "bad": StreamRecommendResponse(error=Error(code=3, field="count")),
        "b": StreamRecommendResponse(response=RecommendResponse(model_version="b")),
    }
    server.handlers["StreamRecommend"] = lambda wrapped, _: responses[wrapped.request.user_id]
    requests = [RecommendRequest(user_id=user) for user in responses]

    async def yield_requests():
        for request in requests:
            yield request

    async def collect_responses(client):
        return [
            response
            for source in (requests, yield_requests())
            async for response in client.stream_recommend(source)
        ]

    assert list(client.stream_recommend(requests)) == list(responses.values())
    assert run_async(server, collect_responses) == list(responses.values()) * 2


def test_stream_recommend_cancels_the_rpc_when_closed(server, client):
    ended = threading.Event()

    def register_end_callback(request, context):
        context.add_callback(ended.set)

    def yield_one_request_then_block():
        yield RecommendRequest()
        ended.wait(60)

    server.handlers["StreamRecommend"] = register_end_callback
    for _ in client.stream_recommend(yield_one_request_then_block()):
        break
    assert ended.wait(30)


def test_message_import_does_not_load_grpc():
    code = "import sys; from matinee import Filter; sys.exit('grpc' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
