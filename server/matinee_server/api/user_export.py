"""Encodes the pages of ExportUser, and their tokens."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from contextlib import suppress

import xxhash

from matinee.v1 import feedback_pb2
from matinee_export.data.rating_scale import RatingScale
from matinee_server.api.feedback_codec import fill_feedback, fill_timestamp
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Event, Impression
from matinee_server.store.user_export import ExportCursor

DEFAULT_PAGE_SIZE = 1000
_MAX_PAGE_BYTES = 3 << 20  # With one more entry and the framing, a page still fits 4 MiB.
_CHECKSUM_BYTES = 8


def encode_export_page(
    rows: Iterable[tuple[Event | Impression, ExportCursor]],
    user_id: str,
    page_size: int,
    scale: RatingScale | None,
) -> feedback_pb2.ExportUserResponse:
    response = feedback_pb2.ExportUserResponse()
    page_bytes, last_cursor = 0, ExportCursor()
    for entry_count, (row, cursor) in enumerate(rows):
        if entry_count == page_size or page_bytes > _MAX_PAGE_BYTES:
            response.next_page_token = _encode_cursor(last_cursor, user_id)
            break
        if isinstance(row, Event):
            fill_feedback(feedback := response.feedback.add(), row, scale)
            page_bytes += feedback.ByteSize()
        else:
            impression = response.impressions.add(
                recommendation_id=row.recommendation_id, movie_ids=row.movie_ids
            )
            fill_timestamp(impression.event_time, row.time)
            page_bytes += impression.ByteSize()
        last_cursor = cursor
    return response


def decode_cursor(page_token: str, user_id: str) -> ExportCursor:
    if not page_token:
        return ExportCursor()
    with suppress(ValueError, RecursionError):
        match json.loads(urlsafe_b64decode(page_token)[_CHECKSUM_BYTES:]):
            case [str(movie_id), int(slot), int(number)] if "\0" not in movie_id:
                cursor = ExportCursor(movie_id, slot, number)
                is_in_range = 0 <= slot < 1 << 15 and 0 <= number < 1 << 63
                if is_in_range and _encode_cursor(cursor, user_id) == page_token:
                    return cursor
    raise RequestError("page_token", "was not issued for this user_id")


def _encode_cursor(cursor: ExportCursor, user_id: str) -> str:
    payload = json.dumps(cursor, ensure_ascii=False).encode()
    return urlsafe_b64encode(xxhash.xxh3_64_digest(user_id.encode() + payload) + payload).decode()
