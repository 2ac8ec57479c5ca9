"""From chosen columns to a matrix: numbers as they are, dates as days, categories one-hot."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.rows.inputs import LARGEST
from gpuclust.tables.columns import DATE, EMPTY, NUMBER, PARTITION, TEXT, VECTORS
from gpuclust.tables.table import Table
from gpuclust.tables.vectors import vectors_in
from gpuclust.tables.wording import counted, listed

#: More categories than this are names or free text.
MOST_CATEGORIES = 200
#: Values widened to float64 at a time: they stay in the cache.
BLOCK_VALUES = 2**16


class Feature(NamedTuple):
    """A column of the table, and how it becomes columns of the matrix."""

    column: str
    kind: str = NUMBER
    categories: tuple[str, ...] = ()
    date_format: str | None = None

    @property
    def names(self) -> list[str]:
        return [f"{self.column}={category}" for category in self.categories] or [self.column]


def learn_feature(table: Table, name: str, kind: str) -> Feature:
    if kind == EMPTY:
        raise ValueError(f"--columns: {name!r} has no values")
    if kind == VECTORS:
        vectors_in(table, name)  # which raises, or the column would have been unpacked
    if kind == PARTITION:
        kind = NUMBER if table.holds_numbers(name) else TEXT
    if kind not in (DATE, TEXT):
        return Feature(name)
    if kind == DATE:
        table.notes.append(f"Turned {name} into a number of days.")
        return Feature(name, DATE, date_format=table.date_format(name))
    categories = table.text(name).drop_null().unique()
    if len(categories) > MOST_CATEGORIES:
        raise ValueError(
            f"--columns: {name!r} has {len(categories):,} different values, and categories may "
            f"have {MOST_CATEGORIES}; group them, or leave the column out"
        )
    table.notes.append(f"Turned {name} into {counted(len(categories), 'column')} of 0 and 1.")
    return Feature(name, TEXT, tuple(sorted(categories.to_pylist())))


def encode(table: Table, features: Sequence[Feature]) -> np.ndarray:
    """The matrix, with NaN for missing values. It may be a view of the table."""
    names = [feature.column for feature in features]
    dtypes = {table.dtypes[name] for name in names}
    if all(feature.kind == NUMBER for feature in features) and all(
        isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes
    ):
        matrix = table.frame[names].to_numpy(np.result_type(*dtypes))
        if matrix.dtype.kind == "f" and matrix.size:
            low, high = np.fmin.reduce(matrix, None), np.fmax.reduce(matrix, None)
            for name in names if max(-float(low), float(high)) > LARGEST else ():
                table.numbers(name)  # one of them raises, and names the cell
        return matrix
    matrix = np.empty((len(table), sum(len(feature.names) for feature in features)), order="F")
    for feature, start in zip(features, starts(features), strict=True):
        matrix[:, start : start + len(feature.names)] = _encode(table, feature)
    return matrix


def _encode(table: Table, feature: Feature) -> np.ndarray:
    name = feature.column
    if feature.kind == NUMBER:
        return table.numbers(name)[:, None]
    if feature.kind == DATE:
        return table.days(name, table.date_format(name, feature.date_format))[:, None]
    text = table.text(name)
    codes = pc.index_in(text, pa.array(feature.categories, text.type))
    if len(unknown := text.filter(codes.is_null()).drop_null().unique()):
        table.notes.append(
            f"The model has not seen these values of {name}, which count as none of its "
            f"categories: {listed(unknown[:12].to_pylist(), len(unknown))}."
        )
    ones = codes.fill_null(-1).to_numpy()[:, None] == np.arange(len(feature.categories))
    return np.where(text.is_null().to_numpy(zero_copy_only=False)[:, None], np.float32("nan"), ones)


def starts(features: Sequence[Feature]) -> np.ndarray:
    """Each feature's first column in the matrix."""
    return np.cumsum([0, *(len(feature.names) for feature in features)])[:-1]


def blocks(matrix: np.ndarray, least_rows: int = 1) -> Iterator[tuple[slice, np.ndarray]]:
    """Rows as row-major float64, so that sums over them do not depend on how they are stored."""
    step = max(least_rows, BLOCK_VALUES // max(1, matrix.shape[1]))
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        yield rows, np.ascontiguousarray(matrix[rows], np.float64)


def moments(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation. A constant column's is exactly zero."""
    origin, zero = matrix[0].astype(np.float64), np.zeros(matrix.shape[1])
    mean = sum(((block - origin).sum(axis=0) for _, block in blocks(matrix)), zero) / len(matrix)
    mean += origin
    squares = sum((np.square(block - mean).sum(axis=0) for _, block in blocks(matrix)), zero)
    return mean, np.sqrt(squares / len(matrix))
