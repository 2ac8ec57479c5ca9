"""The least entries in each row of a table of distances."""

import math
from collections.abc import Callable

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import Neighbors
from gpuclust.backends.records import FLOAT64, Array, Points

BLOCK_CELLS = 2**21


def table_neighbors(
    backend: Backend, table: Points, k: int, skip_self: bool, labels: Array | None = None
) -> Neighbors:
    """Each row's `k` nearest columns. With `labels`, a row skips those that share its label."""
    shape = table.data.shape
    return blockwise_neighbors(
        backend, lambda rows: table[rows].data, shape, table.dtype, k, skip_self, labels
    )


def blockwise_neighbors(
    backend: Backend,
    block_of: Callable[[slice], Array],
    shape: tuple[int, int],
    dtype: np.dtype,
    k: int,
    skip_self: bool,
    labels: Array | None = None,
) -> Neighbors:
    """The same for a table that is made a block of rows at a time."""
    xp, (m, n) = backend.xp, shape
    found = Neighbors(xp.empty((m, k), dtype), xp.empty((m, k), np.int32))
    step = max(1, BLOCK_CELLS // n)
    for start in range(0, m, step):
        rows = slice(start, min(start + step, m))
        block = backend.read(Points(block_of(rows), FLOAT64))
        if labels is not None:
            block[labels[rows, None] == labels[None, :]] = math.inf
        elif skip_self:
            block[xp.arange(len(block)), xp.arange(rows.start, rows.stop)] = math.inf
        found.indices[rows] = columns = _least_columns(backend, block, k)
        least = xp.take_along_axis(block, columns, axis=1) + 0.0  # no negative zero
        found.distances[rows] = backend.read(Points(least, dtype))
    return found


def _least_columns(backend: Backend, block: Array, k: int) -> Array:
    """The first `k` of each row's stable order, from sorting few more than that.

    The k-th least of the minima of disjoint groups of columns is at least the k-th least entry.
    """
    xp, (m, n) = backend.xp, block.shape
    groups = max(4 * k, 64)
    if n < 4 * groups:
        return xp.argsort(block, axis=1, kind="stable")[:, :k]
    minima = xp.min(block[:, : n // groups * groups].reshape(m, -1, groups), axis=1)
    cells = xp.flatnonzero(block <= xp.sort(minima, axis=1)[:, k - 1 : k])
    firsts = xp.searchsorted(cells, xp.arange(m) * n)
    cells = cells[xp.argsort(block.reshape(-1)[cells] + 0.0, kind="stable")]
    cells = cells[xp.argsort(cells // n, kind="stable")]
    return cells[firsts[:, None] + xp.arange(k)[None, :]] % n
