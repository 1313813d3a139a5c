"""In-process inference, with the server's version loader, A/B routing and engine."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from matinee.v1 import recommender_pb2
from matinee.v1.recommender_pb2 import RecommendRequest, RecommendResponse, SearchMoviesResponse
from matinee_export.data.activity import affects_history
from matinee_export.data.arrays import Array
from matinee_export.data.movie import Movie
from matinee_export.data.movie_validation import MAX_TITLE_BYTES
from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.api import decoding, encoding
from matinee_server.api.field_checks import check_string
from matinee_server.api.list_encoder import get_list_encoder
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Event
from matinee_server.domain.requests import AsOf, ListRequest
from matinee_server.domain.results import PairPredictions, RankedList
from matinee_server.engine.engine import Engine
from matinee_server.runtime.served_versions import ServedVersions, is_assigned_to_candidate
from matinee_workflows.inference.loaded_version import LoadedVersion

_USERS_PER_BATCH = 128


class Audience(NamedTuple):
    """Parallel columns, by descending score."""

    user_ids: list[str]
    scores: Array
    ratings: Array  # NaN for a model that predicts no rating.


class LoadedModel:
    """A repository's live and candidate versions. Not thread-safe.

    A version includes the feedback stored before it is loaded. The candidate is loaded lazily.
    """

    def __init__(self, repository: ModelRepository, store_url: str | None = None) -> None:
        self._repository, self._store_url = repository, store_url
        self._pointer = repository.read_pointer()
        live_name = self._pointer.live or repository.get_live_version()
        self.live = LoadedVersion(repository, live_name, store_url)
        self.manifest = self.live.manifest
        self._candidate: LoadedVersion | None = None

    def recommend(
        self,
        request: RecommendRequest | str,
        history_file: str | Path | None = None,
        say: Callable[[str], None] = lambda message: None,
        history_profile: str | None = None,
    ) -> RecommendResponse:
        """Answer a request, or a default request for a user id.

        `history_file` is a Letterboxd or IMDb export, or a list of titles. `say` receives a
        message for each of its rows that matches no movie. `history_profile` selects one profile
        of a file that has several.
        """
        message = RecommendRequest(user_id=request) if isinstance(request, str) else request
        decoded = decoding.decode_list_request(message, self.manifest.scale)
        engine = self._select_engine(decoded.user_id, message.model_version)
        if history_file:
            imported = self._import_history(history_file, history_profile, engine, say)
            decoded = decoded._replace(history=[*decoded.history, *imported])
        return _encode_list(engine, recommend_or_raise(engine, [decoded])[0], decoded)

    def recommend_for_users(
        self, user_ids: Sequence[str], request: RecommendRequest, as_of: AsOf = "now"
    ) -> list[tuple[list[Movie], RankedList]]:
        """Answer `request` for each user. Return each list's movies and scores, in user order."""
        template = decoding.decode_list_request(request, self.manifest.scale)
        results = {}
        for engine, rows in self._group_by_engine(user_ids, request.model_version).items():
            get_movie = cache(engine.catalog.__getitem__)
            for batch in batched(rows, _USERS_PER_BATCH, strict=False):
                requests = [template._replace(user_id=user_ids[row]) for row in batch]
                ranked_lists = recommend_or_raise(engine, requests, as_of)
                for row, ranked in zip(batch, ranked_lists, strict=True):
                    results[row] = [get_movie(index) for index in ranked.movies], ranked
        return [results[row] for row in range(len(user_ids))]

    def get_movie_id(self, user_id: str, movie_index: int, version: str = "") -> str:
        """Return the id of an index, such as an anchor, in a list of `recommend_for_users`."""
        return self._select_engine(user_id, version).catalog.get_id(movie_index)

    def predict_pairs(self, user_ids: Sequence[str], movie_ids: Sequence[str]) -> PairPredictions:
        """Predict each pair's rating. Unknown ratings and standard deviations are NaN."""
        ratings, stddevs = np.full((2, len(user_ids)), np.nan, np.float32)
        personal = np.zeros(len(user_ids), bool)
        for engine, rows in self._group_by_engine(user_ids, version="").items():
            part = engine.predict_pairs([user_ids[i] for i in rows], [movie_ids[i] for i in rows])
            ratings[rows], personal[rows] = part.ratings, part.personal
            stddevs[rows] = np.nan if part.stddevs is None else part.stddevs
        return PairPredictions(ratings, stddevs, personal)

    def rank_similar_movies(
        self, movie_id: str, request: RecommendRequest
    ) -> tuple[Engine, RankedList]:
        """Return a movie's nearest neighbors, using the count, filter and user of `request`."""
        decoded = decoding.decode_list_request(request, self.manifest.scale)
        engine = self._select_engine(decoded.user_id, request.model_version)
        return engine, engine.find_similar_movies(
            movie_id, decoded.length, decoded.filter, decoded.user_id
        )

    def find_similar_movies(self, movie_id: str, request: RecommendRequest) -> RecommendResponse:
        options = ListRequest(with_attributes=request.with_attributes)
        response = _encode_list(*self.rank_similar_movies(movie_id, request), options)
        response.ClearField("recommendation_id")  # The list is no row.
        return response

    def match_query(self, query: str, request: RecommendRequest) -> list[Movie]:
        """Search the live version's movies, using the count, filter and user of `request`."""
        decoded = decoding.decode_list_request(request, self.manifest.scale)
        check_string(query, "query", MAX_TITLE_BYTES)
        return self.live.engine.search_movies(
            query, decoded.length, decoded.filter, decoded.user_id
        )

    def search_movies(self, query: str, request: RecommendRequest) -> SearchMoviesResponse:
        movies = self.match_query(query, request)
        return encoding.encode_search_results(movies, self.live.engine.catalog, self.manifest.name)

    def find_audience(self, movie_id: str) -> Audience:
        """Rank the users who have not watched or dismissed a movie, by the live version."""
        engine = self.live.engine
        user_ids = engine.list_user_ids()
        scores, ratings = np.empty((2, len(user_ids)), np.float32)
        for start in range(0, max(1, len(user_ids)), _USERS_PER_BATCH):
            rows = slice(start, start + _USERS_PER_BATCH)
            scores[rows], ratings[rows] = engine.score_audience(movie_id, user_ids[rows])
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
        return Audience([user_ids[row] for row in order.tolist()], scores[order], ratings[order])

    def get_user_profile(self, user_id: str) -> recommender_pb2.GetUserProfileResponse:
        return encoding.encode_profile(self.live.engine.get_user_profile(user_id), self.manifest)

    def count_watched_movies(self, user_id: str) -> int:
        """Count a user's rated and finished movies, of which a profile holds only the latest."""
        return sum(map(affects_history, self.live.engine.get_user_profile(user_id).events))

    def list_user_ids(self) -> list[str]:
        """Return the live version's users, then those on trial that only the candidate has."""
        candidate = self.load_candidate()
        candidate_users = candidate.engine.list_user_ids() if candidate else []
        trial_users = filter(self._is_assigned_to_candidate, candidate_users)
        return list(dict.fromkeys([*self.live.engine.list_user_ids(), *trial_users]))

    def load_candidate(self) -> LoadedVersion | None:
        """Return the version on trial, if there is one. It is loaded only once."""
        if self._candidate is None and (name := self._pointer.candidate):
            self._candidate = LoadedVersion(self._repository, name, self._store_url)
        return self._candidate

    def check_output_path(self, path: Path) -> None:
        """Raise InputError if writing `path` would replace a file of the repository or store."""
        if self._repository.owns_path(path):
            raise InputError(f"cannot write {path}: it belongs to {self._repository}")
        if store_path := self.live.store_path:
            files = (Path(f"{store_path.resolve()}{suffix}") for suffix in ("", "-wal", "-shm"))
            if path.resolve() in files:
                raise InputError(f"cannot write {path}: it belongs to the feedback store")

    def _is_assigned_to_candidate(self, user_id: str) -> bool:
        name = self._pointer.candidate
        return name is not None and is_assigned_to_candidate(user_id, name, self._pointer.share)

    def _select_engine(self, user_id: str = "", version: str = "") -> Engine:
        is_requested = version == self._pointer.candidate
        needs_candidate = (
            is_requested if version else user_id and self._is_assigned_to_candidate(user_id)
        )
        candidate = self.load_candidate() if needs_candidate else None
        versions = ServedVersions(self.live, candidate, self._pointer.share)
        return versions.select_version(user_id, version).engine

    def _group_by_engine(self, user_ids: Sequence[str], version: str) -> dict[Engine, list[int]]:
        select_engine = cache(self._select_engine)
        rows_by_engine = defaultdict(list)
        for row, user_id in enumerate(user_ids):
            rows_by_engine[select_engine(user_id, version)].append(row)
        return rows_by_engine

    def _import_history(
        self, path: str | Path, profile: str | None, engine: Engine, say: Callable[[str], None]
    ) -> list[Event]:
        from matinee_training.data.history_import import read_history  # Needs Polars.

        movies = [engine.catalog[index] for index in range(len(engine.catalog))]
        history = read_history(path, movies, self.manifest.scale, profile)
        for warning in history.warnings:
            say(f"warning: {warning}")
        for row in history.skipped_rows:
            say(f"skipped: {row}")
        if not history.events:
            raise InputError(f"{path}: no row matches a movie in the model's catalog")
        say(f"Movies matched: {len(history.events):,}. Skipped: {len(history.skipped_rows):,}.")
        return [Event("", match.movie_id, match.rating, match.time) for match in history.events]


def open_model(models: str | Path, store: str | None = None) -> LoadedModel:
    """Load the model repository `models`. `store` is the URL of a non-default feedback store."""
    return LoadedModel(ModelRepository(models), store)


def recommend(
    models: str | Path,
    request: RecommendRequest | str,
    *,
    history_file: str | Path | None = None,
    history_profile: str | None = None,
    store: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> RecommendResponse:
    """Load `models` and call `LoadedModel.recommend`. For repeated calls, use `load_model`."""
    return open_model(models, store).recommend(request, history_file, say, history_profile)


def recommend_or_raise(
    engine: Engine, requests: Sequence[ListRequest], as_of: AsOf = "now"
) -> list[RankedList]:
    """Call `Engine.recommend`, and raise the first error that it returns."""
    ranked_lists = []
    for result in engine.recommend(requests, as_of=as_of):
        if isinstance(result, RequestError):
            raise result
        ranked_lists.append(result)
    return ranked_lists


def _encode_list(engine: Engine, ranked: RankedList, request: ListRequest) -> RecommendResponse:
    return RecommendResponse.FromString(get_list_encoder(engine).encode_response(ranked, request))
