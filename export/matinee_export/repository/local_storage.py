"""The storage interface of a model repository, and its local file system backend."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from matinee_export.format.manifest import MANIFEST_FILE
from matinee_export.repository.staging import (
    STAGING,
    open_staging_directory,
    remove_abandoned_directories,
)

VERSIONS = "versions"


class Storage(Protocol):
    def read_file(self, file: str) -> bytes | None:
        """Return the content of a metadata file, or None if it does not exist."""

    def write_file(self, file: str, content: bytes) -> None:
        """Replace a metadata file atomically."""

    def get_lock(self) -> AbstractContextManager[object]:
        """Return an exclusive lock on the metadata files, if the backend supports locking."""

    def list_published(self) -> list[str]:
        """Return the names of the complete versions."""

    def remove_abandoned(self) -> None:
        """Delete the files of incomplete versions whose writer is no longer running."""

    def stage_version(self, name: str) -> AbstractContextManager[Path]:
        """Yield an empty local directory, and publish it unless the block raises."""

    def fetch_version(self, name: str, revalidate: bool = False) -> Path:
        """Return the local directory of a published version.

        With `revalidate`, a backend that caches verifies the stored files even on a cache hit.
        """

    def remove_version(self, name: str) -> None:
        """Delete a version, or raise OSError."""


class LocalStorage:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read_file(self, file: str) -> bytes | None:
        try:
            return (self._root / file).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None

    def write_file(self, file: str, content: bytes) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        target = self._root / file
        staged = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
        try:
            staged.write_bytes(content)
            _fsync_path(staged)
            staged.replace(target)
        finally:
            staged.unlink(missing_ok=True)
        _fsync_path(target.parent)

    def get_lock(self) -> FileLock:
        return FileLock(self._root / ".lock")

    def list_published(self) -> list[str]:
        return [path.parent.name for path in self._root.glob(f"{VERSIONS}/*/{MANIFEST_FILE}")]

    def remove_abandoned(self) -> None:
        remove_abandoned_directories(self._root)

    @contextmanager
    def stage_version(self, name: str) -> Iterator[Path]:
        staging = self._root / STAGING
        created = [staging, *(path for path in staging.parents if not path.exists())]
        try:
            with open_staging_directory(self._root, name) as staged:
                yield staged
                for path in (*staged.rglob("*"), staged):
                    _fsync_path(path)
                (self._root / VERSIONS).mkdir(exist_ok=True)
                staged.rename(self._root / VERSIONS / name)
            _fsync_path(self._root / VERSIONS)
            _fsync_path(self._root)
        except BaseException:
            if not (self._root / VERSIONS).exists():
                for path in created:
                    with suppress(OSError):  # Another training has files in it.
                        path.rmdir()
            raise

    def fetch_version(self, name: str, revalidate: bool = False) -> Path:
        return self._root / VERSIONS / name

    def remove_version(self, name: str) -> None:
        # Rename first, so that readers never see a partially deleted version.
        with open_staging_directory(self._root, name) as staged:
            self.fetch_version(name).replace(staged)
            shutil.rmtree(staged)


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
