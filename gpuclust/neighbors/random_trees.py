"""Random trees, whose leaves hold rows that are likely to be neighbours.

A cell draws up to sixteen of its rows as pivots, and each row goes to the nearest. That reads the
rows a quarter as often as halving the cell would.
"""

from types import ModuleType

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.nndescent import PIVOTS, ROW, Groups, descent_kernels
from gpuclust.backends.quantised import Quantised
from gpuclust.host.types import Int32s, Int64s
from gpuclust.rows.random import row_uniforms

SHARE = 3  # children average this share of the limit, so that few must be split again


def random_leaves(
    backend: Backend, coded: Quantised, rows: Int32s, least: int, limit: int, seed: int
) -> Groups:
    """Return the leaves of one tree over `rows`.

    Each has more than `least` rows, and few have more than `limit`, which is several times that.
    """
    xp, n = backend.xp, len(rows)
    starts, cells = xp.zeros(1, np.int64), xp.zeros(n, np.int64)
    # Around a hub, one pivot may win almost every row. So the depth is that of a split in four.
    for depth in range((n // limit).bit_length() // 2 + 2):
        sizes = _sizes(xp, starts, n)
        large = xp.flatnonzero(sizes > limit)
        if not len(large):
            break
        split = Groups(rows, starts[large], sizes[large], sizes[large])
        pivots = _pivots(xp, split, limit, seed << 8 | depth)
        cells *= PIVOTS
        cells += descent_kernels(backend).nearest_pivots(coded, split, pivots)
        keys = xp.sort(cells << 31 | rows)
        rows, is_first = (keys & ROW).astype(np.int32), xp.ones(n, bool)
        keys >>= 31
        is_first[1:] = keys[1:] != keys[:-1]
        starts, cells = xp.flatnonzero(is_first), xp.cumsum(is_first)
    starts = starts[_sizes(xp, starts, n) > least]  # a smaller cell joins the one before it
    starts[0] = 0
    starts = _cut(xp, starts, _sizes(xp, starts, n), limit)
    sizes = _sizes(xp, starts, n)
    return Groups(rows, starts, sizes, sizes)


def _sizes(xp: ModuleType, starts: Int64s, n: int) -> Int64s:
    return xp.concatenate([starts[1:], xp.full(1, n, np.int64)]) - starts


def _pivots(xp: ModuleType, cells: Groups, limit: int, seed: int) -> Int32s:
    """Draw each cell's pivots. If it needs fewer than `PIVOTS`, the first repeats."""
    draws = row_uniforms(xp, seed, 0, len(cells.sizes) * PIVOTS).reshape(-1, PIVOTS)
    sizes = cells.sizes[:, None]
    draws = xp.where(xp.arange(PIVOTS)[None, :] < SHARE * sizes // limit, draws, draws[:, :1])
    return cells.members[cells.starts[:, None] + xp.floor(draws * sizes).astype(np.int64)]


def _cut(xp: ModuleType, starts: Int64s, sizes: Int64s, limit: int) -> Int64s:
    """Return the starts after cutting cells that no pivots could split into equal pieces."""
    counts = xp.maximum(sizes // limit, 1)
    ends = xp.cumsum(counts)
    pieces = xp.arange(int(ends[-1]))
    cells = xp.searchsorted(ends, pieces, side="right")
    return starts[cells] + sizes[cells] * (pieces - (ends - counts)[cells]) // counts[cells]
