"""Selection of the ANN indexes and their search depth, by recall against exact search.

Cost is estimated from operation counts, never timed, so a model always gets the same indexes.
"""

from collections.abc import Callable, Iterable, Iterator
from math import ceil, isqrt
from typing import NamedTuple

import numpy as np

from matinee_export.data.arrays import Array, select_top_k
from matinee_export.data.histories import Histories
from matinee_export.format import paths
from matinee_export.format.manifest import RetrievalConfig, SimilarityConfig
from matinee_export.inference.ann_index import AnnIndex, MovieSelector
from matinee_export.inference.tiered_index import TieredIndex
from matinee_export.writer.model_interface import Recommender
from matinee_export.writer.tiered_index_builder import MAX_HEAD_QUERIES, TOP_K, build_head_index

_RANKER_TARGET_RECALL, _SIMILARITY_TARGET_RECALL = 0.98, 0.99
_RETRIEVAL_RECALL_TOLERANCE, _SIMILARITY_RECALL_TOLERANCE = 0.002, 0.01  # Traded for speed.
_MAX_UNTUNED_SIMILARITY_MOVIES = 20_000
_SIMILARITY_DEPTHS = (80, 160, 320, 640, 1280)
_MAX_SCORED_PAIRS = 20_000_000
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 100, 500
# The cost of an IVF search, in units of one movie of a flat scan.
_IVF_FIXED_COST, _IVF_COST_PER_MOVIE = 6000, 3
_MIN_PROBES = 4
_COARSE_RATIO, _FINE_RATIO = 1.25, 1.1  # Between successive depths or probe counts.
_EXHAUSTIVE = RetrievalConfig(index="none", candidate_count=None)

# Maps a source (the index of a user, or of a query movie) and `[candidates]` to their scores.
type ScoreFunction = Callable[[int, Array], Array]


class _QuerySample(NamedTuple):
    sources: Array
    queries: list[Array]
    excluded: list[Array]


class _RecallEstimator:
    """Measures recall@10 against the exact top 10 by `score`.

    With `exact_depth`, that is taken among the `exact_depth` best movies by inner product.
    """

    def __init__(
        self, vectors: Array, sample: _QuerySample, score: ScoreFunction, exact_depth: int | None
    ) -> None:
        self._sample, self._score = sample, score
        self._selector = MovieSelector(np.ones(len(vectors), bool))
        self._exact_lists = []  # The length and the minimum score of each.
        for source, query, excluded in zip(*sample, strict=True):
            movies = np.delete(np.arange(len(vectors)), excluded)
            if exact_depth:
                movies = movies[select_top_k((vectors @ query)[movies], exact_depth)]
            scores = score(source, movies)
            best = scores[select_top_k(scores, TOP_K)]
            self._exact_lists.append((len(best), best.min() - 1e-6 * np.abs(best).max()))

    def measure_recall(self, index: AnnIndex | TieredIndex, depth: int, probes: int = 0) -> float:
        """Return the fraction of served movies that reach the exact list's minimum score."""
        sources, queries, excluded = self._sample
        rows = index.search(queries, excluded, depth, self._selector, probes)
        recalls = []
        for source, row, (length, min_score) in zip(sources, rows, self._exact_lists, strict=True):
            if len(retrieved := row[row >= 0]) < length:  # The engine falls back to exact search.
                recalls.append(1.0)
                continue
            hit_count = np.count_nonzero(self._score(source, retrieved) >= min_score)
            recalls.append(min(int(hit_count), length) / length)
        return float(np.mean(recalls)) if recalls else 1.0

    def find_depth(
        self, index: AnnIndex | TieredIndex, depths: Iterable[int], target: float, probes: int = 0
    ) -> tuple[int, float] | None:
        """Return the first of `depths` whose recall reaches `target`, and that recall."""
        for depth in depths:
            if (recall := self.measure_recall(index, depth, probes)) >= target:
                return depth, recall
        return None


def tune_retrieval(
    model: Recommender, histories: Histories, queries: Array, score: ScoreFunction, accelerate: bool
) -> tuple[RetrievalConfig, dict[str, AnnIndex]]:
    """Find the depth that reaches the target recall. If `accelerate`, try IVF and a head index."""
    if model.min_candidate_count is None or not model.personalized:
        return _EXHAUSTIVE, {}

    def make_sample(users: Array) -> _QuerySample:
        watched = [histories.movies[slice(*histories.offsets[user : user + 2])] for user in users]
        return _QuerySample(users, list(queries[users]), watched)

    vectors = model.retrieval_vectors.rows.numpy()
    users = np.flatnonzero((histories.lengths > 0) & (histories.lengths < len(vectors)))
    users = np.random.default_rng(0).permutation(users)
    sample_size = np.clip(_MAX_SCORED_PAIRS // len(vectors), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)
    exact_depth = None if model.target_recall else model.min_candidate_count
    estimator = _RecallEstimator(vectors, make_sample(users[:sample_size]), score, exact_depth)
    # Halve the allowed miss rate, as a margin for sampling error.
    target = (1 + (model.target_recall or _RANKER_TARGET_RECALL)) / 2

    index = AnnIndex.build_flat(vectors, np.argsort(vectors @ -queries.mean(0), kind="stable"))
    depths = _generate_geometric(model.min_candidate_count, len(vectors))
    if not (flat := estimator.find_depth(index, depths, target)):
        return _EXHAUSTIVE, {}
    (depth, recall), probes, head_factor, indexes = flat, 0, 0, {}
    if accelerate and len(users):
        min_recall = target - _RETRIEVAL_RECALL_TOLERANCE
        ivf_depth = ceil(depth * _COARSE_RATIO)  # A few more candidates save many probes.
        if ivf := _tune_ivf(vectors, estimator, ivf_depth, min_recall):
            depth, (index, probes, recall) = ivf_depth, ivf
        # Reversed, so that the estimator's users are held out if there are enough users.
        _, head_queries, watched = make_sample(users[::-1][:MAX_HEAD_QUERIES])
        if head := build_head_index(index, vectors, head_queries, watched, depth, probes):
            tiered = TieredIndex(head[0], index)
            if (tiered_recall := estimator.measure_recall(tiered, depth, probes)) >= min_recall:
                indexes[paths.HEAD_INDEX], head_factor = head
                depths = _generate_geometric(model.min_candidate_count, depth, _FINE_RATIO)
                shallower = estimator.find_depth(tiered, depths, target, probes)
                depth, recall = shallower or (depth, tiered_recall)
    config = RetrievalConfig(
        index="inverted-lists" if probes else "fast-scan",
        candidate_count=depth,
        probes=probes,
        head_depth_factor=head_factor,
        recall=recall,
    )
    return config, indexes | {paths.RETRIEVAL_TABLE: index}


def tune_similarity(
    vectors: Array, histories: Histories, accelerate: bool
) -> tuple[SimilarityConfig, AnnIndex]:
    """Tune the search for similar movies, on query movies sampled by watch count."""
    index = AnnIndex.build_flat(vectors)
    if not accelerate or len(vectors) <= _MAX_UNTUNED_SIMILARITY_MOVIES:
        return SimilarityConfig(), index
    movies = np.random.default_rng(0).choice(histories.movies, _MIN_SAMPLE_SIZE)
    sample = _QuerySample(movies, list(vectors[movies]), list(movies[:, None]))
    estimator = _RecallEstimator(
        vectors, sample, lambda movie, candidates: vectors[candidates] @ vectors[movie], TOP_K
    )
    for depth in _SIMILARITY_DEPTHS:
        if (recall := estimator.measure_recall(index, depth)) >= _SIMILARITY_TARGET_RECALL:
            break
    ivf = _tune_ivf(vectors, estimator, depth, recall - _SIMILARITY_RECALL_TOLERANCE)
    index, probes, _ = ivf or (index, 0, recall)
    return SimilarityConfig(candidate_count=depth, probes=probes), index


def _generate_geometric(start: int, stop: float, ratio: float = _COARSE_RATIO) -> Iterator[int]:
    while start < stop:
        yield start
        start = ceil(start * ratio)


def _tune_ivf(
    vectors: Array, estimator: _RecallEstimator, depth: int, target: float
) -> tuple[AnnIndex, int, float] | None:
    """Return an IVF index, its probe count and its recall, if it is cheaper than a flat scan."""
    list_count = isqrt(len(vectors))
    max_probes = list_count * (1 - _IVF_FIXED_COST / len(vectors)) / _IVF_COST_PER_MOVIE
    if max_probes <= _MIN_PROBES:
        return None
    index = AnnIndex.build_ivf(vectors, list_count)
    for probes in _generate_geometric(_MIN_PROBES, max_probes):
        if (recall := estimator.measure_recall(index, depth, probes)) >= target:
            return index, probes, recall
    return None
