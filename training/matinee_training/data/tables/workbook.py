"""Spreadsheet workbooks."""

import re
from collections.abc import Sequence
from pathlib import Path

import fastexcel
import polars as pl

from matinee_export.errors import InputError
from matinee_training.data.tables import archives, column_mapping
from matinee_training.data.tables.table import Table

# fastexcel allocates a sheet's whole bounding box, at 32 bytes a cell, and aborts if it cannot.
_MAX_SHEET_CELLS = 1 << 25
_CELL_REFERENCE = re.compile(
    rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,7})(\d{1,10})[^<>]*(?<!/)>"""
)


def read_workbook(name: str, path: Path, fields: Sequence[column_mapping.Field]) -> Table:
    """Read the first sheet whose header matches the most fields. Visible sheets have priority."""
    if archives.has_signature(path, b"PK"):
        _check_sheet_sizes(path)
    workbook = fastexcel.read_excel(path.read_bytes())
    tables, scores, errors, is_visible = {}, {}, [], {}
    for sheet_name in workbook.sheet_names:
        sheet = workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="string")
        cells = pl.DataFrame(sheet)
        head = cells.head(column_mapping.SAMPLE_ROW_COUNT).fill_null("").rows()
        try:
            mapping = column_mapping.infer_mapping(head, fields)
        except column_mapping.MissingColumnError as error:
            errors.append(error)
            continue
        rows = mapping.select_columns(cells[mapping.data_offset :].lazy()).collect()
        tables[sheet_name] = Table(name, mapping, rows)
        is_visible[sheet_name] = sheet.visible == "visible"
        scores[sheet_name] = sum(bool(field.find_columns(mapping.names)) for field in fields)
    if not tables:
        raise errors[0]
    best = max(scores, key=lambda key: (is_visible[key], scores[key]))
    if not is_visible[best]:
        tables[best] = tables[best].with_warnings(f"{name}: read the hidden sheet {best!r}")
    if ties := ", ".join(
        repr(key) for key in scores if key != best and scores[key] >= scores[best]
    ):
        return tables[best].with_warnings(f"{name}: read the sheet {best!r}, and not {ties}")
    return tables[best]


def _check_sheet_sizes(path: Path) -> None:
    """Measure each xlsx sheet from its non-empty cells; its declared dimension may be wrong."""
    with archives.open_zip(path) as archive, archives.translate_archive_errors(path):
        for member in archive.infolist():
            letters, row_count = set(), 0
            for match in _CELL_REFERENCE.finditer(archive.read(member)):
                letters.add(match[1])
                row_count = max(row_count, int(match[2]))
            column_count = max(map(_parse_column_letters, letters), default=0)
            if row_count * column_count > _MAX_SHEET_CELLS:
                raise InputError(
                    f"a sheet spans {row_count:,} rows and {column_count:,} columns, over the "
                    f"limit of {_MAX_SHEET_CELLS:,} cells; clear the cells outside the table"
                )


def _parse_column_letters(letters: bytes) -> int:
    return sum((code - ord("A") + 1) * 26**power for power, code in enumerate(reversed(letters)))
