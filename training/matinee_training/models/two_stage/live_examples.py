"""Point-in-time examples: the events are replayed in steps, as the server would receive them.

An example's features come from the events before its step, and its labels from those within it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import ceil

import numpy as np
import torch
from torch import Tensor

from matinee_export.data import counters
from matinee_export.data.arrays import Array
from matinee_export.data.string_table import compute_id_key
from matinee_export.writer.model_interface import HistoryBatch, LiveInputs
from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.two_stage.examples import ExampleBuilder, Examples
from matinee_training.models.two_stage.live_ranker import LiveRanker
from matinee_training.models.two_stage.retrieval import iterate_history_batches
from matinee_training.models.two_stage.signals.base import shuffle_ties

_STEP_FRACTION = 0.0125  # Of all events.
_MAX_OVERLAP = 3
_MIN_EVENTS = 2000  # With fewer, the counters are noise.


def supports_live_ranker(data: Dataset) -> bool:
    return data.has_times and len(data.histories) >= _MIN_EVENTS


class EventReplay:
    """A data set's events, in the order of the live counters."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        movie_ids = (movie.movie_id for movie in data.catalog.movies)
        self._movie_keys = np.fromiter(map(compute_id_key, movie_ids), np.uint64)
        user_keys = counters.compute_user_keys(data.user_ids)
        self._log, order = counters.build_event_log(data.histories, user_keys, self._movie_keys)
        self._ranks = np.empty_like(order)
        self._ranks[order] = np.arange(len(order))

    def select_past(self, fraction: float) -> Dataset:
        """Return the earliest `fraction` of the events."""
        return self._data.select_events(self._ranks < int(fraction * len(self._ranks)))

    @torch.no_grad()
    def generate_examples(
        self,
        builder: ExampleBuilder,
        ranker: LiveRanker,
        period: tuple[float, float],
        example_count: int,
        context: FitContext,
    ) -> Iterator[Examples]:
        """Replay `period`, in fractions of the events. `builder` knows only the earlier ones."""
        rng, device, data = np.random.default_rng(context.seed), context.device, self._data
        for start, stop, user_count in self._plan_steps(period, example_count):
            past = data.select_events(self._ranks < start)
            holdout = data.histories.select_events((start <= self._ranks) & (self._ranks < stop))
            users = rng.permutation(np.flatnonzero(holdout.lengths))[:user_count]
            log, distances = self._log[:start], np.empty(len(holdout))
            last_indices = holdout.offsets[holdout.users + 1] - 1
            distances[shuffle_ties(holdout, start)] = last_indices - np.arange(len(holdout))
            counts = counters.count_windows(log, ranker.window_sizes, data.movie_count)
            trending = torch.from_numpy(counters.rank_trending_movies(counts, self._movie_keys))
            trending, clock_time = trending.to(device), counters.get_clock_time(log)
            for history in iterate_history_batches(past, users, device):
                candidates, batch = builder.build_examples(history, holdout, distances, trending)
                live = _build_live_inputs(counts, clock_time, candidates, history)
                yield batch._replace(
                    features=ranker.extend_features(batch.features, live),
                    user_features=ranker.extend_user_features(batch.user_features, history.watched),
                )

    def bind_final_counters(
        self, ranker: LiveRanker
    ) -> Callable[[Tensor, HistoryBatch], LiveInputs]:
        """Return a function that builds candidates' live inputs as of the last event."""
        counts = counters.count_windows(self._log, ranker.window_sizes, self._data.movie_count)
        return partial(_build_live_inputs, counts, counters.get_clock_time(self._log))

    def _plan_steps(
        self, period: tuple[float, float], example_count: int
    ) -> Iterator[tuple[int, int, int]]:
        """Yield each step's range of ranks, and the maximum number of its users to sample.

        Steps overlap if they would otherwise give fewer than `example_count` examples.
        """
        step_count = round((period[1] - period[0]) / _STEP_FRACTION)
        steps = (self._ranks / len(self._ranks) - period[0]) // _STEP_FRACTION
        is_in_period = (steps >= 0) & (steps < step_count)
        pairs = (self._data.histories.users * float(step_count) + steps)[is_in_period]
        overlap = int(np.clip(example_count / max(1, len(np.unique(pairs))), 1, _MAX_OVERLAP))
        fractions = np.linspace(*period, 1 + overlap * step_count)
        bounds = (fractions * len(self._ranks)).astype(int).tolist()
        for start, stop in zip(bounds, bounds[overlap:], strict=False):
            yield start, stop, ceil(example_count / step_count)


def _build_live_inputs(
    counts: Array, clock_time: float, candidates: Tensor, history: HistoryBatch
) -> LiveInputs:
    times = history.times[:, 0].tolist()
    arrays = counters.build_live_inputs(counts, clock_time, candidates.cpu().numpy(), times)
    return LiveInputs(*(torch.from_numpy(array).to(candidates.device) for array in arrays.values()))
