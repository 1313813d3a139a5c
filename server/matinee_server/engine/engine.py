"""The facade over one model version and the changes since its training."""

import time
from collections.abc import Sequence

from matinee_export.data.activity import affects_history
from matinee_export.data.movie import Movie
from matinee_export.format import paths
from matinee_export.format.model_version import ModelVersion
from matinee_export.inference.ann_index import limit_faiss_threads
from matinee_server.domain.errors import NotFoundError, RequestError
from matinee_server.domain.events import Changes, Event
from matinee_server.domain.filters import Filter
from matinee_server.domain.requests import DEFAULT_COUNT, AsOf, DeviceChoice, ListRequest
from matinee_server.domain.results import (
    AudienceScores,
    PairPredictions,
    Predictions,
    RankedList,
    UserProfile,
)
from matinee_server.domain.rows import Row
from matinee_server.engine.audience import AudienceScorer
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import FilterResolver
from matinee_server.engine.explanations import Explainer
from matinee_server.engine.genre_affinity import compute_genre_affinities
from matinee_server.engine.list_builder import ListBuilder
from matinee_server.engine.live_counters import USERS_PER_STEP, LiveCounters
from matinee_server.engine.own_rows import list_dismissed_movies
from matinee_server.engine.planning import Planner
from matinee_server.engine.prediction import RatingPredictor
from matinee_server.engine.reranking.reranker import RerankerFactory
from matinee_server.engine.reranking.rules import RuleBook
from matinee_server.engine.retrieval.embedding import EmbeddingRetriever
from matinee_server.engine.score_scale import measure_score_scale
from matinee_server.engine.scorer import Scorer, create_scorer
from matinee_server.engine.search import search_titles
from matinee_server.engine.steps import Steps, run_steps
from matinee_server.engine.user_state import UserStates

_TIMING_BATCH_SIZE = 16


class Engine:
    """Serves recommendations, searches and predictions. It is not thread-safe."""

    def __init__(self, version: ModelVersion, device: DeviceChoice = "cpu") -> None:
        self.version = version
        checkpoint = version.manifest.training.store
        self.revision = checkpoint.revision if checkpoint else 0
        self.catalog = catalog = Catalog(version)
        self._users = users = UserStates(version, catalog)
        self._filters = FilterResolver(catalog)
        depth = EmbeddingRetriever(version, catalog).get_depth(DEFAULT_COUNT)
        timing_batch = (
            [users.get_state(version.user_ids[0])] * _TIMING_BATCH_SIZE,
            [version.popularity_order[:depth]] * _TIMING_BATCH_SIZE,
        )
        self._scorer = scorer = create_scorer(version, catalog.tables, device, timing_batch)
        self.device = scorer.session.device
        self._rules = RuleBook(catalog, self._filters)
        scale = measure_score_scale(version, users, scorer)
        self.counters: LiveCounters | None = None
        if version.manifest.counter_windows:
            self.counters = LiveCounters(version, catalog, users)

        def create_list_builder(scorer: Scorer) -> ListBuilder:
            planner = Planner(version, catalog, users, self._filters, scorer, self.counters)
            rerankers = RerankerFactory(version, catalog, users, scorer, scale, self._rules)
            return ListBuilder(
                catalog, planner, rerankers, scorer, Explainer(catalog, users, scorer)
            )

        lists = create_list_builder(scorer)
        self._lists: dict[AsOf, ListBuilder] = {"now": lists, "last-event": lists}
        self._sessions = [scorer.session]
        if paths.LIVE_SCORE_GRAPH in version.manifest.checksums:
            live = create_scorer(version, catalog.tables, self.device, timing_batch, self.counters)
            self._lists["now"] = create_list_builder(live)
            self._sessions.append(live.session)
        self._predictor = RatingPredictor(catalog, users, scorer)
        self._audience = AudienceScorer(version, catalog, users, scorer, scale)

    def apply_changes(self, changes: Changes, defer_counters: bool = False) -> None:
        """Apply new events, deletions and catalog changes. Safe between the steps of a batch.

        With `defer_counters`, a large backfill reaches the live counters only through
        `update_counters_in_steps`. The users' own histories are always current.
        """
        if changes.movies and self.counters:
            self.counters.prepare_upsert(movie.movie_id for movie in changes.movies)
        if changes.movies and self.catalog.upsert_movies(changes.movies):
            for session in self._sessions:
                session.bind_tables(self.catalog.tables)
            self._users.reload_tables()
        self.catalog.set_hidden(changes.hidden)
        if changes.movies or changes.hidden:
            self._clear_caches()
        if changes.rules:
            self._rules.update_rules(changes.rules)
        (self.counters or self._users).record_feedback(changes.events, changes.tombstones)
        while self.counters and self.counters.has_backlog and not defer_counters:
            self.counters.reduce_backlog()
        self._users.impressions.record_impressions(changes.impressions)
        # Impressions alone make no list that is being built wrong.
        if (
            changes.events
            or changes.tombstones
            or changes.movies
            or changes.hidden
            or changes.rules
        ):
            self._count_change()
        self.revision = max(self.revision, changes.revision)

    def update_counters_in_steps(self) -> Steps[None]:
        while self.counters and self.counters.has_backlog:
            self.counters.reduce_backlog(USERS_PER_STEP)
            yield

    def warm_up(self) -> None:
        """Load the index and run each graph, so that the first request does not pay for that."""
        user_id = self.version.user_ids[0]
        history = [Event(user_id, self.catalog.get_id(0), None, 0.0)]
        self.recommend([ListRequest(user_id), ListRequest(user_id, history=history), ListRequest()])

    def list_user_ids(self) -> list[str]:
        """Return the id of every user who has a history."""
        return self._users.list_user_ids()

    def recommend(
        self, requests: Sequence[ListRequest], distinct: bool = False, as_of: AsOf = "now"
    ) -> list[RankedList | RequestError]:
        """Return a list or an error for each request.

        With `distinct`, no movie is in two lists of one user: the earlier request gets it.
        `as_of="last-event"` ignores the live counters, if the version has any.
        """
        requests = run_steps(self.assign_anchors_in_steps(requests))
        return run_steps(self.recommend_in_steps(requests, distinct, as_of))

    def assign_anchors_in_steps(self, requests: Sequence[ListRequest]) -> Steps[list[ListRequest]]:
        """Prepare one caller's batch, so that a user's rows get different anchors."""
        self._prepare_lists()
        return self._lists["now"].assign_anchors(requests)

    def recommend_in_steps(
        self, requests: Sequence[ListRequest], distinct: bool = False, as_of: AsOf = "now"
    ) -> Steps[list[RankedList | RequestError]]:
        """Like `recommend`, without assigning anchors, and yielding between bounded steps.

        Between steps, the calling thread may call any method of the engine, or drop the generator.
        """
        self._prepare_lists()
        lists = self._lists[as_of]
        return lists.build_distinct_lists(requests) if distinct else lists.build_lists(requests)

    def find_similar_movies(
        self, movie_id: str, length: int, filter: Filter | None = None, user_id: str = ""
    ) -> RankedList:
        """Return the movies most similar to `movie_id`, except `user_id`'s watched and dismissed.

        The list is empty if the movie's similarity vector is zero.
        """
        return run_steps(self.find_similar_movies_in_steps(movie_id, length, filter, user_id))

    def find_similar_movies_in_steps(
        self, movie_id: str, length: int, filter: Filter | None, user_id: str
    ) -> Steps[RankedList]:
        self._prepare_lists()
        self._require_movie(movie_id)
        request = ListRequest(
            user_id, length, (), filter, row=Row.BECAUSE_YOU_WATCHED, anchor_movie_id=movie_id
        )
        return (yield from self._lists["last-event"].build_similar_list(request))

    def search_movies(
        self,
        query: str,
        length: int,
        filter: Filter | None = None,
        user_id: str = "",
        include_hidden: bool = False,
    ) -> list[Movie]:
        """Return the best matches of `query`, except those that `user_id` has dismissed."""
        self._prepare_lists()
        dismissed = list_dismissed_movies(self._users.get_state(user_id))
        eligibility = self._filters.resolve_search_filter(filter, dismissed, include_hidden)
        return [self.catalog[i] for i in search_titles(self.catalog, query, eligibility, length)]

    def score_audience(self, movie_id: str, user_ids: Sequence[str]) -> AudienceScores:
        """Score how much each user would want a movie, comparably across users."""
        return self._audience.score_users(self._require_movie(movie_id), user_ids)

    def predict_ratings(
        self, user_id: str, movie_ids: Sequence[str], history: Sequence[Event] = ()
    ) -> Predictions:
        """Predict one user's ratings of `movie_ids`. `history` applies to this call only."""
        return run_steps(self.predict_ratings_in_steps(user_id, movie_ids, history))

    def predict_ratings_in_steps(
        self, user_id: str, movie_ids: Sequence[str], history: Sequence[Event]
    ) -> Steps[Predictions]:
        return self._predictor.predict_ratings(user_id, movie_ids, history)

    def predict_pairs(self, user_ids: Sequence[str], movie_ids: Sequence[str]) -> PairPredictions:
        """Predict a rating for each pair `(user_ids[i], movie_ids[i])`."""
        return self._predictor.predict_pairs(user_ids, movie_ids)

    def get_user_profile(self, user_id: str) -> UserProfile:
        """Return a user's events and genre affinities."""
        events = self._users.get_events(user_id)
        return UserProfile(
            events, compute_genre_affinities([*filter(affects_history, events)], self.catalog)
        )

    def _require_movie(self, movie_id: str) -> int:
        if (movie := self.catalog.get_index(movie_id)) is None:
            raise NotFoundError("movie_id", f"there is no such movie: {movie_id!r}")
        return movie

    def _prepare_lists(self) -> None:
        limit_faiss_threads()
        if self.catalog.update_availability(time.time()):
            self._clear_caches()
            self._count_change()

    def _clear_caches(self) -> None:
        self._filters.clear_cache()
        self._rules.clear_cache()

    def _count_change(self) -> None:
        for lists in self._lists.values():
            lists.change_count += 1
