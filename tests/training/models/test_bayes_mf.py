"""`bayes-mf` on ratings sampled from a known model, whose irreducible error is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

from matinee_export.writer.model_interface import HistoryBatch
from matinee_training.config import FitContext
from matinee_training.models.bayes_mf import BayesMF, BayesMFSettings
from matinee_training.optimization.sparse_matrix import SparseMatrix
from matinee_workflows.evaluation.holdout import evaluate_holdout
from tests.support.engine_factory import format_movie_id, make_dataset, make_engine

USER_COUNT, MOVIE_COUNT, RATINGS_PER_USER = 400, 120, 60
LOW_NOISE, HIGH_NOISE = 0.04, 0.12  # Stddev of even and odd users, as fractions of the scale.
SCALE_SPAN = 4


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    true_ratings = 0.5 + 0.06 * rng.normal(size=(USER_COUNT, 3)) @ rng.normal(size=(3, MOVIE_COUNT))
    noise = np.resize([LOW_NOISE, HIGH_NOISE], USER_COUNT)[:, None] * rng.normal(
        size=true_ratings.shape
    )
    ratings = (true_ratings + noise).clip(0, 1)
    histories = {
        f"u{user}": {m: ratings[user, m] for m in rng.permutation(MOVIE_COUNT)[:RATINGS_PER_USER]}
        for user in range(USER_COUNT)
    }
    return make_dataset(histories, MOVIE_COUNT + 1)


@pytest.fixture(scope="module")
def evaluated_model(data, tmp_path_factory):
    fold = np.random.default_rng(1).integers(10, size=len(data.histories))
    train, validation, test = (
        data.select_events(fold > 1),
        data.select_events(fold == 0),
        data.select_events(fold == 1),
    )
    model = BayesMF.fit(train, BayesMFSettings(), FitContext(), validation)
    engine = make_engine(model, train, tmp_path_factory.mktemp("version"))
    return engine, evaluate_holdout(engine, train, test)


def predict_stddev(engine, user_id, movie):
    return engine.predict_ratings(user_id, [format_movie_id(movie)]).rating_stddevs[0]


def test_rmse_is_within_ten_percent_of_the_noise(evaluated_model):
    _, metrics = evaluated_model
    assert metrics["rmse"].value < 1.1 * SCALE_SPAN * np.sqrt((LOW_NOISE**2 + HIGH_NOISE**2) / 2)


def test_rating_stddev_has_80_percent_coverage(evaluated_model):
    _, metrics = evaluated_model
    assert metrics["within_80"].value == pytest.approx(0.8, abs=0.04)


def test_rating_stddev_is_higher_for_noisy_users_unknown_users_and_unrated_movies(evaluated_model):
    engine, _ = evaluated_model
    low_noise, high_noise = (
        np.median([predict_stddev(engine, f"u{user}", 0) for user in range(parity, 40, 2)])
        for parity in (0, 1)
    )
    assert high_noise > 1.3 * low_noise
    assert predict_stddev(engine, "unknown", 0) > low_noise
    assert predict_stddev(engine, "u0", MOVIE_COUNT) > predict_stddev(engine, "u0", 0)


def fit_and_predict(data, confidences):
    """Return the predicted fractions of the scale, `[users, movies]`."""
    model = BayesMF.fit(
        replace(data, confidences=confidences), BayesMFSettings(factors=8), FitContext()
    )
    history = HistoryBatch.from_histories(data.histories, np.arange(USER_COUNT))
    candidates = torch.arange(MOVIE_COUNT).expand(USER_COUNT, -1)
    return model.score(
        model.encode_users(history).state, candidates, history, torch.zeros(1)
    ).rating


def test_equal_confidences_do_not_change_predictions(data):
    confidences = np.full(len(data.histories), 4, np.float32)
    torch.testing.assert_close(fit_and_predict(data, confidences), fit_and_predict(data, None))


def test_zero_confidence_removes_the_effect_of_a_rating(data):
    events = data.histories
    is_corrupted = (events.users % 4 == 0) & (events.movies % 2 == 0) | (events.users == 1)
    ratings = np.where(is_corrupted, np.float32(1), events.ratings)
    corrupted = replace(data, histories=replace(events, ratings=ratings))
    confidences = (~is_corrupted).astype(np.float32)
    expected = fit_and_predict(data, confidences)
    assert (fit_and_predict(corrupted, None) - expected)[::4].abs().mean() > 0.1
    assert (fit_and_predict(corrupted, confidences) - expected)[::4].abs().mean() < 0.01


def test_one_huge_confidence_does_not_change_other_users_predictions(data):
    confidences = np.ones(len(data.histories), np.float32)
    confidences[0] = 1e6
    differences = fit_and_predict(data, confidences) - fit_and_predict(data, None)
    assert differences[1:].abs().mean() < 0.002


@pytest.mark.parametrize("seed", range(3))
def test_sparse_matrix_products_equal_dense_products(seed):
    generator = torch.Generator().manual_seed(seed)
    dense = torch.randn(7, 5, generator=generator).relu()
    rows, columns = torch.randn(7, 3, generator=generator), torch.randn(5, 3, generator=generator)
    csr = sparse.csr_array(dense.numpy())
    matrix = SparseMatrix(csr.indptr, csr.indices, csr.data, 5, torch.device("cpu"))
    transposed = matrix.transpose()
    torch.testing.assert_close(matrix.multiply_dense(columns, matrix.values), dense @ columns)
    torch.testing.assert_close(transposed.multiply_dense(rows, transposed.values), dense.T @ rows)
    torch.testing.assert_close(
        matrix.compute_sampled_products(rows, columns), (rows @ columns.T)[dense > 0]
    )
