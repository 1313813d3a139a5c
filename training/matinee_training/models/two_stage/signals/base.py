"""The interface of a signal, and the building blocks that several signals use."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.data.rating_scale import MIN_LIKED_FRACTION
from matinee_export.writer.model_interface import HistoryBatch, MovieFeatures
from matinee_training.data.dataset import Dataset
from matinee_training.optimization.linalg import normalize_rows

_NEUTRAL_RATING = 0.6


class Signal(nn.Module, ABC):
    """Encodes a user as a few vectors, whose inner products with a movie's are ranker features.

    Features are scaled so that 1 is a large value. The retrieval score is their sum, weighted by
    `retrieval_weights`. A signal's `fit_*` function returns it with its `[movies, width]` vectors.
    """

    def __init__(self, width: int, retrieval_weights: Sequence[float]) -> None:
        super().__init__()
        self.width, self.feature_count = width, len(retrieval_weights)
        self.retrieval_weights = nn.Buffer(torch.tensor(retrieval_weights, dtype=torch.float32))

    @abstractmethod
    def encode_users(self, history: HistoryBatch, vectors: Tensor) -> Tensor:
        """Return `[users, features, width]`, given this signal's `vectors` of the history."""

    def encode_movies(self, features: MovieFeatures) -> Tensor:
        """Return the vectors of cold-start movies, `[movies, width]`: zeros by default."""
        return features.years[:, None] * features.years.new_zeros(self.width)


class Pooling(NamedTuple):
    """One weighting of a history's events, which gives one feature.

    weight = exp(−position / decay_length) × (watch + like × is liked + rating × centered rating)
    """

    retrieval_weight: float
    decay_length: float = float("inf")
    watch: float = 1
    like: float = 0
    rating: float = 0


class AffinitySignal(Signal):
    """Similarity to the history: a user vector is a normalized, weighted sum of movie vectors."""

    def __init__(self, width: int, poolings: Sequence[Pooling]) -> None:
        retrieval_weights, decay_lengths, *coefficients = zip(*poolings, strict=True)
        super().__init__(width, retrieval_weights)
        self.decay_rates = nn.Buffer(-1 / torch.tensor(decay_lengths).float()[:, None])
        self.coefficients = nn.Buffer(torch.tensor(coefficients).float().T.contiguous())

    def encode_users(self, history: HistoryBatch, vectors: Tensor) -> Tensor:
        return normalize_rows(self.compute_event_weights(history) @ vectors)

    def compute_event_weights(self, history: HistoryBatch) -> Tensor:
        """Return `[users, poolings, length]`."""
        centered_ratings = history.ratings - _NEUTRAL_RATING * history.rated
        events = torch.stack([history.watched, get_like_mask(history), centered_ratings], 1)
        return (self.coefficients @ events) * compute_decay(history.watched, self.decay_rates)


class RadialBasis(nn.Module):
    """Gaussian basis functions, evenly spaced in quantile: a soft one-hot encoding of a date."""

    def __init__(self, centers: Tensor, bandwidth: float) -> None:
        super().__init__()
        self.starts, self.gaps = nn.Buffer(centers[:-1].float()), nn.Buffer(centers.diff().float())
        self.positions, self.bandwidth = nn.Buffer(torch.arange(len(centers)).float()), bandwidth

    def forward(self, values: Tensor) -> Tensor:
        """Encode `[rows, 1]` values as `[rows, centers]`."""
        positions = ((values - self.starts) / self.gaps).clamp(0, 1).sum(1, keepdim=True)
        return self.encode_positions(positions)

    def encode_positions(self, positions: Tensor) -> Tensor:
        return (-0.5 * ((positions - self.positions) / self.bandwidth).square()).exp()


def fit_radial_basis(sample: Array, center_count: int, bandwidth: float) -> RadialBasis:
    centers = np.unique(np.quantile(sample, np.linspace(0, 1, center_count)))
    return RadialBasis(torch.from_numpy(centers), bandwidth)


def get_like_mask(history: HistoryBatch) -> Tensor:
    return (history.ratings >= MIN_LIKED_FRACTION).float()


def compute_decay(watched: Tensor, rates: Tensor) -> Tensor:
    """Return exp(rate × position), `[users, rates, length]`, clamped to avoid slow denormals."""
    return (rates * (watched.cumsum(1)[:, None] - 1)).clamp(min=-20).exp()


def to_float_tensor(array: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, torch.float32)


def compute_rms_norm(vectors: Tensor, counts: Tensor) -> Tensor:
    """Return the root mean square of the rows' norms, weighted by `counts`."""
    return (counts @ vectors.norm(dim=1).square() / counts.sum().clamp(min=1) + 1e-12).sqrt()


def is_relevant(ratings: Array) -> Array:
    """Return whether each event is a positive label: a like, or a watch without a rating."""
    return ~(ratings < MIN_LIKED_FRACTION)


def select_most_watched(data: Dataset, count: int) -> Array:
    return np.argsort(-data.watch_counts, kind="stable")[:count]


def shuffle_ties(events: Histories, seed: int) -> Array:
    """Return the event indices in order, but with one user's simultaneous events shuffled."""
    is_new_time = (np.diff(events.times, prepend=0) != 0) | (np.diff(events.users, prepend=0) != 0)
    keys = is_new_time.cumsum() + np.random.default_rng(seed).random(len(events))
    return np.argsort(keys, kind="stable")
