"""Header detection, and the mapping from requested fields to a table's columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import filterfalse
from typing import Literal
from unicodedata import normalize

import polars as pl

from matinee_export.errors import InputError

SAMPLE_ROW_COUNT = 50
NUMERIC_CELL = re.compile(r"[-+]?\d[\d.,:/ TZe+-]*")  # A number or a date.
_NAME_ANNOTATION = re.compile(r"\(.*\)|:(token|float).*")  # "Rating (1-5)", and RecBole's types.
_GENERATED_NAME = re.compile(r"(column_)?\d+")


class MissingColumnError(InputError):
    """The table lacks a required column."""


class NoHeaderError(MissingColumnError):
    """The table lacks a required column, and no row looks like a header."""


@dataclass(frozen=True)
class Field:
    """A column that a reader requests."""

    name: str
    # Groups of space-separated regexes, by priority. Two matches in a group are ambiguous.
    aliases: tuple[str, ...]
    kind: Literal["id", "number", "time", "text"] = "text"
    default_index: int | None = None  # The column index in a table without a header.
    option: str = ""  # The command-line option that selects the column.
    required: bool = False
    prefix: str = ""  # A regex. Each column that starts with it is a field of the column's name.
    override: str | None = None  # The value of that option: a name, a 1-based position or "none".

    def find_columns(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the `names` that match the override, or the best alias group."""
        if self.override == "none" or self.override_index is not None:
            return []
        if self.override in names:
            return [index for index, name in enumerate(names) if name == self.override]
        groups = self.aliases if self.override is None else [normalize_name(self.override)]
        keys = [normalize_name(name) for name in names]
        patterns = (re.compile(group.replace(" ", "|")) for group in groups)
        matches = ([i for i, key in enumerate(keys) if regex.fullmatch(key)] for regex in patterns)
        return next(filter(None, matches), [])

    @property
    def override_index(self) -> int | None:
        return int(self.override) - 1 if self.override and self.override.isdecimal() else None


@dataclass(frozen=True)
class ColumnMapping:
    names: list[str]  # Of every column in the table.
    indices: dict[Field, int]
    data_offset: int = 0  # The number of rows up to and including the header.
    skipped_row_count: int = 0  # The non-empty rows above the header, such as a title.

    @property
    def columns(self) -> dict[str, str]:
        return {field.name: self.names[index] for field, index in self.indices.items()}

    @property
    def ignored_columns(self) -> list[str]:
        mapped_indices = self.indices.values()
        return [
            name for index, name in enumerate(self.names) if name and index not in mapped_indices
        ]

    def select_columns(self, rows: pl.LazyFrame, **extra_columns: pl.Expr) -> pl.LazyFrame:
        """Select the mapped columns under their field names, and add the row number `line`."""
        columns = [pl.nth(index).alias(field.name) for field, index in self.indices.items()]
        return rows.select(columns, **extra_columns).with_row_index("line", self.data_offset + 1)


def map_columns(names: Sequence[str], fields: Sequence[Field]) -> ColumnMapping:
    """Map `fields` to the columns of a table whose column names are known."""
    if not names:
        raise MissingColumnError("it is empty")
    if all(_GENERATED_NAME.fullmatch(name) for name in names):
        return _map_by_position(len(names), fields)
    reserved = {index for field in fields if field.override for index in field.find_columns(names)}
    indices = {}
    for field in fields:
        for i in (
            i for i, name in enumerate(names) if field.prefix and re.match(field.prefix, name)
        ):
            indices[replace(field, name=names[i])] = i
        matches = field.find_columns(names)
        if not field.override and field.kind != "text":
            matches = [index for index in matches if index not in reserved]
        if len(matches) > 1:
            ambiguous = " and ".join(repr(names[index]) for index in matches)
            hint = f"select one with {field.option}" if field.option else "rename or remove one"
            raise InputError(f"the columns {ambiguous} could each be the {field.name}; {hint}")
        if (index := matches[0] if matches else field.override_index) is not None:
            indices[field] = index
    return _validate_mapping(ColumnMapping(list(names), indices), fields)


def infer_mapping(rows: Sequence[Sequence[str]], fields: Sequence[Field]) -> ColumnMapping:
    """Map `fields` from a table's first rows, which may include a title and a header."""
    rows = [[cell.strip() for cell in row] for row in rows]
    cell_counts = [sum(map(bool, row)) for row in rows]
    if not any(cell_counts):
        raise MissingColumnError("it is empty")
    words = [(*filterfalse(NUMERIC_CELL.fullmatch, row),) for row in rows]
    match_counts = [sum(bool(row and field.find_columns(row)) for field in fields) for row in words]
    if max(match_counts) > 1:
        start = match_counts.index(max(match_counts))
        mapping = replace(map_columns(rows[start], fields), data_offset=1)
    else:
        start = next(i for i, count in enumerate(cell_counts) if count >= min(2, max(cell_counts)))
        try:
            mapping = _infer_mapping_from_values(rows[start:], fields)
        except MissingColumnError as error:
            raise NoHeaderError(str(error)) from None
    skipped = sum(map(bool, cell_counts[:start]))
    return replace(mapping, data_offset=start + mapping.data_offset, skipped_row_count=skipped)


def _infer_mapping_from_values(
    rows: Sequence[Sequence[str]], fields: Sequence[Field]
) -> ColumnMapping:
    """The first row is a header if it has no number, and names a field or a numeric column."""
    first, *body = rows
    if [*filter(None, first)] in (["0", "1", "2"], ["0", "1", "2", "3"]):
        raise InputError("its first row may be pandas's column numbers; add or correct the header")
    if not any(map(NUMERIC_CELL.fullmatch, first)):
        named_indices = (index for index, name in enumerate(first) if name)
        columns = ([row[i] for row in body if row[i:] and row[i]] for i in named_indices)
        has_numbers = any(cells and all(map(NUMERIC_CELL.fullmatch, cells)) for cells in columns)
        if has_numbers or any(field.find_columns(first) for field in fields):
            return replace(map_columns(first, fields), data_offset=1)
    width = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0]
    mapping = _map_by_position(width, fields)
    if width - 1 in mapping.indices.values() or any("".join(row[width - 1 :]) for row in rows):
        return mapping
    return replace(mapping, names=[*mapping.names[:-1], ""])  # A trailing delimiter is no column.


def _map_by_position(width: int, fields: Sequence[Field]) -> ColumnMapping:
    available = set(range(width)) - {field.override_index for field in fields}
    indices = {}
    for field in fields:
        if field.override_index is not None:
            indices[field] = field.override_index
        elif field.override is None and field.default_index in available:
            indices[field] = field.default_index
    names = [f"column {index + 1}" for index in range(width)]
    return _validate_mapping(ColumnMapping(names, indices), fields)


def _validate_mapping(mapping: ColumnMapping, fields: Sequence[Field]) -> ColumnMapping:
    column_list = ", ".join(repr(name[:30]) for name in mapping.names[:12])
    column_list += ", ..." * (len(mapping.names) > 12)
    for field in fields:
        if 0 <= mapping.indices.get(field, -1) < len(mapping.names):
            continue
        if field.override not in (None, "none"):
            raise MissingColumnError(
                f"{field.option} {field.override}: the columns are {column_list}"
            )
        if field.required:
            hint = f"select it with {field.option}" if field.option else f"name it {field.name}"
            if others := [
                key.option for key in fields if key.option and key not in (field, *mapping.indices)
            ]:
                hint += f", and others with {', '.join(others[:3])}"
            raise MissingColumnError(f"no {field.name} column among {column_list}; {hint}")
    field_counts = Counter(
        index for field, index in mapping.indices.items() if field.kind != "text"
    )
    if duplicate_indices := [index for index, count in field_counts.items() if count > 1]:
        raise InputError(
            f"the column {mapping.names[duplicate_indices[0]]!r} is selected for two fields"
        )
    if not mapping.indices:
        raise MissingColumnError(f"none of the columns {column_list} is recognized")
    return mapping


@lru_cache(1024)
def normalize_name(name: str) -> str:
    return "".join(
        filter(str.isalnum, _NAME_ANNOTATION.sub("", normalize("NFKC", name)).casefold())
    )
