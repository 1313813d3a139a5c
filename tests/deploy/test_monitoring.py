"""The alert rules and the dashboard."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from matinee_export.repository.model_repository import ModelRepository
from matinee_export.repository.training_record import write_training_record
from matinee_server.observability.health import HealthState
from matinee_server.observability.metrics import STAGE_SECONDS, MetricsRecorder
from matinee_server.process.ipc_messages import VersionStatus, WorkerStatus
from matinee_server.process.metrics_server import WorkerMetricsCollector
from matinee_server.process.training_metrics import TrainingCollector
from tests.support.server_process import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
PANEL_QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def run_promtool(*arguments):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_queries_select_only_series_that_the_server_exports(tmp_path):
    repository = ModelRepository(tmp_path)
    with repository.create_version() as (version, directory):
        (directory / "manifest.json").touch()
    write_training_record(repository, "failed")
    status = WorkerStatus(
        live=VersionStatus(name=version, create_time=0),
        candidate=None,
        device="cpu",
        health=HealthState(),
        is_store_connected=True,
        store_lag_seconds=0.1,
        series=[],
    )
    metrics, training = MetricsRecorder(), TrainingCollector(str(tmp_path))
    metrics.observe(STAGE_SECONDS, ("queue",), 0.1)
    wait_until(lambda: next(training.collect()).samples)
    families = [*WorkerMetricsCollector(metrics, lambda: [status]).collect(), *training.collect()]
    samples = [sample for family in families for sample in family.samples]
    queries = " ".join([*(rule["expr"] for rule in RULES), *PANEL_QUERIES])
    for name, selector in re.findall(r"(matinee_\w+)(\{.*?\})?", queries):
        labels = [sample.labels for sample in samples if sample.name == name]
        assert labels, name
        for label, values in re.findall(r'(\w+)=~?"([^$"]+)"', selector):
            assert set(values.split("|")) <= {each[label] for each in labels}, name


def test_every_alert_is_tested_and_documented():
    tests = yaml.safe_load((DEPLOY / "alerts.test.yml").read_text())["tests"]
    page = (DEPLOY.parent / "docs/guides/operations.md").read_text()
    alerts = {rule["alert"] for rule in RULES}
    assert alerts == {test["name"] for test in tests} == set(re.findall(r"`(Matinee\w+)`", page))


@pytest.mark.external
def test_alerts_pass_promtool():
    run_promtool("check", "config", DEPLOY / "prometheus.yml")
    run_promtool("test", "rules", DEPLOY / "alerts.test.yml")


@pytest.mark.external
def test_dashboard_queries_are_valid_promql(tmp_path):
    rules = [
        {"record": f"panel_{index}", "expr": query.replace("$__rate_interval", "1m")}
        for index, query in enumerate(PANEL_QUERIES)
    ]
    (tmp_path / "rules.yml").write_text(yaml.dump({"groups": [{"name": "panels", "rules": rules}]}))
    run_promtool("check", "rules", tmp_path / "rules.yml")
