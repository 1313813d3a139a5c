"""The exported `bayes-mf` model: its tables, and predictions with standard deviations."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.data.arrays import Array, compute_padded_positions, gather_padded
from matinee_export.data.histories import Histories
from matinee_export.writer.model_interface import (
    EncodedUsers,
    HistoryBatch,
    MovieFeatures,
    MovieTable,
    Scores,
    UserTable,
    batch_users_by_length,
)
from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.base import Model
from matinee_training.models.bayes_mf.calibration import Calibration, fit_calibration
from matinee_training.models.bayes_mf.fitting import Factorization, fit_factorization
from matinee_training.models.bayes_mf.fold_in import FoldIn, HistoryMovies, UserParameters
from matinee_training.models.bayes_mf.inference import to_design_rows
from matinee_training.models.bayes_mf.kernel_features import KernelFeatures, fit_kernel_features
from matinee_training.models.bayes_mf.posterior import Posterior
from matinee_training.models.bayes_mf.settings import BayesMFSettings
from matinee_training.optimization.standardized_ratings import StandardizedRatings

_CHUNK_SIZE = 4096  # Movies. Bounds the memory of the kernel matrix.


class BayesMF(Model):
    """rating = μ + b + c + p·q + a·k + recency bias, with Gaussian posteriors on [p, b], [q, c].

    Variational matrix factorization (Lim and Teh 2007), with priors predicted from side features.
    k is the movie's kernel features and a the user's coefficients for them. Every user is folded
    in from their history, whether or not they were in the training data.
    """

    settings_type = BayesMFSettings
    settings: BayesMFSettings

    def __init__(self, fitted: Factorization, kernel: KernelFeatures, settings: BayesMFSettings):
        super().__init__()
        self.settings, self._standardizer = settings, fitted.standardizer
        self._calibration = Calibration(1.0, 1.0, 1.0)
        self.fold_in, self.kernel = FoldIn(fitted), kernel
        self.token_projection = fitted.token_projection
        self._widths = [settings.factors, 1, kernel.projection.shape[1]]
        users, posterior, watches = fitted.users, fitted.catalog_posterior, fitted.watches
        self.variance_weights = nn.Buffer(fitted.movies.compute_variance_weights(users))
        chunks = (rows.split(_CHUNK_SIZE) for rows in (posterior.means[:, :-1], watches.movies))
        kernel_rows = torch.cat(list(map(kernel, *chunks, strict=True)))
        prior = users.features.split_coefficients(users.coefficients)
        rows = self._build_rows(posterior, kernel_rows, watches.implicit_vectors @ prior.watches)
        self._tables = tuple(map(MovieTable, rows))
        self.retrieval_vectors, self.similarity_vectors = self._tables[:2]
        self.variance_terms, self.fold_in_inputs = self._tables[2:]
        self.confidence_shifts: UserTable | None = None

    @classmethod
    @torch.no_grad()
    def fit(
        cls,
        data: Dataset,
        settings: BayesMFSettings,
        context: FitContext,
        validation: Dataset | None = None,
    ) -> Self:
        holdout = StandardizedRatings.from_validation(validation)
        fitted = fit_factorization(data, settings, context, holdout)
        model = cls(fitted, fit_kernel_features(fitted, settings.kernel_rank), settings).eval()
        if data.confidences is not None:
            model.confidence_shifts = model._fit_confidence_shifts(
                data.histories, fitted.rating_weights
            )
        calibration = Calibration(1.0, recency_weight=float(data.has_times), stddev_scale=1.0)
        overrides = {k: v for k, v in settings if k in Calibration._fields and v is not None}
        if holdout and len(overrides) < len(calibration):
            events = data.histories, holdout.events.select_events(holdout.weights > 0)
            calibration = fit_calibration(model._predict_terms, *events, calibration, context)
        model._calibration = calibration._replace(**overrides)
        model.settings = settings.model_copy(update=model._calibration._asdict())
        return model

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        means = self.token_projection(features)
        kernel_rows = self.kernel(means[:, :-1], watch_factors=0 * means[:, :1])
        rows = self._build_rows(Posterior.from_prior(means), kernel_rows, torch.zeros_like(means))
        return dict(zip(self._tables, rows, strict=True))

    def encode_users(self, history: HistoryBatch) -> EncodedUsers:
        """The state is the query, the user's bias, and the weights of `variance_terms`."""
        user, scale = self._fold_in_users(history), self._standardizer.stddev
        kernel_weight, recency_weight, stddev_scale = self._calibration
        kernel_coefficients = kernel_weight * user.kernel_coefficients
        query = scale * torch.cat([to_design_rows(user.vector), kernel_coefficients], 1)
        bias = scale * (user.vector[:, -1:] + recency_weight * user.recency_bias)
        variances = (scale * stddev_scale) ** 2 * _stack_variances(user)
        state = torch.cat([query, self._standardizer.center + bias, variances], 1)
        return EncodedUsers(state, query)

    def score(
        self, state: Tensor, candidates: Tensor, history: HistoryBatch, now: Tensor
    ) -> Scores:
        query, bias, variances = state[:, None].split([sum(self._widths), 1, 3], 2)
        rating = (query @ self.retrieval_vectors(candidates).transpose(1, 2) + bias)[:, 0]
        variance = (variances @ self.variance_terms(candidates).transpose(1, 2))[:, 0]
        return Scores(rating, rating, variance.sqrt())

    def _build_rows(self, movies: Posterior, kernel: Tensor, implicit: Tensor) -> list[Tensor]:
        """Return the rows of each of `_tables`, given kernel features and implicit vectors."""
        variance = movies.variances @ self.variance_weights
        return [
            torch.cat([movies.means, kernel], 1),
            self.kernel.embedding.compute_similarity_vectors(movies.means[:, :-1]),
            torch.cat([1 / movies.noise_precision, torch.ones_like(variance), variance], 1),
            torch.cat([movies.noise_precision, movies.variances, implicit], 1),
        ]

    def _fit_confidence_shifts(self, histories: Histories, rating_weights: Array) -> UserTable:
        """Return what the weights change in each user's parameters: served histories have none."""
        device, weights = self.variance_weights.device, np.zeros(len(histories), np.float32)
        weights[histories.rated] = rating_weights
        shifts = torch.empty(histories.user_count, sum(self._widths) + 1, device=device)
        for users in batch_users_by_length(histories):
            history = HistoryBatch.from_histories(histories, users, device)
            padded = gather_padded(weights, *compute_padded_positions(histories.offsets, users))
            movies = self._look_up_movies(history)
            weighted = self.fold_in(history, movies, torch.from_numpy(padded).to(device))
            unweighted = self.fold_in(history, movies, history.rated)
            shifts[history.users] = torch.cat(weighted[:3], 1) - torch.cat(unweighted[:3], 1)
        return UserTable(shifts)

    def _fold_in_users(self, history: HistoryBatch) -> UserParameters:
        user = self.fold_in(history, self._look_up_movies(history), history.rated)
        if self.confidence_shifts is None:
            return user
        widths = [self.settings.factors + 1, self._widths[2], 1]
        vector, kernel, recency = self.confidence_shifts(history.users).split(widths, 1)
        return user._replace(
            vector=user.vector + vector,
            kernel_coefficients=user.kernel_coefficients + kernel,
            recency_bias=user.recency_bias + recency,
        )

    def _look_up_movies(self, history: HistoryBatch) -> HistoryMovies:
        width = self.settings.factors + 1
        vectors = self.retrieval_vectors(history.movies).split(self._widths, 2)
        inputs = self.fold_in_inputs(history.movies).split([1, width, width], 2)
        return HistoryMovies(*vectors, *inputs)

    def _predict_terms(self, history: HistoryBatch, candidates: Tensor) -> list[Tensor]:
        """Return the uncalibrated base rating, kernel term, recency term and stddev."""
        user, scale = self._fold_in_users(history), self._standardizer.stddev
        factors, biases, kernel = self.retrieval_vectors(candidates).split(self._widths, 2)
        rating = factors @ user.vector[:, :-1, None] + biases + user.vector[:, -1:, None]
        variance = self.variance_terms(candidates) @ _stack_variances(user)[:, :, None]
        return [
            self._standardizer.center + scale * rating[:, :, 0],
            scale * (kernel @ user.kernel_coefficients[:, :, None])[:, :, 0],
            scale * user.recency_bias.expand_as(candidates),
            scale * variance[:, :, 0].sqrt(),
        ]


def _stack_variances(user: UserParameters) -> Tensor:
    """Return the weights of `variance_terms`: noise, user uncertainty and movie uncertainty."""
    ones = torch.ones_like(user.noise_variance)
    return torch.cat([user.noise_variance, user.posterior_variance, ones], 1)
