"""Gives every model's scores a common meaning, whether they are logits, ratings or similarities."""

from math import log2
from typing import NamedTuple

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.format.model_version import ModelVersion
from matinee_server.engine.scorer import Scorer
from matinee_server.engine.steps import run_steps
from matinee_server.engine.user_state import UserStates

_SAMPLED_USERS, _REFERENCE_MOVIES = 8, 128
# The spread of log-odds over a catalog. Scores that have such a spread are taken as they are.
_MIN_LOG_ODDS_STDDEV, _MAX_LOG_ODDS_STDDEV = 1.0, 6.0


class ScoreScale(NamedTuple):
    stddev: float  # Of one user's scores over the reference movies.
    log_odds_unit: float  # The difference of scores that multiplies the odds by e.


def list_reference_movies(version: ModelVersion) -> Array:
    """Return movies at geometrically spaced ranks of popularity."""
    order = version.popularity_order
    return order[np.unique(np.geomspace(1, len(order), _REFERENCE_MOVIES).astype(int)) - 1]


def measure_score_scale(version: ModelVersion, users: UserStates, scorer: Scorer) -> ScoreScale:
    """Call it before any change is applied, so that every worker measures the same."""
    indices = np.linspace(0, len(version.user_ids) - 1, _SAMPLED_USERS).astype(int).tolist()
    states = [users.get_state(version.user_ids[index]) for index in indices]
    candidates = [list_reference_movies(version)] * len(states)
    batches = run_steps(scorer.score_candidates(states, candidates))
    stddev = float(np.vstack([scored.scores for _, scored in batches]).std(axis=1).mean())
    # Rounding hides the differences between devices, and a model's dependence on the clock.
    stddev = 2 ** (round(4 * log2(stddev)) / 4) if 0 < stddev < np.inf else 1.0
    return ScoreScale(stddev, stddev / min(max(stddev, _MIN_LOG_ODDS_STDDEV), _MAX_LOG_ODDS_STDDEV))
