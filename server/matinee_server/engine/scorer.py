"""The scoring stage: runs the score graph on a device, in batches of a size that suits it."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from timeit import repeat
from typing import NamedTuple

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.counters import build_live_inputs
from matinee_export.format import paths
from matinee_export.format.model_version import ModelVersion
from matinee_export.inference.onnx_session import DeviceOnnxSession, NoGpuError, OnnxSession
from matinee_server.domain.errors import RequestError
from matinee_server.domain.requests import DeviceChoice
from matinee_server.engine.live_counters import LiveCounters
from matinee_server.engine.steps import Steps, run_steps
from matinee_server.engine.user_state import UserState, build_history_inputs

# A CPU batch should fit the processor's cache; a GPU is fastest on the largest batch.
_CANDIDATES_PER_BATCH = {"cpu": 1024, "cuda": 1 << 20}
# One user's candidates in one step. An exhaustive model repeats its per-user work in each slice.
_SLICE_WIDTH, _EXHAUSTIVE_SLICE_WIDTH = 1 << 11, 1 << 14
_TIMING_REPEATS = 20

_logger = logging.getLogger(__name__)


class ScoredCandidates(NamedTuple):
    """Parallel arrays: `[candidates]` for one list, or `[users, candidates]` for a batch."""

    movies: Array
    scores: Array
    ratings: Array | None
    rating_stddevs: Array | None

    def select_entries(self, index: Array | int) -> ScoredCandidates:
        """Index every array along its first axis."""
        return ScoredCandidates._make([None if c is None else c[index] for c in self])


class Scorer:
    def __init__(
        self, session: OnnxSession, version: ModelVersion, counters: LiveCounters | None = None
    ) -> None:
        self.session, self._manifest, self.counters = session, version.manifest, counters
        # A model that scores the whole catalog does so much per user that batching gains nothing.
        is_exhaustive = (
            self._manifest.retrieval.candidate_count is None and self._manifest.personalized
        )
        self._batch_size = 1 if is_exhaustive else _CANDIDATES_PER_BATCH[session.device]
        self._slice_width = _EXHAUSTIVE_SLICE_WIDTH if is_exhaustive else _SLICE_WIDTH
        self._reads_history = any(
            name.startswith(("history_", "users")) for name in session.input_names
        )
        self._reads_time = "now" in session.input_names
        self._niche_columns = version.niche_columns

    def require_ratings(self, field: str) -> None:
        """Raise `RequestError` for `field` unless the model predicts ratings."""
        if not self._manifest.predicts_ratings:
            model_name = self._manifest.training.model
            raise RequestError(field, f"this {model_name} model predicts no rating")

    def score_candidates(
        self, users: Sequence[UserState], candidates: Sequence[Array]
    ) -> Steps[list[tuple[list[int], ScoredCandidates]]]:
        """Score each user's own candidates. Users with equally many share a batch.

        Returns:
            For each batch, the indices of its rows in `users`, and its outputs.
        """
        indices_by_width = defaultdict(list)
        for index, movies in enumerate(candidates):
            indices_by_width[len(movies)].append(index)
        batches = []
        for width, all_indices in indices_by_width.items():
            row_count = self._batch_size // (width or 1) or 1
            for start in range(0, len(all_indices), row_count):
                indices = all_indices[start : start + row_count]
                batch_users = [users[index] for index in indices]
                movies = _stack_rows([candidates[index] for index in indices])
                if width > self._slice_width:
                    outputs = yield from self._run_in_slices(batch_users, movies)
                else:
                    outputs = self._run_graph(batch_users, movies)
                scored = ScoredCandidates(
                    movies, outputs["score"], outputs.get("rating"), outputs.get("rating_stddev")
                )
                batches.append((indices, scored))
        return batches

    def _run_in_slices(self, users: Sequence[UserState], movies: Array) -> Steps[dict[str, Array]]:
        slices = []
        for start in range(0, movies.shape[1], self._slice_width):
            yield
            slices.append(self._run_graph(users, movies[:, start : start + self._slice_width]))
        return {name: np.hstack([outputs[name] for outputs in slices]) for name in slices[0]}

    def _run_graph(self, users: Sequence[UserState], movies: Array) -> dict[str, Array]:
        if not movies.size:
            return {name: np.empty(movies.shape, np.float32) for name in self.session.output_names}
        inputs = {"state": _stack_rows([user.state for user in users]), "candidates": movies}
        if self._reads_history:
            inputs |= build_history_inputs([user.history for user in users])
        if self._reads_time:
            inputs["now"] = np.array([time.time()])
        if self.counters:
            windows = self.counters.get_windows()
            times = [user.history.times[0] if len(user.history.times) else 0 for user in users]
            inputs |= build_live_inputs(windows.table, windows.clock_time, movies, times)
        outputs = dict(zip(self.session.output_names, self.session.run(inputs), strict=True))
        # Outside the graph, where it would cost every user a lookup of long vectors.
        if self._niche_columns and np.count_nonzero(
            queries := inputs["state"][:, self._niche_columns]
        ):
            vectors = self.session.tables[paths.SIMILARITY_TABLE]
            for row in np.flatnonzero(queries.any(1)):
                outputs["score"][row] += vectors[movies[row]] @ queries[row]
        return outputs


def _stack_rows(rows: list[Array]) -> Array:
    return rows[0][None] if len(rows) == 1 else np.array(rows)  # A view is cheaper than a copy.


def create_scorer(
    version: ModelVersion,
    tables: Mapping[str, Array],
    device: DeviceChoice,
    timing_batch: tuple[Sequence[UserState], Sequence[Array]],
    counters: LiveCounters | None = None,
) -> Scorer:
    """Load the score graph, or with `counters` the live one.

    `auto` selects the GPU only if it scores `timing_batch` faster.
    """
    path = version.path / (paths.LIVE_SCORE_GRAPH if counters else paths.SCORE_GRAPH)
    if device == "cuda":
        return Scorer(DeviceOnnxSession(path, tables, "cuda"), version, counters)
    cpu_scorer = Scorer(OnnxSession(path, tables), version, counters)
    if device == "cpu":
        return cpu_scorer

    def measure_seconds(scorer: Scorer) -> float:
        def score_batch() -> None:
            run_steps(scorer.score_candidates(*timing_batch))

        return min(repeat(score_batch, number=1, repeat=_TIMING_REPEATS))

    try:
        gpu_scorer = Scorer(DeviceOnnxSession(path, tables, "cuda"), version, counters)
        gpu_seconds = measure_seconds(gpu_scorer)
    except Exception as error:  # ONNX Runtime's errors have no more specific base class.
        level = logging.INFO if isinstance(error, NoGpuError) else logging.WARNING
        _logger.log(level, "no GPU is usable, so the CPU is used: %s", error)
        return cpu_scorer
    return gpu_scorer if gpu_seconds < measure_seconds(cpu_scorer) else cpu_scorer
