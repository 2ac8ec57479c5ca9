"""CSV and its kin. chardet finds the encoding, CleverCSV the separator, and Arrow or Python parses.

Arrow takes large files with regular rows (see `regular`). Python's parser takes the rest as text,
and can say which row is at fault.
"""

import bz2
import csv
import functools
import gzip
import io
import itertools
import lzma
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import chardet
import pyarrow as pa

from gpuclust.tables import cells
from gpuclust.tables.layout import HEAD_ROWS, Row, find_layout, text_frame
from gpuclust.tables.regular import read_regular, shows_points
from gpuclust.tables.table import Reading, Table

Opener = Callable[[], IO[bytes]]

#: A few accents cannot tell other code pages apart, so those have to be stated.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
#: The encoding is that of the start of the file. Examining all of it would slow reading by half.
ENCODING_BYTES = 2**22
SEPARATORS = (",", ";", "\t", "|", " ")
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
#: Detecting the separator takes about a millisecond for each 2,000 characters.
SNIFF_CHARACTERS = 20_000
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


def _opener(path: Path) -> Opener:
    if str(path) == "-":
        return functools.partial(io.BytesIO, sys.stdin.buffer.read())
    if path.suffix.lower() in DECOMPRESSORS:
        return functools.partial(DECOMPRESSORS[path.suffix.lower()], path)
    if not path.is_file():  # a pipe can be read only once
        return functools.partial(io.BytesIO, path.read_bytes())
    return lambda: path.open("rb")


def read_delimited(path: Path, reading: Reading, as_text: Callable[[str], bool]) -> Table:
    """`as_text` says which columns must keep their spelling."""
    open_bytes, source = _opener(path), "standard input" if str(path) == "-" else path.name
    encoding = reading.encoding or _encoding(open_bytes, source)
    n_head = HEAD_ROWS + (reading.header_row or 0)

    def open_text() -> IO[str]:
        return io.TextIOWrapper(open_bytes(), encoding, newline="")

    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"--encoding: {encoding!r} is not a known text encoding") from None
    try:
        with open_text() as text:
            lines = list(itertools.islice(text, n_head))
        separator = _separator(lines, reading.separator)
        head = list(itertools.islice(_rows(open_text, separator, source), n_head))
        if lines and re.fullmatch(r"sep=.\s*", lines[0]):
            head[0] = []
        layout = find_layout(head, reading.header_row, source)
        frame = None
        is_large = len(head) == n_head or sum(map(len, head)) > SMALL_CELLS
        if is_large and all(line.count('"') % 2 == 0 for line in lines):
            body = head[layout.start :]
            frame = read_regular(open_text, separator, layout, body, reading.decimal, as_text)
        if frame is None:
            frame = text_frame(_rows(open_text, separator, source), layout, source)
    except UnicodeError:
        raise ValueError(
            f"{source} is not {encoding} text; name its --encoding, or unpack it if compressed"
        ) from None
    if not reading.encoding and not encoding.lower().startswith("utf"):
        layout.notes.append(f"Read the text as {encoding}; if names look wrong, pass --encoding.")
    marks = {",": ".", " ": ".", ";": ".,"}.get(separator, "")
    if any(dtype.kind == "f" for dtype in frame.dtypes) and shows_points(head[layout.start :]):
        marks = "."  # the cells that show it are text no longer
    return Table(frame, source, layout.notes, reading, named=layout.named, expected_marks=marks)


def _encoding(open_bytes: Opener, source: str) -> str:
    with open_bytes() as stream:
        start = stream.read(ENCODING_BYTES + 1)  # so that chardet knows of a letter cut in two
    found = chardet.detect(start, max_bytes=ENCODING_BYTES, include_encodings=ENCODINGS)
    if found["encoding"] is None:
        raise ValueError(
            f"{source} is not text but {found['mime_type']}; unpack it, or pass it as a file with "
            f"its own ending: .xlsx, .parquet, .npy, {', '.join(DECOMPRESSORS)}"
        )
    return found["encoding"].replace("ascii", "utf-8")


def _separator(lines: list[str], stated: str | None) -> str:
    if stated is not None:
        if len(stated := SEPARATOR_NAMES.get(stated, stated)) != 1 or stated in '"\r\n':
            raise ValueError(f"--separator must be one character, tab or space, not {stated!r}")
        return stated
    if lines and (hint := re.fullmatch(r"sep=(.)\s*", lines[0])):
        return hint[1]
    lines = [line.rstrip("\r\n").replace("\0", "") for line in lines if line.strip()]
    sample = "\n".join(line[: SNIFF_CHARACTERS // 4] for line in lines)[-SNIFF_CHARACTERS:]
    candidates = [mark for mark in SEPARATORS if mark in sample]
    if candidates in ([], [","]):  # nothing to choose between, and the import takes 0.1 s
        separator = ","
    else:
        import clevercsv

        dialect = clevercsv.Sniffer().sniff(sample, candidates)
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
