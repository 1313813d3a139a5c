"""The names that a user's own model is written with, in one stable import."""

from matinee_export.writer.model_interface import (
    EncodedUsers,
    HistoryBatch,
    MovieFeatures,
    MovieTable,
    Scores,
    UserTable,
)
from matinee_training.config import FitContext, ProgressEvent, Settings, Tunable
from matinee_training.data.dataset import Dataset
from matinee_training.models.base import Model, NonIterativeModel

__all__ = [
    "Dataset",
    "EncodedUsers",
    "FitContext",
    "HistoryBatch",
    "Model",
    "MovieFeatures",
    "MovieTable",
    "NonIterativeModel",
    "ProgressEvent",
    "Scores",
    "Settings",
    "Tunable",
    "UserTable",
]
