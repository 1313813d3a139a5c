"""Rating prediction for given movies, without retrieval or ranking."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from matinee_server.domain.events import Event
from matinee_server.domain.results import PairPredictions, Predictions
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.scorer import Scorer
from matinee_server.engine.steps import Steps, run_steps
from matinee_server.engine.user_state import UserStates


class RatingPredictor:
    def __init__(self, catalog: Catalog, users: UserStates, scorer: Scorer) -> None:
        self._catalog, self._users, self._scorer = catalog, users, scorer

    def predict_ratings(
        self, user_id: str, movie_ids: Sequence[str], history: Sequence[Event]
    ) -> Steps[Predictions]:
        self._scorer.require_ratings("movie_ids")
        user = self._users.get_state(user_id, history)
        movies, unknown_ids = self._catalog.resolve_ids(movie_ids)
        ((_, scored),) = yield from self._scorer.score_candidates([user], [movies])
        _, _, ratings, stddevs = scored.select_entries(0)
        assert ratings is not None
        unknown_set = set(unknown_ids)
        return Predictions(
            movie_ids=[movie_id for movie_id in movie_ids if movie_id not in unknown_set],
            ratings=ratings.tolist(),
            rating_stddevs=None if stddevs is None else stddevs.tolist(),
            personal=user.is_personal,
            unknown_movie_ids=self._catalog.list_unknown_ids(history, unknown_ids),
        )

    def predict_pairs(self, user_ids: Sequence[str], movie_ids: Sequence[str]) -> PairPredictions:
        self._scorer.require_ratings("pairs")
        indices = {movie_id: self._catalog.get_index(movie_id) for movie_id in set(movie_ids)}
        movies = np.array([-1 if (i := indices[id_]) is None else i for id_ in movie_ids], np.int64)
        rows_by_user = defaultdict(list)
        for row, user_id in enumerate(user_ids):
            rows_by_user[user_id].append(row)
        users = [self._users.get_state(user_id) for user_id in rows_by_user]
        is_personal, known_rows = np.empty(len(movies), bool), []
        for user, rows in zip(users, map(np.array, rows_by_user.values()), strict=True):
            is_personal[rows] = user.is_personal
            known_rows.append(rows[movies[rows] >= 0])
        ratings = np.full(len(movies), np.nan, np.float32)
        stddevs = ratings.copy() if "rating_stddev" in self._scorer.session.output_names else None
        steps = self._scorer.score_candidates(users, [movies[rows] for rows in known_rows])
        for user_indices, scored in run_steps(steps):
            batch_rows = np.array([known_rows[index] for index in user_indices])
            ratings[batch_rows] = scored.ratings
            if stddevs is not None:
                stddevs[batch_rows] = scored.rating_stddevs
        return PairPredictions(ratings, stddevs, is_personal)
