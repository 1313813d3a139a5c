"""The training pipeline: load, validate, fit, export, check and promote."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from matinee_export.errors import InputError
from matinee_export.format.manifest import Manifest
from matinee_export.repository.model_repository import ModelRepository
from matinee_training.config import FitContext, ProgressEvent
from matinee_training.data.loader import DataSource
from matinee_training.data.options import ReadOptions
from matinee_training.optimization import distributed
from matinee_workflows.progress import with_progress_bar
from matinee_workflows.training.activity_export import write_activity
from matinee_workflows.training.fitting import export_version, fit_model, select_device
from matinee_workflows.training.inputs import load_training_data, select_model
from matinee_workflows.training.last_training import record_last_training
from matinee_workflows.training.live_version import LiveVersion
from matinee_workflows.training.movies_file import record_file_changes
from matinee_workflows.training.promotion import check_promotion, promote_or_reject
from matinee_workflows.training.promotion_checks import TrainingRun
from matinee_workflows.training.settings import parse_settings
from matinee_workflows.training.thread_limits import limit_threads
from matinee_workflows.training.validation import validate_model


@with_progress_bar
@record_last_training
@limit_threads()
def train(
    data: DataSource | None,
    out: str | Path,
    *,
    movies: DataSource | None = None,
    model: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    store: str | None = None,
    promote: bool = True,
    read_options: ReadOptions | None = None,
    say: Callable[[str], None] = lambda message: None,
    report: Callable[[ProgressEvent], None] = lambda event: None,
) -> Manifest | None:
    """Train on `data` and the stored feedback, and add a version to the model repository `out`.

    `data` is a file, a MovieLens data set or a data frame; None trains on the store alone.
    `model` (with its settings), `movies`
    and the rating scale default to the live version's. `say` receives messages, and `report`
    progress events. Returns the manifest; under `torchrun`, all ranks but 0 return None. Raises
    `NotPromotedError` if `promote` is set and the version fails a promotion check.
    """
    context = FitContext(seed, select_device(device), report)
    repository, options = ModelRepository(out), read_options or ReadOptions()
    with distributed.join_process_group(context.device):
        # Only rank 0 reads: the pointer and the store may change, and all ranks must agree.
        is_rank_zero = distributed.is_rank_zero()
        live = _read_live_version(repository, say) if is_rank_zero else None
        model_name, overrides = distributed.broadcast_from_rank_zero(
            lambda: select_model(model, settings or {}, live, say)
        )
        inputs = distributed.broadcast_from_rank_zero(
            lambda: load_training_data(data, movies, options, repository, store, live, say)
        )
        dataset, model_settings = inputs.dataset, parse_settings(model_name, overrides)
        result = validate_model(dataset, model_name, model_settings, context, evaluate=is_rank_zero)
        fitted = fit_model(dataset, model_name, result.settings, context)
    if not is_rank_zero:
        return None
    provenance = {
        "overrides": overrides,
        "source": inputs.source,
        "store": inputs.checkpoint,
        "validation": result.to_manifest_entry(),
        "curves": result.curves,
    }
    fitted = replace(fitted, training=fitted.training.model_copy(update=provenance))
    report(ProgressEvent("export", 0, 1))
    with repository.create_version() as (name, staging_directory):
        inputs.movies_file.save_digests(staging_directory)
        write_activity(fitted.model, dataset, staging_directory)
        manifest = export_version(fitted, dataset, name, staging_directory)
    report(ProgressEvent("export", 1, 1))
    run = TrainingRun(
        manifest, inputs, result, live, inherits_model=not model, inherits_scale=not options.scale
    )
    if promote:
        promote_or_reject(run, repository)
        record_file_changes(repository, name, store)
    elif reason := check_promotion(run, repository)[1]:
        say(f"warning: version {name} fails a promotion check: {reason}")
    return manifest


def _read_live_version(
    repository: ModelRepository, log_message: Callable[[str], None]
) -> LiveVersion | None:
    """Tolerate a damaged pointer or manifest: a new version may be the only way to recover."""
    try:
        return LiveVersion.read(repository)
    except InputError as error:
        log_message(f"warning: nothing is kept from the live version: {error}")
        return None
