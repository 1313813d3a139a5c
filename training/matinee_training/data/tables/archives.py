"""Zip archives and compressed files, extracted within a size limit."""

from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from matinee_export.errors import InputError

# Ratings compress 3 to 20 times; a far higher ratio indicates a decompression bomb.
_MAX_COMPRESSION_RATIO = 100
_MIN_SIZE_LIMIT_BYTES = 64 << 20
_MAX_SIZE_LIMIT_BYTES = 16 << 30
_MAX_EMPTY_ARCHIVE_BYTES = 512

_DECOMPRESSORS: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b": gzip.GzipFile,
    **dict.fromkeys((b"BZh%d" % level for level in range(1, 10)), bz2.BZ2File),
    b"\xfd7zXZ": lzma.LZMAFile,
    b"\x28\xb5\x2f\xfd": zstd.ZstdFile,
}
# zipfile raises RuntimeError for an encrypted member and for an unsupported compression method.
_ZIP_ERRORS = (BadZipFile, RuntimeError)
_CODEC_ERRORS = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, zstd.ZstdError)


def has_signature(path: Path, *signatures: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith(signatures)


def is_workbook(path: Path) -> bool:
    if not has_signature(path, b"PK\x03\x04"):
        return has_signature(path, b"\xd0\xcf\x11\xe0")
    with open_zip(path) as archive:
        return not {"[Content_Types].xml", "content.xml"}.isdisjoint(archive.namelist())


def is_zip_archive(path: Path) -> bool:
    return has_signature(path, b"PK\x03\x04", b"PK\x05\x06") and not is_workbook(path)


@contextmanager
def open_zip(path: Path) -> Iterator[ZipFile]:
    """Open an archive within the size limit. zipfile never extracts more than a member declares."""
    with translate_archive_errors(path):
        archive = ZipFile(path)
    with archive:
        _check_extracted_size(path, sum(member.file_size for member in archive.infolist()))
        yield archive


def verify_zip_checksums(path: Path) -> None:
    """Verify the CRC of every member of a zip archive."""
    with open_zip(path) as archive, translate_archive_errors(path):
        if corrupt_member := archive.testzip():
            raise BadZipFile(f"{corrupt_member} is corrupt")


@contextmanager
def decompress_file(path: Path) -> Iterator[Path]:
    """Yield a temporary decompressed copy of a compressed file, or else `path` itself."""
    signature = next((key for key in _DECOMPRESSORS if has_signature(path, key)), None)
    if signature is None:
        yield path
        return
    with TemporaryDirectory(prefix="matinee-") as directory:
        copy_path, open_source = Path(directory, path.stem), _DECOMPRESSORS[signature]
        with translate_archive_errors(path), open_source(path) as src, copy_path.open("wb") as dst:
            while block := src.read(1 << 20):
                _check_extracted_size(path, dst.tell() + len(block))
                dst.write(block)
        yield copy_path


def is_empty_file(path: Path) -> bool:
    if path.stat().st_size > _MAX_EMPTY_ARCHIVE_BYTES:
        return False
    with decompress_file(path) as plain_path:
        return not plain_path.stat().st_size


def _check_extracted_size(path: Path, byte_count: int) -> None:
    limit = _MAX_COMPRESSION_RATIO * path.stat().st_size
    limit = min(_MAX_SIZE_LIMIT_BYTES, max(_MIN_SIZE_LIMIT_BYTES, limit))
    if byte_count > limit:
        raise InputError(
            f"{path.name} unpacks to more than {limit >> 20:,} MiB, the limit for an archive of "
            "its size; if you trust it, extract it first"
        )


@contextmanager
def translate_archive_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_ZIP_ERRORS, *_CODEC_ERRORS) as error:
        raise InputError(f"{path.name} cannot be unpacked: {error}") from None
