"""`mf`: matrix factorization without biases."""

from typing import Self

from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.mf.base import FactorModel, FactorSettings
from matinee_training.models.mf.biases import BiasTerms


class MF(FactorModel):
    """rating = p·q, fitted by minibatch SGD to the squared error with an L2 penalty.

    With no global mean and no biases, the first factor carries the mean rating: it is initialized
    at the square root of that mean, and regularized toward it instead of 0.
    """

    settings_type = FactorSettings

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        settings: FactorSettings,
        context: FitContext,
        validation: Dataset | None = None,
    ) -> Self:
        return cls.fit_with_sgd(dataset, BiasTerms(static=False), settings, context, validation)
