"""A Laplacian in the form that the eigensolver sees.

Every kind is the problem ``(D - A) x = λ M x`` for a diagonal mass M. With ``v = M^½ x`` that is an
ordinary symmetric problem, and the masses are at least the degrees, so its eigenvalues lie in
[0, 2]. A self-loop adds to D and to A alike, so it is left out of both and counts in M alone.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Array
from gpuclust.host.jit import kernel
from gpuclust.linalg.operator import SHIFT
from gpuclust.linalg.products import as_csr
from gpuclust.spectral.slabs import Slabs

LOOKAHEAD = 64  # rows


class DenseOperator:
    is_dense = True

    def __init__(
        self, backend: Backend, slabs: Slabs, degrees: np.ndarray, mass: np.ndarray
    ) -> None:
        self.backend, self.slabs, self.n_terms = backend, slabs, len(mass)
        self.diagonal = backend.to_device(degrees / mass + SHIFT)
        self.trace = float(backend.exact_total(self.diagonal, None))
        self._scales = backend.to_device(1 / np.sqrt(mass)[:, None])

    def apply(
        self, block: Array, out: Array, base: Array | None = None, factors: Array | None = None
    ) -> None:
        scaled = block * self._scales
        # The affinity is symmetric, so a slab of columns gives the same rows of the product.
        rows = [self.backend.block_gram([slab], scaled) for _, slab in self.slabs]
        product = block * self.diagonal[:, None] - self.backend.xp.concatenate(rows) * self._scales
        out[:] = product if base is None else product + base * (1.0 if factors is None else factors)

    def to_dense(self) -> np.ndarray:
        matrix = np.empty((self.n_terms, self.n_terms))
        scales = self.backend.to_host(self._scales)
        for first, slab in self.slabs:
            np.multiply(
                self.backend.to_host(slab), -scales, matrix[:, first : first + slab.shape[1]]
            )
        matrix *= scales.T
        np.fill_diagonal(matrix, self.backend.to_host(self.diagonal))
        return matrix


def scaled_laplacian(
    graph: list[np.ndarray], mass: np.ndarray, reorder: bool
) -> tuple[sparse.csr_array, np.ndarray]:
    """The operator of a symmetric graph's `host_arrays`, and the node of each of its rows.

    `reorder` puts rows in breadth-first order, so that a row's neighbours are in the cache.
    """
    n, room = len(mass), len(graph[1]) + len(mass)
    indptr, indices, values = np.zeros(n + 1, np.int64), np.empty(room, np.int32), np.empty(room)
    order = np.arange(n, dtype=np.int32)
    places = np.full(n, -1, np.int32) if reorder else order
    _breadth_first(
        *graph, mass, 0 if reorder else n, order, places, indptr, indices, values, np.empty(n)
    )
    return as_csr(indptr, indices, values, n), order


@kernel
def _breadth_first(
    starts: Any,
    columns: Any,
    weights: Any,
    mass: Any,
    n_placed: int,
    order: Any,
    places: Any,
    indptr: Any,
    indices: Any,
    values: Any,
    scales: Any,
) -> None:
    seed = at = fetched = 0
    for row in range(len(order)):
        if row == n_placed:  # a piece is complete
            while places[seed] >= 0:
                seed += 1
            places[seed], order[row] = row, seed
            n_placed += 1
        if row == fetched:  # a loop without branches waits for many rows' memory at once
            fetched = min(row + LOOKAHEAD, n_placed)
            for ahead in range(row, fetched):
                first, last = starts[order[ahead]], starts[order[ahead] + 1] - 1
                if first <= last:
                    scales[ahead] = weights[first] + weights[(first + last) // 2] + weights[last]
                    scales[ahead] += columns[first] + columns[last] + mass[order[ahead]]
        node, degree = order[row], 0.0
        indices[at] = row
        at += 1
        for entry in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            other = np.uint32(columns[entry])
            if places[other] < 0:
                places[other], order[n_placed] = n_placed, other
                n_placed += 1
            weight = weights[entry] if other != node else 0.0
            indices[np.uint64(at)], values[np.uint64(at)] = places[other], weight
            degree += weight
            at += other != node
        values[indptr[row]], indptr[row + 1] = degree / mass[node] + SHIFT, at
        scales[row] = 1 / math.sqrt(mass[node])
    for row in range(len(order)):
        for entry in range(np.uint64(indptr[row] + 1), np.uint64(indptr[row + 1])):
            values[entry] = -values[entry] * scales[row] * scales[np.uint32(indices[entry])]
