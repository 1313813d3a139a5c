"""Records a training's outcome in its model repository, from which servers export it."""

import inspect
from collections.abc import Callable
from functools import wraps

from matinee_export.format.manifest import Manifest
from matinee_export.repository.model_repository import ModelRepository
from matinee_export.repository.training_record import write_training_record
from matinee_workflows.training.promotion_checks import NotPromotedError


def record_last_training[**P](train: Callable[P, Manifest | None]) -> Callable[P, Manifest | None]:
    """Decorate `train`, which has the parameters `out` and `promote`."""

    @wraps(train)
    def train_and_record(*args: P.args, **kwargs: P.kwargs) -> Manifest | None:
        arguments = inspect.signature(train).bind(*args, **kwargs).arguments
        repository = ModelRepository(arguments["out"])
        try:
            manifest = train(*args, **kwargs)
        except Exception as error:
            is_rejected = isinstance(error, NotPromotedError)
            write_training_record(repository, "rejected" if is_rejected else "failed")
            raise
        if manifest:  # Under `torchrun`, only on rank 0.
            is_promoted = arguments.get("promote", True)
            write_training_record(repository, "promoted" if is_promoted else "written")
        return manifest

    return train_and_record
