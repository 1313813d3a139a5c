"""JSON Lines, or one JSON array of objects. A nested object's keys are columns such as `movie.id`.

pydantic_core's parser, which limits the depth to 200, defines the result. Polars' parser is faster,
but overflows the stack on deep nesting, and infers a column for every key at every depth. So it
gets an explicit schema, and only a file whose lines all have the shape of the first ones.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, chain, islice
from operator import methodcaller
from pathlib import Path
from typing import Any

import polars as pl
from pydantic_core import from_json

from matinee_export.errors import InputError
from matinee_training.data.tables.column_mapping import Field, MissingColumnError, map_columns
from matinee_training.data.tables.frames import BATCH_SIZE, read_batches
from matinee_training.data.tables.table import Table
from matinee_training.data.tables.text import open_text

_SAMPLE_SIZE = 200
_STRING = r'"(?:[^"\\]|\\.)*"'
_IGNORED_VALUE = rf'{_STRING}|[-+.0-9A-Za-z]+|[\[{{](?:[^"\[\]{{}}]|{_STRING})*[\]}}]'
_VALUE_BY_DTYPE: dict[object, str] = {
    pl.String: r'"(?:[^"\\]|\\[^u]|\\u[^dD])*"',  # Polars reads an unpaired surrogate as NUL.
    pl.Int64: r"-?[0-9]{1,18}",
    pl.Float64: r"-?[0-9]{1,15}(?:[.eE][-+0-9eE]+)?",  # A longer integer would lose digits.
    pl.Boolean: "true|false",
}


def read_json(name: str, path: Path, fields: Sequence[Field], is_array: bool) -> Table:
    def read_records(records: Iterable[dict[str, Any]], keys: list[str]) -> Table:
        batches = batched(records, BATCH_SIZE, strict=False)
        return read_batches(
            name, map_columns(keys, fields), batches, lambda i: methodcaller("get", keys[i])
        )

    sample = [] if is_array else list(islice(_parse_records(path, is_array), _SAMPLE_SIZE))
    if len(sample) == _SAMPLE_SIZE:
        with suppress(MissingColumnError, pl.exceptions.PolarsError):
            if table := _try_read_with_polars(path, read_records(sample, _list_keys(sample))):
                return table
    # Two passes, keys and then values, so that only mapped columns occupy memory.
    return read_records(_parse_records(path, is_array), _list_keys(_parse_records(path, is_array)))


def _try_read_with_polars(path: Path, sample: Table) -> Table | None:
    """Return None unless every line is a shallow object with the keys and types of `sample`."""
    schema = {key: sample.rows[field].dtype for field, key in sample.mapping.columns.items()}
    values = {key.partition(".")[0]: _IGNORED_VALUE for key in sample.mapping.names}
    values |= {key: _VALUE_BY_DTYPE.get(dtype.base_type(), "null") for key, dtype in schema.items()}
    members = "|".join(
        rf"{pl.escape_regex(json.dumps(key))} *: *(?:null|{value})" for key, value in values.items()
    )
    is_regular = pl.first().str.contains(rf"^ *\{{(?: *(?:{members}) *,?)*\}}\s*$|^$").all()
    if (
        "." in "".join(schema)
        or not pl.scan_lines(path, glob=False).select(is_regular).collect(engine="streaming").item()
    ):
        return None
    with path.open("rb") as file:
        rows = pl.read_ndjson(file, schema=schema).select(**sample.mapping.columns)
    return Table(sample.name, sample.mapping, rows.with_row_index("line", 1))


def _list_keys(records: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(records)))


def _parse_records(path: Path, is_array: bool) -> Iterator[dict[str, Any]]:
    with open_text(path) as file:
        for number, text in enumerate([file.read()] if is_array else file, 1):
            try:
                records = from_json(text) if is_array else [from_json(text)] if text.strip() else []
            except ValueError as error:
                cause = str(error).replace("recursion limit exceeded", "nested over 200 levels")
                if is_array:
                    raise InputError(f"it is not JSON: {cause}") from None
                raise InputError(f"line {number} is not JSON: {cause.split(' at ')[0]}") from None
            yield from map(_flatten_record, records)


def _flatten_record(record: object) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise InputError("JSON must contain one object per row")
    if dict in map(type, record.values()):
        for key in [key for key, value in record.items() if isinstance(value, dict)]:
            record |= {f"{key}.{k}": value for k, value in _flatten_record(record.pop(key)).items()}
    return record
