"""Validates request messages and converts them to domain types."""

from collections.abc import Sequence
from typing import Any

from matinee.v1 import recommender_pb2
from matinee_export.data.rating_scale import RatingScale
from matinee_server.api.catalog_codec import decode_filter, decode_rules
from matinee_server.api.feedback_codec import decode_events
from matinee_server.api.field_checks import check_ids, check_length, check_string
from matinee_server.domain.errors import RequestError
from matinee_server.domain.requests import DEFAULT_COUNT, ListRequest
from matinee_server.domain.rows import Row

MAX_COUNT = 1_000
MAX_BATCH_REQUESTS = 1_000
MAX_BATCH_RECOMMENDATIONS = 20_000
MAX_GROUP_USERS = 20
MAX_PREVIEW_RULES = 20

_DEFAULT_VALUES = tuple(ListRequest())
_FIELD_INDICES = {name: index for index, name in enumerate(ListRequest._fields)}


def decode_list_request(
    message: recommender_pb2.RecommendRequest, scale: RatingScale | None
) -> ListRequest:
    """Read only the fields that are set, so that a request pays for no other."""
    values: list[Any] = [*_DEFAULT_VALUES]
    for descriptor, value in message.ListFields():
        match name := descriptor.name:
            case "user_id" | "anchor_movie_id":
                check_string(value, name)
            case "count":
                name, value = "length", decode_count(value)
            case "history":
                value = decode_events(value, name, scale)
            case "filter":
                value = decode_filter(value)
            case "diversity" | "exploration" if not 0 <= value <= 1:
                raise RequestError(name, "must be from 0 to 1")
            case "row":
                if value not in Row:
                    raise RequestError(name, f"{value} is not a value of Row")
                value = Row(value)
            case "group_user_ids":
                check_length(value, name, MAX_GROUP_USERS)
                value = check_ids(value, name)
            case "preview_rules":
                check_length(value, name, MAX_PREVIEW_RULES)
                value = tuple(decode_rules(value, name))
            case "ignored_rules":
                value = check_ids(value, name)
            case "model_version":  # It selects the engine.
                continue
        values[_FIELD_INDICES[name]] = value
    return ListRequest._make(values)


def check_batch_size(requests: Sequence[recommender_pb2.RecommendRequest]) -> None:
    check_length(requests, "requests", MAX_BATCH_REQUESTS)
    counts = [request.count or DEFAULT_COUNT for request in requests]
    # A count that is out of range fails alone, and so adds nothing to the reply.
    if sum(count for count in counts if 0 < count <= MAX_COUNT) > MAX_BATCH_RECOMMENDATIONS:
        raise RequestError(
            "requests", f"may ask for at most {MAX_BATCH_RECOMMENDATIONS:,} recommendations in all"
        )


def decode_count(count: int) -> int:
    if not 0 <= count <= MAX_COUNT:
        raise RequestError("count", f"must be from 1 to {MAX_COUNT:,}")
    return count or DEFAULT_COUNT
