"""Decoding text files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TextIO

import chardet

from matinee_export.errors import InputError

# A few accented letters cannot distinguish 8-bit encodings, so cp1252 is the only candidate.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SAMPLE_BYTES = 4 << 20


@contextmanager
def transcode_to_utf8(path: Path, encoding: str | None = None) -> Iterator[tuple[Path, str]]:
    """Yield `path` if it is UTF-8, as Polars requires, or else a copy that is; and its encoding."""
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES).replace(b"\x01", b",")  # Hive's delimiter is not binary.
    encoding = (
        encoding
        or chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=_SAMPLE_BYTES)["encoding"]
    )
    if not encoding:
        raise InputError("it is not text, Parquet or a workbook; for text, pass --encoding")
    if encoding.lower() in _ENCODINGS[:3]:
        yield path, encoding
        return
    with NamedTemporaryFile("w", encoding="utf-8", newline="", prefix="matinee-") as copy:
        try:
            with path.open(encoding=encoding, newline="") as source:
                shutil.copyfileobj(source, copy)
        except LookupError:
            raise InputError(f"--encoding {encoding}: no such encoding") from None
        copy.flush()
        yield Path(copy.name), encoding


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", newline="")
