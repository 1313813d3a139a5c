"""The first of a training's two fits, which holds out a validation set."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.errors import InputError
from matinee_export.format.manifest import LearningCurvePoint, ValidationMetrics
from matinee_server.engine.engine import Engine
from matinee_training.config import FitContext, ProgressEvent, Settings
from matinee_training.data.dataset import Dataset
from matinee_training.evaluation import splits
from matinee_training.evaluation.metrics import (
    RATING_METRICS,
    Estimate,
    compute_estimates,
    is_significantly_higher,
)
from matinee_training.models.registry import get_model_class
from matinee_workflows.evaluation.holdout import Holdout
from matinee_workflows.evaluation.replay import TRENDING, Replay
from matinee_workflows.training.fitting import fit_model, open_temporary_engine

_VALIDATION_FRACTION = 0.1
# These limits trade the precision of the metrics against the duration of a training.
_MAX_VALIDATION_LISTS = 1000
_MAX_REPLAY_EVENTS = 15_000
_REPLAY_STEPS = 10
MIN_VALIDATION_RATINGS = 100  # With fewer, a rating error is noise.
TRENDING_NDCG = f"{TRENDING}_ndcg"  # A key of the baseline's metrics, in a replay.


@dataclass(frozen=True)
class ValidationResult:
    settings: Settings  # With the values that validation decided, such as the epoch count.
    curves: list[LearningCurvePoint]
    split: str
    event_count: int
    rating_count: int
    model_metrics: dict[str, Estimate] = field(default_factory=dict)
    baseline_metrics: dict[str, Estimate] = field(default_factory=dict)
    has_better_lists: bool = False  # Than the baseline's, by more than sampling noise.

    def to_manifest_entry(self) -> ValidationMetrics | None:
        model, baseline = (
            {name: estimate.value for name, estimate in metrics.items()}
            for metrics in (self.model_metrics, self.baseline_metrics)
        )
        if not model:
            return None
        lower_bound = (self.model_metrics["ndcg"].low or 0) if "ndcg" in model else None
        return ValidationMetrics(
            split=self.split, model=model, baseline=baseline, ndcg_lower_bound=lower_bound
        )


class _Partition(NamedTuple):
    split: str
    train: Dataset
    validation: Dataset  # A tenth of each history, which selects settings and measures ratings.
    later: Dataset | None = None  # The latest events of all users, which measure lists.


def validate_model(
    dataset: Dataset, model_name: str, settings: Settings, context: FitContext, *, evaluate: bool
) -> ValidationResult:
    """Fit without the held-out events; with `evaluate`, score the model and baselines on them.

    The model is not returned, because a large data set leaves no memory for two fits.
    """
    if get_model_class(model_name).needs_ratings and not dataset.histories.rated.any():
        raise InputError(f"{model_name} needs ratings that differ; for watches, use two-stage")
    partition = _partition_dataset(dataset, context.seed)
    split, train, validation, later = partition
    curves: list[LearningCurvePoint] = []

    def record_progress(event: ProgressEvent) -> None:
        context.report(event)
        if event.training_error is not None or event.validation_error is not None:
            curves.append(LearningCurvePoint.model_validate(event, from_attributes=True))

    fit_context = replace(context, report=record_progress, is_replayed=later is not None)
    fitted = fit_model(train, model_name, settings, fit_context, validation)
    event_count = max(len(validation.histories), len(later.histories) if later else 0)
    rating_count = int(validation.histories.rated.sum())
    result = ValidationResult(fitted.model.settings, curves, split, event_count, rating_count)
    if not (evaluate and result.event_count):
        return result
    with open_temporary_engine(fitted, train, accelerate=False) as engine:
        return _add_metrics(result, partition, engine)


def _add_metrics(
    result: ValidationResult, partition: _Partition, engine: Engine
) -> ValidationResult:
    _, train, validation, later = partition
    holdout = Holdout(train, validation, _MAX_VALIDATION_LISTS, is_live=later is not None)
    model = compute_estimates(holdout.measure_engine(engine, lists=not later).metric_sums)
    baseline = compute_estimates(holdout.measure_popular().metric_sums)
    if not later:
        is_better = _exceeds_baseline(model, baseline)
        return replace(
            result, model_metrics=model, baseline_metrics=baseline, has_better_lists=is_better
        )
    replay = Replay(train, later, step_count=_REPLAY_STEPS, max_lists=_MAX_VALIDATION_LISTS)
    sums = replay.measure_engine(engine, ratings=False).metric_sums
    popular_sums = replay.measure_popular().metric_sums
    is_better = is_significantly_higher(sums["ndcg"], popular_sums["ndcg"])
    if not is_better:  # A replay may have few users, or mostly new ones: try the larger holdout.
        lists = holdout.measure_engine(Engine(engine.version), ratings=False)
        is_better = _exceeds_baseline(compute_estimates(lists.metric_sums), baseline)
    baseline = {name: baseline[name] for name in RATING_METRICS if name in baseline}
    baseline |= compute_estimates({name: popular_sums[name] for name in sums})
    if ndcg := compute_estimates(replay.measure_trending().metric_sums).get("ndcg"):
        baseline[TRENDING_NDCG] = ndcg
    model |= compute_estimates(sums)
    return replace(
        result, model_metrics=model, baseline_metrics=baseline, has_better_lists=is_better
    )


def _exceeds_baseline(model: dict[str, Estimate], baseline: dict[str, Estimate]) -> bool:
    return "ndcg" in model and model["ndcg"].value > (baseline["ndcg"].high or 0)


def _partition_dataset(dataset: Dataset, seed: int) -> _Partition:
    """Hold out a tenth of each history, and the latest events of all users if they allow a replay.

    The latest events cannot select settings: most may belong to users with no training event.
    """
    events = dataset.histories
    split, mask = _select_validation_events(dataset, seed)
    fraction = min(_VALIDATION_FRACTION, _MAX_REPLAY_EVENTS / len(events))
    cutoff = splits.find_replay_cutoff(dataset, fraction)
    if cutoff is not None:
        is_later = events.times >= cutoff
        later_counts = np.bincount(events.users[is_later], minlength=events.user_count)
        # A replayed user keeps every earlier event, and validates on the next ones instead.
        next_counts = (
            (events.lengths - later_counts) * _VALIDATION_FRACTION // (1 - _VALIDATION_FRACTION)
        )
        positions = splits.compute_event_positions(events)
        is_next = is_later & (positions >= (later_counts - next_counts)[events.users])
        is_validated = np.where(later_counts[events.users] > 0, is_next, mask)
        is_trained = ~(is_later | is_validated)
        if dataset.is_implicit and not mask[events.rated].any():
            is_validated &= ~events.rated
        has_ratings = 2 * events.rated[is_trained].sum() >= events.rated.sum()
        if has_ratings and 2 * is_validated.sum() >= mask.sum():
            datasets = map(dataset.select_events, (is_trained, is_validated, is_later))
            return _Partition(splits.Split.from_cutoff(cutoff).name, *datasets)
    return _Partition(split, dataset.select_events(~mask), dataset.select_events(mask))


def _select_validation_events(dataset: Dataset, seed: int) -> tuple[str, Array]:
    """Split by time, or at random if there are no times or most histories are too short."""
    events = dataset.histories
    split, mask = "time", splits.select_latest_holdout(events, _VALIDATION_FRACTION, seed)
    if not dataset.has_times or mask.mean() < _VALIDATION_FRACTION / 2:
        split, mask = "random", splits.sample_random_holdout(events, _VALIDATION_FRACTION, seed)
    is_held_out = mask[events.rated]
    if is_held_out.all() or (dataset.is_implicit and is_held_out.sum() < MIN_VALIDATION_RATINGS):
        # Validate on the watches: the fit needs ratings, and a few must not select its settings.
        mask[events.rated] = False
    if mask.all():
        mask[:] = False
    return split, mask
