"""The first stage: a weighted sum of all signals, compressed to one short embedding."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.data.arrays import Array, group_by_length
from matinee_export.writer.model_interface import HistoryBatch, MovieFeatures, MovieTable
from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.two_stage.implicit_feedback import RelevanceFeedback, drop_ratings
from matinee_training.models.two_stage.settings import TwoStageSettings
from matinee_training.models.two_stage.signals import content, ease, popularity, temporal
from matinee_training.models.two_stage.signals.base import (
    Signal,
    select_most_watched,
    to_float_tensor,
)
from matinee_training.optimization.linalg import compute_covariance

_DIMENSIONS = 64
_SAMPLE_USERS, _SAMPLE_MOVIES = 2000, 20_000
_QUERY_RIDGE = 0.02
_UNWATCHED_SCALE = (
    0.25  # A listed movie that nobody watched is less promising than its description.
)


class SignalStack(nn.Module):
    """All signals, with their movie vectors concatenated in one table."""

    def __init__(self, signals: dict[Signal, Tensor], device: torch.device) -> None:
        super().__init__()
        self.signals = list(signals)
        self.submodules = nn.ModuleList(self.signals).to(device)  # So that export finds tables.
        # In ONNX Runtime, a lookup costs about as much for a short row as for a long one.
        self.vectors = MovieTable(torch.cat([rows.to(device) for rows in signals.values()], 1))
        self.feedback: RelevanceFeedback | None = None

    def forward(self, history: HistoryBatch) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """Return each signal's history vectors and user vectors, and the uncompressed query."""
        rows, widths = self.vectors(history.movies), [signal.width for signal in self.signals]
        inputs = history_vectors = list(rows.split(widths, 2))
        if self.feedback:
            inputs = list(self.feedback(history, rows).split(widths, 2))
            history = drop_ratings(history)
        user_vectors, sums = [], []
        for signal, vectors in zip(self.signals, inputs, strict=True):
            user_vectors.append(signal.encode_users(history, vectors))
            sums.append((signal.retrieval_weights[:, None] * user_vectors[-1]).sum(1))
        return history_vectors, user_vectors, torch.cat(sums, 1)


class Retrieval(nn.Module):
    """Projects the stack's queries and movie vectors to the embeddings that FAISS searches."""

    def __init__(
        self,
        stack: SignalStack,
        named_signals: tuple[ease.PreferenceSignal, popularity.PopularitySignal],
    ) -> None:
        super().__init__()
        self.stack, (self.preference, self.popularity) = stack, named_signals

    @property
    def weights(self) -> Tensor:
        """Each feature's weight in the retrieval score."""
        return torch.cat([signal.retrieval_weights for signal in self.stack.signals])

    def get_movie_vectors(self, signal: Signal) -> Tensor:
        columns = self.stack.vectors.rows.split([each.width for each in self.stack.signals], 1)
        return columns[self.stack.signals.index(signal)]

    def find_trend(self) -> tuple[temporal.TrendSignal, int]:
        """Return the trend signal, which data with timestamps has, and its feature's index."""
        rows = [signal for signal in self.stack.signals for _ in range(signal.feature_count)]
        return next((s, i) for i, s in enumerate(rows) if isinstance(s, temporal.TrendSignal))

    def fit_embeddings(
        self, data: Dataset, context: FitContext, weights: Tensor | None = None
    ) -> None:
        """Compress the retrieval score, with `weights` instead of the current ones if given."""
        if weights is not None:
            for signal in self.stack.signals:
                signal.retrieval_weights.copy_(weights[: signal.feature_count])
                weights = weights[signal.feature_count :]
        projections = _fit_projections(self.stack, data, context)
        self.query_projection, self.movie_projection = map(nn.Buffer, projections)
        self.vectors = MovieTable(self.stack.vectors.rows @ self.movie_projection)
        self.vectors.rows[torch.from_numpy(data.watch_counts == 0)] *= _UNWATCHED_SCALE

    def encode_users(self, history: HistoryBatch) -> tuple[Tensor, list[Tensor], Tensor]:
        """Return the history movies' log counts, each signal's user vectors, and the query."""
        history_vectors, user_vectors, query = self.stack(history)
        log_counts = history_vectors[self.stack.signals.index(self.popularity)][:, :, 0]
        return log_counts, user_vectors, query @ self.query_projection

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        rows = torch.cat([signal.encode_movies(features) for signal in self.stack.signals], 1)
        return {
            self.stack.vectors: rows,
            self.vectors: rows @ self.movie_projection,
            self.preference.source_weights: torch.ones_like(features.years)[:, None],
        }


def fit_retrieval(
    data: Dataset, settings: TwoStageSettings, context: FitContext, implicit: bool = False
) -> Retrieval:
    """Fit each signal that `data` supports, then their compression. `settings` must be resolved.

    If `implicit`, ratings in a history act through `RelevanceFeedback`.
    """
    preference, preference_vectors = ease.fit_preference_signal(data, settings, context)
    prior, prior_vectors = popularity.fit_popularity_signal(
        data, settings.dislike_penalty or 0, context.device
    )
    signals: list[tuple[Signal, Tensor]] = [
        (preference, preference_vectors),
        (prior, prior_vectors),
    ]
    if data.catalog.vocabulary.get_kind_mask("genre", "tag").any():
        signals.append(content.fit_genre_signal(data, context.device))
    if data.catalog.tokens.years.any():
        signals.append(content.fit_release_year_signal(data, context.device))
    if data.has_times:
        signals += [temporal.fit_trend_signal(data, context.device), temporal.fit_age_signal(data)]
    stack = SignalStack(dict(signals), context.device)
    del signals, preference_vectors  # The stack holds copies: lower peak memory.
    if implicit:
        frequencies = to_float_tensor(data.watch_counts / len(data.histories), context.device)
        stack.feedback = RelevanceFeedback(frequencies @ stack.vectors.rows)
    retrieval = Retrieval(stack, (preference, prior))
    retrieval.fit_embeddings(data, context)
    return retrieval


def _fit_projections(stack: SignalStack, data: Dataset, context: FitContext) -> list[Tensor]:
    """Return the query and movie projections, `[width, dimensions]`.

    They minimize the squared error of the scores, over sampled queries and the watched movies.
    """
    users = np.random.default_rng(context.seed).permutation(np.flatnonzero(data.histories.lengths))
    batches = iterate_history_batches(data, users[:_SAMPLE_USERS], context.device)
    queries = torch.cat([stack(history)[2] for history in batches])
    query_moments = (queries.T @ queries).double() / len(queries)
    # The ridge preserves capacity for users outside the span of the sample.
    query_moments.diagonal().add_(_QUERY_RIDGE * query_moments.diagonal().mean())
    root = torch.linalg.cholesky(query_moments)
    movies = select_most_watched(data, _SAMPLE_MOVIES)
    vectors = stack.vectors(torch.from_numpy(movies).to(context.device))
    weights = to_float_tensor(data.watch_counts[movies] + 1, context.device)
    movie_covariance = compute_covariance(vectors, weights[:, None] / weights.sum()).double()
    components = torch.linalg.eigh(root.T @ movie_covariance @ root).eigenvectors[:, -_DIMENSIONS:]
    return [torch.linalg.solve(root.T, components).float(), (root @ components).float()]


def iterate_history_batches(
    data: Dataset, users: Array, device: torch.device
) -> Iterator[HistoryBatch]:
    for chunk in group_by_length(data.histories.lengths[users], 1 << 14, 256):
        yield HistoryBatch.from_histories(data.histories, users[chunk], device)
