"""The visitor that links core rows into sets.

A label is some row of the same set, so a stale one is still true, and threads may race to renew it.
Only roots are changed with care.
"""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.box_tree import FAN, MIXED, load
from gpuclust.backends.cpu.edges import unite_atomically
from gpuclust.backends.cpu.radius.walk import Search, as_mask, label_of, lane_hits
from gpuclust.backends.families.radius import NO_LABEL
from gpuclust.backends.records import Norm
from gpuclust.host.disjoint_sets import find_root
from gpuclust.host.jit import Compiled, helper, kernel
from gpuclust.host.types import Int32s, Labels


class Sets(NamedTuple):
    lanes: Labels  #: of each slot, and then of each node as `summarise` last left them
    parents: Int32s  #: as in `host.disjoint_sets`, but without sizes: the lower root stays
    ranks: Int32s  #: the `leaf_ranks`, and after those the least under each higher node


@helper
def children(job: Sets, search: Search, leaf: int, level: int, node: int) -> int:
    ranks, starts = simd.pointer(job.ranks), simd.pointer(search.tree.starts)
    return simd.mask_bits(load(ranks, starts[level] - starts[1] + node) < ranks[leaf])


@helper
def begin(job: Sets, leaf: int) -> int:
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
        begin(job, leaf)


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
                    new = lane_hits(search, norm, leaf, lane, leaf) & left & ~group
                    group, frontier = group | new, frontier & (frontier - 1) | new
                least = simd.lowest(simd.where(as_mask(group), labels, NO_LABEL))
                labels, left = simd.where(as_mask(group), least, labels), left & ~group
            simd.store(simd.pointer(lanes), leaf * FAN, labels)

    join.__name__ = f"join_leaves_{Norm(norm).name.lower()}"
    return kernel(join)


@helper
def wants(
    job: Sets, search: Search, norm: int, leaf: int, level: int, node: int, lanes: int
) -> int:
    label = np.int64(label_of(job.lanes, search, level, node))
    if label == MIXED or label == NO_LABEL:  # noqa: SIM109 (a tuple would cost Numba more)
        return lanes if label == MIXED else 0
    own = load(simd.pointer(job.lanes), leaf)
    return lanes & simd.mask_bits(own != find_root(job.parents, label))


@helper
def meet(job: Sets, search: Search, norm: int, leaf: int, other: int, lanes: int) -> int:
    labels = simd.pointer(job.lanes)
    while lanes:
        lane, lanes = simd.first_bit(lanes), lanes & (lanes - 1)
        theirs, own = load(labels, other), np.int64(labels[leaf * FAN + lane])
        hits = simd.mask_bits((theirs != own) & (theirs != NO_LABEL))
        if hits:
            hits &= lane_hits(search, norm, leaf, lane, other)
        while hits:
            label = np.int64(simd.lowest(simd.where(as_mask(hits), theirs, NO_LABEL)))
            hits &= simd.mask_bits(theirs != label)
            root = unite_atomically(job.parents, own, label)
            for side in leaf, other:
                old = load(labels, side)
                simd.store(labels, side * FAN, simd.where((old == own) | (old == label), root, old))
            own = root
    return 0
