"""Rows of the table of all pairs of clusters, from the pairs of their members.

Members are listed cluster by cluster, and stored in tiles. A block of whole clusters is broadcast
against each tile, and a cluster's sums stay in registers until its last member has passed.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.cpu.tiles import PANEL, lengths, panel_norms, panel_offsets
from gpuclust.backends.families.linkage import ARCS, Clusters, Link, Members, Rule
from gpuclust.backends.records import Norm
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, round_up, scratch
from gpuclust.host.types import Float64s, Indices, Int32s

LANES = simd.WIDE // 8
BLOCK = 64  # members that meet a tile while it is in the cache


class _Side(NamedTuple):
    """The members of the clusters along one side of the table, cluster by cluster."""

    points: Float64s  #: in rows down the table, and in tiles across it
    weights: Float64s
    ends: Indices  #: where each cluster's members end
    owners: Indices  #: each member's cluster


class TiledTable:
    def __init__(self, clusters: Clusters, members: Members, rule: Rule) -> None:
        m, d = clusters.centres.shape
        if rule.link < Link.AVERAGE:  # each cluster's centre stands for its members
            rows, following = np.arange(m, dtype=np.int32), np.full(m, -1, np.int32)
            clusters = clusters._replace(first=rows, counts=np.ones(m, np.int32))
            members = Members(clusters.centres, np.ones(m), following)
        self._clusters, self._members, self._rule = clusters, members, rule
        listed, ends, owners = self._list(np.arange(m))
        tiles = scratch(round_up(len(listed), LANES) * d, np.float64)
        for lane in range(LANES):
            some = listed[lane::LANES]
            tiles.reshape(-1, d, LANES)[: len(some), :, lane] = members.points[some]
        weights = np.concatenate([members.weights[listed], np.zeros(LANES)])
        self._across = _Side(tiles, weights, ends, owners)

    def _list(self, chosen: Indices) -> tuple[Indices, Indices, Indices]:
        """Return the members of some clusters, and their `_Side.ends` and `_Side.owners`."""
        counts = self._clusters.counts[chosen]
        ends = np.cumsum(counts, dtype=np.int64)
        listed = np.empty(ends[-1], np.int64)
        _list_members(self._clusters.first[chosen], self._members.following, listed)
        return listed, ends, np.repeat(np.arange(len(chosen)), counts)

    def rows(self, listed: Indices, first_column: int = 0) -> Float64s:
        (m, d), across = self._clusters.centres.shape, self._across
        out = np.zeros((len(listed), m - first_column))
        chosen, ends, owners = self._list(listed)
        down = _Side(self._members.points[chosen], self._members.weights[chosen], ends, owners)
        skipped = across.ends[first_column - 1] if first_column else 0

        def worker(chunks: Chunks) -> None:
            buffer = scratch((PANEL + 1) * LANES, np.float64)
            for chunk in chunks:
                first, last = np.searchsorted(across.ends, np.add(chunk, skipped), "right")
                _tabulate(first, last, self._rule, down, across, buffer, out)
                _finish(first, last, self._rule.link, listed, self._clusters, out)

        pair_cost = 1 + d * (30 if self._rule.norm == Norm.MINKOWSKI else 1) / 8
        parallel(worker, across.ends[-1] - skipped, len(chosen) * pair_cost, 4 * LANES)
        return out


@kernel
def _list_members(first: Int32s, following: Int32s, listed: Indices) -> None:
    count = 0
    for member in first:
        while member >= 0:
            listed[count], member = member, following[member]
            count += 1


@helper
def _fold(
    sums: Pointer, at: int, stop: int, ends: Pointer, owners: Pointer, is_sum: bool, out: Pointer
) -> None:
    """Take members `at` to `stop` into their clusters' entries, in order."""
    while at < stop:
        j = owners[at]
        value, until = out[j], min(ends[j], stop)
        while at < until:
            value, at = value + sums[at] if is_sum else simd.maximum(value, sums[at]), at + 1
        out[j] = value


@kernel
def _tabulate(
    first: int, last: int, rule: Rule, down: _Side, across: _Side, buffer: Float64s, out: Float64s
) -> None:
    """Write the sums, or the maxima, for the columns of clusters `first` to `last`."""
    (n_rows, d), is_sum, panel = down.points.shape, rule.link == Link.AVERAGE, simd.pointer(buffer)
    rows, row_weights = simd.pointer(down.points), simd.pointer(down.weights)
    row_ends, row_owners = simd.pointer(down.ends), simd.pointer(down.owners)
    ends, owners = simd.pointer(across.ends), simd.pointer(across.owners)
    sums, first_column = simd.advance(panel, PANEL * LANES), len(across.ends) - out.shape[1]
    start, stop, begin = ends[first - 1] if first else 0, ends[last - 1] if last else 0, 0
    while begin < n_rows:
        end = row_ends[row_owners[min(begin + BLOCK, n_rows) - 1]]
        for column in range(start // LANES * LANES, stop, LANES):
            tile = simd.advance(simd.pointer(across.points), column * d)
            low, high = max(column, start), min(column + LANES, stop)
            are_alone = high - low == LANES and len(across.owners) == len(across.ends)
            total = simd.fill(simd.load_wide(panel, 0), 0)
            for row in range(begin, end):
                if (row - begin) % PANEL == 0:
                    offsets = panel_offsets(row, end, d)
                    panel_norms(tile, rows, offsets, d, rule.norm, rule.p, panel)
                found = simd.load_wide(panel, (row - begin) % PANEL * LANES)
                if is_sum:
                    found = lengths(found, rule.norm, rule.p == ARCS)
                    total = simd.fma(found, row_weights[row], total)
                else:
                    total = simd.maximum(found, total)
                i = row_owners[row]
                if row + 1 == row_ends[i]:
                    entries = simd.advance(simd.pointer(out), i * out.shape[1] - first_column)
                    if is_sum:
                        total = total * simd.load_wide(simd.pointer(across.weights), column)
                    if are_alone:
                        simd.store(entries, column, total)
                    else:
                        simd.store(sums, 0, total)
                        _fold(simd.advance(sums, -column), low, high, ends, owners, is_sum, entries)
                    total = simd.fill(total, 0)
        begin = end


@kernel
def _finish(
    first: int, last: int, link: int, listed: Indices, clusters: Clusters, out: Float64s
) -> None:
    """Turn what `_tabulate` wrote into the values of the `Link`."""
    sizes, spreads = simd.pointer(clusters.sizes), simd.pointer(clusters.spreads)
    first_column = len(clusters.sizes) - out.shape[1]
    for row, i in enumerate(listed):
        entries = simd.advance(simd.pointer(out), row * out.shape[1] - first_column)
        size, spread = sizes[i], spreads[i]
        for j in range(first, last):
            if link == Link.AVERAGE:
                entries[j] /= size * sizes[j]
            elif link == Link.WARD:
                entries[j] *= sizes[j] * (2 * size) / (sizes[j] + size)
            elif link == Link.MEAN_SQUARE:
                entries[j] += spreads[j] + spread
