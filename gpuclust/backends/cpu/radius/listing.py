"""The visitor that lists the rows in reach."""

from typing import NamedTuple

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.box_tree import FAN
from gpuclust.backends.cpu.radius.walk import (
    Search,
    filled_lanes,
    lane_hits,
)
from gpuclust.host.jit import helper
from gpuclust.host.types import Indices, Int32s, Int64s


class Lists(NamedTuple):
    order: Indices
    cursors: Int64s  #: where each slot's next column goes
    columns: Int32s


@helper
def siblings(own: int) -> int:
    return -1


@helper
def begin(job: Lists, search: Search, norm: int, leaf: int) -> int:
    return filled_lanes(leaf, len(job.order))


@helper
def wants(
    job: Lists, search: Search, norm: int, leaf: int, level: int, node: int, lanes: int
) -> int:
    return lanes


@helper
def meet(job: Lists, search: Search, norm: int, leaf: int, other: int, lanes: int) -> int:
    cursors, columns = simd.pointer(job.cursors), simd.pointer(job.columns)
    while lanes:
        lane, lanes = simd.first_bit(lanes), lanes & (lanes - 1)
        hits, at = lane_hits(search, norm, leaf, lane, other), cursors[leaf * FAN + lane]
        while hits:
            columns[at] = simd.pointer(job.order)[other * FAN + simd.first_bit(hits)]
            hits, at = hits & (hits - 1), at + 1
        cursors[leaf * FAN + lane] = at
    return 0
