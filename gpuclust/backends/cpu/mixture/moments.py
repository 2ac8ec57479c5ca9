"""Adding a stretch of rows to the moments of their block, with a feature in each lane.

Every sum runs in row order, so only the rows with a responsibility need be visited. While a
block is open, a component's sums are lines of `width` elements: the sum of r, the first
moments, and then the products: one line of squares, or one line for each feature.

Rows are not padded. Lanes past the last feature hold the next row's values, and are never read out;
nor are the products above the diagonal, or past the last feature.
"""

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import outer_product_function
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.host.jit import helper

COUNT, FIRST, SECOND = range(3)  #: the lines of a component's sums
BAND = 8 if simd.AVX512 else 4  #: lines of products held in registers at once
DEPTH = 256  #: rows multiplied at once: enough to pay for loading the sums

_DIAGONAL_BYTES = simd.LINE if simd.AVX512 else 32  # eight vectors of sums must fit in registers
_load, _lanes = simd.loader(_DIAGONAL_BYTES), simd.lane_counter(_DIAGONAL_BYTES)


@helper
def list_nonzero(resp: Pointer, step: int, n_components: int, count: int, out: Pointer) -> int:
    """List the rows that any of a few components is responsible for, and return their number."""
    found = 0
    for i in range(0, count, simd.line_lanes(resp)):
        largest = simd.load_line(resp, i)
        for j in range(1, n_components):
            largest = simd.maximum(largest, simd.load_line(resp, j * step + i))
        bits = simd.mask_bits(largest > 0)
        found += simd.append_lanes(simd.advance(out, found), bits, i, largest)
    return found


@helper
def _load_sums(sums: Pointer, width: int, f: int) -> tuple[Vector, Vector]:
    return _load(sums, FIRST * width + f), _load(sums, SECOND * width + f)


@helper
def _store_sums(sums: Pointer, width: int, f: int, values: tuple[Vector, Vector]) -> None:
    simd.store(sums, FIRST * width + f, values[0])
    simd.store(sums, SECOND * width + f, values[1])


@helper
def _add_row(values: tuple[Vector, Vector], t: Vector, r: float) -> tuple[Vector, Vector]:
    u: Vector = t * r  # type: ignore[assignment]
    return values[0] + u, simd.fma(t, u, values[1])


@helper
def add_squares(
    x: Pointer,
    d: int,
    listed: Pointer,
    count: int,
    resp: Pointer,
    step: int,
    origins: Pointer,
    sums: Pointer,
    width: int,
) -> None:
    """Add the listed rows to four components, since one alone would wait for its own additions."""
    size = 3 * width
    at1, at2 = simd.advance(sums, size), simd.advance(sums, 2 * size)
    at3 = simd.advance(sums, 3 * size)
    # Four totals share one register, since AVX2 has none to spare.
    totals = simd.to_vector((sums[COUNT], at1[COUNT], at2[COUNT], at3[COUNT]))
    for f in range(0, d, _lanes(x)):
        o0, o1 = _load(origins, f), _load(origins, width + f)
        o2, o3 = _load(origins, 2 * width + f), _load(origins, 3 * width + f)
        s0, s1 = _load_sums(sums, width, f), _load_sums(at1, width, f)
        s2, s3 = _load_sums(at2, width, f), _load_sums(at3, width, f)
        for i in range(count):
            row = listed[i]
            values = _load(x, row * d + f)
            r0, r1 = resp[row], resp[step + row]
            r2, r3 = resp[2 * step + row], resp[3 * step + row]
            s0, s1 = _add_row(s0, values - o0, r0), _add_row(s1, values - o1, r1)
            s2, s3 = _add_row(s2, values - o2, r2), _add_row(s3, values - o3, r3)
            if f == 0:
                totals = totals + simd.to_vector((r0, r1, r2, r3))
        _store_sums(sums, width, f, s0)
        _store_sums(at1, width, f, s1)
        _store_sums(at2, width, f, s2)
        _store_sums(at3, width, f, s3)
    sums[COUNT], at1[COUNT], at2[COUNT], at3[COUNT] = simd.to_tuple(totals)


_add_line = outer_product_function(BAND, simd.LINE)
_add_two_lines = outer_product_function(BAND, 2 * simd.LINE)


@helper
def staging_step(like: Pointer, d: int) -> int:
    """An odd number of cache lines, so that the rows of a column do not evict each other."""
    lanes = simd.line_lanes(like)
    return ((d + lanes - 1) & -lanes) | lanes


@helper
def add_pairs(
    x: Pointer,
    d: int,
    listed: Pointer,
    count: int,
    resp: Pointer,
    origin: Pointer,
    sums: Pointer,
    width: int,
    staged: Pointer,
) -> None:
    """Add up to `DEPTH` listed rows to one component: stage t and u, then multiply them."""
    lanes, step = simd.line_lanes(x), staging_step(x, d)
    t, u = staged, simd.advance(staged, count * step)
    total = before = sums[COUNT]
    for f in range(0, d, lanes):
        about, first = simd.load_line(origin, f), simd.load_line(sums, FIRST * width + f)
        total = before
        for i in range(count):
            difference = simd.load_line(x, listed[i] * d + f) - about
            r = resp[listed[i]]
            simd.store(t, i * step + f, difference)
            simd.store(u, i * step + f, difference * r)
            first, total = first + difference * r, total + r
        simd.store(sums, FIRST * width + f, first)
    sums[COUNT] = total
    for g in range(0, d, 2 * lanes if simd.AVX512 else lanes):
        for f in range(g, d, BAND):
            out = simd.advance(sums, (SECOND + f) * width + g)
            if simd.AVX512 and f >= g + lanes:
                _add_two_lines(out, width, simd.advance(t, f), simd.advance(u, g), step, count)
            else:
                _add_line(out, width, simd.advance(t, f), simd.advance(u, g), step, count)


@helper
def take_lines(lines: Pointer, count: int, width: int, d: int, out: Pointer) -> None:
    """Move one whole line, or a lower triangle of d lines, to `out`, and follow it with zeros."""
    at, zero = 0, simd.fill(simd.load_line(lines, 0), 0)
    for line in range(count):
        length = d - count + line + 1
        for f in range(0, length, simd.line_lanes(lines)):  # a line overwrites the last's excess
            simd.store(out, at + f, simd.load_line(lines, line * width + f))
            simd.store(lines, line * width + f, zero)
        at += length
    simd.store(out, at, zero)
