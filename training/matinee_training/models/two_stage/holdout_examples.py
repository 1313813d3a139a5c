"""Examples as of a user's last event: the start of a history, labeled by the rest of it."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import torch

from matinee_export.data.arrays import Array
from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.two_stage.examples import ExampleBuilder, Examples
from matinee_training.models.two_stage.retrieval import iterate_history_batches
from matinee_training.models.two_stage.signals.base import shuffle_ties

_HOLDOUT_FRACTION = 0.2
_TRUNCATION_PER_SPLIT = 0.1  # Each further split drops this much more of each history's end.
_USERS_PER_SPLIT, _MAX_SPLITS = 2000, 4
_MAX_TIMED_SPLITS, _MAX_CUTS = 2, 6  # A cut is cheaper than a split, but needs timestamps.


class InnerSplit:
    """Holds out part of each history: the latest events, or a random sample without timestamps."""

    def __init__(self, data: Dataset, index: int, horizon: float | None, seed: int) -> None:
        """Splits of one `seed` that differ in `index` hold out different events."""
        events, rng = data.histories, np.random.default_rng([seed, index])
        self._data, lengths = data, events.lengths
        if data.has_times:
            positions = np.empty(len(events), np.int32)
            order = shuffle_ties(events, seed + index)
            positions[order] = np.arange(len(events)) - events.offsets[events.users]
            dropped = (index * _TRUNCATION_PER_SPLIT * lengths).astype(np.int32)
            self._positions, lengths = positions - dropped[events.users], lengths - dropped
            # Stochastic rounding, so that short histories contribute examples too.
            counts = (_HOLDOUT_FRACTION * lengths + rng.random(len(lengths))) * (lengths > 1)
            self._counts = np.minimum(counts, _MAX_CUTS * (horizon or np.inf)).astype(np.int32)
        else:
            random_values = np.random.default_rng(seed + 1).random(len(events))
            self._positions = (random_values // _HOLDOUT_FRACTION != index).astype(np.int32)
            self._counts = np.ones(len(lengths), np.int32)
        self.train = data.select_events(self._positions >= self._counts[events.users])

    @property
    def is_usable(self) -> bool:
        """Whether the split gives an example, with all the features of the whole data set."""
        lengths = self.train.histories.lengths
        has_examples = bool(
            (lengths * self._select_holdout(self._counts)[1].histories.lengths).any()
        )
        return has_examples and has_same_features(self.train, self._data)

    @torch.no_grad()
    def generate_examples(
        self, builder: ExampleBuilder, example_count: int, context: FitContext
    ) -> Iterator[Examples]:
        """Cut each holdout at several events, as if the history had grown since training."""
        rng, events = np.random.default_rng(context.seed), self._data.histories
        user_count = np.count_nonzero(self._counts * self.train.histories.lengths)
        cut_count = min(ceil(example_count / user_count), _MAX_CUTS) if self._data.has_times else 1
        users_per_cut = example_count // cut_count
        previous_counts = np.zeros_like(self._counts)
        for cut in range(cut_count):
            counts = self._counts - self._counts * cut // cut_count
            mask, holdout = self._select_holdout(counts)
            past = self._data.select_events(self._positions >= counts[events.users])
            is_new = (
                (counts != previous_counts) * past.histories.lengths * holdout.histories.lengths
            )
            users = rng.permutation(np.flatnonzero(is_new))[:users_per_cut]
            distances = counts[holdout.histories.users] - 1 - self._positions[mask]
            for history in iterate_history_batches(past, users, context.device):
                yield builder.build_examples(history, holdout.histories, distances)[1]
            previous_counts = counts

    def _select_holdout(self, counts: Array) -> tuple[Array, Dataset]:
        mask = (self._positions >= 0) & (self._positions < counts[self._data.histories.users])
        return mask, self._data.select_events(mask)


def count_inner_splits(data: Dataset) -> int:
    """Return several if one would give too few examples."""
    user_count = int(np.count_nonzero(data.histories.lengths > 1))
    max_count = _MAX_TIMED_SPLITS if data.has_times else _MAX_SPLITS
    return min(max_count, ceil(_USERS_PER_SPLIT / max(user_count, 1)))


def has_same_features(train: Dataset, data: Dataset) -> bool:
    has_ratings = bool(data.histories.rated.any())
    return train.has_times == data.has_times and train.histories.rated.any() == has_ratings
