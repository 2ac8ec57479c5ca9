"""CSV and its kin. chardet finds the encoding, CleverCSV the separator, and Arrow or Python parses.

Arrow takes large regular files, and turns plain numbers into floats as it goes. Python's parser
takes the rest as text, and can say which row is at fault.
"""

import bz2
import codecs
import csv
import functools
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import chardet
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuclust.tables import cells
from gpuclust.tables.layout import HEAD_ROWS, Layout, Row, find_layout, text_column, text_frame
from gpuclust.tables.table import Reading, Table, trimmed

Opener = Callable[[], IO[bytes]]

#: A few accents cannot tell other code pages apart, so those have to be stated.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
SEPARATORS = (",", ";", "\t", "|", " ")
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
#: Detecting the separator takes about a millisecond for each 2,000 characters.
SNIFF_CHARACTERS = 20_000
#: Arrow parses a chunk's blocks on its threads. Chunks bound the memory that this takes.
CHUNK_CHARACTERS = 2**22
BLOCKS_PER_CHUNK = 8
BLOCK_ROWS = 64
#: Up to this many cells, in a short file, are read as text.
SMALL_CELLS = 5000
LONGEST_CELL = 2**24


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
        if len(names) != 1:
            raise ValueError(f"{path.name} holds {len(names)} files; unpack the one to cluster")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
    ".zip": _open_zip,
}


def opener(path: Path) -> Opener:
    if path.suffix.lower() in DECOMPRESSORS:
        return functools.partial(DECOMPRESSORS[path.suffix.lower()], path)
    if not path.is_file():  # a pipe can be read only once
        return functools.partial(io.BytesIO, path.read_bytes())
    return lambda: path.open("rb")


def read_delimited(
    open_bytes: Opener, source: str, reading: Reading, as_text: Callable[[str], bool]
) -> Table:
    """`as_text` says which columns must keep their spelling."""
    encoding = reading.encoding or _encoding(open_bytes, source)
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"--encoding: {encoding!r} is not a known encoding") from None
    n_head = HEAD_ROWS + (reading.header_row or 0)

    def open_text() -> IO[str]:
        return io.TextIOWrapper(open_bytes(), encoding, newline="")

    try:
        with open_text() as text:
            lines = list(itertools.islice(text, n_head))
        separator = _separator(lines, reading.separator)
        head = list(itertools.islice(_rows(open_text, separator, source), n_head))
        if lines and re.fullmatch(r"sep=.\s*", lines[0]):
            head[0] = []
        layout = find_layout(head, reading.header_row, source)
        frame, floats = None, []
        is_large = len(head) == n_head or sum(map(len, head)) > SMALL_CELLS
        if is_large and all(line.count('"') % 2 == 0 for line in lines):
            if reading.decimal != ",":
                floats = _float_columns(head[layout.start :], layout, as_text)
            frame = _parse_regular(open_text, separator, layout, floats, len(lines[-1]))
        if frame is None:
            frame = text_frame(_rows(open_text, separator, source), layout, source)
    except UnicodeError:
        raise ValueError(f"{source} is not {encoding} text; name its --encoding") from None
    if not reading.encoding and not encoding.lower().startswith("utf"):
        layout.notes.append(f"Read the text as {encoding}; if names look wrong, pass --encoding.")
    marks = {",": ".", " ": ".", ";": ".,"}.get(separator, "")
    if floats and any(re.search("[.][0-9]", "".join(row)) for row in head[-10:]):
        marks = "."
    row_ids = pd.RangeIndex(len(frame))
    return Table(frame, source, layout.notes, reading, row_ids, layout.named, False, marks)


def _encoding(open_bytes: Opener, source: str) -> str:
    with open_bytes() as stream:
        blocks = iter(lambda: stream.read(2**17), b"")
        telling = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    encoding = chardet.detect(telling, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError(
            f"{source} is not text; gpuclust reads CSV, TSV, .xlsx, .parquet and .npy files, "
            f"and text compressed as {', '.join(DECOMPRESSORS)}"
        )
    return encoding


def _separator(lines: list[str], stated: str | None) -> str:
    if stated is not None:
        if len(stated := SEPARATOR_NAMES.get(stated, stated)) != 1 or stated in '"\r\n':
            raise ValueError(f"--separator must be one character, tab or space, not {stated!r}")
        return stated
    if lines and (hint := re.fullmatch(r"sep=(.)\s*", lines[0])):
        return hint[1]
    lines = [line.rstrip("\r\n").replace("\0", "") for line in lines if line.strip()]
    sample = "\n".join(line[: SNIFF_CHARACTERS // 4] for line in lines)[-SNIFF_CHARACTERS:]
    dialect = clevercsv.Sniffer().sniff(sample, list(SEPARATORS)) if sample else None
    separator = (dialect and dialect.delimiter) or ","
    # Under a heading, one column of ``1,5`` or ``1 500`` only looks like two.
    if len(lines) > 1 and all(cells.is_number(line.strip()) for line in lines[1:]):
        in_heading, in_body = separator in lines[0], any(separator in line for line in lines[1:])
        return "\t" if in_heading != in_body and (in_body or separator == " ") else separator
    return separator


def _rows(open_text: Callable[[], IO[str]], separator: str, source: str) -> Iterator[Row]:
    with open_text() as text:
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        line = 0
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        try:
            for row in reader:
                yield row
                line = reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"row {line + 1} of {source} has a stray or unclosed quote ({error})"
            ) from None


def _float_columns(body: list[Row], layout: Layout, as_text: Callable[[str], bool]) -> list[str]:
    """The columns whose first cells are plain numbers, which lose nothing as floats."""
    plain = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
    grouped = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
    floats = []
    columns = itertools.zip_longest(*body, fillvalue="")
    for number, (name, column) in enumerate(zip(layout.names, columns, strict=False)):
        present = [cell for cell in column if cell not in cells.MISSING]
        if not present or as_text(name) or not all(map(plain.fullmatch, present)):
            continue
        pointed = [cell for cell in present if "." in cell]
        # Whole numbers that are all different, or that come first, may be ids.
        maybe_id = number == 0 or len(set(present)) == len(present)
        if not all(map(grouped.fullmatch, pointed)) if pointed else not maybe_id:
            floats.append(name)
    return floats


def _parse_regular(
    open_text: Callable[[], IO[str]],
    separator: str,
    layout: Layout,
    floats: list[str],
    line_length: int,
) -> pd.DataFrame | None:
    """The table through Arrow, or None where Python's parser would read it differently."""
    texts: dict[str, list[pa.Array]] = {name: [] for name in layout.names if name not in floats}
    types = dict.fromkeys(floats, pa.float64()) | dict.fromkeys(texts, pa.large_string())
    block = max(CHUNK_CHARACTERS // BLOCKS_PER_CHUNK, BLOCK_ROWS * line_length)
    options = (
        pyarrow.csv.ReadOptions(block_size=block, column_names=layout.names),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=cells.MISSING),
    )
    # Row-major from the start, so that the fit can use these very bytes.
    numbers, n_rows = bytearray(), 0
    with open_text() as text:
        for _ in range(layout.start):
            text.readline()
        while chunk := text.read(block * BLOCKS_PER_CHUNK) + text.readline():
            try:
                part = pyarrow.csv.read_csv(pa.py_buffer(chunk.encode()), *options)
            except pa.ArrowInvalid:  # ragged rows, or text among floats
                return None
            if _misread(part, chunk, separator):
                return None
            n_rows += len(part)
            for batch in part.select(floats).to_batches() if floats else ():
                numbers += memoryview(batch.to_tensor(null_to_nan=True))
            for name, pieces in texts.items():
                pieces += trimmed(part[name]).chunks
    pa.default_memory_pool().release_unused()
    matrix = np.frombuffer(numbers).reshape(n_rows, len(floats))
    index = pd.RangeIndex(layout.start + 1, layout.start + 1 + n_rows)
    columns = {name: text_column(pieces) for name, pieces in texts.items()}
    frames = pd.DataFrame(matrix, index, floats, copy=False), pd.DataFrame(columns, index)
    return pd.concat(frames, axis=1)[layout.names]


def _misread(part: pa.Table, chunk: str, separator: str) -> bool:
    texts = [column for column in part.columns if column.type != pa.float64()]
    # Arrow lets an unclosed quote swallow rows, and does not see a quote after a space.
    odd = (pc.match_substring_regex(column, '^ +"|[\r\n]') for column in texts)
    if '"' in chunk and any(pc.any(found).as_py() for found in odd):
        return True
    # A row of NA would pass for a blank row, which is skipped.
    gaps = [column for column in part.columns if column.null_count]
    if len(gaps) + len(texts) < part.num_columns or not gaps:
        return False
    empty = [column.is_null() for column in gaps] + [trimmed(column).is_null() for column in texts]
    n_blank = sum(not line.strip(f'{separator}" ') for line in chunk.splitlines())
    return bool(pc.sum(functools.reduce(pc.and_, empty)).as_py() != n_blank)
