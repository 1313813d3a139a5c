"""Page tokens. Each holds the earlier pages' movie keys, so it survives feedback and retraining."""

import binascii
import json
from base64 import urlsafe_b64decode
from collections.abc import Sequence
from typing import NamedTuple

import xxhash

from matinee_server.domain.errors import RequestError
from matinee_server.domain.filters import Filter
from matinee_server.domain.requests import ListRequest
from matinee_server.domain.rows import Row

MAX_PAGINATED_MOVIES = 1000

_KEY_BYTES = _CHECKSUM_BYTES = 8
_URL_SAFE_ALPHABET = bytes.maketrans(b"+/", b"-_")


class PageToken(NamedTuple):
    anchor_keys: Sequence[int]  # One for ROW_BECAUSE_YOU_WATCHED, and otherwise none.
    movie_keys: Sequence[int]


def encode_page_token(request: ListRequest, page_keys: bytes) -> str:
    """Return the token of the page after `request`'s, or "" at `MAX_PAGINATED_MOVIES`.

    On the first page of a row that has an anchor, `page_keys` starts with the anchor's key.
    """
    keys = _decode_keys(request) + page_keys if request.page_token else page_keys
    if len(keys) >= _get_max_keys_bytes(request):
        return ""
    token = binascii.b2a_base64(_compute_checksum(request, keys) + keys, newline=False)
    return token.translate(_URL_SAFE_ALPHABET).decode()


def decode_page_token(request: ListRequest) -> PageToken:
    """Return the keys of the anchor and of the movies on earlier pages. Raises `RequestError`."""
    keys = memoryview(_decode_keys(request)).cast("Q")
    anchor_count = int(request.row is Row.BECAUSE_YOU_WATCHED)
    return PageToken(keys[:anchor_count], keys[anchor_count:])


def _get_max_keys_bytes(request: ListRequest) -> int:
    return (MAX_PAGINATED_MOVIES + (request.row is Row.BECAUSE_YOU_WATCHED)) * _KEY_BYTES


def _decode_keys(request: ListRequest) -> bytes:
    try:
        token = urlsafe_b64decode(request.page_token)
    except ValueError:
        token = b""
    checksum, keys = token[:_CHECKSUM_BYTES], token[_CHECKSUM_BYTES:]
    is_malformed = len(keys) % _KEY_BYTES or len(keys) >= _get_max_keys_bytes(request)
    if is_malformed or checksum != _compute_checksum(request, keys):
        raise RequestError("page_token", "was not issued for this user_id, group, row and filter")
    return keys


def _compute_checksum(request: ListRequest, keys: bytes) -> bytes:
    """Detects a truncated token, or another request's. It is not a signature."""
    serialized = _serialize_filter(request.filter) if request.filter else "{}"
    if request.row or request.group_user_ids:
        serialized += repr([request.row.value, *sorted(set(request.group_user_ids))])
    return xxhash.xxh3_64_digest((serialized + request.user_id).encode() + keys)


def _serialize_filter(movie_filter: Filter) -> str:
    """Uses literal keys and omits unset fields, so that tokens survive changes to `Filter`."""
    fields = {
        "genres": movie_filter.genres,
        "exclude_genres": movie_filter.exclude_genres,
        "labels": movie_filter.labels,
        "min_year": movie_filter.min_year,
        "max_year": movie_filter.max_year,
        "movie_ids": movie_filter.movie_ids,
        "exclude_movie_ids": movie_filter.exclude_movie_ids,
        "min_predicted_rating": movie_filter.min_predicted_rating,
        "any_labels": movie_filter.any_labels,
        "exclude_labels": movie_filter.exclude_labels,
        "tags": movie_filter.tags,
        "include_watched": movie_filter.include_watched or None,
    }
    return json.dumps({key: value for key, value in fields.items() if value not in (None, ())})
