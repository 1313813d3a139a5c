import polars as pl

from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.raw_dataset import build_dataset


def compute_popularity(rows, last_column):
    events = pl.DataFrame(rows, ["user", "movie", last_column], orient="row")
    return build_dataset(read_raw_dataset(events)[0]).popularity


def test_popularity_applies_confidences_and_stays_a_fraction():
    rows = [(user, "a", 0.01) for user in range(10)] + [(user, "b", 1.0) for user in range(6)]
    low_confidence_popularity, high_confidence_popularity = compute_popularity(rows, "confidence")
    assert 0 < low_confidence_popularity < high_confidence_popularity <= 1


def test_popularity_of_implicit_feedback_is_not_decided_by_a_few_ratings():
    rows = [(0, "b", 5), (0, "c", 1), *((user, "a", None) for user in range(100))]
    watched, liked, disliked = compute_popularity(rows, "rating")
    assert watched > liked > disliked
