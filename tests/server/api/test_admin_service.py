import shutil

import pytest
from grpc import StatusCode

from matinee.v1 import admin_pb2 as pb
from matinee.v1.feedback_pb2 import RecordFeedbackRequest, RecordImpressionsRequest
from matinee.v1.recommender_pb2 import RecommendRequest
from matinee.v1.types_pb2 import Feedback
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.observability.traffic import estimate_quantile
from tests.support.http_client import post_json
from tests.support.server_process import Stubs, capture_rpc_error, run_server, wait_until
from tests.support.versions import add_version_copy


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    """Two workers without metrics, and a live, a candidate and a rejected version."""
    models = shutil.copytree(trained("two-stage"), tmp_path_factory.mktemp("admin") / "models")
    repository = ModelRepository(models)
    live = repository.get_live_version()
    candidate = repository.promote(add_version_copy(repository, live), share=50).candidate
    repository.reject_version(rejected := add_version_copy(repository, live))
    with run_server(models, "--workers=2", "--http-port=0", "--drain-seconds=1") as server:
        server.live, server.candidate, server.rejected = live, candidate, rejected
        yield server


def test_caller_has_every_scope_without_keys(server):
    access = server.admin.GetAccess(pb.GetAccessRequest())
    scopes = ["read", "events", "catalog", "privacy"]
    assert access == pb.GetAccessResponse(scopes=scopes, has_store=True)


def test_list_versions_pages_through_every_state(server):
    first = server.admin.ListVersions(pb.ListVersionsRequest(page_size=2))
    last = server.admin.ListVersions(pb.ListVersionsRequest(page_token=first.next_page_token))
    versions = [*first.versions, *last.versions]
    expected = {
        server.live: pb.VERSION_STATE_LIVE,
        server.candidate: pb.VERSION_STATE_CANDIDATE,
        server.rejected: pb.VERSION_STATE_REJECTED,
    }
    assert [(each.model_version, each.state) for each in versions] == sorted(expected.items())[::-1]
    assert {each.model.model for each in versions} == {"two-stage"}
    assert (len(first.versions), last.next_page_token, last.candidate_share) == (2, "", 50)
    for field, value in (("page_size", 101), ("page_token", "x")):
        request = pb.ListVersionsRequest(**{field: value})
        assert capture_rpc_error(server.admin.ListVersions, request)[1].startswith(field)


def test_traffic_sums_all_workers_and_both_transports(server):
    def find_complete_traffic():
        traffic = server.admin.GetTraffic(pb.GetTrafficRequest())
        rpcs = [rpc for rpc in traffic.rpcs if rpc.rpc == "GetModel" and rpc.calls >= 20]
        return rpcs and (traffic, *rpcs)

    path = "/matinee.v1.RecommenderService/GetModel"
    for _ in range(10):
        with Stubs(server.address).channel as channel:
            channel.unary_unary(path)(b"")
        post_json(server.http_address, path, {"modelVersion": "other"})
    traffic, rpc = wait_until(find_complete_traffic)
    assert (rpc.calls, sum(rpc.latency_counts), rpc.errors) == (20, 10, {"NOT_FOUND": 10})
    assert len(rpc.latency_counts) == len(traffic.latency_bounds_seconds) + 1
    assert 0 < rpc.p50_seconds <= rpc.p95_seconds <= rpc.p99_seconds
    assert [worker.store_lag_seconds > 0 for worker in traffic.workers] == [True, True]


def test_estimate_quantile_interpolates_within_a_bucket():
    counts = [0, 0, 0, 50, 50, *[0] * 9]  # From 0.5 to 1 ms, and from 1 to 2.5 ms.
    assert estimate_quantile(counts, 0.25) == pytest.approx(0.75e-3)
    assert estimate_quantile(counts, 0.9) == pytest.approx(2.2e-3)
    assert estimate_quantile([*[0] * 13, 1], 0.5) == 5


def test_burst_of_likes_shows_in_a_movies_trend(server):
    request = pb.GetMovieTrendRequest(movie_id="m7")
    before = server.admin.GetMovieTrend(request)
    feedback = [Feedback(user_id=f"fan-{index}", movie_id="m7", rating=5) for index in range(200)]
    server.feedback.RecordFeedback(RecordFeedbackRequest(feedback=feedback))
    wait_until(lambda: server.admin.GetMovieTrend(request).windows[0].watch_share == 1)
    after = server.admin.GetMovieTrend(request)
    assert after.trending_rank == 1
    assert after.windows[-1].likes > before.windows[-1].likes + 150
    unknown = pb.GetMovieTrendRequest(movie_id="unknown")
    assert capture_rpc_error(server.admin.GetMovieTrend, unknown)[0] == StatusCode.NOT_FOUND


def test_results_find_a_planted_difference(server):
    for index in range(80):
        user_id, version = f"viewer-{index}", server.candidate if index % 2 else server.live
        request = RecommendRequest(user_id=user_id, count=2, model_version=version)
        response = server.recommender.Recommend(request)
        movie_ids = [movie.movie_id for movie in response.recommendations]
        fields = {"user_id": user_id, "recommendation_id": response.recommendation_id}
        server.feedback.RecordImpressions(RecordImpressionsRequest(movie_ids=movie_ids, **fields))
        if version == server.candidate:
            watch = Feedback(movie_id=movie_ids[0], **fields)
            server.feedback.RecordFeedback(RecordFeedbackRequest(feedback=[watch]))
    response = server.admin.GetResults(pb.GetResultsRequest())
    assert {
        (each.model_version, each.HasField("row")): (each.users, each.impressions, each.rate)
        for each in response.results
    } == {
        (version, has_row): (40, 80, rate)
        for version, rate in ((server.live, 0), (server.candidate, 0.5))
        for has_row in (False, True)
    }
    trial = response.trial
    assert trial.verdict == pb.VERDICT_CANDIDATE_BETTER
    assert 0 < trial.interval_low < trial.difference == 0.5 < trial.interval_high
