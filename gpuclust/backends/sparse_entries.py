"""Passes over a sparse matrix's entries, which run on the host for every back end."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Floats, Int32s, Int64s, Mask

LONGEST_RANKED = 2048  # entries; in a longer row, comparing all pairs is slower than sorting
_LANES = np.arange(16, dtype=np.int32)


def in_order(points: SparsePoints) -> SparsePoints | None:
    """Return a copy with each row's columns rising, or None if one repeats or a row is too long."""
    lengths = np.diff(points.indptr)
    if lengths.max() > LONGEST_RANKED:
        return None
    indices, values = np.full_like(points.indices, -1), np.empty_like(points.values)
    arguments = points.indptr, points.indices, points.values, indices, values
    parallel_for(_rank_entries, len(points), 20 + 20 * lengths.mean(), *arguments)
    return (
        SparsePoints(points.indptr, indices, values, points.n_features)
        if indices.min() >= 0
        else None
    )


@kernel
def _rank_entries(
    start: int,
    stop: int,
    indptr: Int64s,
    all_columns: Int32s,
    values: Floats,
    indices: Int32s,
    ordered: Floats,
) -> None:
    """An entry's place is the count of lower columns in its row. A repeat leaves a hole."""
    columns = simd.pointer(all_columns)
    for row in range(start, stop):
        first, last = indptr[row], indptr[row + 1]
        for at in range(first, last, 16):
            own = (
                simd.load_line(columns, at)
                if at + 16 <= len(all_columns)
                else _last_line(columns, at, last)
            )
            ranks = simd.fill(own, 0)
            for entry in range(first, last):
                ranks = simd.where(own > columns[entry], ranks + 1, ranks)
            places = simd.to_tuple(ranks)
            for i in range(min(16, last - at)):
                indices[first + places[i]], ordered[first + places[i]] = (
                    columns[at + i],
                    values[at + i],
                )


@helper
def _last_line(columns: Pointer, at: int, last: int) -> Vector:
    """Load sixteen columns without reading past `last`."""
    lanes = simd.load_line(simd.pointer(_LANES), 0)
    return simd.gather(simd.advance(columns, at), simd.minimum(lanes, last - 1 - at))


def unit_values(points: SparsePoints, in_place: bool) -> tuple[Floats, Mask]:
    """Return the values of the rows at unit length, and whether each row has a direction."""
    values = points.values if in_place else np.empty_like(points.values)
    usable = np.empty(len(points), bool)
    cost = 10 + 8 * points.n_entries / len(points)
    parallel_for(_scale_rows, len(points), cost, points.indptr, points.values, values, usable)
    return values, usable


@kernel
def _scale_rows(
    start: int, stop: int, indptr: Int64s, values: Floats, out: Floats, usable: Mask
) -> None:
    """The arithmetic of `Backend.row_norms`, to which zeros add nothing."""
    for row in range(start, stop):
        reach = total = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            reach = max(reach, abs(np.float64(values[entry])))
        usable[row], inverse = reach > 1e-300, 1 / reach
        for entry in range(indptr[row], indptr[row + 1]):
            value = values[entry] * inverse
            total = simd.fma(value, value, total)
        scale = inverse / np.sqrt(total)
        for entry in range(indptr[row], indptr[row + 1]):
            out[entry] = values[entry] * scale
