"""Making graphs symmetric, and finding their connected components."""

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.neighbors import Merge
from gpuclust.backends.records import Graph
from gpuclust.host.types import Int32s

EDGES = KernelFile("edges", REAL=("double",))


def transposed(gpu: Gpu, graph: Graph) -> Graph:
    xp = gpu.xp
    order = xp.argsort(graph.indices, kind="stable")
    indptr = xp.searchsorted(graph.indices[order], xp.arange(graph.n_columns + 1, dtype=np.int32))
    rows = xp.searchsorted(graph.indptr, order, side="right") - 1
    return Graph(indptr.astype(np.int64), rows.astype(np.int32), graph.weights[order], graph.n_rows)


def symmetrized(gpu: Gpu, graph: Graph, how: Merge) -> Graph:
    xp, n = gpu.xp, graph.n_rows
    launch = EDGES.variant(8), "merge_rows", gpu.blocks(n), n, graph, transposed(gpu, graph), how
    counts = xp.zeros(n + 1, np.int64)
    gpu.launch(*launch, (counts, None, None, 0))
    indptr = xp.cumsum(counts)
    size = int(indptr[-1])
    out = Graph(indptr, xp.empty(size, np.int32), xp.empty(size, np.float64), n)
    if size:
        gpu.launch(*launch, out)
    return out


def component_roots(gpu: Gpu, graph: Graph) -> Int32s:
    n = graph.n_rows
    parents, roots = gpu.xp.arange(n, dtype=np.int32), gpu.xp.empty(n, np.int32)
    gpu.launch(EDGES.variant(8), "join_edges", gpu.blocks(4 * n), n, graph, parents)
    gpu.launch(EDGES.variant(8), "find_roots", gpu.blocks(n), n, parents, roots)
    return roots
