"""The versions that a worker serves, and the routing of users between them in an A/B test."""

from dataclasses import dataclass

import xxhash

from matinee_export.data.rating_scale import RatingScale
from matinee_server.domain.errors import NotFoundError
from matinee_server.engine.engine import Engine


class ServedVersion:
    """A loaded model version. Its `name` and `manifest` may be read from any thread."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.manifest = engine.version.manifest
        self.name = self.manifest.name


@dataclass(frozen=True)
class ServedVersions:
    """The live version and, during a trial, the candidate with its percentage of the users."""

    live: ServedVersion
    candidate: ServedVersion | None = None
    candidate_percent: float = 0

    @property
    def all_versions(self) -> list[ServedVersion]:
        return [self.live, self.candidate] if self.candidate else [self.live]

    @property
    def scale(self) -> RatingScale | None:
        """The scale of the ratings that callers send, whichever version serves them."""
        return self.live.manifest.scale

    def select_version(self, user_id: str = "", version: str = "") -> ServedVersion:
        """Return the version named `version`, or else the one that `user_id` is assigned to."""
        if version:
            for served_version in self.all_versions:
                if served_version.name == version:
                    return served_version
            raise NotFoundError("model_version", "is neither the live version nor the candidate")
        candidate, percent = self.candidate, self.candidate_percent
        if candidate and user_id and is_assigned_to_candidate(user_id, candidate.name, percent):
            return candidate
        return self.live


def is_assigned_to_candidate(user_id: str, candidate: str, candidate_percent: float) -> bool:
    """Return whether `candidate` serves `user_id`, identically on every replica.

    Raising `candidate_percent` keeps the assigned users; a new candidate samples other users.
    """
    user_hash = xxhash.xxh3_64_intdigest(f"{candidate}/{user_id}".encode())
    return user_hash < candidate_percent / 100 * 2**64
