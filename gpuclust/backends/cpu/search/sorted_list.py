"""One query's best rows so far, in order."""

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.host.jit import helper

SHORT_LIST = 16  # up to here, entries move one by one


@helper
def _make_way(values: Pointer, rows: Pointer, at: int, value: float) -> int:
    """Move entries above `value` into the gap `at`, a vector at a time, and return the new gap."""
    lanes = simd.line_lanes(values)
    while at >= lanes:
        first = at - lanes
        above = simd.load_line(values, first)
        their_rows, moves = simd.load_like(rows, first, above), above > value
        is_last = value >= values[first]
        if is_last:
            above = simd.where(moves, above, simd.load_line(values, first + 1))
            their_rows = simd.where(moves, their_rows, simd.load_like(rows, first + 1, above))
        simd.store(values, first + 1, above)
        simd.store(rows, first + 1, their_rows)
        if is_last:
            return at - simd.bit_count(simd.mask_bits(moves))
        at = first
    return at


@helper
def offer(
    values: Pointer, rows: Pointer, k: int, value: float, row: int, tags: Pointer, tag: int
) -> bool:
    """Return whether a row enters a sorted list, and insert it. Ties go by row if `tag` < 0."""
    at = _make_way(values, rows, k - 1, value) if k > SHORT_LIST and value < values[k - 1] else k
    while at and value <= values[at - 1]:
        held = rows[at - 1]
        is_tie = value == values[at - 1] and held >= 0
        if is_tie and (row > held if tag < 0 else tags[row] ^ tag > tags[held] ^ tag):
            break
        if at < k:
            values[at], rows[at] = values[at - 1], held
        at -= 1
    if at < k:
        values[at], rows[at] = value, row
    return at < k
