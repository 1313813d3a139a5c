"""`user-knn`: user-based collaborative filtering (Resnick et al. 1994)."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from matinee_export.data.histories import Histories
from matinee_export.writer.model_interface import (
    EncodedUsers,
    HistoryBatch,
    MovieFeatures,
    MovieTable,
    Scores,
    Table,
)
from matinee_training.confidence import reject_confidences
from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.evaluation.splits import compute_event_positions
from matinee_training.models.knn.base import (
    DEVIATION_OFFSET,
    EPSILON,
    KNNModel,
    KNNSettings,
    compute_shrunk_means,
    select_rated_events,
)
from matinee_training.optimization.linalg import build_csr_tensor

_MAX_RATINGS_PER_PEER = 2000
_COSINE_QUANTIZATION_STEPS = 4099


class UserKNNSettings(KNNSettings):
    max_peer_ratings: int = Field(1_200_000, ge=_MAX_RATINGS_PER_PEER, alias="peer_ratings")
    """Above this many ratings, the peers (candidate neighbors) are a random sample of users."""


class UserKNN(KNNModel):
    """rating(u, i) = mean(u) + Σ s(u, v) (r(v, i) − mean(v)) / Σ s(u, v).

    s is the cosine of two users' centered ratings, and v runs over the nearest peers who rated i.
    The state is the user's mean, neighbor indices, neighbor similarities and content profile.
    Peers' ratings are a CSR matrix; `columns` maps movies to its columns, numbered from 1.
    """

    settings_type = UserKNNSettings
    cpu_only = True  # Fitting only counts, so a GPU would not help.

    def __init__(self, dataset: Dataset, settings: UserKNNSettings, context: FitContext) -> None:
        reject_confidences(dataset.confidences, "user-knn")
        events, mean = select_rated_events(dataset)
        smoothing, deviations = settings.smoothing, events.ratings - mean
        means = mean + compute_shrunk_means(events.users, deviations, dataset.user_count, smoothing)
        centered = events.ratings - means[events.users]
        movie_biases = compute_shrunk_means(events.movies, centered, dataset.movie_count, smoothing)
        super().__init__(dataset, settings, movie_biases)
        self.mean = mean

        events = _sample_peers(events, settings.max_peer_ratings, context.seed)
        peers, peer_indices = np.unique(events.users, return_inverse=True)
        movies, columns = np.unique(events.movies, return_inverse=True)
        centered = events.ratings - means[events.users]
        self.column_count = len(movies) + 1
        self.stored_neighbor_count = min(settings.stored_neighbor_count, len(peers))
        movie_columns = torch.zeros(dataset.movie_count, 1, dtype=torch.int64)
        movie_columns[torch.from_numpy(movies), 0] = torch.arange(1, self.column_count)
        self.columns = MovieTable(movie_columns)
        self.peer_users = Table(torch.from_numpy(peers).long())
        self.peer_offsets = Table(torch.from_numpy(np.append(events.offsets[peers], len(events))))
        squared_norms = torch.from_numpy(np.bincount(peer_indices, centered**2))
        self.peer_norms = Table(squared_norms.sqrt().float())
        self.rating_peers = Table(torch.from_numpy(peer_indices))
        self.rating_columns = Table(torch.from_numpy(columns + 1))
        self.rating_deviations = Table(torch.from_numpy(centered).float())

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        no_column = torch.zeros_like(features.tokens[:, :1])
        return super().encode_movies(features) | {self.columns: no_column}

    def encode_users(self, history: HistoryBatch) -> EncodedUsers:
        deviations = history.rated * (history.ratings - self.mean)
        mean = self.mean + self.compute_user_bias(history, deviations)
        centered = history.rated * (history.ratings - mean)
        by_column = self._scatter_to_columns(self.columns(history.movies)[:, :, 0], centered)
        norms = centered.square().sum(1, keepdim=True).sqrt() * self.peer_norms.rows
        cosines = self._multiply_with_peers(by_column) / (norms + EPSILON)
        is_other_user = self.peer_users.rows != history.users[:, None]
        similarities, neighbors = _select_top_k(
            (cosines * is_other_user).relu(), self.stored_neighbor_count
        )
        residuals = centered - self.get_movie_biases(history.movies)
        content_profile = self.compute_content_profile(history, residuals)
        state = [mean, neighbors.float(), similarities, content_profile]
        return EncodedUsers(torch.cat(state, 1), mean)

    def score(
        self, state: Tensor, candidates: Tensor, history: HistoryBatch, now: Tensor
    ) -> Scores:
        neighbors = state[:, 1 : 1 + self.stored_neighbor_count].long()
        similarities = state[:, 1 + self.stored_neighbor_count : 1 + 2 * self.stored_neighbor_count]
        starts, ends = self.peer_offsets.rows[neighbors], self.peer_offsets.rows[neighbors + 1]
        positions = starts[:, :, None] + torch.arange((ends - starts).max())  # type: ignore[call-overload]
        present = positions < ends[:, :, None]
        positions = positions * present

        # Scatter each neighbor's ratings to slots: one per candidate, and slot 0 for the rest.
        candidate_columns = self.columns(candidates)[:, :, 0]
        slots = torch.ones_like(candidate_columns).cumsum(1) * (candidate_columns > 0)
        user_count, candidate_count = candidate_columns.shape
        column_to_slot = slots.new_zeros(user_count, self.column_count)
        column_to_slot = column_to_slot.scatter(1, candidate_columns, slots)
        columns = self.rating_columns.rows[positions] * present
        targets = column_to_slot.gather(1, columns.flatten(1)).view_as(columns)
        deviations = (self.rating_deviations.rows[positions] + DEVIATION_OFFSET) * (targets > 0)
        zeros = state.new_zeros(user_count, self.stored_neighbor_count, candidate_count + 1)
        candidate_slots = column_to_slot.gather(1, candidate_columns)
        sources = candidate_slots[:, None].expand(-1, self.stored_neighbor_count, -1)
        return self.predict_ratings(
            candidates,
            baseline=state[:, :1],
            prior_deviation=self.get_movie_biases(candidates),
            content_profile=state[:, 1 + 2 * self.stored_neighbor_count :],
            similarities=similarities[:, :, None],
            offset_deviations=zeros.scatter(2, targets, deviations).gather(2, sources),
        )

    def _scatter_to_columns(self, columns: Tensor, values: Tensor) -> Tensor:
        return values.new_zeros(values.shape[0], self.column_count).scatter_add(1, columns, values)

    def _multiply_with_peers(self, by_column: Tensor) -> Tensor:
        """Return dot products `[users, peers]`. ONNX has no sparse product, so it scatters."""
        columns, deviations = self.rating_columns.rows, self.rating_deviations.rows
        if not torch.onnx.is_in_onnx_export():
            offsets = self.peer_offsets.rows.numpy()
            peer_ratings = build_csr_tensor(offsets, columns.numpy(), deviations, self.column_count)
            return (peer_ratings @ by_column.T).T
        terms = by_column[:, columns] * deviations
        totals = torch.zeros_like(by_column[:, :1] + self.peer_norms.rows)
        return totals.scatter_add(1, self.rating_peers.rows.expand_as(terms), terms)


def _select_top_k(cosines: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Like `topk`, but near ties go to the lowest index, however a runtime rounds and sorts."""
    positions = torch.ones_like(cosines).cumsum(1).double()
    quantized = (cosines * _COSINE_QUANTIZATION_STEPS).round().double()
    best = (quantized - positions / (positions[:, -1:] + 1)).topk(k).indices
    return cosines.gather(1, best), best


def _sample_peers(events: Histories, max_ratings: int, seed: int) -> Histories:
    """Return the latest ratings of as many random users as fit in `max_ratings`."""
    order = np.random.default_rng(seed).permutation(events.user_count)
    is_sampled = np.empty(events.user_count, bool)
    lengths = np.minimum(events.lengths, _MAX_RATINGS_PER_PEER)
    is_sampled[order] = lengths[order].cumsum() <= max_ratings
    is_recent = compute_event_positions(events) < _MAX_RATINGS_PER_PEER
    return events.select_events(is_sampled[events.users] & is_recent)
