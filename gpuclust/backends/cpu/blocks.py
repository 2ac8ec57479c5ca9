"""Products of tall blocks with sparse matrices, with each other and with small matrices.

A block's row lies in the lanes of a vector, so each entry of a result is one chain of FMAs in index
order, whatever the vector's width. Memory bandwidth is the limit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from gpuclust.backends.blocks import LINK_SLOTS, MOST_INPUTS, MOST_OUTPUTS, Links, gram_run
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.threads import parallel_for, scratch
from gpuclust.backends.cpu.tiles import panel_offsets
from gpuclust.backends.records import Graph
from gpuclust.jit import helper, kernel

WIDEST = 16 if simd.AVX512 else 8  # lanes that leave registers for four running sums
GRAM_ROWS = 32  # of every block stay in the first-level cache while their columns are paired
LOOKAHEAD = 24  # entries between asking for a row of the block and using it

_ABSENT = np.empty((0, 0))


def _zeros(lanes: int) -> Any:
    @intrinsic
    def zeros(_: Any) -> Any:
        vector = simd.Vector(types.float64, lanes)
        return vector(), lambda context, *_: context.get_value_type(vector)(None)

    return zeros


_widest, _eight, _four = _zeros(WIDEST), _zeros(8), _zeros(4)


def _padded(blocks: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, ...]:
    """A tuple of one length, so that a kernel is compiled once."""
    return (*blocks, *[_ABSENT] * (count - len(blocks)))


def block_memory(size: int) -> np.ndarray:
    return scratch(size, np.float64)


def sparse_product(
    matrix: Graph,
    block: np.ndarray,
    out: np.ndarray,
    base: np.ndarray | None = None,
    factors: np.ndarray | None = None,
) -> None:
    width = block.shape[1]
    cost = (4 + len(matrix.indices) / max(len(out), 1)) * (2 + width / 4)
    terms = _ABSENT if base is None else base, np.ones(width) if factors is None else factors
    parallel_for(_sparse_product, len(out), cost, *matrix[:3], block, *terms, out)


@kernel
def _sparse_product(
    start: int,
    stop: int,
    indptr: Any,
    indices: Any,
    weights: Any,
    block: Any,
    base: Any,
    factors: Any,
    out: Any,
) -> None:
    matrix = simd.pointer(indptr), simd.pointer(indices), simd.pointer(weights), len(indices) - 1
    dense = simd.pointer(block), simd.pointer(base), simd.pointer(factors), simd.pointer(out)
    width, has_base = block.shape[1], len(base) > 0
    for first in range(start, stop, GRAM_ROWS):
        last, column = min(first + GRAM_ROWS, stop), 0
        while column + WIDEST <= width:
            column += _sparse_rows(_widest(), first, last, column, width, matrix, dense, has_base)
        if column + 8 <= width:
            column += _sparse_rows(_eight(), first, last, column, width, matrix, dense, has_base)
        if column < width:
            _sparse_rows(_four(), first, last, column, width, matrix, dense, has_base)


@intrinsic
def _lanes(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


@helper
def _sparse_rows(
    zero: Any,
    first: int,
    last: int,
    column: int,
    width: int,
    matrix: Any,
    dense: Any,
    has_base: bool,
) -> int:
    indptr, indices, weights, final = matrix
    block, base, factors, out = dense
    block, scale = simd.advance(block, column), simd.load_like(factors, column, zero)
    for row in range(first, last):
        at = row * width + column
        total = simd.load_like(base, at, zero) * scale if has_base else zero
        for entry in range(indptr[row], indptr[row + 1]):
            simd.prefetch(block, indices[min(entry + LOOKAHEAD, final)] * width)
            total = simd.fma(
                simd.load_like(block, indices[entry] * width, zero), weights[entry], total
            )
        simd.store(out, at, total)
    return _lanes(zero)


def block_gram(lefts: Sequence[np.ndarray], right: np.ndarray) -> np.ndarray:
    n, shape = len(right), (sum(left.shape[1] for left in lefts), right.shape[1])
    size = shape[0] * shape[1]
    run = gram_run(n, size)
    partial = block_memory(-(-n // run) * size).reshape(-1, *shape)
    arguments = run, _padded(lefts, MOST_INPUTS), right, partial
    parallel_for(_block_gram, len(partial), run * (size / 8 + shape[0]), *arguments, multiple=1)
    return np.add.reduce(partial, axis=0)  # along the slowest axis, NumPy adds in order


@kernel
def _block_gram(start: int, stop: int, run: int, lefts: Any, right: Any, partial: Any) -> None:
    n, width = right.shape
    for part in range(start, stop):
        end = min(n, (part + 1) * run)
        for first in range(part * run, end, GRAM_ROWS):
            count, y = min(GRAM_ROWS, end - first), simd.advance(simd.pointer(right), first * width)
            out = simd.advance(simd.pointer(partial), part * partial.shape[1] * width)
            for left in lefts:
                across, column = left.shape[1], 0
                x = simd.advance(simd.pointer(left), first * across)
                while column + WIDEST <= width:
                    column += _gram_rows(_widest(), count, x, across, y, column, width, out)
                if column + 8 <= width:
                    column += _gram_rows(_eight(), count, x, across, y, column, width, out)
                if column < width:
                    _gram_rows(_four(), count, x, across, y, column, width, out)
                out = simd.advance(out, across * width)


@helper
def _gram_rows(
    zero: Any, count: int, x: Any, across: int, y: Any, column: int, width: int, out: Any
) -> int:
    y, out = simd.advance(y, column), simd.advance(out, column)
    for i in range(0, across, 4):
        i0, i1, i2, i3 = panel_offsets(i, across, 1)
        s0, s1 = simd.load_like(out, i0 * width, zero), simd.load_like(out, i1 * width, zero)
        s2, s3 = simd.load_like(out, i2 * width, zero), simd.load_like(out, i3 * width, zero)
        for row in range(count):
            values, own = simd.load_like(y, row * width, zero), simd.advance(x, row * across)
            simd.prefetch(own, GRAM_ROWS * across + i)
            s0, s1 = simd.fma(values, own[i0], s0), simd.fma(values, own[i1], s1)
            s2, s3 = simd.fma(values, own[i2], s2), simd.fma(values, own[i3], s3)
        simd.store(out, i0 * width, s0)
        simd.store(out, i1 * width, s1)
        simd.store(out, i2 * width, s2)
        simd.store(out, i3 * width, s3)
    return _lanes(zero)


def block_update(
    blocks: Sequence[np.ndarray], coefficients: np.ndarray, outs: Sequence[np.ndarray]
) -> None:
    aligned = block_memory(coefficients.size).reshape(coefficients.shape)
    aligned[:] = coefficients
    arguments = _padded(blocks, MOST_INPUTS), aligned, _padded(outs, MOST_OUTPUTS)
    parallel_for(_block_update, len(outs[0]), aligned.size / 8 + sum(aligned.shape), *arguments)


@kernel
def _block_update(start: int, stop: int, blocks: Any, coefficients: Any, outs: Any) -> None:
    a, b, c, d = blocks
    inputs = (
        (simd.pointer(a), a.shape[1]),
        (simd.pointer(b), b.shape[1]),
        (simd.pointer(c), c.shape[1]),
        (simd.pointer(d), d.shape[1]),
    )
    step = coefficients.shape[1]
    for first in range(start, stop, GRAM_ROWS):
        rows, factors = (first, min(first + GRAM_ROWS, stop)), simd.pointer(coefficients)
        for result in outs:
            out, width, column = simd.pointer(result), result.shape[1], 0
            while column + WIDEST <= width:
                column += _update_rows(_widest(), rows, inputs, factors, step, column, width, out)
            if column + 8 <= width:
                column += _update_rows(_eight(), rows, inputs, factors, step, column, width, out)
            if column < width:
                _update_rows(_four(), rows, inputs, factors, step, column, width, out)
            factors = simd.advance(factors, width)


@helper
def _update_rows(
    zero: Any, rows: Any, inputs: Any, factors: Any, step: int, column: int, width: int, out: Any
) -> int:
    for row in range(rows[0], rows[1], 4):
        r0, r1, r2, r3 = panel_offsets(row, rows[1], 1)
        s0 = s1 = s2 = s3 = zero
        at = column
        for x, across in inputs:
            x0, x1 = simd.advance(x, r0 * across), simd.advance(x, r1 * across)
            x2, x3 = simd.advance(x, r2 * across), simd.advance(x, r3 * across)
            for i in range(across):
                values = simd.load_like(factors, at, zero)
                simd.prefetch(x0, GRAM_ROWS * across + 4 * i)
                s0, s1 = simd.fma(values, x0[i], s0), simd.fma(values, x1[i], s1)
                s2, s3 = simd.fma(values, x2[i], s2), simd.fma(values, x3[i], s3)
                at += step
        simd.store(out, r0 * width + column, s0)
        simd.store(out, r1 * width + column, s1)
        simd.store(out, r2 * width + column, s2)
        simd.store(out, r3 * width + column, s3)
    return _lanes(zero)


def sample_links(
    table: np.ndarray, first: int, labels: np.ndarray, keys: np.ndarray, links: Links
) -> None:
    parallel_for(_sample_links, len(table), 3 * table.shape[1], table, first, labels, keys, *links)


@kernel
def _sample_links(
    start: int, stop: int, table: Any, first: int, labels: Any, keys: Any, columns: Any, sums: Any
) -> None:
    label, key, width = simd.pointer(labels), simd.pointer(keys), table.shape[1]
    for row in range(start, stop):
        entries = simd.advance(simd.pointer(table), row * width - first)
        picks = simd.advance(simd.pointer(columns), row * LINK_SLOTS)
        totals = simd.advance(simd.pointer(sums), row * LINK_SLOTS)
        own_label, own_key = label[row], key[row]
        for j in range(first, first + width):
            slot, weight = j & (LINK_SLOTS - 1), entries[j] if label[j] != own_label else 0.0
            total, pick = totals[slot] + weight, picks[slot]
            draw = np.int64((own_key * key[j]) >> np.uint64(11)) * 2.0**-53
            totals[slot], picks[slot] = total, j if draw * total < weight else pick
