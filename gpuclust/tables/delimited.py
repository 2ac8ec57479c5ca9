"""CSV and its kin, parsed by Arrow.

Arrow reads a long file of equal rows column by column, on its threads. It has no notion of rows of
unequal length, and spends 9 kB on each column. So the first rows of a file, and the whole of a
short or uneven one, are given to it as a single column of cells.
"""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuclust.host.types import Float64s, Indices
from gpuclust.tables import cells
from gpuclust.tables.encoded import SEPARATOR_HINT, TextFile, find_separator, open_text
from gpuclust.tables.layout import HEAD_COLUMNS, HEAD_ROWS, Layout, find_layout
from gpuclust.tables.table import Origin, Reading, Table, plain_name, trimmed
from gpuclust.tables.wording import counted

#: Arrow parses blocks on its threads. Small ones stay in the cache, but each column of each block
#: has a fixed cost, so a block holds at least this many rows.
BLOCK_BYTES, BLOCK_ROWS = 2**18, 256
LONGEST_CELL = 2**24
#: Cells converted to numbers at a time.
BLOCK_CELLS = 2**17
#: A code point that Unicode keeps out of all text. It marks the end of a row among cells.
_ROW_END = "\ufdd0"
_NO_SEPARATOR = "\x1f"  # a control code, which prose lacks
_QUOTED = '"(?:[^"]++|"")*+'
_MISSING = [*cells.MISSING, *map(str.lower, cells.MISSING)]


class _Numbers(NamedTuple):
    """The columns whose first rows are plain numbers, which become floats as they are read."""

    positions: Indices
    mark: str  #: the decimal mark; empty while only whole numbers are certain

    @property
    def parsed_as(self) -> pa.DataType:
        return pa.float64() if self.mark else pa.int64()

    def match(self, text: pa.Array) -> pa.Array:
        rest = f"([{self.mark}][0-9]+)?([eE][-+]?[0-9]+)?" if self.mark else ""
        return pc.match_substring_regex(text, f"^-?(0|[1-9][0-9]{{0,14}}){rest}$")


def read_delimited(
    path: Path, reading: Reading, as_text: Callable[[str], bool], prose: str | None
) -> Table:
    """`as_text` says which columns must keep their spelling."""
    file = open_text(path, reading.encoding)
    try:
        table = _read(file, reading, as_text, prose)
    except UnicodeError:
        raise ValueError(
            f"{file.name} is not {file.encoding} text; name its --encoding, or unpack it if "
            "compressed"
        ) from None
    table.spelled = lambda: _read(file, reading, lambda _: True, prose).frame
    if not reading.encoding and not file.encoding.lower().startswith("utf"):
        table.notes.append(
            f"Read the text as {file.encoding}; if names look wrong, pass --encoding."
        )
    return table


def _read(
    file: TextFile, reading: Reading, as_text: Callable[[str], bool], prose: str | None
) -> Table:
    """Find the separator, the header and the columns of numbers in the first rows, then parse."""
    n_head, stated = HEAD_ROWS + (reading.header_row or 0), reading
    lines, is_short = file.head(n_head)
    if prose and lines and plain_name(lines[0].replace('"', "")) == plain_name(prose):
        reading = reading._replace(separator=_NO_SEPARATOR, header_row=1)  # each line is one text
    separator = find_separator(lines, reading.separator)
    if padding := _padding(lines, separator):
        file = TextFile(file.name, padding.sub(r"\1", file.text()).encode())
        lines, is_short = file.head(n_head)
    if lines and SEPARATOR_HINT.fullmatch(lines[0]):
        lines[0] = "\n"
    longest, text = max(map(len, lines), default=0), "".join(lines)
    del lines
    rows = _split(text, separator, file.name if is_short else None)
    layout = find_layout(rows, reading, file.name)
    body = rows[layout.start :]
    first_cells = pc.list_slice(body, 0, HEAD_COLUMNS).flatten()
    shown_mark = cells.evident_mark(cells.telling_cells(first_cells)[1][:500].to_pylist())
    expected_marks = {",": ".", " ": ".", ";": ".,"}.get(separator, "")
    mark = reading.decimal or shown_mark or ("." if expected_marks == "." else "")
    numbers = _plain_numbers(body, layout, mark, as_text)
    if is_short:
        frame = _from_cells(body, layout, numbers, file.name)
    else:
        breaks = pc.sum(pc.count_substring(rows[: layout.start].flatten(), "\n")).as_py() or 0
        block = min(max(BLOCK_BYTES, BLOCK_ROWS * longest), 2**30)
        options = csv.ReadOptions(skip_rows=layout.start + breaks, block_size=block)
        if (frame := _by_columns(file, separator, options, layout, numbers)) is None:
            rows = _split(file.text(), separator, file.name)
            frame = _from_cells(rows[layout.start :], layout, numbers, file.name)
    table = Table(frame, file.name, layout.notes, stated, Origin.PAGE, named=layout.named)
    table.expected_marks = expected_marks
    table.shown_mark = shown_mark if len(numbers.positions) else None
    return table


def _padding(lines: list[str], separator: str) -> re.Pattern[str] | None:
    """Blanks that only line the cells up, if these lines have any. Group 1 is quoted text."""
    surplus = f'(?<={re.escape(separator)}) +(?=")'
    if separator == " ":
        surplus = "(?<![^ \n]) +| +$"
    elif separator == "\t":
        rows = [line.rstrip("\n").split("\t") for line in lines if line.strip()]
        if len({*map(len, rows)}) > 1 and len({len(row) - row.count("") for row in rows}) == 1:
            surplus = "(?<![^\t\n])\t+|\t+$"
    elif not any(' "' in line for line in lines):
        return None
    pattern = re.compile(f'({_QUOTED}")|{surplus}', re.MULTILINE)
    return pattern if any(not found[1] for found in pattern.finditer("".join(lines))) else None


def _split(text: str, separator: str, source: str | None) -> pa.LargeListArray:
    """Each row as a list of its cells. With a `source` to name, an unclosed quote is an error.

    Each cell goes on a line of its own, and so does a mark for each row's end. Within quotes, where
    Arrow does not break, both changes are undone.
    """
    row_end = f"\n{_ROW_END}\n"
    content = (text.rstrip("\n") + "\n").encode().replace(b"\n", row_end.encode())
    content = content.replace(separator.encode(), b"\n")
    try:
        found = csv.read_csv(
            pa.py_buffer(content),
            csv.ReadOptions(column_names=["cell"], block_size=LONGEST_CELL, use_threads=False),
            csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            csv.ConvertOptions(
                column_types={"cell": pa.large_string()},
                null_values=[_ROW_END],
                strings_can_be_null=True,
            ),
        )["cell"]
    except pa.ArrowInvalid as error:
        _check_quotes(text, separator, source)
        raise ValueError(f"{source} has a cell of over {LONGEST_CELL:,} bytes") from error
    del content
    ends = np.flatnonzero(found.is_null())
    found = found.drop_null()
    if '"' in text:
        if source and pc.any(pc.match_substring(found, _ROW_END)).as_py():
            _check_quotes(text, separator, source)
        found = pc.replace_substring(found, row_end, _ROW_END)
        found = pc.replace_substring(pc.replace_substring(found, "\n", separator), _ROW_END, "\n")
    offsets = np.append(0, ends - np.arange(len(ends)))
    return pa.LargeListArray.from_arrays(offsets, found.combine_chunks())


def _check_quotes(text: str, separator: str, source: str | None) -> None:
    """Arrow lets a quote that is not closed swallow the rows after it."""
    edge = f"[^{re.escape(separator)}\n]"
    for quoted in re.finditer(f'(?<!{edge}){_QUOTED}(" *(?!{edge}))?', text):
        if not quoted[1] and "\n" in quoted[0]:
            line = text.count("\n", 0, quoted.start()) + 1
            raise ValueError(f"row {line} of {source} has a stray or unclosed quote")


def _plain_numbers(
    body: pa.LargeListArray, layout: Layout, mark: str, as_text: Callable[[str], bool]
) -> _Numbers:
    """`body` holds the first rows of data."""
    every = _Numbers(np.arange(width := len(layout.names)), mark)
    text = cells.without_missing(_cells(body, every.positions))
    is_plain = np.reshape(every.match(text).fill_null(True), (-1, width))
    chosen = np.asarray(is_plain.all(axis=0) & np.reshape(text.is_valid(), (-1, width)).any(axis=0))
    # Whole numbers that may be ids stay text, in case some further down are padded or long.
    first_rows = pc.list_slice(body, 0, HEAD_COLUMNS).to_pylist()
    for j, column in enumerate(itertools.zip_longest(*first_rows, fillvalue="")):
        if j < len(chosen) and chosen[j] and not re.search("[.,]", "".join(column)):
            chosen[j] = j > 0 and len({*column} - {""}) < sum(map(bool, column))
    positions = [j for j in np.flatnonzero(chosen).tolist() if not as_text(layout.names[j])]
    return _Numbers(np.array(positions, np.int64), mark)


def _cells(body: pa.LargeListArray, columns: Indices) -> pa.Array:
    """The trimmed cells of some columns, row after row. They are null where a row is too short."""
    offsets = body.offsets.to_numpy()
    places = offsets[:-1, None] + columns
    return trimmed(
        body.values.take(pa.array(places.ravel(), mask=(places >= offsets[1:, None]).ravel()))
    )


def _by_columns(
    file: TextFile, separator: str, options: csv.ReadOptions, layout: Layout, numbers: _Numbers
) -> pd.DataFrame | None:
    """The data, or None if rows differ in length, span lines, or have text among `numbers`."""
    floats = [layout.names[j] for j in numbers.positions]
    types = dict.fromkeys(layout.names, pa.large_string())
    types |= dict.fromkeys(floats, numbers.parsed_as)
    options.column_names = layout.names
    if file.encoding.lower() not in ("utf-8", "utf-8-sig"):
        file = TextFile(file.name, file.text().encode())
    try:
        table = csv.read_csv(
            pa.py_buffer(file.content) if isinstance(file.content, bytes) else file.content,
            options,
            csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=types, null_values=_MISSING, decimal_point=numbers.mark or "."
            ),
        )
    except pa.ArrowInvalid:
        return None
    texts = {n: table[n].combine_chunks() for n, kind in types.items() if kind != numbers.parsed_as}
    if any(map(_spans_lines, texts.values())):
        return None
    matrix = np.empty((len(table), len(floats)))  # row-major, so that the fit can use these bytes
    batches, stop = table.select(floats).to_batches() if floats else [], len(table)
    del table
    while batches:  # each is freed once it is copied
        batch = batches.pop()
        matrix[stop - len(batch) : stop] = batch.to_tensor(null_to_nan=True)
        stop -= len(batch)
        if len(batches) % 64 == 0:
            pa.default_memory_pool().release_unused()
    texts = {name: trimmed(text) for name, text in texts.items()}
    return None if not texts and len(_empty_rows(matrix)) else _frame(matrix, floats, texts, layout)


def _spans_lines(text: pa.Array) -> bool:
    characters = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    return bool((characters == ord("\n")).any() or (characters == ord("\r")).any())


def _empty_rows(matrix: Float64s) -> Indices:
    """Only the text can tell whether such a row is blank, and is skipped, or is a row of NA."""
    rows = np.flatnonzero(np.isnan(matrix[:, 0]))
    return rows[np.isnan(matrix[rows]).all(axis=1)]


def _from_cells(
    body: pa.LargeListArray, layout: Layout, numbers: _Numbers, source: str
) -> pd.DataFrame:
    """The rows of data as a frame. A row with too few cells has missing values."""
    width, positions = len(layout.names), numbers.positions
    beyond = pc.list_slice(body, width)
    if len(filled := np.flatnonzero(trimmed(beyond.flatten()).is_valid())):
        row = pc.list_parent_indices(beyond)[filled[0]].as_py()
        raise ValueError(
            f"row {layout.start + row + 1} of {source} has {len(body[row])} cells, but the table "
            f"has {counted(width, 'column')}; quote cells that hold the separator, or pass "
            "--separator or --header-row"
        )
    matrix, step = np.empty((len(body), len(positions))), max(1, BLOCK_CELLS // width)
    stays = np.ones(len(positions), bool)
    for start in range(0, len(body), step):
        block = matrix[start : start + step]
        text = cells.without_missing(_cells(body[start : start + step], positions))
        try:
            values = cells.plain_floats(text, numbers.mark)
        except pa.ArrowInvalid:  # a column with an odd cell stays text, to be read with more care
            is_plain = numbers.match(text).fill_null(True)
            stays &= np.reshape(is_plain, block.shape).all(axis=0)
            values = cells.plain_floats(pc.if_else(is_plain, text, None), numbers.mark)
        block[:] = values.reshape(block.shape)
    if stays.sum() == width and pc.count(_cells(body.take(_empty_rows(matrix)), positions)).as_py():
        stays[:] = False
    if not stays.all():
        matrix, positions = matrix.compress(stays, axis=1), positions[stays]
    others = np.setdiff1d(np.arange(width), positions)
    texts = {layout.names[j]: _cells(body, j[None]) for j in others}
    return _frame(matrix, [layout.names[j] for j in positions], texts, layout)


def _frame(
    matrix: Float64s, floats: list[str], texts: dict[str, pa.Array], layout: Layout
) -> pd.DataFrame:
    """Both kinds of column in the file's order, with rows numbered as a spreadsheet shows them."""
    index = pd.RangeIndex(layout.start + 1, layout.start + 1 + len(matrix))
    columns = {name: pd.arrays.ArrowStringArray(text) for name, text in texts.items()}
    frames = pd.DataFrame(matrix, index, floats, copy=False), pd.DataFrame(columns, index)
    return pd.concat(frames, axis=1)[layout.names]
