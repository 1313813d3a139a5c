import bz2
import csv
import gzip
import io
import json
import lzma
import re
import zipfile
from compression import zstd
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st

from matinee_export.errors import InputError
from matinee_training.data.loader import read_pairs, read_raw_dataset
from matinee_training.data.options import ReadOptions

INPUTS = Path(__file__).parent / "inputs"
CLEAN = INPUTS / "equivalent" / "clean.csv"
TEXT = CLEAN.read_text("utf-8")
FRAME = pl.read_csv(CLEAN, schema_overrides={"movieId": pl.String})


def read_events(data, **options):
    return sorted(read_raw_dataset(data, options=ReadOptions(**options))[0].events.rows())


def write_file(directory, content, name="ratings.csv"):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


def build_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("path", sorted(INPUTS.glob("equivalent/*")), ids=lambda path: path.name)
def test_read_raw_dataset_gives_same_events_for_every_dialect(path):
    summary = read_raw_dataset(path)[1]
    assert (summary.ratings, summary.users, summary.movies) == (10, 4, 4)
    assert summary.mean_rating == pytest.approx(3.1)
    width = 3 if "no-time" in path.name else 4
    assert [row[:width] for row in read_events(path)] == [row[:width] for row in read_events(CLEAN)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("word-for-rating.csv", "line 3, column 'rating': 'great'"),
        ("two-rating-columns.csv", "'rating' and 'stars'.*--rating-column"),
        ("header-only.csv", "no ratings"),
        ("matrix.csv", "one row per rating"),
    ],
)
def test_read_raw_dataset_rejects_invalid_fixture(name, message):
    with pytest.raises(InputError, match=message):
        read_raw_dataset(INPUTS / "invalid" / name)


ENCODED_TABLES = {
    "gzip": gzip.compress(TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    "zst": zstd.compress(TEXT.encode()),
    "zip from a Mac": build_zip({"export/any.csv": TEXT, "__MACOSX/export/._any.csv": "x"}),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "pipes": TEXT.replace(",", "|"),
    "aligned with spaces": TEXT.replace(",", "   "),
    "quotes after spaces": "\n".join('"' + x.replace(",", '", "') + '"' for x in TEXT.split()),
    "padded cells": TEXT.replace(",", " , "),
    "separator hint": "sep=;\n" + TEXT.replace(",", ";"),
    "comment": "# exported on Monday\n" + TEXT,
    "blank lines": TEXT.replace("\n", "\n \n"),
    "no header, trailing commas": TEXT.partition("\n")[2].replace("\n", ",\n"),
    "typed names": "user_id:token,item_id:token,Rating (1-5),TIME\n" + TEXT.partition("\n")[2],
    "UTF-16 without a BOM": TEXT.encode("utf-16-be"),
    "JSON array": json.dumps(FRAME.to_dicts(), indent=2),
    "JSON Lines with a BOM": FRAME.write_ndjson().encode("utf-8-sig"),
}


@pytest.mark.parametrize("file_format", ENCODED_TABLES)
def test_read_raw_dataset_detects_format_from_content(file_format, tmp_path):
    assert read_events(
        write_file(tmp_path, ENCODED_TABLES[file_format], "data [1]")
    ) == read_events(CLEAN)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.lazy(),
        FRAME.with_columns(pl.from_epoch("timestamp").dt.convert_time_zone("Asia/Tokyo")),
        pd.DataFrame(FRAME.to_dicts()).set_index("userId"),
        pd.DataFrame(FRAME.to_dicts()).astype({"userId": "category", "rating": "Float64"}),
        pd.DataFrame(FRAME.rows()),
        pd.DataFrame(FRAME.to_dicts()).assign(
            timestamp=pd.to_datetime(FRAME["timestamp"].to_list(), unit="s", utc=True)
        ),
    ],
)
def test_read_raw_dataset_reads_frames_like_files(frame):
    assert read_events(frame) == read_events(CLEAN)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64, pl.String])
@pytest.mark.parametrize("file_format", ["csv", "parquet", "ndjson", "excel"])
def test_readers_normalize_ids_identically(file_format, dtype, tmp_path):
    ids = pl.Series([7, 0, 12_345_678_901]).cast(dtype)
    frame = pl.DataFrame({"user": ids, "movie_id": ids, "title": ["A", "B", "C"]})
    getattr(frame, f"write_{file_format}")(path := tmp_path / "table.xlsx")
    expected = ["7", "0", "12345678901"]
    source, _ = read_raw_dataset(path, path)
    assert source.events["movie_id"].to_list() == expected
    assert [movie.movie_id for movie in source.movies] == expected
    assert read_pairs(path).rows() == list(zip(expected, expected, strict=True))


def test_read_pairs_keeps_leading_zero_after_many_integer_ids(tmp_path):
    rows = "".join(f"{number},7\n" for number in range(100_000))
    assert read_pairs(write_file(tmp_path, rows + "1,007\n+1,7")).rows()[-2:] == [
        ("1", "007"),
        ("+1", "7"),
    ]


def test_read_raw_dataset_selects_sheet_by_columns(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "workbook.xlsx") as workbook:
        workbook.add_worksheet("Notes").write_row("A1", ["Made by", "Ana"])
        pl.DataFrame({"id": ["007"], "title": ["Dr. No"]}).write_excel(workbook, "Movies")
        FRAME.write_excel(workbook, "Ratings", position="B3")
    source, summary = read_raw_dataset(path, path)
    assert sorted(source.events.rows()) == read_events(CLEAN)
    assert (source.movies[0].title, summary.warnings) == ("Dr. No", [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (bytes(range(256)) * 9, "not text"),
        (b"PAR1 and no more", "cannot be read"),
        (gzip.compress(TEXT.encode())[:-20], "cannot be unpacked"),
        (build_zip({"a.csv": TEXT})[:-30], "cannot be unpacked"),
        (build_zip({"a.csv": TEXT, "b.csv": TEXT}), "no ratings file.*a.csv, b.csv"),
        ("user,movie,rating,note\n1,2,3,a\n1,3,4,5,b\n", "line 3 has 5 cells"),
        ('user,movie,note\n1,2,"open\n1,3,x\n', "line 2 has a stray quotation mark"),
        ("user,movie\n1,2\n\n,3\n", "line 4, column 'user'.*empty"),
        (f"user,movie\n{'é' * 129},2\n", "longer than 256 bytes"),
        ("user,movie\n1.23457E+11,2\n", "rounded by a spreadsheet"),
        ("kunde,titel,note\n1,2,3\n", "no user_id column among 'kunde'.*--user-column"),
        ("1,2,3,4,5\n2,3,4,5,1\n", "5 columns and no header"),
        ("1,2,1615680000\n", "looks like a time"),
        ('{"user": 1, "movie": 2}\n{"user": 1,\n', "line 2 is not JSON"),
        ('{"user": 1.5, "movie": 2}\n', "not an exact integer"),
        ('{"user": [1], "movie": 2}\n', "not a single value"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_read_raw_dataset_reports_error_in_one_line(content, message, tmp_path):
    with pytest.raises(InputError, match=message) as error:
        read_raw_dataset(write_file(tmp_path, content))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("1,2,3\nuser,movie,rating\n1,3,1\n1,4,5\n", "rows skipped above the table: 1"),
        ("user,movie,mark\n1,2,3\n", "no rating column.*--rating-column"),
        ("user,movie\nbjörn,1\n".encode("cp1252"), "read as Windows-1252.*--encoding"),
        ("user,movie\nAmélie,1\nAme\u0301lie,2\n", "line 3.*NFC normalization"),
    ],
)
def test_read_raw_dataset_warns_about_inferences(content, warning, tmp_path):
    assert re.search(warning, str(read_raw_dataset(write_file(tmp_path, content))[1]))


def test_column_options_accept_name_or_position(tmp_path):
    path = write_file(tmp_path, "note,film_nr,kunde,rating\n5,10,ana,9\n1,11,ana,9\n")
    actual = read_events(path, user_column="Kunde", movie_column="2", rating_column="note")
    assert actual == [("ana", "10", 1, 0), ("ana", "11", 0, 0)]
    with pytest.raises(InputError, match="--time-column when: the columns are 'note'"):
        read_events(path, user_column="3", movie_column="2", time_column="when")
    with pytest.raises(InputError, match="selected for two fields"):
        read_events(path, user_column="3", movie_column="3")


def test_encoding_option_overrides_detection(tmp_path):
    path = write_file(tmp_path, "user,movie\nЖлюд,1\n".encode("cp1251"))
    assert read_events(path, encoding="cp1251")[0][0] == "Жлюд"
    with pytest.raises(InputError, match="no such encoding"):
        read_events(path, encoding="klingon")


@pytest.mark.parametrize(
    "compress", [gzip.compress, lambda content: build_zip({"ratings.csv": content})]
)
def test_read_raw_dataset_rejects_decompression_bomb(compress, tmp_path):
    with pytest.raises(InputError, match="unpacks to more than 64 MiB"):
        read_raw_dataset(write_file(tmp_path, compress(bytes(65 << 20))))


IDS = (
    st.text(st.sampled_from("07aNAé千 ,;|\"'-"), min_size=1, max_size=6).map(str.strip).filter(bool)
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    pairs=st.lists(st.tuples(IDS, IDS), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@example(pairs=[(",", ","), (",", ",")], separator="\t", encoding="utf-8", quoting=0)
def test_read_pairs_round_trips_ids(pairs, separator, encoding, quoting, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "pairs.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([("user", "item"), *pairs])
    # An apostrophe before a formula character is the escape that CSV output uses.
    expected = [tuple(re.sub(r"^'(?='* *-)", "", id_) for id_ in pair) for pair in pairs]
    assert read_pairs(path).rows() == expected
