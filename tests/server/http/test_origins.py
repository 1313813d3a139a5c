import pytest

from matinee_export.errors import InputError
from matinee_server.domain.settings import ServerSettings
from matinee_server.http.origins import OriginPolicy
from tests.support.http_client import RECOMMEND, post_json, send_request


@pytest.mark.parametrize(
    ("host", "origin", "is_allowed"),
    [
        ("localhost:8080", None, True),
        ("[::1]:8080", "http://[::1]:8080", True),
        ("movies.example", "https://movies.example", True),
        ("localhost:8080", "https://app.example", True),
        ("localhost:8080", "https://other.example", False),
        ("localhost:8080", "http://app.example", False),
        ("localhost:8080", "http://localhost:3000", False),
        ("localhost:8080", "null", False),
        ("rebound.example:8080", "http://rebound.example:8080", False),
        ("rebound.example", None, False),
        ("localhost.rebound.example", None, False),
        ("127.0.0.1.rebound.example", None, False),
    ],
)
def test_only_own_and_listed_sites_are_served(server, host, origin, is_allowed):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    for response in (
        post_json(server.http_address, RECOMMEND, {}, "root", headers),
        send_request(server.http_address, "GET", "/openapi.json", headers=headers),
    ):
        assert response.status == (200 if is_allowed else 403)
        expected = origin if origin == "https://app.example" else None
        assert response.headers["access-control-allow-origin"] == expected


def test_listed_origin_passes_the_preflight_and_reads_errors(server):
    headers = {"Origin": "https://app.example"}
    preflight = send_request(server.http_address, "OPTIONS", RECOMMEND, headers=headers)
    assert preflight.status == 204
    assert "authorization" in preflight.headers["access-control-allow-headers"]
    error = post_json(server.http_address, RECOMMEND, {}, headers=headers)
    assert error.status == 401
    for response in (preflight, error):
        assert response.headers["access-control-allow-origin"] == "https://app.example"


def test_health_needs_no_key_and_no_listed_host(server):
    response = send_request(server.http_address, "GET", "/healthz", headers={"Host": "balancer"})
    assert (response.status, response.parse_json()) == (200, {"status": "SERVING"})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("allowed_hosts", "*"),
        ("allowed_hosts", "movies.example:8080"),
        ("allowed_origins", "*"),
        ("allowed_origins", "app.example"),
        ("allowed_origins", "https://app.example/page"),
    ],
)
def test_invalid_setting_is_named(name, value):
    with pytest.raises(InputError, match=name.replace("_", "-")):
        OriginPolicy(ServerSettings("models", **{name: value}))
