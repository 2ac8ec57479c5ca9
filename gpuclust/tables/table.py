"""A table as it was read, and its columns as text, numbers or days."""

import dataclasses
import difflib
import enum
import functools
import itertools
import json
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gpuclust.host.types import Float64s, Indices, Mask
from gpuclust.rows.inputs import LARGEST
from gpuclust.rows.parquet import is_number
from gpuclust.tables import cells
from gpuclust.tables.problems import TableError, as_list
from gpuclust.tables.wording import counted, listed

#: This many cells, spread over a column, show what it holds.
SAMPLE_CELLS = 100
#: Whether a column is an id is judged by this many rows, so that streaming can judge alike.
JUDGED_ROWS = 2**20
#: NumPy's letter for each kind of Python object that pandas finds in a column.
_OBJECT_KINDS = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "f"),
    **dict.fromkeys(["date", "datetime"], "M"),
    **{"timedelta": "m", "boolean": "b"},
}

#: What users may give for a list of names.
Names = str | int | Iterable[str | int] | None


class Origin(enum.Enum):
    PAGE = "a text file or a sheet"
    FRAME = "a data frame"
    PARQUET = "Parquet files, whose text is not taken for numbers unasked"
    MATRIX = "an array or a pivot, all of whose numbers are features"


class Reading(NamedTuple):
    """What the user states about a file. The rest is detected."""

    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header_row: int | None = None  #: from 1; 0 if there is no header
    decimal: str | None = None
    date_format: str | None = None
    na: Names = None  #: more codes that stand for a missing value

    @property
    def codes(self) -> list[str]:
        """`na`, as a list of text."""
        return [str(code).strip() for code in as_list(self.na)]


@dataclasses.dataclass(eq=False)
class Table:
    """A frame as it was read. Text stays text until `numbers` or `days` is asked for a column."""

    frame: pd.DataFrame  #: with distinct text column names; errors call rows by its index
    source: str
    notes: list[str]
    reading: Reading
    origin: Origin
    #: A number for each row, for want of an id column; by default from 0.
    row_ids: pd.Index = None
    named: bool = True  #: whether the column names are the user's
    #: The decimal marks to expect where no cell settles it. With both, ``1.234`` is ambiguous.
    expected_marks: str = ""
    shown_mark: str | None = None  #: that of cells which became floats as they were read
    ids: Sequence[str] = ()  #: columns known to name the rows: an index, or a pivot's key
    partitions: Sequence[str] = ()  #: columns that come from the names of folders
    #: For each column of vectors, the columns of numbers that were made of it.
    lists: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    #: For each column of a sheet, the rows whose formulas have no stored value.
    uncomputed: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    partial: bool = False  #: a chunk of a larger table, so a filter may leave nothing of it
    fetch: Callable[[str], "Table"] | None = None  #: `leading`, for the first chunk of files
    spelled: Callable[[], pd.DataFrame] | None = None  #: reads a text file again, all as text
    matrix: sparse.csr_array | None = None  #: the rows, if they came as a sparse matrix

    def __post_init__(self) -> None:
        if self.row_ids is None:
            self.row_ids = pd.RangeIndex(len(self))

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        return self.frame.columns.tolist()

    def take(self, rows: slice | Indices | Mask | list[int]) -> Self:
        """Some rows. They are read with the decimal mark that the whole table shows."""
        taken = dataclasses.replace(self, frame=self.frame.iloc[rows], row_ids=self.row_ids[rows])
        vars(taken)["evident_mark"] = self.evident_mark
        return taken

    def leading(self, name: str) -> "Table":
        """A table that has this column, as far as it is judged."""
        if self.fetch:
            return dataclasses.replace(self.fetch(name), reading=self.reading)
        return self if len(self) <= JUDGED_ROWS else self.take(slice(JUDGED_ROWS))

    def find(self, name: object) -> str | None:
        """The column of this name, or else the only one that differs just in case or spacing."""
        if str(name) in self.frame.columns:
            return str(name)
        close = self._by_plain_name.get(plain_name(str(name)), [])
        return close[0] if len(close) == 1 else None

    @functools.cached_property
    def _by_plain_name(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(plain_name(name), []).append(name)
        return groups

    def column(self, name: object, option: str) -> str:
        """As `find`, but a name that matches none is an error that blames `option`."""
        if (found := self.find(name)) is None:
            raise ValueError(self._lacks(str(name), option))
        return found

    def columns(self, names: Names, option: str) -> list[str]:
        """Columns from a name, names joined by commas, or a list of either."""
        items = map(str, as_list(names))
        wanted = [part for x in items for part in ([x] if self.find(x) else x.split(","))]
        found = list(filter(None, map(self.find, wanted)))
        if absent := [name for name in wanted if not self.find(name)]:
            meant = [n for name in absent for n in difflib.get_close_matches(name, self.names, 1)]
            is_list = option in ("--id", "--columns", "--exclude", "--include", "--categories")
            raise TableError(
                *(self._lacks(name, option) for name in absent),
                setting={option[2:]: found + meant} if is_list else {},
            )
        return list(dict.fromkeys(part for n in found for part in self.lists.get(n) or [n]))

    def _lacks(self, name: str, option: str) -> str:
        close = difflib.get_close_matches(name, self.names, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {listed(self.names)}"
        return f"{option}: {self.source} has no column {name!r}; {hint}"

    def row_name(self, position: int) -> str:
        return f"row {self.frame.index[[position]].tolist()[0]!r}"

    @functools.cached_property
    def dtypes(self) -> dict[str, np.dtype[np.generic]]:
        return dict(zip(self.names, self.frame.dtypes.tolist(), strict=True))

    def type_letter(self, name: str) -> str:
        """The kind of a column's dtype, or of the objects in it. It is "O" for text."""
        dtype = self.dtypes[name]
        if isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(dtype.pyarrow_dtype):
            return "f"
        if not isinstance(dtype, np.dtypes.ObjectDType):
            return dtype.kind.replace("U", "O")
        return _OBJECT_KINDS.get(pd.api.types.infer_dtype(self.frame[name]), "O")

    def holds_numbers(self, name: str) -> bool:
        """Whether the column has a numeric type, so that there is nothing to parse."""
        return self.type_letter(name) in "iuf"

    def text(self, name: str, most: int | None = None) -> pa.Array:
        """Trimmed, null where blank or declared missing, and with one spelling of True."""
        return self._cleaned(self.frame[name].iloc[:most])

    def _cleaned(self, column: pd.Series) -> pa.Array:
        text = cells.one_spelling_of_truth(as_text(column))
        if self.reading.codes:
            codes = cells.without_point_zero(pa.array(self.reading.codes))
            return pc.if_else(pc.is_in(cells.without_point_zero(text), codes), None, text)
        return text

    def without_codes(self, values: np.ndarray) -> np.ndarray:
        """With NaN for the numbers that are declared missing."""
        codes = [code.replace(",", ".") for code in self.reading.codes]
        if not codes:
            return values
        numbers = pd.to_numeric(codes, errors="coerce").astype(np.result_type(values, "f4"))
        found = np.isin(values, numbers)
        return np.where(found, np.float32("nan"), values) if found.any() else values

    def sample(self, name: str) -> list[str]:
        """A few cells from all over a column, none of them missing."""
        column = self.frame[name]
        for part in column.iloc[:: max(1, len(column) // SAMPLE_CELLS)], column:
            present = cells.without_missing(self._cleaned(part)).drop_null()
            if len(present) >= SAMPLE_CELLS // 2 or len(part) == len(column):
                break
        return present[:: max(1, len(present) // SAMPLE_CELLS)].to_pylist()

    def mostly_numbers(self, name: str) -> bool:
        return self.holds_numbers(name) or cells.mostly_numbers(self.sample(name))

    @functools.cached_property
    def evident_mark(self) -> str | None:
        """The decimal mark that the table's text shows anywhere."""
        texts = (name for name in self.names if self.type_letter(name) == "O")
        written = (
            self._written(n, max(1, len(self) // SAMPLE_CELLS))
            for n in itertools.islice(texts, SAMPLE_CELLS)
        )
        return self.shown_mark or cells.evident_mark(
            c for w in written for c in w.drop_null().to_pylist()
        )

    def _written(self, name: str, step: int = 1) -> pa.Array:
        """The cells that are text. A sheet or a column of objects may have numbers among them."""
        column = self.frame[name].iloc[::step]
        return self._cleaned(
            column.mask(_are_numbers(column)) if column.dtype == object else column
        )

    def _decimal_mark(self, name: str, text: pa.Array) -> str:
        sample = text[:: max(1, len(text) // SAMPLE_CELLS)].drop_null().to_pylist()
        if mark := self.reading.decimal or cells.evident_mark(sample):
            return mark
        marked, telling = cells.telling_cells(text)
        if not len(marked):
            return "."
        if mark := cells.evident_mark(telling[:SAMPLE_CELLS].to_pylist()) or self.evident_mark:
            return mark
        if len(self.expected_marks) == 1:
            return self.expected_marks
        example = marked[0].as_py()
        # Who writes $1,200 or £1,200 groups with commas.
        if not self.expected_marks and ("," not in example or example.lstrip("-(")[0] in "$£"):
            return "."
        position = pc.index(text, example).as_py()
        raise TableError(
            f"{self.row_name(position)}, column {name!r} holds {example!r}, which may have "
            "decimals or thousands; say which mark is the decimal one with --decimal",
            setting={"decimal": "," if self.expected_marks else "."},
        )

    def parse(self, name: str) -> cells.Parsed:
        """A column as float64. Only its text is parsed: a stored number is taken as it is."""
        column = self.frame[name]
        if self.holds_numbers(name):
            values = column.to_numpy(np.float64, na_value=np.nan)
            return cells.Parsed(self.without_codes(values), np.empty(0, int))
        text = self._written(name)
        values, bad = cells.parse_numbers(text, self._decimal_mark(name, text))
        if column.dtype == object:
            stored = _are_numbers(column)
            values = np.where(stored, column.where(stored).astype(float), values)
        return cells.Parsed(self.without_codes(values), bad)

    def numbers(self, name: str) -> Float64s:
        """A column as float64, NaN where missing. A cell that is no number is an error."""
        if rows := [row for row in self.uncomputed.get(name, []) if row in self.frame.index]:
            raise TableError(
                f"row {rows[0]}, column {name!r} is a formula with no stored value; open "
                f"{self.source} in a spreadsheet and save it, or leave the column out",
                adding={"exclude": [name]},
            )
        values, bad = self.parse(name)
        self.refuse(name, bad, "is not a number like the rest of its column")
        self.refuse(name, np.flatnonzero(abs(values) > LARGEST), "is too large to cluster")
        return values

    def date_format(self, name: str, expected: str | None = None) -> str | None:
        """The one format that reads a text column of dates; None if they need no parsing."""
        if self.type_letter(name) in "Mm":
            return None
        if self.reading.date_format:
            return self.reading.date_format
        distinct = self.text(name).unique()
        guesses = cells.date_formats(self.sample(name)[:10])
        formats = [*filter(None, [expected]), *guesses] or ["ISO8601"]
        tried = {form: cells.parse_dates(distinct, form) for form in formats}
        best, *rivals = sorted(tried, key=lambda form: (len(tried[form].bad), form != expected))
        for rival in rivals if best != expected else ():
            differ = np.flatnonzero(abs(tried[rival].values - tried[best].values) > 0)
            if len(differ) and len(tried[rival].bad) == len(tried[best].bad):
                position = pc.index(self.text(name), distinct[differ[0]]).as_py()
                raise TableError(
                    f"{self.row_name(position)}, column {name!r} holds "
                    f"{distinct[differ[0]].as_py()!r}, where the day or the month may come "
                    f"first; pass --date-format '{best}' or '{rival}'",
                    setting={"date_format": best},
                )
        return best

    def days(self, name: str, form: str | None) -> Float64s:
        """A column of dates as days since 1970. `form` is its `date_format`."""
        if form is None:
            values = cells.days(self.frame[name])
            codes = pa.array(filter(cells.is_date, self.reading.codes), pa.string())
            is_code = np.isin(values, cells.parse_dates(codes, "ISO8601").values)
            return np.where(is_code, np.nan, values)
        values, bad = cells.parse_dates(self.text(name), form)
        self.refuse(name, bad, f"is not a date of the form {form} (see --date-format)")
        return values

    def refuse(self, name: str, positions: Indices, problem: str) -> None:
        """Raise for the first of these cells, if there are any."""
        if not len(positions):
            return
        odd = as_text(self.frame[name].iloc[positions]).fill_null("").unique()[:4].to_pylist()
        more = f" ({counted(len(positions), 'such cell')} there)" * (len(positions) > 1)
        header = "; if that row is the header, pass --header-row"
        raise TableError(
            f"{self.row_name(positions[0])}, column {name!r}: {odd[0][:80]!r} {problem}{more}; "
            f"correct it in {self.source}, declare it missing with --na, or pass the column to "
            "--categories or --exclude"
            + (header if self.origin is Origin.PAGE and positions[0] == 0 else ""),
            adding={"na": odd} if len(odd) < 4 and all(odd) else {"exclude": [name]},
        )


def _are_numbers(column: pd.Series) -> Mask:
    kinds = int | float | Decimal | np.number
    return np.array([isinstance(c, kinds) and not isinstance(c, bool) for c in column], bool)


def as_text(column: pd.Series) -> pa.Array:
    """Trimmed, with blank cells null."""
    if isinstance(column.dtype, pd.ArrowDtype):
        return trimmed(arrow_text(pa.array(column)))
    if column.dtype == object:
        column = column.map(_spelled, na_action="ignore")
    return trimmed(pa.chunked_array(pa.array(column.astype("string[pyarrow]"))).combine_chunks())


def arrow_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column of any type as text. Each cell is spelled without regard to the others."""
    column, types = pa.chunked_array(column).combine_chunks(), pa.types
    column = column.dictionary_decode() if types.is_dictionary(column.type) else column
    kind = column.type
    if types.is_timestamp(kind) and not kind.tz:
        return pc.replace_substring_regex(
            column.cast(pa.large_string()), r"( 00:00:00)?\.0+$| 00:00:00$", ""
        )
    if types.is_float64(kind):  # Arrow would write a long id with an exponent
        is_long = pc.and_(pc.greater_equal(pc.abs(column), 1e10), pc.less(pc.abs(column), 2.0**53))
        if is_long.true_count:
            whole = pc.if_else(pc.and_(is_long, pc.equal(column, pc.floor(column))), column, None)
            spellings = whole.cast(pa.int64()), column
            return pc.coalesce(*(values.cast(pa.large_string()) for values in spellings))
    plain = types.is_string, types.is_large_string, types.is_string_view, types.is_date, is_number
    if any(is_plain(kind) for is_plain in plain):
        return column.cast(pa.large_string())
    return pa.array(
        [None if c is None else _spelled(c) for c in column.to_pylist()], pa.large_string()
    )


def _spelled(cell: object) -> str:
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, list | dict):
        return json.dumps(cell, default=_spelled, ensure_ascii=False)
    return f"0x{cell.hex()}" if isinstance(cell, bytes) else str(cell)


def trimmed(text: pa.Array) -> pa.Array:
    if pc.all(pc.ascii_is_alnum(text)).as_py():  # as ids are; the test is five times as quick
        return text
    text = pc.utf8_trim(text, " \t\r\n\0\u00a0\u2009\u200b\u202f\u3000\ufeff")
    return pc.if_else(pc.equal(text, ""), None, text)


def id_names(ids: pd.DataFrame) -> list[str]:
    rows = ids.itertuples(index=False, name=None)
    return [", ".join("" if pd.isna(cell) else _spelled(cell) for cell in row) for row in rows]


def listed_rows(ids: pd.DataFrame, rows: Indices) -> str:
    return listed(id_names(ids.iloc[rows[:12]]), len(rows))


def plain_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def numbered_names(width: int) -> list[str]:
    return [f"x{number}" for number in range(1, width + 1)]


def distinct_names(names: Sequence[object]) -> list[str]:
    """Names as text. Blank ones become ``column 3``, and repeats ``x (2)``."""
    result: dict[str, None] = {}
    for number, given in enumerate(names, 1):
        name = base = str(given).strip() or f"column {number}"
        copy = 1
        while name in result:
            name = f"{base} ({(copy := copy + 1)})"
        result[name] = None
    return list(result)
