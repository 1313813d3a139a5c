from unittest.mock import MagicMock, Mock

import numpy as np
import onnxruntime
import pytest

from matinee_export.format import paths
from matinee_export.inference import onnx_session
from matinee_export.inference.onnx_session import DeviceOnnxSession, NoGpuError, OnnxSession
from matinee_server.engine.engine import Engine
from tests.support.engine_factory import (
    generate_vectors,
)


def test_device_session_matches_plain_session_at_any_batch_size(version):
    path, tables = version.path / paths.SCORE_GRAPH, version.map_writable_movie_tables()
    plain, bound = OnnxSession(path, tables), DeviceOnnxSession(path, tables, "cpu")
    for users in (1, 2, 1000, 1):
        feed = {
            "state": generate_vectors(users),
            "candidates": np.random.default_rng(0).integers(300, size=(users, 7)),
        }
        np.testing.assert_allclose(bound.run(feed), plain.run(feed))


def test_device_cuda_raises_and_auto_uses_cpu_without_gpu(version, monkeypatch):
    session = onnxruntime.InferenceSession
    monkeypatch.setattr(session, "get_providers", lambda self: ["CPUExecutionProvider"])
    with pytest.raises(NoGpuError):
        Engine(version, "cuda")
    assert Engine(version, "auto").device == "cpu"


@pytest.fixture
def fake_cuda(monkeypatch):
    """Mock a driver and a CUDA session."""
    monkeypatch.setattr(onnx_session, "_load_cuda_libraries", Mock())
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    session_class = MagicMock()
    session_class.return_value.get_providers.return_value = ["CUDAExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "InferenceSession", session_class)
    return session_class


def test_device_session_disables_tf32_and_fallback(fake_cuda, tmp_path):
    DeviceOnnxSession(tmp_path, {}, "cuda")
    assert fake_cuda.call_args.args[3] == [{"use_tf32": "0"}]
    assert fake_cuda.call_args.kwargs == {"enable_fallback": False}


@pytest.mark.parametrize("stage", ["driver", "session", "binding", "run"])
def test_device_session_reports_cause_of_any_cuda_failure(stage, fake_cuda, tmp_path):
    failing_call = {
        "driver": onnx_session._load_cuda_libraries,
        "session": fake_cuda,
        "binding": fake_cuda.return_value.io_binding,
        "run": fake_cuda.return_value.run_with_iobinding,
    }[stage]
    failing_call.side_effect = Exception("CUDA failure 35:\ninsufficient driver")
    with pytest.raises(NoGpuError, match=r"GPU \(CUDA failure 35: insufficient driver\).* 580 "):
        DeviceOnnxSession(tmp_path, {}, "cuda").run({})
