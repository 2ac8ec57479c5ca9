"""A table as it was read, and its columns as text, numbers or days."""

import dataclasses
import difflib
import functools
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.rows.inputs import LARGEST
from gpuclust.tables import cells
from gpuclust.tables.wording import counted, listed

#: This many cells, spread over a column, show what it holds.
SAMPLE_CELLS = 100


class Reading(NamedTuple):
    """What the user states about a file. The rest is detected."""

    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header_row: int | None = None  #: from 1; 0 if there is no header
    decimal: str | None = None
    date_format: str | None = None


@dataclasses.dataclass(eq=False)
class Table:
    frame: pd.DataFrame  #: with distinct text column names; errors call rows by its index
    source: str
    notes: list[str]
    reading: Reading
    row_ids: Any = None  #: a number for each row, for want of an id column; by default from 0
    named: bool = True  #: whether the column names are the user's
    numeric: bool = False  #: an array or a pivot: what its numbers mean is not guessed
    #: The decimal marks to expect where no cell settles it. With both, ``1.234`` is ambiguous.
    expected_marks: str = ""
    ids: Sequence[str] = ()  #: columns known to name the rows: an index, or a pivot's key
    #: For each column of lists, the columns that it became.
    lists: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    partial: bool = False  #: a piece of a larger table, so a filter may leave nothing of it
    untyped: bool = False  #: read as text, so that its numbers may still be text

    def __post_init__(self) -> None:
        if self.row_ids is None:
            self.row_ids = pd.RangeIndex(len(self))

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        return self.frame.columns.tolist()

    def take(self, rows: Any) -> Self:
        taken = dataclasses.replace(self, frame=self.frame.iloc[rows], row_ids=self.row_ids[rows])
        vars(taken)["evident_mark"] = self.evident_mark
        return taken

    def find(self, name: Any) -> str | None:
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

    def column(self, name: Any, option: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        close = difflib.get_close_matches(str(name), self.names, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {listed(self.names)}"
        raise ValueError(f"{option}: {self.source} has no column {str(name)!r}; {hint}")

    def columns(self, names: Any, option: str) -> list[str]:
        """Columns from a name, names joined by commas, or a list of either."""
        found = []
        for item in as_list(names):
            parts = [item] if self.find(item) is not None else str(item).split(",")
            for part in parts:
                found += self.lists.get(part) or [self.column(part, option)]
        return list(dict.fromkeys(found))

    def row_name(self, position: int) -> str:
        return f"row {self.frame.index[[position]].tolist()[0]!r}"

    @functools.cached_property
    def dtypes(self) -> dict[str, Any]:
        return dict(zip(self.names, self.frame.dtypes.tolist(), strict=True))

    def holds_numbers(self, name: str) -> bool:
        """Whether the column has a numeric type, so that there is nothing to parse."""
        return self.dtypes[name].kind in "iuf"

    def number_sample(self, name: str) -> np.ndarray:
        """`sample`, for a column that holds numbers."""
        values = self._number_samples[name]
        if np.isnan(values).all():
            values = self.parse(name).values
        return values[~np.isnan(values)]

    @functools.cached_property
    def _number_samples(self) -> dict[str, np.ndarray]:
        """Taken all at once, since a table may have thousands of columns."""
        names = list(filter(self.holds_numbers, self.names))
        part = self.frame.iloc[:: max(1, len(self) // SAMPLE_CELLS)][names]
        return dict(zip(names, part.to_numpy(np.float64, na_value=np.nan).T, strict=True))

    def text(self, name: str) -> pa.Array:
        """Trimmed, with blank cells null."""
        return as_text(self.frame[name])

    def sample(self, name: str) -> list[str]:
        """A few cells from all over a column, none of them missing."""
        if name in self._samples:
            return self._samples[name]
        column = self.frame[name]
        for part in column.iloc[:: max(1, len(column) // SAMPLE_CELLS)], column:
            present = cells.without_missing(as_text(part)).drop_null()
            if len(present) >= SAMPLE_CELLS // 2 or len(part) == len(column):
                break
        self._samples[name] = present[:: max(1, len(present) // SAMPLE_CELLS)].to_pylist()
        return self._samples[name]

    @functools.cached_property
    def _samples(self) -> dict[str, list[str]]:
        return {}

    def mostly_numbers(self, name: str) -> bool:
        if self.holds_numbers(name):
            return True
        sample = self.sample(name)
        return 0 < len(sample) <= 2 * sum(map(cells.is_number, sample))

    @functools.cached_property
    def evident_mark(self) -> str | None:
        """The decimal mark that the table's text shows anywhere."""
        texts = (name for name in self.names if not self.holds_numbers(name))
        samples = (self.sample(name) for name in itertools.islice(texts, SAMPLE_CELLS))
        return cells.evident_mark(itertools.chain.from_iterable(samples))

    def decimal_mark(self, name: str) -> str:
        if mark := self.reading.decimal or cells.evident_mark(self.sample(name)):
            return mark
        marked, telling = cells.telling_cells(self.text(name))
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
        position = pc.index(self.text(name), example).as_py()
        raise ValueError(
            f"{self.row_name(position)}, column {name!r} holds {example!r}, which may have "
            "decimals or thousands; say which mark is the decimal one with --decimal"
        )

    def parse(self, name: str) -> cells.Parsed:
        column = self.frame[name]
        if self.holds_numbers(name):
            return cells.Parsed(column.to_numpy(np.float64, na_value=np.nan), np.empty(0, int))
        return cells.parse_numbers(self.text(name), self.decimal_mark(name))

    def numbers(self, name: str) -> np.ndarray:
        """A column as float64, NaN where missing. A cell that is no number is an error."""
        values, bad = self.parse(name)
        self.refuse(name, bad, "is not a number like the rest of its column")
        self.refuse(name, np.flatnonzero(abs(values) > LARGEST), "is too large to cluster")
        return values

    def date_format(self, name: str, expected: str | None = None) -> str | None:
        """The one format that reads a text column of dates; None if they need no parsing."""
        if self.dtypes[name].kind in "Mm":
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
                raise ValueError(
                    f"{self.row_name(position)}, column {name!r} holds "
                    f"{distinct[differ[0]].as_py()!r}, where the day or the month may come "
                    f"first; pass --date-format '{best}' or '{rival}'"
                )
        return best

    def days(self, name: str, form: str | None) -> np.ndarray:
        if form is None:
            return cells.days(self.frame[name])
        values, bad = cells.parse_dates(self.text(name), form)
        self.refuse(name, bad, f"is not a date of the form {form} (see --date-format)")
        return values

    def refuse(self, name: str, positions: np.ndarray, problem: str) -> None:
        """Raise for the first of these cells, if there are any."""
        if len(positions):
            cell = as_text(self.frame[name].iloc[positions[:1]])[0].as_py() or ""
            more = f" ({counted(len(positions), 'such cell')} there)" * (len(positions) > 1)
            header = "; if that row is the header, pass --header-row"
            raise ValueError(
                f"{self.row_name(positions[0])}, column {name!r}: {cell[:80]!r} {problem}{more}; "
                f"correct it in {self.source}, or leave the column out with --exclude"
                + (header if self.untyped and positions[0] == 0 else "")
            )


def as_text(column: pd.Series) -> pa.Array:
    if column.dtype == object:
        column = pd.Series(
            [f"0x{c.hex()}" if isinstance(c, bytes) else c for c in column], dtype=object
        )
    text = pa.chunked_array(pa.array(column.astype("string[pyarrow]"))).combine_chunks()
    return trimmed(text)


def trimmed(text: Any) -> Any:
    if pc.all(pc.ascii_is_alnum(text)).as_py():  # as ids are; the test is five times as quick
        return text
    text = pc.utf8_trim(text, " \t\r\n\0\u00a0\u2009\u200b\u202f\u3000\ufeff")
    return pc.if_else(pc.equal(text, ""), None, text)


def as_list(items: Any) -> list[Any]:
    if items is None:
        return []
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


def id_names(ids: pd.DataFrame) -> list[str]:
    return [", ".join("" if pd.isna(x) else str(x) for x in row) for row in ids.to_numpy(object)]


def plain_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def distinct_names(names: Sequence[Any]) -> list[str]:
    """Names as text. Blank ones become ``column 3``, and repeats ``x (2)``."""
    result: dict[str, None] = {}
    for number, given in enumerate(names, 1):
        base = str(given).strip() or f"column {number}"
        choices = itertools.chain([base], (f"{base} ({copy})" for copy in itertools.count(2)))
        result[next(name for name in choices if name not in result)] = None
    return list(result)
