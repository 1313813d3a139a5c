"""Resolves a request into a `RankingPlan`: its user state, retriever and eligible movies."""

import time
from typing import Any

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.format.model_version import ModelVersion
from matinee_server.domain.errors import NotFoundError, RequestError
from matinee_server.domain.requests import ListRequest
from matinee_server.domain.rows import Row
from matinee_server.engine import own_rows
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import FilterResolver
from matinee_server.engine.list_types import (
    OWN_ROWS,
    create_row_retrievers,
    find_unsupported_rows,
)
from matinee_server.engine.live_counters import LiveCounters
from matinee_server.engine.pagination import decode_page_token
from matinee_server.engine.retrieval.row_orders import OwnMoviesRetriever
from matinee_server.engine.retrieval.top_picks import create_top_pick_retrievers
from matinee_server.engine.scorer import Scorer
from matinee_server.engine.stages import RankingPlan
from matinee_server.engine.user_state import UserState, UserStates

_NO_MOVIES = np.empty(0, np.int64)
_WATCHED_ROWS = frozenset([Row.CONTINUE_WATCHING, Row.WATCH_AGAIN])


class Planner:
    def __init__(
        self,
        version: ModelVersion,
        catalog: Catalog,
        users: UserStates,
        filters: FilterResolver,
        scorer: Scorer,
        counters: LiveCounters | None,
    ) -> None:
        self._catalog, self._users, self._filters, self._scorer = catalog, users, filters, scorer
        self._personal, self._popular = create_top_pick_retrievers(
            version, catalog, scorer.counters
        )
        self._row_retrievers = create_row_retrievers(version, catalog, counters)
        self._unsupported_rows = find_unsupported_rows(version.manifest)

    def create_plan(self, request: ListRequest, listed: list[int] | None = None) -> RankingPlan:
        """Plan one list, without the movies `listed` in other rows. Raises `RequestError`."""
        user = self._users.get_state(request.user_id, request.history)
        excluded = _list_excluded_movies(request, user)
        if listed:
            excluded = np.concatenate([excluded, listed])
        eligibility = self._filters.resolve_filter(request.filter, excluded)
        if eligibility.min_rating is not None:
            self._scorer.require_ratings("filter.min_predicted_rating")
        retriever = self._personal if user.is_personal else self._popular
        reason_mask = None
        if request.explain and user.is_personal:
            reason_mask = self._filters.resolve_reason_mask(request.filter)
        depth = retriever.get_depth(request.length)
        plan = RankingPlan(request, user, user.query, eligibility, retriever, depth, reason_mask)
        if request.group_user_ids:
            plan = self._apply_group(plan)
        if request.page_token:
            earlier_movies = self._catalog.resolve_keys(decode_page_token(request).movie_keys)
            plan = self._exclude_movies(plan, earlier_movies, earlier_movies=earlier_movies)
        if request.anchor_movie_id and request.row is not Row.BECAUSE_YOU_WATCHED:
            raise RequestError("anchor_movie_id", "requires the row ROW_BECAUSE_YOU_WATCHED")
        return self._apply_row(plan) if request.row else plan

    def find_anchor(self, request: ListRequest, user: UserState | None = None) -> int | None:
        """Return the anchor of a ROW_BECAUSE_YOU_WATCHED request. Raises `RequestError`."""
        anchor = None
        if movie_id := request.anchor_movie_id:
            anchor = self._catalog.get_index(movie_id)
            if anchor is None:
                raise NotFoundError("anchor_movie_id", f"there is no such movie: {movie_id!r}")
        if request.page_token:
            issued = self._catalog.resolve_keys(decode_page_token(request).anchor_keys).tolist()
            if anchor is not None and anchor not in issued:
                raise RequestError("page_token", "was not issued for this anchor_movie_id")
            return issued[0] if issued else None
        if anchor is not None:
            return anchor
        user = user or self._users.get_state(request.user_id, request.history)
        allowed = self._filters.resolve_reason_mask(request.filter)
        return own_rows.select_anchor(user, self._catalog, allowed, request.used_anchors)

    def _apply_row(self, plan: RankingPlan) -> RankingPlan:
        request, row = plan.request, plan.request.row
        if row in self._unsupported_rows:
            raise RequestError("row", self._unsupported_rows[row])
        if row in OWN_ROWS:
            return self._apply_own_row(plan)
        if row is Row.NEW:
            newest = self._catalog[int(self._catalog.by_newness[0])]
            if not (newest.year or newest.added_time or newest.available_from):
                raise RequestError("row", "ROW_NEW needs movies with a year or a time of addition")
        retriever = self._row_retrievers[row]
        plan = plan._replace(retriever=retriever, depth=retriever.get_depth(request.length))
        if row is not Row.BECAUSE_YOU_WATCHED:
            return plan
        user = None if request.group_user_ids else plan.user  # A group's may be another member.
        if (anchor := self.find_anchor(request, user)) is not None:
            query = self._catalog.similarity_vectors[anchor]
            plan = self._exclude_movies(plan, np.array([anchor]), query=query, anchor=anchor)
            if query.any():  # Otherwise every similarity is 0, and the order arbitrary.
                return plan
        eligibility = plan.eligibility._replace(allowlist=_NO_MOVIES)
        return plan._replace(eligibility=eligibility, query=self._catalog.similarity_vectors[0])

    def _apply_own_row(self, plan: RankingPlan) -> RankingPlan:
        request = plan.request
        if request.group_user_ids:
            raise RequestError("group_user_ids", f"cannot be set for ROW_{request.row.name}")
        movies, scores = own_rows.list_own_movies(
            request.row, plan.user, self._catalog, time.time()
        )
        eligibility = self._filters.restrict_to_movies(plan.eligibility, request.filter, movies)
        if scores is None:
            return plan._replace(eligibility=eligibility)
        retriever = OwnMoviesRetriever(movies, scores)
        depth = retriever.get_depth(request.length)
        return plan._replace(eligibility=eligibility, retriever=retriever, depth=depth)

    def _apply_group(self, plan: RankingPlan) -> RankingPlan:
        request = plan.request
        member_ids = sorted(set(request.group_user_ids) - {request.user_id})
        users = [plan.user, *map(self._users.get_state, member_ids)]
        excluded = np.concatenate([_list_excluded_movies(request, user) for user in users])
        if not (users := [user for user in users if user.is_personal]):
            return self._exclude_movies(plan, excluded)
        return self._exclude_movies(
            plan,
            excluded,
            user=users[0],
            members=users[1:],
            query=np.mean([user.query for user in users], axis=0),
            retriever=self._personal,
            depth=self._personal.get_depth(request.length),
        )

    def _exclude_movies(self, plan: RankingPlan, movies: Array, **fields: Any) -> RankingPlan:
        """Return `plan` with `movies` excluded, and with `fields` replaced."""
        eligibility = self._filters.exclude_movies(plan.eligibility, movies)
        return plan._replace(eligibility=eligibility, **fields)


def _list_excluded_movies(request: ListRequest, user: UserState) -> Array:
    if request.row in _WATCHED_ROWS or (request.filter and request.filter.include_watched):
        return own_rows.list_dismissed_movies(user)
    return user.excluded
