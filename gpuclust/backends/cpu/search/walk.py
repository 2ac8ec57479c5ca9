"""Searching the box tree with a packet of nearby queries, one in each lane of a vector.

The packet enters a node if any lane wants it: if the distance to its box and its lowest row
together rank before the lane's k-th best. Equal rows thus cost nothing. The box around the packet
rules out most of a node's children at once. If queries are as dense as the rows, a packet takes the
rest in the order of their distance from its mean. Otherwise it goes by its nearest lane.
"""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import box_tree, simd, tiles
from gpuclust.backends.cpu.box_tree import BITS, EMPTY, FAN, LEVELS, BoxTree, add_term, in_row_order
from gpuclust.backends.cpu.read import read_listed, source_of
from gpuclust.backends.cpu.search.lists import LONG_LIST, before, insert, merge
from gpuclust.backends.cpu.search.order import ordering_cost, tile_order
from gpuclust.backends.cpu.search.ranking import (
    REGISTER,
    finished,
    given,
    norm_reach,
    ward_weight,
)
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.neighbors import Neighbors, Query, SearchIndex
from gpuclust.backends.records import Norm, Points
from gpuclust.host.jit import Compiled, helper, kernel
from gpuclust.host.threads import Chunks, gather, parallel, scratch
from gpuclust.host.types import Float64s, Floats, Indices, Int32s, Int64s, Labels

NO_ROW = 2**31 - 1  #: the rank of an empty place in a list, or of an empty lane
FOREIGN = -2  # the label of a query that is not indexed
ORDERED_LEAVES = 3  # after about so many, choosing the nearest leaf costs more than it saves


def pair_cost(points: Points) -> float:
    """Return the cycles to measure one query against one row, with its share of the boxes."""
    return (2 + 1.2 * points.n_features) * points.dtype.itemsize / REGISTER


class RowTree:
    """The box tree of the indexed rows."""

    def __init__(self, points: Points, grain: int = FAN) -> None:
        self.order = tile_order(points, grain)  #: the row in each slot
        self.boxes = BoxTree.over(points, self.order)
        self.first_rows = self.boxes.by_lane(self.order, lambda rows: rows)

    @functools.cached_property
    def slots(self) -> Int32s:
        return in_row_order(lambda slots: np.arange(slots.start, slots.stop), self.order, np.int32)


class _Rows(NamedTuple):
    """A `RowTree` as the kernel takes it."""

    boxes: BoxTree
    n_rows: int
    first_rows: Int32s  #: for each lane of each node, the lowest row under it


class _Rules(NamedTuple):
    """A `Query`'s rules. An array that it lacks is empty."""

    labels: Labels
    lane_labels: Labels  #: for each lane of each node, the one label under it, or `MIXED`
    tags: Int32s
    sizes: Float64s
    limits: Floats
    lane_cores: Floats  #: for each lane of each node, the least core distance under it
    finish: int
    p: float


class _Queries(NamedTuple):
    """The queries, in an order that keeps neighbours close."""

    source: Int64s
    rows: Indices
    places: Indices  #: of their answers
    are_indexed: bool


class Walk:
    """One `Query` put to a tree."""

    def __init__(self, index: SearchIndex, tree: RowTree, query: Query, out: Neighbors) -> None:
        self._asking, self._norm, self._out = index.asking(query), int(index.metric.norm), out
        labels, sizes = given(query.labels, np.int32), given(query.sizes, np.float64)
        cores = given(query.cores, index.points.dtype)
        boxes = tree.boxes
        if len(sizes):
            boxes = BoxTree.over(index.points, tree.order, np.where(sizes > 0, sizes, EMPTY))
        self._tree = _Rows(boxes, len(tree.order), tree.first_rows)
        self._queries = self._arrange(query, tree)
        self._rules = _Rules(
            labels,
            tree.boxes.by_lane(tree.order, labels.take, must_agree=True) if len(labels) else labels,
            given(query.tags, np.int32),
            sizes,
            given(query.limits, index.points.dtype),
            tree.boxes.by_lane(tree.order, cores.take, cores.dtype) if len(cores) else cores,
            int(index.metric.finish),
            float(index.metric.parameter),
        )

    def _arrange(self, query: Query, tree: RowTree) -> _Queries:
        asking, rows = self._asking, query.rows
        if query.queries is not None:
            listed = asking if rows is None else asking[rows]
            pays = len(tree.order) * pair_cost(asking) > 2 * ordering_cost(asking)
            places = tile_order(listed) if pays else np.arange(len(listed), dtype=np.int64)
        elif rows is None:
            places = tree.order
        else:  # each place follows its row's slot, so that one sort moves both
            places = gather(tree.slots, rows).astype(np.int64) << 32 | np.arange(len(rows))
            places.sort()
            places &= 2**32 - 1
        rows = places if rows is None else gather(given(rows, np.int64), places)
        return _Queries(source_of(asking), rows, places, query.queries is None)

    def run(self, cost: float) -> None:
        parallel(self._work, len(self._queries.rows), cost, stage="searching")

    def probe(self, n_packets: int) -> float:
        """Return the cycles that a query takes, from packets spread over all queries."""
        n, lanes = len(self._queries.rows), simd.LINE // self._asking.dtype.itemsize
        starts = range(0, n, lanes * max(1, n // lanes // n_packets))
        visits = self._work((start, min(start + lanes, n)) for start in starts)
        return visits * FAN * pair_cost(self._asking) / len(starts)

    def _work(self, chunks: Chunks) -> int:
        d, k = self._asking.n_features, self._out.indices.shape[1]
        reals = scratch((2 * d + FAN + 2 * k + 2 * LEVELS) * FAN, self._asking.dtype)
        integers, walk = scratch((2 * k + 3) * FAN, np.int32), _walker(self._norm, k >= LONG_LIST)
        job = self._tree, self._queries, self._rules, reals, integers, self._out
        return sum(walk(start, stop, *job) for start, stop in chunks)


@helper
def _read_packet(queries: _Queries, first: int, count: int, d: int, packet: Pointer) -> None:
    """Store queries by feature, and after them their lowest, highest and mean coordinates."""
    lanes, rows = simd.line_lanes(packet), simd.advance(simd.pointer(queries.rows), first)
    read_listed(queries.source, rows, count, packet, 1, lanes)
    box = simd.advance(packet, d * lanes)
    for f in range(d):
        x = simd.load_line(packet, f * lanes)
        x = simd.where(simd.lane_numbers(x) < count, x, packet[f * lanes])
        box[f], box[d + f] = simd.least(x), -simd.least(0.0 - x)
        box[2 * d + f] = box[f] + simd.lane_sum(x - box[f]) / lanes


@helper
def _box_norms(packet: Pointer, box: Pointer, d: int, norm: int) -> Vector:
    """Return each query's norm to the box in one lane of a node."""
    total = simd.fill(simd.load_line(packet, 0), 0)
    for f in range(d):
        x = simd.load_line(packet, f * simd.line_lanes(packet))
        nearest = simd.minimum(simd.maximum(x, box[f * FAN]), box[(d + 1 + f) * FAN])
        total = add_term(norm, total, x - nearest)
    return total


@helper
def _scan_leaf(
    packet: Pointer, leaf: Pointer, d: int, norm: int, reach: Vector, norms: Pointer
) -> int:
    """Store the norms to a leaf's rows, and return a bit for each that is in some lane's reach."""
    hopeful, lanes = 0, simd.line_lanes(packet)
    for first in range(0, FAN, 4):  # four sums at once hide each other's latency
        s0 = s1 = s2 = s3 = simd.fill(reach, 0)
        for f in range(d):
            x, y = simd.load_line(packet, f * lanes), simd.advance(leaf, f * FAN + first)
            s0, s1 = add_term(norm, s0, x - y[0]), add_term(norm, s1, x - y[1])
            s2, s3 = add_term(norm, s2, x - y[2]), add_term(norm, s3, x - y[3])
        for j, total in enumerate((s0, s1, s2, s3)):
            simd.store(norms, (first + j) * lanes, total)
            hopeful |= (simd.mask_bits(total <= reach) != 0) << (first + j)
    return hopeful


@functools.cache
def _walker(norm: int, is_long: bool) -> Compiled:
    """Return the kernel for one norm and one kind of list, so that a search compiles no other."""
    has_powers = norm == Norm.MINKOWSKI  # Numba drops a branch on this, but not on the comparison

    def walk(
        start: int,
        stop: int,
        tree: _Rows,
        queries: _Queries,
        rules: _Rules,
        reals: Floats,
        integers: Int32s,
        out: Neighbors,
    ) -> int:
        """Answer the queries from `start` to `stop`, and return how many leaves were scanned."""
        boxes, d, k, visits = tree.boxes, tree.boxes.d, out.indices.shape[1], 0
        first_rows, labels = simd.pointer(tree.first_rows), simd.pointer(rules.lane_labels)
        has_labels, has_tags, has_sizes = len(rules.labels), len(rules.tags), len(rules.sizes)
        cores, has_cores = simd.pointer(rules.lane_cores), len(rules.lane_cores)
        is_compact = len(queries.rows) >= tree.n_rows
        packet, ranks = simd.pointer(reals), simd.pointer(integers)
        lanes, top = simd.line_lanes(packet), max(box_tree.top_level(tree.n_rows), 1)
        low, high = simd.advance(packet, d * lanes), simd.advance(packet, d * lanes + d)
        mean, point = simd.advance(high, d), simd.advance(high, 2 * d)
        norms = simd.advance(packet, 2 * d * lanes)
        values = simd.advance(norms, FAN * lanes)
        gaps = simd.advance(values, 2 * k * lanes)  # by level: from the packet's box to each child
        keys = simd.advance(gaps, LEVELS * FAN)  # the order of those children; NaN for done
        spare, last = simd.advance(ranks, 2 * k * lanes), (k - 1) * lanes
        untried = simd.advance(spare, 2 * lanes)  # by level: a bit for each child
        for first in range(start, stop, lanes):
            count = min(lanes, stop - first)
            _read_packet(queries, first, count, d, packet)
            for lane in range(lanes):  # spare lanes want nothing
                at = first + min(lane, count - 1)
                row = queries.rows[at]
                own = row if queries.are_indexed else FOREIGN
                spare[lane] = rules.labels[row] if has_labels else own
                spare[lanes + lane] = rules.tags[row] if has_tags else 0
                norms[lane] = rules.sizes[row] if has_sizes else 1.0
                limit = rules.limits[queries.places[at]] if len(rules.limits) else np.inf
                values[lane] = limit if lane < count and norms[lane] > 0 else -np.inf
            worst, size = simd.load_line(values, 0), simd.load_line(norms, 0)
            label, tag = simd.load_like(spare, 0, worst), simd.load_like(spare, lanes, worst)
            worst_rank, winner = simd.fill(label, NO_ROW), simd.fill(label, -1)
            for i in range(k):
                simd.store(values, i * lanes, worst)
                simd.store(ranks, i * lanes, worst_rank)

            level, node, is_new, waiting = top, 0, True, 0
            ordered_until = visits + ORDERED_LEAVES + k // 4
            farthest, last_rank = simd.highest(worst), simd.highest(worst_rank)
            while level <= top:
                cells = box_tree.node_at(boxes, level, node)
                entries = (simd.pointer(boxes.starts)[level] + node) * FAN
                if is_new:
                    gap = finished(box_tree.least_norms(cells, low, high, d, norm), rules.finish)
                    if has_cores:
                        gap = simd.maximum(gap, simd.load_sixteen(cores, entries))
                    simd.store(gaps, level * FAN, simd.fill(gap, 0) if has_sizes else gap)
                lowest = simd.load_sixteen(first_rows, entries)
                is_open = before(box_tree.load(gaps, level), lowest, farthest, last_rank)
                if is_new and is_compact:
                    simd.store(keys, level * FAN, box_tree.least_norms(cells, mean, mean, d, norm))
                elif is_new:
                    bits, reach = simd.mask_bits(is_open), norm_reach(worst, rules.finish)
                    while bits:
                        lane, bits = simd.first_bit(bits), bits & (bits - 1)
                        bound = _box_norms(packet, simd.advance(cells, lane), d, norm)
                        if not has_sizes:
                            bound = simd.where(bound <= reach, bound, np.nan)
                        if has_labels:
                            bound = simd.where(label != labels[entries + lane], bound, np.nan)
                        keys[level * FAN + lane] = simd.lowest(bound)
                order = box_tree.load(keys, level)
                if is_new:
                    untried[level], is_new = simd.mask_bits(order >= 0), False
                left = untried[level] & simd.mask_bits(is_open)
                if not left:
                    level, node = level + 1, node >> BITS
                    continue
                lane = simd.first_bit(left)
                if level > 1 or visits < ordered_until:
                    order = simd.where(is_open, order, np.nan)
                    lane = simd.first_bit(simd.mask_bits(order == simd.lowest(order)))
                    order = simd.where(simd.lane_numbers(order) == lane, np.nan, order)
                    simd.store(keys, level * FAN, order)
                untried[level] = left & ~(1 << lane)
                box, entry, child = simd.advance(cells, lane), entries + lane, node * FAN + lane
                bound, reach = _box_norms(packet, box, d, norm), norm_reach(worst, rules.finish)
                if not has_sizes and not simd.mask_bits(bound <= reach):  # spares most roots
                    continue
                bound = finished(bound, rules.finish)
                if has_cores:
                    bound = simd.maximum(bound, cores[entry])
                if has_sizes:  # the factor pays for the weight's rounding
                    weight = ward_weight(size, box[d * FAN]) * (1 - 1e-14)
                    bound, reach = bound * weight, reach / weight + 1e-300
                if has_labels:
                    bound = simd.where(label != labels[entry], bound, np.nan)
                wanted = before(bound, -1 if has_tags else first_rows[entry], worst, worst_rank)
                if not simd.mask_bits(wanted):
                    continue
                if level > 1:
                    level, node, is_new = level - 1, child, True
                    continue

                cells, visits = box_tree.node_at(boxes, 0, child), visits + 1
                hopeful = _scan_leaf(packet, cells, d, norm, reach, norms)
                hopeful &= (1 << min(FAN, tree.n_rows - child * FAN)) - 1
                while hopeful:
                    j = simd.first_bit(hopeful)
                    hopeful &= hopeful - 1
                    value, row = simd.load_line(norms, j * lanes), first_rows[child * FAN + j]
                    if has_powers:
                        for f in range(d):
                            point[f] = cells[f * FAN + j]
                        value = tiles.minkowski(packet, point, d, value, rules.p)
                    value = finished(value, rules.finish)
                    if has_cores:
                        value = simd.maximum(value, cores[child * FAN + j])
                    if has_sizes:
                        if cells[d * FAN + j] == EMPTY:
                            continue
                        value = value * ward_weight(size, cells[d * FAN + j])
                    other = labels[child * FAN + j] if has_labels else row
                    value = simd.where(label != other, value, np.nan)
                    rank = tag ^ (simd.pointer(rules.tags)[row] if has_tags else row)
                    better = before(value, rank, worst, worst_rank)
                    if is_long:
                        at = (k + waiting) * lanes
                        simd.store(values, at, simd.where(better, value, np.inf))
                        simd.store(ranks, at, simd.where(better, rank, NO_ROW))
                        waiting += simd.mask_bits(better) != 0
                    elif k == 1:
                        worst = simd.where(better, value, worst)
                        worst_rank = simd.where(better, rank, worst_rank)
                        winner = simd.where(better, row, winner)
                    elif simd.mask_bits(better):
                        insert(values, ranks, k, value, rank)
                if is_long and waiting > k - FAN:
                    merge(values, ranks, k, waiting)
                    waiting = 0
                if k > 1:
                    worst = simd.load_line(values, last)
                    worst_rank = simd.load_like(ranks, last, worst)
                farthest = simd.highest(worst)
                if not has_tags:
                    last_rank = simd.highest(worst_rank)

            if is_long:
                merge(values, ranks, k, waiting)
            elif k == 1:
                simd.store(values, 0, simd.where(winner >= 0, worst, np.inf))
                simd.store(ranks, 0, winner)
            for lane in range(count):
                place = queries.places[first + lane] * k
                for i in range(k):
                    simd.pointer(out.distances)[place + i] = values[i * lanes + lane]
                    simd.pointer(out.indices)[place + i] = ranks[i * lanes + lane]
        return visits

    walk.__name__ = f"walk_{Norm(norm).name.lower()}{'_long' * is_long}"
    return kernel(walk)
