"""Train/test splits. A holdout mask is `[events]`, true for the held-out events."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

import numpy as np
import polars as pl

from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.data.rating_scale import MIN_LIKED_FRACTION
from matinee_export.errors import InputError
from matinee_training.data.dataset import Dataset
from matinee_training.data.raw_dataset import RawDataset, build_dataset

MAX_FOLDS = 100

_SINGLE_FOLD_PARTS = 5
_MIN_REPLAY_USERS = 20  # With fewer, a replay's metrics describe individuals.


def compute_event_positions(histories: Histories) -> Array:
    """Return each event's position in its user's history: 0 for the latest."""
    return np.arange(len(histories)) - histories.offsets[histories.users]


def sample_random_holdout(histories: Histories, fraction: float, seed: int) -> Array:
    return np.random.default_rng(seed).random(len(histories)) < fraction


def select_latest_holdout(histories: Histories, fraction: float | Array, seed: int) -> Array:
    """Mask the latest `fraction` of each user's events, rounded down, with random tie-breaks."""
    times, users = histories.times, histories.users
    is_new_time = np.ones(len(histories), bool)
    is_new_time[1:] = (times[1:] != times[:-1]) | (users[1:] != users[:-1])
    random_values = np.random.default_rng(seed).random(len(histories))
    shuffled = np.argsort(np.cumsum(is_new_time) + random_values, kind="stable")
    held_out = np.empty(len(histories), bool)
    holdout_counts = np.floor(histories.lengths * fraction + 1e-9)
    held_out[shuffled] = compute_event_positions(histories) < holdout_counts[users]
    return held_out


def select_given_n_holdout(histories: Histories, given: int, seed: int) -> Array:
    """Mask all of each user's events except `given` random ones (the Given-N protocol)."""
    random_values = np.random.default_rng(seed).random(len(histories))
    positions = compute_event_positions(histories)
    held_out = np.empty(len(histories), bool)
    held_out[np.argsort(histories.users + random_values, kind="stable")] = positions >= given
    return held_out


def find_replay_cutoff(
    dataset: Dataset, fraction: float, relevance_threshold: float = MIN_LIKED_FRACTION
) -> float | None:
    """Return the Unix time, in whole seconds, from which the latest `fraction` of events lie.

    Return None if those cannot be replayed: equal times more than double their count, or too few
    users have a relevant event among them.
    """
    events = dataset.histories
    if not dataset.has_times:
        return None
    cutoff = float(np.floor(np.quantile(events.times, 1 - fraction, method="higher")))
    is_later = events.times >= cutoff
    is_relevant = ~(events.ratings < relevance_threshold)
    if is_relevant.any():  # Otherwise the metrics count every event as relevant.
        user_count = len(np.unique(events.users[is_later & is_relevant]))
    else:
        user_count = len(np.unique(events.users[is_later]))
    has_earlier_times = bool(events.times[~is_later].any())
    is_usable = is_later.mean() <= 2 * fraction and user_count >= _MIN_REPLAY_USERS
    return cutoff if is_usable and has_earlier_times else None


def remove_times(dataset: Dataset) -> Dataset:
    """Return the same events without timestamps, in movie order so that no chronology leaks."""
    events = dataset.histories
    order = np.argsort(_encode_pairs(dataset))
    undated = Histories(
        events.offsets, events.movies[order], events.ratings[order], np.zeros(len(events))
    )
    confidences = None if dataset.confidences is None else dataset.confidences[order]
    return replace(dataset, histories=undated, confidences=confidences)


def align_test_events(
    train: RawDataset, test: RawDataset, log_message: Callable[[str], None]
) -> tuple[Dataset, Dataset]:
    """Build a training and a test set with the same indices and rating scale.

    A (user, movie) pair in both is dropped from the test set. If `train` has no ratings, the test
    set's are dropped too.
    """
    pair = ["user_id", "movie_id"]
    test_events = test.events.join(train.events, on=pair, how="anti")
    if test_events.is_empty():
        raise InputError("every pair in the test file is also in the training data")
    if overlap_count := len(test.events) - len(test_events):
        log_message(
            f"warning: {overlap_count:,} test events are of pairs in the training data; dropped"
        )
    test_columns = test_events.select(*pair, "time", *(["rating"] if train.scale else []))
    combined = build_dataset(
        replace(train, events=pl.concat([train.events, test_columns], how="diagonal"))
    )
    movie_ids = [movie.movie_id for movie in combined.catalog.movies]
    users = test_events["user_id"].cast(pl.Enum(combined.user_ids)).to_physical().cast(pl.Int64)
    movies = test_events["movie_id"].cast(pl.Enum(movie_ids)).to_physical().cast(pl.Int64)
    held_out = np.isin(_encode_pairs(combined), (users * combined.movie_count + movies).to_numpy())
    return combined.select_events(~held_out), combined.select_events(held_out)


@dataclass(frozen=True)
class Split:
    """A splitting strategy, identified by the name that `--split` takes."""

    name: str
    after: float | None = None  # Seconds since 1970.
    given: int | None = None

    @classmethod
    def parse(cls, name: str) -> Self:
        match name.partition(":"):
            case ("random" | "time", "", ""):
                return cls(name)
            case ("given", ":", count) if count.isdecimal() and len(count) < 10:
                return cls(name, given=int(count))
            case ("after", ":", date):
                return cls(name, after=_parse_timestamp(date))
        raise InputError(f"there is no split {name!r}; use random, time, after:DATE or given:N")

    @classmethod
    def from_cutoff(cls, cutoff: float) -> Self:
        date = datetime.fromtimestamp(cutoff, UTC).replace(tzinfo=None)
        return cls(f"after:{date.isoformat()}", after=cutoff)

    @classmethod
    def choose_default(
        cls, dataset: Dataset, folds: int = 1, relevance_threshold: float = MIN_LIKED_FRACTION
    ) -> Self:
        """Return the first that the data and `folds` allow of `after:DATE`, `time`, `random`."""
        fraction = 1 / _SINGLE_FOLD_PARTS
        if folds == 1 and (cutoff := find_replay_cutoff(dataset, fraction, relevance_threshold)):
            return cls.from_cutoff(cutoff)
        by_time = dataset.has_times and dataset.histories.lengths.max() >= _SINGLE_FOLD_PARTS
        return cls("time" if by_time else "random")

    @property
    def is_by_time(self) -> bool:
        return self.name == "time" or self.after is not None

    def generate_folds(
        self, dataset: Dataset, folds: int, seed: int
    ) -> Iterator[tuple[Dataset, Dataset]]:
        """Yield each fold's training and test set. No event is tested twice."""
        if not 1 <= folds <= MAX_FOLDS:
            raise InputError(f"folds must be from 1 to {MAX_FOLDS}, got {folds}")
        if self.is_by_time and not dataset.has_times:
            raise InputError(f"the split {self.name} needs times, and most events have none")
        if not self.is_by_time:
            # With times, a model would predict later events, which the held-out ones are not.
            dataset = remove_times(dataset)
        for held_out in self._generate_test_masks(dataset.histories, folds, seed):
            if held_out.all() or not held_out.any():
                purpose = "train on" if held_out.any() else "test on"
                fold_suffix = " in a fold" if folds > 1 else ""
                raise InputError(f"the split {self.name} leaves nothing to {purpose}{fold_suffix}")
            yield dataset.select_events(~held_out), dataset.select_events(held_out)

    def _generate_test_masks(self, events: Histories, folds: int, seed: int) -> Iterator[Array]:
        if self.after is not None:
            if folds > 1:
                raise InputError(f"the split {self.name} is a single cutoff, and has no folds")
            yield events.times >= self.after
            return
        partition_count = _SINGLE_FOLD_PARTS if folds == 1 else folds
        if self.name == "random":
            event_partitions = _assign_partitions(np.ones(len(events), bool), partition_count, seed)
            yield from (event_partitions == fold for fold in range(folds))
            return
        if self.given is None:
            testable, partition_count = (
                select_latest_holdout(events, 1 / _SINGLE_FOLD_PARTS, seed),
                folds,
            )
        else:
            testable = select_given_n_holdout(events, self.given, seed)
        is_tested = np.bincount(events.users[testable], minlength=events.user_count) > 0
        user_partitions = _assign_partitions(is_tested, partition_count, seed)
        yield from (testable & (user_partitions == fold)[events.users] for fold in range(folds))


def _encode_pairs(dataset: Dataset) -> Array:
    return dataset.histories.users * np.int64(dataset.movie_count) + dataset.histories.movies


def _assign_partitions(mask: Array, partition_count: int, seed: int) -> Array:
    """Assign the true entries of `mask` to random partitions of equal size, and the rest −1."""
    partitions = np.full(len(mask), -1, np.int8)
    partitions[mask] = np.random.default_rng(seed).permutation(int(mask.sum())) % partition_count
    return partitions


def _parse_timestamp(date: str) -> float:
    try:
        parsed = datetime.fromisoformat(date)
    except ValueError:
        raise InputError(f"{date!r} is not a date such as 2015-01-31") from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
