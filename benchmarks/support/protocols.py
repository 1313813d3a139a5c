"""The metrics of an engine, or of a replay's baselines, under each protocol."""

from itertools import product

import numpy as np
from scipy import sparse

from benchmarks.support.splits import COLD_LABEL
from matinee_export.data.arrays import select_top_k
from matinee_server.domain.events import Changes
from matinee_server.domain.filters import Filter
from matinee_server.domain.requests import ListRequest
from matinee_training.evaluation.metrics import (
    RatioSums,
    add_metric_sums,
    compute_estimates,
)
from matinee_workflows.evaluation.holdout import LIST_LENGTH, Holdout
from matinee_workflows.evaluation.replay import Replay
from matinee_workflows.inference.loaded_model import recommend_or_raise

REPLAY_BASELINES = TRENDING, EASE_TRENDING = "trending", "EASE + trending"

_HALF_LIVES = (0.003, 0.01, 0.03, 0.1, 0.3)  # Fractions of all events.
_RIDGES, _TREND_WEIGHTS = (100, 500), (0.003, 0.01, 0.03, 0.1, 0.3)
_MAX_EASE_MOVIES = 4000


def evaluate_engine(engine, split):
    """Return the metrics of an engine that was trained on the files of `split`."""
    train, is_replay = split.train, split.protocol == "replay"
    holdout = (Replay if is_replay else Holdout)(train, split.test)
    movie_filter = Filter(labels=(COLD_LABEL,)) if split.protocol.startswith("cold") else None
    # Without a movies file the engine lacks the test set's movies, so its indices differ.
    indices = {movie.movie_id: index for index, movie in enumerate(train.catalog.movies)}

    def request_lists(step, length):
        requests = [ListRequest(train.user_ids[u], length, (), movie_filter) for u in step.users]
        for ranked in recommend_or_raise(engine, requests, holdout.as_of):
            yield [indices[engine.catalog.get_id(movie)] for movie in ranked.movies]

    sums = {}
    for step in holdout.generate_steps(engine):
        add_metric_sums(sums, _compute_list_sums(holdout, step, request_lists))
    if not is_replay:
        # An engine rates only the movies of its catalog, so the missing ids are added to it.
        missing = [m for m in train.catalog.movies if engine.catalog.get_index(m.movie_id) is None]
        engine.apply_changes(Changes(movies=missing))
        sums |= holdout.measure_engine(engine, lists=False).metric_sums
    return _compute_values(sums)


def evaluate_replay_baseline(name, split):
    """Return the metrics of the baseline's best hyperparameters, selected on the test events."""
    replay, train = Replay(split.train, split.test), split.train.histories
    shape, sums_by_settings = (train.user_count, split.train.movie_count), {}
    columns, ease_weights = (
        _fit_ease(_build_matrix(train, train.liked, shape)) if name == EASE_TRENDING else (None, {})
    )
    for step in replay.generate_steps():
        parts = [events for events in (train, step.replayed) if len(events)]
        watched = sum(_build_matrix(e, np.ones(len(e)), shape)[step.users] for e in parts)
        likes = sum(_build_matrix(e, e.liked, shape)[step.users] for e in parts)
        trends = _count_decayed_likes(parts, len(train) + len(split.test.histories), shape[1])
        if name == TRENDING:
            candidates = (({"half_life": h}, trend) for h, trend in trends.items())
        else:
            candidates = _blend_scores(likes, columns, ease_weights, trends)
        is_watched = watched.toarray() > 0
        for settings, scores in candidates:
            lists = _select_sorted_top(np.where(is_watched, -np.inf, scores))
            sums = _compute_list_sums(replay, step, lambda *_, lists=lists: lists)
            add_metric_sums(sums_by_settings.setdefault(tuple(settings.items()), {}), sums)
    results = (
        _compute_values(sums) | {"settings": dict(key)} for key, sums in sums_by_settings.items()
    )
    return max(results, key=lambda result: result["ndcg"])


def _compute_list_sums(holdout, step, build_lists):
    sums = holdout.evaluate_lists(build_lists, step, LIST_LENGTH).compute_metric_sums()
    if step.replayed is not None:
        del sums["coverage"]
        is_new, ndcg = holdout.train.histories.lengths + step.replayed.lengths == 0, sums["ndcg"]
        sums["new_user_ndcg"] = RatioSums(ndcg.numerators * is_new, ndcg.denominators * is_new)
    return sums


def _compute_values(sums):
    new_users = sums.pop("new_user_ndcg", None)
    values = {name: estimate.value for name, estimate in compute_estimates(sums).items()}
    if new_users and new_users.denominators.any():
        values["new_user_ndcg"] = new_users.compute_estimate().value
    return values


def _select_sorted_top(scores):
    top = np.argpartition(-scores, LIST_LENGTH)[:, :LIST_LENGTH]
    return np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1)


def _build_matrix(events, values, shape):
    return sparse.csr_array((values.astype(np.float32), events.movies, events.offsets), shape)


def _count_decayed_likes(parts, event_count, movie_count):
    """Return each half-life's counts. The age of a like is the number of later events."""
    times, movies, liked = (
        np.concatenate([getattr(events, name) for events in parts])
        for name in ("times", "movies", "liked")
    )
    order = np.argsort(-times, kind="stable")
    ages = np.flatnonzero(liked[order])
    return {
        half_life: np.bincount(
            movies[order[ages]], np.exp2(-ages / (half_life * event_count)), movie_count
        )
        for half_life in _HALF_LIVES
    }


def _fit_ease(likes):
    """Return the indices of the most liked movies, and each ridge's weights among them."""
    columns = select_top_k(likes.sum(0), _MAX_EASE_MOVIES)
    gram, identity = (
        (likes[:, columns].T @ likes[:, columns]).toarray(),
        np.eye(len(columns), dtype=np.float32),
    )
    precisions = {ridge: np.linalg.inv(gram + ridge * identity) for ridge in _RIDGES}
    return columns, {ridge: identity - p / p.diagonal() for ridge, p in precisions.items()}


def _blend_scores(likes, columns, ease_weights, trends):
    for ridge, weights in ease_weights.items():
        scores = np.zeros(likes.shape, np.float32)
        scores[:, columns] = likes[:, columns] @ weights
        for half_life, trend_weight in product(trends, _TREND_WEIGHTS):
            settings = {"ridge": ridge, "half_life": half_life, "trend_weight": trend_weight}
            yield settings, scores + trend_weight * np.log1p(trends[half_life])
