"""Tracing of a model's methods into ONNX graphs, each verified against PyTorch."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.data.arrays import Array
from matinee_export.data.rating_scale import RatingScale
from matinee_export.format import paths
from matinee_export.inference.onnx_session import OnnxSession, simplify_graph
from matinee_export.writer.interface_checks import ExportError
from matinee_export.writer.model_interface import (
    HistoryBatch,
    LiveInputs,
    MovieFeatures,
    MovieTable,
    Recommender,
    Table,
)

OPSET = 18

_TOLERANCE = 2e-3  # Relative to an output's largest magnitude.
_MIN_MAGNITUDE = 0.01  # Keeps the tolerance above rounding error for outputs near zero.
# A top-k or an argmax may break a tie differently in the two runtimes. An output element is tied
# if noise of the size of float32 rounding error in the tables changes it in PyTorch too.
_TIE_NOISE, _TIE_SAMPLE_COUNT = 1e-6, 16
_MAX_TIED_FRACTION = 0.005

type Tensors = Mapping[str, Tensor]  # By ONNX input or output name.
type GraphFunction = Callable[[Recommender, Tensors], Tensors]


def collect_tables(model: Recommender) -> dict[str, Table]:
    """Return the model's tables by stored name."""
    tables: dict[str, Table] = {
        paths.RETRIEVAL_TABLE: model.retrieval_vectors,
        paths.SIMILARITY_TABLE: model.similarity_vectors,
    }
    for name, module in model.named_modules():
        if isinstance(module, Table) and module not in tables.values():
            tables[name] = module
    return tables


def run_movie_encoder(model: Recommender, inputs: Tensors) -> Tensors:
    rows = model.encode_movies(MovieFeatures(inputs["tokens"], inputs["years"]))
    return {
        paths.NEW_ROWS_PREFIX + name: rows[table]
        for name, table in collect_tables(model).items()
        if isinstance(table, MovieTable)
    }


def run_user_encoder(model: Recommender, inputs: Tensors) -> Tensors:
    state, query = model.encode_users(_get_history(inputs))
    return {"state": state, "query": query}


def run_scorer(model: Recommender, inputs: Tensors, scale: RatingScale | None) -> Tensors:
    """Run `score_live` if `inputs` has counters, and otherwise `score`."""
    arguments = inputs["state"], inputs["candidates"], _get_history(inputs), inputs["now"]
    if "counters" in inputs:
        live = LiveInputs(inputs["counters"], inputs["idle_seconds"])
        scores = model.score_live(*arguments, live)
    else:
        scores = model.score(*arguments)
    outputs = {"score": scores.score}
    if scale and scores.rating is not None:
        outputs["rating"] = (scale.low + scale.span * scores.rating).clamp(scale.low, scale.high)
        if scores.rating_stddev is not None:
            outputs["rating_stddev"] = scale.span * scores.rating_stddev
    return outputs


def _get_history(inputs: Tensors) -> HistoryBatch:
    names = ("movies", "watched", "rated", "ratings", "times")
    return HistoryBatch(inputs["users"], *(inputs[f"history_{name}"] for name in names))


class _GraphModule(nn.Module):
    """A graph function that takes the tables as inputs, which keeps them out of the ONNX file."""

    def __init__(self, model: Recommender, function: GraphFunction, input_names: list[str]) -> None:
        super().__init__()
        self.model, self._function, self._input_names = model, function, input_names

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self._input_names, tensors, strict=True))
        return tuple(_run_with_tables(self.model, self._function, inputs).values())


def _run_with_tables(model: Recommender, function: GraphFunction, inputs: Tensors) -> Tensors:
    """Run `function` with the rows of each table replaced by the input of the same name."""
    tables = collect_tables(model)
    originals = {table: table.rows for table in tables.values()}
    try:
        for name, table in tables.items():
            table.rows = inputs[name]
        return function(model, inputs)
    finally:
        for table, rows in originals.items():
            table.rows = rows


@torch.no_grad()
def export_graph(
    model: Recommender, function: GraphFunction, samples: Sequence[Mapping[str, Array]], path: Path
) -> OnnxSession:
    """Trace on the first sample, and verify on all: other shapes reveal a hard-coded size."""
    tables = {name: table.rows.numpy() for name, table in collect_tables(model).items()}
    expected_outputs = [function(model, _to_tensors(sample)) for sample in samples]
    inputs = _to_tensors({**samples[0], **tables})
    axes = {name: {0: f"{name}.rows"} for name in (*inputs, *expected_outputs[0])}
    for name in inputs:
        if name in ("tokens", "candidates", "counters") or name.startswith("history_"):
            axes[name][1] = f"{name}.columns"
    path.parent.mkdir(exist_ok=True)
    with warnings.catch_warnings():
        # The verification below detects the hard-coded values that the tracer warns about.
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        # The TorchScript exporter is deprecated, but for a minimal model on torch 2.16 it takes
        # 0.4 s of CPU time, and the torch.export-based one 15 s: longer than a small training.
        warnings.filterwarnings("ignore", "You are using the legacy", DeprecationWarning)
        # Its internals warn of their own deprecation and of skipped optimizations.
        warnings.filterwarnings("ignore", module=r"torch\.onnx\.")
        torch.onnx.export(
            _GraphModule(model, function, list(inputs)).eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=list(expected_outputs[0]),
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    simplify_graph(path)
    session = OnnxSession(path, tables)
    for sample, outputs in zip(samples, expected_outputs, strict=True):
        for (name, expected), actual in zip(outputs.items(), session.run(sample), strict=True):
            perturbed = (run[name].numpy() for run in _run_with_noise(model, function, sample))
            _assert_outputs_close(f"{path.name}: {name}", actual, expected.numpy(), perturbed)
    return session


def _to_tensors(arrays: Mapping[str, Array]) -> Tensors:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _run_with_noise(
    model: Recommender, function: GraphFunction, sample: Mapping[str, Array]
) -> Iterator[Tensors]:
    """Lazily yield PyTorch's outputs with ties broken at random."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(_TIE_SAMPLE_COUNT):
        inputs = dict(_to_tensors(sample))
        for name, table in collect_tables(model).items():
            rows = inputs[name] = table.rows
            if rows.is_floating_point():
                inputs[name] = rows * (1 + _TIE_NOISE * torch.rand(rows.shape, generator=generator))
        yield _run_with_tables(model, function, inputs)


def _assert_outputs_close(
    name: str, actual: Array, expected: Array, perturbed: Iterable[Array]
) -> None:
    """Raise ExportError unless each element matches `expected`, or is another outcome of a tie."""
    for runtime, values in (("PyTorch", expected), ("ONNX Runtime", actual)):
        if not np.isfinite(values).all():
            raise ExportError(f"{name} is not finite in {runtime}")
    if actual.shape != expected.shape:
        raise ExportError(f"{name} has shape {actual.shape}, and {expected.shape} in PyTorch")
    # A state may hold movie indices, which must not widen the tolerance of its other values.
    is_index = (expected % 1 == 0) & (np.abs(expected) > 1)
    tolerance = _TOLERANCE * np.abs(expected[~is_index]).max(initial=_MIN_MAGNITUDE)
    errors = np.abs(actual - expected)
    mismatched = errors > tolerance
    if 0 < mismatched.mean() <= _MAX_TIED_FRACTION:
        outcomes = np.stack([expected, *perturbed])
        low, high = outcomes.min(0) - tolerance, outcomes.max(0) + tolerance
        mismatched &= ~((low <= actual) & (actual <= high))
    if mismatched.any():
        raise ExportError(f"{name} differs from PyTorch by {errors[mismatched].max():.3g}")
