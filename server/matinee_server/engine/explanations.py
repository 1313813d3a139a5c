"""Leave-one-out explanations: a reason is a history event whose removal lowers the score."""

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.rating_scale import MAX_DISLIKED_FRACTION
from matinee_server.domain.results import Reason
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.scorer import Scorer
from matinee_server.engine.stages import RankingPlan
from matinee_server.engine.steps import MAX_STEP_WORK, Steps
from matinee_server.engine.user_activity import UserHistory
from matinee_server.engine.user_state import UserStates

_MAX_REASONS = 3
_MIN_CANDIDATE_REASONS, _MAX_CANDIDATE_REASONS = 8, 24
_MIN_RELATIVE_CONTRIBUTION = 1e-5  # Of the largest score. Anything less is rounding error.
_WATCH_WEIGHT = 0.8  # Stands in for the rating fraction of an unrated watch.
_SIMILARITIES_PER_STEP = 1 << 19


class Explainer:
    def __init__(self, catalog: Catalog, users: UserStates, scorer: Scorer) -> None:
        self._catalog, self._users, self._scorer = catalog, users, scorer

    def explain_movies(self, plan: RankingPlan, movies: Array) -> Steps[list[list[Reason]]]:
        """Return the strongest reasons for each of `movies`, in descending order."""
        history = plan.user.history
        positions = yield from self._select_candidate_reasons(plan, movies)
        # The full history goes through the same graph, so that rounding errors cancel.
        histories = [history, *(_remove_event(history, position) for position in positions)]
        slice_size = max(1, MAX_STEP_WORK // (len(history.movies) + len(movies)))
        score_rows = []
        for start in range(0, len(histories), slice_size):
            if start:
                yield
            users = self._users.encode_histories(histories[start : start + slice_size])
            batches = yield from self._scorer.score_candidates(users, [movies] * len(users))
            score_rows += [scored.scores for _, scored in batches]
        scores = np.vstack(score_rows)
        contributions = (scores[0] - scores[1:]).T
        strongest = np.argsort(-contributions, axis=1)[:, :_MAX_REASONS]
        reason_movies = [self._catalog[movie] for movie in history.movies[positions].tolist()]
        threshold = _MIN_RELATIVE_CONTRIBUTION * float(np.abs(scores).max())
        return [
            [Reason(reason_movies[index], row[index]) for index in top if row[index] > threshold]
            for row, top in zip(contributions.tolist(), strongest.tolist(), strict=True)
        ]

    def _select_candidate_reasons(self, plan: RankingPlan, movies: Array) -> Steps[list[int]]:
        """Return the history positions to leave out: the latest, and each movie's most similar."""
        history, vectors = plan.user.history, self._catalog.similarity_vectors
        assert plan.reason_mask is not None
        is_allowed = plan.reason_mask[history.movies] & self._catalog.visible[history.movies]
        positions = np.flatnonzero(is_allowed & ~(history.ratings <= MAX_DISLIKED_FRACTION))
        if not len(positions):
            return []
        weights = np.nan_to_num(history.ratings[positions], nan=_WATCH_WEIGHT)
        history_vectors = vectors[history.movies[positions]].T
        nearest, second_nearest = [0], []
        slice_size = max(1, _SIMILARITIES_PER_STEP // len(positions))
        for start in range(0, len(movies), slice_size):
            yield
            similarities = vectors[movies[start : start + slice_size]] @ history_vectors * weights
            columns = similarities.argmax(1)
            similarities[np.arange(len(columns)), columns] = -np.inf
            nearest += columns.tolist()
            second_nearest += similarities.argmax(1).tolist()
        count = max(len(movies), len(set(nearest)), _MIN_CANDIDATE_REASONS)
        selected = [*dict.fromkeys(nearest + second_nearest)][: min(count, _MAX_CANDIDATE_REASONS)]
        return positions[selected].tolist()


def _remove_event(history: UserHistory, position: int) -> UserHistory:
    return history.select_events(np.arange(len(history.movies)) != position)
