"""Rows that belong to the page, not to the data: blank rows, footnotes and totals."""

import math
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.tables import cells
from gpuclust.tables.table import Table, as_text
from gpuclust.tables.wording import counted

_SUMS = "totals?|totale|totaal|sum|summe|suma|somme|gesamt|insgesamt|итого|всего|合计|合計|总计"
_LABEL = re.compile(
    rf"(?:grand |overall )?(?:(?P<sum>{_SUMS})|average|mean)(?: \(.*\))?:?(?P<more> .+)?",
    re.IGNORECASE,
)
_SUBTOTAL = "^(sub-?total|sous-total|zwischensumme)"
#: What a spreadsheet calls the total of a group, such as ``North Total``.
_GROUP_TOTAL = rf"(^|\s)({_SUMS}|ergebnis)($|[\s:])"
#: A note has a colon, opens with a sign, or is a sentence.
_NOTE = re.compile(r"^[*#(©`]|: |:$|(\S+ ){5}")
#: Rounded parts miss their total by about this share.
TOTAL_TOLERANCE = 1e-3
#: A row labelled as the average lies within this many standard deviations of it.
MEAN_TOLERANCE = 0.1
#: At most this many rows below the data are taken for notes.
FOOT_ROWS = 30


def trim_page(table: Table) -> Table:
    """A text file or sheet without blank rows and footnotes, its rows counted anew."""
    table = _without_subtotals(without_totals(_without_footnotes(_without_blank_rows(table))))
    table.row_ids, table.untyped = pd.RangeIndex(len(table)), True
    return table


def without_totals(table: Table) -> Table:
    refused = None
    for edge in -1, -1, 0:  # a total and an average may follow each other
        if edge != refused and len(table) > 2 and _is_total(table, edge % len(table)):
            table.notes.append(f"Left out {table.row_name(edge)}, which holds totals.")
            table = table.take(slice(None, -1) if edge else slice(1, None))
        else:
            refused = edge
    return table


def _without_subtotals(table: Table) -> Table:
    for name in table.names[:2]:
        if table.mostly_numbers(name):
            continue
        text = table.text(name)
        rows, maybe = _matching(text, _SUBTOTAL), _matching(text, _GROUP_TOTAL)
        if maybe.any() and _close_groups(table, text, maybe):
            rows = rows | maybe
        if 0 < rows.sum() < len(table) / 2:
            first = table.row_name(int(rows.argmax()))
            table.notes.append(f"Left out {counted(rows.sum(), 'subtotal')}, from {first}.")
            return table.take(~rows)
    return table


def _matching(text: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(text, pattern, ignore_case=True)
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def _close_groups(table: Table, text: pa.Array, marked: np.ndarray) -> bool:
    """Whether, in some column, each marked row adds up the rows since the one before it."""
    ends = np.flatnonzero(marked)
    starts = np.append(0, ends[:-1] + 1)
    # A label that recurs is a category, such as the sex "Total", which --where may ask for.
    if len(ends) < 2 or len(text.filter(marked).unique()) < len(ends):
        return False
    for values in _figures(table, table.names):
        running = np.append(0, np.nancumsum(values))
        sums = running[ends] - running[starts]
        if sums.any() and np.allclose(values[ends], sums, TOTAL_TOLERANCE, 0):
            return True
    return False


def note_remaining_totals(table: Table, ids: list[str]) -> None:
    """Rows named like totals that could not be shown to be any are clustered, but not silently."""
    for name in ids:
        if not table.mostly_numbers(name):
            rows = np.flatnonzero(_matching(table.text(name), rf"(^|\s)({_SUMS}):?$"))
            if 0 < len(rows) < len(table) / 2:
                label = table.text(name)[rows[0]].as_py()
                table.notes.append(
                    f"{counted(len(rows), 'row')} named like “{label}” may hold totals; "
                    f"--where '{name}!={label}' leaves out those of that name."
                )


def _without_blank_rows(table: Table) -> Table:
    blank = np.ones(len(table), bool)
    for _, column in table.frame.items():
        if not (blank := blank & column.isna().to_numpy()).any():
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
    """Whether a row sums up the others. A label lowers the evidence that its figures must give."""
    texts = as_text(table.frame.iloc[position].astype(object)).to_pylist()
    row = {name: cell for name, cell in zip(table.names, texts, strict=True) if cell}
    # A label that recurs is a category, such as the sex "Total".
    labels = [
        found
        for name, cell in row.items()
        if (found := _LABEL.fullmatch(cell)) and pc.equal(table.text(name), cell).true_count == 1
    ]
    label = labels[-1] if labels else None
    n_sums = n_figures = n_above = n_towering = n_central = 0
    numbers = [name for name in row if table.holds_numbers(name) or cells.is_number(row[name])]
    for values in _figures(table, numbers):
        value, others = values[position], np.delete(values, position)
        if not len(others := others[np.isfinite(others)]):
            continue
        is_sum = math.isclose(value, others.sum(), rel_tol=TOTAL_TOLERANCE)
        if not (label or is_sum):
            return False
        n_sums += bool(is_sum and np.count_nonzero(others) > (1 if label else 2))
        n_figures, n_above = n_figures + 1, n_above + (value > others.max())
        n_towering += value > max(others.sum(), 2 * others.max(), 0)
        n_central += abs(value - others.mean()) <= MEAN_TOLERANCE * others.std()
    if label is None:
        return n_sums >= 2
    if not label["sum"]:
        return 0 < n_figures == n_central
    # Formulas that were never computed leave no figures, and filters a sum of more than is there.
    return n_sums > 0 or (not label["more"] and (n_figures == n_above or n_towering > 0))


def _figures(table: Table, names: list[str]) -> Iterator[np.ndarray]:
    """Those of these columns that hold numbers."""
    # Typed columns come first: they need no parsing, and one of them usually settles it.
    for name in sorted(names, key=lambda name: not table.holds_numbers(name)):
        if table.mostly_numbers(name):
            try:
                yield table.parse(name).values
            except ValueError:  # ambiguous, which matters only if the column is used
                continue
