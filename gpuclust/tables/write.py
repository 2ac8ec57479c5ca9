"""Writing labels as CSV, xlsx or Parquet, a batch of rows at a time."""

import contextlib
import datetime
import gzip
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.rows.parquet import is_number
from gpuclust.tables.table import arrow_text, as_text

FORMATS = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")
SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS, CELL_DIGITS = 2**20, 2**14, 32_767, 15
#: Each column of a batch has a fixed cost, so a wide table's still has this many rows.
BATCH_CELLS, BATCH_ROWS = 2**18, 1024

# A spreadsheet computes what starts with these signs. Numbers and plain @names are harmless.
_FORMULA = r"^\s*(?:=|[-+@].)"
_HARMLESS = r"^(?:[-+][$€£]?[\d\s.,'%$€£]*(?:[eE][-+]?\d+)?|@\w+|-+|-inf)$"
_PLAIN_NUMBER = r"^-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]?\d\d?)?$"
# What XML cannot hold, a carriage return, which it would change, and text that looks escaped.
_ESCAPED = re.compile("[\0-\b\v-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def format_of(path: Path) -> str:
    """The format that a name asks for. ``-``, and a name with no ending, mean CSV."""
    found = [ending for ending in FORMATS if path.name.lower().endswith(ending)]
    if not found and path.suffix:
        raise ValueError(f"cannot write {path.name}; the formats are {', '.join(FORMATS)}")
    return found[0] if found else ".csv"


def check_size(form: str, n_rows: int, n_columns: int) -> None:
    if form == ".xlsx" and (n_rows >= SHEET_ROWS or n_columns > SHEET_COLUMNS):
        raise ValueError(
            f"a sheet holds {SHEET_ROWS - 1:,} rows of {SHEET_COLUMNS:,} columns, not {n_rows:,} "
            f"of {n_columns:,}; write CSV or Parquet"
        )


def _batches(frames: Iterable[pd.DataFrame], untyped: list[str], form: str) -> Iterator[pa.Table]:
    n_rows = 0
    for frame in frames:
        check_size(form, n_rows := n_rows + len(frame), frame.shape[1])
        columns = {name: _as_arrow(column) for name, column in frame.items()}
        if form in (".xlsx", ".parquet"):
            columns |= {name: _typed(columns[name]) for name in untyped}
        table, height = pa.table(columns), max(len(frame), 1)  # an empty one still has a header
        step = height if form == ".parquet" else max(BATCH_ROWS, BATCH_CELLS // len(columns))
        yield from (table.slice(start, step) for start in range(0, height, step))


def write_frames(
    frames: Iterable[pd.DataFrame], untyped: list[str], stream: IO[bytes], form: str
) -> list[str]:
    """Write one table, and return notes. The `untyped` columns become numbers where they can."""
    batches = _batches(frames, untyped, form)
    first = next(batches)
    batches = itertools.chain([first], batches)
    if form == ".parquet":
        import pyarrow.parquet

        with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
            for batch in batches:
                writer.write_table(batch.cast(first.schema))
        return []
    if form == ".xlsx":
        _write_workbook(first.column_names, batches, stream)
        return []
    with contextlib.ExitStack() as stack:
        target: IO[bytes] | gzip.GzipFile = stream
        if form.endswith(".gz"):
            target = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        header = pa.table([[name] for name in first.column_names], first.column_names)
        separator = "\t" if form.startswith(".tsv") else ","
        n_guarded = sum(
            _write_lines(b, separator, target) for b in itertools.chain([header], batches)
        )
    note = (
        f"Put ' before text that a spreadsheet would take for a formula ({n_guarded:,} in all); "
        "xlsx and Parquet output needs no such mark."
    )
    return [note] if n_guarded else []


def _as_arrow(column: pd.Series) -> pa.Array:
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # of mixed types, or integers beyond 64 bits
        return as_text(column)
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if getattr(kind, "extension_name", "").startswith("pandas."):  # periods and intervals
        return as_text(column)
    return array if kind == array.type else array.cast(kind)


def _typed(column: pa.Array) -> pa.Array:
    """Text that is all plain numbers as numbers, for the formats that tell them apart."""
    is_text = column.type in (pa.string(), pa.large_string())
    if not is_text or not pc.all(pc.match_substring_regex(column, _PLAIN_NUMBER)).as_py():
        return column
    has_fractions = pc.any(pc.match_substring_regex(column, "[.eE]")).as_py()
    return column.cast(pa.float64() if has_fractions else pa.int64())


def _write_lines(batch: pa.Table, separator: str, stream: IO[bytes] | gzip.GzipFile) -> int:
    """Arrow's own writer would quote every text. Returns how many formulas were guarded."""
    if not len(batch):
        return 0
    fields, n_guarded = [], 0
    for column in batch.columns:
        text = arrow_text(column).cast(pa.string()).fill_null("")
        is_plain = is_number(column.type)
        if not is_plain and not pc.all(pc.ascii_is_alnum(text)).as_py():
            formula = pc.match_substring_regex(text, _FORMULA)
            if pc.any(formula).as_py():
                formula = pc.and_not(formula, pc.match_substring_regex(text, _HARMLESS))
                text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
                n_guarded += pc.sum(formula).as_py()
            special = pc.match_substring_regex(text, f'["\r\n{separator}]')
            if pc.any(special).as_py():
                doubled = pc.replace_substring(text, '"', '""')
                text = pc.if_else(special, pc.binary_join_element_wise('"', doubled, '"', ""), text)
        fields.append(text)
    lines = pa.chunked_array(pc.binary_join_element_wise(*fields, separator)).combine_chunks()
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    stream.write(joined[0].as_buffer())
    stream.write(b"\n")
    return n_guarded


def unguarded(text: pa.Array) -> pa.Array:
    """Ids from our CSV output as they were before."""
    return pc.replace_substring_regex(text, r"^'([-+@=])", r"\1")


def _write_workbook(names: list[str], batches: Iterator[pa.Table], stream: IO[bytes]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("clusters")
    sheet.freeze_panes = "A2"

    def cell(value: object, text: str | None, name: str, row: int) -> object:
        if text is None or _fits_a_cell(value):
            return value
        text = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
        if (length := len(text.encode("utf-16-le")) // 2) > CELL_CHARACTERS:
            raise ValueError(
                f"row {row}, column {name[:80]!r} has {length:,} characters, but a cell of a sheet "
                f"holds {CELL_CHARACTERS:,}; write CSV or Parquet"
            )
        written = WriteOnlyCell(sheet, text)
        written.data_type = "s"  # never a formula
        return written

    try:
        sheet.append([cell(name, name, name, 1) for name in names])
        rows = (row for batch in batches for row in _values_and_texts(batch))
        for number, row in enumerate(rows, 2):
            sheet.append([cell(*pair, name, number) for pair, name in zip(row, names, strict=True)])
    except BaseException:
        sheet.close()  # or its writer would complain once it is collected
        raise
    book.save(stream)


def _values_and_texts(batch: pa.Table) -> Iterator[tuple[tuple[object, str | None], ...]]:
    """For each row, each cell both as a Python value and as text."""
    pairs = (zip(c.to_pylist(), arrow_text(c).to_pylist(), strict=True) for c in batch.columns)
    return zip(*pairs, strict=True)


def _fits_a_cell(value: object) -> bool:
    """Whether a sheet stores this number or date as it is. Anything else is written as text."""
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= CELL_DIGITS
    if isinstance(value, datetime.datetime) and (value.tzinfo or value.microsecond % 1000):
        return False
    if isinstance(value, datetime.date):
        return value.year > 1900
    return isinstance(value, float) and math.isfinite(value)
