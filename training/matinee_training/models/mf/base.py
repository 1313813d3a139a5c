"""The serving side of a fitted matrix factorization."""

from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor

from matinee_export.writer.model_interface import (
    EncodedUsers,
    HistoryBatch,
    MovieFeatures,
    MovieTable,
    Scores,
    UserTable,
    encode_all_users,
)
from matinee_training.config import FitContext, Tunable
from matinee_training.data.dataset import Dataset
from matinee_training.models.base import Model
from matinee_training.models.layers.fold_in import fold_in
from matinee_training.models.mf.als_solver import DEFAULT_SWEEPS, solve_with_als
from matinee_training.models.mf.biases import BiasTerms
from matinee_training.models.mf.objective import Objective, Solution, compute_penalties
from matinee_training.models.mf.sgd_solver import solve_with_sgd
from matinee_training.optimization.linalg import normalize_deviations
from matinee_training.optimization.standardized_ratings import StandardizedRatings
from matinee_training.optimization.trainer import LearningRate, TrainerSettings


class FactorSettings(TrainerSettings):
    factors: Annotated[int, Field(ge=1, le=512), Tunable(5, 128, log=True)] = 64
    """The number of latent factors of a user and of a movie."""

    regularization: Annotated[float | None, Tunable(0.3, 3, log=True)] = Field(
        None, ge=0.01, alias="regularisation"
    )
    """Multiplies the factors' L2 penalty. By default, selected on the validation set."""

    learning_rate: LearningRate = 0.02
    """Adam's step size."""


class FactorModel(Model):
    """Predicts a rating as the inner product of a user's state and `[factors, effects, 1]`.

    The state is always folded in from the history, so new and trained users are treated alike.
    """

    user_prior: Tensor
    mean_movie: Tensor
    state_weight: Tensor
    state_bias: Tensor

    def __init__(
        self, dataset: Dataset, objective: Objective, solution: Solution, settings: FactorSettings
    ) -> None:
        super().__init__()
        self.settings = settings
        self._biases, self._standardizer = objective.biases, objective.standardizer
        self._factors, self._regularization = settings.factors, settings.regularization or 1.0
        self.cold_start = solution.cold_start
        device = solution.movies.device
        counts = objective.ratings.movie_counts.to(device)
        mean_movie = (counts * solution.movies).sum(0) / counts.sum().clamp(min=1)
        self.register_buffer("mean_movie", mean_movie)
        self.register_buffer("user_prior", objective.user_prior)
        self._register_state_map()
        tables = map(MovieTable, self._compute_movie_rows(solution.movies))
        self.retrieval_vectors, self.similarity_vectors = tables
        self.confidence_offsets: UserTable | None = None
        self.to(device).eval()
        if dataset.confidences is not None:
            # A served history has no confidences, so store their effect on each user's state.
            unweighted = encode_all_users(self, dataset.histories).state
            self.confidence_offsets = UserTable(self._compute_state(solution.users) - unweighted)

    @classmethod
    def fit_with_sgd(
        cls,
        dataset: Dataset,
        biases: BiasTerms,
        settings: FactorSettings,
        context: FitContext,
        validation: Dataset | None,
    ) -> Self:
        """Fit by SGD. ALS selects the regularization: its search costs less than one SGD fit."""
        regularization = settings.regularization
        if regularization is None and StandardizedRatings.from_validation(validation):
            proxy = Objective.from_dataset(dataset, settings.factors, BiasTerms())
            _, regularization = solve_with_als(proxy, validation, None, DEFAULT_SWEEPS, context)
        regularization = regularization or 1.0
        objective = Objective.from_dataset(dataset, settings.factors, biases)
        solution, epochs = solve_with_sgd(objective, validation, regularization, settings, context)
        selected = settings.model_copy(update={"regularization": regularization, "epochs": epochs})
        return cls(dataset, objective, solution, selected)

    def _register_state_map(self) -> None:
        factors, biases, stddev = self._factors, self._biases, self._standardizer.stddev
        state_weight = torch.zeros(factors + biases.user_width, factors + biases.movie_width + 1)
        state_weight[:factors, :factors] = stddev * torch.eye(factors)
        offset = torch.zeros(state_weight.shape[1])
        offset[-1] = self._standardizer.center
        if biases.static:
            state_weight[factors, -1] = offset[factors] = stddev
        self.register_buffer("state_weight", state_weight)
        self.register_buffer("state_bias", offset)

    def _compute_state(self, users: Tensor) -> Tensor:
        return torch.addmm(self.state_bias, users, self.state_weight)

    def _compute_movie_rows(self, movies: Tensor) -> tuple[Tensor, Tensor]:
        similarity = normalize_deviations((movies - self.mean_movie)[:, : self._factors])
        return torch.cat([movies, torch.ones_like(movies[:, :1])], 1), similarity

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        retrieval, similarity = self._compute_movie_rows(self.cold_start(features))
        return {self.retrieval_vectors: retrieval, self.similarity_vectors: similarity}

    def encode_users(self, history: HistoryBatch) -> EncodedUsers:
        factors, biases = self._factors, self._biases
        movies = self.retrieval_vectors(history.movies)
        design, targets = movies[:, :, :factors], self._standardizer.standardize(history.ratings)
        if biases.static:
            latest_times = (history.times * history.rated).amax(1, keepdim=True)
            design = torch.cat([design, biases.compute_user_basis(history.times, latest_times)], 2)
            movie_basis = biases.compute_movie_basis(history.times)
            targets = targets - (movies[:, :, factors:-1] * movie_basis).sum(2)
        else:
            targets = targets - design @ self.user_prior
        counts, width = history.rated.sum(1, keepdim=True), factors + biases.user_width
        penalties = compute_penalties(counts, factors, width, self._regularization)
        users = self.user_prior + fold_in(design * history.rated[:, :, None], targets, penalties)
        state = self._compute_state(users)
        if self.confidence_offsets is not None:
            state = state + self.confidence_offsets(history.users)
        return EncodedUsers(state, query=state)

    def score(
        self, state: Tensor, candidates: Tensor, history: HistoryBatch, now: Tensor
    ) -> Scores:
        if self._biases.seasonality:
            season = self._standardizer.stddev * self._biases.compute_movie_basis(now)[:, 1:]
            state = state + torch.nn.functional.pad(season, (self._factors + 1, 1))
        ratings = (self.retrieval_vectors(candidates) @ state.unsqueeze(2)).flatten(1)
        return Scores(ratings, ratings)
