"""Serializes responses in the JSON mapping of protobuf, several times as fast as `json_format`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import orjson
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

# Converts a field's value to one that orjson serializes. None means that it already is one.
type _Encoder = Callable[[Any], Any] | None

_encoders: dict[FieldDescriptor, tuple[str, _Encoder]] = {}  # With the field's JSON name.


def encode_json(message: Message) -> bytes:
    return orjson.dumps(_encode_message(message), option=orjson.OPT_SERIALIZE_NUMPY)


def _encode_message(message: Message) -> dict[str, Any]:
    document = {}
    for field, value in message.ListFields():
        try:
            name, encode_value = _encoders[field]
        except KeyError:
            name, encode_value = _encoders[field] = field.json_name, _create_field_encoder(field)
        document[name] = encode_value(value) if encode_value else value
    return document


def _create_field_encoder(field: FieldDescriptor) -> _Encoder:
    if (entry := field.message_type) and entry.GetOptions().map_entry:
        encode_entry = _create_value_encoder(entry.fields_by_name["value"])
        return partial(_encode_map, encode_entry) if encode_entry else dict
    encode_value = _create_value_encoder(field)
    if not field.is_repeated:
        return encode_value
    return (lambda values: [*map(encode_value, values[:])]) if encode_value else _copy_list


def _create_value_encoder(field: FieldDescriptor) -> _Encoder:
    if message := field.message_type:
        is_well_known = message.file.package == "google.protobuf"
        return json_format.MessageToDict if is_well_known else _encode_message
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number, number)
    encoders: dict[int, _Encoder] = {
        field.TYPE_STRING: None,
        field.TYPE_BOOL: None,
        field.TYPE_INT32: None,
        field.TYPE_INT64: str,
        field.TYPE_FLOAT: _encode_float,
        field.TYPE_DOUBLE: _encode_double,
    }
    return encoders[field.type]


def _copy_list(values: Any) -> Any:
    return values[:]  # Iterating over a repeated field ends with an exception, which is slower.


def _encode_map(encode_value: Callable[[Any], Any], entries: Any) -> dict[str, Any]:
    return {key: encode_value(value) for key, value in entries.items()}


def _encode_float(value: float) -> Any:
    """As a float32, 4.2 is written as 4.2 instead of 4.199999809265137."""
    return np.float32(value) if math.isfinite(value) else _encode_double(value)


def _encode_double(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
