"""The second stage: an MLP that predicts whether a user will watch a movie, and like it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_MIN_STDDEV = 0.05
_PRIOR_SCALE = 2.0
NEIGHBOR_CHANNELS = 4  # The last is a bonus, which is 0 in training and so only adds to the score.


class RankerShape(NamedTuple):
    retrieval_weights: Tensor  # Of each feature before any predicted rating.
    has_ratings: bool
    user_width: int
    neighbor_width: int
    hidden_units: int


class Ranker(nn.Module):
    """Learns a residual on the retrieval score, so with few examples it keeps retrieval's order.

    A first MLP reduces the many neighbor features to `NEIGHBOR_CHANNELS`. It depends only on the
    history, so its output is part of the user's state, and a request runs only the second.
    """

    def __init__(self, shape: RankerShape) -> None:
        super().__init__()
        weights, self.has_ratings, user_width, neighbor_width, hidden_units = shape
        feature_count = NEIGHBOR_CHANNELS + len(weights) + self.has_ratings
        prior = torch.zeros(2, feature_count)
        prior[0, 0], prior[0, NEIGHBOR_CHANNELS:][: len(weights)] = 1, weights
        prior[1, NEIGHBOR_CHANNELS + len(weights) :] = 1.5
        self.prior_weight = nn.Buffer(_PRIOR_SCALE * prior)
        self.prior_weight[0, NEIGHBOR_CHANNELS - 1] = 1
        self.user_layer = StandardizedLinear(user_width, hidden_units)
        self.pair_layer = StandardizedLinear(feature_count, hidden_units)
        self.skip_layer = StandardizedLinear(feature_count, 2)
        self.output_layer = nn.Linear(hidden_units, 2, bias=False)
        self.neighbor_user_layer = StandardizedLinear(user_width, hidden_units)
        self.neighbor_layer = StandardizedLinear(neighbor_width, hidden_units)
        self.channel_layer = nn.Linear(hidden_units, NEIGHBOR_CHANNELS - 1, bias=False)
        self.channel_prior = nn.Buffer(torch.eye(NEIGHBOR_CHANNELS - 1, 1) / 2)
        zeroed = *self.skip_layer.parameters(), self.output_layer.weight
        for parameter in (
            *zeroed,
            self.channel_layer.weight[0],
            self.pair_layer.weight[:, NEIGHBOR_CHANNELS - 1],
        ):
            parameter.data.zero_()

    def encode_users(self, user_features: Tensor) -> Tensor:
        """Return the candidate-independent part of the hidden layer's pre-activation."""
        return self.user_layer(user_features) + self.pair_layer.fused_bias

    def encode_neighbors(
        self, features: Tensor, user_features: Tensor, bonuses: Tensor | None = None
    ) -> Tensor:
        """Reduce `[users, features, movies]` to channels, which are 0 if all features are."""
        bias = self.neighbor_user_layer(user_features) + self.neighbor_layer.fused_bias
        bias = bias[:, :, None]
        hidden = (_multiply(self.neighbor_layer.fused_weight, features) + bias).relu_()
        offset = _multiply(self.channel_layer.weight, bias.relu())
        channels = (
            _multiply(self.channel_layer.weight, hidden)
            - offset
            + self.channel_prior * features[:, :1]
        )
        last = torch.zeros_like(features[:, :1]) if bonuses is None else bonuses[:, None]
        return torch.cat([channels, last], 1)

    def encode_state(
        self, user_features: Tensor, neighbor_features: Tensor, bonuses: Tensor
    ) -> list[Tensor]:
        """Return all that depends only on the history, each part as `[users, width]`."""
        channels = self.encode_neighbors(neighbor_features, user_features, bonuses)
        return [self.encode_users(user_features), channels.flatten(1)]

    def forward(
        self, features: Tensor, channels: Tensor, user_state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return log P(watch) up to a constant, and the logit of P(like | watch)."""
        features, skip = torch.cat([channels, functional.softsign(features)], 1), self.skip_layer
        hidden = (
            _multiply(self.pair_layer.fused_weight, features) + user_state[:, :, None]
        ).relu_()
        linear = (
            _multiply(self.prior_weight + skip.fused_weight, features) + skip.fused_bias[:, None]
        )
        watch, like = (_multiply(self.output_layer.weight, hidden) + linear).unbind(1)
        return watch, like

    def score_candidates(
        self, features: Tensor, channels: Tensor, user_state: Tensor, penalty: float
    ) -> Tensor:
        """Return log P(watch and like) + `penalty` × log P(like | watch)."""
        watch, like = self(features, channels, user_state)
        return watch - (1 + penalty) * functional.softplus(-like) if self.has_ratings else watch

    def fit_statistics(self, features: Tensor, neighbor_features: Tensor, users: Tensor) -> None:
        """Set the standardization of each input, from a sample of examples."""
        rows = functional.softsign(features.mT.flatten(0, 1))
        self.pair_layer.fit_statistics(rows)
        self.skip_layer.fit_statistics(rows)
        self.neighbor_layer.fit_statistics(neighbor_features.mT.flatten(0, 1))
        self.user_layer.fit_statistics(users)
        self.neighbor_user_layer.fit_statistics(users)


class StandardizedLinear(nn.Linear):
    """A linear layer over standardized inputs, with the standardization fused into its weights."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__(input_size, output_size)
        self.mean, self.std = nn.Buffer(torch.zeros(input_size)), nn.Buffer(torch.ones(input_size))

    def forward(self, rows: Tensor) -> Tensor:
        return rows @ self.fused_weight.T + self.fused_bias

    def fit_statistics(self, rows: Tensor) -> None:
        """Standardize the last inputs, as many as `rows` has columns."""
        self.mean[-rows.shape[1] :] = rows.mean(0)
        self.std[-rows.shape[1] :] = rows.std(0, correction=0).clamp(min=_MIN_STDDEV)

    @property
    def fused_weight(self) -> Tensor:
        return self.weight / self.std

    @property
    def fused_bias(self) -> Tensor:
        return self.bias - (self.fused_weight * self.mean).sum(1)


def _multiply(weight: Tensor, columns: Tensor) -> Tensor:
    """Return `weight @ columns`. With gradients, that operator copies `columns` to transpose it."""
    if torch.is_grad_enabled():
        return torch.bmm(weight.expand(len(columns), -1, -1), columns)
    return weight @ columns
