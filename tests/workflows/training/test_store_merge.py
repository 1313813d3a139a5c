import math
import time
from itertools import takewhile

import polars as pl
import pytest

from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from matinee_export.format.manifest import StoreCheckpoint
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.store import open_store
from matinee_training.data.raw_dataset import RawDataset, build_dataset, deduplicate_events
from matinee_workflows.training.store_merge import merge_store
from tests.support.event_cases import EVENT_CASES, Rejected, apply_write
from tests.support.stores import DATABASES, create_empty_database

SCHEMA = {"user_id": pl.String, "movie_id": pl.String, "rating": pl.Float32, "time": pl.Float64}


@pytest.fixture(params=DATABASES)
def store(request, tmp_path):
    with (
        create_empty_database(request.param) as url,
        open_store(ModelRepository(tmp_path), url) as store,
    ):
        yield store


def make_dataset(*rows, movies=(), scale=RatingScale(0, 10)):  # noqa: B008
    return RawDataset(
        pl.DataFrame([row[:4] for row in rows], SCHEMA, orient="row"), list(movies), scale
    )


def merge_ratings(raw_dataset, store):
    dataset = build_dataset(merge_store(raw_dataset, store)[0])
    histories = dataset.histories
    return {
        dataset.user_ids[user] + dataset.catalog.movies[movie].movie_id: (
            None if math.isnan(rating) else rating
        )
        for user, movie, rating in zip(
            histories.users, histories.movies, histories.ratings, strict=True
        )
    }


@pytest.mark.parametrize("file_row_limit", [0, 1, None])
@pytest.mark.parametrize(("writes", "expected"), EVENT_CASES)
def test_merge_store_gives_expected_events(tmp_path, writes, expected, file_row_limit):
    file_rows = list(takewhile(lambda write: isinstance(write, Event), writes))[:file_row_limit]
    with open_store(ModelRepository(tmp_path)) as store:
        for write in writes[len(file_rows) :]:
            if not (file_rows and isinstance(write, Rejected)):  # A file row has no retry.
                apply_write(store, write)
        merged, _ = merge_store(make_dataset(*file_rows), store)
    assert {Event(*row[:4]) for row in deduplicate_events(merged.events).rows()} == expected


def test_merge_store_drops_deleted_file_rows_whatever_their_times(store):
    later = time.time() + 3 * 3600
    rows = [("u", "a", 1, 0), ("v", "a", 1, later), ("v", "b", 1, 5), ("w", "a", 1, 5)]
    raw_dataset = make_dataset(*rows, ("w", "b", 1, later), ("w", "c", 1, later))
    for user_id in ("u", "w", "unknown"):
        store.delete_user(user_id)
    for movie_id in ("a", "unknown"):
        store.delete_feedback("v", movie_id)
    store.record_events([Event("w", "c", 0.25, time.time())])
    assert merge_ratings(raw_dataset, store) == {"vb": 1, "wc": 0.25}


def test_merge_store_overrides_file_movies_and_keeps_the_imdb_id(store):
    raw_dataset = make_dataset(
        ("u", "a", 1, 0), movies=[Movie("a", "Old", 1999, imdb_id="tt1"), Movie("b")]
    )
    store.upsert_movies([Movie("a", "New"), Movie("c", labels=("EU",))])
    assert merge_store(raw_dataset, store)[0].movies == [
        Movie("a", "New", imdb_id="tt1"),
        Movie("b"),
        Movie("c", labels=("EU",)),
    ]


def test_merge_store_adds_a_scale_with_the_first_rating(store):
    raw_dataset = make_dataset(("u", "a", None, 0), scale=None)
    store.record_events([Event("u", "b", None, 1)])
    assert merge_store(raw_dataset, store)[0].scale is None
    store.record_events([Event("u", "b", 0.9, 1)])
    assert merge_store(raw_dataset, store)[0].scale == RatingScale(1, 5)


def test_merge_store_gives_stored_events_confidence_1_and_returns_their_checkpoint(store):
    raw_dataset = make_dataset(("u", "a", 1, 0))
    raw_dataset = RawDataset(
        raw_dataset.events.with_columns(confidence=pl.lit(0.5, pl.Float32)), [], raw_dataset.scale
    )
    token = store.record_events([Event("u", "b", 1.0, 1)]).token
    merged, checkpoint = merge_store(raw_dataset, store)
    assert merged.events["confidence"].to_list() == [0.5, 1]
    assert checkpoint == StoreCheckpoint(store_id=store.id, revision=1, token=token)
