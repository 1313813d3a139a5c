"""`item-knn`: item-based collaborative filtering (Sarwar et al. 2001)."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csr_array
from torch import Tensor

from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.writer.model_interface import (
    EncodedUsers,
    HistoryBatch,
    MovieFeatures,
    MovieTable,
    Scores,
)
from matinee_training.confidence import reject_confidences
from matinee_training.config import FitContext, ProgressEvent, Tunable
from matinee_training.data.dataset import Dataset
from matinee_training.models.knn.base import (
    DEVIATION_OFFSET,
    EPSILON,
    KNNModel,
    KNNSettings,
    compute_shrunk_means,
    select_rated_events,
)

_SIMILARITIES_PER_BLOCK = 1 << 24


class ItemKNNSettings(KNNSettings):
    shrinkage: Annotated[float, Field(ge=0), Tunable(1, 200, log=True)] = 25.0
    """A similarity computed from n common raters is multiplied by n / (n + shrinkage)."""


class ItemKNN(KNNModel):
    """rating(u, i) = mean(i) + Σ s(i, j) (r(u, j) − mean(j)) / Σ s(i, j).

    s is the shrunk cosine of two movies' centered ratings, and j runs over the nearest movies that
    u has rated. The state is the user's bias followed by their content profile.
    """

    settings_type = ItemKNNSettings

    def __init__(self, dataset: Dataset, settings: ItemKNNSettings, context: FitContext) -> None:
        reject_confidences(dataset.confidences, "item-knn")
        events, mean = select_rated_events(dataset)
        means = mean + compute_shrunk_means(
            events.movies, events.ratings - mean, dataset.movie_count, settings.smoothing
        )
        super().__init__(dataset, settings, means)
        neighbors, similarities = _find_neighbors(events, means, settings, context)
        self.neighbors, self.similarities = MovieTable(neighbors), MovieTable(similarities)

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        zeros = torch.zeros_like(features.years[:, None] + self.similarities.rows[:1])
        no_neighbors = {self.neighbors: zeros.int(), self.similarities: zeros}
        return super().encode_movies(features) | no_neighbors

    def encode_users(self, history: HistoryBatch) -> EncodedUsers:
        deviations = self._compute_deviations(history)
        user_bias = self.compute_user_bias(history, deviations)
        content_profile = self.compute_content_profile(history, deviations - user_bias)
        return EncodedUsers(torch.cat([user_bias, content_profile], 1), user_bias)

    def score(
        self, state: Tensor, candidates: Tensor, history: HistoryBatch, now: Tensor
    ) -> Scores:
        zeros = torch.zeros_like(state[:, :1] + self.retrieval_vectors.rows[:, 0])
        offset_deviations = self._compute_deviations(history) + DEVIATION_OFFSET * history.rated
        by_movie = zeros.scatter_add(1, history.movies, offset_deviations)
        neighbors = self.neighbors(candidates).transpose(1, 2).long()
        return self.predict_ratings(
            candidates,
            baseline=self.get_movie_biases(candidates),
            prior_deviation=state[:, :1],
            content_profile=state[:, 1:],
            similarities=self.similarities(candidates).transpose(1, 2),
            offset_deviations=by_movie.gather(1, neighbors.flatten(1)).view(neighbors.shape),
        )

    def _compute_deviations(self, history: HistoryBatch) -> Tensor:
        return history.rated * (history.ratings - self.get_movie_biases(history.movies))


def _find_neighbors(
    events: Histories, means: Array, settings: ItemKNNSettings, context: FitContext
) -> tuple[Tensor, Tensor]:
    """Return neighbor indices and similarities, `[movies, neighbors]`, computed in row blocks."""
    rated_movies, columns = np.unique(events.movies, return_inverse=True)
    centered = events.ratings - means[events.movies]
    norms = np.sqrt(np.bincount(columns, centered**2))
    normalized, indicators = (
        csr_array((values.astype(np.float32), columns, events.offsets))
        for values in (centered / (norms[columns] + EPSILON), np.ones(len(events)))
    )
    normalized_by_movie, indicators_by_movie = normalized.T.tocsr(), indicators.T.tocsr()
    stored_neighbor_count = min(settings.stored_neighbor_count, len(rated_movies))
    neighbors = torch.zeros(len(means), stored_neighbor_count, dtype=torch.int32)
    similarities = torch.zeros(len(means), stored_neighbor_count)
    starts = range(0, len(rated_movies), max(1, _SIMILARITIES_PER_BLOCK // len(rated_movies)))
    for number, start in enumerate(starts, 1):
        block = slice(start, start + starts.step)
        common_raters = (indicators_by_movie[block] @ indicators).toarray()
        cosines = (normalized_by_movie[block] @ normalized).toarray()
        shrunk = cosines * common_raters / (common_raters + settings.shrinkage + EPSILON)
        np.fill_diagonal(shrunk[:, block], 0)
        top = torch.from_numpy(shrunk).topk(stored_neighbor_count)
        neighbors[rated_movies[block]] = torch.from_numpy(rated_movies)[top.indices]
        similarities[rated_movies[block]] = top.values.clamp(min=0)
        context.report(ProgressEvent("similarities", number, len(starts)))
    return neighbors, similarities
