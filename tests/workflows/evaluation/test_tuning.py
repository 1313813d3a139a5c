import shlex
from typing import Annotated

import optuna
import polars as pl
import pytest
from pydantic import Field
from typer.testing import CliRunner

from matinee_export.errors import InputError
from matinee_training.config import ProgressEvent, Settings, Tunable
from matinee_training.models.popular import Popular
from matinee_workflows import tune
from matinee_workflows.cli import app
from matinee_workflows.evaluation import tuning
from tests.support.planted_data import START_TIME, generate_planted_ratings

RATINGS = generate_planted_ratings()[0].head(1800)


class NestedSettings(Settings):
    learning_rate: Annotated[float | None, Tunable(0.01, 1, log=True), Field(alias="rate")] = None


class StubSettings(Settings):
    size: Annotated[int, Tunable(1, 50)] = 40
    fixed: int = 1
    nested: Annotated[NestedSettings, Field(alias="inner")] = NestedSettings()


@pytest.fixture
def trial_settings(monkeypatch):
    """Replace the objective of `popular` with its `size` setting, and record each trial."""
    trials = []

    def compute_objective(tuner, values, context):
        settings = tuning.parse_settings("popular", tuner.fixed_settings | values)
        trials.append(settings)
        for number in range(10):
            context.report(ProgressEvent("fit", number, 10, validation_error=settings.size))
        return settings.size

    monkeypatch.setattr(Popular, "settings_type", StubSettings)
    monkeypatch.setattr(tuning._Tuner, "_compute_objective", compute_objective)
    return trials


def run_tune(ratings=RATINGS, **options):
    return tune(ratings, **{"model": "popular", "metric": "rmse", "trials": 3} | options)


def test_tune_prints_the_best_trial_as_options_for_train(tmp_path):
    RATINGS.write_csv(data := tmp_path / "ratings.csv")
    storage = f"sqlite:///{tmp_path}/study.db"
    options = ["--model", "bayes-mf", "--set", "watch-factors=8"]
    command = ["tune", str(data), *options, "--trials", "2", "--storage", storage]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    best = optuna.load_study(study_name="bayes-mf", storage=storage).best_trial
    best_settings = dict(word.split("=") for word in shlex.split(result.stdout)[3::2])
    settings = tuning.parse_settings("bayes-mf", best_settings)
    assert result.stdout.startswith("--model bayes-mf --set watch_factors=8")
    assert best.params.items() <= settings.model_dump(by_alias=True).items()
    assert f"RMSE {best.value:.4f}" in result.stderr


def test_tune_starts_from_defaults_searches_nested_settings_by_alias_and_prunes(trial_settings):
    result = run_tune(trials=15)
    assert trial_settings[0] == StubSettings()
    assert all(0.01 <= settings.nested.learning_rate <= 1 for settings in trial_settings[1:])
    best = min(trial_settings, key=lambda settings: settings.size)
    assert result.settings == {"size": best.size, "inner.rate": best.nested.learning_rate}
    assert (result.default, result.best, result.trials) == (40, best.size, 15)
    assert result.pruned > 0


def test_tune_maximizes_a_ranking_metric_without_pruning(trial_settings):
    result = run_tune(trials=12, metric="ndcg")
    assert (result.best, result.pruned) == (max(settings.size for settings in trial_settings), 0)


def test_tune_does_not_search_a_fixed_setting(trial_settings):
    assert run_tune(settings={"inner.rate": 0.5}).settings["inner.rate"] == 0.5
    assert {settings.nested.learning_rate for settings in trial_settings} == {0.5}


def test_tune_does_not_search_a_setting_that_the_solver_ignores():
    with pytest.raises(InputError, match="no other setting"):
        run_tune(model="biased-mf", settings={"factors": 4, "regularisation": 1})


@pytest.mark.parametrize("stop_at", [1, 3])
def test_tune_resumes_an_interrupted_study(trial_settings, tmp_path, stop_at):
    def interrupt(event):
        if event.stage.startswith(f"trial {stop_at}/"):
            raise KeyboardInterrupt

    storage = f"sqlite:///{tmp_path}/study.db"
    with pytest.raises(KeyboardInterrupt):
        run_tune(trials=5, storage=storage, report=interrupt)
    trial_settings.pop()
    result = run_tune(trials=5, storage=storage)
    assert (result.trials, result.default, len(set(trial_settings)), len(trial_settings)) == (
        5,
        40,
        5,
        5,
    )


def test_tune_resumes_only_the_same_study_and_ignores_test_ratings(trial_settings, tmp_path):
    storage = f"sqlite:///{tmp_path}/study.db"
    run_tune(storage=storage)
    for options, difference in [
        ({"ratings": RATINGS.head(900)}, "data set"),
        ({"model": "mf", "study": "popular"}, "model"),
        ({"metric": "mae"}, "metric"),
        ({"settings": {"fixed": 2}}, "choice of --set"),
    ]:
        with pytest.raises(InputError, match=f"another {difference}"):
            run_tune(storage=storage, **options)
    is_tested = pl.col("timestamp") >= START_TIME + 24 * 86_400
    flipped = pl.when(is_tested).then(6 - pl.col("rating")).otherwise("rating").alias("rating")
    assert (
        run_tune(RATINGS.with_columns(flipped), storage=storage).trials == len(trial_settings) == 3
    )


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"model": "popular"}, "no setting to tune"),
        ({"metric": "auc"}, "cannot tune for 'auc'"),
        ({"storage": "nonesuch://ann:secret@/studies"}, "cannot open the storage"),
    ],
)
def test_tune_reports_invalid_input_without_the_password(options, expected_error):
    with pytest.raises(InputError, match=expected_error) as raised:
        run_tune(**{"model": "mf"} | options)
    assert "secret" not in str(raised.value)


@pytest.mark.usefixtures("trial_settings")
def test_settings_are_accepted_and_listed_by_alias_only():
    with pytest.raises(InputError, match=r"no setting nested; valid keys: size, fixed, inner$"):
        run_tune(settings={"nested.rate": 0.5})


def test_tune_never_stores_its_study_in_the_input_file(tmp_path):
    RATINGS.write_csv(data := tmp_path / "ratings.csv")
    content = data.read_bytes()
    with pytest.raises(InputError, match="cannot open the storage"):
        tune(data, model="biased-mf", storage=f"sqlite:///{data}")
    assert data.read_bytes() == content
