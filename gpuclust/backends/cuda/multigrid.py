"""The card's `MultigridKernels`."""

import itertools

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.edges import transposed
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.families.multigrid import DOMINANT, STEP, Smoother
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float64s, Labels

__all__ = ["aggregate", "multiply", "smoother", "transposed"]

MULTIGRID = KernelFile("multigrid", REAL=("double",))
_VARIANT = MULTIGRID.variant(8)
#: A sheet of a million nodes takes a few hundred rounds. A path would take one for every third
#: node, so after `MOST_ROUNDS` one thread finishes, `SERIAL_ENTRIES` at a time.
ROUNDS_PER_WAIT, MOST_ROUNDS, SERIAL_ENTRIES = 16, 1024, 2**20
PRODUCT_TERMS = 2**23  # that are listed and sorted at once, in about 500 MB


def smoother(gpu: Gpu, matrix: Graph, smooth: Float64s) -> Smoother:
    out = Smoother(*map(gpu.xp.empty_like, (smooth, matrix.weights, smooth)))
    gpu.launch(_VARIANT, "smoother", gpu.blocks(len(smooth)), matrix, smooth, STEP, DOMINANT, *out)
    return out


def aggregate(
    gpu: Gpu, matrix: Graph, smooth: Float64s, heaviest: Float64s, share: float
) -> Labels:
    xp, n = gpu.xp, len(smooth)
    blocks, level = gpu.blocks(n), (matrix, smooth, heaviest, share)
    is_waiting, founders = xp.empty(n, bool), xp.full(n, -1, np.int32)
    sets = matrix.indptr, xp.empty_like(matrix.indices), is_waiting, founders, n
    claims = xp.zeros(n, np.int64)
    gpu.launch(_VARIANT, "list_strong", blocks, *level, sets)
    for turn in range(1, MOST_ROUNDS + 1):
        gpu.launch(_VARIANT, "claim_sets", blocks, sets, turn, claims)
        gpu.launch(_VARIANT, "take_claimed", blocks, sets, turn, claims)
        if turn % ROUNDS_PER_WAIT == 0 and not is_waiting.any():
            break
    else:
        step = max(1, SERIAL_ENTRIES * n // len(matrix.indices))
        for first in range(0, n, step):
            gpu.launch(_VARIANT, "take_in_order", 1, sets, first, min(first + step, n))
    counts = xp.cumsum(founders == xp.arange(n, dtype=np.int32), dtype=np.int32)
    labels = xp.empty(n, np.int32)
    gpu.launch(_VARIANT, "join_aggregates", blocks, *level, founders, counts, labels)
    return labels


def multiply(gpu: Gpu, left: Graph, right: Graph) -> Graph:
    """List the terms of some rows, sort them by their cell of the result, and add each cell's."""
    xp, n = gpu.xp, left.n_rows
    zero = xp.zeros(1, np.int64)
    terms_before = xp.cumsum(xp.concatenate([zero, xp.diff(right.indptr)[left.indices]]))
    row_starts = terms_before[left.indptr]
    limits = xp.arange(PRODUCT_TERMS, max(int(row_starts[-1]), PRODUCT_TERMS), PRODUCT_TERMS)
    cuts = xp.concatenate([zero, xp.searchsorted(row_starts, limits), zero + n])
    chunks = itertools.pairwise(xp.stack([cuts, row_starts[cuts]], axis=1).tolist())
    lengths, indices, weights = [zero], [], []
    for (first, offset), (stop, end) in chunks:
        cells, terms = xp.empty(end - offset, np.int64), xp.empty(end - offset, np.float64)
        arguments = left, right, first, stop, terms_before, cells, terms
        gpu.launch(_VARIANT, "list_terms", gpu.blocks(32 * (stop - first)), *arguments)
        order, is_first = xp.argsort(cells, kind="stable"), xp.empty(len(cells), bool)
        listed = len(cells), order, cells, terms, is_first
        gpu.launch(_VARIANT, "add_terms", gpu.blocks(len(cells)), *listed)
        kept = xp.flatnonzero(is_first)
        lengths.append(xp.diff(xp.searchsorted(kept, row_starts[first : stop + 1] - offset)))
        indices.append((cells[kept] & 2**31 - 1).astype(np.int32))
        weights.append(terms[kept])
    indptr = xp.cumsum(xp.concatenate(lengths))
    return Graph(indptr, xp.concatenate(indices), xp.concatenate(weights), right.n_columns)
