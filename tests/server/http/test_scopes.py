import pytest
from grpc import StatusCode

from matinee.v1 import admin_pb2, catalog_pb2, feedback_pb2, recommender_pb2
from matinee_server.api.api_keys import REQUIRED_SCOPES, ApiKeys
from matinee_server.api.errors import StatusError
from tests.support.http_client import post_json
from tests.support.server_process import wait_until

RPCS = [
    rpc
    for module in (recommender_pb2, feedback_pb2, catalog_pb2, admin_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for rpc in service.methods
]
KEYS = ("reader", "player", "editor", "support", "root")
RESTRICTED_RPCS_BY_KEY = {
    "player": {"RecordFeedback", "RecordImpressions", "DeleteFeedback"},
    "editor": {
        "UpsertMovies",
        "SetMoviesHidden",
        "DeleteMovies",
        "UpsertRules",
        "DeleteRules",
        "ListMovies",
    },
    "support": {"DeleteUser", "ExportUser", "MergeUsers"},
}


def test_every_rpc_has_a_scope_and_any_other_fails_closed(tmp_path):
    assert {rpc.name for rpc in RPCS} <= REQUIRED_SCOPES.keys()
    (tmp_path / "keys").write_text("write root")
    with pytest.raises(StatusError) as raised:
        ApiKeys(tmp_path / "keys").authorize_call("DropEverything", "Bearer root")
    assert raised.value.status.code.name == "PERMISSION_DENIED"


@pytest.mark.parametrize(
    "rpc", [rpc for rpc in RPCS if not rpc.client_streaming], ids=lambda rpc: rpc.name
)
def test_both_transports_admit_the_same_keys(server, rpc):
    path = f"/{rpc.containing_service.full_name}/{rpc.name}"
    owners = [key for key, names in RESTRICTED_RPCS_BY_KEY.items() if rpc.name in names]
    for key in (*KEYS, "invalid"):
        metadata = [("authorization", f"Bearer {key}")]
        code = server.channel.unary_unary(path).future(b"", metadata=metadata).code()
        status = post_json(server.http_address, path, {}, key).status
        is_denied = bool(owners) and key not in (*owners, "root", "invalid")
        assert (code == StatusCode.PERMISSION_DENIED) == (status == 403) == is_denied
        assert (code == StatusCode.UNAUTHENTICATED) == (status == 401) == (key == "invalid")


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (None, {}),
        ("reader", {"keyName": "line 2", "scopes": ["read"]}),
        ("player", {"keyName": "tv-player", "scopes": ["read", "events"]}),
        ("root", {"keyName": "line 6", "scopes": ["read", "events", "catalog", "privacy"]}),
    ],
)
def test_get_access_describes_the_callers_key(server, key, expected):
    response = post_json(server.http_address, "/matinee.v1.AdminService/GetAccess", {}, key)
    assert response.parse_json() == expected | {"keysRequired": True, "hasStore": True}


@pytest.mark.parametrize(("key", "expected_status"), [("player", 403), ("editor", 200)])
def test_searching_hidden_movies_needs_the_catalog_scope(server, key, expected_status):
    path, request = "/matinee.v1.RecommenderService/SearchMovies", {"query": "picture"}
    assert post_json(server.http_address, path, request, key).status == 200
    response = post_json(server.http_address, path, request | {"includeHidden": True}, key)
    assert response.status == expected_status


def test_audit_log_names_the_key_and_never_the_user(server):
    entry_count = len(server.read_log("audit"))
    request = feedback_pb2.DeleteUserRequest(user_id="forgotten-user")
    server.feedback.DeleteUser(request, metadata=[("authorization", "Bearer support")])
    document = {"movieIds": ["unreleased"], "hidden": True}
    post_json(server.http_address, "/matinee.v1.CatalogService/SetMoviesHidden", document, "editor")
    deletion, hiding = server.read_log("audit")[entry_count:]
    assert (deletion["rpc"], deletion["key_name"]) == ("DeleteUser", "help-desk")
    assert (hiding["key_name"], hiding["targets"], hiding["hidden"]) == (
        "cms",
        ["unreleased"],
        True,
    )
    assert "forgotten-user" not in server.log_file.read_text()


def test_stored_events_and_unknown_ids_are_counted(server):
    def read_counts():
        return [
            server.read_metric("matinee_events_stored_total", kind="feedback"),
            server.read_metric("matinee_unknown_movie_ids_total", access="write"),
        ]

    movie_ids = [f"unknown-{index}" for index in range(700)]
    feedback = [{"userId": "counted", "movieId": movie_id} for movie_id in movie_ids]
    path = "/matinee.v1.FeedbackService/RecordFeedback"
    assert post_json(server.http_address, path, {"feedback": feedback}, "player").status == 200
    wait_until(lambda: min(read_counts()) >= 700)
    assert read_counts()[1] == 700
