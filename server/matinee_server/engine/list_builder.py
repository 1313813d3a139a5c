"""Builds the lists of a batch of requests in bounded steps: plan, rank, explain and paginate.

Changes may be applied between steps. A plan is a snapshot, and movie indices never change, so
ranking continues unaffected. A list that a change has made invalid meanwhile is built again.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from matinee_server.domain.errors import RequestError
from matinee_server.domain.requests import ListRequest
from matinee_server.domain.results import RankedList, Reason
from matinee_server.domain.rows import Row
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.explanations import Explainer
from matinee_server.engine.list_types import OWN_ROWS, SHARED_ROWS
from matinee_server.engine.own_rows import list_progress
from matinee_server.engine.pagination import encode_page_token
from matinee_server.engine.pipeline import rank_movies
from matinee_server.engine.planning import Planner
from matinee_server.engine.reranking.reranker import RerankerFactory
from matinee_server.engine.scorer import Scorer
from matinee_server.engine.stages import Ranking, RankingPlan
from matinee_server.engine.steps import MAX_STEP_WORK, Steps

type ListResult = RankedList | RequestError


def get_distinct_key(request: ListRequest) -> Hashable:
    """Return the identity of the user among whose lists `distinct` allows no repeated movie."""
    # Anonymous requests are one anonymous user's if their histories match. Event times are ignored,
    # because an unset one is the moment of decoding, which differs between requests.
    return request.user_id or frozenset([(e.movie_id, e.rating) for e in request.history])


class ListBuilder:
    def __init__(
        self,
        catalog: Catalog,
        planner: Planner,
        rerankers: RerankerFactory,
        scorer: Scorer,
        explainer: Explainer,
    ) -> None:
        self._catalog, self._planner, self._rerankers = catalog, planner, rerankers
        self._scorer, self._explainer = scorer, explainer
        self.change_count = 0  # The owner increments it whenever it applies changes.

    def assign_anchors(self, requests: Sequence[ListRequest]) -> Steps[list[ListRequest]]:
        """Return `requests`, such that each anchor that the server selects is new for its user."""
        assigned, used_anchors = [*requests], defaultdict[Hashable, list[int]](list)
        indices = [i for i, r in enumerate(requests) if r.row is Row.BECAUSE_YOU_WATCHED]
        # The anchors that the caller has fixed come first, wherever they are in the batch.
        indices.sort(key=lambda i: not (requests[i].anchor_movie_id or requests[i].page_token))
        for index in indices:
            used = used_anchors[get_distinct_key(requests[index])]
            assigned[index] = requests[index]._replace(used_anchors=frozenset(used))
            if index != indices[-1]:
                with suppress(RequestError):  # Planning reports it.
                    if (anchor := self._planner.find_anchor(assigned[index])) is not None:
                        used.append(anchor)
                yield
        return assigned

    def build_similar_list(self, request: ListRequest) -> Steps[RankedList]:
        """Build a list in the order of similarity to the request's anchor."""
        plan = self._planner.create_plan(request)
        plan = self._rerankers.attach_reranker(plan, with_steering=False)
        ranking = (yield from rank_movies([plan], self._scorer))[0]
        unknown_ids = self._catalog.list_unknown_ids((), plan.eligibility.unknown_movie_ids)
        return RankedList(*ranking[:4], unknown_movie_ids=unknown_ids)

    def build_distinct_lists(self, requests: Sequence[ListRequest]) -> Steps[list[ListResult]]:
        """Build lists in rounds: round n has each user's nth request, less their earlier movies."""
        keys = [*map(get_distinct_key, requests)]
        rounds, request_counts = defaultdict(list), Counter[Hashable]()
        for index, key in enumerate(keys):
            rounds[request_counts[key]].append(index)
            request_counts[key] += 1
        results: dict[int, ListResult] = {}
        listed = defaultdict[Hashable, list[int]](list)
        for round_number, indices in rounds.items():
            if round_number:
                yield
            round_results = yield from self.build_lists(
                [requests[index] for index in indices], [listed[keys[index]] for index in indices]
            )
            for index, result in zip(indices, round_results, strict=True):
                results[index] = result
                if isinstance(result, RankedList):
                    listed[keys[index]] += result.movies
        return [results[index] for index in range(len(requests))]

    def build_lists(
        self, requests: Sequence[ListRequest], listed: Sequence[list[int]] | None = None
    ) -> Steps[list[ListResult]]:
        """Build a list for each request, without the movies of its entry in `listed`."""
        results: dict[int, ListResult] = {}
        while (start := len(results)) < len(requests):
            if start:
                yield
            change_count, work = self.change_count, 0
            plans: dict[int, RankingPlan] = {}
            for index in range(start, len(requests)):
                request = requests[index]
                try:
                    plan = self._planner.create_plan(request, listed[index] if listed else None)
                    plans[index] = plan = self._rerankers.attach_reranker(plan)
                    work += plan.depth + len(plan.eligibility.excluded) // 16
                except RequestError as error:
                    results[index] = error
                if request.history or request.filter or request.preview_rules:
                    work += _count_entries(request)
                if work >= MAX_STEP_WORK:
                    break
            rankings = yield from rank_movies([*plans.values()], self._scorer)
            for row, (index, plan) in enumerate(plans.items()):
                request, movies = plan.request, rankings[row].movies
                results[index] = ranked = self._create_list(plan, rankings[row])
                if plan.reason_mask is not None and movies:
                    ranked.reasons = yield from self._explain_movies(plan, movies)
                if change_count != self.change_count:
                    yield
                    if not self._is_still_valid(plan, movies):
                        own_listed = [listed[index]] if listed else None
                        (results[index],) = yield from self.build_lists([request], own_listed)
        return [results[index] for index in range(len(requests))]

    def _create_list(self, plan: RankingPlan, ranking: Ranking) -> RankedList:
        request, is_personal = plan.request, plan.user.is_personal
        movies, scores, ratings, stddevs, has_more, sources = ranking
        token, unknown_ids = "", plan.eligibility.unknown_movie_ids
        if has_more:
            added = movies if plan.anchor is None or request.page_token else [plan.anchor, *movies]
            token = encode_page_token(request, self._catalog.keys.take(added).tobytes())
        if request.history or unknown_ids:
            unknown_ids = self._catalog.list_unknown_ids(request.history, unknown_ids)
        ranked = RankedList(
            movies, scores, ratings, stddevs, None, is_personal, unknown_ids, token, sources
        )
        if row := request.row:
            ranked.anchor = plan.anchor
            ranked.personal = row in OWN_ROWS or (is_personal and row not in SHARED_ROWS)
            if row is Row.CONTINUE_WATCHING:
                ranked.progress = list_progress(plan.user, movies)
        return ranked

    def _explain_movies(self, plan: RankingPlan, movies: list[int]) -> Steps[list[list[Reason]]]:
        reasons = yield from self._explainer.explain_movies(plan, np.array(movies))
        if not (plan.request.row or plan.request.filter or plan.user.activity):
            return reasons
        # A listed movie may be in the history, and is no reason for itself.
        return [
            [reason for reason in own_reasons if reason.movie.movie_id != movie_id]
            for movie_id, own_reasons in zip(
                map(self._catalog.get_id, movies), reasons, strict=True
            )
        ]

    def _is_still_valid(self, plan: RankingPlan, movies: list[int]) -> bool:
        """Check that the current state gives the same kind of list, and allows all of `movies`."""
        try:
            current = self._planner.create_plan(plan.request)
        except RequestError:
            return False
        eligible_movies = current.eligibility.filter_movies(np.array(movies, np.int64))
        is_same_kind = (current.user.is_personal, current.anchor) == (
            plan.user.is_personal,
            plan.anchor,
        )
        return is_same_kind and len(eligible_movies) == len(movies)


def _count_entries(request: ListRequest) -> int:
    """Count the history events and filter values, each of which costs a lookup."""
    filters = [request.filter or (), *[rule.filter for rule in request.preview_rules]]
    fields = [field for movie_filter in filters for field in movie_filter]
    return len(request.history) + sum([len(f) for f in fields if isinstance(f, tuple)])
