"""A sheet of a workbook, read by calamine. Stored numbers and dates stay numbers and dates."""

import contextlib
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuclust.tables import cells
from gpuclust.tables.layout import HEAD_ROWS, find_layout
from gpuclust.tables.table import Origin, Reading, Table
from gpuclust.tables.wording import listed

if TYPE_CHECKING:
    from openpyxl.cell import ReadOnlyCell
    from python_calamine import CalamineSheet, CalamineWorkbook

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
#: In the XML of an xlsx file: a formula with no value after it, and a format such as ``000``.
_NEEDS_OPENPYXL = re.compile(rb'(</f>|<f [^>]*/>)(<v ?/>|<v></v>)?</c>|formatCode="00+"')


def read_workbook(path: Path, reading: Reading) -> Table:
    import python_calamine as calamine

    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            title = _choose_sheet(book, reading.sheet, path.name)
            has_merges = path.suffix.lower() != ".ods"
            sheet = book.get_sheet_by_name(title, load_merged_cells=has_merges)
            grid, uncomputed = _grid(sheet, path, has_merges)
    except calamine.CalamineError as error:
        raise ValueError(f"{path.name} is damaged, or is no {path.suffix} file: {error}") from error
    filled = np.flatnonzero(pd.notna(grid).any(axis=0))
    left = filled[0] if len(filled) else 0
    grid = grid[:, left : filled.max(initial=0) + 1]
    n_head = HEAD_ROWS + (reading.header_row or 0)
    head = [["" if cell is None else str(cell) for cell in row] for row in grid[:n_head]]
    layout = find_layout(pa.array(head, pa.large_list(pa.string())), reading, path.name)
    index = pd.RangeIndex(layout.start + 1, len(grid) + 1)
    frame = pd.DataFrame(grid[layout.start :], index, layout.names, dtype=object)
    if len(book.sheet_names) > 1:
        layout.notes.insert(0, f"Read the sheet “{title}”.")
    table = Table(frame, path.name, layout.notes, reading, Origin.PAGE, named=layout.named)
    for row, column in uncomputed:
        if 0 <= column - left < len(layout.names):
            table.uncomputed.setdefault(layout.names[column - left], []).append(row + 1)
    return table


def _choose_sheet(book: "CalamineWorkbook", wanted: str | None, source: str) -> str:
    """The sheet of this name or number, or the first visible one that holds a table."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    titles = [sheet.name for sheet in sheets]
    if wanted is not None:
        names = [title.casefold() for title in titles] + [str(n + 1) for n in range(len(titles))]
        if str(wanted).casefold() not in names:
            raise ValueError(f"--sheet: {source} has no sheet {wanted!r}; it has {listed(titles)}")
        return titles[names.index(str(wanted).casefold()) % len(titles)]
    shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or titles
    if len(shown) == 1:
        return shown[0]
    heads = (
        book.get_sheet_by_name(n, load_merged_cells=False).to_python(nrows=HEAD_ROWS) for n in shown
    )
    heights = [
        sum(any(cells.is_number(str(cell)) for cell in row) for row in head) for head in heads
    ]
    first = next(n for n, height in enumerate(heights) if height >= min(3, max(heights)))
    if 2 * heights[first] < max(heights):
        raise ValueError(f"{source} has several tables; choose a --sheet from {listed(titles)}")
    return shown[first]


def _grid(
    sheet: "CalamineSheet", path: Path, has_merges: bool
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """The cells from A1 on, None where blank, and the places of formulas that have no value."""
    rows = sheet.to_python(skip_empty_area=False) or [[""]]
    grid = np.array([list(map(_value, row)) for row in rows], object)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        grid[top : bottom + 1, left : left + 1] = grid[top : top + 1, left : left + 1]
    uncomputed = []
    for cell in _cells_with_formats(path, sheet.name):
        row, column = cell.row - 1, cell.column - 1
        value = grid[row, column] if row < len(grid) and column < grid.shape[1] else None
        if value is None and cell.data_type == "f":
            uncomputed.append((row, column))
        elif type(value) is int and not cell.number_format.strip("0"):
            grid[row, column] = str(value).zfill(len(cell.number_format))
    return grid, uncomputed


def _value(cell: object) -> object:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return (cell.strip() or None) if isinstance(cell, str) else cell


def _cells_with_formats(path: Path, title: str) -> Iterator["ReadOnlyCell"]:
    """What calamine does not show. This is slow, so a file is first searched for any of it."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return
    with zipfile.ZipFile(path) as archive:
        parts = [name for name in archive.namelist() if re.search(r"(sheet\d*|styles)\.xml$", name)]
        if not any(_NEEDS_OPENPYXL.search(archive.read(name)) for name in parts):
            return
    import openpyxl

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # on styles and extensions
        with contextlib.closing(openpyxl.load_workbook(path, read_only=True)) as book:
            book[title].reset_dimensions()  # some programs write wrong ones
            yield from (
                cell for row in book[title].iter_rows() for cell in row if cell.value is not None
            )
