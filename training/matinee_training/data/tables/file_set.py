"""The tables of a file, directory, zip archive or glob, which may be local or an fsspec URL."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from glob import has_magic
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, mkdtemp

import fsspec

from matinee_export.errors import InputError
from matinee_training.data.tables import archives
from matinee_training.data.tables.urls import redact_url, translate_url_errors

PARTS_NAME = "part-*"
_MAX_FILE_COUNT = 100_000
_HIDDEN = re.compile(r"(^|/)[._][^=/]*(/|$)")  # Such as _SUCCESS, .crc files and __MACOSX.
PART_PATTERN = r"(part|data|chunk|shard)?[-_.]?\d|[-0-9a-f]{32}|.+="


@dataclass(frozen=True)
class Parts:
    """The files of one table, and a function that returns a local path for each."""

    members: list[str]
    fetch_file: Callable[[str], Path]


class FileSet:
    """The entries of a directory by lowercase name. Its part files together are one entry."""

    def __init__(self, location: str, files: Parts, is_one_table: bool = False) -> None:
        self.location, self._fetch = redact_url(location), files.fetch_file
        if len(files.members) > _MAX_FILE_COUNT:
            raise InputError(f"{self.location} has more than {_MAX_FILE_COUNT:,} files, the limit")
        self._members = defaultdict(list)
        paths = {member: PurePosixPath("/", member) for member in sorted(files.members)}
        root = os.path.commonpath([str(path.parent) for path in paths.values()] or ["/"])
        for member, path in paths.items():
            name = path.relative_to(root).parts[0].lower()
            is_part = len(paths) > 1 and (is_one_table or re.match(PART_PATTERN, name))
            self._members[PARTS_NAME if is_part else name].append(member)
        self.names = sorted(self._members)

    def __getitem__(self, name: str) -> Parts:
        return Parts(self._members[name], self._fetch)


@contextmanager
def open_file_set(source: str | os.PathLike[str]) -> Iterator[FileSet]:
    """List `source`. A remote or archived file is copied to a temporary directory on demand."""
    location = os.fspath(source)
    url = location if "://" in location else None
    with translate_url_errors(location):
        system, root = fsspec.url_to_fs(url) if url else (fsspec.filesystem("file"), location)
        members, is_glob = _list_files(system, root if url else str(Path(root).absolute()))
    if members is None:
        problem = "not a regular file" if not url and Path(location).exists() else "no such file"
        raise InputError(f"{redact_url(location)}: {problem}{', or no access' if url else ''}")

    with TemporaryDirectory(prefix="matinee-") as directory:

        @cache
        def fetch_file(member: str) -> Path:
            if not url:
                return Path(member)
            path = Path(mkdtemp(dir=directory), PurePosixPath(redact_url(member)).name)
            with translate_url_errors(location):
                system.get_file(member, str(path))
            return path

        if len(members) != 1 or not archives.is_zip_archive(path := fetch_file(members[0])):
            yield FileSet(location, Parts(members, fetch_file), is_glob)
            return
        with archives.open_zip(path) as archive:

            def extract_file(member: str) -> Path:
                with archives.translate_archive_errors(path):
                    return Path(archive.extract(member, directory))

            files = [name for name in archive.namelist() if not name.endswith("/")]
            visible = [name for name in files if not _HIDDEN.search(name.removeprefix("./"))]
            yield FileSet(location, Parts(visible, extract_file))


def _list_files(system: fsspec.AbstractFileSystem, root: str) -> tuple[list[str] | None, bool]:
    """Return the visible files under `root`, or None if it is absent; and whether it is a glob."""
    if system.isfile(root):
        return [root], False
    if system.isdir(root):
        base, files, is_glob = root.rstrip("/"), system.find(root), False
    elif has_magic(root) and (matches := system.glob(root)):
        base, is_glob = re.split(r"[*?[]", root)[0].rpartition("/")[0], True
        files = sorted({file for match in matches for file in system.find(match)})
    else:
        return None, False
    if any("/_delta_log/" in file for file in files):
        raise ValueError("it is a Delta table, whose files include deleted rows; export it")
    return [file for file in files if not _HIDDEN.search(file[len(base) :])], is_glob
