"""The least entries in each row of a table of distances."""

import math
from collections.abc import Callable
from types import ModuleType

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import Neighbors
from gpuclust.backends.records import FLOAT64, Points
from gpuclust.host import progress
from gpuclust.host.types import Float64s, FloatType, Indices, Numbers

BLOCK_CELLS = 2**19  # of a block, which stays in the cache for its few passes
LEAST_ROWS = 64  # in a block, so that long rows are cut and their columns are read once for many
GROUPS = 64, 1024  # the least that fill NumPy's inner loop, and the most that are cheap to sort


def table_neighbors(backend: Backend, table: Points, k: int, skip_self: bool) -> Neighbors:
    """Return each row's `k` nearest columns."""

    def block_of(rows: slice, columns: slice) -> Numbers:
        return table.data[rows, columns]

    return blockwise_neighbors(backend, block_of, table.data.shape, table.dtype, k, skip_self)


def blockwise_neighbors(
    backend: Backend,
    block_of: Callable[[slice, slice], Numbers],
    shape: tuple[int, int],
    dtype: FloatType,
    k: int,
    skip_self: bool,
) -> Neighbors:
    """Return each row's `k` nearest columns in a table that `block_of` makes a block at a time."""
    xp, (m, n), count = backend.xp, shape, k + skip_self
    found = Neighbors(xp.empty((m, k), dtype), xp.empty((m, k), np.int32))
    if not k:
        return found
    width = min(n, max(BLOCK_CELLS // min(m, LEAST_ROWS), 64 * count))
    step = max(1, BLOCK_CELLS // width)
    for start in progress.steps(range(0, m, step), "searching", inner=True):
        rows, parts = slice(start, min(start + step, m)), []
        for first in range(0, n, width):
            block = block_of(rows, slice(first, first + width))
            block = block if block.dtype == FLOAT64 else backend.read(Points(block, FLOAT64))
            values, columns = _least(xp, block, count)
            parts.append((values, columns + first))
        values, columns = (xp.concatenate(each, axis=1) for each in zip(*parts, strict=True))
        if len(parts) > 1:
            values, places = _least(xp, values, count)
            columns = xp.take_along_axis(columns, places, axis=1)
        if skip_self:  # drop the row itself, or the last if it is not there
            dropped = columns == xp.arange(rows.start, rows.stop)[:, None]
            dropped[:, -1] |= ~xp.any(dropped, axis=1)
            values, columns = (each[~dropped].reshape(-1, k) for each in (values, columns))
        found.distances[rows], found.indices[rows] = backend.read(Points(values, dtype)), columns
    return found


def _least(xp: ModuleType, block: Numbers, k: int) -> tuple[Float64s, Indices]:
    """Return each row's `k` least values and their columns. Ties go to the lower column.

    The k-th least of the minima of disjoint groups of columns is at least the k-th least entry,
    so only the entries up to that are sorted.
    """
    m, n = block.shape
    groups = max(2 * k, GROUPS[0], min(n // 16, GROUPS[1]))
    if n < 2 * groups:
        return _sorted_start(xp, xp.ascontiguousarray(block + 0.0), k)
    minima = xp.min(block[:, : n // groups * groups].reshape(m, -1, groups), axis=1)
    low = block <= xp.sort(minima, axis=1)[:, k - 1 : k]
    cells, origins = xp.flatnonzero(low), xp.arange(m + 1) * n
    starts = xp.searchsorted(cells, origins)
    counts = xp.diff(starts)[:, None]
    values = xp.full((m, int(counts.max())), math.inf)
    values[xp.arange(values.shape[1]) < counts] = block[low] + 0.0
    values, places = _sorted_start(xp, values, k)
    return values, cells[places + starts[:-1, None]] - origins[:-1, None]


def _sorted_start(xp: ModuleType, values: Float64s, k: int) -> tuple[Float64s, Indices]:
    """Do as `_least`, by sorting whole rows."""
    order = xp.argsort(values, axis=1, kind="stable")[:, :k]
    return xp.take_along_axis(values, order, axis=1), order
