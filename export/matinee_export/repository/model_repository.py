"""The model repository (MODELS): immutable model versions and a pointer to the live one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from matinee_export.errors import InputError, VersionError
from matinee_export.format.manifest import MANIFEST_FILE, Manifest, verify_version
from matinee_export.format.version_name import VERSION_NAME, generate_version_name
from matinee_export.repository.local_storage import VERSIONS, LocalStorage, Storage
from matinee_export.repository.staging import STAGING

_POINTER_FILE = "pointer.json"
_STORE_FILE = "store.json"
# In a version's directory, so that it outlives a rewrite of the pointer, also by an older release.
_MARK_FILE = "mark"

type VersionMark = Literal["rejected", "rolled-back"]
# Raises if the named version cannot serve. This package can verify only a version's checksums.
type VersionCheck = Callable[[str], None]


class DamagedRecordError(InputError):
    """pointer.json or store.json cannot be parsed."""


class LiveVersionChangedError(InputError):
    """`promote_if_live` found another live version than the expected one."""


class Pointer(BaseModel, frozen=True):
    """The content of pointer.json: the served versions. Field names are stored keys."""

    live: str | None = None
    candidate: str | None = None  # The A/B test's version, served to `share` percent of users.
    share: float = 0
    previous: tuple[str, ...] = ()  # Formerly live versions; rollback restores the last.


class StoreAddress(BaseModel, frozen=True):
    """The content of store.json: the repository's feedback store. Field names are stored keys."""

    url: str | None  # Without its password. None is the SQLite file in the repository.
    store_id: str


class ModelRepository:
    """Model versions in a directory or at an fsspec URL, which the first version creates."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location).removeprefix("file://")
        self.path: Path | None = None  # None for an object store.
        self.storage: Storage
        if "://" in self.location:
            from matinee_export.repository.remote_storage import RemoteStorage

            self.storage = RemoteStorage(self.location)
        else:
            self.path = Path(self.location).absolute()
            if self.path.is_file():
                raise InputError(f"{self} is a file, not a model repository directory")
            self.storage = LocalStorage(self.path)

    def __str__(self) -> str:
        return self.location

    def list_versions(self) -> list[str]:
        """Return the version names, oldest first."""
        return sorted(filter(VERSION_NAME.fullmatch, self.storage.list_published()))

    def require_versions(self) -> list[str]:
        """Return the version names, or raise InputError if there are none."""
        if versions := self.list_versions():
            return versions
        if self.storage.read_file(MANIFEST_FILE) is not None:
            raise InputError(f"{self} is one version: pass the directory that contains {VERSIONS}/")
        raise InputError(f"{self} holds no model: make one with `matinee train DATA --out {self}`")

    def read_pointer(self) -> Pointer:
        return self._read_record(_POINTER_FILE, Pointer) or Pointer()

    def read_mark(self, name: str) -> VersionMark | None:
        """Return why a version may be promoted only by name, or None if it is unmarked."""
        content = self.storage.read_file(f"{VERSIONS}/{name}/{_MARK_FILE}")
        if not content:
            return None
        return "rolled-back" if content == b"rolled-back" else "rejected"

    def reject_version(self, name: str) -> None:
        """Mark an unserved version as having failed its promotion checks."""
        with self.storage.get_lock():
            self._read_manifest_bytes(name)
            pointer = self.read_pointer()
            if name in (pointer.live, pointer.candidate):
                raise InputError(f"version {name} is being served: roll it back instead")
            self._write_mark(name, "rejected")

    def get_live_version(self) -> str:
        """Return the name of the live version, or raise InputError if there is none."""
        if name := self.read_pointer().live:
            return name
        self.require_versions()
        raise InputError(f"{self} has no live version: choose one with `matinee models promote`")

    def read_manifest(self, name: str) -> Manifest:
        return Manifest.deserialize(self._read_manifest_bytes(name), name)

    def fetch_version(self, name: str) -> Path:
        """Return a version's local directory. A remote version is downloaded once per machine."""
        self._read_manifest_bytes(name)
        return self.storage.fetch_version(name)

    @contextmanager
    def create_version(self) -> Iterator[tuple[str, Path]]:
        """Yield a new name and an empty directory, which is published unless the block raises."""
        name = generate_version_name()
        with self.storage.stage_version(name) as directory:
            yield name, directory

    def promote(
        self, name: str | None = None, share: float | None = None, check: VersionCheck | None = None
    ) -> Pointer:
        """Make a version live, or put it on trial, and clear its mark.

        Args:
            name: The version; by default the candidate, or else the newest unmarked version.
                Making a named version live also replaces a damaged pointer.
            share: The percentage of users in the trial; 0 ends it. With None the version goes
                live, and a trial of another version continues.
            check: Called with the selected version before the pointer changes.
        """
        if share is not None and not 0 <= share <= 100:
            raise InputError(f"share must be a percentage from 0 to 100, got {share:g}")
        self.require_versions()
        with self.storage.get_lock():
            if share == 0:
                pointer = self.read_pointer()
                if not pointer.candidate or name not in (None, pointer.candidate):
                    raise InputError(
                        f"version {name} is not on trial" if name else "no version is on trial"
                    )
                return self._end_trial(pointer, pointer.candidate)
            if name is None:
                name = self._select_default_version()
            self._verify_version(name, check)
            try:
                pointer = self.read_pointer()
            except DamagedRecordError:
                if share is not None:
                    raise
                pointer = Pointer()
            if share is None:
                return self._activate_version(name, _set_live_version(pointer, name))
            if self.get_live_version() == name:
                raise InputError(f"version {name} is live already, and cannot be on trial too")
            trial = pointer.model_copy(update={"candidate": name, "share": share})
            return self._activate_version(name, trial)

    def promote_if_live(self, name: str, expected_live: str | None) -> Pointer:
        """Compare and swap: make `name` live only if `expected_live` (None: no version) still is.

        Raises LiveVersionChangedError otherwise. An object store has no lock, so there the
        comparison and the swap are two consecutive requests.
        """
        self.require_versions()
        with self.storage.get_lock():
            self._verify_version(name)
            pointer = self.read_pointer()
            if pointer.live != expected_live:
                raise LiveVersionChangedError(
                    f"version {name} was not promoted: the live version changed "
                    f"from {expected_live or 'none'} to {pointer.live or 'none'}"
                )
            return self._activate_version(name, _set_live_version(pointer, name))

    def rollback(self, check: VersionCheck | None = None) -> Pointer:
        """End the trial, or else restore the previous live version. Marks the withdrawn version."""
        self.get_live_version()
        with self.storage.get_lock():
            pointer = self.read_pointer()
            if pointer.candidate:
                return self._end_trial(pointer, pointer.candidate)
            if not (pointer.live and pointer.previous):
                raise InputError(f"{self} has no earlier live version to roll back to")
            name = pointer.previous[-1]
            self._verify_version(name, check)
            self._write_mark(pointer.live, "rolled-back")
            return self._activate_version(name, Pointer(live=name, previous=pointer.previous[:-1]))

    def prune(self, keep: int = 2, check: VersionCheck | None = None) -> list[str]:
        """Remove versions, and return their names.

        Retains the served versions and `keep` others: the rollback target, then the newest.
        If the live version is damaged or fails `check`, only abandoned staging files are removed.
        """
        if keep < 0:
            raise InputError(f"keep must be at least 0, got {keep}")
        self.require_versions()
        with self.storage.get_lock():
            self.storage.remove_abandoned()
            pointer = self.read_pointer()
            self._verify_version(pointer.live or self.get_live_version(), check)
            by_priority = dict.fromkeys([*pointer.previous[-1:], *reversed(self.list_versions())])
            unserved = [
                name for name in by_priority if name not in (pointer.live, pointer.candidate)
            ]
            removed = sorted(unserved[keep:])
            previous = tuple(name for name in pointer.previous if name not in removed)
            self._write_pointer(pointer.model_copy(update={"previous": previous}))
            existing = [name for name in self.list_versions() if name in removed]
            for name in existing:
                self.storage.remove_version(name)
        return existing

    def owns_path(self, path: Path) -> bool:
        """Return whether `path`, with links resolved, is a metadata file or part of a version."""
        if (root := self.path) is None:
            return False
        entries = (root / name for name in (_POINTER_FILE, _STORE_FILE, VERSIONS, STAGING))
        return any(path.resolve().is_relative_to(entry.resolve()) for entry in entries)

    def read_store_address(self) -> StoreAddress | None:
        return self._read_record(_STORE_FILE, StoreAddress)

    def save_store_address(self, address: StoreAddress) -> None:
        self._write_record(_STORE_FILE, address)

    def _read_manifest_bytes(self, name: str) -> bytes:
        if VERSION_NAME.fullmatch(name):
            text = self.storage.read_file(f"{VERSIONS}/{name}/{MANIFEST_FILE}")
            if text is not None:
                return text
        raise VersionError(f"{self} has no version {name}")

    def _verify_version(self, name: str, check: VersionCheck | None = None) -> None:
        self._read_manifest_bytes(name)
        verify_version(self.storage.fetch_version(name, revalidate=True))
        if check:
            check(name)

    def _select_default_version(self) -> str:
        candidate = self.read_pointer().candidate
        for name in [candidate] if candidate else reversed(self.list_versions()):
            if not self.read_mark(name):
                return name
        raise InputError(
            f"{self} has no default version: promote a rejected or rolled-back one by name"
        )

    def _activate_version(self, name: str, pointer: Pointer) -> Pointer:
        self._write_pointer(pointer)
        if self.read_mark(name):
            self._write_mark(name, None)
        return pointer

    def _end_trial(self, pointer: Pointer, candidate: str) -> Pointer:
        self._write_mark(candidate, "rolled-back")
        return self._write_pointer(_clear_candidate(pointer))

    def _write_mark(self, name: str, mark: VersionMark | None) -> None:
        if name in self.list_versions():  # Rollback must work even if the version was deleted.
            self.storage.write_file(f"{VERSIONS}/{name}/{_MARK_FILE}", (mark or "").encode())

    def _write_pointer(self, pointer: Pointer) -> Pointer:
        self._write_record(_POINTER_FILE, pointer)
        return pointer

    def _read_record[Record: BaseModel](
        self, file: str, record_type: type[Record]
    ) -> Record | None:
        text = self.storage.read_file(file)
        try:
            return None if text is None else record_type.model_validate_json(text)
        except ValidationError as error:
            repair = f": repair it with `matinee models promote {self} VERSION`"
            message = f"{file} in {self} is damaged{repair if file == _POINTER_FILE else ''}"
            raise DamagedRecordError(message) from error

    def _write_record(self, file: str, record: BaseModel) -> None:
        self.storage.write_file(file, record.model_dump_json(indent=2).encode() + b"\n")


def _clear_candidate(pointer: Pointer) -> Pointer:
    return Pointer(live=pointer.live, previous=pointer.previous)


def _set_live_version(pointer: Pointer, name: str) -> Pointer:
    previous = tuple(old for old in (*pointer.previous, pointer.live) if old and old != name)
    if pointer.candidate == name:
        pointer = _clear_candidate(pointer)
    return pointer.model_copy(update={"live": name, "previous": previous})
