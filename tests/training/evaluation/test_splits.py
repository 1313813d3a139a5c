import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matinee_export.data.rating_scale import RatingScale
from matinee_export.errors import InputError
from matinee_training.data.raw_dataset import RawDataset, build_dataset
from matinee_training.evaluation.splits import Split

DAY = 86_400


def make_dataset(lengths, dated=True):
    """A user watches one movie a day, from 2 January 1970, in no order of the movies."""
    rows = [
        (f"u{user}", f"m{movie:02}", movie / 32, float(dated * (day + 1) * DAY), movie + 1.0)
        for user, length in enumerate(lengths)
        for day, movie in enumerate(np.random.default_rng(user).permutation(32)[:length].tolist())
    ]
    columns = ["user_id", "movie_id", "rating", "time", "confidence"]
    events = pl.DataFrame(rows, columns, orient="row").cast({"rating": pl.Float32})
    return build_dataset(RawDataset(events, [], RatingScale(1, 5)))


def get_event_set(dataset):
    events = dataset.histories
    return set(zip(events.users, events.movies, events.ratings, dataset.confidences, strict=True))


def generate_folds(name, dataset, folds=1, seed=0):
    return list(Split.parse(name).generate_folds(dataset, folds, seed))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.lists(st.integers(1, 30), max_size=6),
    st.sampled_from(["random", "time", "given:3"]),
    st.integers(1, 3),
)
def test_split_partitions_the_events_and_tests_none_twice(lengths, name, folds):
    dataset = make_dataset([10, 10, 10, *lengths])
    tested = set()
    for train, test in generate_folds(name, dataset, folds):
        assert get_event_set(train) == get_event_set(dataset) - get_event_set(test)
        assert get_event_set(test) <= get_event_set(dataset) - tested
        tested |= get_event_set(test)
    if name == "random" and folds > 1:
        assert tested == get_event_set(dataset)


def test_time_split_holds_out_each_users_latest_fifth():
    [(_, test)] = generate_folds("time", make_dataset([10, 4, 9]))
    assert test.histories.lengths.tolist() == [2, 0, 1]
    assert (test.histories.times / DAY).tolist() == [10, 9, 9]


def test_after_split_cuts_at_the_start_of_the_date():
    [(train, test)] = generate_folds("after:1970-01-05", make_dataset([10, 2]))
    assert train.histories.lengths.tolist() == [3, 2]
    assert test.histories.lengths.tolist() == [7, 0]


def test_given_split_tests_each_user_in_one_fold():
    folds = generate_folds("given:3", make_dataset([10] * 6 + [3]), folds=3)
    for train, _ in folds:
        assert sorted(train.histories.lengths) == [3, 3, 3, 10, 10, 10, 10]
    assert sum(test.histories.lengths for _, test in folds).tolist() == [7] * 6 + [0]


@pytest.mark.parametrize("name", ["random", "given:3"])
def test_random_splits_remove_times_and_order(name):
    [(train, _)] = generate_folds(name, make_dataset([30] * 5))
    events = train.histories
    assert not events.times.any()
    assert (np.diff(events.users * 100 + events.movies) > 0).all()


def test_seed_determines_the_split():
    dataset = make_dataset([30] * 5)
    first, repeated, other = (
        get_event_set(generate_folds("random", dataset, seed=seed)[0][1]) for seed in (1, 1, 2)
    )
    assert first == repeated != other
    assert len(first) == 30


def test_choose_default_is_time_if_that_holds_out_events():
    datasets = make_dataset([10]), make_dataset([10], dated=False), make_dataset([2] * 10)
    assert [Split.choose_default(dataset).name for dataset in datasets] == [
        "time",
        "random",
        "random",
    ]


@pytest.mark.parametrize(
    ("name", "folds", "dated", "cause"),
    [
        ("latest", 1, True, "no split 'latest'"),
        ("given:-1", 1, True, "no split"),
        ("after:May", 1, True, "'May' is not a date"),
        ("after:2000-01-01", 1, True, "nothing to test on"),
        ("after:1970-01-01", 1, True, "nothing to train on"),
        ("after:1970-01-05", 2, True, "no folds"),
        ("given:10", 1, True, "nothing to test on"),
        ("time", 1, False, "needs times"),
        ("random", 0, True, "from 1 to 100"),
    ],
)
def test_split_errors_name_the_cause(name, folds, dated, cause):
    with pytest.raises(InputError, match=cause):
        generate_folds(name, make_dataset([10, 10], dated), folds)
