"""The training interface that every model implements."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from matinee_export.writer.model_interface import Recommender
from matinee_training.config import FitContext, Settings
from matinee_training.data.dataset import Dataset


class Model(Recommender):
    """A trainable recommender. It is fitted twice: with a validation set, then on all events.

    The second fit receives the first one's `settings`, in which the model has filled in the
    values that it selected on the validation set, such as the number of epochs.
    """

    settings_type: ClassVar[type[Settings]]
    needs_ratings: ClassVar[bool] = True
    is_baseline: ClassVar[bool] = False  # Not expected to beat popularity, or the mean rating.

    settings: Settings

    @classmethod
    @abstractmethod
    def fit(
        cls, dataset: Dataset, settings: Any, context: FitContext, validation: Dataset | None = None
    ) -> Self:
        """Fit on `dataset`, and return a model in evaluation mode, on `context.device`.

        `validation` holds other events of the same users and movies, and may be empty. Use it
        for hyperparameter selection and early stopping only.
        """


class NonIterativeModel(Model):
    """A model that its constructor `(dataset, settings, context)` computes without validation."""

    cpu_only: ClassVar[bool] = False

    @classmethod
    def fit(
        cls, dataset: Dataset, settings: Any, context: FitContext, validation: Dataset | None = None
    ) -> Self:
        return cls(dataset, settings, context).to("cpu" if cls.cpu_only else context.device).eval()
