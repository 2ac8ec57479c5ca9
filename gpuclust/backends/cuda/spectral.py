"""The card's `SpectralKernels`."""

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.families.spectral import Links, Ordering
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float64s, Int32s, Integers, Labels

__all__ = ["breadth_first_order", "fill_laplacian", "row_sums", "sample_links"]

SPECTRAL = KernelFile("spectral", REAL=("double",))
_VARIANT = SPECTRAL.variant(8)
SEARCH_STEPS = 2**16  # in one launch of the search: each waits some ten microseconds for memory


def row_sums(gpu: Gpu, graph: Graph) -> tuple[Float64s, Float64s]:
    n = graph.n_rows
    degrees, loops = gpu.xp.empty(n, np.float64), gpu.xp.empty(n, np.float64)
    gpu.launch(_VARIANT, "row_sums", gpu.blocks(n), n, graph, degrees, loops)
    return degrees, loops


def breadth_first_order(gpu: Gpu, graph: Graph) -> Int32s:
    xp, n = gpu.xp, graph.n_rows
    nodes, tickets, ends = xp.empty(n, np.int32), xp.full(n, 2**62, np.int64), xp.empty(2, np.int64)
    head = tail = 0
    while tail < n:
        if head == tail:  # a component is complete
            seed = int(tickets.argmax())
            nodes[tail], tickets[seed], tail = seed, -1, tail + 1
        arguments = graph, head, tail, SEARCH_STEPS, tickets, nodes, ends
        gpu.launch(_VARIANT, "breadth_first_order", 1, *arguments)
        head, tail = ends.tolist()
    return nodes


def fill_laplacian(
    gpu: Gpu, graph: Graph, ordering: Ordering, mass: Float64s, shift: float, out: Graph
) -> None:
    arguments = graph, *ordering, mass, 1 / gpu.xp.sqrt(mass), shift, out
    gpu.launch(_VARIANT, "fill_laplacian", gpu.blocks(len(mass)), *arguments)


def sample_links(
    gpu: Gpu, table: Float64s, first: int, labels: Labels, keys: Integers, links: Links
) -> None:
    arguments = table, *table.shape, first, labels, keys, *links
    gpu.launch(_VARIANT, "sample_links", gpu.blocks(links.weights.size), *arguments)
