"""Serializes ranked lists as protobuf, at a fraction of the cost of building messages.

Concatenated protobuf messages merge, so each movie's constant fields are serialized once, and only
its scores are packed for each reply.
"""

import struct
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import repeat
from operator import add
from weakref import WeakKeyDictionary

from matinee.v1.recommender_pb2 import RecommendResponse
from matinee.v1.types_pb2 import BASIS_PERSONAL, BASIS_POPULAR, Basis, Recommendation
from matinee_server.api.catalog_codec import encode_movie
from matinee_server.domain.recommendation_ids import create_recommendation_id
from matinee_server.domain.requests import ListRequest
from matinee_server.domain.results import MODEL_SOURCE, RankedList, Reason
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.engine import Engine

_MAX_CACHED_MOVIES = 20_000
_MAX_CACHED_ATTRIBUTES = 4096

_FIXED_32, _LENGTH_DELIMITED = 5, 2  # Protobuf wire types.
_SCORE_TAGS = repeat(Recommendation.SCORE_FIELD_NUMBER << 3 | _FIXED_32)
_RATING_TAGS = repeat(Recommendation.PREDICTED_RATING_FIELD_NUMBER << 3 | _FIXED_32)
_STDDEV_TAGS = repeat(Recommendation.RATING_STDDEV_FIELD_NUMBER << 3 | _FIXED_32)
_PROGRESS_TAGS = repeat(Recommendation.PROGRESS_FIELD_NUMBER << 3 | _FIXED_32)
_PACK_BY_FLOAT_COUNT = {count: struct.Struct("<" + "Bf" * count).pack for count in (1, 2, 3, 4)}

_encoders: WeakKeyDictionary[Engine, ListEncoder] = WeakKeyDictionary()


def get_list_encoder(engine: Engine) -> ListEncoder:
    """Return the encoder of `engine`, which lives as long as the engine does."""
    if (encoder := _encoders.get(engine)) is None:
        encoder = _encoders[engine] = ListEncoder(engine.catalog, engine.version.manifest.name)
    return encoder


def encode_basis(is_personal: bool) -> Basis.ValueType:
    return BASIS_PERSONAL if is_personal else BASIS_POPULAR


def encode_field(field_number: int, content: bytes) -> bytes:
    """Encode a string or a serialized message as a field of the message that contains it."""
    return _encode_field_header(field_number, len(content)) + content


class ListEncoder:
    """Encodes the lists of one engine, on that engine's thread."""

    def __init__(self, catalog: Catalog, version: str) -> None:
        self._catalog, self._version = catalog, version
        self._upsert_count = catalog.upsert_count
        self._get_movie_fields = lru_cache(_MAX_CACHED_MOVIES)(partial(_serialize_movie, catalog))
        self._get_prefix = lru_cache(_MAX_CACHED_MOVIES)(
            partial(_encode_prefix, self._get_movie_fields)
        )
        self._get_attributes = lru_cache(_MAX_CACHED_ATTRIBUTES)(
            partial(_serialize_attributes, catalog)
        )
        self._suffixes = {
            is_personal: RecommendResponse(
                basis=encode_basis(is_personal), model_version=version
            ).SerializeToString()
            for is_personal in (False, True)
        }

    def encode_response(self, ranked_list: RankedList, request: ListRequest) -> bytes:
        """Return a serialized RecommendResponse."""
        recommendation_id = create_recommendation_id(self._version, request.row).encode()
        reply = (
            self.encode_recommendations(ranked_list, request.with_attributes)
            + self._suffixes[ranked_list.personal]
            + encode_field(RecommendResponse.RECOMMENDATION_ID_FIELD_NUMBER, recommendation_id)
        )
        if ranked_list.anchor is not None:
            movie = self._catalog[ranked_list.anchor]
            anchor = encode_movie(
                movie if request.with_attributes else movie._replace(attributes=())
            )
            reply += RecommendResponse(anchor_movie=anchor).SerializeToString()
        if token := ranked_list.next_page_token:
            reply += encode_field(RecommendResponse.NEXT_PAGE_TOKEN_FIELD_NUMBER, token.encode())
        if unknown_ids := ranked_list.unknown_movie_ids:
            reply += RecommendResponse(unknown_movie_ids=unknown_ids).SerializeToString()
        return reply

    def encode_recommendations(self, ranked_list: RankedList, with_attributes: bool) -> bytes:
        """Return the `recommendations` field, which is field 1 of every response that has it."""
        if self._upsert_count != self._catalog.upsert_count:
            self._upsert_count = self._catalog.upsert_count
            self._get_movie_fields.cache_clear()
            self._get_prefix.cache_clear()
            self._get_attributes.cache_clear()
        user_fields = _encode_user_fields(ranked_list)
        if with_attributes:
            attributes = map(self._get_attributes, ranked_list.movies)
            user_fields = [*map(add, user_fields, attributes, strict=True)]
        prefixes = map(self._get_prefix, ranked_list.movies, map(len, user_fields), strict=False)
        return b"".join(map(add, prefixes, user_fields, strict=False))


def _serialize_movie(catalog: Catalog, movie_index: int) -> bytes:
    """A later `source` in the same message replaces this one."""
    movie = catalog[movie_index]
    return Recommendation(
        movie_id=movie.movie_id,
        title=movie.title,
        year=movie.year,
        genres=movie.genres,
        source=MODEL_SOURCE,
    ).SerializeToString()


def _serialize_attributes(catalog: Catalog, movie_index: int) -> bytes:
    return Recommendation(attributes=dict(catalog[movie_index].attributes)).SerializeToString()


def _serialize_reasons(reasons: Iterable[Reason]) -> bytes:
    message = Recommendation()
    for movie, contribution in reasons:
        message.reasons.add(movie_id=movie.movie_id, title=movie.title, contribution=contribution)
    return message.SerializeToString()


def _encode_prefix(
    get_movie_fields: Callable[[int], bytes], movie_index: int, user_fields_size: int
) -> bytes:
    """Encode a recommendation's header and constant fields, which its user fields follow."""
    movie_fields = get_movie_fields(movie_index)
    size = len(movie_fields) + user_fields_size
    return _encode_field_header(RecommendResponse.RECOMMENDATIONS_FIELD_NUMBER, size) + movie_fields


def _encode_user_fields(ranked_list: RankedList) -> list[bytes]:
    """Encode the fields of each recommendation that depend on the user."""
    columns: tuple[Iterable[float], ...] = _SCORE_TAGS, ranked_list.scores
    if ranked_list.ratings is not None:
        columns += _RATING_TAGS, ranked_list.ratings
    if ranked_list.rating_stddevs is not None:
        columns += _STDDEV_TAGS, ranked_list.rating_stddevs
    if ranked_list.progress is not None:
        columns += _PROGRESS_TAGS, ranked_list.progress
    encoded = [*map(_PACK_BY_FLOAT_COUNT[len(columns) // 2], *columns, strict=False)]
    for position, reasons in enumerate(ranked_list.reasons or ()):
        encoded[position] += _serialize_reasons(reasons)
    if ranked_list.sources:
        for position, source in ranked_list.sources.items():
            encoded[position] += encode_field(Recommendation.SOURCE_FIELD_NUMBER, source.encode())
    return encoded


@lru_cache(maxsize=4096)
def _encode_field_header(field_number: int, size: int) -> bytes:
    header = bytearray([field_number << 3 | _LENGTH_DELIMITED])  # One byte, for numbers up to 15.
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    header.append(size)
    return bytes(header)
