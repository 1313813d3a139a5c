"""The splits of MovieLens on which accuracy is reported. A seed fixes each, on any machine."""

from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from matinee_training.data.dataset import Dataset
from matinee_training.data.loader import read_raw_dataset
from matinee_training.evaluation.splits import align_test_events

COLD_LABEL = "cold"

_U1_TEST_ROWS = 20_000
_SPARSE_FRACTION = 0.08


@dataclass(frozen=True)
class BenchmarkSplit:
    """Training and test sets. `ratings` and `movies` are CSV files of the training set."""

    protocol: str
    train: Dataset
    test: Dataset
    ratings: Path
    movies: Path | None


def build_test_mask(events, protocol, seed):
    """Return a mask over the events, which are in the order of the original file."""
    if protocol == "u1":
        return pl.int_range(len(events), eager=True) < _U1_TEST_ROWS
    if protocol == "replay":
        return events["time"].rank("ordinal") > int(0.8 * len(events))
    if protocol.startswith("next"):
        is_last = pl.col("time").rank("ordinal") == pl.len()
        return events.select(is_last.over("user_id")).to_series()
    if protocol.startswith("cold"):
        return _hash_rows(events.select("movie_id"), seed) < 0.2
    draws = _hash_rows(events.select("user_id", "movie_id"), seed)
    if protocol != "time":
        return draws < (0.1 if protocol == "random-10" else 0.2)
    recency_rank = pl.struct("time", "draw").rank("ordinal", descending=True)
    latest = (recency_rank <= pl.len() // 5).over("user_id")
    return events.with_columns(draw=draws).select(latest).to_series()


@contextmanager
def split_dataset(archive, protocol, seed, tags_path=None):
    """Yield a `BenchmarkSplit` whose files are in a temporary directory.

    `tags_path` is a CSV file of `movie_id,tags`, which only the protocol `cold-tags` reads.
    """
    raw, _ = read_raw_dataset(archive)
    events = _prepare_events(raw.events, protocol, seed)
    is_test = build_test_mask(events, protocol, seed)
    rating = raw.scale.to_rating(pl.col("rating").cast(pl.Float64)).round(1).alias("rating")
    if protocol.startswith("next"):
        columns = [(pl.col("time") * 1000).round().cast(pl.Int64).alias("timestamp")]
    elif protocol in ("time", "replay"):
        columns = [rating, pl.col("time").cast(pl.Int64).alias("timestamp")]
    else:  # With timestamps a model expects later test events, which these are not.
        columns = [rating]
    table = events.select("user_id", "movie_id", *columns)
    with TemporaryDirectory() as directory:
        table.filter(~is_test).write_csv(ratings_path := Path(directory, "ratings.csv"))
        movies_path = None if protocol == "sparse" else Path(directory, "movies.csv")
        if movies_path:
            test_movie_ids = table["movie_id"].filter(is_test).cast(pl.String)
            _build_movie_table(raw.movies, protocol, test_movie_ids, tags_path).write_csv(
                movies_path
            )
        train, test = (
            read_raw_dataset(ratings_path, movies_path)[0],
            read_raw_dataset(table.filter(is_test))[0],
        )
        datasets = align_test_events(train, test, print)
        yield BenchmarkSplit(protocol, *datasets, ratings_path, movies_path)


def _prepare_events(events, protocol, seed):
    if protocol == "sparse":
        draws = _hash_rows(events.select("user_id", "movie_id"), f"{seed}:sample")
        return events.filter(draws < _SPARSE_FRACTION)
    if protocol == "next-shuffled":
        events = events[np.random.RandomState(seed).permutation(len(events))]
    if protocol.startswith("next"):  # A millisecond each keeps the order of a second's events.
        tie_index = pl.int_range(pl.len()).over("user_id", "time").clip(upper_bound=999)
        return events.with_columns(time=pl.col("time") + tie_index / 1000)
    return events


def _build_movie_table(movies, protocol, test_movie_ids, tags_path):
    """The data set's own tags are omitted, because the baselines use none."""
    rows = [(movie.movie_id, movie.title, movie.year, "|".join(movie.genres)) for movie in movies]
    table = pl.DataFrame(rows, ["movie_id", "title", "year", "genres"], orient="row")
    if protocol.startswith("cold"):
        is_cold = pl.col("movie_id").is_in(test_movie_ids.unique().implode())
        table = table.with_columns(labels=pl.when(is_cold).then(pl.lit(COLD_LABEL)))
    if protocol == "cold-tags":
        tags = pl.read_csv(tags_path, infer_schema=False)
        table = table.join(tags, "movie_id", "left", maintain_order="left")
    return table


def _hash_rows(frame, salt):
    """Return a number in [0, 1) for each row, which depends only on its values and `salt`."""
    keys = frame.select(pl.concat_str(pl.lit(str(salt)), pl.all(), separator=":")).to_series()
    digests = (blake2b(key.encode(), digest_size=4).digest() for key in keys)
    return pl.Series(int.from_bytes(digest) / 2**32 for digest in digests)
