"""The ranker's input features. One module computes them for training and for serving."""

from math import prod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from matinee_export.data.rating_scale import MIN_LIKED_FRACTION
from matinee_export.writer.model_interface import HistoryBatch, MovieFeatures, MovieTable, Scores
from matinee_training.models.base import Model
from matinee_training.models.two_stage.implicit_feedback import drop_ratings
from matinee_training.models.two_stage.neighbors.aggregation import Neighbors, UserNeighbors
from matinee_training.models.two_stage.retrieval import Retrieval
from matinee_training.models.two_stage.signals.base import get_like_mask

_SESSION_SECONDS = 3600
_RECENT_EVENTS = 6
_RATING_FEATURE_SCALE = 2


class UserEncoding(NamedTuple):
    state: Tensor  # The input of `FeatureExtractor.forward`.
    query: Tensor
    features: Tensor  # Those that depend on no candidate.
    neighbors: UserNeighbors


class FeatureExtractor(nn.Module):
    """A (user, movie) pair's features: the signals' inner products, then any predicted rating."""

    def __init__(
        self,
        retrieval: Retrieval,
        neighbors: Neighbors,
        rating_model: Model | None,
        has_times: bool,
        has_rating_feature: bool = True,
    ) -> None:
        super().__init__()
        self.has_rating_feature = has_rating_feature and rating_model is not None
        self.retrieval, self.rating_model, self.has_times = retrieval, rating_model, has_times
        self.neighbors = neighbors
        # The state packs each signal's user vectors as rows, and the signals as column blocks.
        # These buffers expand it to one row per feature, so one product computes all features.
        signals, projection = retrieval.stack.signals, retrieval.query_projection
        self._state_shape = max(signal.feature_count for signal in signals), len(projection)
        selectors = [torch.eye(signal.feature_count, self._state_shape[0]) for signal in signals]
        blocks = [torch.ones(signal.feature_count, signal.width) for signal in signals]
        self.row_selector = nn.Buffer(torch.cat(selectors).to(projection.device))
        self.column_mask = nn.Buffer(torch.block_diag(*blocks).to(projection.device))

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        rows = self.retrieval.encode_movies(features)
        rows[self.neighbors.columns] = torch.zeros_like(features.years, dtype=torch.int64)[:, None]
        return rows | self.rating_model.encode_movies(features) if self.rating_model else rows

    def encode_users(self, history: HistoryBatch) -> UserEncoding:
        log_counts, user_vectors, query = self.retrieval.encode_users(history)
        padded = [
            nn.functional.pad(vectors, (0, 0, 0, self._state_shape[0] - signal.feature_count))
            for signal, vectors in zip(self.retrieval.stack.signals, user_vectors, strict=True)
        ]
        states = [torch.cat(padded, 2).flatten(1)]
        if self.rating_model:
            states.append(self.rating_model.encode_users(history).state)
        features = self._compute_user_features(history, log_counts)
        return UserEncoding(torch.cat(states, 1), query, features, self.neighbors(history))

    def forward(
        self, state: Tensor, candidates: Tensor, history: HistoryBatch, now: Tensor
    ) -> tuple[Tensor, Scores | None]:
        """Return the features `[users, features, candidates]`, and the rating model's output."""
        size = prod(self._state_shape)
        rows = self.row_selector @ state[:, :size].reshape(-1, *self._state_shape)
        movie_vectors = self.retrieval.stack.vectors(candidates)
        products = (self.column_mask * rows) @ movie_vectors.transpose(1, 2)
        if not self.rating_model:
            return products, None
        predictions = self.rating_model.score(state[:, size:], candidates, history, now)
        if not self.has_rating_feature:
            return products, predictions
        assert predictions.rating is not None
        ratings = _RATING_FEATURE_SCALE * (predictions.rating[:, None] - MIN_LIKED_FRACTION)
        return torch.cat([products, ratings], 1), predictions

    def _compute_user_features(self, history: HistoryBatch, log_counts: Tensor) -> Tensor:
        if self.retrieval.stack.feedback:
            history = drop_ratings(history)
        length = history.watched.sum(1)
        per_event = log_counts * history.watched, get_like_mask(history), history.rated
        features = [length.log1p(), *(values.sum(1) / (length + 1) for values in per_event)]
        if self.has_times:
            has_time = (history.times != 0).float()
            ages = (history.times[:, :1] - history.times).float().clamp(min=0) * has_time
            features += [
                (has_time * (ages == 0)).sum(1).log1p(),
                (has_time * (ages < _SESSION_SECONDS)).sum(1).log1p(),
                ages[:, :2].amax(1).log1p(),
                ages[:, :_RECENT_EVENTS].amax(1).log1p(),
                ages.amax(1).log1p(),
            ]
        return torch.stack(features, 1)
