"""Products of tall blocks with sparse matrices, with each other and with small matrices.

A block's row lies in the lanes of a vector, so each entry of a result is one chain of FMAs in index
order, whatever the vector's width. Memory bandwidth is the limit.
"""

from collections.abc import Sequence

import numpy as np

from gpuclust.backends.blocks import MOST_INPUTS, MOST_OUTPUTS, gram_run
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.edges import csr_pointers
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.cpu.tiles import panel_offsets
from gpuclust.backends.records import Graph
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for, scratch
from gpuclust.host.types import Float64s

WIDEST = 16 if simd.AVX512 else 8  # lanes that leave registers for four running sums
BATCH = 32  # rows that stay in the first-level cache while their columns take turns

Blocks = tuple[Float64s, ...]
Stack = tuple[tuple[Pointer, int], ...]  # the start and the width of each block
_ABSENT = np.empty((0, 0))


_widest, _sixteen, _eight, _four = map(simd.float64_zeros, (WIDEST, 16, 8, 4))


def _padded(blocks: Sequence[Float64s], count: int) -> Blocks:
    """Return a tuple of one length, so that a kernel is compiled once."""
    return (*blocks, *[_ABSENT] * (count - len(blocks)))


def block_memory(n_rows: int, width: int) -> Float64s:
    return scratch(n_rows * width, np.float64).reshape(n_rows, width)


def sparse_product(
    matrix: Graph,
    block: Float64s,
    out: Float64s,
    base: Float64s | None = None,
    factors: Float64s | None = None,
) -> None:
    width = block.shape[1]
    cost = (4 + len(matrix.indices) / max(len(out), 1)) * (2 + width / 4)
    terms = _ABSENT if base is None else base, np.ones(width) if factors is None else factors
    parallel_for(_sparse_product, len(out), cost, matrix, block, *terms, out)


@kernel
def _sparse_product(
    start: int,
    stop: int,
    graph: Graph,
    block: Float64s,
    base: Float64s,
    factors: Float64s,
    out: Float64s,
) -> None:
    matrix = csr_pointers(graph)
    dense = simd.pointer(block), simd.pointer(base), simd.pointer(factors), simd.pointer(out)
    width, has_base = block.shape[1], len(base) > 0
    for first in range(start, stop, BATCH):
        rows, column = (first, min(first + BATCH, stop)), np.int64(0)
        while column + 16 <= width:
            _sparse_rows(_sixteen(), False, rows, column, width, matrix, dense, has_base)
            column += 16
        if width - column == 12:
            _sparse_rows(_eight(), True, rows, column, width, matrix, dense, has_base)
        elif width - column == 8:
            _sparse_rows(_eight(), False, rows, column, width, matrix, dense, has_base)
        elif width - column == 4:
            _sparse_rows(_four(), False, rows, column, width, matrix, dense, has_base)


@helper
def _sparse_rows(
    zero: Vector,
    has_tail: bool,
    rows: tuple[int, int],
    column: int,
    width: int,
    matrix: tuple[Pointer, ...],
    dense: tuple[Pointer, ...],
    has_base: bool,
) -> None:
    """A tail is four more columns after eight, since LLVM lowers twelve lanes badly.

    A second pass over the entries would make a product with twelve columns 60% slower.
    """
    indptr, indices, weights = matrix
    block, base, factors, out = dense
    block, scale = simd.advance(block, column), simd.load_like(factors, column, zero)
    for row in range(rows[0], rows[1]):
        at, tail = row * width + column, _four()
        total = simd.load_like(base, at, zero) * scale if has_base else zero
        if has_tail and has_base:
            tail = simd.load_like(base, at + 8, tail) * simd.load_like(factors, column + 8, tail)
        for entry in range(indptr[row], indptr[row + 1]):
            values, weight = simd.advance(block, indices[entry] * width), weights[entry]
            total = simd.fma(simd.load_like(values, 0, zero), weight, total)
            if has_tail:
                tail = simd.fma(simd.load_like(values, 8, tail), weight, tail)
        simd.store(out, at, total)
        if has_tail:
            simd.store(out, at + 8, tail)


def block_gram(lefts: Sequence[Float64s], right: Float64s) -> Float64s:
    n, shape = len(right), (sum(left.shape[1] for left in lefts), right.shape[1])
    size = shape[0] * shape[1]
    run = gram_run(n, size)
    partial = block_memory(-(-n // run), size).reshape(-1, *shape)
    arguments = run, _padded(lefts, MOST_INPUTS), right, partial
    parallel_for(_block_gram, len(partial), run * (size / 8 + shape[0]), *arguments, multiple=1)
    return np.add.reduce(partial, axis=0)  # along the slowest axis, NumPy adds in order


@kernel
def _block_gram(
    start: int, stop: int, run: int, lefts: Blocks, right: Float64s, partial: Float64s
) -> None:
    n, width = right.shape
    for part in range(start, stop):
        end = min(n, (part + 1) * run)
        for first in range(part * run, end, BATCH):
            count, y = min(BATCH, end - first), simd.advance(simd.pointer(right), first * width)
            out = simd.advance(simd.pointer(partial), part * partial.shape[1] * width)
            for left in lefts:
                across, column = left.shape[1], np.int64(0)
                x = simd.advance(simd.pointer(left), first * across)
                while column + WIDEST <= width:
                    _gram_rows(_widest(), count, x, across, y, column, width, out)
                    column += WIDEST
                if column + 8 <= width:
                    _gram_rows(_eight(), count, x, across, y, column, width, out)
                    column += 8
                if column < width:
                    _gram_rows(_four(), count, x, across, y, column, width, out)
                out = simd.advance(out, across * width)


@helper
def _gram_rows(
    zero: Vector,
    count: int,
    x: Pointer,
    across: int,
    y: Pointer,
    column: int,
    width: int,
    out: Pointer,
) -> None:
    y, out = simd.advance(y, column), simd.advance(out, column)
    for i in range(0, across, 4):
        i0, i1, i2, i3 = panel_offsets(i, across, 1)
        s0, s1 = simd.load_like(out, i0 * width, zero), simd.load_like(out, i1 * width, zero)
        s2, s3 = simd.load_like(out, i2 * width, zero), simd.load_like(out, i3 * width, zero)
        for row in range(count):
            values, own = simd.load_like(y, row * width, zero), simd.advance(x, row * across)
            simd.prefetch(own, BATCH * across + i)
            s0, s1 = simd.fma(values, own[i0], s0), simd.fma(values, own[i1], s1)
            s2, s3 = simd.fma(values, own[i2], s2), simd.fma(values, own[i3], s3)
        simd.store(out, i0 * width, s0)
        simd.store(out, i1 * width, s1)
        simd.store(out, i2 * width, s2)
        simd.store(out, i3 * width, s3)


def block_update(
    blocks: Sequence[Float64s], coefficients: Float64s, outs: Sequence[Float64s]
) -> None:
    aligned = block_memory(*coefficients.shape)
    aligned[:] = coefficients
    arguments = _padded(blocks, MOST_INPUTS), aligned, _padded(outs, MOST_OUTPUTS)
    parallel_for(_block_update, len(outs[0]), aligned.size / 8 + sum(aligned.shape), *arguments)


@kernel
def _block_update(
    start: int, stop: int, blocks: Blocks, coefficients: Float64s, outs: Blocks
) -> None:
    a, b, c, d = blocks
    inputs = (
        (simd.pointer(a), a.shape[1]),
        (simd.pointer(b), b.shape[1]),
        (simd.pointer(c), c.shape[1]),
        (simd.pointer(d), d.shape[1]),
    )
    step = coefficients.shape[1]
    for first in range(start, stop, BATCH):
        rows, factors = (first, min(first + BATCH, stop)), simd.pointer(coefficients)
        for result in outs:
            out, width, column = simd.pointer(result), result.shape[1], np.int64(0)
            while column + WIDEST <= width:
                _update_rows(_widest(), rows, inputs, factors, step, column, width, out)
                column += WIDEST
            if column + 8 <= width:
                _update_rows(_eight(), rows, inputs, factors, step, column, width, out)
                column += 8
            if column < width:
                _update_rows(_four(), rows, inputs, factors, step, column, width, out)
            factors = simd.advance(factors, width)


@helper
def _update_rows(
    zero: Vector,
    rows: tuple[int, int],
    inputs: Stack,
    factors: Pointer,
    step: int,
    column: int,
    width: int,
    out: Pointer,
) -> None:
    for row in range(rows[0], rows[1], 4):
        r0, r1, r2, r3 = panel_offsets(row, rows[1], 1)
        s0 = s1 = s2 = s3 = zero
        at = column
        for x, across in inputs:
            x0, x1 = simd.advance(x, r0 * across), simd.advance(x, r1 * across)
            x2, x3 = simd.advance(x, r2 * across), simd.advance(x, r3 * across)
            for i in range(across):
                values = simd.load_like(factors, at, zero)
                s0, s1 = simd.fma(values, x0[i], s0), simd.fma(values, x1[i], s1)
                s2, s3 = simd.fma(values, x2[i], s2), simd.fma(values, x3[i], s3)
                at += step
        simd.store(out, r0 * width + column, s0)
        simd.store(out, r1 * width + column, s1)
        simd.store(out, r2 * width + column, s2)
        simd.store(out, r3 * width + column, s3)
