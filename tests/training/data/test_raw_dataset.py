import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from matinee_export.data.events import select_effective_events
from matinee_export.data.movie import Movie
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.raw_dataset import RawDataset, build_dataset
from tests.support.synthetic_data import generate_ratings

SCHEMA = {"user_id": pl.String, "movie_id": pl.String, "rating": pl.Float32, "time": pl.Float64}
IDS = st.sampled_from(["007", "7", "10", "NA", "é"])
EVENTS = st.tuples(IDS, IDS, st.sampled_from([None, 0.0, 1.0]), st.sampled_from([0.0, 1.5, 2.0]))


def get_rows(dataset):
    events, movies = dataset.histories, dataset.catalog.movies
    return [
        (dataset.user_ids[user], movies[movie].movie_id, None if np.isnan(rating) else rating, time)
        for user, movie, rating, time in zip(
            events.users, events.movies, events.ratings, events.times, strict=True
        )
    ]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(EVENTS, min_size=1, max_size=30))
def test_build_dataset_keeps_latest_rating_and_sorts_latest_first(rows):
    events = pl.DataFrame(rows, SCHEMA, orient="row").with_row_index("confidence")
    dataset = build_dataset(RawDataset(events, [Movie("unrated")], None))
    expected = sorted(select_effective_events(rows), key=lambda row: (row[0], -row[3], row[1]))
    assert get_rows(dataset) == expected
    assert [rows[index] for index in dataset.confidences] == get_rows(dataset)
    assert dataset.catalog.movies.count(Movie("unrated")) == 1


def test_build_dataset_keeps_last_row_if_times_are_unknown():
    rows = [("u", "m", 1.0, 0.0), ("u", "m", 0.0, 0.0), ("u", "m", None, 0.0)]
    events = pl.DataFrame(rows, SCHEMA, orient="row")
    assert get_rows(build_dataset(RawDataset(events, [], None))) == [rows[1]]


def test_build_dataset_sorts_across_blocks():
    source, summary = read_raw_dataset(*generate_ratings(ratings=150_000, users=900, movies=2_000))
    assert (summary.ratings, summary.users, summary.repeats_dropped) == (150_000, 900, 0)
    expected = sorted(source.events.rows(), key=lambda row: (row[0], -row[3], row[1]))
    assert get_rows(build_dataset(source)) == expected
