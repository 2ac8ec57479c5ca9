"""The nearest-neighbour chain on a table of all pairs, with Lance and Williams' updates.

Rewriting a column after each merge would miss the cache at every entry. Instead a cluster's row is
brought up to date when it is next needed, by replaying the merges that it has missed. A given table
is only read: merged clusters, which are at most half as many as rows, keep their rows in a pool.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.clusters import Link, Merges
from gpuclust.hierarchy.merges import ENTRIES_PER_CALL, Report
from gpuclust.host.jit import helper, kernel

DONE, LENGTH, N_FREE = range(3)  #: the counts of merges, of links, and of unused rows
KEPT_LINKS = 8  # unmerged clusters further down the chain give their rows back
NO_TABLE = np.empty(0)


class Rows(NamedTuple):
    pool: np.ndarray
    free: np.ndarray  #: a stack of the pool's unused rows
    slots: np.ndarray  #: each cluster's row of the pool, or -1
    seen: np.ndarray  #: how many merges that row reflects
    sizes: np.ndarray
    is_merged: np.ndarray
    sides: np.ndarray  #: the two sides' `_weights` in each merge


class Chain:
    """The state of the algorithm between calls of its kernel."""

    def __init__(
        self, sizes: np.ndarray, link: int, pool: np.ndarray, is_full: bool = False
    ) -> None:
        """If `is_full`, the pool holds every cluster's row already."""
        m, self._link = len(sizes), int(link)
        slots, free = np.arange(m) if is_full else np.full(m, -1), np.arange(len(pool) - 1, -1, -1)
        per_cluster = slots, np.zeros(m, int), sizes.copy(), np.zeros(m, bool)
        self.rows = Rows(pool, free, *per_cluster, np.empty((m, 2)))
        self.merges = Merges.empty(m - 1)
        self.counts = np.array([0, 0, 0 if is_full else len(pool)])
        self._path = np.empty(m, int), np.empty(m), np.zeros(m, bool)

    @property
    def ends(self) -> np.ndarray:
        """The last two clusters on the chain, whose rows are needed to go on."""
        return self._path[0][max(self.counts[LENGTH] - 2, 0) : self.counts[LENGTH]]

    def finish(self, table: np.ndarray, squaring: bool, progress: Report) -> Merges:
        count = len(self.merges.values)
        while self.counts[DONE] < count:
            self.advance(table, squaring)
            progress("merging", int(self.counts[DONE]), count)
        return self.merges

    def advance(self, table: np.ndarray = NO_TABLE, squaring: bool = False) -> None:
        """Go on for a while. Without a table, stop where a row is missing from the pool."""
        flat = table.reshape(-1).view()
        flat.flags.writeable = False  # so that one compilation serves both kinds of array
        steps = ENTRIES_PER_CALL // len(self.rows.sizes) + 1
        state = self.rows, *self._path, self.counts
        _follow(flat, table.ndim == 2, squaring, self._link, *state, steps, self.merges)


def pooled_rows(m: int) -> int:
    return m // 2 + KEPT_LINKS + 2


def chain_merges(
    table: np.ndarray, sizes: np.ndarray, link: int, progress: Report, squaring: bool = False
) -> Merges:
    """All merges for a square or condensed table of values, or of their roots if `squaring`."""
    pool = np.empty((pooled_rows(len(sizes)), len(sizes)))
    return Chain(sizes, link, pool).finish(table, squaring, progress)


def merges_in_place(table: np.ndarray, link: int, progress: Report) -> Merges:
    """All merges for a square float64 table of rows' values, which is overwritten."""
    table.reshape(-1)[:: len(table) + 1] = np.inf
    return Chain(np.ones(len(table)), link, table, is_full=True).finish(NO_TABLE, False, progress)


@helper
def _weights(link: int, a: float, b: float) -> tuple[float, float]:
    """Two sizes as `_updated` takes them."""
    return (a, b) if link == Link.WARD else (a / (a + b), b / (a + b))


@helper
def _updated(link: int, x: float, y: float, between: float, a: float, b: float, c: float) -> float:
    """From a cluster of size c to the union of two, of weights a and b, at x and y from it."""
    if link == Link.WARD:
        return ((a + c) * x + (b + c) * y - c * between) / (a + b + c)
    if link == Link.COMPLETE:
        return max(x, y)
    return x * a + y * b


@helper
def _load(table: Any, is_square: bool, squaring: bool, i: int, row: Any) -> None:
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
def _nearest(row: Any) -> int:
    """The first least entry. Doubles that are not negative order as their bits, which vectorise."""
    bits, least = row.view(np.int64), 2**63 - 1
    for j in range(len(row)):
        least = min(least, bits[j])
    first = len(row)
    for j in range(len(row)):
        first = min(first, j if bits[j] == least else len(row))
    return first


@kernel
def _follow(
    table: Any,
    is_square: bool,
    squaring: bool,
    link: int,
    rows: Any,
    chain: Any,
    links: Any,
    on_chain: Any,
    state: Any,
    steps: int,
    merges: Any,
) -> None:
    """Extend the chain while its links get shorter; where they do not, merge its last two.

    A step back onto the chain can seem shorter only by rounding, so it counts as a tie.
    """
    done, length, n_free = state[DONE], state[LENGTH], state[N_FREE]
    pool, free, slots, seen, sizes, is_merged, sides = rows
    for _ in range(steps):
        if done == len(merges.values):
            break
        if not length:  # one cluster grows for as long as it can, which keeps the pool small
            chain[0], links[0], on_chain[0], length = 0, np.inf, True, 1
        if not len(table) and min(slots[chain[max(length - 2, 0)]], slots[chain[length - 1]]) < 0:
            break
        for at in range(max(length - 2, 0), length):
            cluster = chain[at]
            if slots[cluster] < 0:
                n_free -= 1
                slots[cluster], seen[cluster] = free[n_free], 0
                _load(table, is_square, squaring, cluster, pool[slots[cluster]])
            row, size = pool[slots[cluster]], sizes[cluster]
            for t in range(seen[cluster], done):
                a, b, between = (
                    np.uint64(merges.kept[t]),
                    np.uint64(merges.gone[t]),
                    merges.values[t],
                )
                row[a] = _updated(link, row[a], row[b], between, sides[t, 0], sides[t, 1], size)
                row[b] = np.inf
            seen[cluster] = done
        tip = chain[length - 1]
        row = pool[slots[tip]]
        partner = _nearest(row)
        if row[partner] < links[length - 1] and not on_chain[partner]:
            chain[length], links[length], on_chain[partner] = partner, row[partner], True
            length += 1
            old = chain[max(length - KEPT_LINKS, 0)]
            if len(table) and length >= KEPT_LINKS and slots[old] >= 0 and not is_merged[old]:
                free[n_free], slots[old], n_free = slots[old], -1, n_free + 1
            continue
        length -= 2
        kept, gone, value = min(tip, chain[length]), max(tip, chain[length]), links[length + 1]
        row, other = pool[slots[kept]], pool[slots[gone]]
        stays, moves = _weights(link, sizes[kept], sizes[gone])
        for j in range(len(row)):
            row[j] = _updated(link, row[j], other[j], value, stays, moves, sizes[j])
        row[kept] = row[gone] = np.inf
        merges.kept[done], merges.gone[done], merges.values[done] = kept, gone, value
        sides[done, 0], sides[done, 1], sizes[kept] = stays, moves, sizes[kept] + sizes[gone]
        free[n_free], slots[gone], n_free, done = slots[gone], -1, n_free + 1, done + 1
        seen[kept], is_merged[kept], on_chain[kept], on_chain[gone] = done, True, False, False
    state[DONE], state[LENGTH], state[N_FREE] = done, length, n_free
