"""The sparse neighbors of `two-stage`, against dense arithmetic."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from matinee_export.writer.model_interface import HistoryBatch
from matinee_training.config import FitContext
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.raw_dataset import build_dataset
from matinee_training.models.two_stage.neighbors import aggregation, ease
from matinee_training.models.two_stage.neighbors.transitions import fit_transitions
from tests.support.planted_data import generate_planted_ratings

RIDGE = 5.0


def fit_ease_matrix(interactions, embeddings, neighbor_count):
    neighbors, weights = ease.fit_sparse_ease(
        sparse.csr_array(interactions), embeddings, RIDGE, neighbor_count
    )
    return torch.zeros(len(weights), len(weights)).scatter_add(1, neighbors, weights).numpy()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.integers(1, 20), st.integers(0, 100))
def test_one_block_has_the_positive_weights_of_dense_ease(user_count, movie_count, seed):
    interactions = np.float32(np.random.default_rng(seed).random((user_count, movie_count)) < 0.4)
    precision = np.linalg.inv(interactions.T @ interactions + RIDGE * np.eye(movie_count))
    expected = (np.eye(movie_count) - precision / precision.diagonal()).clip(0)
    actual = fit_ease_matrix(interactions, torch.zeros(movie_count, 1), 20)
    assert actual == pytest.approx(expected, abs=1e-5)


def test_blocks_link_related_movies_outside_the_head(monkeypatch):
    for name, size in {"_HEAD_SIZE": 8, "_ANCHOR_COUNT": 4, "_CLUSTER_SIZE": 8}.items():
        monkeypatch.setattr(ease, name, size)
    groups = np.arange(40) % 4
    is_watched = np.random.default_rng(0).random((400, 40)) < 0.5
    interactions = np.float32(is_watched & (np.arange(400)[:, None] % 4 == groups))
    weights = fit_ease_matrix(interactions, torch.from_numpy(groups).float()[:, None], 5)
    sources, targets = np.nonzero(weights > 1e-4)
    assert (groups[sources] == groups[targets]).all()
    assert set(sources[targets >= 8]) >= set(range(8, 40))


def test_transitions_follow_the_order_of_one_users_events():
    # Latest first: user 0 watched 0, 1 and then 2, and user 1 watched only 3.
    neighbors, weights = fit_transitions(np.array([2, 1, 0, 3]), np.array([0, 0, 0, 1]), 4, 3)
    dense = torch.zeros(4, 4, 4).scatter_add(2, neighbors[:, None].expand_as(weights), weights)
    adjacent, nearby, adjacent_back, nearby_back = (dense / dense.max()).unbind(1)
    assert adjacent.nonzero().tolist() == [[0, 1], [1, 2]]
    assert nearby[0].tolist() == pytest.approx([0, 1, 0.5, 0])
    assert torch.allclose(adjacent_back, adjacent.T)
    assert torch.allclose(nearby_back, nearby.T)


@pytest.fixture(scope="module")
def planted_data():
    return build_dataset(read_raw_dataset(*generate_planted_ratings())[0])


@pytest.mark.parametrize("max_movies", [1, 50, 1000])
def test_user_neighbors_are_distinct_unwatched_and_independent_of_the_batch(
    planted_data, monkeypatch, max_movies
):
    monkeypatch.setattr(aggregation, "_MAX_MOVIES", max_movies)
    embeddings = torch.zeros(planted_data.movie_count, 1)
    neighbors = aggregation.fit_neighbors(planted_data, embeddings, 1, False, FitContext())
    assert len(neighbors.tables[0].weights.rows) <= max_movies + 1
    events = planted_data.histories
    batch = neighbors(HistoryBatch.from_histories(events, np.arange(8)))
    for user in range(8):
        history = HistoryBatch.from_histories(events, np.array([user]))
        alone = neighbors(history)
        assert torch.equal(alone.movies[0], batch.movies[user])
        assert torch.allclose(alone.features[0], batch.features[user], atol=1e-5)
        movies = alone.movies[alone.movies >= 0].tolist()
        assert bool(movies) == (max_movies > 1)
        assert len(set(movies) - set(history.movies[0].tolist())) == len(movies)
        assert not alone.look_up(history.movies).any()
