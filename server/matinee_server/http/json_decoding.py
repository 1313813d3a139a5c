"""Parses requests in the JSON mapping of protobuf.

`json_format.Parse` does not fit: it reads `"filter": []` as an empty filter and `true` as a rating,
and its errors do not give the path of the field.
"""

import json
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from matinee_server.api.errors import Code, StatusError
from matinee_server.domain.errors import RequestError

# Converts a JSON value to an argument of a message's constructor.
type _Decoder = Callable[[Any], Any]

# An object becomes a tuple of pairs, which keeps a repeated key, and an array becomes a list.
_parse_json = json.JSONDecoder(object_pairs_hook=tuple).decode
_NUMBER = re.compile(r"-?\d{1,30}(\.\d*)?([eE][-+]?\d+)?|NaN|-?Infinity", re.ASCII)
_MAX_QUOTED_LENGTH = 64
_STRING_MESSAGES = {
    "google.protobuf.Timestamp": "an RFC 3339 time, such as 2027-01-31T20:00:00Z",
    "google.protobuf.FieldMask": "comma-separated field names in lowerCamelCase",
}


class _FieldError(Exception):
    """An invalid value. Each enclosing decoder prepends its part of `path`."""

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem, self.path = problem, path


def decode_json[Request: Message](request_type: type[Request], payload: bytes) -> Request:
    """Raises RequestError for an unknown or repeated field, or a value of the wrong type."""
    try:
        document = _parse_json(payload.decode())
    except (ValueError, RecursionError) as error:
        detail = f": {error}" if isinstance(error, json.JSONDecodeError) else ""
        raise StatusError(Code.INVALID_ARGUMENT, f"the request is not valid JSON{detail}") from None
    try:
        return request_type(**_decode_message(request_type.DESCRIPTOR, document))
    except _FieldError as error:
        if not error.path:
            raise StatusError(Code.INVALID_ARGUMENT, f"the request {error.problem}") from None
        raise RequestError(error.path.removeprefix("."), error.problem) from None


def _decode_message(descriptor: Any, pairs: Any) -> dict[str, Any]:
    if type(pairs) is not tuple:
        raise _FieldError("must be a JSON object")
    fields = _index_fields(descriptor)
    arguments: dict[str, Any] = {}
    names_by_slot: dict[str, str] = {}
    for key, value in pairs:
        if key not in fields:
            known_names = ", ".join(field.json_name for field in descriptor.fields) or "none"
            problem = f"is not a field of {descriptor.name}, which has: {known_names}"
            raise _FieldError(problem, f".{_quote_key(key)}")
        if value is None:
            continue
        name, slot, decode_value = fields[key]
        try:
            if slot in names_by_slot:
                other = names_by_slot[slot]
                raise _FieldError(
                    "is set twice" if other == name else f"cannot be set with {other}"
                )
            names_by_slot[slot], arguments[name] = name, decode_value(value)
        except _FieldError as error:
            raise _FieldError(error.problem, f".{name}{error.path}") from None
    return arguments


@cache
def _index_fields(descriptor: Descriptor) -> dict[str, tuple[str, str, _Decoder]]:
    """Map both spellings of each field to its name, that of its oneof or itself, and a decoder."""
    return {
        key: (field.name, (field.containing_oneof or field).name, _create_field_decoder(field))
        for field in descriptor.fields
        for key in (field.name, field.json_name)
    }


def _create_field_decoder(field: FieldDescriptor) -> _Decoder:
    if (entry := field.message_type) and entry.GetOptions().map_entry:
        return partial(_decode_map, _create_value_decoder(entry.fields_by_name["value"]))
    decode_value = _create_value_decoder(field)
    return partial(_decode_list, decode_value) if field.is_repeated else decode_value


def _create_value_decoder(field: FieldDescriptor) -> _Decoder:
    if message := field.message_type:
        is_string = message.full_name in _STRING_MESSAGES
        return partial(_decode_string_message if is_string else _decode_message, message)
    if field.enum_type:
        return partial(_decode_enum, field.enum_type)
    decoders: dict[int, _Decoder] = {
        field.TYPE_STRING: _decode_string,
        field.TYPE_BOOL: _decode_bool,
        field.TYPE_FLOAT: _decode_float,
        field.TYPE_DOUBLE: _decode_float,
        field.TYPE_INT32: partial(_decode_integer, 32),
        field.TYPE_INT64: partial(_decode_integer, 64),
    }
    return decoders[field.type]


def _decode_list(decode_item: _Decoder, items: Any) -> list[Any]:
    if type(items) is not list:
        raise _FieldError("must be a JSON array")
    decoded: list[Any] = []
    try:
        for item in items:
            decoded.append(decode_item(item))
    except _FieldError as error:
        raise _FieldError(error.problem, f"[{len(decoded)}]{error.path}") from None
    return decoded


def _decode_map(decode_value: _Decoder, pairs: Any) -> dict[str, Any]:
    if type(pairs) is not tuple:
        raise _FieldError("must be a JSON object")
    decoded = {}
    for key, value in pairs:
        try:
            if key in decoded:
                raise _FieldError("is set twice")
            decoded[_decode_string(key)] = decode_value(value)
        except _FieldError as error:
            raise _FieldError(error.problem, f"[{_quote_key(key)}]{error.path}") from None
    return decoded


def _decode_string_message(descriptor: Descriptor, value: Any) -> Message:
    try:
        return json_format.Parse(json.dumps(_decode_string(value)), GetMessageClass(descriptor)())
    except _FieldError, json_format.ParseError, ValueError, OverflowError:
        raise _FieldError(f"must be {_STRING_MESSAGES[descriptor.full_name]}") from None


def _decode_enum(descriptor: EnumDescriptor, value: Any) -> int:
    for known in descriptor.values:
        if value == known.name or (type(value) is int and value == known.number):
            return known.number
    raise _FieldError(f"must be one of {', '.join(known.name for known in descriptor.values)}")


def _decode_string(value: Any) -> str:
    if type(value) is not str:
        raise _FieldError("must be a JSON string")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise _FieldError("has an unpaired surrogate") from None
    return value


def _decode_bool(value: Any) -> bool:
    if type(value) is not bool:
        raise _FieldError("must be true or false")
    return value


def _decode_float(value: Any) -> float:
    if type(value) in (float, int) or (type(value) is str and _NUMBER.fullmatch(value)):
        return float(str(value))  # An integer beyond the range becomes infinite, as a float does.
    raise _FieldError("must be a number")


def _decode_integer(bit_count: int, value: Any) -> int:
    if type(value) is str and _NUMBER.fullmatch(value):
        value = int(value) if value.lstrip("-").isdigit() else float(value)
    is_integral = type(value) is int or (type(value) is float and value.is_integer())
    if not (is_integral and -(1 << bit_count - 1) <= value < 1 << bit_count - 1):
        raise _FieldError(f"must be a {bit_count}-bit integer")
    return int(value)


def _quote_key(key: str) -> str:
    return key[:_MAX_QUOTED_LENGTH].encode(errors="replace").decode()
