"""The card's `LeidenKernels`."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.families.leiden import ROUNDS, Network, Partition
from gpuclust.backends.records import Graph
from gpuclust.backends.sparse_points import entry_rows
from gpuclust.host.types import Int64s, Labels, Mask

__all__ = ["aggregate", "integer_weights", "mover"]

SHORT_ROW = 128  #: the most edges that a warp adds up in shared memory, as in ``leiden.cu``
LEIDEN = KernelFile("leiden", REAL=("double",))
_VARIANT = LEIDEN.variant(8)


class CudaMover:
    def __init__(self, gpu: Gpu, network: Network, penalty: float) -> None:
        self._gpu, self._network, self._penalty, xp = gpu, network, penalty, gpu.xp
        n, degrees = len(network.strengths), xp.diff(network.indptr)
        n_runs, slots = math.ceil(n / ROUNDS), xp.where(degrees > SHORT_ROW, 2 * degrees, 0)
        self._round = xp.empty(n_runs, np.int32), xp.empty(n_runs, np.int32), n, n_runs
        ends = xp.cumsum(slots)
        size = int(ends[-1])
        self._spill = (xp.empty(size, np.int32), xp.empty(size, np.int64), size), ends - slots

    def sweep(self, partition: Partition, active: Mask, seed: int) -> int:
        return int(self._run(partition, active, None, seed)[0])

    def refine(self, parts: Partition, communities: Labels, seed: int) -> None:
        self._run(parts, self._gpu.xp.ones(len(communities), bool), communities, seed)

    def _run(self, state: Partition, active: Mask, communities: Labels | None, seed: int) -> Int64s:
        gpu, network, n_runs = self._gpu, self._network, self._round[-1]
        sweep, moved = (*state, active, communities, *self._round), gpu.xp.zeros(1, np.int64)
        choice = network, sweep, self._penalty, *self._spill
        for turn in range(ROUNDS):
            gpu.launch(_VARIANT, "list_round", gpu.blocks(n_runs), sweep, seed, turn)
            gpu.launch(_VARIANT, "choose_targets", gpu.blocks(32 * n_runs), *choice)
            gpu.launch(_VARIANT, "move_nodes", gpu.blocks(n_runs), network, sweep, moved)
        return moved


mover = CudaMover


def integer_weights(gpu: Gpu, graph: Graph, largest: float, scale: float) -> tuple[Int64s, Int64s]:
    xp, rows = gpu.xp, entry_rows(gpu.xp, graph.indptr, len(graph.indices))
    weights = -xp.floor(graph.weights / largest * -scale).astype(np.int64)
    before = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(weights)])
    return xp.where(graph.indices == rows, 0, weights), xp.diff(before[graph.indptr])


def aggregate(gpu: Gpu, network: Network, groups: Labels, strengths: Int64s) -> Network:
    """Sort the edges between groups by their cell of the result, and add each cell's."""
    xp, n = gpu.xp, len(strengths)
    rows = groups[entry_rows(xp, network.indptr, len(network.indices))]
    columns = groups[network.indices]
    between = xp.flatnonzero(rows != columns)
    cells = rows[between].astype(np.int64) * n + columns[between]
    order = xp.argsort(cells, kind="stable")
    cells, running = cells[order], xp.cumsum(network.weights[between[order]])
    lasts = xp.flatnonzero(cells != xp.concatenate([cells[1:], xp.full(1, -1, np.int64)]))
    cells, weights = cells[lasts], xp.diff(xp.concatenate([xp.zeros(1, np.int64), running[lasts]]))
    indptr = xp.searchsorted(cells, xp.arange(n + 1, dtype=np.int64) * n).astype(np.int64)
    return Network(indptr, (cells % n).astype(np.int32), weights, strengths)
