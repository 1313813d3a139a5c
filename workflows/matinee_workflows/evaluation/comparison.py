"""Compares models with the popular and trending baselines on held-out events."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

import numpy as np

from matinee_export.errors import InputError
from matinee_training.config import FitContext, ProgressEvent, Settings
from matinee_training.data.loader import DataSource, read_and_summarize, read_raw_dataset
from matinee_training.data.options import ReadOptions
from matinee_training.data.raw_dataset import RawDataset, build_dataset
from matinee_training.evaluation import metrics
from matinee_training.evaluation.metrics import METRICS, ConfusionMatrix, Estimate
from matinee_training.evaluation.splits import Split, align_test_events
from matinee_training.models.registry import DEFAULT_MODEL, get_model_class
from matinee_workflows.evaluation.holdout import (
    CONFUSION_LENGTHS,
    Holdout,
    Measurement,
    get_relevance_threshold,
)
from matinee_workflows.evaluation.replay import TRENDING, Replay
from matinee_workflows.progress import with_progress_bar
from matinee_workflows.training.fitting import (
    BASELINE_MODEL,
    fit_model,
    open_temporary_engine,
    select_device,
)
from matinee_workflows.training.settings import get_setting_keys, parse_settings
from matinee_workflows.training.thread_limits import limit_threads
from matinee_workflows.training.validation import validate_model


@dataclass(frozen=True)
class ModelResult:
    settings: dict[str, Any]
    metrics: dict[str, Estimate]
    confusion: list[ConfusionMatrix]
    fit_seconds: float  # The mean over folds.


@dataclass(frozen=True)
class Evaluation:
    """The counts and metrics over all folds.

    The last entry of `models` is `popular`. In a replay, `trending` precedes it.
    """

    split: str
    folds: int
    seed: int
    good_rating: float | None  # None if every event is relevant.
    test_events: int
    test_users: int
    models: dict[str, ModelResult]

    def group_by_metric(self) -> dict[str, dict[str, Estimate]]:
        """Return the estimates by metric and then by model, omitting those that do not apply."""
        rows: dict[str, dict[str, Estimate]] = {name: {} for name in METRICS}
        for model, result in self.models.items():
            for name, estimate in result.metrics.items():
                rows[name][model] = estimate
        return {name: row for name, row in rows.items() if row}


@with_progress_bar
@limit_threads()
def evaluate(
    data: DataSource,
    *,
    movies: DataSource | None = None,
    models: Sequence[str] = (DEFAULT_MODEL,),
    settings: Mapping[str, Any] | None = None,
    split: str | None = None,
    test: DataSource | None = None,
    folds: int = 1,
    good_rating: float | None = None,
    confusion: bool = False,
    most_users: int | None = None,
    seed: int = 0,
    device: str = "auto",
    read_options: ReadOptions | None = None,
    say: Callable[[str], None] = lambda message: None,
    report: Callable[[ProgressEvent], None] = lambda event: None,
) -> Evaluation:
    """Fit each of `models` as `train` would, and evaluate it on `test` or a `split` of `data`.

    A key of `settings` applies to every model that has it, and `MODEL:KEY` to one model.
    """
    if test is not None and (split or folds != 1):
        raise InputError("--test defines the split: use it without --split and --folds")
    names = [*dict.fromkeys(name for name in models if name != BASELINE_MODEL), BASELINE_MODEL]
    settings_by_model = _assign_settings(names, settings or {})
    evaluators = [_ModelEvaluator(name, settings_by_model[name]) for name in names]
    splitter = Split.parse(split) if split else None
    context = FitContext(seed, select_device(device), report)
    options = read_options or ReadOptions()
    raw_dataset = read_and_summarize(data, movies, options, say)
    relevance_threshold = get_relevance_threshold(good_rating, raw_dataset)
    if test is None:
        dataset = build_dataset(raw_dataset)
        splitter = splitter or Split.choose_default(dataset, folds, relevance_threshold)
        fold_datasets = splitter.generate_folds(dataset, folds, seed)
    else:
        test_options = replace(options, scale=raw_dataset.scale, query=None)
        raw_test, _ = read_raw_dataset(test, None, test_options)
        fold_datasets = iter([align_test_events(raw_dataset, raw_test, say)])
        _report_cold_start_counts(raw_dataset, raw_test, say)
    include_confusion = confusion or bool(splitter and splitter.given is not None)
    holdout_type = Replay if splitter and splitter.after is not None else Holdout
    test_lengths = []
    for fold, (train_set, test_set) in enumerate(fold_datasets, 1):
        holdout = holdout_type(train_set, test_set, most_users, seed, relevance_threshold)
        test_lengths.append(holdout.test_events.lengths)
        for evaluator in evaluators:
            label = f"fold {fold}/{folds}, {evaluator.name}" if folds > 1 else evaluator.name
            evaluator.evaluate_fold(holdout, label_progress(context, label), include_confusion)
    results = {evaluator.name: evaluator.build_result() for evaluator in evaluators}
    if isinstance(holdout, Replay):
        results[TRENDING] = _build_result(holdout.measure_trending(include_confusion), {}, 0.0)
        results[BASELINE_MODEL] = results.pop(BASELINE_MODEL)
    scale, fraction = holdout.train.scale, holdout.min_relevant_fraction
    return Evaluation(
        split=splitter.name if splitter else "test file",
        folds=folds,
        seed=seed,
        good_rating=round(scale.to_rating(fraction), 4) if scale and fraction is not None else None,
        test_events=int(np.sum(test_lengths)),
        test_users=int(np.count_nonzero(np.sum(test_lengths, axis=0))),
        models=results,
    )


def label_progress(context: FitContext, label: str) -> FitContext:
    """Return a context that prefixes the stage of each progress event with `label`."""
    report = context.report
    return replace(context, report=lambda e: report(replace(e, stage=f"{label}: {e.stage}")))


@dataclass
class _ModelEvaluator:
    """Accumulates one model's metrics over the folds."""

    name: str
    settings: Settings
    total: Measurement = field(default_factory=Measurement)
    fit_seconds: list[float] = field(default_factory=list)

    def evaluate_fold(self, holdout: Holdout, context: FitContext, include_confusion: bool) -> None:
        start = perf_counter()
        result = validate_model(holdout.train, self.name, self.settings, context, evaluate=False)
        fitted = fit_model(holdout.train, self.name, result.settings, context)
        self.fit_seconds.append(perf_counter() - start)
        context.report(ProgressEvent("evaluating", 0, 1))
        with open_temporary_engine(fitted, holdout.train) as engine:
            measurement = holdout.measure_engine(engine, confusion=include_confusion)
        if self.name == BASELINE_MODEL:
            sums = holdout.evaluate_mean_rating() | measurement.metric_sums
            measurement = replace(measurement, metric_sums=sums)
        metrics.add_metric_sums(self.total.metric_sums, measurement.metric_sums)
        self.total.confusion_sums.extend(measurement.confusion_sums)
        context.report(ProgressEvent("evaluating", 1, 1))

    def build_result(self) -> ModelResult:
        settings = self.settings.model_dump(mode="json", by_alias=True)
        return _build_result(self.total, settings, float(np.mean(self.fit_seconds)))


def _build_result(total: Measurement, settings: dict[str, Any], fit_seconds: float) -> ModelResult:
    confusion = []
    if total.confusion_sums:
        sums = np.sum(total.confusion_sums, axis=0)
        confusion = metrics.build_confusion_table(CONFUSION_LENGTHS, sums)
    return ModelResult(
        settings, metrics.compute_estimates(total.metric_sums), confusion, fit_seconds
    )


def _report_cold_start_counts(
    train: RawDataset, test: RawDataset, log_message: Callable[[str], None]
) -> None:
    """Count the test set's users and movies that have no training event."""
    for column, noun in (("user_id", "users"), ("movie_id", "movies")):
        test_ids = test.events.select(column).unique()
        missing_count = len(test_ids.join(train.events.select(column), on=column, how="anti"))
        summary = f"{missing_count:,} of {len(test_ids):,} test {noun} have no training event"
        if missing_count == len(test_ids):
            log_message(f"warning: {summary}; check that both files use the same ids")
        elif missing_count:
            log_message(summary)


def _assign_settings(models: Sequence[str], overrides: Mapping[str, Any]) -> dict[str, Settings]:
    overrides_by_model: dict[str, dict[str, Any]] = defaultdict(dict)
    # `MODEL:KEY` is applied last, so that it takes precedence over `KEY`.
    for qualified_key, value in sorted(overrides.items(), key=lambda item: ":" in item[0]):
        model, _, key = qualified_key.rpartition(":")
        if model and model not in models:
            raise InputError(f"setting {qualified_key}: {model} is not among the models")
        targets = [model] if model else [name for name in models if _has_setting(name, key)]
        # An unknown key goes to the first model, whose error lists the valid keys.
        for name in targets or models[:1]:
            overrides_by_model[name][key] = value
    return {name: parse_settings(name, overrides_by_model[name]) for name in models}


def _has_setting(model: str, key: str) -> bool:
    keys = get_setting_keys(get_model_class(model).settings_type)
    return key.replace("-", "_").partition(".")[0] in keys.values()
