"""A fitted model, and its conversion to a model version."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from matinee_export.data.movie import Movie
from matinee_export.errors import InputError
from matinee_export.format.manifest import Manifest, TrainingMetadata
from matinee_export.format.model_version import ModelVersion
from matinee_export.writer.version_writer import VersionContents, write_version
from matinee_server.engine.engine import Engine
from matinee_training.config import FitContext, Settings
from matinee_training.data.dataset import Dataset
from matinee_training.models.base import Model
from matinee_training.models.registry import get_model_class
from matinee_training.optimization.trainer import use_seed

BASELINE_MODEL = "popular"


@dataclass(frozen=True)
class FittedModel:
    model: Model
    training: TrainingMetadata  # The manifest's record of the fit.


def select_device(choice: str) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch found no working GPU; use --device cpu")
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


def fit_model(
    dataset: Dataset,
    model_name: str,
    settings: Settings,
    context: FitContext,
    validation_set: Dataset | None = None,
) -> FittedModel:
    """Fit once. `validation_set` decides early stopping and the data-dependent settings."""
    with use_seed(context):
        model = get_model_class(model_name).fit(dataset, settings, context, validation_set)
    resolved = model.settings.model_dump(mode="json", by_alias=True)
    return FittedModel(
        model, TrainingMetadata(model=model_name, settings=resolved, seed=context.seed)
    )


def export_version(fitted: FittedModel, dataset: Dataset, name: str, directory: Path) -> Manifest:
    return write_version(fitted.model, _build_contents(fitted, dataset), name, directory)


@contextmanager
def open_temporary_engine(
    fitted: FittedModel, dataset: Dataset, accelerate: bool = True
) -> Iterator[Engine]:
    """Yield an engine over a temporary export. Its movie indices are those of `dataset`."""
    # Without metadata: indexing titles for search dominates the export of a large catalog.
    movies = [Movie(movie.movie_id) for movie in dataset.catalog.movies]
    contents = replace(_build_contents(fitted, dataset), movies=movies)
    with TemporaryDirectory(prefix="matinee-", ignore_cleanup_errors=True) as directory:
        write_version(fitted.model, contents, "temporary", Path(directory), accelerate)
        yield Engine(ModelVersion(Path(directory)))


def _build_contents(fitted: FittedModel, dataset: Dataset) -> VersionContents:
    return VersionContents(
        user_ids=dataset.user_ids,
        histories=dataset.histories,
        movies=dataset.catalog.movies,
        vocabulary=dataset.catalog.vocabulary,
        popularity=dataset.popularity,
        scale=dataset.scale,
        training=fitted.training,
    )
