"""The visitor that finds the least label in reach."""

from typing import NamedTuple

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.box_tree import FAN, load
from gpuclust.backends.cpu.radius.walk import (
    Search,
    as_mask,
    label_of,
    lane_hits,
)
from gpuclust.backends.families.radius import NO_LABEL
from gpuclust.host.jit import helper
from gpuclust.host.types import Int8s, Labels


class Least(NamedTuple):
    lanes: Labels  #: of each slot, and then the least under each node
    asks: Int8s
    found: Labels


@helper
def siblings(own: int) -> int:
    return -1


@helper
def begin(job: Least, search: Search, norm: int, leaf: int) -> int:
    return simd.mask_bits(load(simd.pointer(job.asks), leaf) != 0)


@helper
def wants(
    job: Least, search: Search, norm: int, leaf: int, level: int, node: int, lanes: int
) -> int:
    found = load(simd.pointer(job.found), leaf)
    return lanes & simd.mask_bits(found > label_of(job.lanes, search, level, node))


@helper
def meet(job: Least, search: Search, norm: int, leaf: int, other: int, lanes: int) -> int:
    found, theirs = simd.pointer(job.found), load(simd.pointer(job.lanes), other)
    while lanes:
        lane, lanes = simd.first_bit(lanes), lanes & (lanes - 1)
        is_hit = as_mask(lane_hits(search, norm, leaf, lane, other))
        least = simd.lowest(simd.where(is_hit, theirs, NO_LABEL))
        found[leaf * FAN + lane] = min(found[leaf * FAN + lane], least)
    return 0
