"""Rows that belong to the page, not to the data: blank rows, footnotes and totals."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gpuclust.tables import cells
from gpuclust.tables.table import Table, as_text
from gpuclust.tables.wording import counted

_TOTAL = re.compile(
    r"(grand |overall )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|insgesamt|average|mean"
    r"|итого|всего|合计|合計|总计)( \(.*\))?:?",
    re.IGNORECASE,
)
#: A note has a colon, opens with a sign, or is a sentence.
_NOTE = re.compile(r"^[*#(©`]|: |:$|(\S+ ){5}")
#: Rounded parts miss their total by about this share.
TOTAL_TOLERANCE = 1e-3
#: At most this many rows below the data are taken for notes.
FOOT_ROWS = 30


def trim_page(table: Table) -> Table:
    """A text file or sheet without blank rows and footnotes, its rows counted anew."""
    table = without_totals(_without_footnotes(_without_blank_rows(table)))
    table.row_ids = pd.RangeIndex(len(table))
    return table


def without_totals(table: Table) -> Table:
    for edge in -1, -1, 0:  # a total and an average may follow each other
        if len(table) > 2 and _is_total(table, edge % len(table)):
            table.notes.append(f"Left out {table.row_name(edge)}, which holds totals.")
            table = table.take(slice(None, -1) if edge else slice(1, None))
    return table


def blank_rows(frame: pd.DataFrame) -> np.ndarray:
    blank = np.ones(len(frame), bool)
    for _, column in frame.items():
        if not (blank := blank & column.isna().to_numpy()).any():
            break
    return blank


def _without_blank_rows(table: Table) -> Table:
    if not (blank := blank_rows(table.frame)).any():
        return table
    rows = np.flatnonzero(~blank)
    if len(rows) and (inside := rows[-1] + 1 - rows[0] - len(rows)):
        table.notes.append(f"Skipped {counted(inside, 'blank row')}.")
    return table.take(_as_slice(rows))


def _as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """A slice where the rows are consecutive, since that copies nothing."""
    consecutive = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(rows[0], rows[-1] + 1) if consecutive else rows


def _without_footnotes(table: Table) -> Table:
    """Last rows with words and no figures, if they read like notes or follow a blank row."""
    if len(table.names) < 2:
        return table
    end, lines = len(table), table.frame.index
    for position in range(len(table) - 1, max(0, len(table) - FOOT_ROWS), -1):
        filled = table.frame.iloc[position].dropna()
        if len(filled) > min(2, len(table.names) - 1) or any(
            not isinstance(cell, str) or cells.is_number(cell) for cell in filled
        ):
            break
        after_gap = lines[position] > lines[position - 1] + 1
        if after_gap or (end == position + 1 and _NOTE.search(" ".join(filled))):
            end = position
    if end == len(table):
        return table
    first = " ".join(table.frame.iloc[end].dropna())[:60]
    table.notes.append(f"Skipped the notes below the data, from “{first}”.")
    return table.take(slice(end))


def _is_total(table: Table, position: int) -> bool:
    """Whether a row sums up the others: by its figures alone, or by its label and one figure."""
    row = as_text(table.frame.iloc[position].astype(object)).to_pylist()
    labelled = any(
        cell and _TOTAL.fullmatch(cell) and pc.sum(pc.equal(table.text(name), cell)).as_py() == 1
        for name, cell in zip(table.names, row, strict=True)
    )
    n_sums = n_above = n_figures = 0
    for name, cell in zip(table.names, row, strict=True):
        if not cell or not cells.is_number(cell) or not table.mostly_numbers(name):
            continue
        try:
            values = table.parse(name).values
        except ValueError:  # ambiguous, which matters only if the column is used
            continue
        value, others = values[position], values[:-1] if position else values[1:]
        if not len(others := others[np.isfinite(others)]):
            continue
        is_sum, is_mean = np.isclose(value, [others.sum(), others.mean()], TOTAL_TOLERANCE, 0)
        if labelled and (is_sum or is_mean):
            return True
        if not (labelled or is_sum):
            return False
        n_figures, n_above = n_figures + 1, n_above + (value > others.max())
        n_sums += is_sum and np.count_nonzero(others) > 2
    return 0 < n_figures == n_above if labelled else n_sums >= 2
