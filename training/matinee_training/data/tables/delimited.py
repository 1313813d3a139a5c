"""Delimited text: CSV, TSV and similar formats.

Polars reads regular files. The others go through the csv module, which is ten times slower but
accepts more dialects and can report the line of an error.
"""

import csv
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, chain, islice
from pathlib import Path

import clevercsv
import polars as pl

from matinee_export.errors import InputError
from matinee_training.data.tables.column_mapping import (
    NUMERIC_CELL,
    SAMPLE_ROW_COUNT,
    ColumnMapping,
    Field,
    infer_mapping,
)
from matinee_training.data.tables.frames import BATCH_SIZE
from matinee_training.data.tables.table import Table
from matinee_training.data.tables.text import open_text

_DELIMITERS = ("\x01", "::", "\t", ";", ",", "|")
_MARKDOWN_FENCES = ("```", "~~~")
_MAX_LINE_LENGTH = 1 << 24
_MAX_COLUMN_COUNT = 100_000
_TIME_CELL = re.compile(r"\d{8}|.*\d[-/., ]+\d")
_TAIL_BYTES = 1 << 20
# The field kinds to parse as numbers in each attempt, fastest attempt first.
_NUMERIC_KINDS = (("id", "number", "time"), ("id", "number"), ("number", "time"), ("number",), ())
_QUOTED_VALUE = re.compile(r'"[^"]*"')

type _Row = tuple[int, list[str]]


class _StrayQuoteError(InputError):
    pass


def read_delimited(name: str, path: Path, fields: Sequence[Field]) -> Table:
    csv.field_size_limit(_MAX_LINE_LENGTH)
    head = list(islice(_read_limited_lines(path), SAMPLE_ROW_COUNT))
    delimiter = _detect_delimiter([line for line in head if not line.startswith("# ")] or head)
    head_rows = [next(_split_lines([line], delimiter), []) for line in head]
    if max(map(len, head_rows), default=0) > _MAX_COLUMN_COUNT:
        raise InputError(f"it has more than {_MAX_COLUMN_COUNT:,} columns, which is the limit")
    # numpy.savetxt writes the header as a comment, with any delimiter.
    if head[1:] and head[0].startswith("# ") and all(map(NUMERIC_CELL.fullmatch, head_rows[1])):
        names = re.findall(r"[^\s,;|]+", head[0][2:])
        head_rows[0] = names if len(names) == len(head_rows[1]) else head_rows[0]
    mapping = infer_mapping(head_rows, fields)
    if mapping.names[0] == "column 1" and "user_id" in mapping.columns:
        _reject_item_lists([[*filter(None, row)] for row in head_rows[mapping.data_offset :]])
    is_irregular = any(line.endswith("\r") or f'{delimiter} "' in line for line in head)
    # Polars pads a short row in silence, so a movie's unquoted line break would give a wrong id.
    is_irregular |= "title" in mapping.columns and "user_id" not in mapping.columns
    is_irregular |= delimiter == " " or head[0].startswith(_MARKDOWN_FENCES)
    if not is_irregular and (rows := _try_read_with_polars(path, delimiter, mapping)) is not None:
        return Table(name, mapping, rows, "line")
    try:
        return _read_with_csv_module(name, path, delimiter, mapping, quoting=True)
    except _StrayQuoteError:
        if delimiter not in "\t|":
            raise
        # Many tab- and pipe-delimited files, such as IMDb's data sets, do not use quoting.
        return _read_with_csv_module(name, path, delimiter, mapping, quoting=False)


def _read_limited_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if len(line) > _MAX_LINE_LENGTH:
                raise InputError(
                    f"line {number} exceeds the limit of {_MAX_LINE_LENGTH:,} characters"
                )
            yield line


def _reject_item_lists(rows: Sequence[Sequence[str]]) -> None:
    """Reject rows of varying width whose fourth cells are not times."""
    widths = {len(row) for row in rows if row[1:]}
    fourth_cells = [row[3] for row in rows if row[3:]]
    if len(widths) > 1 and fourth_cells and not any(map(_TIME_CELL.match, fourth_cells)):
        raise InputError(
            f"its lines have {min(widths)} to {max(widths)} cells, so each seems to be a user and "
            "their movies; expected one row per (user, movie) pair"
        )


def _detect_delimiter(head: Sequence[str]) -> str:
    """CleverCSV only breaks ties: it does not know `::`, and mistakes the pipes between genres."""
    lines = [_QUOTED_VALUE.sub("x", line.strip(" \r\n\0"))[:500] for line in head if line.strip()]
    line_counts = {key: sum(key in line for line in lines) for key in _DELIMITERS}
    best = max(line_counts, key=line_counts.__getitem__)
    if 3 * line_counts[best] < len(lines):
        return " "
    candidates = [key for key in "\t;," if 2 * line_counts[key] > line_counts[best]]
    # The only candidate on every line also splits the header, unless the first line is prose.
    on_every_line = [delimiter for delimiter in candidates if line_counts[delimiter] == len(lines)]
    if on_every_line == [best] and f"{best} " not in lines[0]:
        return best
    if best in candidates and len(candidates) > 1:
        dialect = clevercsv.Detector().detect("\n".join(lines).replace("\0", ""), candidates)
        if dialect and dialect.delimiter:
            return dialect.delimiter
    return best


def _try_read_with_polars(
    path: Path, delimiter: str, mapping: ColumnMapping
) -> pl.DataFrame | None:
    """Return None if the file needs the checks of `_read_with_csv_module`."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        last_line = file.read().rpartition(b"\n")[2].decode(errors="replace")
    last_line = last_line.replace("\r", "")
    if last_line and len(next(_split_lines([last_line], delimiter))) != len(mapping.names):
        return None
    has_ids = any(field.kind == "id" for field in mapping.indices)
    for numeric_kinds in _NUMERIC_KINDS if has_ids else [()]:
        with suppress(pl.exceptions.PolarsError):
            rows = _read_with_polars(path, delimiter, mapping, numeric_kinds)
            return None if rows.drop_in_place("is_irregular").any() else rows
    return None


def _read_with_polars(
    path: Path, delimiter: str, mapping: ColumnMapping, numeric_kinds: Collection[str]
) -> pl.DataFrame:
    """Raise a PolarsError unless every field of `numeric_kinds` holds only numbers."""
    dtypes: list[type[pl.DataType]] = [pl.String] * len(mapping.names)
    for field, index in mapping.indices.items():
        if field.kind in numeric_kinds and field.kind != "id":
            dtypes[index] = pl.Float32 if field.kind == "number" else pl.Float64
    schema = {str(index): dtype for index, dtype in enumerate(dtypes)}
    if delimiter == "::":  # Polars splits on one byte, so an empty column lies between any two.
        schema = {
            key + gap: pl.String if gap else schema[key] for key in schema for gap in ("", "gap")
        }
        schema.popitem()
    scan = pl.scan_csv(
        path,
        has_header=False,
        separator=delimiter[0],
        quote_char=None if delimiter == "::" else '"',
        skip_lines=mapping.data_offset,
        schema=schema,
        glob=False,
    )
    # A line break in a cell may be a stray quote that has absorbed the following rows.
    id_keys = [str(index) for key, index in mapping.indices.items() if key.kind == "id"]
    strings = pl.col(pl.String).exclude(id_keys if "id" in numeric_kinds else [])
    is_irregular = strings.str.contains("\n", literal=True)
    is_irregular |= strings.str.len_bytes() > _MAX_LINE_LENGTH
    has_gap_value = pl.col("^.*gap$").is_not_null()
    scan = scan.select(
        pl.exclude("^.*gap$"), flag=pl.any_horizontal(is_irregular, has_gap_value, False)
    )
    query = mapping.select_columns(scan, is_irregular=pl.col("flag"))
    if "id" in numeric_kinds:
        ids = pl.col(field.name for field in mapping.indices if field.kind == "id")
        # An id that sorts before "1" has a sign or a leading zero, which an integer would lose.
        is_padded = pl.any_horizontal((ids < "1") & (ids != "0"))
        query = query.with_columns(ids.cast(pl.UInt32), is_padded=is_padded)
    else:
        query = _encode_ids(query, mapping)
    # With projection pushdown, Polars does not detect a row with too many cells.
    flags = pl.QueryOptFlags(projection_pushdown=False)
    rows = query.collect(engine="streaming", optimizations=flags)
    if "is_padded" in rows and rows.drop_in_place("is_padded").any():
        raise pl.exceptions.InvalidOperationError("the ids are not canonical integers")
    return rows


def _read_with_csv_module(
    name: str, path: Path, delimiter: str, mapping: ColumnMapping, quoting: bool
) -> Table:
    schema = {"line": pl.UInt32, **{field.name: pl.String for field in mapping.indices}}
    frames, problems = [_encode_ids(pl.LazyFrame(schema=schema), mapping).collect()], list[str]()
    parsed = _parse_rows(path, delimiter, mapping, quoting, problems)
    for rows in batched(_pad_rows(parsed, len(mapping.names), problems), BATCH_SIZE, strict=False):
        columns = [[cells[index] for _, cells in rows] for index in mapping.indices.values()]
        frame = pl.LazyFrame([[number for number, _ in rows], *columns], schema, orient="col")
        frames.append(_encode_ids(frame, mapping).collect())
    warnings = tuple(f"{name}: {problem}" for problem in problems[:10])
    return Table(name, mapping, pl.concat(frames), "line", warnings)


def _encode_ids(rows: pl.LazyFrame, mapping: ColumnMapping) -> pl.LazyFrame:
    return rows.cast({key.name: pl.Categorical for key in mapping.indices if key.kind == "id"})


def _pad_rows(rows: Iterable[_Row], width: int, problems: list[str]) -> Iterator[_Row]:
    """Pad short rows, but drop consecutive ones that are one row with unquoted line breaks."""
    pending: list[_Row] = []
    for row in chain(rows, [(0, [""] * width)]):
        pending.append(row)
        while pending and (cell_count := 1 + sum(len(cells[1:]) for _, cells in pending)) >= width:
            (first, cells), (last, last_cells) = pending[0], pending[-1]
            # In a narrow table, two rows that omit their last cells can also add up to `width`.
            is_alike = width < 8 and cells[:1] and cells[0].isdecimal() == last_cells[0].isdecimal()
            if cell_count == width and 1 < len(cells) < width and not is_alike:
                problems.append(
                    f"the row broken over lines {first} and {last} is ignored; quote it"
                )
                pending.clear()
            elif pending.pop(0)[0]:
                yield first, (cells + [""] * width)[:width]


def _parse_rows(
    path: Path, delimiter: str, mapping: ColumnMapping, quoting: bool, problems: list[str]
) -> Iterator[_Row]:
    """Yield each row's line number and cells. A truncated last row is one of the `problems`."""
    width, line_number = len(mapping.names), mapping.data_offset + 1
    previous_width = width
    row_lines: list[str] = []

    def read_and_record_lines() -> Iterator[str]:
        for line in islice(_read_limited_lines(path), mapping.data_offset, None):
            row_lines.append(line)
            yield line

    def build_quote_error() -> _StrayQuoteError:
        return _StrayQuoteError(
            f"line {line_number} has a stray quotation mark, in a value that extends to line "
            f'{line_number + len(row_lines) - 1}; quote the value, and escape the mark as ""'
        )

    try:
        for cells in _split_lines(read_and_record_lines(), delimiter, quoting, strict=True):
            if len(row_lines) > 1 and _are_separate_rows(row_lines, delimiter, mapping):
                raise build_quote_error()
            if len(cells) > width and "".join(cells[width:]).strip():
                raise InputError(
                    f"line {line_number} has {len(cells)} cells where the table has {width}; "
                    f"quote any value that contains {delimiter!r}"
                )
            if len(cells) == 1 and cells[0] in _MARKDOWN_FENCES:
                cells = []
            if len(cells) >= previous_width or row_lines[-1].endswith(("\n", "\r")):
                yield line_number, cells
            elif "".join(cells).strip():
                problems.append(f"line {line_number} is ignored: the file ends in mid-row")
            if len(cells) > 1:  # Not counting a trailing delimiter, which the last row may lack.
                previous_width = min(len(cells), width - (not mapping.names[-1]))
            line_number += len(row_lines)
            row_lines.clear()
    except csv.Error:
        raise build_quote_error() from None


def _are_separate_rows(lines: Sequence[str], delimiter: str, mapping: ColumnMapping) -> bool:
    """Return whether the lines of one parsed row look like table rows joined by stray quotes.

    They do if at least half of the continuation lines have a cell for every mapped column, and
    are numeric in the same columns as the first line is before its opening quote.
    """
    first, *others = (line.strip("\r\n").split(delimiter) for line in lines if line.strip())
    if len(first) <= max(mapping.indices.values()):
        return False
    prefix = lines[0].rpartition(delimiter + '"')[0].split(delimiter)
    numeric = [i for i, cell in enumerate(prefix) if NUMERIC_CELL.fullmatch(cell.strip())]
    min_width = 1 + max(*mapping.indices.values(), len(prefix))
    row_count = sum(
        len(cells) >= min_width and all(NUMERIC_CELL.fullmatch(cells[i].strip()) for i in numeric)
        for cells in others
    )
    return row_count > 0 and 2 * row_count >= len(others)


def _split_lines(
    lines: Iterable[str], delimiter: str, quoting: bool = True, strict: bool = False
) -> Iterator[list[str]]:
    if delimiter == "::" or not quoting:
        return (line.rstrip("\r\n").split(delimiter) for line in lines)
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
