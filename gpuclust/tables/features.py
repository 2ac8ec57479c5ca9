"""From chosen columns to a matrix: numbers as they are, dates as days, categories one-hot."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.host.types import Float64s, Indices, Integers, Mask, Numbers
from gpuclust.rows.inputs import LARGEST
from gpuclust.tables import cells
from gpuclust.tables.columns import (
    DATE,
    EMPTY,
    FLAG,
    LEVELS,
    NUMBER,
    PARTITION,
    TEXT,
    VECTORS,
    WORDS,
)
from gpuclust.tables.problems import TableError, each
from gpuclust.tables.table import Table, as_text
from gpuclust.tables.vectors import vectors_in
from gpuclust.tables.wording import listed

#: A column with more categories than this stays sparse.
MOST_DENSE_CATEGORIES = 200
#: With this many different values a row, it holds names or prose.
ALL_DISTINCT = 0.95
#: The category of blank cells, where they are one.
BLANK = "(missing)"
#: Values widened to float64 at a time: they stay in the cache.
BLOCK_VALUES = 2**16


class Feature(NamedTuple):
    """A column of the table, and how it becomes columns of the matrix."""

    column: str
    kind: str = NUMBER
    categories: tuple[str, ...] = ()  #: or the vocabulary of a text
    date_format: str | None = None
    idf: Float64s | None = None  #: the weight of each word
    factor: float = 1.0  #: what scales a sparse feature

    @property
    def is_sparse(self) -> bool:
        return self.kind in (WORDS, LEVELS)

    @property
    def names(self) -> list[str]:
        """Those of its columns among the values. A sparse feature has none there."""
        if self.is_sparse:
            return []
        return [f"{self.column}={category}" for category in self.categories] or [self.column]


def learn_feature(table: Table, name: str, kind: str, keeps_blanks: bool) -> Feature:
    """With `keeps_blanks`, the blank cells of a category are a category of their own."""
    if kind == WORDS:
        return Feature(name, WORDS)
    if kind == EMPTY:
        raise TableError(f"column {name!r} has no values", adding={"exclude": [name]})
    if kind == VECTORS:
        vectors_in(table, name)  # which raises, or the column would have been unpacked
    if kind == DATE:
        table.notes.append(f"Turned {name} into a number of days.")
        return Feature(name, DATE, date_format=table.date_format(name))
    if kind == FLAG and not (keeps_blanks and table.text(name).null_count):
        return Feature(name, FLAG)
    if kind not in (TEXT, FLAG, PARTITION):
        return Feature(name)
    text = _levels(table.text(name))
    categories = (text.fill_null(BLANK) if keeps_blanks else text.drop_null()).unique()
    if not len(categories):
        raise TableError(f"column {name!r} has no values", adding={"exclude": [name]})
    is_many = len(categories) > MOST_DENSE_CATEGORIES
    if is_many and len(categories) > ALL_DISTINCT * len(text):
        raise TableError(
            f"nearly every row has its own value of {name!r}, so as categories they say nothing; "
            "if it is prose, pass it to --text, and otherwise leave it out",
            adding={"exclude": [name]},
        )
    table.notes.append(f"Took {name} as {len(categories):,} categories.")
    return Feature(name, LEVELS if is_many else TEXT, tuple(sorted(categories.to_pylist())))


def _levels(text: pa.Array) -> pa.Array:
    """Each category in one spelling."""
    return cells.without_point_zero(cells.one_spelling_of_truth(text))


def encode(table: Table, features: Sequence[Feature]) -> Numbers:
    """The dense features' matrix, with NaN for missing values. It may be a view of the table."""
    if not (features := [feature for feature in features if not feature.is_sparse]):
        return np.empty((len(table), 0), np.float32)
    is_plain = np.array([_is_plain(table, feature) for feature in features], bool)
    names = [feature.column for feature in itertools.compress(features, is_plain)]
    if is_plain.all():
        return _plain_matrix(table, names)
    matrix = np.empty((len(table), sum(len(feature.names) for feature in features)), order="F")
    places = starts(features)

    def write(j: int) -> None:
        matrix[:, places[j] : places[j] + len(features[j].names)] = _encode(table, features[j])

    each(write, np.flatnonzero(~is_plain).tolist())
    if names:
        matrix[:, places[is_plain]] = _plain_matrix(table, names)
    return matrix


def _is_plain(table: Table, feature: Feature) -> bool:
    dtype = table.dtypes[feature.column]
    return feature.kind in (NUMBER, FLAG) and isinstance(dtype, np.dtype) and dtype.kind in "iufb"


def _plain_matrix(table: Table, names: list[str]) -> Numbers:
    """Columns of NumPy numbers, all at once and in the type that streaming would give them."""
    dtypes = {table.dtypes[name] for name in names}
    common = np.result_type(*(np.uint8 if dtype.kind == "b" else dtype for dtype in dtypes))
    matrix = table.without_codes(table.frame[names].to_numpy(common))
    if matrix.dtype.kind == "f" and matrix.size:
        low, high = np.fmin.reduce(matrix, None), np.fmax.reduce(matrix, None)
        if max(-float(low), float(high)) > LARGEST:
            each(table.numbers, names)  # which names the cells
    return matrix


def _encode(table: Table, feature: Feature) -> Numbers:
    name = feature.column
    if feature.kind == DATE:
        return table.days(name, table.date_format(name, feature.date_format))[:, None]
    if feature.kind == NUMBER or (feature.kind == FLAG and table.holds_numbers(name)):
        return table.numbers(name)[:, None]
    if feature.kind == FLAG:
        text = cells.without_missing(_levels(table.text(name)))
        codes = pc.index_in(text, pa.array(["False", "True", *"01"]))
        odd = np.flatnonzero(pc.and_(codes.is_null(), text.is_valid()))
        table.refuse(name, odd, "is neither true nor false")
        return codes.to_numpy(False)[:, None] % 2
    ones = level_codes(table, feature)[:, None] == np.arange(len(feature.categories))
    return np.where(blanks(table, feature)[:, None], np.float32("nan"), ones)


def blanks(table: Table, feature: Feature) -> Mask:
    """Whether each row lacks a category."""
    return np.asarray(table.text(feature.column).is_null()) & (BLANK not in feature.categories)


def level_codes(table: Table, feature: Feature) -> Integers:
    """Each row's place among the feature's categories, or -1 if it has none of them."""
    text = _levels(table.text(name := feature.column))
    text = text.fill_null(BLANK) if BLANK in feature.categories else text
    known = pa.array(feature.categories, text.type)
    codes = pc.index_in(text, _levels(known))
    if len(_levels(known).unique()) < len(known):  # a model that tells spellings apart
        codes = pc.coalesce(pc.index_in(as_text(table.frame[name]), known), codes)
    if len(unknown := text.filter(codes.is_null()).drop_null().unique()):
        table.notes.append(
            f"The model has not seen these values of {name}, which count as none of its "
            f"categories: {listed(unknown[:12].to_pylist(), len(unknown))}."
        )
    return codes.fill_null(-1).to_numpy()


def starts(features: Sequence[Feature]) -> Indices:
    """Each feature's first column in the matrix."""
    return np.cumsum([0, *(len(feature.names) for feature in features)])[:-1]


def blocks(matrix: Numbers, least_rows: int = 1) -> Iterator[tuple[slice, Float64s]]:
    """Rows as row-major float64, so that sums over them do not depend on how they are stored."""
    step = max(least_rows, BLOCK_VALUES // max(1, matrix.shape[1]))
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        yield rows, np.ascontiguousarray(matrix[rows], np.float64)


def moments(matrix: Numbers, weights: Float64s | None = None) -> tuple[Float64s, Float64s]:
    """Each column's mean and standard deviation. A constant column's is exactly zero."""

    def average(terms: Callable[[Float64s], Float64s]) -> Float64s:
        total = np.zeros(matrix.shape[1])
        for rows, block in blocks(matrix):
            weighted = terms(block) if weights is None else terms(block) * weights[rows, None]
            total += weighted.sum(axis=0)
        return total / (len(matrix) if weights is None else weights.sum())

    origin = matrix[0].astype(np.float64)
    mean = average(lambda block: block - origin) + origin
    return mean, np.sqrt(average(lambda block: np.square(block - mean)))


def quantiles(matrix: Numbers, shares: list[float], weights: Float64s | None) -> Float64s:
    """A row for each share, with each column's quantile of its values that are not NaN."""
    values = matrix.astype(np.float64)
    if weights is None:
        return np.nanquantile(values, shares, 0)
    by_cell = np.broadcast_to(weights[:, None], values.shape)
    return np.nanquantile(values, shares, 0, method="inverted_cdf", weights=by_cell)
