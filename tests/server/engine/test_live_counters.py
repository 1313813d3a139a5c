"""The engine's incremental counters, against a recount of the effective events."""

import random

import numpy as np
import polars as pl
import pytest
import torch

from matinee_export.data import counters
from matinee_export.data.events import hash_id, select_effective_events
from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from matinee_export.data.string_table import compute_id_key
from matinee_export.format.model_version import ModelVersion
from matinee_export.writer.model_interface import Scores
from matinee_server.domain.events import Changes, Event, Tombstone
from matinee_server.domain.filters import Filter
from matinee_server.domain.requests import ListRequest
from matinee_server.engine.engine import Engine
from matinee_server.engine.steps import run_steps
from matinee_training.data.raw_dataset import RawDataset, build_dataset
from tests.support.engine_factory import SumOfMovies, format_movie_id, generate_vectors, make_engine

MOVIE_COUNT, LAST_TRAINED_TIME = 400, 1000
WINDOW_SIZES = (3, 10, 30, 100, 300)
MOVIE_IDS = [format_movie_id(index) for index in range(MOVIE_COUNT)]
RATINGS = (None, 0.0, 0.5, 0.75, 1.0)
_rng = random.Random(0)
TRAINED_EVENTS = [
    Event(f"u{user}", movie_id, _rng.choice(RATINGS), _rng.randint(950, LAST_TRAINED_TIME))
    for user in range(12)
    for movie_id in _rng.sample(MOVIE_IDS[:40], 30)
]


class RecentLikes(SumOfMovies):
    """The live score is a movie's like count in the largest window."""

    counter_windows = WINDOW_SIZES

    def score_live(self, state, candidates, history, now, live):
        likes = live.counters[:, :, counters.LIKES - counters.COUNTERS_PER_WINDOW]
        return Scores(likes.to(torch.float32), self.score(state, candidates, history, now).rating)


def build_event_dataset(events, movie_ids, outside_id=None):
    schema = {"user_id": pl.String, "movie_id": pl.String, "rating": pl.Float32, "time": pl.Float64}
    frame = pl.DataFrame([event[:4] for event in events], schema, orient="row")
    movies = [Movie(movie_id, in_catalog=movie_id != outside_id) for movie_id in movie_ids]
    return build_dataset(RawDataset(frame, movies, RatingScale(1, 5)))


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    directory = tmp_path_factory.mktemp("version")
    dataset = build_event_dataset(TRAINED_EVENTS, MOVIE_IDS)
    make_engine(RecentLikes(generate_vectors(MOVIE_COUNT)), dataset, directory)
    return ModelVersion(directory)


def assert_counters_match(engine, events):
    catalog_ids = [engine.catalog.get_id(index) for index in range(len(engine.catalog))]
    events = [e for e in select_effective_events(events) if e.movie_id in catalog_ids]
    dataset = build_event_dataset(events, catalog_ids)
    movie_ids = [movie.movie_id for movie in dataset.catalog.movies]
    movie_keys = np.array([*map(compute_id_key, movie_ids)], np.uint64)
    user_keys = counters.compute_user_keys(dataset.user_ids)
    log, _ = counters.build_event_log(dataset.histories, user_keys, movie_keys)
    log = log[log["key"] >= engine.version.counters["log"]["key"][0]]
    expected = counters.count_windows(log, WINDOW_SIZES, len(movie_ids))

    windows, rows = engine.counters.get_windows(), engine.catalog.resolve_ids(movie_ids)[0]
    np.testing.assert_array_equal(windows.table[rows], expected)
    expected_trending = rows[counters.rank_trending_movies(expected, movie_keys)]
    np.testing.assert_array_equal(windows.trending, expected_trending)
    assert windows.clock_time == counters.get_clock_time(log)


def recommend_movie_ids(engine, request, as_of="now"):
    (result,) = engine.recommend([request], as_of=as_of)
    return [engine.catalog.get_id(movie) for movie in result.movies]


def generate_likes(movie_id, count, time=LAST_TRAINED_TIME + 1):
    return [Event(f"fan{number}", movie_id, 1.0, time) for number in range(count)]


@pytest.mark.parametrize("seed", range(8))
def test_counters_match_a_recount_after_any_changes_and_after_a_restart(version, seed):
    rng, engine = random.Random(seed), Engine(version)
    user_ids, movie_ids = [f"u{n}" for n in range(16)], [*MOVIE_IDS[20:50], "new1", "new2"]
    trained, stored, tombstones, movies = TRAINED_EVENTS, [], [], []
    for step in range(150):
        action = rng.choices(["record", "redeliver", "delete", "upsert"], [20, 2, 3, 0.5])[0]
        if action == "record":
            times = [LAST_TRAINED_TIME + step] * 6 + [rng.randint(940, 1150), 0]
            events = [
                Event(*map(rng.choice, (user_ids, movie_ids, RATINGS, times)))
                for _ in range(rng.choice([1, 1, 5]))
            ]
            stored += events
            engine.apply_changes(Changes(events=events))
        elif action == "redeliver":
            engine.apply_changes(Changes(events=stored[-5:]))
        elif action == "delete":
            user_id, movie_id = rng.choice(user_ids), rng.choice([*movie_ids, *[None] * 8])
            trained, stored = (
                [e for e in rows if e.user_id != user_id or movie_id not in (None, e.movie_id)]
                for rows in (trained, stored)
            )
            tombstones.append(Tombstone(hash_id(user_id), movie_id and hash_id(movie_id), 0))
            engine.apply_changes(Changes(tombstones=tombstones[-1:]))
        else:
            movies.append(Movie(rng.choice(movie_ids[-2:])))
            engine.apply_changes(Changes(movies=movies[-1:]))
        if rng.random() < 0.2:
            assert_counters_match(engine, trained + stored)
    restarted, backlog = Engine(version), select_effective_events(stored)
    rng.shuffle(backlog)
    restarted.apply_changes(Changes(0, backlog, tombstones, movies[::-1]))
    for worker in (engine, restarted):
        assert_counters_match(worker, trained + stored)


@pytest.mark.parametrize("seed", range(4))
def test_deferred_backfill_is_counted_in_steps_between_other_changes(version, seed):
    rng, engine, trained, stored = random.Random(seed), Engine(version), TRAINED_EVENTS, []
    user_ids, movie_ids = [f"u{n}" for n in range(16)], [*MOVIE_IDS[20:50], "new1", "new2"]
    for step in range(20):
        stored += (
            events := [
                Event(user_id, rng.choice(movie_ids), rng.choice(RATINGS), rng.randint(940, 999))
                for user_id in user_ids
            ]
        )
        engine.apply_changes(Changes(events=events), defer_counters=True)
        assert len(recommend_movie_ids(engine, ListRequest("u1"))) == 10
        assert engine.counters.has_backlog
        next(engine.update_counters_in_steps())
        if step % 8 == 5:
            engine.apply_changes(Changes(movies=[Movie(f"new{1 + step // 8}")]), True)
        elif step % 4 == 3:
            user_id, movie_id = rng.choice(user_ids), rng.choice([None, rng.choice(movie_ids)])
            trained, stored = (
                [e for e in rows if e.user_id != user_id or movie_id not in (None, e.movie_id)]
                for rows in (trained, stored)
            )
            tombstone = Tombstone(hash_id(user_id), movie_id and hash_id(movie_id), 0)
            engine.apply_changes(Changes(tombstones=[tombstone]), defer_counters=True)
    run_steps(engine.update_counters_in_steps())
    assert_counters_match(engine, trained + stored)


def test_counters_stay_exact_for_a_trained_id_outside_the_catalog(tmp_path):
    outside_id, user_ids = MOVIE_IDS[25], [f"u{n}" for n in range(12)]
    dataset = build_event_dataset(TRAINED_EVENTS, MOVIE_IDS, outside_id)
    engine, events = make_engine(RecentLikes(generate_vectors(MOVIE_COUNT)), dataset, tmp_path), []
    assert engine.catalog.get_index(outside_id) is None
    for index, time in ((50, 1001), (51, 960), (52, 970)):
        events += (new_events := [Event(id_, MOVIE_IDS[index], 1.0, time) for id_ in user_ids])
        movies = [Movie(outside_id)] if index == 52 else []
        engine.apply_changes(Changes(events=new_events, movies=movies))
    assert_counters_match(engine, TRAINED_EVENTS + events)


def test_counters_recover_after_every_user_is_deleted(version):
    engine = Engine(version)
    tombstones = [Tombstone(hash_id(user_id), None, 0) for user_id in version.user_ids]
    engine.apply_changes(Changes(tombstones=tombstones))
    assert not engine.counters.get_windows().table.any()
    assert len(recommend_movie_ids(engine, ListRequest("u1"))) == 10
    engine.apply_changes(Changes(events=(likes := generate_likes(MOVIE_IDS[7], 5))))
    assert_counters_match(engine, likes)


@pytest.mark.parametrize("user_id", ["u1", "unknown"])
def test_trending_movie_is_a_candidate_unless_it_is_ineligible(version, user_id):
    engine, request = Engine(version), ListRequest(user_id)
    last_event_list = recommend_movie_ids(engine, request, "last-event")
    engine.apply_changes(Changes(events=generate_likes("new", 20), movies=[Movie("new")]))
    assert recommend_movie_ids(engine, request)[0] == "new"
    assert recommend_movie_ids(engine, request, "last-event") == last_event_list
    excluding = request._replace(filter=Filter(exclude_movie_ids=("new",)))
    assert "new" not in recommend_movie_ids(engine, excluding)
    assert "new" not in recommend_movie_ids(engine, ListRequest("fan0"))
    engine.apply_changes(Changes(hidden={"new": True}))
    assert "new" not in recommend_movie_ids(engine, request)


def test_backfilled_events_count_at_their_own_time(version):
    engine = Engine(version)
    engine.apply_changes(Changes(events=generate_likes(MOVIE_IDS[99], 5, time=970.5)))
    assert engine.counters.get_windows().table[99, :, counters.LIKES].tolist() == [0, 0, 0, 0, 5]


def test_one_event_in_the_future_does_not_advance_the_clock(version):
    engine = Engine(version)
    engine.apply_changes(Changes(events=generate_likes(MOVIE_IDS[99], 1, time=4e9)))
    assert engine.counters.get_windows().clock_time <= LAST_TRAINED_TIME
