"""The visitor that keeps a total for each query: a count, a greatest value, or a list's end.

A query leaves once its total is enough. A count takes a node that it covers without entering it.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.box_tree import BITS, FAN, load, node_at
from gpuclust.backends.cpu.radius.walk import Search, as_mask, box_of, covering, label_of, lane_hits
from gpuclust.backends.sparse_distances import Tallying
from gpuclust.host.jit import helper
from gpuclust.host.types import Int32s, Int64s


class Tally(NamedTuple):
    how: int  #: a `Tallying`
    totals: Int64s  #: by slot; `enough` if it does not ask
    enough: int
    n_rows: int
    before: Int64s = np.empty(0, np.int64)  #: a sum's weight of all earlier slots, unless each is 1
    #: By lane: the rows to list, or the labels whose negatives are tallied.
    lanes: Int32s = np.empty(0, np.int32)
    columns: Int32s = np.empty(0, np.int32)


@helper
def begin(job: Tally, leaf: int) -> int:
    return simd.mask_bits(load(simd.pointer(job.totals), leaf) < job.enough)


@helper
def children(job: Tally, search: Search, leaf: int, level: int, node: int) -> int:
    return -1


@helper
def wants(
    job: Tally, search: Search, norm: int, leaf: int, level: int, node: int, lanes: int
) -> int:
    totals, before = simd.pointer(job.totals), simd.pointer(job.before)
    if job.how == Tallying.GREATEST:
        label = label_of(job.lanes, search, level, node)
        return lanes & simd.mask_bits(load(totals, leaf) < -label)
    if job.how == Tallying.LIST or not level:
        return lanes
    packet, box = node_at(search.asking, np.int64(0), leaf), box_of(search.tree, level, node)
    covered = lanes & covering(packet, box, search.tree.d, norm, search.reach)
    if covered:
        first = node << BITS * (level + 1)
        stop = min(first + (FAN << BITS * level), job.n_rows)
        weight, old = (
            before[stop] - before[first] if len(job.before) else stop - first,
            load(totals, leaf),
        )
        simd.store(totals, leaf * FAN, simd.where(as_mask(covered), old + weight, old))
    return lanes & ~covered


@helper
def meet(job: Tally, search: Search, norm: int, leaf: int, other: int, lanes: int) -> int:
    totals, done = simd.advance(simd.pointer(job.totals), leaf * FAN), 0
    before = simd.advance(simd.pointer(job.before), other * FAN)
    theirs = simd.advance(simd.pointer(job.lanes), other * FAN)
    while lanes:
        lane, lanes = simd.first_bit(lanes), lanes & (lanes - 1)
        hits, total = lane_hits(search, norm, leaf, lane, other), totals[lane]
        if job.how == Tallying.GREATEST:
            total = max(total, -simd.lowest(simd.where(as_mask(hits), load(theirs, 0), -total)))
        elif job.how == Tallying.SUM and not len(job.before):
            total += simd.bit_count(hits)
        else:
            while hits:
                hit, hits = simd.first_bit(hits), hits & (hits - 1)
                if job.how == Tallying.LIST:
                    simd.pointer(job.columns)[total] = theirs[hit]
                total += before[hit + 1] - before[hit] if len(job.before) else 1
        totals[lane] = total
        done |= (total >= job.enough) << lane
    return done
