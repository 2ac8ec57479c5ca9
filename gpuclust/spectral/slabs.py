"""A dense affinity, seen a slab of columns at a time, so that no n × n array has to exist."""

from collections.abc import Callable, Iterator

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.spectral import LINK_SLOTS, Links, spectral_kernels
from gpuclust.backends.neighbors import Merge
from gpuclust.backends.records import Graph
from gpuclust.graphs.sparse import from_edges
from gpuclust.host import progress
from gpuclust.host.types import Float64s, Labels
from gpuclust.rows.random import row_uniforms

SLAB = 96  # columns: whole vectors, but no power of two, whose rows would share cache sets
LEAST_CELLS = 300_000  # fewer rows get wider slabs, since a call would outlast its work
WORKSPACE = 384 * 2**20  # bytes of slabs that are kept; the rest are computed at every pass


class Slabs:
    """Yields each slab's first column and the slab, with zeros in place of the diagonal."""

    def __init__(self, backend: Backend, n: int, columns: Callable[[slice], Float64s]) -> None:
        self.backend, self.n, self.columns = backend, n, columns
        self.diagonal = backend.xp.empty(n, np.float64)  #: complete after the first pass
        self._kept: dict[int, Float64s] = {}

    def __iter__(self) -> Iterator[tuple[int, Float64s]]:
        step = SLAB * max(LEAST_CELLS // (SLAB * self.n), 1)
        for first in progress.steps(range(0, self.n, step), "similarities", inner=True):
            slab = self._kept.get(first)
            if slab is None:
                slab = self.columns(slice(first, first + step))
                width = slab.shape[1]
                diagonal = slab[first : first + width].reshape(-1)[:: width + 1]
                self.diagonal[first : first + width] = diagonal
                diagonal[:] = 0
                if 8 * self.n * (first + width) <= WORKSPACE:
                    self._kept[first] = slab
            yield first, slab

    def sample(self, labels: Labels) -> tuple[Graph, Float64s]:
        """Return a sparse sample of the edges between different labels, and those edges' row sums.

        The sample's weights are right on average, and it has an edge at every row that has any.
        """
        xp, shape = self.backend.xp, (self.n, LINK_SLOTS)
        links = Links(xp.zeros(shape, np.int32), xp.zeros(shape, np.float64))
        keys = (row_uniforms(xp, 0, 0, self.n) * 2.0**53).astype(np.uint64)
        keys *= np.uint64(0x9E3779B97F4A7C15)  # odd numbers, with all 64 bits in use
        kernels = spectral_kernels(self.backend)
        for first, slab in self:
            kernels.sample_links(slab, first, labels, keys, links)
        rows, slots = xp.nonzero(links.weights)
        edges = rows.astype(np.int32), links.columns[rows, slots], links.weights[rows, slots]
        graph = from_edges(self.backend, *edges, (self.n, self.n))
        sums = sum((links.weights[:, slot] for slot in range(1, LINK_SLOTS)), links.weights[:, 0])
        return self.backend.symmetrized(graph, Merge.MEAN), sums
