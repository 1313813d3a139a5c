"""The store's exceptions. No message contains a password, an id or a rating."""

from matinee_export.errors import InputError
from matinee_server.domain.errors import RequestError

PREDATES_DELETION = (
    "is not after a deletion or merge of this user or feedback, or after the deleted event: "
    "drop the entry if it is a retry, or else send it with a later time or none"
)


class PredatesDeletionError(RequestError):
    """The events at `indices` may be retries of deleted feedback, so the batch is rejected."""

    def __init__(self, indices: list[int]) -> None:
        super().__init__(f"feedback[{indices[0]}].event_time", PREDATES_DELETION)
        self.indices = indices


class StoreUnavailableError(OSError):
    """The disk is full or the database is unreachable. A write may or may not have committed."""


class StoreMismatchError(InputError):
    """The store is not the one that a repository or a model version was used with."""


class StoreHistoryChangedError(StoreMismatchError):
    """The history up to a follower's revision is not what it applied, so the follower must reload.

    The store was restored or failed over, or the revision is too old for its token to be retained.
    """
