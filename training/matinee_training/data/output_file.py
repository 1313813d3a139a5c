"""Replacing an output file atomically, and never at the expense of an input."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from tempfile import TemporaryDirectory

from matinee_export.errors import InputError
from matinee_training.data.tables.file_set import PART_PATTERN

# The files that readers select from a directory. "u" is ml-100k's.
_STEMS = "ratings|movies(_metadata)?|tags|links|pairs|diary|watched|u"
_INPUT_NAME = re.compile(rf"(?i)([^/]*/)?(({_STEMS})([./]|$)|.*\.(inter|item)$|{PART_PATTERN})")


@contextmanager
def open_atomic_output(path: Path) -> Iterator[Path]:
    """Yield a path to write, in a private temporary directory, and then move it to `path`.

    A symbolic link is followed, and an existing file's mode is kept. After any error `path` is
    unchanged; an OSError becomes an InputError that names `path` and the cause.
    """
    try:
        target = path.resolve()
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is a directory or a special file")
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".writing-") as directory:
            staging_path = Path(directory, "output")
            yield staging_path
            with staging_path.open("ab") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, staging_path)
            staging_path.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def check_output_is_not_input(output: str | Path, *inputs: object) -> None:
    """Raise an InputError if `output` is one of `inputs`, or a data file in an input directory.

    Inputs that are not paths, such as data frames and None, are ignored.
    """
    if not Path(output).is_file():
        return
    locations = (os.fspath(value) for value in inputs if isinstance(value, str | os.PathLike))
    for location in (location.removeprefix("file://") for location in locations):
        for path in map(Path, [location, *glob(location, recursive=True)]):  # noqa: PTH207
            files = [file for file in (path, *path.rglob("[!.]*")) if file.is_file()]
            for file in files:
                is_read = len(files) == 1 or _INPUT_NAME.match(file.relative_to(path).as_posix())
                if is_read and file.samefile(output):
                    raise InputError(f"cannot write {output}: it is the input file {file}")
