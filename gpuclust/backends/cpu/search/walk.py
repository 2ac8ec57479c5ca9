"""Searching the tree with a packet of nearby queries, one in each lane of a vector.

The packet enters a node if any lane wants it. A box's distance is computed by the operations of
the defining distance, each of which is monotonic, so it needs no margin. A node is wanted if that
bound and its lowest row together rank before the lane's k-th best; equal rows thus cost nothing.
"""

import functools
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from gpuclust.backends.cpu import simd, tiles
from gpuclust.backends.cpu.read import read_listed, source_of
from gpuclust.backends.cpu.search.ranking import (
    REGISTER,
    finished,
    given,
    norm_reach,
    rules_of,
    ward_weight,
)
from gpuclust.backends.cpu.search.tree import (
    LEAF,
    MOST_DEPTH,
    Tree,
    right_child,
    tile_order,
    tiling_cost,
)
from gpuclust.backends.neighbors import Neighbors, Query, SearchIndex
from gpuclust.backends.records import Norm, Points
from gpuclust.host.jit import Compiled, helper, kernel
from gpuclust.host.threads import Chunks, parallel, scratch

LAST_RANK = 2**31 - 1  #: of an empty place in a list
MIXED, FOREIGN = -1, -2  # the label of a node with several, and of a query that is not indexed
SCANNED = REGISTER // 8  # rows of a tile at once: their sums take eight registers
SHORT_LIST = 24  # up to here, passing over a whole list is cheaper than a branch to leave early


def pair_cost(points: Points) -> float:
    """Cycles to measure one query against one row, with its share of the boxes."""
    return (2 + 1.2 * points.n_features) * points.dtype.itemsize / REGISTER


class Walk:
    """One query put to a tree."""

    def __init__(self, index: SearchIndex, tree: Tree, query: Query, out: Neighbors) -> None:
        self._asking, self._metric, self._k = index.asking(query), index.metric, query.k
        self._tree, self._out, self._own = tree, out, query.queries is None
        self._lanes = simd.LINE // tree.rows.itemsize
        self._limits = given(query.limits, tree.rows.dtype)
        self._places, self._listed = self._arrange(query)
        self._by_row = rules_of(query)
        self._by_slot = tuple(rule[tree.order] if len(rule) else rule for rule in self._by_row)
        labels, _, sizes = self._by_slot
        self._by_node = tuple(
            np.empty(len(tree.spans) if len(rule) else 0, rule.dtype) for rule in (labels, sizes)
        )
        if len(labels) or len(sizes):
            _summarise(tree.spans, len(tree.order), labels, sizes, *self._by_node)

    def _arrange(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """The answers' places and their queries' rows, in an order that keeps neighbours close."""
        asking, order = self._asking, self._tree.order
        if not self._own:
            pays = len(order) * pair_cost(asking) > 2 * tiling_cost(asking)
            order = tile_order(asking).order if pays else np.arange(len(asking), dtype=np.int64)
        if query.rows is None:
            return order, order
        found = np.empty((2, len(query.rows) + 1), np.int64)
        _in_order(query.rows, order, np.full(len(order), -1, np.int32), *found)
        return found[0, :-1], found[1, :-1]

    def run(self, cost: float) -> None:
        parallel(self._work, len(self._places), cost)

    def probe(self, n_packets: int) -> float:
        """The cycles that a query takes, from packets spread over all queries."""
        n, lanes = len(self._places), self._lanes
        starts = range(0, n, lanes * max(1, n // lanes // n_packets))
        visits = self._work((start, min(start + lanes, n)) for start in starts)
        return visits * LEAF * pair_cost(self._asking) / len(starts)

    def _work(self, chunks: Chunks) -> int:
        lanes, dtype, metric = self._lanes, self._tree.rows.dtype, self._metric
        buffers = (
            scratch((self._asking.n_features + LEAF + MOST_DEPTH + self._k) * lanes, dtype),
            scratch((self._k + 2) * lanes + MOST_DEPTH, np.int32),
        )
        asked = source_of(self._asking), self._own, self._listed, self._places, self._limits
        how = int(metric.finish), float(metric.parameter)
        rules = *self._by_row, *self._by_slot, *self._by_node
        walk = _walker(int(metric.norm))
        return sum(
            walk(*chunk, *asked, *how, *self._tree, *rules, *buffers, *self._out)
            for chunk in chunks
        )


@kernel
def _in_order(rows: Any, order: Any, place_of: Any, places: Any, listed: Any) -> None:
    """Distinct `rows` as they come in `order`, and their places. One more entry is written."""
    for place, row in enumerate(rows):
        place_of[np.uint64(row)] = place
    count = np.uint64(0)
    for row in order:
        places[count], listed[count] = place_of[np.uint64(row)], row
        count += np.uint64(places[count] >= 0)


@kernel
def _summarise(
    all_spans: Any, n: int, labels: Any, sizes: Any, node_labels: Any, least_sizes: Any
) -> None:
    """Each node's one label, and its least size that is not zero (infinity if there is none)."""
    spans = simd.pointer(all_spans)
    for node in range(len(all_spans) - 1, -1, -1):
        slot = spans[2 * node] * LEAF
        if spans[2 * node + 1] - spans[2 * node] == 1:
            if len(labels):
                label = labels[slot]
                for i in range(slot, min(slot + LEAF, n)):
                    label = label if labels[i] == label else MIXED
                node_labels[node] = label
            if len(sizes):
                least = np.inf
                for i in range(slot, min(slot + LEAF, n)):
                    least = simd.minimum(least, sizes[i] if sizes[i] > 0 else np.inf)
                least_sizes[node] = least
        else:
            left, right = node + 1, right_child(spans, node)
            if len(labels):
                same = node_labels[left] == node_labels[right]
                node_labels[node] = node_labels[left] if same else MIXED
            if len(sizes):
                least_sizes[node] = min(least_sizes[left], least_sizes[right])


@intrinsic
def _count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, values: builder.ctpop(values[0])


@helper
def _before(value: Any, rank: Any, other_value: Any, other_rank: Any) -> Any:
    return (value < other_value) | ((value == other_value) & (rank < other_rank))


@helper
def _insert(values: Any, ranks: Any, k: int, value: Any, rank: Any) -> None:
    """Offer each lane's candidate to its sorted list. A NaN is never taken."""
    lanes = simd.line_lanes(values)
    at = (k - 1) * lanes
    held, held_rank = simd.load_line(values, at), simd.load_like(ranks, at, value)
    moves = _before(value, rank, held, held_rank)
    while True:
        held, held_rank = simd.where(moves, value, held), simd.where(moves, rank, held_rank)
        if at == 0 or (k > SHORT_LIST and not simd.mask_bits(moves)):
            break
        above, above_rank = (
            simd.load_line(values, at - lanes),
            simd.load_like(ranks, at - lanes, value),
        )
        moves = _before(value, rank, above, above_rank)
        simd.store(values, at, simd.where(moves, above, held))
        simd.store(ranks, at, simd.where(moves, above_rank, held_rank))
        held, held_rank, at = above, above_rank, at - lanes
    simd.store(values, at, held)
    simd.store(ranks, at, held_rank)


@helper
def _add_gap(total: Any, x: Any, box: Any, f: int, norm: int) -> Any:
    gap = x - simd.minimum(simd.maximum(x, box[2 * f]), box[2 * f + 1])
    if norm == Norm.SQUARED:
        return simd.fma(gap, gap, total)
    if norm == Norm.MANHATTAN:
        return total + simd.absolute(gap)
    # Minkowski's norm is Chebyshev's times a power of a sum in which one term is exactly 1.
    return simd.maximum(total, simd.absolute(gap))


@functools.cache
def _walker(norm: int) -> Compiled:
    """The kernel for one norm, so that a search compiles no other."""

    def walk(
        start: int,
        stop: int,
        source: Any,
        own: bool,
        listed: Any,
        places: Any,
        limits: Any,
        finish: int,
        p: float,
        order: Any,
        all_spans: Any,
        all_rows: Any,
        all_boxes: Any,
        all_first_rows: Any,
        row_labels: Any,
        row_tags: Any,
        row_sizes: Any,
        labels: Any,
        tags: Any,
        sizes: Any,
        node_labels: Any,
        least_sizes: Any,
        reals: Any,
        integers: Any,
        out_values: Any,
        out_rows: Any,
    ) -> int:
        """Answer the listed queries, and return how many tiles were scanned."""
        d, k, visits = all_rows.shape[1], out_rows.shape[1], 0
        spans, boxes = simd.pointer(all_spans), simd.pointer(all_boxes)
        slots, first_rows = simd.pointer(order), simd.pointer(all_first_rows)
        packet, ranks = simd.pointer(reals), simd.pointer(integers)
        lanes = simd.line_lanes(packet)
        norms = simd.advance(packet, d * lanes)
        bounds = simd.advance(norms, LEAF * lanes)
        values = simd.advance(bounds, MOST_DEPTH * lanes)
        spare = simd.advance(ranks, k * lanes)
        stack, end = simd.advance(spare, 2 * lanes), (k - 1) * lanes
        for first in range(start, stop, lanes):
            count = min(lanes, stop - first)
            read_listed(source, simd.advance(simd.pointer(listed), first), count, packet, 1, lanes)
            for lane in range(lanes):  # spare lanes want nothing
                at = first + min(lane, count - 1)
                row = listed[at]
                spare[lane] = row_labels[row] if len(labels) else row if own else FOREIGN
                spare[lanes + lane] = row_tags[row] if len(tags) else 0
                norms[lane] = row_sizes[row] if len(sizes) else 1.0
                limit = limits[places[at]] if len(limits) else np.inf
                values[lane] = limit if lane < count and norms[lane] > 0 else -np.inf
            worst, size = simd.load_line(values, 0), simd.load_line(norms, 0)
            label, tag = simd.load_like(spare, 0, worst), simd.load_like(spare, lanes, worst)
            worst_rank, winner = simd.fill(label, LAST_RANK), simd.fill(label, -1)
            for i in range(k):
                simd.store(values, i * lanes, worst)
                simd.store(ranks, i * lanes, worst_rank)

            stack[0], depth = 0, 1
            simd.store(bounds, 0, simd.fill(worst, 0))
            while depth:
                depth -= 1
                node, bound = np.int64(stack[depth]), simd.load_line(bounds, depth * lanes)
                lowest = -1 if len(tags) else first_rows[node]
                wanted = simd.mask_bits(_before(bound, lowest, worst, worst_rank))
                while wanted and spans[2 * node + 1] - spans[2 * node] > 1:
                    near, far = node + 1, right_child(spans, node)
                    near_box = simd.advance(boxes, 2 * d * near)
                    far_box = simd.advance(boxes, 2 * d * far)
                    a = b = simd.fill(worst, 0)
                    for f in range(d):
                        x = simd.load_line(packet, f * lanes)
                        a, b = _add_gap(a, x, near_box, f, norm), _add_gap(b, x, far_box, f, norm)
                    a, b = finished(a, finish), finished(b, finish)
                    if len(sizes):  # the factor pays for the weight's rounding; no size gives NaN
                        a = a * (ward_weight(size, least_sizes[near]) * (1 - 1e-14))
                        b = b * (ward_weight(size, least_sizes[far]) * (1 - 1e-14))
                    if len(labels):
                        a = simd.where(label != node_labels[near], a, np.nan)
                        b = simd.where(label != node_labels[far], b, np.nan)
                    a_rank = -1 if len(tags) else first_rows[near]
                    b_rank = -1 if len(tags) else first_rows[far]
                    want_a = simd.mask_bits(_before(a, a_rank, worst, worst_rank))
                    want_b = simd.mask_bits(_before(b, b_rank, worst, worst_rank))
                    votes = _count_bits(simd.mask_bits(b < a) & want_b)
                    votes -= _count_bits(simd.mask_bits(a < b) & want_a)
                    if not want_a or 2 * votes + (b_rank < a_rank) > 0:
                        near, far, b, want_a, want_b = far, near, a, want_b, want_a
                    stack[depth] = far
                    simd.store(bounds, depth * lanes, b)
                    node, wanted, depth = near, want_a, depth + (want_b != 0)
                if not wanted:
                    continue

                visits += 1
                slot = np.int64(spans[2 * node]) * LEAF
                rows = simd.advance(simd.pointer(all_rows), slot * d)
                reach = norm_reach(worst, finish)
                if len(sizes):
                    reach = reach / ward_weight(size, least_sizes[node]) * (1 + 1e-14) + 1e-300
                hopeful = _scan_tile(packet, rows, d, norm, reach, norms)
                hopeful &= (1 << min(LEAF, len(order) - int(slot))) - 1
                while hopeful:
                    j = simd.first_bit(hopeful)
                    hopeful &= hopeful - 1
                    value, row = simd.load_line(norms, j * lanes), slots[slot + j]
                    if norm == Norm.MINKOWSKI:
                        value = tiles.minkowski(packet, simd.advance(rows, j * d), d, value, p)
                    value = finished(value, finish)
                    if len(sizes):
                        if sizes[slot + j] == 0:
                            continue
                        value = value * ward_weight(size, sizes[slot + j])
                    other = labels[slot + j] if len(labels) else row
                    value = simd.where(label != other, value, np.nan)
                    rank = tag ^ (tags[slot + j] if len(tags) else row)
                    if k == 1:
                        better = _before(value, rank, worst, worst_rank)
                        worst = simd.where(better, value, worst)
                        worst_rank = simd.where(better, rank, worst_rank)
                        winner = simd.where(better, row, winner)
                    else:
                        _insert(values, ranks, k, value, rank)
                if k > 1:
                    worst = simd.load_line(values, end)
                    worst_rank = simd.load_like(ranks, end, worst)

            if k == 1:
                simd.store(values, 0, simd.where(winner >= 0, worst, np.inf))
                simd.store(ranks, 0, winner)
            for lane in range(count):
                to_values = simd.advance(simd.pointer(out_values), places[first + lane] * k)
                to_rows = simd.advance(simd.pointer(out_rows), places[first + lane] * k)
                for i in range(k):
                    to_values[i], to_rows[i] = values[i * lanes + lane], ranks[i * lanes + lane]
        return visits

    walk.__name__ = f"walk_{Norm(norm).name.lower()}"
    return kernel(walk)


@intrinsic
def _row_offsets(_: Any, d: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offsets = [builder.mul(values[0], values[0].type(i)) for i in range(SCANNED)]
        return context.make_tuple(builder, signature.return_type, offsets)

    return types.UniTuple(types.intp, SCANNED)(types.intp), emit


@helper
def _scan_tile(packet: Any, rows: Any, d: int, norm: int, reach: Any, norms: Any) -> int:
    """Store the norms to a tile's rows, and set a bit for each that is within some lane's reach."""
    hopeful, lanes = 0, simd.line_lanes(packet)
    for first in range(0, LEAF, SCANNED):
        offsets, part = _row_offsets(d), simd.advance(rows, first * d)
        if norm == Norm.SQUARED:
            totals = tiles.line_squares(packet, part, offsets, d)
        elif norm == Norm.MANHATTAN:
            totals = tiles.line_manhattan(packet, part, offsets, d)
        else:
            totals = tiles.line_chebyshev(packet, part, offsets, d)
        for j in range(SCANNED):
            simd.store(norms, (first + j) * lanes, totals[j])
            hopeful |= (simd.mask_bits(totals[j] <= reach) != 0) << (first + j)
    return hopeful
