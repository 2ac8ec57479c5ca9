"""Where the table lies among the first rows of a file or sheet: titles, header, units, data."""

import itertools
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.tables import cells
from gpuclust.tables.table import Reading, distinct_names, numbered_names
from gpuclust.tables.wording import counted

Row = Sequence[str]

#: The header is looked for among this many rows.
HEAD_ROWS = 120
#: Columns beyond these add time, but no evidence.
HEAD_COLUMNS = 60
YEARS = range(1800, 2201)
#: Details such as ``Rows,150`` take at most this many rows above a table.
PREAMBLE_ROWS = 12
#: What a row of units has under a column of text.
_NO_UNIT = re.compile(r"|-+|units?:?|text|[(\[].*[)\]]", re.IGNORECASE)


class Layout(NamedTuple):
    names: list[str]
    start: int  #: the rows before the data
    named: bool
    notes: list[str]


def find_layout(head: pa.LargeListArray, reading: Reading, source: str) -> Layout:
    """`head` holds the first rows, each as a list of text."""
    widths = pc.list_value_length(head).to_pylist()
    starts = pc.list_slice(head, 0, HEAD_COLUMNS).to_pylist()
    rows = {number: [cell.strip() for cell in row] for number, row in enumerate(starts)}
    rows = {number: row for number, row in rows.items() if any(row)}
    if not rows:
        raise ValueError(f"{source} is empty")
    if (header_row := reading.header_row) is None:
        codes = dict.fromkeys(reading.codes, "NA")
        header, start = _search({n: [codes.get(c, c) for c in row] for n, row in rows.items()})
    elif header_row and header_row - 1 not in rows:
        raise ValueError(f"--header-row: row {header_row} of {source} is empty")
    else:
        header, start = header_row - 1 if header_row else None, header_row or min(rows)
    notes = []
    if skipped := [number for number in rows if number < start and number != header]:
        first = " ".join(rows[skipped[0]]).strip()[:60]
        notes.append(f"Skipped {counted(len(skipped), 'row')} above the data, from “{first}”.")
    if header is not None:
        if header_row is None and any(map(cells.is_number, rows[header])):
            notes.append(f"Took the numbers in row {header + 1} for column names.")
        names = head[header].as_py()
        lengths = {widths[number] for number in rows if number >= start}
        if names[0] == "#" and lengths <= {len(names) - 1}:
            names = names[1:]  # as NumPy's savetxt writes them
        elif lengths == {len(names) + 1} and _has_row_names(head[start:].to_pylist()):
            names = ["", *names]  # as R's write.table writes them
        return Layout(distinct_names(names), start, True, notes)
    width = statistics.mode(widths[number] for number in rows if number >= start)
    if header_row is None:
        notes.append("Found no header, so the columns are called x1, x2 and so on.")
    return Layout(numbered_names(width), start, False, notes)


def _has_row_names(body: list[Row]) -> bool:
    """Whether a cell more than the header has is a name, not a decimal comma or a blank."""
    body = list(filter(any, body))
    names = {row[0] for row in body if not cells.is_number(row[0])}
    counted_up = [row[0] for row in body] == [str(n + 1) for n in range(len(body))]
    # Under an id and a number with a decimal comma, the last two cells are digits alone.
    split = all(row[-1].isdigit() and row[-2].lstrip("-").isdigit() for row in body)
    return (counted_up or len(names) == len(body)) and any(row[-1] for row in body) and not split


def _search(rows: dict[int, list[str]]) -> tuple[int | None, int]:
    """The header, if any, and the first row of data, among rows that are not blank."""
    body = list(rows.values())[len(rows) // 2 :]
    width = statistics.median_high(sum(map(bool, row)) for row in body)
    columns = list(itertools.zip_longest(*body, fillvalue=""))
    numeric = [j for j, column in enumerate(columns) if cells.mostly_numbers(column)]

    def is_wide(row: Row) -> bool:
        filled = sum(map(bool, row))
        return 2 * filled > width or (not row[0] and filled + 1 >= width)

    def figures(row: Row) -> tuple[list[str], list[str]]:
        """The numbers, and the words, in the columns of numbers."""
        found = [row[j] for j in numeric if j < len(row) and not cells.is_missing(row[j])]
        return list(filter(cells.is_number, found)), [c for c in found if not cells.is_number(c)]

    wide = [number for number, row in rows.items() if is_wide(row)] or list(rows)
    # Above a narrow table, such details look like data; a blank row and words end them.
    for number in wide[1:] if numeric and width <= 3 else ():
        after_gap = number <= PREAMBLE_ROWS and number - 1 not in rows
        if after_gap and len(figures(rows[number])[1]) == len(numeric) > 1:
            above = [row for other, row in rows.items() if other < number]
            if not any(any(row[2:]) or cells.is_number(row[0]) for row in above):
                return number, number + 1
    captions: list[int] = []
    for number in wide if numeric else ():
        numbers, words = figures(rows[number])
        if numbers and len(numbers) >= len(words):
            below = [row for other, row in rows.items() if other > number]
            if _numbers_are_names(rows[number], numeric, below, bool(captions)):
                return number, number + 1
            break
        # pandas leaves the name of its index blank, and that may be the only column of numbers.
        is_index = numeric == [0] and number == wide[0] and not rows[number][0]
        if words or is_index:
            captions.append(number)
    else:
        return wide[0], wide[0] + 1
    if not captions:
        return None, next(n for n, row in rows.items() if n == wide[0] or figures(row)[0])

    # The names are the fullest row of words. Of equals, the first after the last blank row.
    def fullness(number: int) -> tuple[bool, int, int, int]:
        n_names = min(len({*rows[number]} - {""}), len(columns))
        n_blank_above = sum(above not in rows for above in range(number))
        return not rows[number][0].startswith("# "), n_names, n_blank_above, -number

    def continues_header(row: Row) -> bool:
        """Whether it has no numbers, and is not a record with gaps or with one bad cell."""
        numbers, words = figures(row)
        under = [row[j] for j in measured if j < len(row) and row[j]]
        is_named = not all(_NO_UNIT.fullmatch(c) for j, c in enumerate(row) if j not in measured)
        if numbers or not words:
            return {*row} - {""} == {"-"}
        return len(under) > 1 or not is_named

    dated = [j for j, column in enumerate(columns) if any(map(cells.is_date, column))]
    measured, header = {*numeric, *dated}, max(captions, key=fullness)
    later = (number for number in rows if number > header)
    more = itertools.takewhile(lambda number: continues_header(rows[number]), later)
    return header, 1 + max(more, default=header)


def _numbers_are_names(row: Row, numeric: list[int], below: list[list[str]], late: bool) -> bool:
    """Whether numbers head their columns, as years, wavelengths or pandas' 0, 1, 2 do.

    If `late`, a row of words came first, which takes more evidence to overrule.
    """
    names = {j: row[j] for j in numeric if j < len(row) and cells.is_number(row[j])}
    under = [other[j] for other in below for j in names if j < len(other)]
    if not below or len(set(names.values())) < len(names):
        return False
    corner = not late and not row[0] and all(other[0] for other in below)
    if corner and 0 not in numeric:
        return True
    if not all(re.fullmatch("[0-9]{1,9}", name) for name in names.values()):
        return False
    values = [int(name) for name in names.values()]
    steps = np.diff(values)
    if corner and (steps > 0).all() and len({other[0] for other in below}) == len(below):
        return True
    decimals = sum(bool(re.search("[.,][0-9]", cell)) for cell in under) >= 0.9 * len(under)
    if all(value in YEARS for value in values):
        near = any(re.fullmatch("[12][0-9]{3}", cell) for cell in under)
        if len(values) > 1 and max(abs(steps)) <= 10:
            return not near or (len(values) > 3 and (steps == steps[0]).all() and not late)
        has_words = any(not cells.is_number(row[j]) for j in numeric if j < len(row))
        return not late and not near and (decimals or has_words)
    if late or len(set(steps.tolist())) != 1:
        return False
    if values == list(range(len(values))):
        is_square = len(below) + 1 == len(values)  # the first row of a table of distances
        return decimals or (len(values) > 2 and len(below) > 20 and not is_square)
    return decimals and len(values) > 3
