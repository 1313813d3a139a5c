"""The OpenAPI document and the examples of docs/guides/http.md, against a real server."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from matinee.v1 import admin_pb2, catalog_pb2, feedback_pb2, recommender_pb2, types_pb2
from matinee_server.http.proto_comments import read_comments
from tests.support.http_client import RECOMMEND, post_json, send_request
from tests.support.server_process import run_server

ROOT = Path(__file__).parents[3]
FILES = [
    module.DESCRIPTOR
    for module in (recommender_pb2, feedback_pb2, catalog_pb2, admin_pb2, types_pb2)
]


def extract_examples(language, server):
    page = (ROOT / "docs/guides/http.md").read_text().replace("localhost:8080", server.http_address)
    return re.findall(rf"```{language}\n(.*?)```", page.replace('"53"', '"u1"'), re.DOTALL)


def run_example(command, directory):
    environment = os.environ | {"MATINEE_API_KEY": "reader", "npm_config_update_notifier": "false"}
    return subprocess.check_output(command, cwd=directory, env=environment, text=True)


def list_expected_ids(server):
    request = {"userId": "u1", "count": 3, "filter": {"minYear": 1990}}
    movies = post_json(server.http_address, RECOMMEND, request, "reader").parse_json()
    assert len(movies["recommendations"]) == 3
    return [movie["movieId"] for movie in movies["recommendations"]]


def test_comments_match_those_of_protoc(tmp_path):
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT}/proto", f"-o{tmp_path}/set"]
    subprocess.run([*command, "--include_source_info", *(file.name for file in FILES)], check=True)
    expected = {}
    for file in FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file:
        for location in filter(lambda each: each.leading_comments, file.source_code_info.location):
            node, names = file, [file.package]
            for number, index in zip(location.path[::2], location.path[1::2], strict=True):
                node = getattr(node, node.DESCRIPTOR.fields_by_number[number].name)[index]
                names.append(node.name)
            expected[".".join(names)] = re.sub(r"(?m)^ ", "", location.leading_comments).strip()
    comments = [entry for file in FILES for entry in read_comments(file).items()]
    assert {name: text for name, text in comments if text} == expected


def test_document_has_every_unary_rpc_with_comments_and_scopes(server):
    document = send_request(server.http_address, "GET", "/openapi.json").parse_json()
    assert document["paths"].keys() == {
        f"/{service.full_name}/{rpc.name}"
        for file in FILES
        for service in file.services_by_name.values()
        for rpc in service.methods
        if not rpc.client_streaming
    }
    assert all(path["post"]["description"] for path in document["paths"].values())
    deletion = document["paths"]["/matinee.v1.FeedbackService/DeleteUser"]["post"]
    assert deletion["security"] == [{"apiKey": ["privacy"]}]
    min_year = document["components"]["schemas"]["Filter"]["properties"]["minYear"]
    assert "this year or later" in min_year["description"]


@pytest.mark.external
def test_schemathesis_finds_no_failure(models, tmp_path):
    (tmp_path / "keys").write_text("write root")
    # The schema gives the canonical JSON only: the server also checks ranges and ids, and accepts
    # the mapping's alternatives, such as null. test_json.py covers what must be refused.
    excluded_checks = "positive_data_acceptance,negative_data_rejection"
    with run_server(models, "--http-port=0", "--api-keys", tmp_path / "keys") as server:
        command = [
            *(sys.executable, "-m", "schemathesis.cli"),
            *("run", f"{server.http_url}/openapi.json", "--header=Authorization: Bearer root"),
            "--header=Connect-Timeout-Ms: 90000",  # A generated 1 ms would rightly get a 504.
            *("--checks=all", f"--exclude-checks={excluded_checks}", "--phases=fuzzing"),
            *("--max-examples=10", "--seed=1", "--generation-database=none"),
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout


@pytest.mark.external
def test_curl_example_runs(server, tmp_path):
    _serve, command, _generate = extract_examples("sh", server)
    response = json.loads(run_example(["sh", "-c", command], tmp_path))
    assert [movie["movieId"] for movie in response["recommendations"]] == list_expected_ids(server)


@pytest.mark.external
def test_stock_connect_client_runs_on_node(server, tmp_path):
    shutil.copytree(ROOT / "proto", tmp_path / "proto", ignore=shutil.ignore_patterns("*.py*"))
    (tmp_path / "package.json").write_text('{"type": "module"}')
    (tmp_path / ".npmrc").write_text("audit=false\nfund=false\n")
    run_example(["sh", "-ec", extract_examples("sh", server)[-1]], tmp_path)
    (code,) = extract_examples("js", server)
    output = run_example(["node", "--input-type=module", "--eval", code], tmp_path)
    assert output.split() == [*list_expected_ids(server), "count"]
