import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from matinee_export.inference.onnx_session import OnnxSession
from matinee_export.writer.model_interface import Scores
from matinee_export.writer.onnx_export import ExportError, export_graph
from tests.export.datasets import make_random_dataset
from tests.support.engine_factory import (
    SumOfMovies,
    generate_vectors,
    make_engine,
)
from tests.support.live_engine import open_engine


class HardCodedBatchSize(SumOfMovies):
    def score(self, state, candidates, history, now):
        return Scores(super().score(state, candidates, history, now).score / len(state))


class NonFiniteScore(SumOfMovies):
    def score(self, state, candidates, history, now):
        return Scores(torch.log(super().score(state, candidates, history, now).score))


@pytest.mark.parametrize(
    ("model", "message"), [(HardCodedBatchSize, "differs"), (NonFiniteScore, "finite")]
)
def test_export_graph_rejects_incorrect_graph(model, message, tmp_path):
    with pytest.raises(ExportError, match=message):
        make_engine(model(generate_vectors(50)), make_random_dataset(50), tmp_path)


def test_documented_example_runs_with_plain_onnx_runtime(trained, tmp_path):
    page = (Path(__file__).parents[3] / "docs/reference/version-format.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "models").symlink_to(trained("two-stage"))
    stdout = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    engine = open_engine(tmp_path / "models")
    expected = engine.predict_ratings(
        engine.version.user_ids[0], [*map(engine.catalog.get_id, range(3))]
    )
    ratings = [float(number) for number in re.findall(r"\d\.\d*", stdout)]
    assert ratings == pytest.approx(expected.ratings, abs=1e-4)


def export_with_corrupted_output(function, value, count, directory, monkeypatch):
    """Export 1,000 outputs, of which ONNX Runtime returns the first `count` as `value`."""
    run = OnnxSession.run

    def run_corrupted(session, inputs):
        (output,) = run(session, inputs)
        output.flat[:count] = value
        return [output]

    monkeypatch.setattr(OnnxSession, "run", run_corrupted)
    vectors = generate_vectors(1000)
    vectors[0, :2] = 1  # The only tie of `compute_argmax`.
    sample = {"candidates": np.arange(1000)[None]}
    export_graph(SumOfMovies(vectors), function, [sample], directory / "graph.onnx")


def compute_argmax(model, inputs):
    return {"score": model.retrieval_vectors(inputs["candidates"])[:, :, :2].argmax(2).float()}


@pytest.mark.parametrize(
    ("value", "count", "message"),
    [
        (np.nan, 1, "not finite in ONNX Runtime"),
        (np.inf, 5, "not finite in ONNX Runtime"),
        (1e6, 1, "differs"),
        (1e6, 5, "differs"),
        (0.5, 2, "differs"),
    ],
)
def test_export_graph_rejects_any_wrong_element(value, count, message, tmp_path, monkeypatch):
    with pytest.raises(ExportError, match=message):
        export_with_corrupted_output(compute_argmax, value, count, tmp_path, monkeypatch)


def test_export_graph_accepts_the_other_outcome_of_a_tie(tmp_path, monkeypatch):
    export_with_corrupted_output(compute_argmax, 1, 1, tmp_path, monkeypatch)


def test_export_graph_applies_tolerance_to_small_outputs(tmp_path, monkeypatch):
    def compute_small_scores(model, inputs):
        return {"score": compute_argmax(model, inputs)["score"] * 1e-6}

    export_with_corrupted_output(compute_small_scores, 1e-5, 1000, tmp_path, monkeypatch)
    monkeypatch.undo()
    with pytest.raises(ExportError, match="differs"):
        export_with_corrupted_output(compute_small_scores, 1e-4, 1000, tmp_path, monkeypatch)
