"""Hyperparameter search with Optuna."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, get_args

import optuna
import xxhash
from optuna.trial import TrialState
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from matinee_export.errors import InputError
from matinee_training.config import FitContext, ProgressEvent, Settings, Tunable
from matinee_training.data.loader import DataSource, read_and_summarize
from matinee_training.data.options import ReadOptions
from matinee_training.data.raw_dataset import build_dataset
from matinee_training.evaluation.metrics import METRICS, RATING_METRICS, compute_estimates
from matinee_training.evaluation.splits import Split
from matinee_training.models.registry import DEFAULT_MODEL, get_model_class
from matinee_workflows.evaluation.comparison import label_progress
from matinee_workflows.evaluation.holdout import Holdout, get_relevance_threshold
from matinee_workflows.evaluation.replay import Replay
from matinee_workflows.progress import with_progress_bar
from matinee_workflows.training.fitting import (
    fit_model,
    open_temporary_engine,
    select_device,
)
from matinee_workflows.training.settings import parse_settings, walk_fields
from matinee_workflows.training.thread_limits import limit_threads
from matinee_workflows.training.validation import validate_model

_MAX_VALIDATION_LISTS = 5000
_STARTUP_TRIALS = 6  # Sampled at random, before TPE takes over.
_PRUNER_WARMUP_STEPS = 4
_FINISHED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class Tuning:
    """A search's result. `default` and `best` are validation metrics; `best` has selection bias."""

    model: str
    metric: str
    trials: int
    pruned: int
    default: float
    best: float
    settings: dict[str, Any]  # The fixed settings and the best trial's.
    trending: float | None = None  # The trending baseline's ranking metric, in a replay.


@with_progress_bar
@limit_threads()
def tune(
    data: DataSource,
    *,
    movies: DataSource | None = None,
    model: str = DEFAULT_MODEL,
    settings: Mapping[str, Any] | None = None,
    trials: int = 30,
    metric: str | None = None,
    split: str | None = None,
    good_rating: float | None = None,
    storage: str | None = None,
    study: str | None = None,
    seed: int = 0,
    device: str = "auto",
    read_options: ReadOptions | None = None,
    say: Callable[[str], None] = lambda message: None,
    report: Callable[[ProgressEvent], None] = lambda event: None,
) -> Tuning:
    """Search the hyperparameters that `settings` does not fix, until the study has `trials` trials.

    The test set that `evaluate` uses for the same `split` and `seed` is excluded.
    """
    fixed = {key.replace("-", "_"): value for key, value in (settings or {}).items()}
    search_space = [p for p in _find_parameters(parse_settings(model, fixed)) if p.key not in fixed]
    if not search_space:
        raise InputError(f"{model} has no {'other ' if fixed else ''}setting to tune")
    metric = metric or ("rmse" if get_model_class(model).needs_ratings else "ndcg")
    if metric not in (objectives := [name for name in METRICS if METRICS[name].better]):
        raise InputError(f"cannot tune for {metric!r}; choose from {', '.join(objectives)}")
    context = FitContext(seed, select_device(device), report)
    raw_dataset = read_and_summarize(data, movies, read_options or ReadOptions(), say)
    dataset = build_dataset(raw_dataset)
    threshold = get_relevance_threshold(good_rating, raw_dataset)
    outer_split = Split.parse(split) if split else Split.choose_default(dataset, 1, threshold)
    ((train_and_validation, _),) = outer_split.generate_folds(dataset, 1, seed)
    inner_split = outer_split
    if outer_split.after is not None:
        inner_split = Split.choose_default(train_and_validation, 1, threshold)
    ((train, validation),) = inner_split.generate_folds(train_and_validation, 1, seed + 1)
    if inner_split.after is None:
        holdout = Holdout(train, validation, _MAX_VALIDATION_LISTS, seed, threshold)
    else:
        holdout = Replay(train, validation, None, seed, threshold, max_lists=_MAX_VALIDATION_LISTS)
    # These keys are stored in the study, and are compared when it is resumed.
    identity = {"model": model, "split": outer_split.name, "seed": seed, "good rating": good_rating}
    identity |= {"data set": _hash_data(holdout), "metric": metric, "choice of --set": fixed}
    tuner = _Tuner(model, fixed, search_space, metric, holdout, context, say)
    result = tuner.run_study(_open_study(storage, study or model, metric, identity), trials)
    return replace(result, trending=_evaluate_trending(holdout, metric))


def _evaluate_trending(holdout: Holdout, metric: str) -> float | None:
    if metric in RATING_METRICS or not isinstance(holdout, Replay):
        return None
    estimate = compute_estimates(holdout.measure_trending().metric_sums).get(metric)
    return estimate.value if estimate else None


@dataclass(frozen=True)
class _Hyperparameter:
    key: str
    default: float | None
    bounds: Tunable
    is_integer: bool

    def suggest_value(self, trial: optuna.Trial) -> float:
        low, high, log = self.bounds.low, self.bounds.high, self.bounds.log
        if self.is_integer:
            return trial.suggest_int(self.key, int(low), int(high), log=log)
        # Rounded before the fit, so that the printed value is both short and exact.
        return float(f"{trial.suggest_float(self.key, low, high, log=log):.3g}")

    @property
    def is_default_in_bounds(self) -> bool:
        return self.default is not None and self.bounds.low <= self.default <= self.bounds.high


def _find_parameters(settings: Settings) -> Iterator[_Hyperparameter]:
    for key, owner, name in walk_fields(settings):
        field, value = type(owner).model_fields[name], getattr(owner, name)
        is_integer = int in (field.annotation, *get_args(field.annotation))
        for metadata in field.metadata:
            if isinstance(metadata, Tunable) and name not in owner.inactive_fields:
                yield _Hyperparameter(key, value, metadata, is_integer)


@dataclass(frozen=True)
class _Tuner:
    model: str
    fixed_settings: dict[str, Any]
    search_space: list[_Hyperparameter]
    metric: str
    holdout: Holdout
    context: FitContext
    log_message: Callable[[str], None]

    def run_study(self, study: optuna.Study, trial_count: int) -> Tuning:
        if finished_count := len(study.get_trials(states=_FINISHED_STATES)):
            self.log_message(f"Resuming the study after {finished_count} of {trial_count} trials.")
        else:
            defaults = {p.key: p.default for p in self.search_space if p.is_default_in_bounds}
            study.enqueue_trial(defaults)
        # With the original seed, a resumed study would repeat its first trials.
        seed = (self.context.seed + finished_count) % 2**32
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIALS, seed=seed)
        for number in range(finished_count + 1, trial_count + 1):
            self._run_trial(study, f"trial {number}/{trial_count}", use_defaults=number == 1)
        finished = study.get_trials(states=_FINISHED_STATES)
        return Tuning(
            model=self.model,
            metric=self.metric,
            trials=len(finished),
            pruned=sum(trial.state == TrialState.PRUNED for trial in finished),
            default=finished[0].values[0],
            best=study.best_value,
            settings=self.fixed_settings | study.best_trial.user_attrs["settings"],
        )

    def _run_trial(self, study: optuna.Study, label: str, use_defaults: bool) -> None:
        trial, values = study.ask(), {}
        for parameter in self.search_space:
            if not use_defaults:
                values[parameter.key] = parameter.suggest_value(trial)
            elif parameter.is_default_in_bounds:
                parameter.suggest_value(trial)  # Records the enqueued default for the sampler.
        trial.set_user_attr("settings", values)
        summary = " ".join(f"{key}={value}" for key, value in values.items()) or "the defaults"
        context = self._add_pruning(label_progress(self.context, label), trial)
        try:
            objective = self._compute_objective(values, context)
        except (optuna.TrialPruned, InputError) as error:
            if use_defaults:
                study.tell(trial, state=TrialState.FAIL)
                raise
            study.tell(trial, state=TrialState.PRUNED)
            self.log_message(f"{label}: pruned ({error}) with {summary}")
        else:
            study.tell(trial, objective)
            title = METRICS[self.metric].title
            self.log_message(f"{label}: {title} {objective:.4f} with {summary}")

    def _add_pruning(self, context: FitContext, trial: optuna.Trial) -> FitContext:
        """Prune only for rating metrics: the reported RMSE is a poor proxy for ranking quality."""
        steps = count()

        def report_progress(event: ProgressEvent) -> None:
            context.report(event)
            if event.validation_error is not None and self.metric in RATING_METRICS:
                trial.report(event.validation_error, next(steps))
                if trial.should_prune():
                    raise optuna.TrialPruned("validation error above the median")

        return replace(context, report=report_progress)

    def _compute_objective(self, values: dict[str, float], context: FitContext) -> float:
        holdout, settings = self.holdout, parse_settings(self.model, self.fixed_settings | values)
        result = validate_model(holdout.train, self.model, settings, context, evaluate=False)
        fitted = fit_model(holdout.train, self.model, result.settings, context)
        is_rating_metric = self.metric in RATING_METRICS
        with open_temporary_engine(
            fitted, holdout.train, accelerate=not is_rating_metric
        ) as engine:
            sums = holdout.measure_engine(
                engine, ratings=is_rating_metric, lists=not is_rating_metric
            ).metric_sums
        if not (estimate := compute_estimates(sums).get(self.metric)):
            raise InputError(f"--metric {self.metric} is undefined for {self.model} on this data")
        return estimate.value


def _open_study(url: str | None, name: str, metric: str, identity: dict[str, Any]) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(
            storage=url,
            study_name=name,
            direction="minimize" if METRICS[metric].better == "lower" else "maximize",
            pruner=optuna.pruners.MedianPruner(3, n_warmup_steps=_PRUNER_WARMUP_STEPS),
            load_if_exists=True,
        )
    except (SQLAlchemyError, ImportError, ValueError) as error:
        # The original message may contain the URL, including its password.
        if isinstance(error, OperationalError) and not str(url).startswith("sqlite"):
            raise ConnectionError("cannot connect to the --storage database") from None
        raise InputError(
            f"cannot open the storage ({type(error).__name__}); "
            "--storage must be an existing database, or a file such as sqlite:///tuning.db"
        ) from None
    if not study.trials:
        study.set_user_attr("purpose", identity)
    stored = study.user_attrs.get("purpose", {})
    if mismatch := next((key for key in identity if stored.get(key) != identity[key]), None):
        raise InputError(f"study {name} was created with another {mismatch}; use a new --study")
    return study


def _hash_data(holdout: Holdout) -> str:
    metadata = json.dumps([holdout.train.catalog.movies, str(holdout.train.scale)])
    digest = xxhash.xxh3_128(metadata.encode())
    for dataset in (holdout.train, holdout.test):
        events = dataset.histories
        columns = events.offsets, events.movies, events.ratings, events.times, dataset.confidences
        for column in columns:
            if column is not None:
                digest.update(column.data)
    return digest.hexdigest()
