import json
import shutil
import time

import numpy as np
import pytest

from matinee_export.data.events import Action
from matinee_export.repository.model_repository import ModelRepository, Pointer
from matinee_server.domain.events import Event, Impression
from matinee_server.domain.recommendation_ids import create_recommendation_id
from matinee_server.domain.rows import Row
from matinee_server.results.attribution import ATTRIBUTION_SECONDS, Outcome, attribute_watches
from matinee_server.results.intervals import estimate_difference, estimate_rate
from matinee_server.results.summary import TrialResult, summarize_outcomes
from matinee_server.store import open_store
from tests.support.cli_runner import run_cli

TRIAL = Pointer(live="a", candidate="b", share=50)
LIST_IDS = {name: create_recommendation_id(name, Row.TOP_PICKS) for name in "ab"}


def simulate_users(rng, user_count, rate):
    """Return per-user watches and impressions. Both activity and propensity vary widely."""
    impressions = np.ceil(rng.lognormal(3, 1, user_count)).astype(int)
    return rng.binomial(impressions, rng.beta(1, 1 / rate - 1, user_count)), impressions


def simulate_arm(rng, version, user_count, rate, shown_time=0):
    counts = zip(*simulate_users(rng, user_count, rate), strict=True)
    return [
        Outcome(f"{version}{user}", LIST_IDS[version], shown_time, shown, watched)
        for user, (watched, shown) in enumerate(counts)
    ]


def simulate_verdicts(run_count, live_count, candidate_count, lift):
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(run_count):
        live = estimate_rate(*simulate_users(rng, live_count, 0.04))
        candidate = estimate_rate(*simulate_users(rng, candidate_count, 0.04 * lift))
        verdicts.append(TrialResult("a", "b", estimate_difference(candidate, live)).verdict)
    return verdicts


@pytest.mark.parametrize("user_counts", [(300, 300), (540, 60)])
def test_equal_versions_are_called_different_about_one_time_in_twenty(user_counts):
    verdicts = simulate_verdicts(3000, *user_counts, lift=1)
    assert 0.03 <= 1 - verdicts.count("inconclusive") / len(verdicts) <= 0.07


@pytest.mark.parametrize(("lift", "verdict"), [(1.3, "better"), (0.7, "worse")])
def test_a_planted_difference_is_found(lift, verdict):
    assert simulate_verdicts(20, 2000, 2000, lift).count(verdict) >= 19
    rng = np.random.default_rng(0)
    outcomes = simulate_arm(rng, "a", 3000, 0.04) + simulate_arm(rng, "b", 3000, 0.04 * lift)
    assert summarize_outcomes(outcomes, TRIAL).trial.verdict == verdict


def test_the_interval_of_a_rate_covers_it_95_times_in_100():
    rng = np.random.default_rng(0)
    estimates = [estimate_rate(*simulate_users(rng, 300, 0.04)) for _ in range(2000)]
    assert 0.93 <= np.mean([low <= 0.04 <= high for _, low, high in estimates]) <= 0.97


def test_a_trial_ignores_the_live_versions_earlier_impressions():
    rng = np.random.default_rng(0)
    outcomes = simulate_arm(rng, "a", 5000, 0.2, shown_time=0)
    outcomes += simulate_arm(rng, "a", 500, 0.04, 1) + simulate_arm(rng, "b", 500, 0.04, 1)
    assert summarize_outcomes(outcomes, TRIAL).trial.verdict == "inconclusive"


def test_few_users_get_no_interval_and_no_verdict():
    outcomes = [Outcome("x", LIST_IDS["a"], 0, 1000, 0), Outcome("y", LIST_IDS["b"], 0, 1000, 900)]
    trial = summarize_outcomes(outcomes, TRIAL).trial
    assert (trial.difference, trial.verdict) == ((0.9, None, None), "inconclusive")


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([Event("u", "m", None, 250)], ["second"]),
        ([Event("u", "m", None, 150)], ["first"]),
        ([Event("u", "m", None, 250), Event("u", "m", 1.0, 260)], ["second"]),
        ([Event("u", "m", None, 250, recommendation_id="first")], ["first"]),
        (
            [Event("u", "m", None, 120, Action.CLICK, None, "first"), Event("u", "m", 1.0, 250)],
            ["first"],
        ),
        ([Event("u", "m", None, 250, Action.SAVE, None, "second")], []),
        ([Event("u", "m", None, 50)], []),
        ([Event("u", "m", None, 201 + ATTRIBUTION_SECONDS)], []),
        ([Event("other", "m", None, 250), Event("u", "unshown", None, 250)], []),
    ],
)
def test_a_watch_counts_once_for_the_named_or_else_the_last_list(events, expected):
    impressions = [
        Impression("u", "first", ("m", "n"), 100),
        Impression("u", "second", ("m",), 200),
    ]
    outcomes = list(attribute_watches(events, impressions))
    assert sum(outcome.impression_count for outcome in outcomes) == 3
    assert [outcome.recommendation_id for outcome in outcomes if outcome.watch_count] == expected


def test_models_results_reports_each_row_and_forgets_a_deleted_user(trained, tmp_path):
    repository = ModelRepository(shutil.copytree(trained("popular"), tmp_path / "models"))
    version, now = repository.get_live_version(), time.time()
    with open_store(repository) as store:
        for user_id, row in (("u1", Row.TOP_PICKS), ("u2", Row.TRENDING), ("u3", Row.TRENDING)):
            list_id = create_recommendation_id(version, row)
            store.record_impression(Impression(user_id, list_id, ("m1", "m2"), now - 60))
        store.record_events([Event("u2", "m1", None, now), Event("u3", "m1", None, now)])
        store.delete_user("u3")
    output = json.loads(run_cli("models", "results", repository.path, "--json").out)
    columns = "row", "users", "impressions", "watches", "rate"
    assert [[row[column] for column in columns] for row in output["results"]] == [
        ["all", 2, 4, 1, 0.25],
        ["top-picks", 1, 2, 0, 0],
        ["trending", 1, 2, 1, 0.5],
    ]
    assert "50.00%" in run_cli("models", "results", repository.path).out
