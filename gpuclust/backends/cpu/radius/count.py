"""The visitor that counts.

A query leaves once it has enough, and takes a node that it covers without entering it.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.box_tree import BITS, FAN, node_at
from gpuclust.backends.cpu.radius.walk import Search, box_of, covering, filled_lanes, lane_hits
from gpuclust.host.jit import helper
from gpuclust.host.types import Int64s


class Tally(NamedTuple):
    totals: Int64s
    before: Int64s  #: the weight of all earlier slots; empty if each weighs 1
    n_rows: int
    enough: int


@helper
def siblings(own: int) -> int:
    return ~(1 << own)  # the walk goes outwards, so that one is done


@helper
def meet(job: Tally, search: Search, norm: int, leaf: int, other: int, lanes: int) -> int:
    totals = simd.advance(simd.pointer(job.totals), leaf * FAN)
    before, done = simd.advance(simd.pointer(job.before), other * FAN), 0
    while lanes:
        lane, lanes = simd.first_bit(lanes), lanes & (lanes - 1)
        hits = lane_hits(search, norm, leaf, lane, other)
        while len(job.before) and hits:
            hit, hits = simd.first_bit(hits), hits & (hits - 1)
            totals[lane] += before[hit + 1] - before[hit]
        totals[lane] += simd.bit_count(hits)
        done |= (totals[lane] >= job.enough) << lane
    return done


@helper
def begin(job: Tally, search: Search, norm: int, leaf: int) -> int:
    lanes = filled_lanes(leaf, job.n_rows)
    return lanes & ~meet(job, search, norm, leaf, leaf, lanes)


@helper
def wants(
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
