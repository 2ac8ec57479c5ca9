"""Centres by feature, so that a row's entry meets all of them in one stretch of memory."""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, round_up, scratch
from gpuclust.host.types import Float64s, Floats, FloatType, Indices, Mask

BLOCK = 256  # features that are transposed at once, so that their lines stay in the nearest cache


class Packed(NamedTuple):
    """The sums are padded to whole vectors, with centres that are infinitely far away.

    So it does no harm that a vector from a narrower table runs on into the next features.
    """

    table: Floats  #: a row for each feature, or empty
    high: Float64s  #: each centre's sum of squares is ``high + low``
    low: Float64s


def pack(centres: Floats, dtype: FloatType, lanes: int, with_table: bool = True) -> Packed:
    """Transpose the centres into `dtype`, padded to whole `lanes`, and sum their squares."""
    (k, d), width = centres.shape, round_up(len(centres), lanes)
    step = min(width, 1 << (k - 1).bit_length())
    table = scratch(d * step * with_table + lanes, dtype)[:-lanes].reshape(-1, step)
    packed = Packed(table, np.full(width, np.inf), np.zeros(width))
    _write(packed, centres, centres, np.arange(k), 0)
    return packed


def repack(packed: Packed, previous: Floats, centres: Floats, moved: Mask | None) -> Float64s:
    """Put `centres` in the place of `previous`, and return the range of their moves by feature.

    They differ at most where `moved` is true. The range includes zero.
    """
    listed = np.arange(len(centres)) if moved is None else np.flatnonzero(moved)
    moves = functools.reduce(
        np.maximum, _write(packed, previous, centres, listed, centres.shape[1])
    )
    return moves[:, 0] + moves[:, 1]


def _write(
    packed: Packed, previous: Floats, centres: Floats, listed: Indices, n_noted: int
) -> list[Float64s]:
    """Return, from each thread, the largest rise and fall in each of no or all features."""

    def worker(chunks: Chunks) -> Float64s:
        buffer, moves = np.empty(BLOCK + 8, np.int64), np.zeros((n_noted, 2))
        for start, stop in chunks:
            _pack(listed[start:stop], previous, centres, packed, moves, buffer)
        return moves

    packed.high[listed] = packed.low[listed] = 0
    # Threads that share a line of the table slow each other, but less than if one were idle.
    return parallel(
        worker, len(listed), 3 * centres.shape[1], multiple=min(1 + len(listed) // 4, 16)
    )


@helper
def add_square(value: Vector, high: Vector, low: Vector) -> tuple[Vector, Vector]:
    """Add a square to `high`, and the exact error of that addition to `low`."""
    square = value * value
    total = high + square
    return total, low + (simd.minimum(high, square) - (total - simd.maximum(high, square)))


@helper
def _list_live(old: Pointer, new: Pointer, first: int, last: int, live: Pointer) -> int:
    """List the features in this range that may not be zero in either, and return how many."""
    count, eight = 0, simd.load_line(live, 0)
    for f in range(first, last - 7, 8):
        sizes = simd.absolute(simd.load_like(old, f, eight)) + simd.absolute(
            simd.load_like(new, f, eight)
        )
        count += simd.append_lanes(simd.advance(live, count), simd.mask_bits(sizes != 0), f, eight)
    for f in range(last & ~7, last):
        live[count] = f
        count += 1
    return count


@kernel
def _pack(
    listed: Indices,
    previous: Floats,
    centres: Floats,
    packed: Packed,
    all_moves: Float64s,
    buffer: Indices,
) -> None:
    table, moves, live = simd.pointer(packed.table), simd.pointer(all_moves), simd.pointer(buffer)
    d, width = centres.shape[1], packed.table.shape[1]
    for group in range(0, len(listed), 16):
        for first in range(0, d, BLOCK):
            for at in range(group, min(group + 16, len(listed))):
                j = listed[at]
                old, new = (
                    simd.advance(simd.pointer(previous), j * d),
                    simd.advance(simd.pointer(centres), j * d),
                )
                high, low = packed.high[j], packed.low[j]
                for i in range(_list_live(old, new, first, min(first + BLOCK, d), live)):
                    f = live[i]
                    value = np.float64(new[f])
                    high, low = add_square(value, high, low)
                    if len(packed.table):
                        table[f * width + j] = value
                    if len(all_moves):
                        moves[2 * f] = simd.maximum(moves[2 * f], value - old[f])
                        moves[2 * f + 1] = simd.maximum(moves[2 * f + 1], old[f] - value)
                packed.high[j], packed.low[j] = high, low
