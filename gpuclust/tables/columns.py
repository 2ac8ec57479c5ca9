"""What each column holds, and which columns name the rows or measure them."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gpuclust.host.types import Float64s
from gpuclust.tables import cells
from gpuclust.tables.problems import TableError
from gpuclust.tables.table import JUDGED_ROWS, SAMPLE_CELLS, Origin, Table
from gpuclust.tables.wording import listed

NUMBER, TEXT, DATE, CODE, EMPTY = "number", "text", "date", "id-like numbers", "empty"
FLAG, VECTORS, RESULT = "true or false", "vectors", "an earlier result"
NUMBERS_AS_TEXT, PARTITION = "numbers stored as text", "a folder's name"
#: The kinds of feature that stay sparse.
WORDS, LEVELS = "words", "many categories"
#: Among ids, this stands for the number of the row. No column has a blank name.
ROW_NUMBER = ""

_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|[\s_.-]+")
_ID_NAME = re.compile(
    r"(.* )?(id|uuid|key|code|no|nr|number|zip|zipcode|postcode|phone|sku|isbn|ean)|id .*"
    r"|postal|plz|cep|tel|telephone|telefon|mobile|fax|ssn|iban|account|invoice|upc|barcode"
    r"|(.* )?fips.*|index|idx|row|#|unnamed:? 0|column 1"
    # A word run together with "id", such as "userid", unless the whole is a word, such as "paid".
    r"|(.* )?(?!\S*(a|u|[^e]o|ac|b|br|gr|[^a-z]k|l|m|p|v)id$)\S{3,}id"
)
#: Under these names, any value is an id.
_KEY_NAME = re.compile("(.* )?(id|uuid)|key")
#: Whole numbers under these names are labels or coded dates, not measurements.
_CODE_NAME = re.compile(r"cluster|label|class|target|(.* )?(date|datum|timestamp)|ts")
#: Under these names, ``2024``, ``202401`` and ``20240131`` are dates.
_PERIOD_NAME = re.compile(r"year|jahr|month|monat|quarter|period|day|time")
_CODED_DATE = re.compile(r"(19|20)\d\d((0\d|1[012])([0-3]\d)?)?")
#: Under these names, numbers in this range are a spreadsheet's dates, from 1954 to 2064.
_EVENT_NAME = re.compile(r".* (at|on)|day|dob|born|since|joined|created|updated")
SERIAL_DATES = 20_000, 60_000
#: Under these names, whole numbers are ids if none repeats. Otherwise they may be sizes or flags.
_ENTITY_NAME = re.compile(
    "customer|client|household|user|member|patient|employee|student|respondent|subject"
    "|store|shop|order|product|item"
)
_NAME_RULES = _ID_NAME, _CODE_NAME, _PERIOD_NAME, _EVENT_NAME, _ENTITY_NAME
_TELLING_NAME = re.compile("|".join(names.pattern for names in _NAME_RULES))
_BAND = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|[-–] ?\d+|or more|or less)")
MOST_BANDS = 20
#: Fewer rows than this count up by chance too often to call them ids.
LEAST_COUNTED_ROWS = 8
LEAST_SHUFFLED_ROWS = 30
#: Whole numbers that all have the same number of digits, and this many, are serials or clocks.
SERIAL_DIGITS = 10
#: A column names the rows well enough if this share of its first cells is distinct.
NEARLY_DISTINCT, NEARLY_ROWS = 0.8, 10_000
#: Text is prose if it has such a name, or mostly differs and has this many words a cell.
_PROSE_NAME = re.compile(r"(.* )?(text|body|content|document|sentence|abstract|message|review)s?")
LEAST_WORDS = 3
ALWAYS_WHOLE = 1e16  # floats this large, such as masses of stars, have no room for a fraction


def _words(name: str) -> str:
    return _BETWEEN_WORDS.sub(" ", name).lower().strip()


def has_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(_words(name)))


def kinds_of(table: Table, names: Sequence[str]) -> dict[str, str]:
    """`kind_of` each column. There may be very many, so a sample of rows settles most at once."""
    plain = [n for n in names if isinstance(d := table.dtypes[n], np.dtype) and d.kind in "iuf"]
    n_rows = JUDGED_ROWS if table.fetch else min(len(table), JUDGED_ROWS)
    rows = table.frame.iloc[: n_rows : max(1, min(len(table), n_rows) // SAMPLE_CELLS)]
    sample = np.sort(rows[plain].to_numpy(np.float64), axis=0)
    low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
    has_fraction = (sample > np.floor(sample)).any(axis=0)
    counts_no_rows = (sample[1:] == sample[:-1]).any(axis=0) | (high >= low + 2 * n_rows)
    is_no_serial = counts_no_rows & (low < 10 ** (SERIAL_DIGITS - 1))
    settled = {
        name
        for name, fraction, no_serial in zip(plain, has_fraction, is_no_serial, strict=True)
        if (fraction or no_serial) and not _TELLING_NAME.fullmatch(_words(name))
    }.difference(table.partitions)
    return {name: NUMBER if name in settled else kind_of(table, name) for name in names}


def kind_of(table: Table, name: str) -> str:
    """What a column holds, by its type, name and values: `NUMBER`, `TEXT`, `CODE` and so on."""
    if name in table.lists:
        return VECTORS
    if name in table.partitions:
        return PARTITION
    is_part = table.lists and name.rpartition("[")[0] in table.lists
    if name in table.uncomputed and not table.sample(name):
        return NUMBER
    if (table.origin is Origin.MATRIX or is_part) and table.holds_numbers(name):
        return NUMBER
    if isinstance(table.dtypes[name], pd.CategoricalDtype):
        return TEXT
    if (letter := table.type_letter(name)) in "Mm":
        return DATE
    if _KEY_NAME.fullmatch(_words(name)) and table.frame[name].notna().any():
        return CODE if table.mostly_numbers(name) else TEXT
    if letter in "iuf":
        values = table.leading(name).parse(name).values
        if not len(values := values[~np.isnan(values)]):
            return EMPTY
        return CODE if _is_code(name, values, letter == "f") else NUMBER
    kind = _kind_of_text(table if table.sample(name) else table.leading(name), name)
    return NUMBERS_AS_TEXT if kind == NUMBER and table.origin is Origin.PARQUET else kind


def _kind_of_text(table: Table, name: str) -> str:
    if not (sample := table.sample(name)):
        return EMPTY
    if 2 * sum(map(cells.is_date, sample)) >= len(sample):
        return DATE
    if {*sample} <= {"True", "False"}:
        return FLAG if {*_levels(table, name)} <= {"True", "False"} else TEXT
    numbers = list(filter(cells.is_number, sample))
    if 2 * len(numbers) < len(sample) or (len({*sample}) <= MOST_BANDS and _has_bands(table, name)):
        return TEXT
    if not all(re.fullmatch(r"[-+]?[0-9 ]+(\.0)?", cell) for cell in numbers):
        return NUMBER
    # One padded cell may be a slip; in a column of codes, all are equally long.
    padded = any(re.match("0[0-9]", cell) for cell in numbers) and len({*map(len, numbers)}) == 1
    if padded or min(map(len, numbers)) > 15 or has_id_name(name):
        return CODE
    values = cells.parse_numbers(table.leading(name).text(name), ".").values
    return CODE if _is_code(name, values[~np.isnan(values)], False) else NUMBER


def _levels(table: Table, name: str) -> list[str]:
    return cells.without_missing(table.text(name).unique()).drop_null().to_pylist()


def _has_bands(table: Table, name: str) -> bool:
    """Whether a few numbers recur with bands such as ``5+``, so that all are categories."""
    if len(levels := _levels(table, name)) > min(MOST_BANDS, len(table) / 2):
        return False
    others = [level for level in levels if not cells.is_number(level)]
    return bool(others) and all(map(_BAND.fullmatch, others))


def _is_code(name: str, values: Float64s, are_floats: bool) -> bool:
    """Whether these are whole numbers that only tell rows or groups apart."""
    if not len(values) or not (np.isfinite(values).all() and (values == values.round()).all()):
        return False
    words, low, high = _words(name), values.min(), values.max()
    if has_id_name(name) or _CODE_NAME.fullmatch(words):
        return True
    spelled = (f"{value:.0f}" for value in values[:: max(1, len(values) // SAMPLE_CELLS)])
    if _PERIOD_NAME.fullmatch(words) and all(map(_CODED_DATE.fullmatch, spelled)):
        return True
    if _EVENT_NAME.fullmatch(words) and SERIAL_DATES[0] <= low <= high <= SERIAL_DATES[1]:
        return True
    if len(values) < LEAST_COUNTED_ROWS or (are_floats and high >= ALWAYS_WHOLE):
        return False
    if _ENTITY_NAME.fullmatch(words) and pd.Index(values).is_unique:
        return True
    if low > 0 and len(f"{low:.0f}") == len(f"{high:.0f}") >= SERIAL_DIGITS:
        return True
    if not len(values) - 1 <= high - low < 2 * len(values):
        return False
    is_shuffled = len(values) >= LEAST_SHUFFLED_ROWS and pd.Index(values).is_unique
    return bool(is_shuffled or (np.diff(values) == 1).all())


def earlier_results(names: list[str]) -> list[str]:
    """What ``--out`` put right after ``cluster``. Elsewhere these names are the user's own."""
    after = names[names.index("cluster") + 1 :][:2] if "cluster" in names else []
    if after == ["confidence", "distance"]:
        return after
    return [name for name in after[:1] if name in ("confidence", "distance")]


def choose_ids(table: Table, kinds: dict[str, str], features: Collection[str]) -> list[str]:
    """A column that tells all rows apart. Failing that, row numbers and one that nearly does."""
    if table.ids:
        return [name for name in table.ids if name not in features]
    ranks = {TEXT: 0, CODE: 1, NUMBERS_AS_TEXT: 2, DATE: 3}

    def rank(name: str) -> tuple[bool, int, int, str]:
        """Short text makes better names than long text. The columns' order plays no part."""
        first = pc.utf8_length(table.leading(name).text(name, 100))
        return not has_id_name(name), ranks[kinds[name]], pc.sum(first).as_py() or 0, name

    nearly = []
    for name in sorted((n for n in kinds if kinds[n] in ranks and n not in features), key=rank):
        column = table.leading(name)
        start = column.text(name, NEARLY_ROWS)
        if len(start.unique()) == len(start) and _is_distinct(column, name):
            return [name]
        nearly += [name] * (pc.count_distinct(start).as_py() >= NEARLY_DISTINCT * len(start))
    return [ROW_NUMBER, nearly[0]] if nearly else []


def _is_distinct(table: Table, name: str) -> bool:
    """Ids often count up, which pandas sees among numbers without hashing them."""
    if table.holds_numbers(name):
        return bool(pd.Index(table.frame[name]).is_unique)
    text = table.text(name)
    are_digits = pc.all(pc.ascii_is_decimal(text)).as_py()
    if are_digits and pd.Index(text.cast("float64").to_numpy(False)).is_unique:
        return True
    return len(text.unique()) == len(text)


def default_features(table: Table, kinds: dict[str, str], ids: Collection[str]) -> list[str]:
    """The column of vectors, since what is stored beside an embedding describes it.

    Failing that, the text of ``--text``, or else the numbers.
    """
    lists = [name for name, parts in table.lists.items() if (parts or [name])[0] in kinds]
    if len(lists) > 1:
        problem = f"choose the --columns among the lists {listed(lists)}"
        raise TableError(problem, setting={"columns": lists[:1]})
    if lists:
        table.notes.append(f"The features are the lists in {lists[0]}, and no other numbers.")
        return [name for name in table.lists[lists[0]] or lists if name in kinds]
    if texts := [name for name, kind in kinds.items() if kind == WORDS]:
        return texts
    return [name for name, kind in kinds.items() if kind == NUMBER and name not in ids]


def mean_words(texts: Sequence[str]) -> float:
    return sum(len(text.split()) for text in texts) / max(len(texts), 1)


def find_prose(table: Table, names: Iterable[str]) -> str | None:
    """The column of prose among `names`, if there is one: of several, that with the most words."""
    ranks = {}
    for name in names:
        if table.type_letter(name) == "O" and name not in table.lists:
            sample, is_named = table.sample(name), bool(_PROSE_NAME.fullmatch(_words(name)))
            length = mean_words(sample)
            if (is_named and length) or (
                length >= LEAST_WORDS and 2 * len({*sample}) > len(sample)
            ):
                ranks[name] = is_named, length, name
    return max(ranks.values())[-1] if ranks else None


def describe(kinds: dict[str, str], names: Sequence[str]) -> str:
    return listed((f"{name} ({kinds[name]})" for name in names), most=40)
