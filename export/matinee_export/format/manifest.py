"""manifest.json, which describes a model version.

A field's stored key is its alias, or else its name: a renamed field needs the old key as alias.
"""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import xxhash
from pydantic import BaseModel, Field, ValidationError

from matinee_export.data.rating_scale import RatingScale
from matinee_export.errors import VersionError

# Format 2 added optional indexes. Format 3 added the manifest's checksum and transliterated terms.
FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"

_CHECKSUM_KEY = "manifest_checksum"
# For a field that older versions lack, so that their manifests serialize as they were stored.
_OMIT_IF_NONE = Field(exclude_if=lambda value: value is None)


class _StoredModel(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """A model that accepts field names and aliases, and writes aliases."""


class StoreCheckpoint(_StoredModel):
    """The feedback store, and its last revision, that a version was trained on."""

    store_id: str
    revision: int
    # That commit's token, since a restored store reuses revisions. None if it was not recorded.
    token: Annotated[str | None, Field(exclude_if=lambda token: token is None)] = None


class SourceStatistics(_StoredModel):
    """The input files of a training, without the store. The next training is compared with them."""

    read_time: datetime  # When reading began.
    event_count: int
    recent_event_time: float  # The 90th percentile of the event times; 0 without times.
    movie_count: int  # Movies that a file describes, in this training or an earlier one.


class ValidationMetrics(_StoredModel):
    """Holdout metrics of the validation fit and of its baseline, by metric name."""

    split: str
    model: dict[str, float]
    baseline: dict[str, float]
    # The lower end of the 95% confidence interval of the model's NDCG.
    ndcg_lower_bound: Annotated[float | None, _OMIT_IF_NONE] = None


class LearningCurvePoint(_StoredModel):
    """RMSE after one iteration of the validation fit, as a fraction of the rating scale."""

    stage: str
    iteration: Annotated[int, Field(alias="number")]
    training_error: float | None = None
    validation_error: float | None = None


class TrainingMetadata(_StoredModel):
    """The provenance of a version. Serving depends only on `store`."""

    model: str
    settings: dict[str, Any]  # Every value, including defaults and those selected from the data.
    # Only the values that the user set, by `--set` key. A retraining keeps them.
    overrides: Annotated[dict[str, Any] | None, _OMIT_IF_NONE] = None
    seed: int
    source: Annotated[SourceStatistics | None, _OMIT_IF_NONE] = None
    store: StoreCheckpoint | None = None
    validation: ValidationMetrics | None = None
    curves: list[LearningCurvePoint] = []


class RetrievalConfig(_StoredModel):
    """The tuned parameters of candidate retrieval."""

    index: Literal["fast-scan", "inverted-lists", "none"]
    # Candidates to retrieve for a top-10 list; None scores the whole catalog.
    candidate_count: Annotated[int | None, Field(alias="candidates")]
    probes: int = 0  # IVF lists to scan (FAISS's nprobe).
    # The multiple of the search depth that the head index covers; 0 without a head index.
    head_depth_factor: Annotated[int, Field(alias="shortlist_reach")] = 0
    recall: Annotated[float | None, Field(alias="agreement")] = None  # Measured recall@10.


class SimilarityConfig(_StoredModel):
    """The tuned parameters of the search for similar movies, as in `RetrievalConfig`."""

    candidate_count: Annotated[int, Field(alias="candidates")] = 80
    probes: int = 0


class Manifest(_StoredModel):
    format_version: int = FORMAT_VERSION
    name: str
    created: datetime
    training: TrainingMetadata
    scale: RatingScale | None
    user_count: Annotated[int, Field(alias="users")]
    movie_count: Annotated[int, Field(alias="movies")]
    event_count: Annotated[int, Field(alias="events")]
    personalized: Annotated[bool, Field(alias="personal")]
    predicts_ratings: bool
    predicts_stddev: bool
    retrieval: RetrievalConfig
    similarity: Annotated[SimilarityConfig, Field(alias="likeness")] = SimilarityConfig()
    counter_windows: tuple[int, ...] = ()  # In events. Empty without live counters.
    neighbor_count: int = 0  # The leading columns of a user's state that are candidates.
    has_niche_query: bool = False  # Whether a query of the similarity index follows them.
    checksums: dict[str, str]  # XXH3-128 of every other file, by its path in the version.

    @classmethod
    def deserialize(cls, content: bytes, name: str) -> Self:
        """Parse the manifest of version `name`, or raise VersionError."""
        damaged = VersionError(f"version {name}: {MANIFEST_FILE} is damaged")
        try:
            fields = json.loads(content)
            format_version = fields["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise damaged from error
        if format_version not in range(1, FORMAT_VERSION + 1):
            raise VersionError(
                f"version {name} has format {format_version}, "
                f"and this release reads up to {FORMAT_VERSION}"
            )
        if format_version >= 3 or _CHECKSUM_KEY in fields:
            stored_checksum = fields.pop(_CHECKSUM_KEY, None)
            if stored_checksum != _compute_json_checksum(fields):
                raise VersionError(f"{damaged}: {_CHECKSUM_KEY} is missing or does not match")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise damaged from error

    def serialize(self) -> bytes:
        """Return the content of manifest.json, including its own checksum."""
        fields = json.loads(self.model_dump_json())
        fields[_CHECKSUM_KEY] = _compute_json_checksum(fields)
        return json.dumps(fields, indent=2).encode()


def _compute_json_checksum(fields: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(fields, sort_keys=True).encode())


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def verify_version(directory: Path) -> Manifest:
    """Verify the checksum of every file of a version, and return its manifest."""
    if not (directory / MANIFEST_FILE).is_file():
        raise VersionError(f"version {directory.name} has no {MANIFEST_FILE}")
    manifest = Manifest.deserialize((directory / MANIFEST_FILE).read_bytes(), directory.name)
    for file, expected in manifest.checksums.items():
        if not (directory / file).is_file() or compute_checksum(directory / file) != expected:
            raise VersionError(f"version {directory.name}: {file} is missing or damaged")
    return manifest
