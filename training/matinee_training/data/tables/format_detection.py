"""Selecting a table's reader from the source's type, or a file's content regardless of its name."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

from matinee_export.errors import InputError
from matinee_training.data.tables.archives import decompress_file, has_signature, is_workbook
from matinee_training.data.tables.column_mapping import Field
from matinee_training.data.tables.database import read_query
from matinee_training.data.tables.delimited import read_delimited
from matinee_training.data.tables.file_set import Parts
from matinee_training.data.tables.frames import read_pandas, read_polars
from matinee_training.data.tables.ids import normalize_ids
from matinee_training.data.tables.json_records import read_json
from matinee_training.data.tables.partitions import read_parts
from matinee_training.data.tables.table import Table
from matinee_training.data.tables.text import open_text, transcode_to_utf8
from matinee_training.data.tables.urls import redact_url
from matinee_training.data.tables.workbook import read_workbook


def read_table(
    data: Any, fields: Sequence[Field], encoding: str | None = None, query: str | None = None
) -> Table:
    """Read the columns of `fields` from `Parts`, a database URL, or a pandas or Polars frame."""
    if isinstance(data, Parts):
        table = read_parts(data, fields, partial(_read_file, encoding=encoding))
    elif query:
        with _translate_errors(redact_url(data)):
            table = read_query(data, query, fields)
    elif isinstance(data, pl.DataFrame | pl.LazyFrame):
        with _translate_errors("the frame"):
            table = read_polars("the frame", data.lazy(), fields)
    elif hasattr(data, "iloc") and hasattr(data, "columns"):
        with _translate_errors("the frame"):
            table = read_pandas("the frame", data, fields)
    else:
        raise TypeError(f"expected a path, a URL or a data frame, got {type(data).__name__}")
    if count := table.mapping.skipped_row_count:
        table = table.with_warnings(f"{table.name}: rows skipped above the table: {count}")
    return normalize_ids(table)


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: " * (not str(error).startswith(name)) + str(error)) from None
    except UnicodeDecodeError as error:
        text = error.object[max(0, error.start - 30) : error.end + 10]
        raise InputError(
            f"{name}: {text!r} cannot be decoded; correct it, or pass --encoding"
        ) from None
    except (pl.exceptions.PolarsError, fastexcel.FastExcelError, UnicodeError) as error:
        raise InputError(f"{name} cannot be read: {str(error).splitlines()[0]}") from None


def _read_file(name: str, path: Path, fields: Sequence[Field], encoding: str | None) -> Table:
    with _translate_errors(name), decompress_file(path) as plain_path:
        if has_signature(plain_path, b"PAR1"):
            return read_polars(name, pl.scan_parquet(plain_path, glob=False), fields)
        if has_signature(plain_path, b"SQLite f"):
            raise InputError("it is an SQLite database; pass sqlite:///PATH and --query")
        if is_workbook(plain_path):
            return read_workbook(name, plain_path, fields)
        return _read_text(name, plain_path, fields, encoding)


def _read_text(name: str, path: Path, fields: Sequence[Field], encoding: str | None) -> Table:
    with transcode_to_utf8(path, encoding) as (text_path, actual), open_text(text_path) as file:
        start = file.read(4096).lstrip()
        if re.match(r'(\[\s*)?\{\s*["}]|\[\s*\]', start):
            table = read_json(name, text_path, fields, is_array=start.startswith("["))
        elif re.match(r"\d+:\s*\n", start):
            table = read_polars(name, _scan_netflix_prize(text_path), fields)
        else:
            table = read_delimited(name, text_path, fields)
    if "1252" in actual and not encoding and name != "movies.dat":  # That of ml-1m is known to be.
        return table.with_warnings(f"{name} is read as {actual}; if that is wrong, pass --encoding")
    return table


def _scan_netflix_prize(path: Path) -> pl.LazyFrame:
    """A line `MOVIE:` precedes that movie's lines, which are `USER,RATING,DATE` or `USER,DATE`."""
    line = pl.first().str.strip_chars()
    movie = line.str.extract(r"^\x{feff}?(\d+):$")
    cells = line.str.extract_groups(r"^(?<user>[^,]*)(?:,(?<rating>[^,-]*))?(?:,(?<date>.*))?$")
    is_event = movie.is_null() & (line != "")
    columns = (
        pl.when(is_event).then(movie.forward_fill()).alias("movie"),
        pl.when(is_event).then(cells).struct.unnest(),
    )
    return pl.scan_lines(path, glob=False).select(columns)
