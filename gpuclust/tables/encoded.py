"""From the bytes of a text file to its characters and its separator, by chardet and CleverCSV."""

import bz2
import gzip
import io
import itertools
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from gpuclust.tables import cells

#: A few accents cannot tell other code pages apart, so those have to be stated.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
#: The encoding is that of the start of the file. Examining all of it would slow reading by half.
ENCODING_BYTES = 2**22
SEPARATORS = (",", ";", "\t", "|", " ")
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
SEPARATOR_HINT = re.compile(r"sep=(.)\s*")  # a first line that spreadsheets understand
#: Detecting the separator takes about a millisecond for each 2,000 characters.
SNIFF_CHARACTERS = 20_000
_QUOTED_CELL = re.compile(r'"(?<![^\s,;|]")(?:[^"]++|"")*+"(?![^\s,;|])')


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
        if len(names) != 1:
            raise ValueError(f"{path.name} holds {len(names)} files; unpack the one to cluster")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[[Path], IO[bytes] | io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
    ".zip": _open_zip,
}


class TextFile(NamedTuple):
    name: str
    content: Path | bytes  #: a plain file stays on disk
    encoding: str = "utf-8"

    def open_bytes(self) -> IO[bytes]:
        return (
            io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")
        )

    def text(self) -> str:
        """With ``\\n`` for every kind of line end."""
        with io.TextIOWrapper(self.open_bytes(), self.encoding) as stream:
            return stream.read()

    def head(self, count: int) -> tuple[list[str], bool]:
        """The first lines of `text`, and whether they are all."""
        with io.TextIOWrapper(self.open_bytes(), self.encoding) as stream:
            return list(itertools.islice(stream, count)), not stream.read(1)


def open_text(path: Path, encoding: str | None) -> TextFile:
    file = TextFile("standard input" if str(path) == "-" else path.name, _content(path))
    if encoding is None:
        import chardet

        with file.open_bytes() as stream:
            start = stream.read(ENCODING_BYTES + 1)  # so that chardet knows of a letter cut in two
        found = chardet.detect(start, max_bytes=ENCODING_BYTES, include_encodings=ENCODINGS)
        if found["encoding"] is None:
            raise ValueError(
                f"{file.name} is not text but {found['mime_type']}; unpack it, or pass it as a "
                f"file with its own ending: .xlsx, .parquet, .npy, {', '.join(DECOMPRESSORS)}"
            )
        encoding = found["encoding"].replace("ascii", "utf-8")
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"--encoding: {encoding!r} is not a known text encoding") from None
    return file._replace(encoding=encoding)


def _content(path: Path) -> Path | bytes:
    if str(path) == "-":
        return sys.stdin.buffer.read()
    if path.suffix.lower() not in DECOMPRESSORS:
        return path if path.is_file() else path.read_bytes()  # a pipe can be read only once
    try:
        with DECOMPRESSORS[path.suffix.lower()](path) as stream:
            return stream.read()
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{path.name} is damaged, or is no {path.suffix} file: {error}") from error


def find_separator(lines: list[str], stated: str | None) -> str:
    if stated is not None:
        stated = SEPARATOR_NAMES.get(stated, stated)
        if len(stated.encode()) != 1 or stated in '"\r\n':
            raise ValueError(f"--separator must be one character, tab or space, not {stated!r}")
        return stated
    if lines and (hint := SEPARATOR_HINT.fullmatch(lines[0])):
        return find_separator([], hint[1])
    # What is quoted says nothing of the separator, and a long line must not be cut within it.
    lines = _QUOTED_CELL.sub('"text"', "".join(lines)).split("\n")
    lines = [line[: SNIFF_CHARACTERS // 4] for line in lines if line.strip()]
    # Nobody types a tab within a cell, so tabs in line after line are the separator.
    if 2 * sum(bool(re.search("[^,;|]\t", line)) for line in lines) > len(lines):
        return "\t"
    sample = re.sub('\0|(?<=[,;|]) +(?=")', "", "\n".join(lines)[-SNIFF_CHARACTERS:])
    candidates, separator = [mark for mark in SEPARATORS if mark in sample], ","
    if candidates not in ([], [","]):
        import clevercsv

        dialect = clevercsv.Sniffer().sniff(sample, candidates)
        separator = (dialect and dialect.delimiter) or ","
    # Under a heading, one column of ``1,5`` or ``1 500`` only looks like two.
    if len(lines) > 1 and all(cells.is_number(line.strip()) for line in lines[1:]):
        in_heading, in_body = separator in lines[0], any(separator in line for line in lines[1:])
        return "\t" if in_heading != in_body and (in_body or separator == " ") else separator
    return separator
