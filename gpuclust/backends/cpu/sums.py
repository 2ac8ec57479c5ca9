"""Sums over rows in fixed-point integers, which add in any order. See `SumGrid`."""

import functools
import math
import threading
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.read import BUFFER, N_FEATURES, read_listed, source_of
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
        return scratch(count * columns, self._points.dtype), np.empty(count, np.int64)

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
def deposit(
    values: Vector, rounders: Float64s, table: Pointer, columns: int, new: int, old: int
) -> None:
    """Split eight values into digits; add those at offset `new` and take them from `old`."""
    _deposit(values, simd.pointer(rounders), len(rounders), table, columns, new, old)


@helper
def _deposit(
    values: Vector,
    rounders: Pointer,
    n_limbs: int,
    table: Pointer,
    columns: int,
    new: int,
    old: int,
) -> None:
    for limb in range(n_limbs - 1, -1, -1):
        rounder = simd.fill(values, rounders[limb])
        shifted = values + rounder
        values = values - (shifted - rounder)
        digits, at = simd.as_bits(shifted) - simd.as_bits(rounder), limb * columns
        if new >= 0:
            simd.store(table, new + at, simd.load_line(table, new + at) + digits)
        if old >= 0:
            simd.store(table, old + at, simd.load_line(table, old + at) - digits)


class _Batch(NamedTuple):
    """Rows that have been read, and where they go."""

    values: Pointer
    rows: Pointer
    n_rows: int
    labels: Pointer
    counted: Pointer
    running: bool
    weights: Pointer
    rounders: Pointer
    table: Pointer
    columns: int


@helper
def _deposit_rows(batch: _Batch, n_limbs: int, weighted: bool) -> None:
    """Move rows that have been read. A constant `n_limbs` unrolls the innermost loop."""
    x, moved, count, labels, counted, running, weights, rounders, table, columns = batch
    size, eight = n_limbs * columns, simd.load_line(table, 0)
    for i in range(count):
        row = moved[i]
        new, old = labels[row] * size, -1
        if running:
            old, counted[row] = counted[row] * size, labels[row]
        for f in range(0, columns, 8):
            values = simd.convert(simd.load_like(x, i * columns + f, eight), np.float64)
            to = simd.advance(table, f)
            if weighted:  # the rounded product and its error are the exact product
                error = simd.fma(values, weights[row], values * -weights[row])
                _deposit(error, rounders, n_limbs, to, columns, new, old)
                values = values * weights[row]
            _deposit(values, rounders, n_limbs, to, columns, new, old)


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
    labels, counted, table = simd.pointer(all_labels), simd.pointer(all_counted), simd.pointer(sums)
    x, moved, columns = simd.pointer(buffer), simd.pointer(row_buffer), sums.shape[2]
    sixteen, running = simd.lane_numbers(simd.load_line(labels, 0)), len(all_counted) > 0
    for i in range(len(row_buffer)):
        x[i * columns + source[N_FEATURES]] = 1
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
        heft, units = simd.pointer(weights), simd.pointer(rounders)
        batch = _Batch(x, moved, count, labels, counted, running, heft, units, table, columns)
        # LLVM specialises each call. Literals would make Numba compile the helper for each too.
        n_limbs, weighted = len(rounders), len(weights) > 0
        if weighted or n_limbs > 3:
            _deposit_rows(batch, n_limbs, weighted)
        elif n_limbs == 3:
            _deposit_rows(batch, np.int64(3), weighted)
        elif n_limbs == 2:
            _deposit_rows(batch, np.int64(2), weighted)
        else:
            _deposit_rows(batch, np.int64(1), weighted)
