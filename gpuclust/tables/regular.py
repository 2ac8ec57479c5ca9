"""Large text files with regular rows, through Arrow, which turns numbers into floats as it goes.

This is only a quicker way to what Python's parser would give, and it gives up where it would not.
"""

import functools
import itertools
import re
from collections.abc import Callable
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuclust.tables import cells
from gpuclust.tables.layout import Layout, Row, text_column
from gpuclust.tables.table import trimmed

#: Arrow parses a chunk's blocks on its threads. Small ones stay in the cache, and bound the memory.
BLOCK_CHARACTERS, BLOCKS_PER_THREAD, MOST_BLOCKS = 2**18, 4, 32
#: Each column of each block has a fixed cost, so a wide table takes longer blocks.
BLOCK_ROWS = 256
#: This many of the first cells propose the types of the columns, but no fewer rows than this.
TYPING_CELLS, TYPING_ROWS = 2**15, 16

_MISSING = frozenset(cells.MISSING)
_PLAIN = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


def read_regular(
    open_text: Callable[[], IO[str]],
    separator: str,
    layout: Layout,
    body: list[Row],
    decimal: str | None,
    as_text: Callable[[str], bool],
) -> pd.DataFrame | None:
    """The table, or None if it is not regular. `body` holds its first rows."""
    floats, whole = [], []
    body = body[: max(TYPING_ROWS, TYPING_CELLS // len(layout.names))]
    columns = itertools.zip_longest(*body, fillvalue="")
    for number, (name, column) in enumerate(zip(layout.names, columns, strict=False)):
        present = [cell for cell in column if cell not in _MISSING]
        if not present or as_text(name) or not all(map(_PLAIN.fullmatch, present)):
            continue
        if any("." in cell for cell in present):
            floats += [name] * (decimal != "," and shows_points([present]))
        elif number and len(set(present)) < len(present):  # the others may be ids
            floats.append(name)
            whole.append(name)
    commas = cells.evident_mark(cell for row in body for cell in row if "," in cell) == ","
    if decimal == "." or (decimal is None and separator in ", " and not commas):
        whole = []  # elsewhere a 1.234 further down may be a thousand and more
    line_length = 1 + sum(len(row) + sum(map(len, row)) for row in body) // max(1, len(body))
    block = max(BLOCK_CHARACTERS, BLOCK_ROWS * line_length)
    parse = functools.partial(_parse, open_text, separator, layout, block)
    frame = parse(floats, whole)
    # There may be an odd cell among the numbers, which text keeps as it is.
    return parse([], []) if frame is None and floats else frame


def shows_points(rows: list[Row]) -> bool:
    """Whether some cell is a plain number whose point can only be a decimal one."""
    pointed = (cell for row in rows for cell in row if "." in cell)
    return any(_PLAIN.fullmatch(cell) and not _GROUPED.fullmatch(cell) for cell in pointed)


def _parse(
    open_text: Callable[[], IO[str]],
    separator: str,
    layout: Layout,
    block: int,
    floats: list[str],
    whole: list[str],
) -> pd.DataFrame | None:
    """None if Arrow would misread the file, or if a column of `whole` holds a point."""
    types = dict.fromkeys(floats, pa.float64()) | dict.fromkeys(whole, pa.int64())
    texts: dict[str, list[pa.Array]] = {name: [] for name in layout.names if name not in types}
    types |= dict.fromkeys(texts, pa.large_string())
    size = block * min(BLOCKS_PER_THREAD * pa.cpu_count(), MOST_BLOCKS)
    reading = pyarrow.csv.ReadOptions(
        use_threads=pa.cpu_count() > 1, block_size=block, column_names=layout.names
    )
    converting = pyarrow.csv.ConvertOptions(
        check_utf8=False, column_types=types, null_values=cells.MISSING
    )
    # Row-major from the start, so that the fit can use these very bytes.
    numbers, n_rows = bytearray(), 0
    schema = pa.schema(dict.fromkeys(floats, pa.float64()))
    with open_text() as text:
        for _ in range(layout.start):
            text.readline()
        while chunk := text.read(size) + text.readline():
            quote = '"' in chunk and '"'  # looking for quotes slows the parser
            parsing = pyarrow.csv.ParseOptions(
                delimiter=separator, quote_char=quote, ignore_empty_lines=False
            )
            try:
                part = pyarrow.csv.read_csv(
                    pa.py_buffer(chunk.encode()), reading, parsing, converting
                )
            except pa.ArrowInvalid:  # ragged rows, or text among floats
                return None
            if _misread(part, chunk, separator):
                return None
            n_rows += len(part)
            figures = part.select(floats).cast(schema, False) if whole else part.select(floats)
            for batch in figures.to_batches() if floats else ():
                numbers += memoryview(batch.to_tensor(null_to_nan=True))
            for name, pieces in texts.items():
                pieces += trimmed(part[name]).chunks
    pa.default_memory_pool().release_unused()
    matrix = np.frombuffer(numbers).reshape(n_rows, len(floats))
    index = pd.RangeIndex(layout.start + 1, layout.start + 1 + n_rows)
    columns = {name: text_column(texts.pop(name)) for name in list(texts)}
    frames = pd.DataFrame(matrix, index, floats, copy=False), pd.DataFrame(columns, index)
    return pd.concat(frames, axis=1)[layout.names]


def _misread(part: pa.Table, chunk: str, separator: str) -> bool:
    columns = part.columns
    texts = [column for column in columns if pa.types.is_large_string(column.type)]
    # Arrow lets an unclosed quote swallow rows, and does not see a quote after a space.
    odd = (pc.match_substring_regex(column, '^ +"|[\r\n]') for column in texts)
    if '"' in chunk and any(pc.any(found).as_py() for found in odd):
        return True
    # A row of NA would pass for a blank row, which is skipped.
    gaps = [column for column in columns if column.null_count]
    if len(gaps) + len(texts) < part.num_columns or not gaps:
        return False
    empty = [column.is_null() for column in gaps] + [trimmed(column).is_null() for column in texts]
    n_blank = sum(not line.strip(f'{separator}" ') for line in chunk.splitlines())
    return bool(pc.sum(functools.reduce(pc.and_, empty)).as_py() != n_blank)
