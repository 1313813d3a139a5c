"""The training loop: from a dataset to the posteriors of its users and movies."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_training.config import FitContext, ProgressEvent
from matinee_training.data.dataset import Catalog, Dataset
from matinee_training.models.bayes_mf import features
from matinee_training.models.bayes_mf.inference import FactorBlock, to_design_rows
from matinee_training.models.bayes_mf.posterior import Posterior
from matinee_training.models.bayes_mf.settings import BayesMFSettings
from matinee_training.models.layers.side_features import TokenProjection
from matinee_training.optimization.sparse_matrix import SparseMatrix
from matinee_training.optimization.standardized_ratings import StandardizedRatings, Standardizer

_INITIAL_NOISE_VARIANCE = 0.5
# A heavier rating would be fitted exactly, and would pull the noise estimates toward zero.
_MAX_RATING_WEIGHT = 20.0
# The weight, in ratings, of the global noise variance in the estimate of each row's.
_USER_PSEUDO_COUNT, _MOVIE_PSEUDO_COUNT = 20.0, 100.0


class Factorization(NamedTuple):
    users: FactorBlock
    movies: FactorBlock  # Only those with ratings.
    catalog_posterior: Posterior  # Of every movie. Its means are `[factors, bias]`.
    token_projection: TokenProjection  # Predicts those means for cold-start movies.
    watches: features.WatchFactors
    standardizer: Standardizer
    noise_variance: float  # Of standardized ratings.
    rating_weights: Array  # [rated events]


def fit_factorization(
    data: Dataset,
    settings: BayesMFSettings,
    context: FitContext,
    validation: StandardizedRatings | None,
) -> Factorization:
    """Run `settings.sweeps` sweeps. `validation` is used only to report its error."""
    generator, device = torch.Generator().manual_seed(context.seed), context.device
    standardizer, rated = Standardizer.from_dataset(data), StandardizedRatings.from_dataset(data)
    events, weights = rated.events, rated.weights.clip(max=_MAX_RATING_WEIGHT)
    watches = features.factorize_watches(data, settings.watch_factors, generator, device)
    # Most of a large catalog has no ratings, and is left out of the sweeps.
    is_rated = np.bincount(events.movies, minlength=data.movie_count) > 0
    ratings = _build_rating_matrix(events, is_rated, standardizer, device)
    holdout = None
    if validation:
        holdout = _build_rating_matrix(validation.events, is_rated, standardizer, device)
    user_features = features.build_user_features(watches)
    movie_features = features.build_movie_features(watches, data.catalog, is_rated)
    factors, by_movie = settings.factors, ratings.transpose()
    columns = ratings.columns.cpu().numpy()
    weight_matrix = SparseMatrix(events.offsets, columns, weights, int(is_rated.sum()), device)
    user_weights, movie_weights = weight_matrix.values, weight_matrix.transpose().values
    users = FactorBlock(
        ratings, user_weights, user_features, factors, _USER_PSEUDO_COUNT, generator
    )
    movies = FactorBlock(
        by_movie, movie_weights, movie_features, factors, _MOVIE_PSEUDO_COUNT, generator
    )

    def compute_rmse(targets: SparseMatrix | None) -> float | None:
        if targets is None or not len(targets.values):
            return None
        vectors = movies.compute_vectors()
        biases = vectors[:, -1].index_select(0, targets.columns)
        predictions = (
            targets.compute_sampled_products(users.compute_vectors(), to_design_rows(vectors))
            + biases
        )
        return standardizer.compute_rmse(predictions, targets.values)

    noise_variance = _INITIAL_NOISE_VARIANCE
    for sweep in range(1, settings.sweeps + 1):
        # Users are updated last, so that their basis and prior match the exported movies.
        noise_variance = movies.update_posterior(users, noise_variance)
        noise_variance = users.update_posterior(movies, noise_variance)
        errors = compute_rmse(ratings), compute_rmse(holdout)
        context.report(ProgressEvent("bayes-mf", sweep, settings.sweeps, *errors))
    catalog = _extend_to_catalog(movies, torch.from_numpy(is_rated), watches, data.catalog)
    return Factorization(users, movies, *catalog, watches, standardizer, noise_variance, weights)


def _build_rating_matrix(
    events: Histories, movie_mask: Array, standardizer: Standardizer, device: torch.device
) -> SparseMatrix:
    """Return the standardized ratings, `[users, movies in the mask]`."""
    if not (event_mask := movie_mask[events.movies]).all():
        events = events.select_events(event_mask)
    columns = (movie_mask.cumsum(dtype=np.int32) - 1)[events.movies]
    values = standardizer.standardize(torch.from_numpy(events.ratings)).numpy()
    return SparseMatrix(events.offsets, columns, values, int(movie_mask.sum()), device)


def _extend_to_catalog(
    movies: FactorBlock, is_rated: Tensor, watches: features.WatchFactors, catalog: Catalog
) -> tuple[Posterior, TokenProjection]:
    """Return every movie's posterior, which is its prior if unrated, and the cold-start prior."""
    prior = movies.features.split_coefficients(movies.coefficients @ movies.basis.T)
    counts, min_count = watches.movie_counts, movies.features.min_count
    unwatched = features.encode_counts(0 * counts[:1], min_count)
    projection = TokenProjection(prior.tokens, prior.intercept + unwatched[0] @ prior.counts)
    means = projection.project_catalog(catalog).addmm_(watches.movies, prior.watches)
    means.addmm_(features.encode_counts(counts, min_count) - unwatched, prior.counts)
    posterior = Posterior.from_prior(means)
    fitted = movies.posterior._replace(means=movies.compute_vectors())
    for all_rows, rated_rows in zip(posterior, fitted, strict=True):
        all_rows[is_rated] = rated_rows
    return posterior, projection
