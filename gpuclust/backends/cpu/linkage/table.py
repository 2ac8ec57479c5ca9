"""The value of every pair of clusters, in one pass over the pairs of their members.

Members are listed cluster by cluster. A block of whole clusters is broadcast against each later
tile of members, and a cluster's sums stay in registers until its last member has passed.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.backends.clusters import Clusters, Link, Members, Rule
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.threads import Chunks, parallel, round_up, scratch
from gpuclust.backends.cpu.tiles import PANEL, panel_norms, panel_offsets
from gpuclust.backends.records import Norm
from gpuclust.jit import helper, kernel

LANES = simd.WIDE // 8
BLOCK = 64  # members that meet a tile while it is in the cache


def cluster_table(
    clusters: Clusters, members: Members, rule: Rule, report: Callable[[float], None]
) -> np.ndarray:
    m, d = clusters.centres.shape
    if rule.link >= Link.AVERAGE:
        listed = np.empty(len(members.weights), np.int64)
        _list_members(clusters.first, members.following, listed)
        rows, weights, counts = members.points[listed], members.weights[listed], clusters.counts
    else:
        rows, weights, counts = clusters.centres, np.ones(m), np.ones(m, np.int32)
    n, ends = len(rows), np.cumsum(counts, dtype=np.int64)
    tiles = scratch(round_up(n, LANES) * d, np.float64)
    by_lane = tiles.reshape(-1, d, LANES).transpose(0, 2, 1)
    by_lane[: n // LANES] = rows[: n - n % LANES].reshape(-1, LANES, d)
    by_lane[-1, : n % LANES] = rows[n - n % LANES :]
    weights = np.concatenate([weights, np.zeros(LANES)])
    owners, table = np.repeat(np.arange(m), counts), np.zeros(m * (m - 1) // 2)
    caller = threading.get_ident()

    def worker(chunks: Chunks) -> None:
        panel = scratch((PANEL + 1) * LANES, np.float64)
        for start, stop in chunks:
            first, last = np.searchsorted(ends, (start, stop), "right")
            arrays = rows, tiles, weights, ends, owners, panel
            _tabulate(first, last, clusters.sizes, clusters.spreads, rule, *arrays, table)
            if threading.get_ident() == caller:
                report(1 - (1 - stop / n) ** 2)

    parallel(worker, n, n * (1 + d * (30 if rule.norm == Norm.MINKOWSKI else 1) / 8) / 2, BLOCK)
    return table


@kernel
def _list_members(first: Any, following: Any, listed: Any) -> None:
    count = 0
    for member in first:
        while member >= 0:
            listed[count], member = member, following[member]
            count += 1


@helper
def _table_row(table: Any, m: int, i: int) -> Any:
    """Entry j of the result is the pair (i, j), for j above i."""
    return simd.advance(simd.pointer(table), i * (2 * m - i - 3) // 2 - 1)


@kernel
def _tabulate(
    first: int,
    last: int,
    sizes: Any,
    spreads: Any,
    rule: Any,
    rows: Any,
    tiles: Any,
    all_weights: Any,
    all_ends: Any,
    all_owners: Any,
    buffer: Any,
    table: Any,
) -> None:
    """Rows `first` to `last` of the table."""
    (n, d), m, is_average = rows.shape, len(sizes), rule.link == Link.AVERAGE
    weights, ends = simd.pointer(all_weights), simd.pointer(all_ends)
    owners, panel = simd.pointer(all_owners), simd.pointer(buffer)
    sums, block = simd.advance(panel, PANEL * LANES), first
    while block < last:
        begin = ends[block - 1] if block else 0
        beyond = min(owners[min(begin + BLOCK, n) - 1] + 1, last)
        end = ends[beyond - 1]
        for column in range(ends[block] // LANES * LANES, n, LANES):
            tile, stop = simd.advance(simd.pointer(tiles), column * d), min(column + LANES, n)
            total = simd.fill(simd.load_wide(panel, 0), 0)
            for row in range(begin, end):
                if (row - begin) % PANEL == 0:
                    offsets = panel_offsets(row, end, d)
                    panel_norms(tile, simd.pointer(rows), offsets, d, rule.norm, rule.p, panel)
                found = simd.load_wide(panel, (row - begin) % PANEL * LANES)
                if is_average:
                    found = simd.sqrt(found) if rule.norm == Norm.SQUARED else found
                    total = simd.fma(found, weights[row], total)
                else:
                    total = simd.maximum(found, total)
                i = owners[row]
                if row + 1 < ends[i]:
                    continue
                simd.store(
                    sums, 0, total * simd.load_wide(weights, column) if is_average else total
                )
                total, out, at = simd.fill(total, 0), _table_row(table, m, i), max(column, row + 1)
                while at < stop:
                    j = owners[at]
                    value, until = out[j], min(ends[j], stop)
                    while at < until:
                        term = sums[at - column]
                        value, at = value + term if is_average else max(value, term), at + 1
                    out[j] = value
        block = beyond
    for i in range(first, last):
        out = _table_row(table, m, i)
        for j in range(i + 1, m):
            if is_average:
                out[j] /= sizes[i] * sizes[j]
            elif rule.link == Link.WARD:
                out[j] *= sizes[j] * (2 * sizes[i]) / (sizes[j] + sizes[i])
            elif rule.link == Link.MEAN_SQUARE:
                out[j] += spreads[j] + spreads[i]
