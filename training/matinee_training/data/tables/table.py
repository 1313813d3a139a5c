"""An immutable table of mapped columns, with errors and warnings that locate a cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from matinee_export.errors import InputError
from matinee_training.data.tables.column_mapping import ColumnMapping

_NULL_VALUES = ("", "-", "na", "n/a", "nan", "nat", "<na>", "null", "none", "\\n")


@dataclass(frozen=True)
class Table:
    name: str
    mapping: ColumnMapping
    rows: pl.DataFrame  # `line`, the row's number in the input, and one column per mapped field.
    row_unit: str = "row"  # What `line` counts: "row" or "line".
    warnings: tuple[str, ...] = ()
    parts: Sequence[tuple[int, str]] = ()  # Each part file's offset in `line`, and its name.

    def __contains__(self, column: str) -> bool:
        return column in self.rows.columns

    def with_warnings(self, *warnings: str) -> Table:
        return replace(self, warnings=(*self.warnings, *warnings))

    def filter_rows(self, mask: pl.Series | pl.Expr) -> Table:
        return replace(self, rows=self.rows.filter(mask))

    def drop_fields(self, *names: str) -> Table:
        """Return the table with the columns of these fields ignored."""
        indices = {
            key: index for key, index in self.mapping.indices.items() if key.name not in names
        }
        rows = pl.DataFrame([cells for cells in self.rows if cells.name not in names])
        return replace(self, rows=rows, mapping=replace(self.mapping, indices=indices))

    def get_strings(self, column: str) -> pl.Series:
        """Return a column as trimmed strings. Markers such as `n/a` and absent columns are null."""
        if column in self:
            cells = self.rows[column]
            if not (cells.dtype.is_nested() or cells.dtype == pl.Object):
                text = cells.cast(pl.String).str.strip_chars()
                return text.set(text.str.to_lowercase().is_in(_NULL_VALUES).fill_null(False), None)
            self.reject_cells(column, cells.is_not_null(), "is not a single value")
        return pl.repeat(None, len(self.rows), dtype=pl.String, eager=True)

    def get_numbers(self, column: str) -> pl.Series:
        """Return a column as finite floats, null where it is blank."""
        cells = self.rows[column]
        if cells.dtype.is_numeric():
            numbers = cells if cells.dtype.is_float() else cells.cast(pl.Float64)
        else:
            text = self.get_strings(column)
            numbers = parse_numbers(text)
            self.reject_cells(column, numbers.is_null() & text.is_not_null(), "is not a number")
        if not numbers.is_finite().all():
            self.reject_cells(column, numbers.is_infinite(), "is not a finite number")
            numbers = numbers.fill_nan(None)
        return numbers

    def reject_cells(self, column: str, mask: pl.Series, problem: str) -> None:
        """Raise an InputError for the first cell that `mask` selects, if there is one."""
        if mask.any():
            raise InputError(f"{self.describe_cell(column, mask.arg_true()[0])} {problem}")

    def build_warnings(self, column: str, mask: pl.Series, problem: str) -> list[str]:
        """Return one warning for all the cells that `mask` selects, or none."""
        if not (count := int(mask.sum())):
            return []
        others = f" (and {count - 1:,} more)" if count > 1 else ""
        return [f"{self.describe_cell(column, mask.arg_true()[0])}{others} {problem}"]

    def describe_cell(self, column: str, row_index: int) -> str:
        cell = self.rows[column].slice(row_index, 1)
        if cell.dtype.is_numeric() and not cell.has_nulls():
            value = cell.cast(pl.String).item().removesuffix(".0")
        else:
            value = repr(str(cell.to_list()[0] or "")[:60])
        return f"{self.locate_row(row_index)}, column {self.mapping.columns[column]!r}: {value}"

    def locate_row(self, row_index: int) -> str:
        line = self.rows["line"][row_index]
        offset, name = [(0, self.name), *(part for part in self.parts if part[0] < line)][-1]
        return f"{name}: {self.row_unit} {line - offset}"


def parse_numbers(text: pl.Series) -> pl.Series:
    """Parse numbers with a decimal point or a decimal comma; anything else becomes null."""
    normalized = text.str.normalize("NFKC").str.replace_many([",", "−"], [".", "-"])
    return normalized.cast(pl.Float64, strict=False)
