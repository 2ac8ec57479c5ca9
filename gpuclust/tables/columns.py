"""What each column holds, and which columns name the rows or measure them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gpuclust.tables import cells
from gpuclust.tables.table import SAMPLE_CELLS, Table
from gpuclust.tables.wording import listed

NUMBER, TEXT, DATE, CODE, EMPTY = "number", "text", "date", "id-like numbers", "empty"
RESULT = "an earlier result"

_ID_NAME = re.compile(
    r"(.* )?(id|uuid|key|code|no|nr|number|zip|zipcode|postcode|phone|sku|isbn|ean)|id .*"
    r"|postal|plz|cep|fips|tel|telephone|telefon|mobile|fax|ssn|iban|account|invoice|upc|barcode"
    r"|index|idx|row|#|unnamed:? 0|column 1"
)
#: Whole numbers under these names are labels or coded dates, not measurements.
_CODE_NAME = re.compile(r"cluster|label|class|target|(.* )?(date|datum|timestamp)|ts")
#: Under these names, ``2024``, ``202401`` and ``20240131`` are dates.
_PERIOD_NAME = re.compile(r"year|jahr|month|monat|quarter|period|day|time")
_CODED_DATE = re.compile(r"(19|20)\d\d((0\d|1[012])([0-3]\d)?)?")
#: Under these names, numbers in this range are a spreadsheet's dates, from 1954 to 2064.
_EVENT_NAME = re.compile(r".* (at|on)|day|dob|born|since|joined|created|updated")
SERIAL_DATES = 20_000, 60_000
#: Fewer rows than this count up by chance too often to call them ids.
LEAST_COUNTED_ROWS = 8
LEAST_SHUFFLED_ROWS = 30
#: Whole numbers that all have the same number of digits, and this many, are serials or clocks.
SERIAL_DIGITS = 10
ALWAYS_WHOLE = 1e16  # floats this large, such as masses of stars, have no room for a fraction


def _words(name: str) -> str:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.split(r"[\s_.-]+", spaced.lower())).strip()


def has_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(_words(name)))


def kind_of(table: Table, name: str) -> str:
    if (table.numeric or name.rpartition("[")[0] in table.lists) and table.holds_numbers(name):
        return NUMBER
    if isinstance(table.dtypes[name], pd.CategoricalDtype):
        return TEXT
    if table.dtypes[name].kind in "Mm":
        return DATE
    if re.fullmatch("(.* )?(id|uuid)|key", _words(name)) and table.frame[name].notna().any():
        return CODE if table.mostly_numbers(name) else TEXT
    if table.holds_numbers(name):
        if not len(values := table.number_sample(name)):
            return EMPTY
        is_whole = np.isfinite(values).all() and (values == values.round()).all()
        return CODE if is_whole and _is_code(table, name, values) else NUMBER
    if not (sample := table.sample(name)):
        return EMPTY
    if 2 * sum(map(cells.is_date, sample)) >= len(sample):
        return DATE
    numbers = list(filter(cells.is_number, sample))
    if 2 * len(numbers) < len(sample):
        return TEXT
    if not all(re.fullmatch(r"[-+]?[0-9 ]+(\.0)?", cell) for cell in numbers):
        return NUMBER
    # One padded cell may be a slip; in a column of codes, all are equally long.
    padded = any(re.match("0[0-9]", cell) for cell in numbers) and len({*map(len, numbers)}) == 1
    too_long = min(map(len, numbers)) > 15
    values = np.array([float(cell.replace(" ", "")) for cell in numbers])
    return CODE if padded or too_long or _is_code(table, name, values) else NUMBER


def _is_code(table: Table, name: str, sample: np.ndarray) -> bool:
    """Whether whole numbers only tell rows or groups apart, by their name or by counting up."""
    words, low, high = _words(name), sample.min(), sample.max()
    if has_id_name(name) or _CODE_NAME.fullmatch(words):
        return True
    if _PERIOD_NAME.fullmatch(words) and all(_CODED_DATE.fullmatch(f"{x:.0f}") for x in sample):
        return True
    if _EVENT_NAME.fullmatch(words) and SERIAL_DATES[0] <= low <= high <= SERIAL_DATES[1]:
        return True
    is_serial = low > 0 and len(f"{low:.0f}") == len(f"{high:.0f}") >= SERIAL_DIGITS
    is_rounded = high >= ALWAYS_WHOLE and table.dtypes[name].kind == "f"
    if is_serial and not is_rounded and len(sample) >= LEAST_COUNTED_ROWS:
        return True
    if len(table) < LEAST_COUNTED_ROWS or len(np.unique(sample)) < len(sample):
        return False
    values = table.parse(name).values
    if (np.diff(values) == 1).all():
        return True
    dense = len(table) >= LEAST_SHUFFLED_ROWS and np.ptp(values) < 2 * len(table)
    return bool(dense and (np.diff(np.sort(values)) >= 1).all())


def earlier_results(names: list[str]) -> list[str]:
    """What ``--out`` put right after ``cluster``. Elsewhere these names are the user's own."""
    after = names[names.index("cluster") + 1 :][:2] if "cluster" in names else []
    if after == ["confidence", "distance"]:
        return after
    return [name for name in after[:1] if name in ("confidence", "distance")]


def choose_ids(table: Table, kinds: dict[str, str], features: Sequence[str]) -> list[str]:
    """The column that best tells the rows apart, if any does."""
    if table.ids:
        return list(table.ids)
    spare = [name for name in kinds if kinds[name] in (TEXT, CODE, DATE) and name not in features]
    spare.sort(key=lambda name: not has_id_name(name))
    for least in 1.0, 0.8:
        for name in spare:
            start = table.take(slice(100 * SAMPLE_CELLS)).text(name)
            if pc.count_distinct(start).as_py() >= least * len(start):
                return [name]
    return []


def choose_features(table: Table, kinds: dict[str, str], ids: Sequence[str]) -> list[str]:
    features = [name for name, kind in kinds.items() if kind == NUMBER and name not in ids]
    if table.lists:  # what is stored beside an embedding describes it, and is no part of it
        if len(lists := [name for name, parts in table.lists.items() if parts[0] in kinds]) > 1:
            raise ValueError(f"choose the --columns among the lists {listed(lists)}")
        if lists:
            table.notes.append(f"The features are the lists in {lists[0]} alone.")
            return [name for name in table.lists[lists[0]] if name in kinds]
    if not features:
        raise ValueError(
            f"{table.source} has no column of measurements, only {describe(kinds, list(kinds))}; "
            "choose some with --columns, or check --separator and --header-row"
        )
    return features


def describe(kinds: dict[str, str], names: Sequence[str]) -> str:
    return listed((f"{name} ({kinds[name]})" for name in names), most=40)
