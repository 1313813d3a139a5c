"""Polars and pandas data frames, and batches of Python rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import UUID

import polars as pl

from matinee_training.data.tables.column_mapping import ColumnMapping, Field, map_columns
from matinee_training.data.tables.table import Table

BATCH_SIZE = 10_000


def read_polars(name: str, frame: pl.LazyFrame, fields: Sequence[Field]) -> Table:
    mapping = map_columns(frame.collect_schema().names(), fields)
    return Table(name, mapping, mapping.select_columns(frame).collect())


def read_pandas(name: str, frame: Any, fields: Sequence[Field]) -> Table:
    """Convert column by column, because `polars.from_pandas` needs PyArrow for strings."""
    if any(level and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    mapping = map_columns([str(column) for column in frame.columns], fields)
    columns = {key.name: _convert_column(frame.iloc[:, i]) for key, i in mapping.indices.items()}
    return Table(name, mapping, pl.DataFrame(columns).with_row_index("line", 1))


def read_batches(
    name: str,
    mapping: ColumnMapping,
    batches: Iterable[Sequence[Any]],
    make_getter: Callable[[int], Callable[[Any], Any]],
) -> Table:
    """Keep the mapped columns of each batch, in a type that can hold those of all batches."""
    frames = [pl.DataFrame(schema=dict.fromkeys(mapping.columns, pl.Null))]
    for rows in batches:
        cells = (_convert_values([*map(make_getter(i), rows)]) for i in mapping.indices.values())
        frames.append(pl.DataFrame(dict(zip(mapping.columns, cells, strict=True))))
    return Table(name, mapping, pl.concat(frames, how="vertical_relaxed").with_row_index("line", 1))


def _convert_column(column: Any) -> pl.Series:
    if column.dtype.kind == "M":
        return pl.Series(column.to_numpy("datetime64[us]"))
    if column.dtype.kind in "iufb" and not column.hasnans:
        return pl.Series(column.to_numpy())
    return _convert_values(column.astype(object).where(column.notna(), None).tolist())


def _convert_values(values: list[Any]) -> pl.Series:
    """A UUID becomes text, and a list's object, such as one of TMDB's genres, its `name`."""
    types = set(map(type, values))
    if list in types:
        lists = (cell if isinstance(cell, list) else [cell] for cell in values)
        names = ([x.get("name") if isinstance(x, dict) else x for x in cell] for cell in lists)
        return pl.Series([[str(x) for x in cell if x] for cell in names], dtype=pl.List(pl.String))
    if UUID in types:
        values = [value and str(value) for value in values]
    return pl.Series(values, strict=False)
