"""Servers with settings of their own: TLS, a limit of one call, and shutdown."""

import socket
import ssl
from contextlib import contextmanager

import pytest

from tests.support.certificates import generate_certificates
from tests.support.http_client import RECOMMEND, post_json, send_request
from tests.support.server_process import capture_startup_error, run_server, wait_until


@contextmanager
def start_call(server):
    """Yield a function that completes a call which the server has already admitted."""
    with socket.create_connection(tuple(server.http_address.split(":")), timeout=90) as connection:
        connection.sendall(
            f"POST {RECOMMEND} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
            "content-length: 2\r\nexpect: 100-continue\r\n\r\n".encode()
        )
        lines = connection.makefile("rb")
        assert lines.readline() + lines.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"

        def complete_call():
            connection.sendall(b"{}")
            return lines.readline()

        with lines:
            yield complete_call


def test_port_of_another_server_is_refused(server, models):
    port = server.http_address.split(":")[1]
    assert "already in use" in capture_startup_error(models, "--port=0", "--http-port", port)


def test_excess_calls_are_shed_and_admitted_calls_drain(models):
    def is_port_closed():
        try:
            send_request(server.http_address, "GET", "/healthz")
        except ConnectionError:
            return True
        return False

    with run_server(models, "--http-port=0", "--max-calls=1", "--drain-seconds=60") as server:
        with start_call(server):
            assert post_json(server.http_address, RECOMMEND, {}).status == 429
            deletion = "/matinee.v1.FeedbackService/DeleteUser"
            assert post_json(server.http_address, deletion, {"userId": "u1"}).status == 200
        wait_until(lambda: post_json(server.http_address, RECOMMEND, {}).status == 200)

        traffic = "/matinee.v1.AdminService/GetTraffic"  # Without --metrics-port.
        wait_until(
            lambda: b"RESOURCE_EXHAUSTED" in post_json(server.http_address, traffic, {}).body
        )

        with start_call(server) as complete_call:
            server.process.terminate()
            wait_until(is_port_closed)
            assert complete_call() == b"HTTP/1.1 200 OK\r\n"
        assert server.process.wait() == 0


def test_client_certificate_is_required_and_renewals_apply(models, tmp_path):
    (tmp_path / "renewed").mkdir()
    files, renewed = generate_certificates(tmp_path), generate_certificates(tmp_path / "renewed")

    def create_context(server_files, client_files):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(server_files.ca)
        if client_files:
            context.load_cert_chain(client_files.client_cert, client_files.client_key)
        return context

    def assert_only_first_is_served(trusted, *untrusted):
        assert post_json(server.http_address, RECOMMEND, {}, context=trusted).status == 200
        for context in untrusted:
            with pytest.raises((ssl.SSLError, ConnectionError)):
                post_json(server.http_address, RECOMMEND, {}, context=context)

    old, new = create_context(files, files), create_context(renewed, renewed)
    old_client, anonymous = create_context(renewed, files), create_context(renewed, None)
    options = ("--tls-cert", files.cert, "--tls-key", files.key, "--client-ca", files.ca)
    with run_server(models, *options, "--http-port=0", "--drain-seconds=1") as server:
        assert_only_first_is_served(old, create_context(files, None), None)
        for name in ("cert", "key", "ca"):
            getattr(renewed, name).replace(getattr(files, name))
        assert_only_first_is_served(new, old, old_client, anonymous)
