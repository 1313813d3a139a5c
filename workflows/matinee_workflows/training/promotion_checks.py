"""The checks that a new version must pass to replace the live version."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from matinee_export.data.movie import Movie
from matinee_export.errors import VersionError
from matinee_export.format.manifest import Manifest
from matinee_training.models.registry import get_model_class
from matinee_workflows.training.inputs import TrainingData
from matinee_workflows.training.live_version import DESCRIPTION_FIELDS, LiveVersion
from matinee_workflows.training.validation import MIN_VALIDATION_RATINGS, ValidationResult

_MIN_VALIDATION_EVENTS = 200  # With fewer, a comparison of metrics is noise.
_MIN_RELATIVE_RMSE_GAIN = 0.005
_MIN_NDCG_RATIO = 0.7  # Of the live version's. Lower tolerates more noise, and more regression.
_MAX_EDITED_MOVIES = 10  # Removing a field from this many movies is an edit, not a loss.


class NotPromotedError(Exception):
    """The new version was written but failed a check, so the live version is unchanged."""

    def __init__(self, manifest: Manifest, reason: str) -> None:
        super().__init__(f"version {manifest.name} was not promoted: {reason}")
        self.manifest = manifest


@dataclass(frozen=True)
class TrainingRun:
    """A finished training."""

    manifest: Manifest
    data: TrainingData
    validation: ValidationResult
    initial_live: LiveVersion | None  # The live version when the run began.
    inherits_model: bool  # No model was named.
    inherits_scale: bool  # No scale was given.


def find_rejection_reason(run: TrainingRun, live: LiveVersion) -> str | None:
    """Return why the version of `run` must not replace `live`, or None if it may."""
    checks = (
        _check_concurrent_change,
        _check_event_count,
        _check_event_times,
        _check_baseline_gain,
        _check_list_quality,
        _check_descriptions,
    )
    return next((reason for check in checks for reason in check(run, live)), None)


def _check_concurrent_change(run: TrainingRun, live: LiveVersion) -> Iterator[str]:
    """A version that went live during the run must not be undone by older inputs."""
    new, current = run.manifest, live.manifest
    if run.initial_live and run.initial_live.manifest.name == current.name:
        return
    prefix = f"version {current.name} went live during the training, and has"
    source = current.training.source
    if (source.read_time if source else current.created) > run.data.source.read_time:
        yield f"{prefix} newer data"
    if run.inherits_scale and current.scale not in (None, new.scale):
        yield f"{prefix} another scale"
    initial = run.initial_live.manifest.training.model if run.initial_live else new.training.model
    overrides = run.initial_live.overrides if run.initial_live else new.training.overrides
    if run.inherits_model and (initial, overrides) != (current.training.model, live.overrides):
        yield f"{prefix} another model or other settings"


def _check_event_count(run: TrainingRun, live: LiveVersion) -> Iterator[str]:
    total, live_total = run.manifest.event_count, live.manifest.event_count
    count, training = run.data.source.event_count, live.manifest.training
    if training.source:
        live_count = training.source.event_count
    else:  # An older manifest has only the total, which may include all of today's stored events.
        has_stored_events = training.store is not None and training.store.revision > 0
        live_count = live_total - (max(total - count, 0) if has_stored_events else 0)
    if 2 * count < live_count:
        yield f"its file has {count:,} events, under half of the live version's {live_count:,}"
    if 2 * total < live_total:
        yield f"it has {total:,} events, under half of the live version's {live_total:,}"


def _check_event_times(run: TrainingRun, live: LiveVersion) -> Iterator[str]:
    source = live.manifest.training.source
    if source and 0 < run.data.latest_file_time < source.recent_event_time:
        yield "its file is older: a tenth of the live version's file is later than all of it"


def _check_baseline_gain(run: TrainingRun, _live: LiveVersion) -> Iterator[str]:
    result = run.validation
    is_baseline = get_model_class(run.manifest.training.model).is_baseline
    if is_baseline or result.event_count < _MIN_VALIDATION_EVENTS:
        return
    model, baseline = result.model_metrics, result.baseline_metrics
    has_rmse = "rmse" in model and result.rating_count >= MIN_VALIDATION_RATINGS
    max_rmse_ratio = 1 - _MIN_RELATIVE_RMSE_GAIN
    lower_rmse = has_rmse and model["rmse"].value < max_rmse_ratio * baseline["rmse"].value
    if not (lower_rmse or result.has_better_lists):
        yield "its validation metrics are no better than the baseline's"


def _check_list_quality(run: TrainingRun, live: LiveVersion) -> Iterator[str]:
    """Compare with the live version's own validation: it has since been fitted on those events."""
    result, recorded = run.validation, live.manifest.training.validation
    ndcg = result.model_metrics.get("ndcg")
    if not (ndcg and recorded and "ndcg" in recorded.model):
        return
    if result.event_count < _MIN_VALIDATION_EVENTS or ndcg.high is None:
        return
    if result.split.startswith("after:") != recorded.split.startswith("after:"):
        return  # The NDCG of a replay is not comparable with that of a per-user split.
    live_ndcg, live_baseline = recorded.model["ndcg"], recorded.baseline.get("ndcg")
    live_low = live_ndcg if recorded.ndcg_lower_bound is None else recorded.ndcg_lower_bound
    # If the baseline decreased too, the validation set differs, so lower the threshold.
    discount = min(1, result.baseline_metrics["ndcg"].value / live_baseline) if live_baseline else 1
    if ndcg.value < _MIN_NDCG_RATIO * discount * live_ndcg and ndcg.high < discount * live_low:
        yield (
            f"its lists are far worse: NDCG@10 is {ndcg.value:.4f}, "
            f"and the live version's was {live_ndcg:.4f}"
        )


def _check_descriptions(run: TrainingRun, live: LiveVersion) -> Iterator[str]:
    live_movies: list[Movie] = []
    with suppress(VersionError):  # A damaged version cannot serve, so it must be replaceable.
        live_movies = live.described_movies
    by_id = {movie.movie_id: movie for movie in run.data.dataset.catalog.movies}
    for field in DESCRIPTION_FIELDS:
        movie_ids = [movie.movie_id for movie in live_movies if getattr(movie, field)]
        lost_count = sum(not getattr(by_id.get(id_), field, None) for id_ in movie_ids)
        is_edit = lost_count <= min(_MAX_EDITED_MOVIES, len(live_movies) // 2)
        if 2 * lost_count > len(movie_ids) and not is_edit:
            yield (
                f"it lacks the {field} of {lost_count:,} movies, "
                f"out of {len(movie_ids):,} in the live version"
            )
