"""The nearest-neighbour chain on a table of all pairs, with Lance and Williams' updates.

Rewriting a column after each merge would miss the cache at every entry. Instead a cluster's row is
brought up to date when it is next needed, by replaying the merges that it has missed. The table is
only read. Merged clusters, of which there are at most half as many as rows, keep rows in a pool.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.clusters import Link, Merges
from gpuclust.jit import helper, kernel

KEPT_LINKS = 8  # unmerged clusters further down the chain give their rows back
ENTRIES_PER_CALL = 20_000_000  # Ctrl-C is seen between calls


class _Rows(NamedTuple):
    pool: np.ndarray
    free: np.ndarray  #: a stack of the pool's unused rows
    slots: np.ndarray  #: each cluster's row of the pool, or -1
    seen: np.ndarray  #: how many merges that row reflects
    sizes: np.ndarray
    is_merged: np.ndarray
    sides: np.ndarray  #: the two sizes in each merge


def pool_bytes(m: int) -> int:
    return 8 * m * (m // 2 + KEPT_LINKS + 2)


def chain_merges(
    table: np.ndarray,
    sizes: np.ndarray,
    link: Link,
    report: Callable[[float], None],
    squaring: bool = False,
) -> Merges:
    """All merges for a square or condensed table of values, or of their roots if `squaring`."""
    m, is_square = len(sizes), table.ndim == 2
    flat = table.reshape(-1).view()
    flat.flags.writeable = False  # so that one compilation serves both kinds of array
    pool = np.empty((pool_bytes(m) // (8 * m), m))
    per_cluster = np.full(m, -1), np.zeros(m, int), sizes.copy(), np.zeros(m, bool)
    rows = _Rows(pool, np.arange(len(pool))[::-1].copy(), *per_cluster, np.empty((m, 2)))
    chain = np.empty(m, int), np.empty(m), np.zeros(m, bool)
    merges, state = Merges.empty(m - 1), np.array([0, 0, len(pool)])
    steps = ENTRIES_PER_CALL // m + 1
    while state[0] < m - 1:
        _follow(flat, is_square, squaring, int(link), rows, *chain, state, steps, merges)
        report(state[0] / (m - 1))
    return merges


@helper
def _updated(link: int, x: float, y: float, between: float, a: float, b: float, c: float) -> float:
    """From a cluster of size c to the union of two, of sizes a and b, at values x and y from it."""
    if link == Link.WARD:
        return ((a + c) * x + (b + c) * y - c * between) / (a + b + c)
    if link == Link.COMPLETE:
        return max(x, y)
    if link == Link.SINGLE:
        return min(x, y)
    return x * (a / (a + b)) + y * (b / (a + b))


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
    j = 0
    while bits[np.uint64(j)] != least:
        j += 1
    return j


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
    done, length, n_free = state[0], state[1], state[2]
    pool, free, slots, seen, sizes, is_merged, sides = rows
    for _ in range(steps):
        if done == len(merges.values):
            break
        if not length:  # one cluster grows for as long as it can, which keeps the pool small
            chain[0], links[0], on_chain[0], length = 0, np.inf, True, 1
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
            if length >= KEPT_LINKS and slots[old] >= 0 and not is_merged[old]:
                free[n_free], slots[old], n_free = slots[old], -1, n_free + 1
            continue
        length -= 2
        kept, gone, value = min(tip, chain[length]), max(tip, chain[length]), links[length + 1]
        row, other, a_size, b_size = pool[slots[kept]], pool[slots[gone]], sizes[kept], sizes[gone]
        for j in range(len(row)):
            row[j] = _updated(link, row[j], other[j], value, a_size, b_size, sizes[j])
        row[kept] = row[gone] = np.inf
        merges.kept[done], merges.gone[done], merges.values[done] = kept, gone, value
        sides[done, 0], sides[done, 1], sizes[kept] = a_size, b_size, a_size + b_size
        free[n_free], n_free, done = slots[gone], n_free + 1, done + 1
        seen[kept], is_merged[kept], on_chain[kept], on_chain[gone] = done, True, False, False
    state[0], state[1], state[2] = done, length, n_free
