"""Decides which lists need re-ranking, and applies its stages to one list's candidates."""

import time
from dataclasses import dataclass
from math import ceil

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.format.model_version import ModelVersion
from matinee_server.domain.rows import Row
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import Eligibility
from matinee_server.engine.list_types import PRIOR_WEIGHTS
from matinee_server.engine.reranking.exploration import Explorer
from matinee_server.engine.reranking.layout import BLOCK_LENGTH, assign_pins, fill_positions
from matinee_server.engine.reranking.mmr import select_diverse
from matinee_server.engine.reranking.rules import RuleBook, RuleEffects, match_subset
from matinee_server.engine.score_scale import ScoreScale
from matinee_server.engine.scorer import ScoredCandidates, Scorer
from matinee_server.engine.stages import Ranking, RankingPlan
from matinee_server.engine.steps import Steps
from matinee_server.engine.user_state import UserStates

# The candidates that compete for a block of positions. More give the user's taste, or diversity,
# more say, and cost more scores.
_PRIOR_WINDOW_LENGTH, _DIVERSITY_WINDOW_LENGTH = 30, 50
_MAX_DIVERSITY_MEMORY = 100  # The preceding movies that a position should differ from.
_GROUP_EXTRA_DEPTH = 50  # What suits everyone is seldom the nearest to their mean.
_GROUP_DISLIKE_LOG_ODDS = -7.0

_FREE_IMPRESSIONS = 2.0  # A movie sinks only once it is ignored more often than this.
_LOG_ODDS_PER_IMPRESSION = -0.5
_MAX_IGNORED_CANDIDATES = 128  # The least ignored; the others are listed only if no movie is left.
_UNSINKABLE_ROWS = frozenset([Row.CONTINUE_WATCHING, Row.SAVED])  # The user has chosen these.

_MAX_LOG_ODDS = 60.0  # Keeps a multiplied score within float32.
_NO_MOVIES = np.empty(0, np.int64)


class RerankerFactory:
    def __init__(
        self,
        version: ModelVersion,
        catalog: Catalog,
        users: UserStates,
        scorer: Scorer,
        scale: ScoreScale,
        rules: RuleBook,
    ) -> None:
        self.catalog, self.scorer, self.scale = catalog, scorer, scale
        self._users, self._rules = users, rules
        self.explorer = Explorer(catalog, version.watch_counts, users.get_impression_counts)
        # Added to a count of likes, so that a movie without any can be boosted or buried.
        self.half_like = 0.5 / version.manifest.user_count
        rating_scale = version.manifest.scale
        self.neutral_rating = rating_scale.to_rating(0.5) if rating_scale else -np.inf

    def attach_reranker(self, plan: RankingPlan, with_steering: bool = True) -> RankingPlan:
        """Return `plan`, with a re-ranker and a greater depth if it needs them.

        Without `with_steering`, the list keeps its retriever's order: only `min_rating` applies.
        """
        request, eligibility = plan.request, plan.eligibility
        effects = ignored = None
        prior_weight = 0.0
        if with_steering:
            effects = self._rules.resolve_effects(request, eligibility.movies)
            ignored = self._find_ignored_movies(plan)
            prior_weight = PRIOR_WEIGHTS.get(request.row, 0.0)
        is_adjusted = effects or ignored or prior_weight or request.group_user_ids
        is_arranged = request.diversity or request.exploration
        if not (is_adjusted or is_arranged or eligibility.min_rating is not None):
            return plan

        window_length, min_depth = BLOCK_LENGTH, request.length + 1
        if request.diversity or prior_weight:
            window_length = _DIVERSITY_WINDOW_LENGTH if request.diversity else _PRIOR_WINDOW_LENGTH
            min_depth = (ceil(request.length / BLOCK_LENGTH) - 1) * BLOCK_LENGTH + window_length
        min_depth += len(effects.pins) if effects else 0
        depth = max(plan.depth, min_depth) + (_GROUP_EXTRA_DEPTH if request.group_user_ids else 0)
        sample = None
        if request.exploration and eligibility.allowlist is None:
            sample = self.explorer.sample_movies(request.user_id, eligibility.movies)
        reranker = _ListReranker(
            self, eligibility, effects, ignored, sample, prior_weight, window_length, min_depth
        )
        if ignored and eligibility.allowlist is None:  # They must not crowd out other candidates.
            excluded = np.concatenate([eligibility.excluded, ignored[0]])
            eligibility = eligibility._replace(excluded=excluded)
        return plan._replace(eligibility=eligibility, depth=depth, reranker=reranker)

    def _find_ignored_movies(self, plan: RankingPlan) -> tuple[Array, Array] | None:
        """Return the sorted movies that sink for the user, and the change of their log-odds."""
        impressions = self._users.get_ignored_impressions(plan.request.user_id, time.time())
        if impressions is None or plan.request.row in _UNSINKABLE_ROWS:
            return None
        movies, counts = impressions
        if not len(sinking := (counts > _FREE_IMPRESSIONS).nonzero()[0]):
            return None
        sinking = sinking[movies[sinking].argsort()]
        return movies[sinking], _LOG_ODDS_PER_IMPRESSION * (counts[sinking] - _FREE_IMPRESSIONS)


@dataclass(slots=True)
class _ListReranker:
    """Each adjustment depends on its movie alone, not on the other candidates or the page."""

    factory: RerankerFactory
    eligibility: Eligibility  # Unlike the plan's, it admits the ignored movies.
    effects: RuleEffects | None
    ignored: tuple[Array, Array] | None
    exploration_sample: Array | None
    prior_weight: float
    window_length: int
    min_depth: int  # The number of candidates that the layout can reach.

    def add_candidates(self, plan: RankingPlan, retrieved: Array) -> Array:
        if self.eligibility.allowlist is not None:
            return retrieved
        is_exhaustive, sources = len(retrieved) < plan.depth, []
        if self.ignored:
            movies, log_odds = self.ignored
            if not is_exhaustive and len(movies) > _MAX_IGNORED_CANDIDATES:
                movies = movies[(-log_odds).argsort(kind="stable")[:_MAX_IGNORED_CANDIDATES]]
            sources.append(movies)
        if self.effects and not is_exhaustive:
            sources.append(self.effects.listed_movies)
            for subset in self.effects.searched_sets:
                sources += plan.retriever.retrieve_candidates([plan], subset, plan.depth)
        if self.exploration_sample is not None and not is_exhaustive:
            sources.append(self.exploration_sample)
        if not sources:
            return retrieved
        movies = sources[0]
        if len(sources) > 1:  # For so few, a set is faster than `np.unique`.
            movies = np.array([*{*np.concatenate(sources).tolist()}], np.int64)
        excluded = np.concatenate([self.eligibility.excluded, retrieved])
        return np.concatenate([retrieved, self.eligibility.movies.filter_movies(movies, excluded)])

    def rerank_candidates(
        self, plan: RankingPlan, candidates: ScoredCandidates, retrieved_count: int
    ) -> Steps[Ranking | None]:
        for member in plan.members:
            yield
            batches = yield from self.factory.scorer.score_candidates([member], [candidates.movies])
            candidates = _select_least_satisfied(candidates, batches[0][1].select_entries(0))
        may_have_more = self.eligibility.allowlist is None and retrieved_count >= plan.depth
        if self.eligibility.min_rating is not None and candidates.ratings is not None:
            passes = candidates.ratings >= self.eligibility.min_rating
            if may_have_more and np.count_nonzero(passes[:retrieved_count]) < self.min_depth:
                return None
            candidates = candidates.select_entries(passes)
        scores, selected, sources = self._arrange_candidates(plan, candidates)
        columns = candidates.movies, scores, candidates.ratings, candidates.rating_stddevs
        values = [None if column is None else column.take(selected).tolist() for column in columns]
        return Ranking._make([*values, len(scores) > plan.request.length, sources])

    def _arrange_candidates(
        self, plan: RankingPlan, candidates: ScoredCandidates
    ) -> tuple[Array, list[int], dict[int, str]]:
        """Return every candidate's final score, and the positions and sources of the listed."""
        request, movies, factory = plan.request, candidates.movies, self.factory
        log_odds = self._compute_log_odds(plan, candidates)
        taste = candidates.scores / factory.scale.stddev
        own_scores = plan.retriever.compute_scores(plan.query, movies)
        if own_scores is None:
            keys = scores = candidates.scores + factory.scale.log_odds_unit * log_odds
        elif self.prior_weight:
            keys = self.prior_weight * own_scores + log_odds
            taste = scores = keys + taste
        elif log_odds.any():
            factors = np.exp(log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))
            keys = scores = (own_scores + factory.half_like) * factors - factory.half_like
        else:
            keys = scores = own_scores
        earlier = _NO_MOVIES if plan.earlier_movies is None else plan.earlier_movies

        def arrange_window(window: list[int], selected: list[int]) -> list[int]:
            if not (self.prior_weight or request.diversity):
                return window
            ranked = np.array(window)
            if self.prior_weight:
                ranked = ranked[(-scores[ranked]).argsort(kind="stable")]
            if request.diversity:
                vectors = factory.catalog.similarity_vectors
                listed = np.concatenate([earlier, movies.take(selected)])[-_MAX_DIVERSITY_MEMORY:]
                arguments = scores[ranked], vectors[movies[ranked]], vectors[listed]
                ranked = ranked[select_diverse(*arguments, request.diversity, BLOCK_LENGTH)]
            return ranked.tolist()

        selected, sources = fill_positions(
            range(len(earlier), len(earlier) + request.length),
            _sort_top(keys, movies, self.min_depth + BLOCK_LENGTH).tolist(),
            self.window_length,
            arrange_window,
            assign_pins(self.effects.pins, movies, scores, earlier) if self.effects else {},
            self._rank_for_exploration(movies, taste, log_odds) if request.exploration else [],
            request.exploration,
        )
        return scores, selected, sources

    def _compute_log_odds(self, plan: RankingPlan, candidates: ScoredCandidates) -> Array:
        """Return the change of each candidate's log-odds."""
        movies = candidates.movies
        log_odds = np.zeros(len(movies))
        if self.effects and self.effects.log_boosts is not None:
            log_odds += self.effects.log_boosts[movies]
        if self.ignored:
            ignored_movies, changes = self.ignored
            positions = ignored_movies.searchsorted(movies)
            is_ignored = ignored_movies.take(positions, mode="clip") == movies
            log_odds += changes.take(positions, mode="clip") * is_ignored
        if plan.request.group_user_ids and plan.user.is_personal and candidates.ratings is not None:
            log_odds += _GROUP_DISLIKE_LOG_ODDS * (candidates.ratings < self.factory.neutral_rating)
        return log_odds

    def _rank_for_exploration(self, movies: Array, taste: Array, log_odds: Array) -> list[int]:
        """Return the candidates to explore, best first. None is buried, ignored or disliked."""
        explorer, sample = self.factory.explorer, self.exploration_sample
        if sample is None:
            novelty = explorer.compute_novelty(movies)
        elif len(sample):  # The whole sample is rated, so that earlier pages do not change "few".
            sample = np.sort(sample)
            novelty = explorer.compute_novelty(sample).take(
                sample.searchsorted(movies), mode="clip"
            )
            novelty[~match_subset(sample, movies)] = -np.inf
        else:
            return []
        (positions,) = ((novelty > -np.inf) & (log_odds >= 0)).nonzero()
        priorities = (taste + novelty)[positions]
        return positions[np.lexsort((movies[positions], -priorities))].tolist()


def _select_least_satisfied(first: ScoredCandidates, second: ScoredCandidates) -> ScoredCandidates:
    """Return the lower score and the lower rating of each candidate: the least misery strategy."""
    movies, scores = first.movies, np.minimum(first.scores, second.scores)
    if first.ratings is None or second.ratings is None:
        return ScoredCandidates(movies, scores, None, None)
    stddevs = first.rating_stddevs
    if stddevs is not None and second.rating_stddevs is not None:
        stddevs = np.where(first.ratings <= second.ratings, stddevs, second.rating_stddevs)
    return ScoredCandidates(movies, scores, np.minimum(first.ratings, second.ratings), stddevs)


def _sort_top(scores: Array, movies: Array, count: int) -> Array:
    """Return the positions of the `count` highest scores. Ties go to the lower movie index."""
    keys = -scores
    if len(keys) <= 4 * count:
        return np.lexsort((movies, keys))[:count]
    (top,) = (~(keys > np.partition(keys, count)[count])).nonzero()
    return top[np.lexsort((movies[top], keys[top]))[:count]]
