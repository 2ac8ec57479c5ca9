"""Sums over rows in fixed-point integers, which add in any order. See `SumGrid`."""

import contextlib
import functools
import math
import threading
from fractions import Fraction
from typing import Any

import numpy as np

from gpuclust.backends import workspace
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.read import BUFFER, N_FEATURES, read_listed, source_of
from gpuclust.backends.cpu.threads import Chunks, parallel, parallel_for, scratch
from gpuclust.backends.records import Points, SumGrid
from gpuclust.backends.totals import TERM_LIMIT, TOTAL_LIMBS, total_from_limbs, unit_tolerance
from gpuclust.jit import helper, kernel

NO_WEIGHTS = np.empty(0)
PRIVATE_TABLE_BYTES = 4 * 2**20  # threads share a larger table: they would seldom meet in it


class RunningSums:
    """The sums of each segment, updated only for the rows whose label has changed."""

    def __init__(
        self, points: Points, weights: np.ndarray | None, n_segments: int, grid: SumGrid
    ) -> None:
        self.table = workspace.zeros(grid.shape(n_segments, points.n_features), np.int64)
        self._points, self._source = points, source_of(points)
        self._weights = NO_WEIGHTS if weights is None else weights
        self._counted = workspace.zeros(len(points), np.int32)  # the label each row was added under
        self._counted[:] = -1
        self._rounders = rounders_of(grid)
        self._lock = threading.Lock()
        self.spare: list[tuple[np.ndarray, np.ndarray]] = []

    def update(self, start: int, stop: int, labels: np.ndarray, alone: bool) -> None:
        """Count rows `start` to `stop` under `labels`. Threads may update other rows at once."""
        try:
            buffers = self.spare.pop()
        except IndexError:
            columns = self.table.shape[2]
            count = max(1, BUFFER // columns)
            buffers = scratch(count * columns, self._points.dtype), np.empty(count, np.int64)
        private = not alone and self.table.nbytes <= min(PRIVATE_TABLE_BYTES, 64 * (stop - start))
        table = np.zeros(self.table.shape, np.int64) if private else self.table
        inputs = self._source, self._weights, labels, self._counted, self._rounders
        with contextlib.nullcontext() if private else self._lock:
            _move_rows(start, stop, *inputs, *buffers, table)
        if private:
            with self._lock:
                self.table += table
        self.spare.append(buffers)


@functools.lru_cache(maxsize=64)
def rounders_of(grid: SumGrid) -> np.ndarray:
    """Adding one to a value rounds it to a limb's unit, and leaves the digit in the low bits."""
    return np.array([math.ldexp(1.5, grid.low + i * grid.width + 52) for i in range(grid.limbs)])


def exact_sums(
    points: Points, weights: np.ndarray | None, labels: np.ndarray, n_segments: int, grid: SumGrid
) -> np.ndarray:
    sums = RunningSums(points, weights, n_segments, grid)
    parallel_for(sums.update, len(points), 10 + points.n_features, labels, False)
    return sums.table


@helper
def deposit(values: Any, rounders: Any, table: Any, columns: int, new: int, old: int) -> None:
    """Split eight values into digits; add those at offset `new` and take them from `old`."""
    for limb in range(len(rounders) - 1, -1, -1):
        rounder = simd.fill(values, simd.pointer(rounders)[limb])
        shifted = values + rounder
        values = values - (shifted - rounder)
        digits, at = simd.as_bits(shifted) - simd.as_bits(rounder), limb * columns
        if new >= 0:
            simd.store(table, new + at, simd.load_line(table, new + at) + digits)
        if old >= 0:
            simd.store(table, old + at, simd.load_line(table, old + at) - digits)


@kernel
def _move_rows(
    start: int,
    stop: int,
    source: Any,
    weights: Any,
    all_labels: Any,
    all_counted: Any,
    rounders: Any,
    buffer: Any,
    row_buffer: Any,
    sums: Any,
) -> None:
    labels, counted, table = simd.pointer(all_labels), simd.pointer(all_counted), simd.pointer(sums)
    x, moved, columns = simd.pointer(buffer), simd.pointer(row_buffer), sums.shape[2]
    size, eight = sums.shape[1] * columns, simd.load_line(table, 0)
    sixteen = simd.lane_numbers(simd.load_line(labels, 0))
    for i in range(len(row_buffer)):
        x[i * columns + source[N_FEATURES]] = 1
    while start < stop:
        count = 0
        while start < stop and count < len(row_buffer):
            if start + 16 <= stop and count + 16 <= len(row_buffer):
                bits = simd.mask_bits(
                    simd.load_line(labels, start) != simd.load_line(counted, start)
                )
                count += simd.append_lanes(simd.advance(moved, count), bits, start, sixteen)
                start += 16
            elif count and len(row_buffer) >= 16:
                break
            else:
                moved[count] = start
                count, start = count + (labels[start] != counted[start]), start + 1
        read_listed(source, moved, count, x, columns, 1)
        for i in range(count):
            row = moved[i]
            new, old = labels[row] * size, counted[row] * size
            counted[row] = labels[row]
            for f in range(0, columns, 8):
                values = simd.convert(simd.load_like(x, i * columns + f, eight), np.float64)
                if len(weights):  # the rounded product and its error are the exact product
                    weight = simd.pointer(weights)[row]
                    error = simd.fma(values, weight, values * -weight)
                    deposit(error, rounders, table, columns, new + f, old + f)
                    values = values * weight
                deposit(values, rounders, table, columns, new + f, old + f)


def exact_means(
    sums: np.ndarray, grid: SumGrid, previous: np.ndarray, unit: bool
) -> tuple[np.ndarray, np.ndarray]:
    means, shifts, (k, d) = np.empty_like(previous), np.empty(len(previous)), previous.shape
    tolerance = unit_tolerance(previous.dtype, d) if unit else math.inf
    arguments = sums, grid.width, tolerance, previous, means, shifts
    parallel_for(_exact_means, k, 40 * d, *arguments, multiple=1)
    return means, shifts


@helper
def _leading_bits(limbs: Any, n_limbs: int, step: int, width: int) -> tuple[float, float, int]:
    """A sum's top 62 bits as ``(high + low) · 2^exponent``; the last bit records any below it.

    These depend on the sum alone, not on the grid, and `high` is the sum correctly rounded.
    """
    carry = 0
    for limb in range(n_limbs):
        carry = (carry + limbs[limb * step]) >> width
    sign = -1 if carry < 0 else 1
    carry = window = exponent = limb = 0
    while limb < n_limbs or carry:
        if limb < n_limbs:
            carry += sign * limbs[limb * step]
        digit, carry = carry & ((1 << width) - 1), carry >> width
        if digit:
            room = 62 - simd.bit_length(digit)
            drop = min(limb * width - room - exponent, 62) if window else 0
            window = (digit << room) | (window >> drop) | ((window & ((1 << drop) - 1)) != 0)
            exponent = limb * width - room
        limb += 1
    high = np.float64(window)
    return sign * high, np.float64(sign * (window - np.int64(high))), exponent


@helper
def _scale(value: float, exponent: int) -> float:
    half = max(exponent >> 1, -1022)
    rest = max(exponent - half, -1022)
    return value * simd.from_bits((half + 1023) << 52) * simd.from_bits((rest + 1023) << 52)


@helper
def _estimate_means(table: Any, d: int, shape: Any, width: int, inverse: float, mean: Any) -> None:
    """The means that plain float64 arithmetic already rounds beyond doubt, and NaN for the rest."""
    _, n_limbs, columns = shape
    radix, done = np.float64(1 << width), 0
    if simd.line_lanes(mean) == 16 and n_limbs <= 8:  # only float32 leaves digits to spare
        done = d & ~7
    for f in range(0, done, 8):
        total = size = simd.fill(simd.convert(simd.load_line(table, f), np.float64), 0)
        for limb in range(n_limbs - 1, -1, -1):
            digits = simd.convert(simd.load_line(table, limb * columns + f), np.float64)
            total, size = (
                simd.fma(total, radix, digits),
                simd.fma(size, radix, simd.absolute(digits)),
            )
        low = simd.convert((total - size * 2.0**-46) * inverse, np.float32)
        high = simd.convert((total + size * 2.0**-46) * inverse, np.float32)
        for_sure = simd.where(simd.as_bits(low) == simd.as_bits(high), low, np.nan)
        simd.store(mean, f, simd.convert(for_sure, mean))
    for f in range(done, d):
        mean[f] = np.nan


@kernel
def _exact_means(
    start: int,
    stop: int,
    sums: Any,
    width: int,
    tolerance: float,
    all_previous: Any,
    all_means: Any,
    shifts: Any,
) -> None:
    (_, n_limbs, columns), d = sums.shape, all_means.shape[1]
    for j in range(start, stop):
        table = simd.advance(simd.pointer(sums), j * n_limbs * columns)
        previous = simd.advance(simd.pointer(all_previous), j * d)
        mean = simd.advance(simd.pointer(all_means), j * d)
        weight, weight_low, weight_exponent = _leading_bits(
            simd.advance(table, d), n_limbs, columns, width
        )
        if weight:
            _estimate_means(table, d, sums.shape, width, 1 / _scale(weight, weight_exponent), mean)
        length = 0.0
        for f in range(d if weight else 0):
            if np.isnan(mean[f]):
                high, rest, exponent = _leading_bits(
                    simd.advance(table, f), n_limbs, columns, width
                )
                quotient = high / weight  # one Newton step makes the mean of equal rows exact
                remainder = simd.fma(
                    -quotient, weight_low, simd.fma(-quotient, weight, high) + rest
                )
                mean[f] = _scale(quotient + remainder / weight, exponent - weight_exponent)
            if tolerance < np.inf:
                length = simd.fma(np.float64(mean[f]), mean[f], length)
        keep = weight == 0 or (length == 0 and tolerance < np.inf)
        shift = 0.0
        for f in range(d):
            if keep:
                mean[f] = previous[f]
            elif abs(length - 1) > tolerance:
                mean[f] = mean[f] / simd.sqrt(length)
            step = np.float64(mean[f]) - previous[f]
            shift = simd.fma(step, step, shift)
        simd.pointer(shifts)[j] = shift if weight else -1


def exact_total(values: np.ndarray, weights: np.ndarray | None) -> Fraction:
    def worker(chunks: Chunks) -> Fraction:
        total = Fraction(0)
        for start, stop in chunks:
            limbs = np.zeros(TOTAL_LIMBS, np.int64)
            _exact_total(start, stop, values, NO_WEIGHTS if weights is None else weights, limbs)
            total += total_from_limbs(limbs)
        return total

    first, *others = parallel(worker, len(values), 5)
    return sum(others, first)


@helper
def _add_float(value: float, limbs: Any) -> None:
    bits = simd.as_bits(value)
    exponent, mantissa = (bits >> 52) & 0x7FF, bits & ((1 << 52) - 1)
    if exponent:
        exponent, mantissa = exponent - 1, mantissa | (1 << 52)
    if bits < 0:
        mantissa = -mantissa
    limb, shift = exponent >> 5, exponent & 31
    upper = mantissa >> (32 - shift)
    limbs[limb] += (mantissa << shift) & 0xFFFFFFFF
    limbs[limb + 1] += upper & 0xFFFFFFFF
    limbs[limb + 2] += upper >> 32


@kernel
def _exact_total(start: int, stop: int, values: Any, weights: Any, limbs: Any) -> None:
    for i in range(start, stop):
        value = np.float64(simd.pointer(values)[i])
        if len(weights):
            weight = simd.pointer(weights)[i]
            _add_float(simd.fma(value, weight, value * -weight), simd.pointer(limbs))
            value *= weight
        _add_float(value, simd.pointer(limbs))


_NO_LABELS = np.empty(0, np.int32)


def capped_sums(
    table: np.ndarray,
    caps: np.ndarray,
    scales: np.ndarray,
    labels: np.ndarray | None,
    n_segments: int,
) -> np.ndarray:
    out = np.zeros((len(table), n_segments), np.int64)
    arguments = table, caps, scales, _NO_LABELS if labels is None else labels, out
    parallel_for(_capped_sums, len(table), len(caps) / 2, *arguments, multiple=1)
    return out


@helper
def _capped(value: float, cap: float, scale: float) -> Any:
    return np.int64(simd.minimum(simd.minimum(value, cap) * scale, TERM_LIMIT))


@kernel
def _capped_sums(
    start: int, stop: int, table: Any, all_caps: Any, all_scales: Any, labels: Any, result: Any
) -> None:
    n, caps, scales = table.shape[1], simd.pointer(all_caps), simd.pointer(all_scales)
    for row in range(start, stop):
        values = simd.advance(simd.pointer(table), row * n)
        out = simd.advance(simd.pointer(result), row * result.shape[1])
        if len(labels):
            for i in range(n):
                out[simd.pointer(labels)[i]] += _capped(values[i], caps[i], scales[i])
        else:
            total = 0
            for i in range(n):
                total += _capped(values[i], caps[i], scales[i])
            out[0] = total
