from matinee_server.observability.health import HealthState
from matinee_server.observability.metrics import CALL_SECONDS, LISTS, MetricsRecorder
from matinee_server.process import metrics_server
from matinee_server.process.ipc_messages import VersionStatus, WorkerStatus
from matinee_server.process.metrics_server import WorkerMetricsCollector


def build_status(version):
    return WorkerStatus(
        live=VersionStatus(name=version, create_time=0),
        candidate=None,
        device="cpu",
        health=HealthState(),
        is_store_connected=True,
        series=[],
    )


def collect_samples(collector):
    return [sample for family in collector.collect() for sample in family.samples]


def test_series_start_at_zero_when_a_version_loads():
    samples = collect_samples(
        WorkerMetricsCollector(MetricsRecorder(), lambda: [build_status("v1")])
    )
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["matinee_lists_total", "v1", "popular"] == 0
    assert values["matinee_call_seconds_count", "RecordFeedback", "v1", "OK"] == 0
    assert values["matinee_call_seconds_count", "Recommend", "", "RESOURCE_EXHAUSTED"] == 0


def test_series_of_a_replaced_version_expire(monkeypatch):
    def collect_versions():
        return {sample.labels.get("version") for sample in collect_samples(collector)}

    metrics = MetricsRecorder()
    metrics.increment(LISTS, ("v1", "personal"))
    metrics.observe(CALL_SECONDS, ("Recommend", "v1", "OK"), 0.1)
    collector = WorkerMetricsCollector(metrics, lambda: [build_status("v2")])
    assert {"v1", "v2"} <= collect_versions()
    monkeypatch.setattr(metrics_server, "_SERIES_RETENTION_SECONDS", 0)
    assert collect_versions() == {None, "", "v2"}
