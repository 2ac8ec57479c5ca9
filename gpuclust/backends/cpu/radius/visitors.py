"""The jobs of a walk within a radius: counting, joining, finding the least label, and listing."""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.box_tree import BITS, FAN, LEVELS, load, node_at
from gpuclust.backends.cpu.radius.walk import Search, Visitor, as_mask, box_of, covering, within
from gpuclust.backends.families.radius import NO_LABEL
from gpuclust.backends.records import Norm
from gpuclust.host.disjoint_sets import find_root
from gpuclust.host.jit import Compiled, helper, kernel
from gpuclust.host.types import Indices, Int8s, Int32s, Int64s, Labels

MIXED = -1  # the label of a node whose rows have several


@helper
def _hits(search: Search, norm: int, leaf: int, lane: int, other: int) -> int:
    """Return the lanes of the other leaf that are in reach of one query."""
    point = simd.advance(node_at(search.asking, np.int64(0), leaf), lane)
    return within(
        node_at(search.tree, np.int64(0), other), point, search.tree.d, norm, search.reach
    )


@helper
def _filled_lanes(leaf: int, n_rows: int) -> int:
    return (1 << min(FAN, n_rows - leaf * FAN)) - 1


@helper
def _label_of(lanes: Labels, search: Search, level: int, node: int) -> int:
    return simd.pointer(lanes)[simd.pointer(search.tree.starts)[level + 1] * FAN + node]


@helper
def _all(own: int) -> int:
    return -1


@helper
def _others(own: int) -> int:
    return ~(1 << own)


@helper
def _earlier(own: int) -> int:
    return (1 << own) - 1


@kernel
def summarise(starts: Indices, lanes: Labels, must_agree: bool) -> None:
    """Give each node the least label under it, or with `must_agree` its only one or `MIXED`."""
    labels = simd.pointer(lanes)
    for level in range(LEVELS - 1):
        for node in range(starts[level], starts[level + 1]):
            children = load(labels, node)
            least = simd.lowest(children)
            if must_agree and simd.mask_bits((children != least) & (children != NO_LABEL)):
                least = MIXED
            labels[starts[level + 1] * FAN + node - starts[level]] = least


# Counting. A query leaves once it has enough, and takes a node that it covers without entering.


class Tally(NamedTuple):
    totals: Int64s
    before: Int64s  #: the weight of all earlier slots; empty if each weighs 1
    n_rows: int
    enough: int


@helper
def _count_leaf(job: Tally, search: Search, norm: int, leaf: int, other: int, lanes: int) -> int:
    totals = simd.advance(simd.pointer(job.totals), leaf * FAN)
    before, done = simd.advance(simd.pointer(job.before), other * FAN), 0
    while lanes:
        lane, lanes = simd.first_bit(lanes), lanes & (lanes - 1)
        hits = _hits(search, norm, leaf, lane, other)
        while len(job.before) and hits:
            hit, hits = simd.first_bit(hits), hits & (hits - 1)
            totals[lane] += before[hit + 1] - before[hit]
        totals[lane] += simd.bit_count(hits)
        done |= (totals[lane] >= job.enough) << lane
    return done


@helper
def _count_own(job: Tally, search: Search, norm: int, leaf: int) -> int:
    lanes = _filled_lanes(leaf, job.n_rows)
    return lanes & ~_count_leaf(job, search, norm, leaf, leaf, lanes)


@helper
def _count_node(
    job: Tally, search: Search, norm: int, leaf: int, level: int, node: int, lanes: int
) -> int:
    if not level:
        return lanes
    packet, box = node_at(search.asking, np.int64(0), leaf), box_of(search.tree, level, node)
    left = covered = lanes & covering(packet, box, search.tree.d, norm, search.reach)
    first, before = node << BITS * (level + 1), simd.pointer(job.before)
    stop = min(first + (FAN << BITS * level), job.n_rows)
    while left:
        slot, left = leaf * FAN + simd.first_bit(left), left & (left - 1)
        weight = before[stop] - before[first] if len(job.before) else stop - first
        simd.pointer(job.totals)[slot] += weight
    return lanes & ~covered


COUNT = Visitor("count", _count_own, _others, _count_node, _count_leaf)


# Joining. A label is some row of the same set, so a stale one is still true and threads may race
# to renew it. Only roots are changed with care.


class Sets(NamedTuple):
    lanes: Labels  #: of each slot, and then of each node as `summarise` last left them
    parents: Int32s  #: as in `host.disjoint_sets`, but without sizes: the lower root stays


@helper
def _unite(parents: Int32s, a: int, b: int) -> int:
    while True:
        a, b = find_root(parents, a), find_root(parents, b)
        low, high = min(a, b), max(a, b)
        if low == high or simd.replace_if(simd.advance(simd.pointer(parents), high), -1, low):
            return low


@helper
def _find_roots(job: Sets, leaf: int) -> int:
    """Renew a leaf's labels, and return the lanes that have one."""
    labels = load(simd.pointer(job.lanes), leaf)
    core = left = simd.mask_bits(labels != NO_LABEL)
    while left:
        label = np.int64(simd.lowest(simd.where(as_mask(left), labels, NO_LABEL)))
        left &= ~simd.mask_bits(labels == label)
        labels = simd.where(labels == label, find_root(job.parents, label), labels)
    simd.store(simd.pointer(job.lanes), leaf * FAN, labels)
    return core


@kernel
def find_leaf_roots(start: int, stop: int, job: Sets) -> None:
    for leaf in range(start, stop):
        _find_roots(job, leaf)


@functools.cache
def leaf_joiner(norm: int) -> Compiled:
    def join(start: int, stop: int, search: Search, lanes: Labels) -> None:
        """Give the linked rows of each leaf their least label."""
        for leaf in range(start, stop):
            labels = load(simd.pointer(lanes), leaf)
            left = simd.mask_bits(labels != NO_LABEL)
            while left:
                group = frontier = left & -left
                while frontier and group != left:
                    lane = simd.first_bit(frontier)
                    new = _hits(search, np.int64(norm), leaf, lane, leaf) & left & ~group
                    group, frontier = group | new, frontier & (frontier - 1) | new
                least = simd.lowest(simd.where(as_mask(group), labels, NO_LABEL))
                labels, left = simd.where(as_mask(group), least, labels), left & ~group
            simd.store(simd.pointer(lanes), leaf * FAN, labels)

    join.__name__ = f"join_leaves_{Norm(norm).name.lower()}"
    return kernel(join)


@helper
def _core_lanes(job: Sets, search: Search, norm: int, leaf: int) -> int:
    return _find_roots(job, leaf)


@helper
def _apart(
    job: Sets, search: Search, norm: int, leaf: int, level: int, node: int, lanes: int
) -> int:
    label = np.int64(_label_of(job.lanes, search, level, node))
    if label == MIXED or label == NO_LABEL:  # noqa: SIM109 (a tuple would cost Numba more)
        return lanes if label == MIXED else 0
    own = load(simd.pointer(job.lanes), leaf)
    return lanes & simd.mask_bits(own != find_root(job.parents, label))


@helper
def _join_leaf(job: Sets, search: Search, norm: int, leaf: int, other: int, lanes: int) -> int:
    labels = simd.pointer(job.lanes)
    while lanes:
        lane, lanes = simd.first_bit(lanes), lanes & (lanes - 1)
        theirs, own = load(labels, other), np.int64(labels[leaf * FAN + lane])
        hits = simd.mask_bits((theirs != own) & (theirs != NO_LABEL))
        if hits:
            hits &= _hits(search, norm, leaf, lane, other)
        while hits:
            label = np.int64(simd.lowest(simd.where(as_mask(hits), theirs, NO_LABEL)))
            hits &= simd.mask_bits(theirs != label)
            root = _unite(job.parents, own, label)
            for side in leaf, other:
                old = load(labels, side)
                simd.store(labels, side * FAN, simd.where((old == own) | (old == label), root, old))
            own = root
    return 0


JOIN = Visitor("join", _core_lanes, _earlier, _apart, _join_leaf)


# Finding the least label in reach.


class Least(NamedTuple):
    lanes: Labels  #: of each slot, and then the least under each node
    asks: Int8s
    found: Labels


@helper
def _asking_lanes(job: Least, search: Search, norm: int, leaf: int) -> int:
    return simd.mask_bits(load(simd.pointer(job.asks), leaf) != 0)


@helper
def _improvable(
    job: Least, search: Search, norm: int, leaf: int, level: int, node: int, lanes: int
) -> int:
    found = load(simd.pointer(job.found), leaf)
    return lanes & simd.mask_bits(found > _label_of(job.lanes, search, level, node))


@helper
def _take_least(job: Least, search: Search, norm: int, leaf: int, other: int, lanes: int) -> int:
    found, theirs = simd.pointer(job.found), load(simd.pointer(job.lanes), other)
    while lanes:
        lane, lanes = simd.first_bit(lanes), lanes & (lanes - 1)
        is_hit = as_mask(_hits(search, norm, leaf, lane, other))
        least = simd.lowest(simd.where(is_hit, theirs, NO_LABEL))
        found[leaf * FAN + lane] = min(found[leaf * FAN + lane], least)
    return 0


LEAST = Visitor("least_label", _asking_lanes, _all, _improvable, _take_least)


# Listing.


class Lists(NamedTuple):
    order: Indices
    cursors: Int64s  #: where each slot's next column goes
    columns: Int32s


@helper
def _every_lane(job: Lists, search: Search, norm: int, leaf: int) -> int:
    return _filled_lanes(leaf, len(job.order))


@helper
def _every_node(
    job: Lists, search: Search, norm: int, leaf: int, level: int, node: int, lanes: int
) -> int:
    return lanes


@helper
def _list_leaf(job: Lists, search: Search, norm: int, leaf: int, other: int, lanes: int) -> int:
    cursors, columns = simd.pointer(job.cursors), simd.pointer(job.columns)
    while lanes:
        lane, lanes = simd.first_bit(lanes), lanes & (lanes - 1)
        hits, at = _hits(search, norm, leaf, lane, other), cursors[leaf * FAN + lane]
        while hits:
            columns[at] = simd.pointer(job.order)[other * FAN + simd.first_bit(hits)]
            hits, at = hits & (hits - 1), at + 1
        cursors[leaf * FAN + lane] = at
    return 0


LIST = Visitor("list", _every_lane, _all, _every_node, _list_leaf)
