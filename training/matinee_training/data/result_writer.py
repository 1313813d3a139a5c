"""Writing results as CSV or Parquet, one data frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import polars.selectors as cs

from matinee_export.errors import InputError
from matinee_training.data.output_file import open_atomic_output
from matinee_training.data.tables.formulas import escape_formulas


class CsvWriter:
    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, frame: pl.DataFrame) -> None:
        """Append rows. Text that a spreadsheet would evaluate, ids included, is escaped."""
        columns = frame.select(cs.string(include_categorical=True)).columns
        frame = frame.with_columns(escape_formulas(pl.col(c).cast(pl.String)) for c in columns)
        with self._path.open("ab") as file:
            frame.write_csv(file, include_header=file.tell() == 0)

    def close(self) -> None:
        self._path.touch()


class ParquetWriter:
    """Parquet cannot be appended to, so frames are spooled to disk and merged at the end."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._parts: list[Path] = []

    def write(self, frame: pl.DataFrame) -> None:
        self._parts.append(self._path.with_name(f"part-{len(self._parts)}"))
        with _translate_polars_errors():
            frame.write_parquet(self._parts[-1], compression="lz4")

    def close(self) -> None:
        parts = pl.scan_parquet(self._parts, glob=False) if self._parts else pl.LazyFrame()
        with _translate_polars_errors():
            parts.sink_parquet(self._path)


@contextmanager
def _translate_polars_errors() -> Iterator[None]:
    """Polars reports a failed Parquet write, such as on a full disk, as a ComputeError."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error).splitlines()[0]) from None


@contextmanager
def open_result_writer(path: Path) -> Iterator[CsvWriter | ParquetWriter]:
    """Yield a writer of frames that share a schema. The file is replaced atomically on exit."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"cannot write {path}: the name must end in .csv or .parquet")
    with open_atomic_output(path) as staging_path:
        writer = CsvWriter(staging_path) if suffix == ".csv" else ParquetWriter(staging_path)
        yield writer
        writer.close()
