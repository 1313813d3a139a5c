"""Signals that depend on the time of a user's latest event."""

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.writer.model_interface import HistoryBatch, MovieFeatures
from matinee_training.data.dataset import Dataset
from matinee_training.models.two_stage.signals.base import (
    RadialBasis,
    Signal,
    fit_radial_basis,
    to_float_tensor,
)

_SECONDS_PER_YEAR = 365.25 * 86_400
_TIME_BINS, _TIME_BANDWIDTH = 32, 0.7
_STALE_YEARS, _STALE_WEIGHT = 3, 1.5
_FREQUENCY_SMOOTHING = 1e-4
_FIRST_WATCH_AGE_SCALE, _RELEASE_AGE_SCALE = 0.25, 4.0  # Years.


class RelativeTime(nn.Module):
    """Converts timestamps to years after `end_time`. Unknown and later times become 0."""

    def __init__(self, end_time: float) -> None:
        super().__init__()
        self.end_time = nn.Buffer(torch.tensor(end_time, dtype=torch.float64))

    def forward(self, times: Tensor) -> Tensor:
        return ((times - self.end_time) / _SECONDS_PER_YEAR).float().clamp(max=0) * (times != 0)


class TrendSignal(Signal):
    """The log ratio of a movie's share of watches, at the user's latest event, to its mean."""

    def __init__(self, relative_time: RelativeTime, basis: RadialBasis) -> None:
        super().__init__(len(basis.positions), [0.7])
        self.relative_time, self.basis = relative_time, basis

    def encode_users(self, history: HistoryBatch, vectors: Tensor) -> Tensor:
        weights = self.basis(self.relative_time(history.times[:, :1]))
        return (weights / weights.sum(1, keepdim=True))[:, None]

    def compute_staleness(self, history: HistoryBatch) -> Tensor:
        """Return the weight `[users, 1]` of the trend to subtract: 0 for a year of idleness."""
        idle_years = -self.relative_time(history.times[:, :1])
        return _STALE_WEIGHT * ((idle_years - 1) / _STALE_YEARS).clamp(0, 1)


def fit_trend_signal(data: Dataset, device: torch.device) -> tuple[Signal, Tensor]:
    events, relative_time = data.histories, RelativeTime(data.histories.times.max())
    has_time = events.times != 0
    years = relative_time(torch.from_numpy(events.times[has_time]))
    basis = fit_radial_basis(years.numpy(), _TIME_BINS, _TIME_BANDWIDTH)
    bin_count = len(basis.positions)
    bins = torch.searchsorted(basis.starts + basis.gaps / 2, years).numpy()
    # Damped by history length, so that one heavy user cannot create a trend.
    weights = events.lengths[events.users[has_time]] ** -0.5
    cells = events.movies[has_time].astype(np.int64) * bin_count + bins
    counts = to_float_tensor(np.bincount(cells, weights, data.movie_count * bin_count), device)
    smoothing = basis.encode_positions(basis.positions[:, None]).to(device)
    counts = counts.view(-1, bin_count) @ smoothing
    frequencies = counts / counts.sum(0).clamp(min=1e-9) + _FREQUENCY_SMOOTHING
    vectors = 0.5 * (frequencies / frequencies.mean(1, keepdim=True)).log()
    return TrendSignal(relative_time, basis), vectors


class AgeSignal(Signal):
    """A movie's age at the user's latest event: since its first watch, and since its release."""

    def __init__(self, end_time: float) -> None:
        super().__init__(4, [0, 0])
        self.relative_time = RelativeTime(end_time)
        self.end_year = 1970 + end_time / _SECONDS_PER_YEAR
        scales = torch.tensor([[_FIRST_WATCH_AGE_SCALE], [_RELEASE_AGE_SCALE]])
        self.slopes = nn.Buffer(scales.new_tensor([[1, 0, 0, 0], [0, 0, 1, 0]]) / scales)
        self.intercepts = nn.Buffer(scales.new_tensor([[0, -1, 0, 0], [0, 0, 0, -1]]) / scales)

    def encode_users(self, history: HistoryBatch, vectors: Tensor) -> Tensor:
        return self.relative_time(history.times[:, :1, None]) * self.slopes + self.intercepts

    def encode_movies(self, features: MovieFeatures) -> Tensor:
        return self.encode_dates(torch.zeros_like(features.years), features.years)

    def encode_dates(self, first_watches: Tensor, years: Tensor) -> Tensor:
        """Return `[movies, 4]`: each relative date, preceded by 1 if it is known."""
        releases = years.sign(), years.sign() * (years - self.end_year)
        return torch.stack([torch.ones_like(first_watches), first_watches, *releases], 1)


def fit_age_signal(data: Dataset) -> tuple[Signal, Tensor]:
    events, signal = data.histories, AgeSignal(float(data.histories.times.max()))
    movies, times = torch.from_numpy(events.movies).long(), torch.from_numpy(events.times)
    first_watches = torch.zeros(data.movie_count)
    first_watches.scatter_reduce_(0, movies, signal.relative_time(times), "amin")
    return signal, signal.encode_dates(first_watches, torch.from_numpy(data.catalog.tokens.years))
