"""`two-stage` on a service where most watches are of the latest releases."""

import numpy as np
import polars as pl
import pytest

import matinee_workflows
from matinee_export.data.movie import Movie
from matinee_server.domain.events import Changes, Event
from matinee_server.domain.requests import ListRequest
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.raw_dataset import build_dataset
from matinee_training.evaluation.splits import Split
from matinee_workflows.evaluation.holdout import Holdout
from tests.support.live_engine import open_engine
from tests.support.planted_data import START_TIME

DAY_COUNT, USERS_PER_DAY, SECONDS_PER_DAY = 200, 5, 86_400
END_TIME = START_TIME + DAY_COUNT * SECONDS_PER_DAY


def generate_watches():
    """Movie n is released on day n. A user is active for a few days, and watches recent movies."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(DAY_COUNT * USERS_PER_DAY):
        days = user / USERS_PER_DAY + 4 * rng.random(8)
        for day in days[days < DAY_COUNT]:
            movie = max(0, int(day - rng.exponential(8)))
            rows.append((f"u{user}", str(movie), int(START_TIME + day * SECONDS_PER_DAY)))
    return pl.DataFrame(rows, ["user_id", "movie_id", "timestamp"], orient="row")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    matinee_workflows.train(generate_watches(), directory)
    return directory


def recommend_movie_ids(engine, user_id):
    (result,) = engine.recommend([ListRequest(user_id)])
    return [engine.catalog.get_id(movie) for movie in result.movies]


@pytest.mark.parametrize("user_id", ["unknown", "u100", "u990"])
def test_lists_follow_recent_events(repository, user_id):
    engine = open_engine(repository)
    assert np.median([*map(int, recommend_movie_ids(engine, user_id))]) > DAY_COUNT - 30
    engine.apply_changes(Changes(movies=[Movie("premiere")]))
    assert "premiere" not in recommend_movie_ids(engine, user_id)
    watches = [Event(f"fan{n}", "premiere", None, END_TIME + n) for n in range(60)]
    engine.apply_changes(Changes(events=watches))
    assert "premiere" in recommend_movie_ids(engine, user_id)[:3]


def test_recommend_all_as_of_last_event_lists_the_movies_of_that_time(repository, tmp_path):
    def get_median_release_day(as_of):
        matinee_workflows.recommend_all(repository, tmp_path / f"{as_of}.csv", as_of=as_of)
        return pl.read_csv(tmp_path / f"{as_of}.csv").filter(user_id="u500")["movie_id"].median()

    assert abs(get_median_release_day("last-event") - 500 / USERS_PER_DAY) < 15
    assert get_median_release_day("now") > DAY_COUNT - 30


def test_data_without_times_has_no_counters(tmp_path):
    manifest = matinee_workflows.train(generate_watches().drop("timestamp"), tmp_path)
    assert manifest.counter_windows == ()
    assert open_engine(tmp_path).counters is None


@pytest.mark.parametrize(
    ("split", "expected"), [("time", "last-event"), ("after:2017-12-01", "now")]
)
def test_holdout_requests_lists_as_of_its_split(split, expected):
    dataset = build_dataset(read_raw_dataset(generate_watches())[0])
    ((train, test),) = Split.parse(split).generate_folds(dataset, 1, 0)
    assert Holdout(train, test).as_of == expected
