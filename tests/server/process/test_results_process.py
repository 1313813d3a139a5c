import pytest

from matinee_export.repository.model_repository import ModelRepository, Pointer
from matinee_server.domain.settings import ServerSettings
from matinee_server.process.results_process import ResultsProcess
from matinee_server.runtime.errors import UnavailableError
from matinee_server.runtime.request_queue import Deadline
from matinee_server.store import open_store


def test_scan_is_reused_until_the_versions_change(models, monkeypatch):
    monkeypatch.setattr("matinee_server.process.results_process._MIN_REUSE_SECONDS", 3600)
    open_store(ModelRepository(models), None).close()
    process = ResultsProcess(ServerSettings(str(models)))
    first = process.get_results(Pointer(live="a"), Deadline())
    assert process.get_results(Pointer(live="a"), Deadline()) is first
    results, _ = process.get_results(Pointer(live="a", candidate="b"), Deadline())
    assert (first[0].trial, results.trial.verdict) == (None, "inconclusive")


def test_failed_scan_is_unavailable_and_logs_its_cause(models, capfd):
    process = ResultsProcess(ServerSettings(str(models), store="unknown://store"))
    with pytest.raises(UnavailableError):
        process.get_results(Pointer(), Deadline())
    assert '"reason"' in capfd.readouterr().err
