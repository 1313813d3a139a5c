"""Id normalization. In every format, the numbers 7 and 7.0 become `7`, and `007` stays `007`."""

from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl

from matinee_export.data.movie_validation import MAX_ID_BYTES
from matinee_training.data.tables.formulas import unescape_formulas
from matinee_training.data.tables.table import Table

_UUID_GROUPS = "^(.{8})(.{4})(.{4})(.{4})"
_MAX_DENSE_ID = 1 << 24  # Integer ids up to this index a lookup array.


def normalize_ids(table: Table) -> Table:
    """Return the table with validated Categorical id columns and without empty rows."""
    id_fields = [field for field in table.mapping.indices if field.kind == "id"]
    for field in id_fields:
        ids, warnings = _normalize_column(table, field.name)
        table = replace(table, rows=table.rows.with_columns(ids)).with_warnings(*warnings)
    if all(table.rows[field.name].has_nulls() for field in id_fields):
        is_blank = (
            pl.col(name).str.strip_chars().fill_null("") == ""
            if dtype == pl.String
            else pl.col(name).is_null()
            for name, dtype in table.rows.drop("line").schema.items()
        )
        table = replace(table, rows=table.rows.filter(~pl.all_horizontal(is_blank)))
    for column in (field.name for field in id_fields if field.required):
        table.reject_cells(column, table.rows[column].is_null(), "is empty, but an id is required")
    return table


def get_unique_ids(column: pl.Series) -> pl.Series:
    """Return the distinct values of a Categorical column as strings."""
    return _get_unique_integers(column.to_physical()).cat.to(pl.Categorical).cast(pl.String)


def _get_unique_integers(integers: pl.Series) -> pl.Series:
    """For small integers, a bitmap is four times as fast as `unique`."""
    is_present = np.zeros(cast(int, integers.max() or 0) + 1, bool)
    for chunk in integers.drop_nulls().get_chunks():
        is_present[chunk.to_numpy()] = True
    return pl.Series(np.flatnonzero(is_present), dtype=pl.UInt32)


def _encode_dense_integers(cells: pl.Series) -> pl.Series:
    """Convert to Categorical, formatting each distinct integer only once."""
    integers = _get_unique_integers(cells)
    ids = integers.cast(pl.String).cast(pl.Categorical)
    positions = np.zeros(integers.to_numpy().max(initial=0) + 1, np.uint32)
    positions[integers] = np.arange(len(integers))
    return ids.gather(positions).gather(cells).rename(cells.name)


def _normalize_column(table: Table, column: str) -> tuple[pl.Series, list[str]]:
    """Return the ids and their warnings. String operations run once per distinct id."""
    cells, warnings = table.rows[column], []
    if cells.dtype.is_decimal():
        table.reject_cells(column, cells != cells.round(), "is not an integer; store ids as text")
        cells = cells.cast(pl.Int128)
    elif cells.dtype.is_float():
        cells = cells.fill_nan(None)
        exact_limit = (
            2**53 if cells.dtype == pl.Float64 else 2**24 if cells.dtype == pl.Float32 else 2**11
        )
        inexact = (cells != cells.floor()) | (cells.abs() >= exact_limit)
        table.reject_cells(column, inexact, "is not an exact integer; store ids as text")
        cells = cells.cast(pl.Int64)
    elif cells.dtype == pl.Binary:
        is_uuid = (cells.bin.size() == 16).all() and not cells.bin.encode("hex").str.contains(
            "^([2-7].)*$"
        ).all()
        uuids = cells.bin.encode("hex").str.replace(_UUID_GROUPS, "$1-$2-$3-$4-")
        try:
            cells = uuids if is_uuid else cells.cast(pl.String)
        except pl.exceptions.ComputeError:
            cells = cells.bin.encode("hex")
    elif cells.dtype.is_nested() or cells.dtype == pl.Object:
        cells = table.get_strings(column).rename(column)
    if cells.dtype.is_integer() and cells.count():
        minimum, maximum = cast(int, cells.min()), cast(int, cells.max())
        if minimum >= 0 and maximum <= _MAX_DENSE_ID:
            return _encode_dense_integers(cells.cast(pl.UInt32)), []
    if cells.dtype != pl.Categorical():
        encoded = pl.col(column).cast(pl.String).cast(pl.Categorical)
        cells = cells.to_frame().lazy().select(encoded).collect(engine="streaming")[column]

    raw_ids = get_unique_ids(cells)
    ids = raw_ids.str.replace_all(r"^[\s\x00\x{feff}]+|[\s\x00]+$", "").replace("", None)
    if table.row_unit == "line":  # Delimited text, such as Matinee's own CSV output.
        ids = unescape_formulas(ids)
    # numpy.savetxt writes 101 as 1.01000e+02, which is exact if the exponent is small enough.
    if ids.count() and ids.str.contains(r"^\d\.(\d{15,}e\+(0\d|1[0-4])|\d{6,}e\+0[0-6])$").all():
        ids = ids.cast(pl.Float64).cast(pl.String).str.strip_suffix(".0")
    elif ids.count() and ids.str.contains(r"^\d+\.0+$").all():
        ids = ids.str.replace(r"\.0+$", "")
        warnings += table.build_warnings(column, cells.is_not_null(), "is read without its .0")
    if ids.str.normalize("NFC").n_unique() < ids.n_unique():
        mask = cells.is_in(raw_ids.filter(ids != ids.str.normalize("NFC")).to_list())
        warnings += table.build_warnings(column, mask, "equals another id after NFC normalization")
    problems = {
        f"is longer than {MAX_ID_BYTES} bytes": ids.str.len_bytes() > MAX_ID_BYTES,
        "contains a line break or another control character": ids.str.contains(r"[\x00-\x1f]"),
        "was rounded by a spreadsheet; store ids as text": ids.str.contains(r"^\d\.\d+[Ee]\+\d+$"),
    }
    for problem, is_invalid in problems.items():
        if is_invalid.any():
            table.reject_cells(column, cells.is_in(raw_ids.filter(is_invalid).to_list()), problem)
    if not ids.equals(raw_ids):
        cells = cells.replace_strict(raw_ids, ids, return_dtype=pl.String).cast(pl.Categorical)
    return cells, warnings
