"""Feedback that is newer than a model version."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import isnan, nan
from struct import Struct

from matinee_export.data.activity import affects_history, fill_slots, resolve_pair
from matinee_export.data.events import Action, hash_id
from matinee_server.domain.events import Event, Tombstone

# Rating and progress (NaN if unset), time, action, is_thumb, affects_history, the movie id's size.
_RECORD_HEADER = Struct("<dddB??I")
_MIN_COMPACTED_BYTES = 1 << 10
_ACTIONS = tuple(Action)


class FeedbackOverlay:
    """Events and tombstones, keyed by the hash of the user id, since a tombstone has only that.

    Each user's events are an append-only log of packed records. With an object for each event, a
    garbage collection or the release of an old version would hold the GIL for too long.
    """

    def __init__(self) -> None:
        self._logs: dict[bytes, bytearray] = {}  # Empty for a user who has only tombstones.
        self._user_ids: dict[bytes, str] = {}
        self._deleted_keys: set[bytes] = set()  # A user hash, followed by a movie hash for a pair.
        self._users_with_deleted_pairs: set[bytes] = set()

    def __contains__(self, user_hash: bytes) -> bool:
        return user_hash in self._logs

    @property
    def is_empty(self) -> bool:
        return not self._logs

    def list_user_ids(self) -> Iterable[str]:
        return self._user_ids.values()

    def get_user_id(self, user_hash: bytes) -> str | None:
        return self._user_ids.get(user_hash)

    def may_have_history_event(self, user_hash: bytes, movie_id: str) -> bool:
        """Search the user's log without parsing it, so a false positive is possible."""
        encoded_id = movie_id.encode()
        pattern = b"\1" + len(encoded_id).to_bytes(4, "little") + encoded_id
        return pattern in self._logs.get(user_hash, b"")

    def copy_log(self, user_hash: bytes) -> bytes:
        return bytes(self._logs.get(user_hash, b""))

    def is_user_deleted(self, user_hash: bytes) -> bool:
        return user_hash in self._deleted_keys

    def add_event(self, event: Event) -> bytes:
        """Add an event, and return its user's hash."""
        user_hash = hash_id(event.user_id)
        self._user_ids.setdefault(user_hash, event.user_id)
        log = self._logs.setdefault(user_hash, bytearray())
        size_class = len(log).bit_length()
        log += _pack_event(event)
        # Whenever a log doubles, so that the progress reports of one play do not accumulate.
        if len(log) >= _MIN_COMPACTED_BYTES and len(log).bit_length() > size_class:
            self._compact_log(user_hash)
        return user_hash

    def add_tombstone(self, tombstone: Tombstone) -> None:
        """Remove the matching events added so far, and mask the matching trained events."""
        user_hash, movie_hash, _ = tombstone
        self._deleted_keys.add(user_hash + (movie_hash or b""))
        if movie_hash is None:
            self._logs[user_hash] = bytearray()
            self._user_ids.pop(user_hash, None)
        else:
            self._users_with_deleted_pairs.add(user_hash)
            events = self.read_log(user_hash)
            self._write_log(user_hash, (e for e in events if hash_id(e.movie_id) != movie_hash))

    def merge_events(self, user_id: str, trained: Iterable[Event]) -> list[Event]:
        """Return the user's current events, latest first, given those of the version."""
        user_hash = hash_id(user_id)
        if self.has_deletions(user_hash):
            trained = [e for e in trained if not self.masks_trained_pair(user_hash, e.movie_id)]
        events = []
        for own in _group_by_movie([*trained, *self.read_log(user_hash)]):
            if len(own) == 1 and not own[0].action:
                events += own
                continue
            pair = resolve_pair(own)
            watch = pair.watch
            if watch and watch is not pair.play:  # A later play supersedes a rating's `progress`.
                watch = watch._replace(action=Action.WATCH, progress=None)
            events += filter(
                None, dict.fromkeys([watch, pair.play, pair.click, pair.save, pair.dismissal])
            )
        return sorted(events, key=lambda event: (-event.time, event.movie_id))

    def has_deletions(self, user_hash: bytes) -> bool:
        return user_hash in self._deleted_keys or user_hash in self._users_with_deleted_pairs

    def masks_trained_pair(self, user_hash: bytes, movie_id: str) -> bool:
        return (
            self.is_user_deleted(user_hash) or user_hash + hash_id(movie_id) in self._deleted_keys
        )

    def read_log(self, user_hash: bytes, log: bytes | None = None) -> Iterator[Event]:
        """Yield a user's events. `log`, from `copy_log`, replaces the current ones."""
        log, offset = self.copy_log(user_hash) if log is None else log, 0
        while offset < len(log):
            rating, progress, time, action, is_thumb, _, id_size = _RECORD_HEADER.unpack_from(
                log, offset
            )
            offset += _RECORD_HEADER.size + id_size
            yield Event(
                self._user_ids[user_hash],
                log[offset - id_size : offset].decode(),
                None if isnan(rating) else rating,
                time,
                _ACTIONS[action],
                None if isnan(progress) else progress,
                is_thumb=is_thumb,
            )

    def _compact_log(self, user_hash: bytes) -> None:
        pairs = _group_by_movie(self.read_log(user_hash))
        self._write_log(user_hash, (event for own in pairs for event in fill_slots(own).values()))

    def _write_log(self, user_hash: bytes, events: Iterable[Event]) -> None:
        self._logs[user_hash] = bytearray().join(map(_pack_event, events))


def _group_by_movie(events: Iterable[Event]) -> Iterable[list[Event]]:
    groups = defaultdict(list)
    for event in events:
        groups[event.movie_id].append(event)
    return groups.values()


def _pack_event(event: Event) -> bytes:
    rating, progress = (nan if value is None else value for value in (event.rating, event.progress))
    movie_id, flags = event.movie_id.encode(), (event.is_thumb, affects_history(event))
    return (
        _RECORD_HEADER.pack(rating, progress, event.time, event.action, *flags, len(movie_id))
        + movie_id
    )
