"""Products of tall blocks with sparse matrices, with each other and with small matrices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuclust.backends.blocks import MOST_INPUTS, WIDTH_STEP, Links, gram_run
from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.records import Array, Graph

TALL, NARROW = 64, 16  #: a tile of a result, as in ``blocks.cu``
BLOCKS = KernelFile("blocks", REAL=("double",))
_VARIANT = BLOCKS.variant(8)


def _stack(blocks: Sequence[Array]) -> tuple[Any, ...]:
    """The fields of a ``Stack``."""
    spare = MOST_INPUTS - len(blocks)
    return (*blocks, *[None] * spare, *(block.shape[1] for block in blocks), *[0] * spare)


def block_memory(gpu: Gpu, size: int) -> Array:
    return gpu.xp.empty(size, np.float64)


def sparse_product(
    gpu: Gpu,
    matrix: Graph,
    block: Array,
    out: Array,
    base: Array | None = None,
    factors: Array | None = None,
) -> None:
    arguments = *matrix[:3], *out.shape, block, base, factors, out
    gpu.launch(_VARIANT, "sparse_product", gpu.blocks(out.size // (WIDTH_STEP // 2)), *arguments)


def block_gram(gpu: Gpu, lefts: Sequence[Array], right: Array) -> Array:
    (n, width), across = right.shape, sum(left.shape[1] for left in lefts)
    out, run = gpu.xp.empty((across, width), np.float64), gram_run(n, across * width)
    n_runs = math.ceil(n / run)
    partial = gpu.xp.empty(n_runs * out.size, np.float64)
    tiles = n_runs * math.ceil(across / TALL) * math.ceil(width / NARROW)
    gpu.launch(_VARIANT, "block_gram", tiles, _stack(lefts), right, n, width, run, partial)
    gpu.launch(_VARIANT, "add_runs", gpu.blocks(out.size), partial, n_runs, out.size, out)
    return out


def block_update(
    gpu: Gpu, blocks: Sequence[Array], coefficients: Array, outs: Sequence[Array]
) -> None:
    n = len(outs[0])
    tiles = math.ceil(n / TALL) * math.ceil(coefficients.shape[1] / NARROW)
    gpu.launch(_VARIANT, "block_update", tiles, _stack(blocks), coefficients, n, _stack(outs))


def sample_links(
    gpu: Gpu, table: Array, first: int, labels: Array, keys: Array, links: Links
) -> None:
    arguments = table, *table.shape, first, labels, keys, *links
    gpu.launch(_VARIANT, "sample_links", gpu.blocks(links.weights.size), *arguments)
