"""The object store backend of a model repository, with a local cache of versions."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath

import fsspec
from filelock import FileLock

from matinee_export.errors import InputError
from matinee_export.format.manifest import MANIFEST_FILE, verify_version
from matinee_export.format.version_name import VERSION_NAME, format_timestamp
from matinee_export.repository.local_storage import VERSIONS
from matinee_export.repository.staging import open_staging_directory, remove_abandoned_directories

# Enough for the live version, a candidate and a rollback target. Others are evicted when idle.
_MIN_CACHED_VERSIONS = 3
_MAX_IDLE_SECONDS = 3600
# Another machine's lock is not visible, so its incomplete upload is abandoned only by age.
_INCOMPLETE_UPLOAD_TTL = timedelta(days=1)


class RemoteStorage:
    """An fsspec backend. There is no atomic rename, so uploading the manifest publishes."""

    def __init__(self, url: str) -> None:
        self._url = url
        try:
            self._filesystem, root = fsspec.url_to_fs(
                url, use_listings_cache=False, skip_instance_cache=True
            )
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {url}: {error}") from error
        self._root = root.rstrip("/")
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._cache = (
            cache_home / "matinee" / VERSIONS / hashlib.sha256(url.encode()).hexdigest()[:16]
        )

    def read_file(self, file: str) -> bytes | None:
        with self._translate_errors(), suppress(FileNotFoundError):
            return self._filesystem.cat_file(f"{self._root}/{file}")
        return None

    def write_file(self, file: str, content: bytes) -> None:
        with self._translate_errors():
            self._filesystem.pipe_file(f"{self._root}/{file}", content)

    def get_lock(self) -> nullcontext[None]:
        return nullcontext()

    def list_published(self) -> list[str]:
        return [file.parts[0] for file in self._list_files() if file.parts[1:] == (MANIFEST_FILE,)]

    def remove_abandoned(self) -> None:
        killed = remove_abandoned_directories(self._cache)
        cutoff = format_timestamp(datetime.now(UTC) - _INCOMPLETE_UPLOAD_TTL)
        incomplete = {file.parts[0] for file in self._list_files()} - set(self.list_published())
        for name in filter(VERSION_NAME.fullmatch, incomplete):
            if name in killed or name < cutoff:
                self.remove_version(name)

    @contextmanager
    def stage_version(self, name: str) -> Iterator[Path]:
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open_staging_directory(self._cache, name) as staged:
            yield staged
            files = [path.relative_to(staged) for path in staged.rglob("*") if path.is_file()]
            try:
                with self._translate_errors():
                    for file in sorted(files, key=lambda file: file == Path(MANIFEST_FILE)):
                        self._filesystem.put_file(
                            str(staged / file), f"{self._get_version_path(name)}/{file}"
                        )
            except BaseException:
                with suppress(OSError):
                    self.remove_version(name)
                raise

    def fetch_version(self, name: str, revalidate: bool = False) -> Path:
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        cached = self._cache / name
        with FileLock(self._cache / ".lock"):
            if revalidate or not cached.exists():
                self._download_version(name)
            os.utime(cached)
            self._evict_idle_versions()
        return cached

    def remove_version(self, name: str) -> None:
        shutil.rmtree(self._cache / name, ignore_errors=True)
        with self._translate_errors(f"remove version {name} from"):
            paths = self._filesystem.find(self._get_version_path(name))
            # Unpublish first. Not `rm`, whose bulk request to S3 ignores denied deletions.
            for path in sorted(paths, key=lambda path: not path.endswith(f"/{MANIFEST_FILE}")):
                with suppress(FileNotFoundError):
                    self._filesystem.rm_file(path)

    def _get_version_path(self, name: str) -> str:
        return f"{self._root}/{VERSIONS}/{name}"

    def _list_files(self) -> list[PurePosixPath]:
        """Return the files of all versions, relative to `VERSIONS`, without directory markers."""
        with self._translate_errors():
            paths = self._filesystem.find(f"{self._root}/{VERSIONS}")
        files = (PurePosixPath(path) for path in paths if not path.endswith("/"))
        relative = (file.relative_to(f"{self._root}/{VERSIONS}") for file in files)
        return [file for file in relative if len(file.parts) > 1]

    def _download_version(self, name: str) -> None:
        with open_staging_directory(self._cache, f"download-{name}") as directory:
            staged = directory / name
            with self._translate_errors():
                self._filesystem.get(self._get_version_path(name), str(staged), recursive=True)
            verify_version(staged)  # A damaged copy must not stay in the cache.
            if not (self._cache / name).exists():
                staged.rename(self._cache / name)

    def _evict_idle_versions(self) -> None:
        entries = sorted((path.stat().st_mtime, path) for path in self._cache.glob("[!.]*/"))
        for last_used, path in entries[:-_MIN_CACHED_VERSIONS]:
            if last_used < time.time() - _MAX_IDLE_SECONDS:
                shutil.rmtree(path)

    @contextmanager
    def _translate_errors(self, action: str = "reach") -> Iterator[None]:
        """Raise ConnectionError, which is retryable, unless the request was rejected."""
        try:
            yield
        except Exception as error:  # Each object store's client has exceptions of its own.
            is_permanent = isinstance(error, PermissionError | FileNotFoundError)
            error_type = OSError if is_permanent else ConnectionError
            raise error_type(f"cannot {action} {self._url}: {error}") from error
