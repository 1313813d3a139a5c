"""`mf`, `biased-mf`, `ncf` and `hybrid`, on ratings whose true structure is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from matinee_export.data.arrays import compute_offsets
from matinee_export.data.histories import Histories
from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from matinee_export.errors import InputError
from matinee_export.writer.model_interface import HistoryBatch, MovieFeatures, encode_all_users
from matinee_training.config import FitContext
from matinee_training.data.dataset import Catalog, Dataset
from matinee_training.evaluation.splits import sample_random_holdout
from matinee_training.models.registry import get_model_class
from tests.support.engine_factory import format_movie_id, make_engine

USERS, MOVIES = 300, 60
YEAR = 365.2425 * 86_400
START = 40 * YEAR  # New Year's Day, 2010.
NOISE = 0.05
VARIANTS = {
    "mf": ("mf", {}),
    "als": ("biased-mf", {}),
    "als-5": ("biased-mf", {"factors": 5}),
    "sgd-5": ("biased-mf", {"factors": 5, "solver": "sgd"}),
    "ncf": ("ncf", {}),
    "hybrid": ("hybrid", {}),
}
for_each_variant = pytest.mark.parametrize("variant", VARIANTS)
for_each_solver = pytest.mark.parametrize("solver", ["als", "sgd"])


def generate_dataset(rating_function, noise=NOISE, per_user=30):
    """`rating_function(users, movies, times)` gives the true ratings. The last movie has none."""
    random = np.random.default_rng(0)
    movies = np.concatenate([random.permutation(MOVIES - 1)[:per_user] for _ in range(USERS)])
    times = -np.sort(-random.uniform(START, START + 4 * YEAR, (USERS, per_user))).ravel()
    ratings = rating_function(np.repeat(np.arange(USERS), per_user), movies, times)
    ratings = (ratings + random.normal(0, noise, len(movies))).clip(0, 1).astype(np.float32)
    events = Histories(compute_offsets([per_user] * USERS), movies.astype(np.int32), ratings, times)
    catalog = Catalog(
        [Movie(format_movie_id(movie), genres=(f"Genre {movie % 3}",)) for movie in range(MOVIES)]
    )
    return Dataset([f"u{user:03}" for user in range(USERS)], catalog, events, RatingScale(1, 5))


def rate_by_cluster(users, movies, times):
    return 0.5 + 0.15 * (np.sin(users) * np.cos(movies) + np.where(users % 2 == movies % 2, 1, -1))


def split_dataset(dataset):
    holdout_mask = sample_random_holdout(dataset.histories, 0.15, seed=0)
    return dataset.select_events(~holdout_mask), dataset.select_events(holdout_mask)


def fit_variant(variant, dataset, validation=None, context=None, **settings):
    name, defaults = VARIANTS[variant]
    model_class = get_model_class(name)
    return model_class.fit(
        dataset,
        model_class.settings_type(**defaults | settings),
        context or FitContext(),
        validation,
    )


def predict_all(model, dataset, now=START):
    """Return the predicted ratings, `[users, movies]`."""
    state = encode_all_users(model, dataset.histories).state
    candidates = torch.arange(MOVIES).expand(USERS, -1)
    return model.score(state, candidates, None, torch.tensor([now]).double()).rating.numpy()


def compute_error(model, dataset, test):
    events = test.histories
    return np.std(predict_all(model, dataset)[events.users, events.movies] - events.ratings)


@for_each_variant
def test_fold_in_predicts_for_users_absent_from_training(variant):
    train, test = split_dataset(generate_dataset(rate_by_cluster))
    is_trained, is_new = train.histories.users < 240, test.histories.users >= 240
    model = fit_variant(
        variant, train.select_events(is_trained), test.select_events(~is_new), epochs=15
    )
    assert compute_error(model, train, test.select_events(is_new)) < 1.3 * NOISE


@for_each_variant
def test_encode_movies_matches_the_rows_of_an_unrated_movie(variant):
    dataset = generate_dataset(lambda users, movies, times: 0.2 + 0.3 * (movies % 3))
    model = fit_variant(variant, dataset, epochs=6)
    features = dataset.catalog.tokens.pad_rows(np.array([MOVIES - 1])).values()
    added = model.encode_movies(MovieFeatures(*map(torch.from_numpy, features)))
    for table, rows in added.items():
        torch.testing.assert_close(table.rows[-1:], rows, atol=1e-3, rtol=1e-3)
    assert predict_all(model, dataset)[:, -1].mean() > 0.6


@for_each_variant
def test_encode_users_ignores_watches_and_padding(variant):
    dataset = generate_dataset(rate_by_cluster)
    model = fit_variant(variant, dataset, epochs=1)
    history = HistoryBatch.from_histories(dataset.histories, np.array([0]))
    watches = history._replace(rated=0 * history.rated, ratings=0 * history.ratings)
    empty = HistoryBatch(history.users, *(0 * part[:, :1] for part in history[1:]))
    torch.testing.assert_close(model.encode_users(watches), model.encode_users(empty))


@for_each_variant
@pytest.mark.parametrize("rating", [0.0, 1.0, np.nan])
def test_fit_is_finite_with_constant_or_missing_ratings(variant, rating):
    dataset = generate_dataset(lambda users, movies, times: rating, noise=0, per_user=2)
    assert np.isfinite(predict_all(fit_variant(variant, dataset, dataset, epochs=2), dataset)).all()


@pytest.mark.parametrize("variant", ["als", "ncf"])
def test_seed_determines_the_model(variant):
    dataset = generate_dataset(rate_by_cluster, per_user=5)
    first, repeated, other = (
        fit_variant(variant, dataset, context=FitContext(seed), epochs=2) for seed in (1, 1, 2)
    )
    assert torch.equal(first.retrieval_vectors.rows, repeated.retrieval_vectors.rows)
    assert not torch.equal(first.retrieval_vectors.rows, other.retrieval_vectors.rows)


def test_early_stopping_selects_the_best_epoch_for_a_refit():
    train, validation = split_dataset(generate_dataset(rate_by_cluster, noise=0.3))
    events = []
    model = fit_variant(
        "mf", train, validation, FitContext(report=events.append), regularisation=0.01, patience=2
    )
    errors = [event.validation_error for event in events]
    assert model.settings.epochs == np.argmin(errors) + 1 == len(events) - 2
    refit = type(model).fit(train, model.settings, FitContext())
    assert torch.equal(model.retrieval_vectors.rows, refit.retrieval_vectors.rows)


def test_regularization_search_selects_more_for_noisy_ratings():
    clean, noisy = (
        fit_variant("als", *split_dataset(generate_dataset(rate_by_cluster, noise)))
        for noise in (0.01, 1)
    )
    assert clean.settings.regularization < 1 < noisy.settings.regularization


@for_each_solver
def test_confidence_weights_a_rating(solver):
    dataset = generate_dataset(
        lambda users, movies, times: np.where(times < START + 2 * YEAR, 0.2, 0.8)
    )
    confidences = np.where(dataset.histories.ratings > 0.5, 9, 1).astype(np.float32)
    dataset = replace(dataset, confidences=confidences)
    model = fit_variant("als-5", dataset, solver=solver, epochs=8)
    assert predict_all(model, dataset).mean() == pytest.approx(0.9 * 0.8 + 0.1 * 0.2, abs=0.03)


@for_each_solver
def test_drift_predicts_the_current_movie_bias(solver):
    dataset = generate_dataset(
        lambda users, movies, times: 0.5 + (-1) ** movies * ((times - START) / YEAR - 2) / 8
    )
    predicted = predict_all(
        fit_variant("als-5", dataset, solver=solver, drift=True, epochs=8), dataset
    )
    assert predicted[:, ::2].mean() > predicted[:, 1::2].mean() + 0.1


def test_drift_predicts_the_current_user_bias():
    dataset = generate_dataset(
        lambda users, movies, times: 0.5 + (-1) ** users * ((times - START) / YEAR - 2) / 8
    )
    predicted = predict_all(fit_variant("als-5", dataset, drift=True), dataset)
    assert predicted[::2].mean() > predicted[1::2].mean() + 0.1


@for_each_solver
def test_seasons_raises_a_winter_movie_in_winter(solver):
    dataset = generate_dataset(
        lambda users, movies, times: 0.5 + (movies % 2) * np.cos(2 * np.pi * times / YEAR) / 4
    )
    model = fit_variant("als-5", dataset, solver=solver, seasons=True, epochs=8)
    winter, summer = (
        predict_all(model, dataset, START + years * YEAR).mean(0) for years in (9, 9.5)
    )
    assert (winter - summer)[1:-1:2].min() > abs(winter - summer)[::2].max() + 0.15


def test_export_serves_time_effects_and_confidences(tmp_path):
    dataset = generate_dataset(rate_by_cluster)
    dataset = replace(dataset, confidences=1 + dataset.histories.ratings)
    engine = make_engine(fit_variant("als-5", dataset, drift=True, seasons=True), dataset, tmp_path)
    served = engine.predict_pairs(["u000"] * 2, [format_movie_id(0), format_movie_id(1)]).ratings
    assert served == pytest.approx([3.6, 2.4], abs=0.3)


def test_seasons_is_rejected_without_times():
    dataset = generate_dataset(rate_by_cluster)
    undated = replace(
        dataset, histories=replace(dataset.histories, times=0 * dataset.histories.times)
    )
    with pytest.raises(InputError, match="need times"):
        fit_variant("als", undated, seasons=True)


@pytest.mark.parametrize("variant", ["als", "sgd-5", "ncf"])
def test_confidence_outlier_does_not_weaken_the_fit_of_other_rows(variant):
    train, test = split_dataset(generate_dataset(rate_by_cluster))
    confidences = np.ones(len(train.histories), np.float32)
    confidences[0] = 1e6
    unweighted, weighted = (
        compute_error(fit_variant(variant, dataset, epochs=8), train, test)
        for dataset in (train, replace(train, confidences=confidences))
    )
    assert weighted < 1.02 * unweighted
