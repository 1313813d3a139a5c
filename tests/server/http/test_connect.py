import base64
import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf import json_format

from matinee.v1 import recommender_pb2 as pb
from matinee.v1.types_pb2 import Error
from matinee_server.api.methods import MAX_READ_REQUEST_BYTES
from matinee_server.http.protocol import MAX_HEADER_BYTES
from tests.support.http_client import RECOMMEND, post_json, send_request
from tests.support.server_process import capture_rpc_error

METADATA = [("authorization", "Bearer reader")]
RECORD_FEEDBACK = "/matinee.v1.FeedbackService/RecordFeedback"


def list_movie_ids(response):
    return [movie["movieId"] for movie in response.parse_json()["recommendations"]]


def send_raw_request(server, request):
    host, port = server.http_address.split(":")
    with socket.create_connection((host, port), timeout=90) as connection:
        connection.sendall(request)
        return connection.makefile("rb").readline()


@pytest.mark.parametrize(
    ("rpc", "fields"),
    [
        ("Recommend", {"user_id": "u1", "explain": True, "filter": {"min_year": 1990}}),
        ("Recommend", {"user_id": "u1", "count": 1000}),
        ("Recommend", {"filter": {"exclude_movie_ids": [f"x{n}" for n in range(4000)]}}),
        ("BatchRecommend", {"requests": [{"user_id": "u1"}, {"count": -1}]}),
        ("PredictRatings", {"user_id": "u1", "movie_ids": ["m1", "unknown"]}),
        ("GetUserProfile", {"user_id": "u1"}),
        ("GetModel", {}),
    ],
)
def test_both_encodings_match_grpc(server, rpc, fields):
    def remove_unique_ids(response):
        for each in [response, *(result.response for result in getattr(response, "results", ()))]:
            if getattr(each, "recommendation_id", ""):
                each.recommendation_id = ""
        return response

    request, response_type = getattr(pb, f"{rpc}Request")(**fields), getattr(pb, f"{rpc}Response")
    path, headers = f"/matinee.v1.RecommenderService/{rpc}", {"Content-Type": "application/proto"}
    expected = remove_unique_ids(getattr(server.recommender, rpc)(request, metadata=METADATA))
    text = post_json(server.http_address, path, json_format.MessageToDict(request), "reader")
    binary = post_json(server.http_address, path, request.SerializeToString(), "reader", headers)
    assert remove_unique_ids(json_format.Parse(text.body, response_type())) == expected
    assert remove_unique_ids(response_type.FromString(binary.body)) == expected
    assert binary.headers["content-type"] == "application/proto"


def test_concurrent_calls_each_get_their_own_outcome(server):
    def call_recommend(count):
        response = post_json(server.http_address, RECOMMEND, {"count": count}, "reader")
        return len(list_movie_ids(response)) if response.status == 200 else response.status

    with ThreadPoolExecutor(16) as pool:
        outcomes = [*pool.map(call_recommend, [*range(1, 25), -1] * 2)]
    assert outcomes == [*range(1, 25), 400] * 2


def test_write_shapes_the_next_reply_of_every_worker(server):
    watched = []
    for _ in range(10):
        response = post_json(server.http_address, RECOMMEND, {"userId": "binger"}, "reader")
        movie_ids = list_movie_ids(response)
        assert not {*movie_ids} & {*watched}
        watched.append(movie_ids[0])
        feedback = [{"userId": "binger", "movieId": movie_ids[0], "rating": 5}]
        written = post_json(server.http_address, RECORD_FEEDBACK, {"feedback": feedback}, "player")
        assert written.status == 200


def test_error_has_the_message_of_grpc_and_names_the_field(server):
    request = pb.RecommendRequest(count=-1)
    _, message = capture_rpc_error(server.recommender.Recommend, request, metadata=METADATA)
    response = post_json(server.http_address, RECOMMEND, {"count": -1}, "reader")
    error = response.parse_json()
    assert (response.status, error["code"], error["message"]) == (400, "invalid_argument", message)
    detail = Error.FromString(base64.b64decode(error["details"][0]["value"] + "=="))
    assert detail == Error(code=3, field="count", message=message)


@pytest.mark.parametrize(
    ("body", "headers", "expected_status", "expected_text"),
    [
        (b'{"filter": {"genre": ["Drama"]}}', {}, 400, "filter.genre: is not a field"),
        (b'{"modelVersion": "other"}', {}, 404, "model_version"),
        pytest.param(b"[" * 500_000, {}, 400, "not valid JSON", id="deep nesting"),
        (b"", {}, 400, "not valid JSON"),
        (b"\xff", {"Content-Type": "application/proto"}, 400, "not a valid RecommendRequest"),
        (b"{}", {"Content-Type": "text/plain"}, 415, "Content-Type"),
        (b"{}", {"Content-Type": "Application/JSON; charset=utf-8"}, 200, "recommendations"),
        (b"{}", {"Connect-Timeout-Ms": "0"}, 504, "deadline_exceeded"),
        (b"{}", {"Connect-Timeout-Ms": "1.5"}, 400, "Connect-Timeout-Ms"),
        (b"{}", {"Content-Encoding": "br"}, 501, "Content-Encoding"),
        (b"{}", {"Content-Encoding": "gzip"}, 400, "not valid gzip"),
        (gzip.compress(b"{}", mtime=0), {"Content-Encoding": "gzip"}, 200, "recommendations"),
    ],
)
def test_request_gets_its_status(server, body, headers, expected_status, expected_text):
    response = post_json(server.http_address, RECOMMEND, body, "reader", headers)
    assert response.status == expected_status
    assert expected_text in response.body.decode()


@pytest.mark.parametrize("framing", ["plain", "chunked", "gzip"])
@pytest.mark.parametrize(("excess_bytes", "expected_status"), [(0, 200), (1, 429)])
def test_size_limit_is_that_of_grpc(server, framing, excess_bytes, expected_status):
    body = b"{}".ljust(MAX_READ_REQUEST_BYTES + excess_bytes)
    headers = {"Content-Type": "application/json", "Authorization": "Bearer reader"}
    if framing == "gzip":
        body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
    elif framing == "chunked":
        body = iter([body[:10], body[10:]])
    response = send_request(server.http_address, "POST", RECOMMEND, body, headers)
    assert response.status == expected_status


def test_key_is_checked_before_the_body_arrives(server):
    head = f"POST {RECOMMEND} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    assert b"401" in send_raw_request(server, f"{head}content-length: 99\r\n\r\n".encode())


def test_unfinished_headers_are_refused_at_their_limit(server):
    request = b"GET / HTTP/1.1\r\nhost: localhost\r\nx: ".ljust(MAX_HEADER_BYTES + 1, b"x")
    assert b"431" in send_raw_request(server, request)


@pytest.mark.parametrize(
    ("method", "path", "expected_status"),
    [
        ("GET", RECOMMEND, 405),
        ("POST", "/openapi.json", 405),
        ("POST", "/matinee.v1.RecommenderService/StreamRecommend", 404),
        ("GET", "/../documents.py", 404),
    ],
)
def test_unknown_path_or_method_is_a_connect_error(server, method, path, expected_status):
    response = send_request(server.http_address, method, path)
    assert (response.status, json.loads(response.body)["code"]) == (
        expected_status,
        "unimplemented",
    )
