"""Products of tall blocks with sparse matrices, with each other and with small matrices."""

import math
from collections.abc import Sequence

import numpy as np

from gpuclust.backends.blocks import MOST_INPUTS, gram_run
from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float64s

TALL, NARROW = 64, 16  #: a tile of a result, as in ``blocks.cu``
GATHER_COST = 16  # in terms, of reading one value from anywhere in memory
BLOCKS = KernelFile("blocks", REAL=("double",))
_VARIANT = BLOCKS.variant(8)


def _stack(blocks: Sequence[Float64s], rows: slice) -> tuple[Float64s | int | None, ...]:
    """Return the fields of a ``Stack`` of those rows."""
    spare, widths = MOST_INPUTS - len(blocks), [block.shape[1] for block in blocks]
    return (*(block[rows] for block in blocks), *[None] * spare, *widths, *[0] * spare)


def block_memory(gpu: Gpu, n_rows: int, width: int) -> Float64s:
    return gpu.xp.empty((n_rows, width), np.float64)


def sparse_product(
    gpu: Gpu,
    matrix: Graph,
    block: Float64s,
    out: Float64s,
    base: Float64s | None = None,
    factors: Float64s | None = None,
) -> None:
    row_cost = GATHER_COST * len(matrix.indices) / max(len(out), 1) * out.shape[1]
    for rows in gpu.spans(len(out), row_cost):
        part, added = out[rows], None if base is None else base[rows]
        entries = matrix.indptr[rows.start :], matrix.indices, matrix.weights
        arguments = *entries, *part.shape, block, added, factors, part
        gpu.launch(_VARIANT, "sparse_product", gpu.blocks(part.size // 2), *arguments)


def block_gram(gpu: Gpu, lefts: Sequence[Float64s], right: Float64s) -> Float64s:
    (n, width), across = right.shape, sum(left.shape[1] for left in lefts)
    out, run = gpu.xp.empty((across, width), np.float64), gram_run(n, across * width)
    n_runs = math.ceil(n / run)
    partial = gpu.xp.empty(n_runs * out.size, np.float64)
    tiles = math.ceil(across / TALL) * math.ceil(width / NARROW)
    for rows in gpu.spans(n, out.size, itemsize=8, multiple=run):
        count, sums = rows.stop - rows.start, partial[rows.start // run * out.size :]
        arguments = _stack(lefts, rows), right[rows], count, width, run, sums
        gpu.launch(_VARIANT, "block_gram", tiles * math.ceil(count / run), *arguments)
    gpu.launch(_VARIANT, "add_runs", gpu.blocks(out.size), partial, n_runs, out.size, out)
    return out


def block_update(
    gpu: Gpu, blocks: Sequence[Float64s], coefficients: Float64s, outs: Sequence[Float64s]
) -> None:
    for rows in gpu.spans(len(outs[0]), coefficients.size, itemsize=8):
        count = rows.stop - rows.start
        tiles = math.ceil(count / TALL) * math.ceil(coefficients.shape[1] / NARROW)
        arguments = _stack(blocks, rows), coefficients, count, _stack(outs, rows)
        gpu.launch(_VARIANT, "block_update", tiles, *arguments)
