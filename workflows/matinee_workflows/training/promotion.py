"""Promotes or rejects a new version, depending on the version that is live at that moment."""

from contextlib import suppress

from matinee_export.errors import InputError
from matinee_export.repository.model_repository import (
    DamagedRecordError,
    LiveVersionChangedError,
    ModelRepository,
)
from matinee_workflows.training.live_version import LiveVersion
from matinee_workflows.training.promotion_checks import (
    NotPromotedError,
    TrainingRun,
    find_rejection_reason,
)


def check_promotion(run: TrainingRun, repository: ModelRepository) -> tuple[str | None, str | None]:
    """Return the live version's name, and any reason to keep it. A first version passes."""
    try:
        live = LiveVersion.read(repository)
    except InputError as error:
        return None, f"it cannot be compared with the live version: {error}"
    if live is None:
        return None, None
    if run.initial_live and run.initial_live.manifest == live.manifest:
        live = run.initial_live  # Its movies may be loaded already.
    is_live = live.manifest.name == run.manifest.name
    return live.manifest.name, None if is_live else find_rejection_reason(run, live)


def promote_or_reject(run: TrainingRun, repository: ModelRepository) -> None:
    """Make the version live, or else mark it as rejected and raise `NotPromotedError`."""
    while True:
        live_name, reason = check_promotion(run, repository)
        if reason:
            with suppress(DamagedRecordError):  # Nothing is promoted by default without a pointer.
                repository.reject_version(run.manifest.name)
            raise NotPromotedError(run.manifest, reason)
        with suppress(LiveVersionChangedError):  # Another promotion came first: check again.
            repository.promote_if_live(run.manifest.name, live_name)
            return
