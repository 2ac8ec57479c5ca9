"""Writing labels as CSV, xlsx or Parquet, a batch of rows at a time."""

import contextlib
import gzip
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.tables.table import as_text

FORMATS = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")
SHEET_ROWS, SHEET_COLUMNS = 2**20, 2**14
BATCH_CELLS = 2**18

# A spreadsheet computes what starts with these signs. Numbers and plain @names are harmless.
_FORMULA = r"^\s*(?:=|[-+@].)"
_HARMLESS = r"^(?:[-+][$€£]?[\d\s.,'%$€£]*(?:[eE][-+]?\d+)?|@\w+|-+|-inf)$"
_PLAIN_NUMBER = r"^-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]?\d+)?$"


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


def write_frame(frame: pd.DataFrame, untyped: list[str], stream: IO[bytes], form: str) -> list[str]:
    """Returns notes for the user. The `untyped` columns become numbers where they can."""
    check_size(form, *frame.shape)
    table = as_arrow(frame, untyped if form in (".xlsx", ".parquet") else [])
    step = len(table) if form == ".parquet" else max(1, BATCH_CELLS // frame.shape[1])
    return write_batches((table.slice(n, step) for n in range(0, len(table), step)), stream, form)


def write_batches(batches: Iterable[pa.Table], stream: IO[bytes], form: str) -> list[str]:
    batches = iter(batches)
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
        target: Any = stream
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


def as_arrow(frame: pd.DataFrame, untyped: Collection[str] = ()) -> pa.Table:
    columns = {name: _as_arrow(column) for name, column in frame.items()}
    return pa.table(columns | {name: _typed(columns[name]) for name in untyped})


def _as_arrow(column: pd.Series) -> Any:
    if column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype):
        try:
            return pa.array(column.astype(object), from_pandas=True)
        except pa.ArrowException:  # of mixed types
            return as_text(column)
    return pa.array(column, from_pandas=True)


def _is_text(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _typed(column: Any) -> Any:
    """Text that is all plain numbers as numbers, for the formats that tell them apart."""
    if not _is_text(column) or not pc.all(pc.match_substring_regex(column, _PLAIN_NUMBER)).as_py():
        return column
    has_fractions = pc.any(pc.match_substring_regex(column, "[.eE]")).as_py()
    return column.cast(pa.float64() if has_fractions else pa.int64())


def _write_lines(batch: pa.Table, separator: str, stream: IO[bytes]) -> int:
    """Arrow's own writer would quote every text. Returns how many formulas were guarded."""
    if not len(batch):
        return 0
    fields, n_guarded = [], 0
    for column in batch.columns:
        if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
            column = as_text(column.to_pandas())
        text = column.cast(pa.string()).fill_null("")
        if _is_text(column) and not pc.all(pc.ascii_is_alnum(text)).as_py():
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

    def cell(value: Any) -> Any:
        # A sheet keeps 15 digits, and has no time zones or lists.
        too_long = isinstance(value, int) and abs(value) >= 10**15
        if too_long or getattr(value, "tzinfo", None) or isinstance(value, list | dict | bytes):
            value = str(value)
        if not isinstance(value, str):
            return value
        value = re.sub("[\0-\b\v\f\x0e-\x1f]", lambda found: f"_x{ord(found[0]):04X}_", value)
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"  # never a formula
        return text

    sheet.append([cell(name) for name in names])
    for batch in batches:
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            sheet.append([cell(value) for value in row])
    book.save(stream)
