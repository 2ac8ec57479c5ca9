"""Numbers and dates as people write them: ``1.234,5 €``, ``(12%)``, ``31 Jan 2024``."""

import contextlib
import functools
import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from gpuclust.host.types import Float64s, Indices

#: What stands for "no value" among numbers and dates, in any letter case. Text keeps these.
MISSING = (
    *("", ":", "-", "--", "–", "—", ".", "..", "...", "…", "?", "\\N"),
    *("NA", "N/A", "n.a.", "<NA>", "NaN", "-nan", "NaT", "NULL", "None"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
)
_MISSING = {marker.lower() for marker in MISSING}
LONGEST_NUMBER = 400  #: characters; the largest float has 309 digits

# Python and Arrow both read these patterns.
_SPACED = "(?:[ '’\u00a0\u2009\u202f][0-9]{3})+"
_EXPONENT = "(?:[eE][-+]?[0-9]+)?"
_DIGITS = {
    ".": rf"^(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2}})*(?:,[0-9]{{3}})+|{_SPACED}))"
    rf"(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}$",
    ",": rf"^(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:\.[0-9]{{3}})+|{_SPACED}))"
    rf"(?:,[0-9]+)?|,[0-9]+){_EXPONENT}$",
}
_PARTS = r"^(?P<before>[^0-9]*?)(?P<digits>[.,]?[0-9](?:.*[0-9])?)(?P<after>[^0-9]*)$"
_UNIT = re.compile(
    r"(?:US|[ACR])?\$|[%‰¢-¥฿₠-₿￥円元]|\b(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr|zł|Kč)\b"
)
_SIGNS = {"#": 1, "#.": 1, "+#": 1, "-#": -1, "-#.": -1, "#-": -1, "(#)": -1}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d{{4}}-(?:0\d|1[012])|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:[ T]\d\d?:.*)?",
    re.IGNORECASE,
)


class Parsed(NamedTuple):
    values: Float64s  #: float64; NaN where a cell is missing or bad
    bad: Indices  #: the positions of cells that could not be read


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def possible_marks(cell: str) -> str:
    """The decimal marks under which a cell is a number: none, one or both."""
    parts = len(cell) <= LONGEST_NUMBER and re.match(_PARTS, cell)
    if not parts or not _sign_and_unit(f"{parts['before']}#{parts['after']}")[0]:
        return ""
    return "".join(mark for mark, form in _DIGITS.items() if re.match(form, parts["digits"]))


def is_number(cell: str) -> bool:
    return bool(possible_marks(cell))


def mostly_numbers(cells: Iterable[str]) -> bool:
    """Whether at least half of the cells that are not missing are numbers."""
    present = [cell for cell in cells if not is_missing(cell)]
    return 0 < len(present) <= 2 * sum(map(is_number, present))


def evident_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of most cells that allow only one. ``1,234`` and ``12`` allow both."""
    marks = [possible_marks(cell) for cell in cells]
    return max(".,", key=marks.count) if "." in marks or "," in marks else None


def telling_cells(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The cells that hold a point or a comma, and those among them where it cannot group."""
    text = text.filter(pc.invert(pc.ascii_is_decimal(text)))  # quicker than a pattern
    marked = text.filter(pc.match_substring_regex(text, "[0-9][.,][0-9]"))
    grouped = "^[^0-9]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*$"
    return marked, marked.filter(pc.invert(pc.match_substring_regex(marked, grouped)))


def without_missing(text: pa.Array) -> pa.Array:
    missing = pc.is_in(pc.ascii_lower(text), pa.array(sorted(_MISSING), text.type))
    return pc.if_else(missing, None, text)


def one_spelling_of_truth(text: pa.Array) -> pa.Array:
    """``true`` and ``TRUE`` become ``True``, and likewise ``False``."""
    found = pc.is_in(text, pa.array(["true", "TRUE", "false", "FALSE"]))
    return pc.if_else(found, pc.ascii_capitalize(text), text) if found.true_count else text


def without_point_zero(text: pa.Array) -> pa.Array:
    """``2.0`` becomes ``2``: a column of floats spells whole codes and labels that way."""
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")


def parse_numbers(text: pa.Array, mark: str) -> Parsed:
    """Trimmed text as numbers. Units are dropped, and a cell in a second unit is bad."""
    text = without_missing(text)
    with contextlib.suppress(pa.ArrowInvalid):
        return Parsed(plain_floats(text, mark), np.empty(0, int))
    before, digits, after = pc.extract_regex(text, _PARTS).flatten()
    digits = pc.if_else(pc.match_substring_regex(digits, _DIGITS[mark]), digits, None)
    digits = pc.replace_substring_regex(digits, f"[^-+0-9eE{mark}]", "")
    values = plain_floats(digits, mark)

    # What surrounds the digits takes few forms, so each form is read once.
    forms = pc.binary_join_element_wise(before, after, pa.scalar("#", text.type))
    forms = forms.fill_null("#").dictionary_encode()
    signs, units = zip(*map(_sign_and_unit, forms.dictionary.to_pylist()), strict=True)
    form = forms.indices.to_numpy()
    values = values * np.array([sign or np.nan for sign in signs])[form]
    # One value with a minus after it may be a band, "2,500 or less". Several are debits.
    trailing = np.asarray(pc.match_substring_regex(forms.dictionary, "#.*[-−–]"))[form]
    if trailing.any() and len(np.unique(values[trailing])) == 1:
        values[trailing] = np.nan
    if any(units):
        names, unit = np.unique(units, return_inverse=True)
        usual = (np.bincount(unit[form], minlength=len(names)) * (names != "")).argmax()
        bare = (names == "")[unit[form]]
        # Among percentages, a bare 0.3 may as well mean 30%.
        fraction = (names[usual] == "%") & (abs(values) < 1) & (values != 0)
        values[np.where(bare, fraction, unit[form] != usual)] = np.nan
    return Parsed(values, np.flatnonzero(np.isnan(values) & np.asarray(text.is_valid())))


@functools.lru_cache
def _sign_and_unit(form: str) -> tuple[int, str]:
    """Of a cell with ``#`` for its digits. The sign is 0 if the rest is not understood."""
    units = _UNIT.findall(form)
    rest = re.sub("[−–]", "-", re.sub(r"\s", "", _UNIT.sub("", form)))
    return _SIGNS.get(rest, 0) * (len(units) < 2), "".join(units)


def plain_floats(text: pa.Array, mark: str) -> Float64s:
    """Numbers whose only mark is the decimal one, if any. Arrow raises for all other cells."""
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text.cast(pa.float64() if mark else pa.int64()).to_numpy(zero_copy_only=False)


def date_formats(cells: Iterable[str]) -> list[str]:
    """The formats that these dates could have."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas remarks on dates that contradict `dayfirst`
        guesses = [guess_datetime_format(cell, first) for cell in cells for first in (False, True)]
    formats = [form for form in guesses if form and not re.match("%Y.%d", form)]
    return list(dict.fromkeys("ISO8601" if form[:5] == "%Y-%m" else form for form in formats))


def parse_dates(text: pa.Array, form: str) -> Parsed:
    text = without_missing(text)
    values = days(pd.to_datetime(text.to_pandas(), format=form, errors="coerce", utc=True))
    return Parsed(values, np.flatnonzero(np.isnan(values) & np.asarray(text.is_valid())))


def days(moments: pd.Series) -> Float64s:
    """Durations in days, or moments in days since 1970."""
    values = pa.array(moments, from_pandas=True)
    unit = pa.duration("us") if pa.types.is_duration(values.type) else pa.timestamp("us")
    return values.cast(unit, safe=False).cast(pa.int64()).to_numpy(False) / 86_400e6
