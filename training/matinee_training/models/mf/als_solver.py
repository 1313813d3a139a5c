"""Matrix factorization by alternating least squares, with a search for its regularization."""

from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from matinee_training.config import FitContext, ProgressEvent
from matinee_training.data.dataset import Dataset
from matinee_training.models.layers.embeddings import compute_log_popularity
from matinee_training.models.layers.side_features import TokenProjection, fit_projection
from matinee_training.models.mf.objective import (
    BIAS_PENALTY,
    INIT_STDDEV,
    Objective,
    Solution,
    compute_penalties,
    predict_ratings,
)
from matinee_training.optimization.als import Block, BlockedRows, solve_ridge
from matinee_training.optimization.trainer import Examples

DEFAULT_SWEEPS = 8

_SEARCH_RATIO = 1.4
_SEARCH_SWEEPS = 2  # Per step of the search.
_MAX_SEARCH_STEPS = 8  # In one direction.
_MIN_IMPROVEMENT = 2e-3  # The relative drop in validation error that continues the search.
_PAIRS_PER_CHUNK = 1 << 14


class _SolverState(NamedTuple):
    solution: Solution
    token_priors: Tensor  # The part of each movie's prior that comes from its tokens.
    movie_priors: Tensor
    regularization: float
    error: float | None  # On the validation set.


class _ALSSolver:
    def __init__(
        self, objective: Objective, validation: Examples | None, sweeps: int, context: FitContext
    ) -> None:
        self._objective, self._validation = objective, validation
        self._sweeps, self._context = sweeps, context
        self._sweep_numbers = count(1)
        ratings, device = objective.ratings, context.device
        (_, _, *bases), targets, weights = objective.build_examples(ratings, torch.device("cpu"))
        user_basis, movie_basis = (basis.numpy() for basis in bases)
        sqrt_weights = weights.sqrt().numpy()
        values = [targets.numpy(), user_basis, movie_basis]
        self._users = BlockedRows.group_by_user(ratings.events, sqrt_weights, values, device)
        values = [targets.numpy(), movie_basis, user_basis]
        self._movies = BlockedRows.group_by_movie(
            ratings.events, ratings.movie_count, sqrt_weights, values, device
        )
        self._user_counts = ratings.user_counts.to(device)
        self._movie_counts = ratings.movie_counts.to(device)
        self._user_priors = objective.user_prior.to(device).expand(self._users.row_count, -1)

    def initialize_state(self, regularization: float) -> _SolverState:
        factors, device = self._objective.factors, self._context.device
        generator = torch.Generator().manual_seed(self._context.seed)
        movies = torch.zeros(self._movies.row_count, self._objective.movie_width)
        priors = torch.zeros_like(movies, device=device)
        movies[:, :factors] = INIT_STDDEV * torch.randn(len(movies), factors, generator=generator)
        token_count = len(self._objective.catalog.vocabulary)
        zero_projection = TokenProjection(priors.new_zeros(token_count, priors.shape[1]), priors[0])
        solution = Solution(self._user_priors, movies.to(device), zero_projection)
        return _SolverState(solution, priors, priors, regularization, None)

    def run_sweeps(self, state: _SolverState, sweeps: int, ratio: float = 1.0) -> _SolverState:
        """Run more sweeps, with the regularization multiplied by `ratio`."""
        state = state._replace(regularization=state.regularization * ratio)
        for _ in range(sweeps):
            state = self._run_sweep(state)
        return state

    def _run_sweep(self, state: _SolverState) -> _SolverState:
        regularization = state.regularization
        users, _ = self._solve_side(
            self._users, self._user_counts, self._user_priors, state.solution.movies, regularization
        )
        movies, squared_error = self._solve_side(
            self._movies, self._movie_counts, state.movie_priors, users, regularization
        )
        token_priors, priors, cold_start = self._fit_movie_priors(movies, state)
        solution = Solution(users, torch.where(self._movie_counts > 0, movies, priors), cold_start)
        error, number = self._compute_validation_error(solution), next(self._sweep_numbers)
        mean_squared_error = squared_error / max(len(self._objective.ratings.events), 1)
        training_error = self._objective.standardizer.stddev * mean_squared_error**0.5
        total = max(number, self._sweeps)
        self._context.report(ProgressEvent("sweeps", number, total, training_error, error))
        return _SolverState(solution, token_priors, priors, regularization, error)

    def _solve_side(
        self,
        rows: BlockedRows,
        counts: Tensor,
        priors: Tensor,
        fixed_rows: Tensor,
        regularization: float,
    ) -> tuple[Tensor, float]:
        """Return one side's optimal rows given `fixed_rows`, and the sum of squared errors."""
        factors, width = self._objective.factors, priors.shape[1]
        # Padded for this side's basis, so that one lookup builds the design matrix.
        designs = torch.nn.functional.pad(fixed_rows[:, :factors], (0, width - factors))
        fixed_effects = fixed_rows[:, factors:].contiguous()

        def solve_block(block: Block) -> Tensor:
            ratings, basis, fixed_basis = block.values
            design = torch.embedding(designs, block.columns)
            design[:, :, factors:] = basis
            design *= block.weights[:, :, None]
            fixed_biases = (torch.embedding(fixed_effects, block.columns) * fixed_basis).sum(2)
            targets = (ratings - fixed_biases) * block.weights
            targets -= (priors[block.rows, None] @ design.mT)[:, 0]
            penalties = compute_penalties(counts[block.rows], factors, width, regularization)
            update = solve_ridge(design, targets, penalties)
            errors = targets - (update[:, None] @ design.mT)[:, 0]
            return torch.cat([update, errors.square().sum(1, keepdim=True)], 1)

        solutions = rows.solve(solve_block, width + 1)
        return priors + solutions[:, :-1], float(solutions[:, -1].sum())

    def _fit_movie_priors(
        self, movies: Tensor, state: _SolverState
    ) -> tuple[Tensor, Tensor, TokenProjection]:
        """Regress the movies' prior on log popularity given the tokens, then the reverse."""
        counts, catalog = self._movie_counts, self._objective.catalog
        # A rarely rated movie stays near its prior. Undoing that shrinkage, and weighting the movie
        # less, leads to the same regression in far fewer sweeps.
        reliability = counts / (counts + BIAS_PENALTY * min(state.regularization, 1))
        targets = state.movie_priors + (movies - state.movie_priors) / reliability.clamp(min=1e-9)
        log_popularity = compute_log_popularity(counts, reliability)
        covariance = (reliability * log_popularity).T @ (targets - state.token_priors)
        slope = covariance / ((reliability * log_popularity**2).sum() + 1)
        residuals = targets - log_popularity * slope
        warm_start = state.solution.cold_start
        projection = fit_projection(catalog, residuals, reliability[:, 0], warm_start)
        token_priors = projection.project_catalog(catalog)
        intercept = projection.intercept + log_popularity.min() * slope[0]
        cold_start = TokenProjection(projection.vectors.rows, intercept)
        return token_priors, token_priors + log_popularity * slope, cold_start

    def _compute_validation_error(self, solution: Solution) -> float | None:
        if self._validation is None:
            return None
        chunks = zip(
            *(tensor.split(_PAIRS_PER_CHUNK) for tensor in self._validation.inputs), strict=True
        )
        predictions = [
            predict_ratings(solution.users[users], solution.movies[movies], *bases)
            for users, movies, *bases in chunks
        ]
        return self._objective.standardizer.compute_rmse(
            torch.cat(predictions), self._validation.targets
        )


def solve_with_als(
    objective: Objective,
    validation: Dataset | None,
    regularization: float | None,
    sweeps: int,
    context: FitContext,
) -> tuple[Solution, float]:
    """Return the solution and its regularization, which `validation` selects if it is None.

    The search starts from 1. Each step is warm-started from the best solution, so it is short.
    """
    validation_examples = objective.build_validation(validation, context.device)
    solver = _ALSSolver(objective, validation_examples, sweeps, context)
    best = solver.run_sweeps(solver.initialize_state(regularization or 1.0), sweeps)
    if regularization is None and validation_examples is not None:
        ratios = [_SEARCH_RATIO, 1 / _SEARCH_RATIO]
        for _ in range(_MAX_SEARCH_STEPS):
            states = {step: solver.run_sweeps(best, _SEARCH_SWEEPS, step) for step in ratios}
            ratio, candidate = min(states.items(), key=lambda item: item[1].error or 0)
            if (candidate.error or 0) >= (best.error or 0) * (1 - _MIN_IMPROVEMENT):
                break
            best, ratios = candidate, [ratio]
    return best.solution, best.regularization
