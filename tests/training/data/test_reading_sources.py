import bz2
import json
import os
import socket
import sqlite3
import traceback
import uuid
from contextlib import closing
from pathlib import Path

import fsspec
import polars as pl
import pytest

from matinee_export.errors import InputError
from matinee_training.data.loader import read_pairs, read_raw_dataset
from matinee_training.data.options import ReadOptions

HETREC = Path(__file__).parent / "inputs" / "wild" / "hetrec"
FRAME = pl.read_csv(HETREC / "user_ratedmovies-timestamps.dat", separator="\t")
LINE = '{"user": "a", "movie": 1, "context": 1}\n'


def read_events(data, **options):
    return sorted(read_raw_dataset(data, options=ReadOptions(**options))[0].events.rows())


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    return directory


@pytest.fixture
def sqlite_url(tmp_path):
    with closing(sqlite3.connect(tmp_path / "file.db")) as connection, connection:
        connection.execute("create table ratings (user_id, movie_id, rating, timestamp)")
        connection.executemany("insert into ratings values (?, ?, ?, ?)", FRAME.rows())
    return f"sqlite:///{tmp_path}/file.db"


@pytest.mark.parametrize("file_format", ["csv", "parquet", "ndjson"])
def test_part_files_are_one_table(file_format, tmp_path):
    write_files(tmp_path, {"_SUCCESS": "", ".part-0.crc": "x", "_temporary/0": "x", "part-9": ""})
    for index, part in enumerate(FRAME.iter_slices(4)):
        getattr(part, f"write_{file_format}")(tmp_path / f"part-{index:05}.{file_format}")
    assert read_events(tmp_path) == read_events(f"{tmp_path}/*.{file_format}") == read_events(FRAME)


@pytest.mark.parametrize("include_key", [False, True])
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_hive_partitions_are_columns(file_format, include_key, tmp_path):
    for (user,), part in FRAME.partition_by(
        "userID", include_key=include_key, as_dict=True
    ).items():
        (directory := tmp_path / "date=2020-01-01" / f"userID={user}").mkdir(parents=True)
        getattr(part, f"write_{file_format}")(directory / "0")
    assert (
        read_events(tmp_path) == read_events(tmp_path, user_column="userID") == read_events(FRAME)
    )


def test_partition_values_stay_text(tmp_path):
    write_files(
        tmp_path, {"user=007/0": "movie,rating\n1,1\n", "user=a%2Fb/0": "movie,rating\n1,5\n"}
    )
    assert sorted(read_pairs(tmp_path)["user_id"]) == ["007", "a/b"]


def test_directory_of_parts_is_found_beside_movies_file(tmp_path):
    contents = {"ratings/0.csv": "1,1\n", "ratings/1.csv": "2,1\n", "movies.csv": "1,Tin Orbit\n"}
    summary = read_raw_dataset(write_files(tmp_path, contents))[1]
    assert (summary.users, summary.movies_described) == (2, 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("part-1", "user,movie,rating\n1,2,3\n1,3,x\n", "^part-1: line 3, column 'rating': 'x'"),
        ("part-1", "user,movie,mark\n1,2,3\n", "part-1 has .* but part-0 has"),
        ("_delta_log/0.json", "{}", "Delta table"),
    ],
)
def test_invalid_part_is_named(name, content, message, tmp_path):
    write_files(tmp_path, {"part-0": "user,movie,rating\n1,1,1\n", name: content})
    with pytest.raises(InputError, match=message):
        read_raw_dataset(tmp_path)


def test_fsspec_url_may_be_file_directory_or_glob(tmp_path):
    root = f"memory://{tmp_path.name}"
    for index, part in enumerate(FRAME.iter_slices(4)):
        fsspec.filesystem("memory").pipe(f"{root}/part-{index}", part.write_csv().encode())
    assert read_events(root) == read_events(f"{root}/p*") == read_events(FRAME)
    assert len(read_pairs(f"{root}/part-1")) == 2
    with pytest.raises(InputError, match="no such file"):
        read_pairs(f"{root}/x*")


def test_database_supplies_ratings_movies_and_pairs(sqlite_url):
    assert read_events(sqlite_url, query="select * from ratings") == read_events(FRAME)
    options = ReadOptions(query="select * from ratings", movies_query="select 1 id, '5% :a' title")
    assert read_raw_dataset(sqlite_url, options=options)[0].movies[0].title == "5% :a"
    assert len(read_pairs(sqlite_url, options)) == 6


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (None, "pass --query"),
        ("select * from absent", "no such table: absent"),
        ("drop table ratings", "readonly"),
        ("select * from ratings where 0", "no ratings"),
    ],
)
def test_invalid_query_is_rejected(query, message, sqlite_url):
    with pytest.raises(InputError, match=message):
        read_events(sqlite_url, query=query)


def test_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_events(f"sqlite:///{tmp_path}/absent.db", query="select 1")
    assert not list(tmp_path.iterdir())


@pytest.mark.external
def test_postgres_types_are_converted():
    query = (
        "select md5(n::text)::uuid user_id, n::numeric(38, 10) movie_id, n % 5 + 0.5 rating, "
        "'2024-01-05 12:00+02'::timestamptz rated_at from generate_series(1, 25000) n"
    )
    events = read_events(os.environ["MATINEE_TEST_POSTGRES_URL"], query=query)
    assert len(events) == 25_000
    assert ("c4ca4238-a0b9-2382-0dcc-509a6f75849b", "1", 0.25, 1_704_448_800) in events


@pytest.mark.parametrize(
    ("template", "query"),
    [
        ("postgresql://ana:hunter2@{}/db", "select 1"),
        ("postgresql://ana:hunter2@{}/db", None),
        ("postgresql://{}/db?password=hunter2", "select 1"),
        ("unknown://ana:hunter2/@x@{}/db", "select 1"),
        ("http://ana:hunter2@{}/ratings.csv", None),
        ("http://{}/ratings.csv?signature=hunter2", None),
        ("postgresql:/ana:hunter2@{}/db", None),
    ],
)
def test_error_omits_password(template, query):
    with socket.socket() as closed_port:  # Bound, but not listening.
        closed_port.bind(("127.0.0.1", 0))
        with pytest.raises(InputError) as error:
            read_events(template.format(f"127.0.0.1:{closed_port.getsockname()[1]}"), query=query)
    assert "hunter2" not in "".join(traceback.format_exception(error.value))


def test_bzip2_of_any_level_is_decompressed(tmp_path):
    (path := tmp_path / "ratings").write_bytes(bz2.compress(FRAME.write_csv().encode(), 1))
    assert read_events(path) == read_events(FRAME)


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_decimal_ids_are_integers(file_format, tmp_path):
    getattr(FRAME.cast(pl.Decimal(38, 10)), f"write_{file_format}")(path := tmp_path / "ratings")
    assert read_events(path) == read_events(FRAME)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (uuid.UUID(int=255).bytes, str(uuid.UUID(int=255))),
        (b"sixteen letters!", "sixteen letters!"),
    ],
)
def test_binary_ids_are_text(cell, expected):
    assert read_pairs(pl.DataFrame({"user": [cell], "movie": 1})).item(0, 0) == expected


@pytest.mark.parametrize(
    "record",
    [
        {"movie": 2, "user": 'é"', "context": {"k": ["}", {"k": 1}]}},
        {"user": "b", "movie": "007"},
        {"user": 7, "movie": 10**18},
    ],
)
def test_json_line_unlike_the_first_ones_is_read_exactly(record, tmp_path):
    (path := tmp_path / "pairs").write_text(LINE * 300 + json.dumps(record))
    assert read_pairs(path).rows()[-2:] == [("a", "1"), (str(record["user"]), str(record["movie"]))]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"user": "a", "context": ' + "[" * 5000 + "]" * 5000 + "}", "line 301 .* 200 levels"),
        ('{"user": "a" "movie": 1}', "line 301 is not JSON"),
        ('{"user": "\\ud800", "movie": 1}', "line 301 is not JSON"),
        ('{"user": "a", "movie": 1, "item": 1}', "could each be the movie_id"),
    ],
    ids=["nesting", "syntax", "surrogate", "new key"],
)
def test_json_error_after_the_sample_is_located(line, message, tmp_path):
    (path := tmp_path / "pairs").write_text(LINE * 300 + line + "\n" + LINE)
    with pytest.raises(InputError, match=message):
        read_pairs(path)


def test_empty_compressed_part_is_skipped(tmp_path):
    (tmp_path / "part-0.csv.bz2").write_bytes(bz2.compress(FRAME.write_csv().encode()))
    (tmp_path / "part-1.csv.bz2").write_bytes(bz2.compress(b""))
    assert read_events(tmp_path) == read_events(FRAME)


def test_table_beside_part_files_is_not_skipped(tmp_path):
    write_files(tmp_path, dict.fromkeys(("2023.csv", "2024.csv", "latest.csv"), "user,movie\n1,2"))
    with pytest.raises(InputError, match=r"part files and latest\.csv; pass a glob"):
        read_events(tmp_path)


def test_unrelated_ancestor_directory_is_not_a_partition(tmp_path):
    write_files(tmp_path, {"action=save/export/ratings.csv": FRAME.write_csv()})
    assert read_events(tmp_path / "action=save/export") == read_events(FRAME)


def test_hive_text_format_is_read(tmp_path):
    write_files(tmp_path, {"000000_0": FRAME.write_csv(include_header=False, separator="\x01")})
    assert read_events(tmp_path) == read_events(FRAME)
