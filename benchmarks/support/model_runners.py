"""Fitting and evaluation of each model of the accuracy benchmark, into a dict of metrics."""

import json
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import torch

from benchmarks.support.protocols import REPLAY_BASELINES, evaluate_engine, evaluate_replay_baseline
from benchmarks.support.workloads import MATINEE_COMMAND, measure_command
from matinee_export.data.arrays import select_top_k
from matinee_export.format import paths
from matinee_export.format.manifest import TrainingMetadata
from matinee_export.writer.model_interface import HistoryBatch, batch_users_by_length
from matinee_training.config import FitContext
from matinee_training.evaluation import splits
from matinee_training.evaluation.metrics import (
    ListEvaluation,
    compute_estimates,
    compute_rating_sums,
)
from matinee_training.models.bayes_mf import BayesMF, BayesMFSettings
from matinee_training.models.layers.side_features import build_sparse_token_matrix
from matinee_training.models.registry import MODELS
from matinee_training.models.two_stage.retrieval import fit_retrieval
from matinee_training.models.two_stage.settings import TwoStageSettings
from matinee_workflows.evaluation.holdout import LIST_LENGTH, evaluate_holdout
from matinee_workflows.training.fitting import FittedModel, open_temporary_engine
from tests.support.live_engine import open_engine

_SVD = {"algorithm": "SVD", "n_factors": 150, "n_epochs": 70, "lr_all": 0.007}
_KNN = {"algorithm": "KNNWithMeans", "k": 30, "verbose": False}

# Each baseline's name in baselines/recommenders.py, and its hyperparameter search space.
BASELINES = {
    "myFM": ("myfm", [{"rank": 16, "draws": 200}]),
    "Surprise SVD": ("surprise", [_SVD | {"reg_all": ridge} for ridge in (0.06, 0.08, 0.11)]),
    "Surprise user-knn": ("surprise", [_KNN | {"sim_options": {"name": "cosine"}}]),
    "Surprise item-knn": (
        "surprise",
        [_KNN | {"sim_options": {"name": "cosine", "user_based": False}}],
    ),
    "implicit ALS": (
        "implicit",
        [
            {"ridge": ridge, "liked_weight": weight, "other_weight": 0.4 * weight}
            for ridge, weight in ((20, 2.5), (50, 4), (100, 8), (100, 4))
        ],
    ),
    "EASE": (
        "ease",
        [
            {"ridge": ridge, "other_weight": weight}
            for ridge in (200, 600, 2000, 20_000)
            for weight in (0.5, 1)
        ],
    ),
}

# `bayes-mf` with settings that trade accuracy for time.
FAST_BAYES_MF = {
    "bayes-mf, fast": BayesMFSettings(factors=16, sweeps=8, watch_factors=64, niches=64),
    "bayes-mf, fastest": BayesMFSettings(factors=12, sweeps=4, watch_factors=16, niches=8),
}
VARIANTS = EXACT_SEARCH, RETRIEVAL_ONLY = "two-stage, exact search", "two-stage, retrieval only"


def evaluate_model(name, split, seed, venv, assignments=()):
    """`assignments` are the `KEY=VALUE` settings of a model that `matinee train` fits."""
    is_replay = split.protocol == "replay"
    if (
        name not in MODELS
        and name != EXACT_SEARCH
        and (is_replay != (name in REPLAY_BASELINES) or split.protocol.startswith(("cold", "next")))
    ):
        raise SystemExit(f"the model {name} does not support the protocol {split.protocol}")
    if name in REPLAY_BASELINES:
        return evaluate_replay_baseline(name, split)
    if name in BASELINES:
        return _tune_baseline(*BASELINES[name], split, seed, venv)
    if name in FAST_BAYES_MF:
        return _evaluate_bayes_mf(FAST_BAYES_MF[name], split, seed)
    if name == RETRIEVAL_ONLY:
        return _evaluate_retrieval(split, seed)
    with TemporaryDirectory() as directory:
        if name == EXACT_SEARCH:
            return train_and_evaluate(
                "two-stage", split, seed, directory, assignments, _open_exact_engine
            )
        return train_and_evaluate(name, split, seed, directory, assignments)


def train_and_evaluate(model, split, seed, directory, assignments=(), make_engine=open_engine):
    """Train and evaluate. The time covers the whole command, from reading to export."""
    options = ["--out", directory, "--model", model, "--seed", seed]
    options += ["--movies", split.movies] if split.movies else []
    options += [f"--set={assignment}" for assignment in assignments]
    seconds, _ = measure_command([*MATINEE_COMMAND, "train", split.ratings, *options])
    return evaluate_engine(make_engine(directory), split) | {"seconds": seconds}


def _open_exact_engine(directory):
    """Open an engine with exact search in place of the ANN indexes."""
    engine = open_engine(directory)
    vectors = engine.catalog.tables[paths.RETRIEVAL_TABLE]

    def search(queries, excluded, depth, *_):
        scores = np.array(queries) @ vectors.T
        for row, excluded_movies in zip(scores, excluded, strict=True):
            row[excluded_movies] = -np.inf
        return np.array([select_top_k(row, depth) for row in scores])

    engine.version.retrieval_index = engine.version.tiered_index = SimpleNamespace(search=search)
    return engine


def _evaluate_bayes_mf(settings, split, seed):
    model, seconds = _time_fit(lambda: BayesMF.fit(split.train, settings, FitContext(seed)))
    fitted = FittedModel(model, TrainingMetadata(model="bayes-mf", settings={}, seed=seed))
    with open_temporary_engine(fitted, split.train, accelerate=False) as engine:
        return _summarize_run(evaluate_holdout(engine, split.train, split.test), seconds)


@torch.no_grad()
def _evaluate_retrieval(split, seed):
    """Evaluate the retrieval stage alone, by exact search as for the baselines."""
    train = split.train
    model, seconds = _time_fit(
        lambda: fit_retrieval(train, TwoStageSettings().resolve_defaults(train), FitContext(seed))
    )
    scores = torch.empty(train.user_count, train.movie_count)
    for users in batch_users_by_length(train.histories):
        history = HistoryBatch.from_histories(train.histories, users)
        *_, queries = model.encode_users(history)
        scores[users] = queries @ model.vectors.rows.T
    scores[train.histories.users, train.histories.movies] = -torch.inf
    lists = scores.topk(LIST_LENGTH).indices.numpy()
    return _summarize_run(_evaluate_lists(lists, train, split.test), seconds)


def _time_fit(fit):
    """Time the second of two fits: the first also loads libraries and builds the vocabulary."""
    fit()
    start = time.perf_counter()
    return fit(), time.perf_counter() - start


def _tune_baseline(baseline, search_space, split, seed, venv):
    train, best_settings = split.train, search_space[0]
    if len(search_space) > 1:
        select_holdout = (
            splits.select_latest_holdout if train.has_times else splits.sample_random_holdout
        )
        mask = select_holdout(train.histories, 0.1, seed)
        inner_split = train.select_events(~mask), train.select_events(mask)

        def compute_loss(settings):
            metrics = _evaluate_baseline(baseline, settings, *inner_split, seed, venv)
            return metrics.get("rmse") or -metrics["ndcg"]

        best_settings = min(search_space, key=compute_loss)
    metrics = _evaluate_baseline(baseline, best_settings, train, split.test, seed, venv)
    return metrics | {"settings": best_settings}


def _evaluate_baseline(baseline, settings, train, test, seed, venv):
    train_events, test_events, scale = train.histories, test.histories, train.scale
    tokens, vocabulary = build_sparse_token_matrix(train.catalog), train.catalog.vocabulary
    with TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.npz"), Path(directory, "output.npz")
        np.savez(
            input_path,
            seed=seed,
            shape=(train.user_count, train.movie_count),
            users=train_events.users,
            movies=train_events.movies,
            ratings=scale.to_rating(train_events.ratings.astype(float)),
            liked=train_events.liked,
            genres=tokens[:, vocabulary.get_kind_mask("genre")].toarray(),
            periods=tokens[:, vocabulary.get_kind_mask("period")].toarray(),
            test_users=test_events.users,
            test_movies=test_events.movies,
        )
        script = Path(__file__).parents[1] / "baselines" / "recommenders.py"
        arguments = [baseline, json.dumps(settings), input_path, output_path]
        subprocess.run([venv / "bin" / "python", script, *arguments], check=True)
        outputs = dict(np.load(output_path))
    if "lists" in outputs:
        return _summarize_run(_evaluate_lists(outputs["lists"], train, test), outputs["seconds"])
    ratings = outputs["ratings"].clip(scale.low, scale.high)
    return _summarize_run(
        compute_estimates(compute_rating_sums(test_events, scale, ratings)), outputs["seconds"]
    )


def _evaluate_lists(lists, train, test):
    events = test.histories
    evaluation = ListEvaluation(lists, train.histories, events, events.liked, train.movie_count)
    return compute_estimates(evaluation.compute_metric_sums())


def _summarize_run(metrics, seconds):
    return {name: metric.value for name, metric in metrics.items()} | {"seconds": float(seconds)}
