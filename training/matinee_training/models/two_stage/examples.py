"""The rankers' training examples: a history's candidates, labeled by the user's held-out events."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from matinee_export.data.arrays import Array, compute_padded_positions, gather_padded
from matinee_export.data.histories import Histories
from matinee_export.writer.model_interface import HistoryBatch
from matinee_training.data.dataset import Dataset
from matinee_training.models.two_stage.features import FeatureExtractor
from matinee_training.models.two_stage.signals.base import is_relevant, select_most_watched

SAMPLED_POSITIVES, SAMPLED_NEGATIVES = 4, 12
SAMPLED_COUNT = SAMPLED_POSITIVES + SAMPLED_NEGATIVES

_EXTRA_CANDIDATES, _TRENDING_CANDIDATES = 55, 30  # The rest of the extra ones are neighbors.
_MAX_RETRIEVABLE_MOVIES = 20_000  # Bounds the cost of exact retrieval.


class Labels(NamedTuple):
    """Of a row's candidates: the retrieved movies, `SAMPLED_NEGATIVES` from the whole catalog, then
    `SAMPLED_POSITIVES` holdout movies that were not retrieved. Masks are `[users, candidates]`.
    """

    valid: Tensor  # False for padding, and for a movie in the history.
    watched: Tensor
    relevant: Tensor
    rated: Tensor
    distances: Tensor  # The number of held-out events before this one.
    relevant_counts: Tensor  # [users]: over the whole holdout


class Examples(NamedTuple):
    features: Tensor  # [users, features, candidates]
    neighbor_features: Tensor  # [users, neighbor features, candidates]
    user_features: Tensor  # [users, user features]
    labels: Labels

    def select_rows(self, rows: Tensor) -> Examples:
        labels = Labels(*(column[rows] for column in self.labels))
        features = self.features[rows], self.neighbor_features[rows], self.user_features[rows]
        return Examples(*features, labels)


def concatenate_examples(batches: list[Examples]) -> Examples:
    *features, labels = zip(*batches, strict=True)
    pairs, neighbors, users = map(torch.cat, features)
    return Examples(pairs, neighbors, users, Labels(*map(torch.cat, zip(*labels, strict=True))))


class ExampleBuilder:
    """Retrieves candidates as the server does, but exactly, and labels them."""

    def __init__(self, extractor: FeatureExtractor, train: Dataset, depth: int, seed: int) -> None:
        """`extractor` was fitted on `train` only."""
        self._extractor, self._depth, self._movie_count = extractor, depth, train.movie_count
        self._rng, table = np.random.default_rng(seed), extractor.retrieval.vectors
        movies = select_most_watched(train, _MAX_RETRIEVABLE_MOVIES)
        self._movies = torch.from_numpy(movies).to(table.rows.device)
        self._vectors, size = table(self._movies), len(movies)
        self._is_watched = torch.from_numpy(train.watch_counts > 0).to(table.rows.device)
        # Each movie's score column. The last column, and the index −1, are for every other movie.
        self._columns = self._movies.new_full((train.movie_count + 1,), size)
        self._columns[self._movies] = torch.arange(size, device=table.rows.device)

    def build_examples(
        self,
        history: HistoryBatch,
        holdout: Histories,
        distances: Array,
        trending: Tensor | None = None,
    ) -> tuple[Tensor, Examples]:
        """Return the candidates and their examples. `distances` is parallel to `holdout`."""
        user = self._extractor.encode_users(history)
        watched = history.movies.where(history.watched > 0, -1)
        retrieved = self._search_embeddings(user.query, watched)
        trending_count = 0 if trending is None else _TRENDING_CANDIDATES
        rankings = [(user.neighbors.movies.long(), _EXTRA_CANDIDATES - trending_count)]
        if trending is not None:
            prefix = trending[: _EXTRA_CANDIDATES + self._depth + watched.shape[1]]
            rankings.append((prefix.expand(len(watched), -1), trending_count))
        for ranking, count in rankings:
            added = _scan_rankings(ranking, torch.cat([watched, retrieved], 1), count)
            retrieved = torch.cat([retrieved, added], 1)
        candidates, labels = self._label_candidates(retrieved, watched, history, holdout, distances)
        if trending is None:  # Unwatched movies would teach the ranker to distrust descriptions.
            is_known = self._is_watched[candidates]
            labels = labels._replace(
                **{n: getattr(labels, n) & is_known for n in Labels._fields[:4]}
            )
        now = history.times.max()[None]
        features = self._extractor(user.state, candidates, history, now)[0]
        neighbor_features = user.neighbors.look_up(candidates)
        return candidates, Examples(features, neighbor_features, user.features, labels)

    def _search_embeddings(self, query: Tensor, excluded: Tensor) -> Tensor:
        scores = pad(query @ self._vectors.T, (0, 1))
        scores.scatter_(1, self._columns[excluded], -torch.inf)
        scores, columns = scores[:, :-1].topk(min(self._depth, len(self._movies)))
        return self._movies[columns].where(scores > -torch.inf, -1)

    def _label_candidates(
        self,
        retrieved: Tensor,
        watched: Tensor,
        history: HistoryBatch,
        holdout: Histories,
        distances: Array,
    ) -> tuple[Tensor, Labels]:
        indices, mask = compute_padded_positions(holdout.offsets, history.users.cpu().numpy())
        ratings = gather_padded(holdout.ratings, indices, mask)
        arrays = (
            np.where(mask, gather_padded(holdout.movies, indices, mask), -1).astype(np.int64),
            mask & is_relevant(ratings),
            ~np.isnan(ratings),
            gather_padded(distances, indices, mask).astype(np.float32),
            self._rng.integers(self._movie_count, size=(len(mask), SAMPLED_NEGATIVES)),
            (1 + self._rng.random(mask.shape)) * mask,
        )
        targets, relevant, rated, distance, negatives, keys = (
            torch.from_numpy(array).to(retrieved.device) for array in arrays
        )
        is_known = _find_in_rows(negatives, torch.cat([watched, targets, retrieved], 1))[0]
        keys = pad(keys * ~_find_in_rows(targets, retrieved)[0], (0, SAMPLED_POSITIVES))
        keys, sampled = keys.topk(SAMPLED_POSITIVES)
        positives = targets.gather(1, sampled * (keys > 0)).where(keys > 0, -1)
        candidates = torch.cat([retrieved, negatives.where(~is_known, -1), positives], 1)
        valid = candidates >= 0
        is_target, columns = _find_in_rows(candidates, targets)
        is_target &= valid
        masks = (is_target & label.gather(1, columns) for label in (relevant, rated))
        labels = Labels._make(
            [valid, is_target, *masks, distance.gather(1, columns), relevant.sum(1)]
        )
        return candidates.clamp(min=0), labels


def _scan_rankings(movies: Tensor, excluded: Tensor, count: int) -> Tensor:
    """Return the first `count` of each row's `movies` that are not `excluded`, padded with −1."""
    is_new = pad(~_find_in_rows(movies, excluded)[0], (0, count))
    is_new, columns = is_new.sort(descending=True, stable=True)
    return pad(movies, (0, count)).gather(1, columns[:, :count]).where(is_new[:, :count], -1)


def _find_in_rows(movies: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Return whether each of `movies` is in its row of `members`, and in which column."""
    sorted_members, order = members.sort()
    indices = torch.searchsorted(sorted_members, movies.contiguous())
    indices = indices.clamp(max=members.shape[1] - 1)
    return sorted_members.gather(1, indices) == movies, order.gather(1, indices)
