"""Local directories of versions in progress, each locked by the process that writes it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

STAGING = ".staging"


@contextmanager
def open_staging_directory(root: Path, name: str) -> Iterator[Path]:
    """Yield an empty directory under `root`, and remove it on exit unless it was renamed."""
    directory = root / STAGING / name
    directory.parent.mkdir(parents=True, exist_ok=True)
    with _lock_directory(directory, blocking=True):
        shutil.rmtree(directory, ignore_errors=True)  # Left by a killed process, if it exists.
        directory.mkdir()
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)  # Leftovers count as abandoned.


def remove_abandoned_directories(root: Path) -> list[str]:
    """Remove the staging directories that no running process has locked; return their names."""
    removed = []
    for name in {path.name.removesuffix(".lock") for path in root.glob(f"{STAGING}/*")}:
        directory = root / STAGING / name
        with suppress(Timeout), _lock_directory(directory, blocking=False):
            if directory.is_dir():
                shutil.rmtree(directory)
                removed.append(name)
    return removed


@contextmanager
def _lock_directory(directory: Path, blocking: bool) -> Iterator[None]:
    # The operating system releases the lock if its process is killed.
    lock_file = directory.with_name(f"{directory.name}.lock")
    with FileLock(lock_file, blocking=blocking):
        try:
            yield
        finally:
            lock_file.unlink(missing_ok=True)
