"""A sheet of an xlsx file, as the text that a CSV of it would hold."""

import contextlib
import datetime
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from gpuclust.tables import cells
from gpuclust.tables.layout import HEAD_ROWS, Row, find_layout, text_frame
from gpuclust.tables.table import Reading, Table
from gpuclust.tables.wording import listed


def read_workbook(path: Path, reading: Reading) -> Table:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # on styles and extensions
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with contextlib.closing(book):
            sheet = _choose_sheet(book.worksheets, reading.sheet, path.name)
            mark = reading.decimal or "."
            head = list(itertools.islice(_rows(sheet, mark), HEAD_ROWS + (reading.header_row or 0)))
            filled = [j for row in head for j, cell in enumerate(row) if cell.strip()]
            left, right = min(filled, default=0), max(filled, default=0) + 1
            head = [[*row, *[""] * right][left:right] for row in head]
            layout = find_layout(head, reading.header_row, path.name)
            frame = text_frame((row[left:] for row in _rows(sheet, mark)), layout, path.name)
            if len(book.worksheets) > 1:
                layout.notes.insert(0, f"Read the sheet “{sheet.title}”.")
    return Table(frame, path.name, layout.notes, reading, named=layout.named)


def _choose_sheet(sheets: list[Any], wanted: str | None, source: str) -> Any:
    """The sheet of this name or number, or the first that holds a table."""
    titles = [sheet.title for sheet in sheets]
    if wanted is not None:
        names = [title.casefold() for title in titles] + [str(n + 1) for n in range(len(titles))]
        if str(wanted).casefold() not in names:
            raise ValueError(f"--sheet: {source} has no sheet {wanted!r}; it has {listed(titles)}")
        return sheets[names.index(str(wanted).casefold()) % len(sheets)]
    sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    if len(sheets) == 1:
        return sheets[0]
    heights = [
        sum(any(map(cells.is_number, row)) for row in itertools.islice(_rows(sheet), HEAD_ROWS))
        for sheet in sheets
    ]
    first = next(n for n, height in enumerate(heights) if height >= min(3, max(heights)))
    if 2 * heights[first] < max(heights):
        raise ValueError(f"{source} has several tables; choose a --sheet from {listed(titles)}")
    return sheets[first]


def _rows(sheet: Any, mark: str = ".") -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs write wrong ones, which would cut the table short
    return ([_text(cell, mark) for cell in row] for row in sheet.iter_rows())


def _text(cell: Any, mark: str) -> str:
    """Stored numbers get the decimal `mark` of those that were typed as text."""
    value = cell.value
    if value is None or isinstance(value, str):
        return unescape(value or "")
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 2**53):
        text = str(value)
        # A fourth decimal shows that the mark does not group thousands.
        return (text + "0" * (text[-4:-3] == "." and 1 <= abs(value) < 1000)).replace(".", mark)
    if type(value) in (int, float):
        padded = not (form := cell.number_format or "").strip("0")
        return str(int(value)).zfill(len(form) * padded)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)
