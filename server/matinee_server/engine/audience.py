"""Ranks users for a movie."""

from collections.abc import Sequence

import numpy as np

from matinee_export.format.model_version import ModelVersion
from matinee_server.domain.errors import RequestError
from matinee_server.domain.results import AudienceScores
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.score_scale import ScoreScale, list_reference_movies
from matinee_server.engine.scorer import Scorer
from matinee_server.engine.steps import run_steps
from matinee_server.engine.user_state import UserStates


class AudienceScorer:
    """Scores a movie by its log-odds for a user, less that user's mean over the reference movies.

    Raw scores are not comparable across users: they would favor whoever rates generously.
    """

    def __init__(
        self,
        version: ModelVersion,
        catalog: Catalog,
        users: UserStates,
        scorer: Scorer,
        scale: ScoreScale,
    ) -> None:
        self._catalog, self._users, self._scorer = catalog, users, scorer
        self._scale, self._reference_movies = scale, list_reference_movies(version)
        self._manifest = version.manifest

    def score_users(self, movie: int, user_ids: Sequence[str]) -> AudienceScores:
        if not self._manifest.personalized:
            model_name = self._manifest.training.model
            raise RequestError("audience", f"this {model_name} model scores every user alike")
        ids_of_movie = self._catalog.duplicates.add_duplicates(np.array([movie]))
        users = {
            row: user
            for row, user in enumerate(map(self._users.get_state, user_ids))
            if user.is_personal and not (user.excluded[:, None] == ids_of_movie).any()
        }
        rows = np.array([*users], np.int64)
        candidates = [np.concatenate([[movie], self._reference_movies])] * len(users)
        scores, ratings = np.full((2, len(user_ids)), np.nan, np.float32)
        steps = self._scorer.score_candidates([*users.values()], candidates)
        for indices, scored in run_steps(steps):
            advantages = scored.scores[:, 0] - scored.scores[:, 1:].mean(axis=1)
            scores[rows[indices]] = advantages / self._scale.log_odds_unit
            if scored.ratings is not None:
                ratings[rows[indices]] = scored.ratings[:, 0]
        return AudienceScores(scores, ratings)
