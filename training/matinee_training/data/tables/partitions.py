"""One table from part files, whose `key=value` directories are columns, as in Hive and Spark."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, takewhile
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from matinee_export.errors import InputError
from matinee_training.data.tables.archives import is_empty_file
from matinee_training.data.tables.column_mapping import Field
from matinee_training.data.tables.file_set import Parts
from matinee_training.data.tables.ids import normalize_ids
from matinee_training.data.tables.table import Table
from matinee_training.data.tables.urls import redact_url

_MAX_WARNING_COUNT = 20

type FileReader = Callable[[str, Path, Sequence[Field]], Table]


def read_parts(parts: Parts, fields: Sequence[Field], read_file: FileReader) -> Table:
    """Read the parts one at a time. Empty files, which Spark writes, are skipped."""
    paths = {redact_url(member): parts.fetch_file(member) for member in parts.members}
    paths = {member: path for member, path in paths.items() if not is_empty_file(path)} or paths
    tables = [_read_part(member, path, fields, read_file) for member, path in paths.items()]
    table = max(tables, key=lambda part: part.rows.width)  # JSON omits a column that is all null.
    if len(tables) == 1:
        return table
    if any(part.rows.schema != table.rows.schema for part in tables):
        tables = [normalize_ids(part) for part in tables]  # As text, 7 and 7.0 would differ.
    for part in tables:
        columns, expected = part.mapping.columns, table.mapping.columns
        has_new_names = not {*part.mapping.names} < {*table.mapping.names}
        if columns != expected and (has_new_names or not columns.items() < expected.items()):
            raise InputError(
                f"{part.name} has the columns {', '.join(columns.values())}, but {table.name} has "
                f"{', '.join(expected.values())}; all parts must have the same"
            )
    rows = pl.concat((part.rows for part in tables), how="diagonal_relaxed")
    # Lines are numbered on across the parts, so that a number identifies its file.
    offsets = accumulate((int(part.rows["line"][-1:].sum()) for part in tables[:-1]), initial=0)
    starts = list(zip(offsets, (part.name for part in tables), strict=True))
    lines = (part.rows["line"] + offset for part, (offset, _) in zip(tables, starts, strict=True))
    rows = rows.with_columns(pl.concat(lines))
    warnings = [warning for part in tables for warning in part.warnings][:_MAX_WARNING_COUNT]
    return replace(table, rows=rows, parts=starts, warnings=tuple(warnings))


def _read_part(member: str, path: Path, fields: Sequence[Field], read_file: FileReader) -> Table:
    """Read a file, and take the fields that it lacks from the names of its directories."""
    directories = takewhile(lambda name: "=" in name, member.split("/")[-2::-1])
    partitions = dict(name.split("=", 1) for name in reversed([*directories]))
    keys, name = list(partitions), "/".join([*map("=".join, partitions.items()), path.name])
    found = {field: matches[0] for field in fields if (matches := field.find_columns(keys))}
    optional = {
        key: replace(key, required=False, override=key.override and "none") for key in found
    }
    fields = [optional.get(field, field) for field in fields]
    if any(field.required for field in found):  # Without an id, the other positions have shifted.
        fields = [replace(field, default_index=None) for field in fields]
    table = read_file(name, path, fields)
    for field, index in found.items():
        if field.name not in table:
            value = unquote(partitions[keys[index]]).replace("__HIVE_DEFAULT_PARTITION__", "")
            names, indices = table.mapping.names, table.mapping.indices
            mapping = replace(
                table.mapping, names=[*names, keys[index]], indices=indices | {field: len(names)}
            )
            rows = table.rows.with_columns(pl.lit(value).alias(field.name))
            table = replace(table, rows=rows, mapping=mapping)
    return table
