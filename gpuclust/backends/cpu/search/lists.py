"""The sorted lists of a packet of queries: a vector for each place, with a list in each lane.

An entry is a value and a rank, which breaks ties. A short list takes each candidate at once. That
costs its length, so a long one lets candidates wait behind it, and takes them by a sorting network.
"""

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.host.jit import helper

LONG_LIST = 32  #: from here on, candidates wait


@helper
def before(
    value: Vector, rank: Vector | int, other: Vector | float, other_rank: Vector | int
) -> Vector:
    return (value < other) | ((value == other) & (rank < other_rank))


@helper
def insert(values: Pointer, ranks: Pointer, k: int, value: Vector, rank: Vector) -> None:
    """Offer each lane's candidate to its list. A NaN is never taken."""
    lanes = simd.line_lanes(values)
    at = (k - 1) * lanes
    held, held_rank = simd.load_line(values, at), simd.load_like(ranks, at, value)
    moves = before(value, rank, held, held_rank)
    while True:  # passing over the whole list is cheaper than a branch to leave early
        held, held_rank = simd.where(moves, value, held), simd.where(moves, rank, held_rank)
        if at == 0:
            break
        above = simd.load_line(values, at - lanes)
        above_rank = simd.load_like(ranks, at - lanes, value)
        moves = before(value, rank, above, above_rank)
        simd.store(values, at, simd.where(moves, above, held))
        simd.store(ranks, at, simd.where(moves, above_rank, held_rank))
        held, held_rank, at = above, above_rank, at - lanes
    simd.store(values, at, held)
    simd.store(ranks, at, held_rank)


@helper
def _exchange(values: Pointer, ranks: Pointer, first: int, second: int) -> None:
    """Put the entries at two places in order."""
    i, j = first * simd.line_lanes(values), second * simd.line_lanes(values)
    a, b = simd.load_line(values, i), simd.load_line(values, j)
    a_rank, b_rank = simd.load_like(ranks, i, a), simd.load_like(ranks, j, a)
    swaps = before(b, b_rank, a, a_rank)
    simd.store(values, i, simd.where(swaps, b, a))
    simd.store(values, j, simd.where(swaps, a, b))
    simd.store(ranks, i, simd.where(swaps, b_rank, a_rank))
    simd.store(ranks, j, simd.where(swaps, a_rank, b_rank))


@helper
def merge(values: Pointer, ranks: Pointer, k: int, count: int) -> None:
    """Give lists of `k` entries the `count` that wait behind them, which are no more, and no NaN.

    This is Batcher's bitonic network, less the exchanges that reach past an end. Those that wait
    are sorted, and meet the list in reverse. The lesser of each pair then rise and fall once.
    """
    span = 1
    while span < count:
        step, flip = span, 2 * span - 1
        while step:
            i = 0
            while i < count:
                if i ^ flip < count:
                    _exchange(values, ranks, k + i, k + (i ^ flip))
                i += 1 + (i + 1 & step)
            step = flip = step >> 1
        span *= 2
    for i in range(count):
        _exchange(values, ranks, k - 1 - i, k + i)
    step = 1 << simd.bit_length(k - 1) >> 1
    while step:
        i = 0
        while i + step < k:
            _exchange(values, ranks, k - 1 - i - step, k - 1 - i)
            i += 1 + (i + 1 & step)
        step >>= 1
