"""What plays, clicks, saves and dismissals mean, live and after a training."""

import shutil
import time

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matinee_export.data.activity import resolve_pair
from matinee_export.data.events import Action, hash_id
from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Changes, Event, Impression, Tombstone
from matinee_server.domain.requests import ListRequest
from matinee_server.domain.rows import Row
from matinee_server.engine import impressions
from matinee_server.store import open_store
from matinee_training.data.raw_dataset import RawDataset, build_dataset, deduplicate_events
from matinee_workflows import train
from matinee_workflows.training.promotion_checks import NotPromotedError
from matinee_workflows.training.store_merge import EVENT_SCHEMA
from tests.support.cli_runner import run_cli
from tests.support.live_engine import open_engine
from tests.support.planted_data import START_TIME, generate_planted_ratings, get_genre

DAY = 86_400
KINDS = [(None, action, None) for action in Action] + [
    (rating, Action.WATCH, progress)
    for rating in (None, 0.25, 1.0)
    for progress in (None, 0.125, 0.5, 1.0)
]
EVENTS = st.builds(
    lambda movie_id, days, kind: Event("u", movie_id, kind[0], days * DAY, *kind[1:]),
    st.sampled_from("ab"),
    st.sampled_from([0, 1, 1.25, 3]),
    st.sampled_from(KINDS),
)


def create_event(movie_id, days=1, action=Action.WATCH, progress=None, rating=None, user_id="x"):
    return Event(user_id, movie_id, rating, START_TIME + days * DAY, action, progress)


def list_ids(engine, user_id, row=Row.TOP_PICKS, length=1000):
    (ranked,) = engine.recommend([ListRequest(user_id, length, row=row)])
    return [engine.catalog.get_id(movie) for movie in ranked.movies]


@given(st.lists(EVENTS, max_size=7))
def test_training_and_the_engine_agree_on_what_events_mean(events):
    def describe_pair(pair):
        watch = pair.watch and (pair.watch[2], pair.watch[3])
        return watch, pair.is_rewatched, pair.play and pair.play[5], *map(bool, pair[-3:])

    rows = [("other", "a", None, 0, 0, None), *(event[:6] for event in events)]
    frame = deduplicate_events(pl.DataFrame(rows, EVENT_SCHEMA, orient="row"))
    dataset = build_dataset(RawDataset(frame, [], None))
    histories, activity = dataset.histories, dataset.activity
    for index, movie in enumerate(dataset.catalog.movies):
        expected = describe_pair(resolve_pair(e for e in events if e.movie_id == movie.movie_id))
        mask = (histories.users == 1) & (histories.movies == index)
        entries = [
            (None if np.isnan(rating) else rating, time)
            for rating, time in zip(histories.ratings[mask], histories.times[mask], strict=True)
        ]
        assert entries == ([expected[0]] if expected[0] else [])
        stored = [e for e in activity.list_events(1) if e[1] == index] if activity else []
        stored = stored or [(1, index, *entry, Action.WATCH, None) for entry in entries]
        assert describe_pair(resolve_pair(stored)) == expected


@pytest.mark.parametrize(
    ("kind", "informs_taste", "is_excluded"),
    [
        ({"action": Action.CLICK}, True, False),
        ({"action": Action.SAVE}, True, False),
        ({"action": Action.UNSAVE}, False, False),
        ({"action": Action.DISMISS}, False, True),
        ({"progress": 0.05}, False, True),
        ({"progress": 0.5}, True, True),
        ({"progress": 0.95}, True, True),
    ],
)
def test_each_action_informs_taste_and_excludes_as_documented(
    trained, kind, informs_taste, is_excluded
):
    engine, movie_ids = open_engine(trained("two-stage")), ["m1", "m5", "m9", "m13"]
    counts = engine.counters.get_windows().table.copy()
    engine.apply_changes(Changes(events=[create_event(id_, 99, **kind) for id_ in movie_ids]))
    (ranked,) = engine.recommend([ListRequest("x")])
    assert ranked.personal == informs_taste
    assert set(movie_ids).isdisjoint(list_ids(engine, "x")) == is_excluded
    if informs_taste:
        assert get_genre(list_ids(engine, "x", length=1)[0]) == get_genre("m1")
    is_counted = (engine.counters.get_windows().table != counts).any()
    assert is_counted == (kind.get("progress", 0) > 0.9)
    assert all(event.rating is None for event in engine.get_user_profile("x").events)


def test_profile_drops_the_progress_of_a_rating_once_the_movie_is_finished(trained):
    engine = open_engine(trained("biased-mf"))
    events = [create_event("m1", 1, progress=0.5, rating=1.0), create_event("m1", 2)]
    engine.apply_changes(Changes(1, events))
    assert [(e.rating, e.progress) for e in engine.get_user_profile("x").events] == [(1.0, None)]


def test_a_rewatch_counts_as_a_thumb_up_but_is_not_shown_as_one(trained):
    engine = open_engine(trained("biased-mf"))
    events = [create_event("m1", 1), create_event("m1", 9), create_event("m1", 9, user_id="once")]
    engine.apply_changes(
        Changes(events=[*events, create_event("m1", 9, rating=0.9, user_id="thumb")])
    )
    rewatch, once, thumb = (
        engine.predict_ratings(u, ["m5"]).ratings for u in ("x", "once", "thumb")
    )
    assert rewatch == thumb != once
    assert [event.rating for event in engine.get_user_profile("x").events] == [None]


@pytest.mark.parametrize("source", ["store", "file"])
def test_activity_survives_training(trained, tmp_path, source):
    repository = ModelRepository(shutil.copytree(trained("biased-mf"), tmp_path / "models"))
    ratings, _ = generate_planted_ratings()
    rated_id = ratings.filter(user_id="u1")["movie_id"][0]
    events = [
        create_event(movie_id, 99, user_id=user_id, **kind)
        for user_id in ("u1", "x")
        for movie_id, kind in {
            "m152": {"action": Action.SAVE},
            "m153": {"action": Action.DISMISS},
            "m154": {"progress": 0.5},
            "m155": {"action": Action.CLICK},
            rated_id: {"action": Action.CLEAR_OPINION},
        }.items()
    ]
    if source == "store":
        with open_store(repository) as store:
            store.record_events(events)
    else:
        rows = [
            (e.user_id, e.movie_id, int(e.time), e.action.name.lower(), e.progress) for e in events
        ]
        added = pl.DataFrame(
            rows, ["user_id", "movie_id", "timestamp", "action", "progress"], orient="row"
        )
        ratings = pl.concat([ratings, added], how="diagonal")
    train(ratings, repository.path)
    engine = open_engine(repository.path)
    for user_id in ("u1", "x"):
        assert list_ids(engine, user_id, Row.SAVED) == ["m152"]
        assert list_ids(engine, user_id, Row.CONTINUE_WATCHING) == ["m154"]
        stored_order = list_ids(engine, user_id)
        assert {"m152", "m153", "m154", "m155", rated_id} & {*stored_order} == {"m152", "m155"}
        profile = engine.get_user_profile(user_id).events
        assert [event.rating for event in profile if event.movie_id == rated_id] == [None]
        # A redelivered event makes the engine fold the user in, instead of reading their encoding.
        engine.apply_changes(
            Changes(events=[create_event("m155", 99, Action.CLICK, user_id=user_id)])
        )
        assert list_ids(engine, user_id)[:10] == stored_order[:10]
    engine.apply_changes(Changes(tombstones=[Tombstone(hash_id("x"), hash_id("m152"), 0)]))
    assert list_ids(engine, "x", Row.SAVED) == []


def test_train_works_from_the_store_alone_but_does_not_replace_a_larger_file(trained, tmp_path):
    ratings, _ = generate_planted_ratings()
    url = f"sqlite:///{tmp_path}/store.db"
    with open_store(ModelRepository(tmp_path / "other"), url) as store:
        with pytest.raises(InputError, match="no stored feedback"):
            train(None, tmp_path / "new", store=url, model="popular")
        store.record_events(Event(u, m, (rating - 1) / 4, t) for u, m, rating, t in ratings.rows())
    run_cli("train", "--out", tmp_path / "new", "--store", url, "--model", "popular")
    assert open_engine(tmp_path / "new").version.manifest.event_count == len(ratings)

    repository = ModelRepository(shutil.copytree(trained("popular"), tmp_path / "models"))
    with open_store(repository) as store:
        store.record_events(create_event(f"m{n}", user_id=f"u{n % 7}") for n in range(50))
    with pytest.raises(NotPromotedError):
        train(None, repository.path)


def test_impression_log_is_bounded_idempotent_and_forgets_a_deleted_user(trained, monkeypatch):
    monkeypatch.setattr(impressions, "MAX_LIVE_IMPRESSION_LISTS", 3)
    catalog, now = open_engine(trained("popular")).catalog, int(time.time())
    log, movies = (
        impressions.ImpressionLog(catalog),
        np.array([*map(catalog.get_index, ["m1", "m2"])]),
    )
    shown = [
        Impression(user_id, f"list {n}", ("m1", "unknown", "m2"), now)
        for n, user_id in enumerate("abab")
    ]
    log.record_impressions([*shown[:3], *shown[1:]])
    assert log.count_by_movie(movies, now).tolist() == [3, 3]
    assert log.count_by_user("a", now)[1].tolist() == [1, 1]
    assert log.count_by_user("b", now + impressions.HALF_LIFE_SECONDS)[1].tolist() == [1, 1]
    log.delete_user(hash_id("b"))
    assert log.count_by_user("b", now) is None
    assert log.count_by_movie(movies, now).tolist() == [1, 1]
    assert log.count_by_movie(movies, now + 31 * DAY).tolist() == [0, 0]
