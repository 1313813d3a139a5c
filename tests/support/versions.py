"""Minimal model versions, for tests of the model repository and its consumers."""

import shutil
from datetime import UTC, datetime
from unittest.mock import patch

from matinee_export.format.manifest import (
    MANIFEST_FILE,
    Manifest,
    RetrievalConfig,
    StoreCheckpoint,
    TrainingMetadata,
    compute_checksum,
)
from matinee_export.format.paths import SCORE_GRAPH


def make_manifest(name="version", checksums=None, **checkpoint):
    return Manifest(
        name=name,
        created=datetime.now(UTC),
        training=TrainingMetadata(
            model="mf",
            settings={},
            seed=0,
            store=StoreCheckpoint(**checkpoint) if checkpoint else None,
        ),
        scale=None,
        user_count=1,
        movie_count=2,
        event_count=3,
        personalized=True,
        predicts_ratings=False,
        predicts_stddev=False,
        retrieval=RetrievalConfig(index="none", candidate_count=None),
        checksums=checksums or {},
    )


def add_version(repository):
    with repository.create_version() as (name, path):
        (path / "tables").mkdir()
        (path / "tables/rows").write_text(name)
        manifest = make_manifest(name, {"tables/rows": compute_checksum(path / "tables/rows")})
        (path / MANIFEST_FILE).write_bytes(manifest.serialize())
    return name


def add_version_copy(repository, original):
    """Publish a copy of the version `original`, which is faster than training a new one."""
    with repository.create_version() as (name, path):
        shutil.copytree(repository.fetch_version(original), path, dirs_exist_ok=True)
        manifest = repository.read_manifest(original).model_copy(update={"name": name})
        (path / MANIFEST_FILE).write_bytes(manifest.serialize())
    return name


def promote_damaged_copy(repository, original):
    """Simulate a version whose score graph was truncated just after its promotion."""
    name = add_version_copy(repository, original)
    (repository.fetch_version(name) / SCORE_GRAPH).write_bytes(b"")
    with patch("matinee_export.repository.model_repository.verify_version"):
        repository.promote(name)
    return name
