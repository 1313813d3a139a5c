"""CatalogService: the RPCs that read and change the catalog and its rules."""

import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from google.protobuf.message import Message

from matinee.v1 import catalog_pb2 as pb
from matinee.v1 import types_pb2
from matinee_export.data.movie import EDITABLE_FIELDS, Movie, update_movie
from matinee_export.data.string_table import compute_id_key
from matinee_server.api import catalog_codec as codec
from matinee_server.api.field_checks import check_ids, check_length, check_string, prefix_field
from matinee_server.api.methods import MAX_REPLY_BYTES, Method, Reply, UnaryHandler, bind_methods
from matinee_server.api.write_support import WriteService
from matinee_server.domain.errors import NotFoundError, RequestError
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.catalog_listing import list_movies
from matinee_server.engine.movie_matching import match_movies
from matinee_server.runtime.request_queue import Deadline
from matinee_server.runtime.served_versions import ServedVersions

CATALOG_SERVICE = pb.DESCRIPTOR.services_by_name["CatalogService"]

_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_BYTES = MAX_REPLY_BYTES - 1024  # Leaves space for the page token.
_ENTRY_OVERHEAD_BYTES = 4  # Protobuf's tag and length.

type _FlaggedMovies = list[tuple[Movie, bool]]  # Each with whether it is hidden.


class CatalogService(WriteService):
    def list_methods(self) -> list[Method]:
        reads: dict[str, UnaryHandler] = {
            "GetMovies": self.get_movies,
            "ListMovies": self.list_movies,
            "MatchMovies": self.match_movies,
            "ListRules": self.list_rules,
        }
        writes: dict[str, UnaryHandler] = {
            "UpsertMovies": self.upsert_movies,
            "SetMoviesHidden": self.set_movies_hidden,
            "DeleteMovies": self.delete_movies,
            "UpsertRules": self.upsert_rules,
            "DeleteRules": self.delete_rules,
        }
        methods = bind_methods(CATALOG_SERVICE, reads | writes)
        return [method._replace(is_write=method.name in writes) for method in methods]

    def upsert_movies(self, request: pb.UpsertMoviesRequest, deadline: Deadline) -> Reply:
        mask = codec.decode_update_mask(request.update_mask)
        movies = codec.decode_movies(request.movies, mask or EDITABLE_FIELDS)
        movie_ids = [movie.movie_id for movie in movies]
        version, now = self._scheduler.versions.live.engine.version, time.time()
        indices = (
            index for index in map(version.movie_ids.get_index, movie_ids) if index is not None
        )
        trained = {movie.movie_id: movie for movie in map(version.get_movie, indices)}
        self._get_store(deadline).update_movies(
            movie_ids, lambda stored: _merge_movies(trained | stored, movies, mask, now)
        )
        return self._build_reply(pb.UpsertMoviesResponse())

    def set_movies_hidden(self, request: pb.SetMoviesHiddenRequest, deadline: Deadline) -> Reply:
        movie_ids = check_ids(request.movie_ids, "movie_ids")
        unknown_ids = self._resolve_unknown_ids(movie_ids, deadline)
        self._get_store(deadline).set_hidden(movie_ids, request.hidden)
        return self._build_reply(pb.SetMoviesHiddenResponse(unknown_movie_ids=unknown_ids))

    def delete_movies(self, request: pb.DeleteMoviesRequest, deadline: Deadline) -> Reply:
        movie_ids = check_ids(request.movie_ids, "movie_ids")
        unknown_ids = self._resolve_unknown_ids(movie_ids, deadline)
        # Unknown ids are deleted too, since another version may have them.
        self._get_store(deadline).delete_movies(movie_ids)
        return self._build_reply(pb.DeleteMoviesResponse(unknown_movie_ids=unknown_ids))

    def get_movies(self, request: pb.GetMoviesRequest, deadline: Deadline) -> Reply:
        check_length(request.movie_ids, "movie_ids", codec.MAX_MOVIES_PER_REPLY)
        movie_ids = check_ids(request.movie_ids, "movie_ids")

        def read_movies(versions: ServedVersions) -> tuple[_FlaggedMovies, list[str]]:
            catalog = versions.live.engine.catalog
            indices, unknown_ids = catalog.resolve_ids(movie_ids)
            return _read_movies(catalog, indices.tolist()), unknown_ids

        movies, unknown_ids = self._scheduler.run_function(read_movies, deadline)
        response = pb.GetMoviesResponse(
            movies=_encode_movies(movies), unknown_movie_ids=unknown_ids
        )
        if response.ByteSize() > MAX_REPLY_BYTES:
            raise RequestError("movie_ids", "the reply would be over 4 MiB: ask for fewer movies")
        return self._build_reply(response)

    def list_movies(self, request: pb.ListMoviesRequest, deadline: Deadline) -> Reply:
        if not 0 <= request.page_size <= codec.MAX_MOVIES_PER_REPLY:
            raise RequestError("page_size", f"must be from 0 to {codec.MAX_MOVIES_PER_REPLY:,}")
        first_key, length = (
            _decode_page_token(request.page_token),
            request.page_size or _DEFAULT_PAGE_SIZE,
        )

        def read_page(versions: ServedVersions) -> tuple[_FlaggedMovies, bool, int]:
            catalog = versions.live.engine.catalog
            page = list_movies(catalog, first_key, length, request.hidden_only)
            return _read_movies(catalog, page.movies), page.has_more, page.total_count

        movies, has_more, total_count = self._scheduler.run_function(read_page, deadline)
        messages = _take_page(_encode_movies(movies))
        response = pb.ListMoviesResponse(movies=messages, total_size=total_count)
        if has_more or len(messages) < len(movies):
            response.next_page_token = f"{compute_id_key(messages[-1].movie_id) + 1:016x}"
        return self._build_reply(response)

    def match_movies(self, request: pb.MatchMoviesRequest, deadline: Deadline) -> Reply:
        queries = codec.decode_title_queries(request.entries)
        matches = self._scheduler.run_steps(
            lambda versions: match_movies(versions.live.engine.catalog, queries), deadline
        )
        return self._build_reply(pb.MatchMoviesResponse(matches=map(codec.encode_match, matches)))

    def upsert_rules(self, request: pb.UpsertRulesRequest, deadline: Deadline) -> Reply:
        rules = codec.decode_rules(request.rules)
        self._get_store(deadline).upsert_rules(rules)
        return self._build_reply(pb.UpsertRulesResponse())

    def delete_rules(self, request: pb.DeleteRulesRequest, deadline: Deadline) -> Reply:
        names = check_ids(request.names, "names")
        self._get_store(deadline).delete_rules(names)
        return self._build_reply(pb.DeleteRulesResponse())

    def list_rules(self, request: pb.ListRulesRequest, deadline: Deadline) -> Reply:
        last_name = check_string(request.page_token, "page_token")
        if self._store is None:
            return self._build_reply(pb.ListRulesResponse())
        with self._get_store(deadline).open_snapshot() as snapshot:
            stored = snapshot.read_rules()
        rules = [rule for name in sorted(stored) if name > last_name and (rule := stored[name])]
        messages = _take_page(map(codec.encode_rule, rules))
        token = messages[-1].name if len(messages) < len(rules) else ""
        return self._build_reply(pb.ListRulesResponse(rules=messages, next_page_token=token))

    def _resolve_unknown_ids(self, movie_ids: Sequence[str], deadline: Deadline) -> list[str]:
        return self._scheduler.run_function(
            lambda versions: versions.live.engine.catalog.resolve_ids(dict.fromkeys(movie_ids))[1],
            deadline,
        )


def _merge_movies(
    current: Mapping[str, Movie], movies: Sequence[Movie], mask: Collection[str], now: float
) -> list[Movie]:
    """Return the rows to store for an upsert of `movies`, given the `current` ones by id."""
    merged = []
    for index, movie in enumerate(movies):
        previous = current.get(movie.movie_id)
        if mask and not (previous and previous.in_catalog):
            problem = "there is no such movie: add it without update_mask"
            raise NotFoundError(f"movies[{index}].movie_id", problem)
        updated = update_movie(previous, movie, mask or EDITABLE_FIELDS, now)
        try:  # One bound of a window must agree with the stored other.
            merged.append(codec.validate_movie(updated) if mask else updated)
        except RequestError as error:
            raise prefix_field(f"movies[{index}]", error) from None
    return merged


def _read_movies(catalog: Catalog, indices: list[int]) -> _FlaggedMovies:
    return [(catalog[index], bool(catalog.hidden[index])) for index in indices]


def _encode_movies(movies: _FlaggedMovies) -> Iterable[types_pb2.Movie]:
    return (codec.encode_movie(movie, is_hidden) for movie, is_hidden in movies)


def _decode_page_token(token: str) -> int:
    if not re.fullmatch("([0-9a-f]{16})?", token):
        raise RequestError("page_token", "is not a next_page_token of ListMovies")
    return int(token or "0", 16)


def _take_page[Entry: Message](messages: Iterable[Entry]) -> list[Entry]:
    """Return the leading messages that fit one reply."""
    page, byte_count = [], 0
    for message in messages:
        byte_count += message.ByteSize() + _ENTRY_OVERHEAD_BYTES
        if byte_count > _MAX_PAGE_BYTES:
            break
        page.append(message)
    return page
