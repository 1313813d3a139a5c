"""Downloading MovieLens datasets into the user's cache."""

import errno
import hashlib
import re
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from platformdirs import user_cache_path

from matinee_export.errors import InputError
from matinee_training.data import movielens
from matinee_training.data.output_file import open_atomic_output
from matinee_training.data.tables.archives import verify_zip_checksums
from matinee_training.data.tables.file_set import open_file_set

GROUPLENS_URL = "https://files.grouplens.org/datasets/movielens"
DATASET_NAMES = (
    *("ml-latest-small", "ml-100k", "ml-1m", "ml-10m"),
    *("ml-20m", "ml-25m", "ml-32m", "ml-latest"),
)
LICENSE_NOTICE = (
    "MovieLens is by GroupLens Research, University of Minnesota. It is not for commercial use "
    "without their permission, and some sets may not be passed on: see the README in the archive. "
    "Cite Harper and Konstan, The MovieLens Datasets: History and Context, ACM TiiS 5(4), 2015."
)
MAX_DOWNLOAD_BYTES = 1 << 30
_TIMEOUT_SECONDS = 30
_WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def fetch_dataset(
    name: str,
    *,
    cache: Path | None = None,
    mirror: str | None = None,
    force_download: bool = False,
    on_progress: Callable[[int, int | None], None] = lambda received_bytes, total_bytes: None,
) -> Path:
    """Return the path of a dataset's archive, downloading and verifying it unless it is cached."""
    if name not in DATASET_NAMES:
        raise InputError(f"unknown dataset {name!r}; expected one of {', '.join(DATASET_NAMES)}")
    url = f"{(mirror or GROUPLENS_URL).rstrip('/')}/{name}.zip"
    if not url.startswith(("https://", "http://")):
        raise InputError(f"--mirror {mirror}: the URL must start with https:// or http://")
    path = (cache or user_cache_path("matinee", appauthor=False)) / f"{name}.zip"
    if path.exists() and not force_download:
        return path
    with open_atomic_output(path) as output_path:
        staged_path = output_path.with_name(path.name)  # The archive reader needs the suffix.
        try:
            actual_md5 = _download_file(url, staged_path, on_progress)
            if _fetch_published_md5(url) not in (None, actual_md5):
                raise InputError("it does not match its published checksum")
            verify_zip_checksums(staged_path)
            with open_file_set(staged_path) as bundle:
                if not movielens.find_file_name(bundle, "ratings"):
                    raise InputError("the archive contains no ratings")
        except (OSError, HTTPException, ValueError) as error:
            if isinstance(error, OSError) and error.errno in _WRITE_ERRNOS:
                raise
            message = f"could not fetch {url}: {error}; use --mirror URL to try another server"
            raise InputError(message) from None
        staged_path.replace(output_path)
    return path


def _download_file(url: str, path: Path, on_progress: Callable[[int, int | None], None]) -> str:
    """Download `url` to `path`, and return the MD5 of the content."""
    digest = hashlib.md5(usedforsecurity=False)
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
        total_bytes = response.length
        while block := response.read(1 << 16):
            if max(total_bytes or 0, file.tell() + len(block)) > MAX_DOWNLOAD_BYTES:
                raise InputError(f"it is larger than the limit of {MAX_DOWNLOAD_BYTES >> 20} MiB")
            file.write(block)
            digest.update(block)
            on_progress(file.tell(), total_bytes)
        if total_bytes and file.tell() < total_bytes:
            raise InputError(f"the download ended after {file.tell():,} of {total_bytes:,} bytes")
    return digest.hexdigest()


def _fetch_published_md5(url: str) -> str | None:
    try:
        with urlopen(f"{url}.md5", timeout=_TIMEOUT_SECONDS) as response:
            match = re.search(rb"\b[0-9a-f]{32}\b", response.read(200))
    except HTTPError:
        return None
    return match[0].decode() if match else None
