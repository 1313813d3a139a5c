"""The live version, as a retraining inherits from it and is compared with it."""

from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

from matinee_export.data.movie import Movie
from matinee_export.format.manifest import Manifest
from matinee_export.format.model_version import ModelVersion
from matinee_export.repository.model_repository import ModelRepository
from matinee_workflows.training.settings import infer_overrides, parse_settings

DESCRIPTION_FIELDS = ("title", "year", "genres", "tags", "labels", "imdb_id")

_get_description = attrgetter(*DESCRIPTION_FIELDS)


@dataclass(frozen=True)
class LiveVersion:
    repository: ModelRepository
    manifest: Manifest

    @classmethod
    def read(cls, repository: ModelRepository) -> Self | None:
        """Return None if no version is live. A damaged pointer or manifest raises InputError."""
        name = repository.read_pointer().live
        return cls(repository, repository.read_manifest(name)) if name else None

    @property
    def overrides(self) -> dict[str, Any]:
        """The settings that the user set. Older manifests record only the fitted values."""
        training = self.manifest.training
        if training.overrides is not None:
            return training.overrides
        return infer_overrides(parse_settings(training.model, training.settings))

    @cached_property
    def described_movies(self) -> list[Movie]:
        """The movies that have more than an id. Raises VersionError if the version is damaged."""
        source = self.manifest.training.source
        if source and not source.movie_count:
            return []  # Any descriptions came from the store, which still has them.
        version = ModelVersion(self.repository.fetch_version(self.manifest.name))
        movies = map(version.get_movie, range(self.manifest.movie_count))
        return [movie for movie in movies if any(_get_description(movie))]
