"""The inputs of a fit besides its data: hyperparameters, seed, device and progress callback."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import torch
from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """A model's hyperparameters, as `--set`, `tune` and the manifest read them.

    A field's alias, if it has one, is its public and stored key. A default of None means that
    the value is selected from the data.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
    )

    @property
    def inactive_fields(self) -> Collection[str]:
        """The names (not aliases) of the fields that have no effect, given the other values."""
        return ()

    @property
    def selected_fields(self) -> Collection[str]:
        """The names of the fields whose values a fit may have selected from the data."""
        return [name for name, field in type(self).model_fields.items() if field.default is None]


@dataclass(frozen=True)
class Tunable:
    """`Annotated` metadata of a setting: the range that `matinee tune` searches."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class ProgressEvent:
    """Epoch or sweep `number` of a stage. Errors are RMSE, as fractions of the rating scale."""

    stage: str
    iteration: int
    total: int
    training_error: float | None = None
    validation_error: float | None = None


@dataclass(frozen=True)
class FitContext:
    """The seed, device and progress callback of a fit. `report` may raise to abort the fit."""

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    report: Callable[[ProgressEvent], None] = lambda event: None
    is_replayed: bool = False  # Whether a validation fit is evaluated on a replay of later events.
