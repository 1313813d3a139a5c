"""The store's interface for the server and for training."""

import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager

from matinee_export.data.movie import Movie
from matinee_export.format.manifest import Manifest
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Event, Impression, TrainedEvents
from matinee_server.domain.rules import Rule
from matinee_server.store import catalog_writes, deletions, impressions
from matinee_server.store.commit_notifier import CATALOG_SLOT, CommitNotifier, get_user_slot
from matinee_server.store.database import Database
from matinee_server.store.errors import StoreHistoryChangedError, StoreMismatchError
from matinee_server.store.group_commit import GroupCommitter
from matinee_server.store.mutations import (
    Mutation,
    Operation,
    RecordEvents,
    RecordImpression,
    write_padding,
)
from matinee_server.store.snapshot import Snapshot, StoreChanges
from matinee_server.store.transaction import WriteTransaction
from matinee_server.store.user_export import ExportCursor, read_user_rows
from matinee_server.store.validation import reject_nul, validate_event, validate_impression


class Store(AbstractContextManager["Store"]):
    """Feedback and catalog changes, safe for any number of threads and processes.

    A write is atomic. Once it is durable, it returns the changes of its whole commit, which may
    include concurrent callers' writes; a write of nothing makes no commit and returns None. Every
    method may raise `StoreUnavailableError`, and works again once the database does.

    A follower applies `read_changes_for` once, then `read_changes_since` whenever the commit
    notifier's value has changed, and periodically for the writes of other machines.
    """

    def __init__(self, database: Database, store_id: str) -> None:
        self.id = store_id
        self.name = database.name  # The URL, without the password.
        self._database = database
        self._resources = ExitStack()
        self._resources.callback(database.close)
        # Created on first use, because a reader needs no thread and no writable directory.
        self._initialization_lock = threading.RLock()
        self._notifier: CommitNotifier | None = None
        self._committer: GroupCommitter | None = None

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def record_events(
        self, events: Iterable[Event], server_timed_indices: Container[int] = ()
    ) -> StoreChanges | None:
        """Store events, or raise `PredatesDeletionError` if one may retry deleted feedback.

        The events at `server_timed_indices` came without a time, so they count as new feedback even
        if this machine's clock is behind a deletion's time.
        """
        events = list(events)
        for event in events:
            validate_event(event)
        return self._commit_mutation(RecordEvents(events, server_timed_indices)) if events else None

    def record_impression(
        self, impression: Impression, is_server_timed: bool = False
    ) -> StoreChanges | None:
        """Store the movies that are not yet stored for this user and list. No read waits for it."""
        validate_impression(impression)
        mutation = RecordImpression(impression, is_server_timed)
        return self._commit_mutation(mutation) if impression.movie_ids else None

    def expire_impressions(self) -> bool:
        """Erase one batch of expired impressions, and return whether there was any."""
        if self._database.is_read_only:
            return False
        with self._database.begin_read() as connection:
            if not impressions.has_expired_impressions(connection, time.time()):
                return False
        self._commit_mutation(Operation(impressions.expire_impressions))
        return True

    def delete_feedback(
        self, user_id: str, movie_id: str, event_time: float | None = None
    ) -> StoreChanges:
        """Delete a pair's events, up to `event_time` if it is given, and reject their retries."""
        reject_nul("movie_id", movie_id)
        return self._delete_events(user_id, movie_id, event_time)

    def delete_user(self, user_id: str, event_time: float | None = None) -> StoreChanges:
        """Delete a user's id and data, up to `event_time` if it is given, and reject retries."""
        return self._delete_events(user_id, None, event_time)

    def merge_users(
        self,
        source_user_id: str,
        target_user_id: str,
        trained: Sequence[TrainedEvents] = (),
    ) -> StoreChanges:
        """Move the source's data and `trained` events to the target, and delete the source."""
        reject_nul("source_user_id", source_user_id)
        reject_nul("target_user_id", target_user_id)
        if source_user_id == target_user_id:
            raise RequestError("target_user_id", "must differ from source_user_id")

        def merge_users(transaction: WriteTransaction) -> None:
            deletions.merge_users(transaction, source_user_id, target_user_id, trained)

        slots = get_user_slot(source_user_id), get_user_slot(target_user_id)
        return self._commit_mutation(Operation(merge_users, slots))

    def upsert_movies(
        self, movies: Sequence[Movie], read_revision: int | None = None
    ) -> StoreChanges | None:
        """Store `movies`, except any that was upserted after `read_revision`, if that is given."""
        reject_nul("movie_id", *(movie.movie_id for movie in movies))
        return self._write_catalog(catalog_writes.upsert_movies, movies, read_revision)

    def update_movies(
        self, movie_ids: Sequence[str], update: catalog_writes.MovieUpdate
    ) -> StoreChanges | None:
        """Atomically store the result of `update`, given those of `movie_ids` that are stored.

        `update` runs in the write transaction, possibly again, so it must be quick and pure.
        """
        reject_nul("movie_id", *movie_ids)
        return self._write_catalog(catalog_writes.update_movies, movie_ids, update)

    def delete_movies(self, movie_ids: Sequence[str]) -> StoreChanges | None:
        """Remove movies from the catalog of every version. Their feedback is kept."""
        return self.upsert_movies([Movie(movie_id, in_catalog=False) for movie_id in movie_ids])

    def upsert_rules(self, rules: Sequence[Rule]) -> StoreChanges | None:
        """Store `rules`, or raise `RequestError` if the store would exceed `MAX_RULES`."""
        reject_nul("name", *(rule.name for rule in rules))
        return self._write_catalog(catalog_writes.write_rules, {rule.name: rule for rule in rules})

    def delete_rules(self, names: Sequence[str]) -> StoreChanges | None:
        reject_nul("names", *names)
        return self._write_catalog(catalog_writes.write_rules, dict.fromkeys(names))

    def set_hidden(self, movie_ids: Sequence[str], hidden: bool) -> StoreChanges | None:
        reject_nul("movie_ids", *movie_ids)
        return self._write_catalog(catalog_writes.set_hidden, movie_ids, hidden)

    def probe_write(self) -> StoreChanges:
        """Commit a revision that changes no data, to find out whether writes work again."""
        return self._commit_mutation(Operation(write_padding))

    @property
    def last_commit_failed(self) -> bool:
        """Whether this object's latest commit found the database unavailable, or timed out."""
        return self._committer is not None and self._committer.last_commit_failed

    @property
    def commit_notifier(self) -> CommitNotifier:
        """The commit notifier. Keep it: its value is cheap enough to check before each response."""
        with self._initialization_lock:
            if self._notifier is None:
                self._notifier = CommitNotifier(self.id)
                self._resources.callback(self._notifier.close)
            return self._notifier

    @contextmanager
    def open_snapshot(self) -> Iterator[Snapshot]:
        with self._database.begin_read() as connection:
            yield Snapshot(connection)

    @contextmanager
    def open_user_rows(
        self, user_id: str, cursor: ExportCursor
    ) -> Iterator[Iterator[tuple[Event | Impression, ExportCursor]]]:
        """Stream a user's events and impressions after `cursor`."""
        with (
            self._database.begin_read() as connection,
            closing(read_user_rows(connection, user_id, cursor, time.time())) as rows,
        ):
            yield rows

    def read_changes_for(self, manifest: Manifest) -> StoreChanges:
        """Return what a version lacks: later writes, hidden flags, rules and impressions."""
        revision = self.get_trained_revision(manifest)
        with self.open_snapshot() as snapshot:
            self._check_revision(snapshot, revision)
            self._check_trained_history(snapshot, manifest)
            return snapshot.read_backlog(revision)

    def read_changes_since(self, revision: int, token: str | None = None) -> StoreChanges:
        """Return the writes after `revision`.

        Raises `StoreHistoryChangedError` if the store has not reached `revision`, or if `token` is
        given and is not that revision's.
        """
        with self.open_snapshot() as snapshot:
            self._check_revision(snapshot, revision)
            changes = snapshot.read_changes(revision)
        if token not in (None, changes.previous_token):
            raise StoreHistoryChangedError(
                f"the history of the store {self.name} up to revision {revision} has changed"
            )
        return changes

    def get_trained_revision(self, manifest: Manifest) -> int:
        """Return the revision up to which a version includes this store's changes."""
        checkpoint = manifest.training.store
        if checkpoint and checkpoint.revision and checkpoint.store_id != self.id:
            raise StoreMismatchError(
                f"version {manifest.name} was trained on another store than {self.name}: "
                "use that store, or retrain"
            )
        return checkpoint.revision if checkpoint else 0

    def _check_revision(self, snapshot: Snapshot, revision: int) -> None:
        if revision > snapshot.revision:
            raise StoreHistoryChangedError(
                f"the store {self.name} is at revision {snapshot.revision}, and the model at "
                f"{revision}: if the store was restored from a backup, retrain"
            )

    def _check_trained_history(self, snapshot: Snapshot, manifest: Manifest) -> None:
        if (checkpoint := manifest.training.store) is None:
            return
        # Formats 1 and 2 were trained on schema 1, whose commits have the empty token.
        token = "" if manifest.format_version < 3 else checkpoint.token
        if token is not None and not snapshot.has_commit(checkpoint.revision, token):
            raise StoreHistoryChangedError(
                f"version {manifest.name} was trained on writes that the store {self.name} lost "
                "when it was restored from a backup: retrain, or promote an older version"
            )

    def _delete_events(
        self, user_id: str, movie_id: str | None, event_time: float | None
    ) -> StoreChanges:
        reject_nul("user_id", user_id)

        def delete_events(transaction: WriteTransaction) -> None:
            deletions.delete_events(transaction, user_id, movie_id, event_time)

        slots = [get_user_slot(user_id)]
        return self._commit_mutation(Operation(delete_events, slots, erases_user=movie_id is None))

    def _write_catalog[Entries, *Options](
        self,
        write: Callable[[WriteTransaction, Entries, *Options], None],
        entries: Entries,
        *options: *Options,
    ) -> StoreChanges | None:
        operation = Operation(lambda txn: write(txn, entries, *options), [CATALOG_SLOT])
        return self._commit_mutation(operation) if entries else None

    def _commit_mutation(self, mutation: Mutation) -> StoreChanges:
        with self._initialization_lock:
            if self._committer is None:
                self._committer = GroupCommitter(self._database, self.commit_notifier)
                self._resources.callback(self._committer.close)
        return self._committer.commit_mutation(mutation)
