import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from matinee.v1 import catalog_pb2, feedback_pb2
from matinee.v1 import recommender_pb2 as pb
from matinee.v1.types_pb2 import Feedback
from matinee_export.errors import InputError
from matinee_server.api.api_keys import ApiKeys
from tests.support.certificates import generate_certificates
from tests.support.http_client import RECOMMEND, post_json
from tests.support.server_process import Stubs, capture_rpc_error, capture_startup_error, run_server

READ = pb.RecommendRequest(user_id="u1")
WRITE = feedback_pb2.RecordFeedbackRequest(
    feedback=[Feedback(user_id="u1", movie_id="m1", rating=4.625)]
)


def build_key_options(key):
    return {"metadata": [("authorization", f"Bearer {key}")]}


def check_health(channel):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == reply.SERVING


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys").write_text("# The website\nread reader-key\n\nwrite writer-key\n")
    return tmp_path / "keys"


def test_api_keys_grant_their_permissions_and_are_not_logged(models, keys):
    with run_server(models, "--api-keys", keys) as server:
        read, write = server.recommender.Recommend, server.feedback.RecordFeedback
        assert capture_rpc_error(read, READ)[0] == StatusCode.UNAUTHENTICATED
        assert (
            capture_rpc_error(read, READ, **build_key_options("wrong-key"))[0]
            == StatusCode.UNAUTHENTICATED
        )
        assert server.recommender.StreamRecommend(iter([])).code() == StatusCode.UNAUTHENTICATED
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            ProtoReflectionDescriptorDatabase(server.channel).get_services()
        check_health(server.channel)

        for rpc, request in (
            (write, WRITE),
            (server.catalog.UpsertMovies, catalog_pb2.UpsertMoviesRequest()),
        ):
            code, _ = capture_rpc_error(rpc, request, **build_key_options("reader-key"))
            assert code == StatusCode.PERMISSION_DENIED
            rpc(request, **build_key_options("writer-key"))
        for key in ("reader-key", "writer-key"):
            assert len(read(READ, **build_key_options(key)).recommendations) == 10
        log = server.log_file.read_text()
        assert "-key" not in log
        assert len(server.read_log()) == len(log.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        "",
        "secret-key",
        "admin secret-key",
        "read secret key",
        "events,admin secret",
        "read k name=secret!",
    ],
)
def test_invalid_key_file_is_rejected_without_quoting_it(tmp_path, text):
    (tmp_path / "keys").write_text(text)
    with pytest.raises(InputError) as raised:
        ApiKeys(tmp_path / "keys")
    assert "secret" not in str(raised.value).removeprefix(str(tmp_path))


def test_client_certificate_is_required_except_on_the_health_port(models, tmp_path):
    files = generate_certificates(tmp_path)
    options = ("--tls-cert", files.cert, "--tls-key", files.key, "--client-ca", files.ca)
    ca, key, cert = (path.read_bytes() for path in (files.ca, files.client_key, files.client_cert))
    with run_server(models, *options, "--health-port", 0) as server:
        address = server.address.replace("127.0.0.1", "localhost")
        trusted = Stubs(address, grpc.ssl_channel_credentials(ca, key, cert))
        assert len(trusted.recommender.Recommend(READ).recommendations) == 10
        for untrusted in (server, Stubs(address, grpc.ssl_channel_credentials(ca))):
            assert (
                capture_rpc_error(untrusted.recommender.Recommend, READ)[0]
                == StatusCode.UNAVAILABLE
            )
        health_stubs = Stubs(server.health_address)
        check_health(health_stubs.channel)
        assert (
            capture_rpc_error(health_stubs.recommender.Recommend, READ)[0]
            == StatusCode.UNIMPLEMENTED
        )


def test_renewed_certificate_is_served_without_a_restart(models, tmp_path):
    (tmp_path / "renewed").mkdir()
    files, renewed = generate_certificates(tmp_path), generate_certificates(tmp_path / "renewed")

    def call_with_ca_file(ca_file):
        credentials = grpc.ssl_channel_credentials(ca_file.read_bytes())
        stubs = Stubs(server.address.replace("127.0.0.1", "localhost"), credentials)
        return stubs.recommender.Recommend.future(READ).code()

    with run_server(models, "--tls-cert", files.cert, "--tls-key", files.key) as server:
        renewed.cert.replace(files.cert)  # The key does not match it yet.
        assert call_with_ca_file(files.ca) == StatusCode.OK
        renewed.key.replace(files.key)
        assert call_with_ca_file(renewed.ca) == StatusCode.OK
        assert call_with_ca_file(files.ca) == StatusCode.UNAVAILABLE


def test_public_host_is_rejected_even_with_tls(tmp_path):
    files = generate_certificates(tmp_path)
    tls = ("--tls-cert", files.cert, "--tls-key", files.key)
    for options in (("--host", "0.0.0.0"), ("--host", "::", *tls)):
        assert "--insecure" in capture_startup_error(tmp_path, *options)


def test_invalid_certificates_are_named(tmp_path):
    files = generate_certificates(tmp_path)
    assert "--tls-cert" in capture_startup_error(tmp_path, "--client-ca", files.ca)
    mismatched = ("--tls-cert", files.cert, "--tls-key", files.client_key)
    assert str(files.client_key) in capture_startup_error(tmp_path, *mismatched)


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.exports = queue.SimpleQueue()

    def Export(self, request, context):
        self.exports.put(request)
        return trace_service_pb2.ExportTraceServiceResponse()


def test_span_joins_the_callers_trace_and_contains_no_key(models, keys):
    collector, listener, trace_id = Collector(), grpc.server(ThreadPoolExecutor(1)), "ab" * 16
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, listener)
    endpoint = f"http://127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
    listener.start()
    options = ("--otlp-endpoint", endpoint, "--api-keys", keys, "--http-port=0")
    with run_server(models, *options, environment={"OTEL_SERVICE_NAME": "movies"}) as server:
        parent = ("traceparent", f"00-{trace_id}-{'cd' * 8}-01")
        metadata = [parent, *build_key_options("reader-key")["metadata"]]
        server.recommender.Recommend(READ, metadata=metadata)
        assert (
            capture_rpc_error(server.recommender.Recommend, READ)[0] == StatusCode.UNAUTHENTICATED
        )
        code, _ = capture_rpc_error(
            server.recommender.Recommend, pb.RecommendRequest(count=-1), metadata=metadata
        )
        assert code == StatusCode.INVALID_ARGUMENT
        post_json(server.http_address, RECOMMEND, {"count": -1}, "reader-key", dict([parent]))
    listener.stop(None)
    export = collector.exports.get_nowait()
    while not collector.exports.empty():
        export.MergeFrom(collector.exports.get())
    span, *_ = export.resource_spans[0].scope_spans[0].spans
    assert span.name == "/matinee.v1.RecommenderService/Recommend"
    attributes = export.resource_spans[0].resource.attributes
    assert {each.key: each.value.string_value for each in attributes}["service.name"] == "movies"
    assert span.trace_id.hex() == trace_id
    assert "reader-key" not in str(export)
    spans = [span for each in export.resource_spans for s in each.scope_spans for span in s.spans]
    (http_span,) = (span for span in spans if "connect_rpc" in str(span))
    assert (http_span.name, http_span.trace_id.hex()) == (RECOMMEND, trace_id)
    assert "invalid_argument" in str(http_span)
