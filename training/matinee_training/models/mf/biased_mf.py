"""`biased-mf`: matrix factorization with a mean and biases (Koren, Bell and Volinsky 2009)."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Field

from matinee_export.errors import InputError
from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.mf.als_solver import DEFAULT_SWEEPS, solve_with_als
from matinee_training.models.mf.base import FactorModel, FactorSettings
from matinee_training.models.mf.biases import BiasTerms
from matinee_training.models.mf.objective import Objective
from matinee_training.optimization.trainer import TrainerSettings


class BiasedMFSettings(FactorSettings):
    solver: Literal["als", "sgd"] = "als"
    """Alternating least squares, or minibatch SGD. Only `sgd` uses the `TrainerSettings`."""

    sweeps: Annotated[int, Field(ge=1)] = DEFAULT_SWEEPS
    """How many times `als` solves every user and movie."""

    drift: bool = False
    """Whether users' and movies' biases change over time."""

    seasonality: Annotated[bool, Field(alias="seasons")] = False
    """Whether a movie's bias depends on the time of year."""

    @property
    def inactive_fields(self) -> Collection[str]:
        return TrainerSettings.model_fields if self.solver == "als" else ["sweeps"]


class BiasedMF(FactorModel):
    """rating = μ + b(t) + c(t) + p·q, each rating weighted by its confidence if it has one."""

    settings_type = BiasedMFSettings

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        settings: BiasedMFSettings,
        context: FitContext,
        validation: Dataset | None = None,
    ) -> Self:
        biases = _select_bias_terms(dataset, settings)
        if settings.solver == "sgd":
            return cls.fit_with_sgd(dataset, biases, settings, context, validation)
        objective = Objective.from_dataset(dataset, settings.factors, biases)
        solution, regularization = solve_with_als(
            objective, validation, settings.regularization, settings.sweeps, context
        )
        selected = settings.model_copy(update={"regularization": regularization})
        return cls(dataset, objective, solution, selected)


def _select_bias_terms(dataset: Dataset, settings: BiasedMFSettings) -> BiasTerms:
    if not (settings.drift or settings.seasonality):
        return BiasTerms()
    if not dataset.has_times:
        raise InputError("the settings drift and seasons need times, but most events have none")
    times = dataset.histories.times[dataset.histories.times != 0]
    time_range = float(times.min()), float(times.max())
    return BiasTerms(drift=time_range if settings.drift else None, seasonality=settings.seasonality)
