"""Sums over rows in fixed-point integers, which add in any order. See `SumGrid`."""

import functools
import math
import threading

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.read import BUFFER, read_listed, source_of
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host import workspace
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, is_shared, lasting, parallel, scratch
from gpuclust.host.types import Float64s, Floats, Indices, Int64s, Labels

NO_WEIGHTS = np.empty(0)
PRIVATE_TABLE_BYTES = 4 * 2**20  # threads share a larger table: they would seldom meet in it
_NOT_COUNTED = np.empty(0, np.int32)


class Summation:
    """Each segment's sums. If `running`, a row that is added again moves to its new segment."""

    def __init__(
        self,
        points: Points,
        weights: Float64s | None,
        n_segments: int,
        grid: SumGrid,
        running: bool = False,
    ) -> None:
        self.table = lasting(grid.shape(n_segments, points.n_features), np.int64)
        counted = _NOT_COUNTED  # the label that each row was added under
        if running:
            counted = workspace.zeros(len(points), np.int32)
            counted.fill(-1)
        weights = NO_WEIGHTS if weights is None else weights
        self._inputs = source_of(points), weights, counted, rounders_of(grid)
        self._points, self._lock = points, threading.Lock()

    def buffers(self) -> tuple[Floats, Indices]:
        """One thread's scratch."""
        columns = self.table.shape[2]
        count = max(1, min(BUFFER // columns, len(self._points)))
        rows = scratch(count * columns, self._points.dtype)
        rows[self._points.n_features :: columns] = 1  # this column adds up the weights
        return rows, np.empty(count, np.int64)

    def add(
        self, start: int, stop: int, labels: Labels, buffers: tuple[Floats, Indices], alone: bool
    ) -> None:
        """Count rows `start` to `stop` under `labels`. Threads may add other rows at once."""
        if alone or self.table.nbytes > min(PRIVATE_TABLE_BYTES, 64 * (stop - start)):
            with self._lock:
                _move_rows(start, stop, labels, *self._inputs, *buffers, self.table)
            return
        private = np.zeros_like(self.table)
        _move_rows(start, stop, labels, *self._inputs, *buffers, private)
        with self._lock:
            self.table += private


@functools.lru_cache(maxsize=64)
def rounders_of(grid: SumGrid) -> np.ndarray:
    """Adding one to a value rounds it to a limb's unit, and leaves the digit in the low bits."""
    return np.array([math.ldexp(1.5, grid.low + i * grid.width + 52) for i in range(grid.limbs)])


def exact_sums(
    points: Points, weights: Float64s | None, labels: Labels, n_segments: int, grid: SumGrid
) -> np.ndarray:
    summation, cost = Summation(points, weights, n_segments, grid), 10 + points.n_features
    alone = not is_shared(len(points), cost)

    def worker(chunks: Chunks) -> None:
        buffers = summation.buffers()
        for start, stop in chunks:
            summation.add(start, stop, labels, buffers, alone)

    parallel(worker, len(points), cost)
    return summation.table


@helper
def _deposit_digits(values: Vector, rounder: float, cells: Pointer) -> Vector:
    """Add eight values' digits in one limb to `cells`, and return what is left of the values."""
    shifted = values + rounder
    simd.store(cells, 0, simd.load_line(cells, 0) + (simd.as_bits(shifted) - simd.as_bits(rounder)))
    return values - (shifted - rounder)


@helper
def deposit(values: Vector, rounders: Float64s, cells: Pointer, columns: int) -> None:
    """Split eight values into digits, and add those to `cells`, whose limbs lie `columns` apart."""
    for limb in range(len(rounders) - 1, -1, -1):
        rounder = simd.pointer(rounders)[limb]
        values = _deposit_digits(values, rounder, simd.advance(cells, limb * columns))


@helper
def _deposit_rows(
    x: Pointer,
    rows: Pointer,
    count: int,
    labels: Pointer,
    sign: float,
    weights: Float64s,
    rounders: Float64s,
    sums: Int64s,
) -> None:
    """Add listed rows to their segments. Rounding is symmetric, so a `sign` of -1 undoes that."""
    (_, n_limbs, columns), units = sums.shape, simd.pointer(rounders)
    low, middle, high = units[0], units[min(n_limbs - 1, 1)], units[n_limbs - 1]
    is_plain, eight = (n_limbs <= 3) & (len(weights) == 0), simd.load_line(rows, 0)
    for i in range(count):
        if labels[rows[i]] < 0:
            continue
        cells = simd.advance(simd.pointer(sums), labels[rows[i]] * n_limbs * columns)
        for f in range(0, columns, 8):
            values = simd.convert(simd.load_like(x, i * columns + f, eight), np.float64) * sign
            to = simd.advance(cells, f)
            if is_plain:  # without a loop over the limbs, this takes half the time
                if n_limbs > 2:
                    values = _deposit_digits(values, high, simd.advance(to, 2 * columns))
                if n_limbs > 1:
                    values = _deposit_digits(values, middle, simd.advance(to, columns))
                _deposit_digits(values, low, to)
                continue
            weight = simd.pointer(weights)[rows[i]] if len(weights) else 1.0
            product, error = values * weight, simd.fma(values, weight, values * -weight)
            for limb in range(n_limbs - 1, -1, -1):  # those two add up to the exact product
                cell = simd.advance(to, limb * columns)
                product = _deposit_digits(product, units[limb], cell)
                error = _deposit_digits(error, units[limb], cell)


@kernel
def _move_rows(
    start: int,
    stop: int,
    all_labels: Labels,
    source: Int64s,
    weights: Float64s,
    all_counted: Labels,
    rounders: Float64s,
    buffer: Floats,
    row_buffer: Indices,
    sums: Int64s,
) -> None:
    labels, counted = simd.pointer(all_labels), simd.pointer(all_counted)
    x, moved, columns = simd.pointer(buffer), simd.pointer(row_buffer), sums.shape[2]
    sixteen, running = simd.lane_numbers(simd.load_line(labels, 0)), len(all_counted) > 0
    while start < stop:
        count = 0
        while start < stop and count < len(row_buffer):
            if start + 16 <= stop and count + 16 <= len(row_buffer):
                before = simd.load_line(counted, start) if running else simd.fill(sixteen, -1)
                bits = simd.mask_bits(simd.load_line(labels, start) != before)
                count += simd.append_lanes(simd.advance(moved, count), bits, start, sixteen)
                start += 16
            elif count and len(row_buffer) >= 16:
                break
            else:
                moved[count] = start
                count += labels[start] != (counted[start] if running else -1)
                start += 1
        read_listed(source, moved, count, x, columns, 1)
        for leaving in range(1 + running):
            segments, sign = (counted, -1.0) if leaving else (labels, 1.0)
            _deposit_rows(x, moved, count, segments, sign, weights, rounders, sums)
        for i in range(count if running else 0):
            counted[moved[i]] = labels[moved[i]]
