"""The ranking pipeline: retrieve candidates, score them, re-rank them and take the top.

Each stage processes a batch, because a NumPy or ONNX Runtime call costs more than the arithmetic
for one list.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from matinee_export.data.arrays import Array
from matinee_server.engine.scorer import ScoredCandidates, Scorer
from matinee_server.engine.stages import Ranking, RankingPlan
from matinee_server.engine.steps import Steps

_WIDENING_FACTOR = 8
_MAX_FULL_SORT_WIDTH = 256


def rank_movies(plans: Sequence[RankingPlan], scorer: Scorer) -> Steps[dict[int, Ranking]]:
    """Return the ranking of each plan, by its index in `plans`."""
    retrieved = _retrieve_candidates(plans)
    candidates, reranked_count = retrieved.copy(), 0
    for index, plan in enumerate(plans):
        if plan.reranker:
            candidates[index] = plan.reranker.add_candidates(plan, retrieved[index])
            reranked_count += 1
    batches = yield from scorer.score_candidates([plan.user for plan in plans], candidates)
    rankings: dict[int, Ranking] = {}
    for indices, scored in batches:
        batch_plans = [plans[index] for index in indices]
        if reranked_count < len(plans):
            for row, top in enumerate(_select_top(batch_plans, scored)):
                rankings[indices[row]] = top
        for row, plan in enumerate(batch_plans if reranked_count else ()):
            if plan.reranker:
                index, own = indices[row], scored.select_entries(row)
                count = len(retrieved[index])
                ranking = yield from plan.reranker.rerank_candidates(plan, own, count)
                if ranking is None:
                    yield
                    widened = plan._replace(depth=plan.depth * _WIDENING_FACTOR)
                    ranking = (yield from rank_movies([widened], scorer))[0]
                rankings[index] = ranking
    return rankings


def _retrieve_candidates(plans: Sequence[RankingPlan]) -> list[Array]:
    """Return each plan's candidates. Plans with the same search parameters share one call."""
    candidates: list[Any] = [None] * len(plans)
    groups = defaultdict(list)
    for index, plan in enumerate(plans):
        eligibility = plan.eligibility
        if eligibility.allowlist is None:
            groups[plan.retriever, eligibility.movies, plan.depth].append(index)
        else:
            candidates[index] = _list_allowed_movies(plan, eligibility.allowlist)
    for (retriever, eligible, depth), indices in groups.items():
        retrieved = retriever.retrieve_candidates([plans[i] for i in indices], eligible, depth)
        for row, index in enumerate(indices):
            candidates[index] = retrieved[row]
    return candidates


def _list_allowed_movies(plan: RankingPlan, allowlist: Array) -> Array:
    movies = plan.eligibility.movies.filter_movies(allowlist, plan.eligibility.excluded)
    if plan.reranker or len(movies) <= plan.depth:
        return movies
    scores = plan.retriever.compute_scores(plan.query, movies)  # If so, the model need not see all.
    return movies if scores is None else movies[_argsort_top(scores[None], plan.depth)[0]]


def _select_top(plans: list[RankingPlan], batch: ScoredCandidates) -> list[Ranking]:
    """Sort the whole batch at once."""
    batch = _apply_retriever_scores(plans, batch)
    width = batch.movies.shape[1]
    max_length = max([plan.request.length for plan in plans])
    top = _argsort_top(batch.scores, max_length)
    if len(plans) > 1:  # `take` indexes the flattened array.
        top = top + np.arange(len(plans))[:, None] * width
    columns = [repeat(None) if column is None else column.take(top).tolist() for column in batch]
    rankings = []
    for plan, *values in zip(plans, *columns, strict=False):
        length = plan.request.length
        if length < max_length:
            values = [column and column[:length] for column in values]
        values += width > length, None
        rankings.append(Ranking._make(values))
    return rankings


def _apply_retriever_scores(plans: list[RankingPlan], batch: ScoredCandidates) -> ScoredCandidates:
    """Replace the model's scores in the rows whose retriever defines the order."""
    scores = None
    for row, plan in enumerate(plans):
        if (row_scores := plan.retriever.compute_scores(plan.query, batch.movies[row])) is not None:
            scores = batch.scores.astype(float) if scores is None else scores
            scores[row] = row_scores
    return batch if scores is None else batch._replace(scores=scores)


def _argsort_top(scores: Array, count: int) -> Array:
    """Return the positions of each row's `count` highest scores, in descending order.

    Ties keep the order of retrieval, so that it does not depend on the length of a page.
    """
    if scores.shape[1] <= max(count, _MAX_FULL_SORT_WIDTH):
        return (-scores).argsort(kind="stable")[:, :count]
    tops = []
    for keys in -scores:
        top = np.flatnonzero(~(keys > np.partition(keys, count - 1)[count - 1]))
        tops.append(top[keys[top].argsort(kind="stable")[:count]])
    return np.array(tops)
