from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest

from matinee_server.domain.events import Changes, Event
from matinee_server.domain.requests import ListRequest
from matinee_server.domain.rows import Row
from matinee_server.engine.engine import Engine
from matinee_training.config import FitContext
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.raw_dataset import build_dataset
from matinee_training.evaluation.splits import Split
from matinee_workflows import evaluate, tune
from matinee_workflows.evaluation.replay import Replay
from matinee_workflows.training.fitting import fit_model, open_temporary_engine
from matinee_workflows.training.settings import parse_settings
from matinee_workflows.training.validation import TRENDING_NDCG, validate_model


def generate_drifting_ratings():
    """Return likes of 100 users, among 20 movies that are replaced as time passes."""
    rng, event_count = np.random.default_rng(0), 4000
    columns = {
        "user_id": rng.integers(100, size=event_count),
        "movie_id": np.arange(event_count) // 25 + rng.integers(20, size=event_count),
        "rating": rng.choice([1, 4, 5], event_count),
        "timestamp": 1_600_000_000 + 60 * np.arange(event_count),
    }
    return pl.DataFrame(columns).unique(["user_id", "movie_id"], keep="first", maintain_order=True)


RATINGS = generate_drifting_ratings()
IS_LATER = pl.int_range(pl.len()) > 0.7 * pl.len()


def read_dataset(frame):
    return build_dataset(read_raw_dataset(frame)[0])


def fit_popular(dataset):
    return fit_model(dataset, "popular", parse_settings("popular", {}), FitContext())


@pytest.fixture(scope="module")
def replay():
    dataset = read_dataset(RATINGS)
    ((train, test),) = Split.choose_default(dataset).generate_folds(dataset, 1, 0)
    return Replay(train, test)


def test_default_evaluation_replays_the_latest_fifth_and_shows_trending():
    evaluation = evaluate(RATINGS, models=["popular"], confusion=True)
    assert Split.parse(evaluation.split).after == RATINGS["timestamp"][-evaluation.test_events]
    assert evaluation.test_events == pytest.approx(len(RATINGS) / 5, abs=1)
    assert list(evaluation.models) == ["trending", "popular"]
    trending, popular = evaluation.models.values()
    assert trending.metrics["ndcg"].low > popular.metrics["ndcg"].high
    assert len(trending.confusion) == len(popular.confusion) > 0


def test_replay_applies_each_event_only_after_predicting_it(replay, monkeypatch):
    predicted_pairs, applied_events = set(), []
    user_ids, movies = replay.test.user_ids, replay.test.catalog.movies
    with open_temporary_engine(fit_popular(replay.train), replay.train) as engine:
        monkeypatch.setattr(engine, "apply_changes", lambda c, **_: applied_events.extend(c.events))
        for step in replay.generate_steps(engine):
            assert {event[:2] for event in applied_events} == predicted_pairs
            assert all(event.time < step.events.times.min() for event in applied_events)
            pairs = zip(step.events.users, step.events.movies, strict=True)
            predicted_pairs |= {(user_ids[user], movies[movie].movie_id) for user, movie in pairs}
    assert len(predicted_pairs) == len(replay.test.histories)


def test_baselines_match_the_rows_that_an_engine_serves(replay):
    rows = {Row.TOP_PICKS: replay.measure_popular(), Row.TRENDING: replay.measure_trending()}
    with open_temporary_engine(fit_popular(replay.train), replay.train) as engine:
        for row, measurement in rows.items():
            served = replay.measure_lists(partial(request_row, replay, engine.version, row))
            actual, expected = (m.metric_sums["ndcg"] for m in (measurement, served))
            assert actual.numerators.sum() == pytest.approx(expected.numerators.sum(), rel=0.03)


def request_row(replay, version, row, step, length):
    engine, events, user_ids = Engine(version), step.replayed, replay.train.user_ids
    movie_ids = [replay.train.catalog.movies[movie].movie_id for movie in events.movies]
    users = [user_ids[user] for user in events.users]
    engine.apply_changes(
        Changes(events=[*map(Event, users, movie_ids, events.ratings, events.times, strict=True)])
    )
    requests = [ListRequest(user_ids[user], length, row=row) for user in step.users]
    return [ranked.movies for ranked in engine.recommend(requests)]


def test_replay_samples_users_to_bound_the_list_count(replay):
    steps = replace(replay, max_lists=50).generate_steps()
    assert 30 < sum(len(step.users) for step in steps) <= 50
    assert np.count_nonzero(replace(replay, max_users=7).test_events.lengths) == 7


@pytest.mark.parametrize(
    "frame",
    [
        RATINGS.with_columns(timestamp=1_600_000_000),
        RATINGS.with_columns(timestamp=pl.col("timestamp").clip(upper_bound=1_600_050_000)),
        RATINGS.with_columns(rating=pl.when(IS_LATER).then(1).otherwise("rating")),
        RATINGS.filter(pl.col("user_id") < 5),
    ],
    ids=["equal times", "mostly equal times", "no later likes", "few users"],
)
def test_data_that_cannot_be_replayed_is_split_per_user(frame):
    dataset = read_dataset(frame)
    assert Split.choose_default(dataset).name == "time"
    settings = parse_settings("popular", {})
    assert validate_model(dataset, "popular", settings, FitContext(), evaluate=True).split == "time"


def test_folds_imply_the_time_split():
    assert Split.choose_default(read_dataset(RATINGS), folds=3).name == "time"


def test_validation_replays_and_records_trending():
    settings = parse_settings("popular", {})
    result = validate_model(read_dataset(RATINGS), "popular", settings, FitContext(), evaluate=True)
    assert result.split.startswith("after:")
    assert result.baseline_metrics[TRENDING_NDCG].low > result.baseline_metrics["ndcg"].high
    assert not result.has_better_lists


def test_tune_replays_and_reports_trending():
    result = tune(RATINGS, model="biased-mf", metric="ndcg", trials=1, settings={"epochs": 1})
    assert result.trending > result.best
