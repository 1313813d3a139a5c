"""Builds the OpenAPI 3.1 document of the unary RPCs from their descriptors and comments."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from itertools import combinations
from typing import Any

import orjson
from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from matinee_server.api.api_keys import REQUIRED_SCOPES
from matinee_server.api.methods import Method
from matinee_server.http.proto_comments import read_comments
from matinee_server.http.responses import HTTP_STATUSES

type _Schema = dict[str, Any]

_DESCRIPTION = (
    "Each operation is a unary RPC of the Connect protocol, in the JSON mapping of protobuf. A "
    "response omits a field that has its default value. A request may also spell a field in "
    "snake_case, quote a number, or set a field to null. An unknown field is refused."
)
_STRING: _Schema = {"type": "string"}
_WELL_KNOWN_SCHEMAS = {
    "google.protobuf.Timestamp": _STRING | {"format": "date-time"},
    "google.protobuf.FieldMask": _STRING | {"examples": ["labels,availableUntil"]},
}
_SCALAR_SCHEMAS: dict[int, _Schema] = {
    FieldDescriptor.TYPE_STRING: _STRING,
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_INT32: {"type": "integer", "format": "int32"},
    FieldDescriptor.TYPE_INT64: _STRING | {"pattern": "^-?[0-9]+$"},
    FieldDescriptor.TYPE_FLOAT: {"type": "number", "format": "float"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number", "format": "double"},
}
_ERROR_DETAIL_SCHEMA = {
    "type": "object",
    "description": "A serialized matinee.v1.Error in base64. `debug.field` is the invalid field.",
    "properties": {
        "type": _STRING,
        "value": _STRING,
        "debug": {"type": "object", "properties": {"field": _STRING}},
    },
}
_ERROR_SCHEMA = {
    "type": "object",
    "required": ["code", "message"],
    "properties": {
        "code": _STRING | {"enum": [code.name.lower() for code in HTTP_STATUSES]},
        "message": _STRING,
        "details": {"type": "array", "items": _ERROR_DETAIL_SCHEMA},
    },
}
_TIMEOUT_PARAMETER = {
    "name": "Connect-Timeout-Ms",
    "in": "header",
    "description": "The call's timeout in milliseconds.",
    "schema": {"type": "integer", "minimum": 1, "maximum": 9_999_999_999},
}

_read_cached_comments = cache(read_comments)


def build_openapi_document(methods: Mapping[str, Method], needs_key: bool) -> bytes:
    """`methods` are by URL path."""
    schemas: dict[str, _Schema] = {"ConnectError": _ERROR_SCHEMA}
    services = {each.service: each.request_type.DESCRIPTOR.file for each in methods.values()}
    document = {
        "openapi": "3.1.0",
        "info": {"title": "Matinee", "version": version("matinee"), "description": _DESCRIPTION},
        "tags": [
            {"name": service.rpartition(".")[2], **_get_description(file, service)}
            for service, file in services.items()
        ],
        "paths": {
            path: {"post": _build_operation(method, schemas, needs_key)}
            for path, method in methods.items()
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }
    return orjson.dumps(document)


def _build_operation(method: Method, schemas: dict[str, _Schema], needs_key: bool) -> _Schema:
    request, response = method.request_type.DESCRIPTOR, method.response_type.DESCRIPTOR
    operation = {
        "operationId": method.name,
        "tags": [method.service.rpartition(".")[2]],
        **_get_description(request.file, f"{method.service}.{method.name}"),
        "parameters": [_TIMEOUT_PARAMETER],
        "requestBody": {"required": True, **_wrap_content(_reference_message(request, schemas))},
        "responses": {
            "200": {"description": "OK", **_wrap_content(_reference_message(response, schemas))},
            "default": {
                "description": "An error",
                **_wrap_content(_build_reference("ConnectError")),
            },
        },
    }
    if needs_key:
        scope = REQUIRED_SCOPES.get(method.name)
        operation["security"] = [{"apiKey": [scope]}] if scope else [{}, {"apiKey": []}]
    return operation


def _reference_message(message: Any, schemas: dict[str, _Schema]) -> _Schema:
    """Add the schema of `message`, and those that it uses, to `schemas`."""
    if message.full_name in _WELL_KNOWN_SCHEMAS:
        return _WELL_KNOWN_SCHEMAS[message.full_name]
    if message.name not in schemas:
        schema = schemas[message.name] = _get_description(message.file, message.full_name)
        properties = {
            field.json_name: _build_field_schema(field, schemas)
            | _get_description(message.file, field.full_name)
            for field in message.fields
        }
        schema |= {"type": "object", "properties": properties, "additionalProperties": False}
        if conflicts := _list_oneof_conflicts(message):
            schema["not"] = {"anyOf": conflicts}
    return _build_reference(message.name)


def _list_oneof_conflicts(message: Descriptor) -> list[_Schema]:
    return [
        {"required": [first.json_name, second.json_name]}
        for oneof in message.oneofs
        for first, second in combinations(oneof.fields, 2)
    ]


def _reference_enum(enum: EnumDescriptor, schemas: dict[str, _Schema]) -> _Schema:
    comments, names = _read_cached_comments(enum.file), [value.name for value in enum.values]
    entries = [f"- `{name}`: {comments[f'{enum.full_name}.{name}']}" for name in names]
    lines = [comments[enum.full_name], "", *(entry.removesuffix(": ") for entry in entries)]
    schemas[enum.name] = _STRING | {"enum": names, "description": "\n".join(lines)}
    return _build_reference(enum.name)


def _build_field_schema(field: FieldDescriptor, schemas: dict[str, _Schema]) -> _Schema:
    if (message := field.message_type) and message.GetOptions().map_entry:
        values = _build_field_schema(message.fields_by_name["value"], schemas)
        return {"type": "object", "additionalProperties": values}
    if message:
        schema = _reference_message(message, schemas)
    elif field.enum_type:
        schema = _reference_enum(field.enum_type, schemas)
    else:
        schema = _SCALAR_SCHEMAS[field.type]
    return {"type": "array", "items": schema} if field.is_repeated else schema


def _get_description(file: Any, full_name: str) -> _Schema:
    comment = _read_cached_comments(file).get(full_name)
    return {"description": comment} if comment else {}


def _build_reference(name: str) -> _Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _wrap_content(schema: _Schema) -> _Schema:
    return {"content": {"application/json": {"schema": schema}}}
