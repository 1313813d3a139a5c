"""The client's behavior when replicas, the network or the store fail."""

import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from matinee import Client, Feedback
from matinee.channels import is_loopback_target
from tests.support.fake_network import drop_incoming_packets, run_dns_server, run_tcp_relay
from tests.support.fake_server import run_fake_server


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)


def fail_next_calls(server, rpc, count):
    failures = iter(range(count))

    def handle_request(_, context):
        if next(failures, None) is not None:
            context.abort(grpc.StatusCode.UNAVAILABLE, "injected failure")

    server.handlers[rpc] = handle_request


def test_keepalive_moves_calls_off_a_vanished_replica():
    with (
        run_fake_server() as healthy,
        run_fake_server() as unreachable,
        run_tcp_relay(unreachable.address) as relay,
        Client(f"ipv4:{healthy.address},{relay.address}", connections=1, timeout=30) as client,
    ):
        while not (healthy.received_calls and unreachable.received_calls):
            client.get_model()
        drop_incoming_packets(relay)
        healthy.received_calls.clear()
        for _ in range(4):
            client.get_model()
        assert len(healthy.received_calls) == 4


def test_client_resolves_dns_again_when_its_replica_is_replaced():
    with run_dns_server("127.0.0.1") as dns:
        with run_fake_server() as old_replica:
            port = old_replica.address.rpartition(":")[2]
            client = Client(f"dns://{dns.address}/matinee.test.:{port}", connections=1)
            client.get_model()
        dns.resolved_ip = "127.0.0.2"
        with client, run_fake_server(host="127.0.0.2", port=port) as new_replica:
            client.get_model()
        assert len(new_replica.received_calls) == 1


def test_retries_cover_the_largest_requests():
    long_id = "x" * 256
    with run_fake_server() as server, Client(server.address) as client:
        fail_next_calls(server, "PredictRatings", 1)
        client.predict_ratings("u", [long_id] * 4000)
        fail_next_calls(server, "RecordFeedback", 1)
        client.record_feedback([Feedback(user_id=long_id, movie_id=long_id)] * 10_000)
        assert len(server.received_calls) == 4


def test_failed_writes_do_not_throttle_read_retries():
    with run_fake_server() as server, Client(server.address, connections=1) as client:
        fail_next_calls(server, "RecordFeedback", 1000)
        # Concurrent, so that the backoff delays overlap.
        with ThreadPoolExecutor(16) as pool:
            writes = [pool.submit(client.watch, "u", "m") for _ in range(64)]
        assert all(isinstance(write.exception(), grpc.RpcError) for write in writes)
        fail_next_calls(server, "GetModel", 3)
        client.get_model()
        assert len(server.get_requests("GetModel")) == 4


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "dns:///localhost"])
def test_client_bypasses_the_proxy_for_loopback_targets(host, monkeypatch):
    with run_fake_server() as server, socket.socket() as closed_proxy:
        closed_proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{closed_proxy.getsockname()[1]}")
        with Client(server.address.replace("127.0.0.1", host)) as client:
            client.get_model()


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("LOCALHOST", True),
        ("[::1]:1", True),
        ("0.0.0.0:1", True),
        ("ipv6:[::1]:1", True),
        ("ipv4:127.0.0.1:1,127.0.0.2:1", True),
        ("dns:localhost:1", True),
        ("ipv4:127.0.0.1:1,192.0.2.1:1", False),
        ("dns://127.0.0.1/matinee.test:1", False),
        ("localhost.matinee.test:1", False),
        ("[malformed", False),
        ("", False),
    ],
)
def test_is_loopback_target_parses_grpc_target_syntax(target, expected):
    assert is_loopback_target(target) == expected
