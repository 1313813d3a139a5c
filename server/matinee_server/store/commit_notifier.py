"""Commit notification between the processes of one machine. Reading it needs no system call."""

import fcntl
import mmap
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import xxhash

from matinee_server.store.snapshot import StoreChanges

CATALOG_SLOT = 0
_SLOT_COUNT = 4096  # Users who share a slot wait for the fetch of each other's writes.
_FILE_BYTES = 8 * _SLOT_COUNT

type SlotUpdate = tuple[int, int, int]  # A slot's index, its previous value and its new value.


def get_user_slot(user_id: str) -> int:
    return 1 + xxhash.xxh3_64_intdigest(user_id.encode()) % (_SLOT_COUNT - 1)


def get_slots(user_ids: Iterable[str]) -> list[int]:
    """Return the slots of all writes that can change a reply to `user_ids`."""
    return [CATALOG_SLOT, *map(get_user_slot, user_ids)]


class CommitNotifier:
    """Words of shared memory: one for the catalog, and one for each hash bucket of users.

    A commit changes the slots that it affects, before its acknowledgement. A reader copies the
    slots, *then* reads the store's changes, and need not read again until a slot differs. A writer
    that is killed before it notifies has acknowledged nothing: polling finds its write, and its
    client's retry notifies.
    """

    def __init__(self, store_id: str) -> None:
        path = _create_private_directory() / xxhash.xxh3_64_hexdigest(store_id.encode())
        # The lock tells cleaners of the temporary directory that this one is in use.
        self._directory_descriptor = os.open(path.parent, os.O_RDONLY)
        fcntl.flock(self._directory_descriptor, fcntl.LOCK_SH)
        self._file = path.open("a+b", buffering=0)
        if os.fstat(self._file.fileno()).st_size < _FILE_BYTES:
            self._file.write(bytes(_FILE_BYTES))  # Not sparse: a hole faults on a full disk.
        self.slots = memoryview(mmap.mmap(self._file.fileno(), _FILE_BYTES)).cast("Q")
        self.listener: Callable[[StoreChanges, list[SlotUpdate]], None] | None = None

    def copy_slots(self) -> memoryview:
        return memoryview(bytearray(self.slots)).cast("Q")

    def notify_readers(self, slot_indices: Iterable[int], changes: StoreChanges) -> None:
        """Change `slot_indices`, and pass this process's own commit to its `listener`."""
        # Random, not a counter: a slot must never return to a value that a reader has copied.
        value, updates = secrets.randbits(64), []
        fcntl.flock(self._file, fcntl.LOCK_EX)  # Makes each exchange atomic among processes.
        try:
            for index in slot_indices:
                updates.append((index, self.slots[index], value))
                self.slots[index] = value
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)
        if self.listener:
            self.listener(changes, updates)

    def close(self) -> None:
        self._file.close()
        os.close(self._directory_descriptor)


def _create_private_directory() -> Path:
    directory = Path(tempfile.gettempdir(), f"matinee-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{directory} is not private to this user: remove it, or set TMPDIR")
    return directory
