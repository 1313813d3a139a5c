"""The Dockerfile and the Compose file, as far as they can be checked without a container engine."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

from matinee_workflows.cli import app

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


def run_compose_config(**variables):
    command = ["docker-compose", "--profile=train", "config", "--format=json"]
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(
        command, cwd=ROOT / "deploy", env=environment, capture_output=True, text=True
    )


def test_dockerfile_installs_only_declared_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = ",".join(re.findall(r"'\.\[(.+)\]'", DOCKERFILE)).split(",")
    assert set(extras) <= set(project["optional-dependencies"])


def test_dockerfile_searches_the_gke_driver_directory():
    runtime_stage = DOCKERFILE.partition(" AS runtime\n")[2].partition("\nFROM ")[0]
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in runtime_stage


def test_compose_mounts_the_volume_where_its_postgres_image_stores_data():
    service = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["postgres"]
    assert int(service["image"].removeprefix("postgres:")) >= 18
    assert service["volumes"] == ["feedback:/var/lib/postgresql"]


def test_environment_variables_match_serve_options():
    options = typer.main.get_command(app).commands["serve"].params
    text = DOCKERFILE + (ROOT / "deploy/compose.yaml").read_text()
    assert set(re.findall(r"MATINEE_\w+", text)) <= {option.envvar for option in options}


@pytest.mark.external
def test_compose_is_valid_and_matches_the_dockerfile_and_prometheus():
    result = run_compose_config(POSTGRES_PASSWORD="p", API_KEYS="write k")
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    for name in ("matinee", "train"):
        assert f" AS {services[name]['build']['target']}\n" in DOCKERFILE
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    (job,) = yaml.safe_load((ROOT / "deploy/prometheus.yml").read_text())["scrape_configs"]
    port = services["matinee"]["environment"]["MATINEE_METRICS_PORT"]
    assert job["static_configs"] == [{"targets": [f"matinee:{port}"]}]


@pytest.mark.external
def test_compose_has_no_default_password():
    assert "choose a password" in run_compose_config(API_KEYS="write k").stderr
