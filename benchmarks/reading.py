"""CPU time of reading each kind of source, beside a bare Polars read of it.

    python -m benchmarks.reading [ROW_COUNT ...]

Prints one Markdown table per row count.
"""

import sqlite3
import sys
import time
from contextlib import closing, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import fsspec
import numpy as np
import polars as pl
from sqlalchemy import NullPool, create_engine

from benchmarks.support.pages import format_table
from matinee_training.data.fields import EVENT_FIELDS
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.movielens import read_main_table
from matinee_training.data.options import ReadOptions
from matinee_training.data.tables.file_set import open_file_set

DEFAULT_ROW_COUNTS = (100_000, 10_000_000)
PART_COUNT = 8
QUERY = "select * from ratings"


def generate_ratings(row_count):
    """Return distinct (user, movie) pairs, ordered by user, with 100 ratings per user."""
    random, rows = np.random.default_rng(0), np.arange(row_count)
    return pl.DataFrame(
        {
            "userId": rows // 100,
            "movieId": rows % 100 * 100 + random.integers(0, 100, row_count),
            "rating": random.integers(1, 11, row_count) / 2,
            "timestamp": random.integers(10**9, 16 * 10**8, row_count),
        }
    )


def write_sources(ratings, directory):
    """Return each source's location, and the Polars call that reads it."""
    ratings.write_csv(directory / "ratings.csv")
    ratings.write_parquet(directory / "ratings.parquet")
    ratings.write_ndjson(directory / "ratings.jsonl")
    for index, part in enumerate(ratings.iter_slices(-(-len(ratings) // PART_COUNT))):
        part.write_csv(directory / f"part-{index}.csv")
        part.write_parquet(directory / f"spark/part-{index}.parquet", mkdir=True)
        part.write_parquet(directory / f"hive/shard={index}/0.parquet", mkdir=True)
    fsspec.filesystem("memory").put(str(directory / "ratings.csv"), "ratings.csv")
    with closing(sqlite3.connect(directory / "ratings.db")) as connection, connection:
        connection.execute(f"create table ratings ({', '.join(ratings.columns)})")
        connection.executemany("insert into ratings values (?, ?, ?, ?)", ratings.iter_rows())
    return {
        "CSV": (directory / "ratings.csv", pl.read_csv),
        "Parquet": (directory / "ratings.parquet", pl.read_parquet),
        "JSON Lines": (directory / "ratings.jsonl", pl.read_ndjson),
        "glob of CSV parts": (f"{directory}/part-*.csv", pl.read_csv),
        "directory of Parquet parts": (directory / "spark", pl.read_parquet),
        "Hive partitions": (directory / "hive", pl.read_parquet),
        "fsspec URL, CSV": ("memory://ratings.csv", read_url),
        "SQLite query": (f"sqlite:///{directory}/ratings.db", read_database),
    }


def read_url(url):
    with fsspec.open(url) as file:
        return pl.read_csv(file.read())


def read_database(url):
    with create_engine(url, poolclass=NullPool).connect() as connection:
        return pl.concat(pl.read_database(QUERY, connection, iter_batches=True, batch_size=10_000))


def parse_source(source, options):
    """Read the columns and normalize the ids, which is what a Polars read corresponds to."""
    with nullcontext(source) if options.query else open_file_set(source) as opened:
        return read_main_table(opened, "ratings", EVENT_FIELDS, options, options.query)


def compare_source(source, read_with_polars, row_count):
    options = ReadOptions(query=QUERY if read_with_polars is read_database else None)
    run_count = 7 if row_count < 1_000_000 else 1
    calls = (
        lambda: read_with_polars(source),
        lambda: parse_source(source, options),
        lambda: read_raw_dataset(source, options=options),
    )
    seconds = [
        min(repeat(call, timer=time.process_time, repeat=run_count, number=1)) for call in calls
    ]
    return [
        f"{seconds[0]:.3f} s",
        *(f"{value:.3f} s ({value / seconds[0]:.1f}x)" for value in seconds[1:]),
    ]


def print_comparison(row_count):
    print(f"\n{format_table([f'{row_count:,} rows', 'Polars', 'parsing', 'whole read'], [])}")
    with TemporaryDirectory() as directory:
        for name, source in write_sources(generate_ratings(row_count), Path(directory)).items():
            print(f"| {name} | {' | '.join(compare_source(*source, row_count))} |", flush=True)


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or DEFAULT_ROW_COUNTS):
        print_comparison(count)
