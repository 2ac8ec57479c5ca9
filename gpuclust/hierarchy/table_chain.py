"""The nearest-neighbour chain on a table of all pairs, with Lance and Williams' updates.

Rewriting a column after each merge would miss the cache at every entry. Instead a cluster's row is
brought up to date when it is next needed, by replaying the merges that it has missed. A given table
is only read: merged clusters, which are at most half as many as rows, keep their rows in a pool.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.families.linkage import Link
from gpuclust.graphs.merges import Merges
from gpuclust.hierarchy.chain import LENGTH, N_MERGES, Chain, extend, merge_last_two
from gpuclust.host.jit import helper, kernel
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s, Floats, Indices, Mask

ENTRIES_PER_CALL = 20_000_000  # Ctrl-C is seen between calls
KEPT_LINKS = 8  # unmerged clusters further down the chain give their rows back
NO_TABLE = np.empty(0)


class Pool(NamedTuple):
    """The rows of the table that are in use, and what it takes to update them."""

    rows: Float64s
    free: Indices  #: a stack of the unused rows
    slots: Indices  #: each cluster's row, or -1
    seen: Indices  #: how many merges that row reflects
    sizes: Float64s
    is_merged: Mask
    sides: Float64s  #: the two sides' `_weights` in each merge


class TableChain:
    """The state of the algorithm between calls of its kernel."""

    def __init__(self, sizes: Float64s, link: int, n_pooled: int) -> None:
        """The pool has room for the rows of `n_pooled` clusters."""
        m, self._link = len(sizes), int(link)
        rows, free = np.empty((n_pooled, m)), np.arange(n_pooled - 1, -1, -1)
        per_cluster = np.full(m, -1), np.zeros(m, int), sizes.copy(), np.zeros(m, bool)
        self.pool = Pool(rows, free, *per_cluster, np.empty((m, 2)))
        self.chain, self.n_free = Chain.empty(m, m - 1), n_pooled

    @property
    def n_merges(self) -> int:
        return int(self.chain.counts[N_MERGES])

    @property
    def ends(self) -> Indices:
        """The last two clusters on the chain, whose rows are needed to go on."""
        return self.chain.clusters[: self.chain.counts[LENGTH]][-2:]

    def advance(self, table: Floats = NO_TABLE, squaring: bool = False) -> None:
        """Go on for a while. Without a table, stop where a row is missing from the pool."""
        flat = table.reshape(-1).view()
        flat.flags.writeable = False  # so that one compilation serves both kinds of array
        given = flat, table.ndim == 2, squaring
        self.n_free = _follow(self.chain, self.pool, self.n_free, self._link, *given)
        report("merging", self.n_merges, len(self.chain.merges.values))


def pooled_rows(m: int) -> int:
    return m // 2 + KEPT_LINKS + 2


def table_chain_merges(table: Floats, sizes: Float64s, link: int, squaring: bool = False) -> Merges:
    """Return all merges for a square or condensed table of values, or of roots if `squaring`."""
    state = TableChain(sizes, link, pooled_rows(len(sizes)))
    while state.n_merges < len(sizes) - 1:
        state.advance(table, squaring)
    return state.chain.merges


@helper
def _weights(link: int, a: float, b: float) -> tuple[float, float]:
    """Return two sizes as `_updated` takes them."""
    return (a, b) if link == Link.WARD else (a / (a + b), b / (a + b))


@helper
def _updated(link: int, x: float, y: float, between: float, a: float, b: float, c: float) -> float:
    """Return the value to a merger of weights a and b, from a cluster of size c at x and y."""
    if link == Link.WARD:
        return ((a + c) * x + (b + c) * y - c * between) / (a + b + c)
    if link == Link.COMPLETE:
        return max(x, y)
    return x * a + y * b


@helper
def _load(table: Floats, is_square: bool, squaring: bool, i: int, row: Float64s) -> None:
    m = len(row)
    if is_square:
        for j in range(m):
            row[j] = table[np.uint64(i * m + j)]
    else:
        at = i - 1
        for j in range(i):
            row[j] = table[np.uint64(at)]
            at += m - j - 2
        for j in range(i + 1, m):
            row[np.uint64(j)] = table[np.uint64(at + j - i)]
    row[i] = np.inf
    for j in range(m if squaring else 0):
        row[j] *= row[j]


@helper
def _nearest(row: Float64s) -> int:
    """Return the first least entry.

    Doubles that are not negative order as their bits, which vectorise. Against ``argmin`` that
    saves a sixth of the linkage of 2,000 rows.
    """
    bits, least = row.view(np.int64), 2**63 - 1
    for j in range(len(row)):
        least = min(least, bits[j])
    first = len(row)
    for j in range(len(row)):
        first = min(first, j if bits[j] == least else len(row))
    return first


@kernel
def _follow(
    chain: Chain, pool: Pool, n_free: int, link: int, table: Floats, is_square: bool, squaring: bool
) -> int:
    """Take some steps, and return how many of the pool's rows are then unused."""
    (rows, free, slots, seen, sizes, is_merged, sides), merges = pool, chain.merges
    for _ in range(ENTRIES_PER_CALL // len(sizes) + 1):
        if chain.counts[N_MERGES] == len(merges.values):
            break
        if not chain.counts[LENGTH]:  # one cluster grows while it can, which keeps the pool small
            extend(chain, np.int64(0), np.inf)
        done, length = chain.counts[N_MERGES], chain.counts[LENGTH]
        before, tip = chain.clusters[max(length - 2, 0)], chain.clusters[length - 1]
        if not len(table) and min(slots[before], slots[tip]) < 0:
            break
        for cluster in (before, tip):
            if slots[cluster] < 0:
                n_free -= 1
                slots[cluster], seen[cluster] = free[n_free], 0
                _load(table, is_square, squaring, cluster, rows[slots[cluster]])
            row, size = rows[slots[cluster]], sizes[cluster]
            for t in range(seen[cluster], done):
                a, b, value = np.uint64(merges.kept[t]), np.uint64(merges.gone[t]), merges.values[t]
                row[a] = _updated(link, row[a], row[b], value, sides[t, 0], sides[t, 1], size)
                row[b] = np.inf
            seen[cluster] = done
        partner = _nearest(rows[slots[tip]])
        if extend(chain, partner, rows[slots[tip], partner]):
            old = chain.clusters[max(length + 1 - KEPT_LINKS, 0)]
            if len(table) and length + 1 >= KEPT_LINKS and slots[old] >= 0 and not is_merged[old]:
                free[n_free], slots[old], n_free = slots[old], -1, n_free + 1
            continue
        kept, gone = merge_last_two(chain)
        row, other, value = rows[slots[kept]], rows[slots[gone]], merges.values[done]
        stays, moves = _weights(link, sizes[kept], sizes[gone])
        for j in range(len(row)):
            row[j] = _updated(link, row[j], other[j], value, stays, moves, sizes[j])
        row[kept] = row[gone] = np.inf
        sides[done, 0], sides[done, 1], sizes[kept] = stays, moves, sizes[kept] + sizes[gone]
        free[n_free], slots[gone], n_free = slots[gone], -1, n_free + 1
        seen[kept], is_merged[kept] = done + 1, True
    return n_free
