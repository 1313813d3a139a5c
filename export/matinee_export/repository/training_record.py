"""last-training.json: how the latest training into a model repository ended, for monitoring."""

import time
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, ValidationError

from matinee_export.repository.model_repository import ModelRepository

_RECORD_FILE = "last-training.json"

type TrainingOutcome = Literal["promoted", "written", "rejected", "failed"]


class TrainingRecord(BaseModel, frozen=True):
    """Field names are stored keys."""

    outcome: TrainingOutcome
    end_time: float  # Unix time.


def write_training_record(repository: ModelRepository, outcome: TrainingOutcome) -> None:
    """It creates no repository, and its failure does not replace the training's own result."""
    record = TrainingRecord(outcome=outcome, end_time=time.time())
    with suppress(OSError):
        if repository.list_versions():
            repository.storage.write_file(_RECORD_FILE, record.model_dump_json().encode() + b"\n")


def read_training_record(repository: ModelRepository) -> TrainingRecord | None:
    """Return None if the file is missing or damaged."""
    try:
        return TrainingRecord.model_validate_json(repository.storage.read_file(_RECORD_FILE) or b"")
    except ValidationError:
        return None
