"""The ranker of served lists, which also reads the live counters and the user's idle time."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from matinee_export.data.counters import (
    COUNTERS_PER_WINDOW,
    DAMPED_LIKE_UNIT,
    DAMPED_LIKES,
)
from matinee_export.writer.model_interface import LiveInputs
from matinee_training.models.two_stage.ranker import Ranker, RankerShape

_BACKOFF = 0.5  # The weight of each next larger window's rate, which smooths a small window's.
_PSEUDO_COUNT = 0.5
_TYPICAL_SHARE = 1e-3  # A movie with this share of the events has features near 0.
_TYPICAL_RATES = (1.0, 0.5, 0.1, 0.1)  # Of each counter, per event.
_LOG_SCALE = 4
_SECONDS_PER_HOUR, _MAX_IDLE_HOURS = 3600, 10_000
_PRIOR_WEIGHT = 0.5  # Of the retrieval score, and of the damped likes in each middle window.


class LiveRanker(Ranker):
    """A `Ranker` with more features. Untrained, it blends retrieval's order with trending."""

    def __init__(self, shape: RankerShape, window_sizes: Sequence[int]) -> None:
        counter_prior = torch.zeros(len(window_sizes), COUNTERS_PER_WINDOW)
        counter_prior[1:-1, DAMPED_LIKES] = 1
        prior = torch.cat([counter_prior.flatten(), torch.zeros(1), shape.retrieval_weights])
        super().__init__(
            shape._replace(retrieval_weights=_PRIOR_WEIGHT * prior, user_width=shape.user_width + 1)
        )
        self.window_sizes = tuple(window_sizes)
        sizes, indices = torch.tensor(window_sizes).float(), torch.arange(len(window_sizes))
        backoff = (_BACKOFF ** (indices - indices[:, None])).triu()
        backoff /= backoff.sum(1, keepdim=True)
        units = torch.tensor(_TYPICAL_RATES) * _TYPICAL_SHARE
        units[DAMPED_LIKES] *= DAMPED_LIKE_UNIT
        share_weight = torch.kron(backoff / sizes, torch.diag(1 / units))
        pseudo_shares = _PSEUDO_COUNT / (sizes * _TYPICAL_SHARE).clamp(min=1)
        share_bias = pseudo_shares.repeat_interleave(COUNTERS_PER_WINDOW)
        # The idle time is a last row of the shares, which saves several ONNX operators.
        self.share_weight = nn.Buffer(pad(share_weight, (0, 0, 0, 1)))
        self.share_bias = nn.Buffer(pad(share_bias, (0, 1), value=1)[:, None])
        is_idle_row = pad(torch.zeros_like(share_bias), (0, 1), value=1)[:, None]
        self.idle_weight = nn.Buffer(is_idle_row / _SECONDS_PER_HOUR)
        self.prior_share_weight = nn.Buffer(pad((1 - is_idle_row) / _TYPICAL_SHARE, (0, 1)))

    def extend_features(
        self, features: Tensor, live: LiveInputs, priors: Tensor | None = None
    ) -> Tensor:
        """Prepend each counter's smoothed log share of its window, and the log idle time.

        `priors` is the output of `AddedMoviePriors`, whose shares are added to the counters'.
        """
        idle_seconds = live.idle_seconds.clamp(0, _MAX_IDLE_HOURS * _SECONDS_PER_HOUR)
        bias = self.share_bias + self.idle_weight * idle_seconds.view(-1, 1, 1)
        shares = self.share_weight @ live.counters.float().transpose(1, 2) + bias
        if priors is not None:
            shares = shares + self.prior_share_weight @ priors.transpose(1, 2)
        return torch.cat([shares.log() * (1 / _LOG_SCALE), features], 1)

    def extend_user_features(self, user_features: Tensor, watched: Tensor) -> Tensor:
        """Append whether the user has a history, given the mask `HistoryBatch.watched`."""
        return torch.cat([user_features, watched[:, :1]], 1)
