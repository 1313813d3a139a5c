"""The RPCs, through a real server process."""

import math
import queue
import shutil
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError
from urllib.request import urlopen

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from matinee.v1 import catalog_pb2, feedback_pb2, types_pb2
from matinee.v1 import recommender_pb2 as pb
from matinee.v1.types_pb2 import Feedback, Filter, Movie
from matinee_server.api.methods import build_reply
from matinee_server.grpc.streams import MAX_STREAMS
from tests.support.server_process import Stubs, capture_rpc_error, run_server, wait_until

VALID_REQUEST = pb.RecommendRequest(user_id="u1")
INVALID_REQUEST = pb.RecommendRequest(history=[Feedback(movie_id="m1", rating=math.nan)])
MAX_CALLS = 8


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    models = shutil.copytree(trained("biased-mf"), tmp_path_factory.mktemp("services") / "models")
    with run_server(models, "--metrics-port", 0, "--max-calls", MAX_CALLS) as server:
        yield server


def get_movie_ids(response):
    return [movie.movie_id for movie in response.recommendations]


def test_invalid_request_fails_alone_in_unary_batch_and_stream_calls(server):
    code, details = capture_rpc_error(server.recommender.Recommend, INVALID_REQUEST)
    assert (code, details) == (
        StatusCode.INVALID_ARGUMENT,
        "history[0].rating: must be from 1 to 5",
    )
    requests = [
        VALID_REQUEST,
        INVALID_REQUEST,
        pb.RecommendRequest(page_token="nonsense"),
        VALID_REQUEST,
    ]
    batch = server.recommender.BatchRecommend(pb.BatchRecommendRequest(requests=requests)).results
    stream = server.recommender.StreamRecommend(
        pb.StreamRecommendRequest(request=request) for request in requests
    )
    expected = get_movie_ids(server.recommender.Recommend(VALID_REQUEST))
    for first, bad_rating, bad_token, last in (batch, stream):
        assert get_movie_ids(first.response) == get_movie_ids(last.response) == expected
        assert bad_rating.error == types_pb2.Error(
            code=3, field="history[0].rating", message=details
        )
        assert bad_token.error.field == "page_token"


def test_batches_and_streams_preserve_order(server):
    requests = [pb.RecommendRequest(user_id=f"u{n % 7}", count=1 + n % 11) for n in range(1000)]
    batch = server.recommender.BatchRecommend(pb.BatchRecommendRequest(requests=requests)).results
    stream = server.recommender.StreamRecommend(
        pb.StreamRecommendRequest(request=request) for request in requests
    )
    for results in (batch, stream):
        assert [len(get_movie_ids(result.response)) for result in results] == [
            r.count for r in requests
        ]


def test_distinct_applies_to_rows_far_apart_in_a_batch(server):
    requests = [pb.RecommendRequest(user_id=f"u{n % 200}") for n in range(400)]
    request = pb.BatchRecommendRequest(requests=requests, distinct=True)
    rows = [
        get_movie_ids(result.response)
        for result in server.recommender.BatchRecommend(request).results
    ]
    assert all(len({*rows[n], *rows[n + 200]}) == 20 for n in range(200))


def test_reply_over_4_mib_fails_alone(server):
    movies = [
        Movie(movie_id=f"m{n:0255}", title="t" * 1024, genres=[f"{g:0250}" for g in range(4)])
        for n in range(1000)
    ]
    server.catalog.UpsertMovies(catalog_pb2.UpsertMoviesRequest(movies=movies))
    movie_filter = Filter(movie_ids=[movie.movie_id for movie in movies])
    largest = pb.RecommendRequest(count=1000, filter=movie_filter)
    assert len(server.recommender.Recommend(largest).recommendations) == 1000
    requests = [largest, largest, pb.RecommendRequest(count=1)]
    results = server.recommender.BatchRecommend(pb.BatchRecommendRequest(requests=requests)).results
    assert [result.WhichOneof("outcome") for result in results] == ["response", "error", "response"]
    assert (results[1].error.code, results[1].error.message[:6]) == (3, "count:")
    assert build_reply(bytes(4 << 20), "").outcome.field == "count"
    server.catalog.SetMoviesHidden(
        catalog_pb2.SetMoviesHiddenRequest(movie_ids=movie_filter.movie_ids, hidden=True)
    )


def test_record_feedback_accepts_the_largest_request(server):
    user_id = "u" * 256
    feedback = [Feedback(user_id=user_id, movie_id=f"{n:0256}", rating=3) for n in range(10_000)]
    stored = server.feedback.RecordFeedback(feedback_pb2.RecordFeedbackRequest(feedback=feedback))
    assert len(stored.unknown_movie_ids) == 10_000
    profile_request = pb.GetUserProfileRequest(user_id=user_id)
    assert len(server.recommender.GetUserProfile(profile_request).feedback) == 10_000
    server.feedback.DeleteUser(feedback_pb2.DeleteUserRequest(user_id=user_id))
    assert not server.recommender.GetUserProfile(profile_request).feedback


def test_feedback_after_a_deletion_is_stored_or_rejected(server):
    def build_request(**fields):
        feedback = [Feedback(user_id="returning", movie_id="m1", **fields)]
        return feedback_pb2.RecordFeedbackRequest(feedback=feedback)

    now = datetime.now(UTC)
    server.feedback.RecordFeedback(build_request(event_time=now + timedelta(seconds=200)))
    server.feedback.DeleteUser(feedback_pb2.DeleteUserRequest(user_id="returning"))
    code, details = capture_rpc_error(server.feedback.RecordFeedback, build_request(event_time=now))
    assert (code, details.partition(":")[0]) == (
        StatusCode.INVALID_ARGUMENT,
        "feedback[0].event_time",
    )
    server.feedback.RecordFeedback(build_request(rating=2))
    profile = server.recommender.GetUserProfile(pb.GetUserProfileRequest(user_id="returning"))
    assert [entry.rating for entry in profile.feedback] == [2]


def test_unknown_ids_are_reported(server):
    rated = server.recommender.PredictRatings(
        pb.PredictRatingsRequest(user_id="u1", movie_ids=["m1", "nothing", "m2"])
    )
    assert [prediction.movie_id for prediction in rated.predictions] == ["m1", "m2"]
    assert rated.unknown_movie_ids == ["nothing"]
    assert not rated.predictions[0].HasField("rating_stddev")
    for rpc, request, field in (
        ("FindSimilarMovies", pb.FindSimilarMoviesRequest(movie_id="nothing"), "movie_id"),
        ("Recommend", pb.RecommendRequest(model_version="nothing"), "model_version"),
    ):
        code, details = capture_rpc_error(getattr(server.recommender, rpc), request)
        assert (code, details.partition(":")[0]) == (StatusCode.NOT_FOUND, field)


def test_get_model_describes_the_live_version(server):
    model = server.recommender.GetModel(pb.GetModelRequest())
    assert (model.model, model.device, model.scale.high) == ("biased-mf", "cpu", 5)
    assert model.validation.model["rmse"] < model.validation.baseline["rmse"]
    assert not model.HasField("candidate_share")


def test_idle_streams_are_limited_and_block_no_call(server):
    def open_stream():
        requests = queue.SimpleQueue()
        requests.put(pb.StreamRecommendRequest(request=VALID_REQUEST))
        replies = stubs.recommender.StreamRecommend(iter(requests.get, None))
        streams.append((requests, replies))
        return next(replies)

    stubs, streams = Stubs(server.address), []
    for _ in range(MAX_STREAMS):
        assert open_stream().HasField("response")
    with pytest.raises(grpc.RpcError) as raised:
        open_stream()
    assert raised.value.code() == StatusCode.RESOURCE_EXHAUSTED
    assert len(get_movie_ids(stubs.recommender.Recommend(VALID_REQUEST))) == 10

    for requests, replies in streams:
        replies.cancel()
        requests.put(None)
    one_request = [pb.StreamRecommendRequest(request=VALID_REQUEST)]
    wait_until(lambda: stubs.recommender.StreamRecommend(iter([])).code() == StatusCode.OK)
    assert len([*stubs.recommender.StreamRecommend(iter(one_request))]) == 1


def test_calls_over_max_calls_are_rejected_and_counted(server):
    # A unary call whose request is withheld stays in progress for as long as the test likes.
    call_without_request = server.channel.stream_unary("/matinee.v1.RecommenderService/Recommend")
    requests = queue.SimpleQueue()
    calls = [call_without_request.future(iter(requests.get, None)) for _ in range(MAX_CALLS + 3)]
    wait_until(lambda: sum(call.done() for call in calls) >= 3)
    assert {call.code() for call in calls if call.done()} == {StatusCode.RESOURCE_EXHAUSTED}
    for call in calls:
        call.cancel()
        requests.put(None)
    labels = {"rpc": "Recommend", "code": "RESOURCE_EXHAUSTED"}
    wait_until(lambda: server.read_metric("matinee_call_seconds_count", **labels) >= 3)
    wait_until(lambda: server.recommender.Recommend.future(VALID_REQUEST).code() == StatusCode.OK)


def test_reflection_lists_services_and_each_is_healthy(server):
    services = ProtoReflectionDescriptorDatabase(server.channel).get_services()
    matinee_services = [name for name in services if name.startswith("matinee.v1.")]
    assert len(matinee_services) == 4
    check = health_pb2_grpc.HealthStub(server.channel).Check
    for service in ("", *matinee_services):
        reply = check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == reply.SERVING


def test_reflection_v1_is_served(server):
    call = server.channel.stream_stream(
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        reflection_pb2.ServerReflectionRequest.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )
    (response,) = call(iter([reflection_pb2.ServerReflectionRequest(list_services="")]))
    names = [service.name for service in response.list_services_response.service]
    assert "matinee.v1.RecommenderService" in names


def test_oversized_read_is_rejected_before_parsing_and_malformed_one_is_reported(server):
    call = server.channel.unary_unary("/matinee.v1.RecommenderService/Recommend")
    code, details = capture_rpc_error(call, b"\xff" * ((1 << 20) + 1))
    assert code == StatusCode.RESOURCE_EXHAUSTED
    assert details == "the request has 1,048,577 bytes, and the limit is 1,048,576"
    assert capture_rpc_error(call, b"\xff") == (
        StatusCode.INVALID_ARGUMENT,
        "the request is not a valid RecommendRequest",
    )


def test_metrics_port_serves_no_other_path(server):
    with pytest.raises(HTTPError, match="404"):
        urlopen(f"http://{server.metrics_address}/healthz")
