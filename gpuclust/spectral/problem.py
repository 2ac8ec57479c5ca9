"""One input's affinity and eigenpairs, from which labels for any number of clusters follow."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends import deliver, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import Array, Metric
from gpuclust.graphs.sparse import device_witness, is_sparse, to_sparse
from gpuclust.host.progress import Progress
from gpuclust.neighbors.duplicates import first_equal_rows
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.search import search_terms
from gpuclust.rows.inputs import check_scale, prepare, require_memory
from gpuclust.spectral import affinity as affinities
from gpuclust.spectral.components import join_pieces
from gpuclust.spectral.eigenpairs import Eigenpairs, laplacian_eigenpairs, solver_cost
from gpuclust.spectral.geometry import Features, Geometry, Table
from gpuclust.spectral.labels import discretized_labels, kmeans_labels, qr_labels, unit_rows


class Settings(NamedTuple):
    affinity: str  #: "rbf", "nearest_neighbors" or "precomputed"
    metric: Metric | None  #: None if the input is a square matrix
    gamma: float | None  #: None to choose it
    n_neighbors: int
    laplacian: str
    tolerance: float
    assign_labels: str
    n_init: int | Literal["auto"]


class Problem:
    def __init__(
        self, backend: Backend, matrix: Any, settings: Settings, progress: Progress
    ) -> None:
        self.backend, self.settings, self.progress = backend, settings, progress
        self.geometry, self.gamma = geometry_of(backend, matrix, settings), settings.gamma
        self._originals: Array | None = None  #: the first of the rows that equal each row
        progress("building the graph", 0, 1)
        if settings.affinity == "precomputed":
            self.affinity = affinities.given_affinity(backend, matrix, "X")
        elif settings.affinity == "nearest_neighbors":
            k = settings.n_neighbors - 1
            found = affinities.nearest_others(backend, matrix, self.geometry, k)
            self._originals, nearest = affinities.first_copies(backend, found), found.indices
            del found
            graph = affinities.neighbor_links(backend, nearest)
            self.affinity = affinities.sparse_affinity(backend, graph)
        else:
            assert self.geometry is not None
            if self.gamma is None:
                self.gamma = affinities.automatic_gamma(self.geometry)
            self.affinity = affinities.gaussian_affinity(self.geometry, self.gamma)
            self._originals = first_equal_rows(backend, self.geometry.points)
        self.affinity.cap_loops()

    def solve(self, count: int, seed: int) -> Eigenpairs:
        how = self.settings.laplacian, count, self.settings.tolerance, seed, self.progress
        return laplacian_eigenpairs(self.affinity, *how)

    def labels(self, found: Eigenpairs, k: int, n_vectors: int, seed: int) -> Array:
        backend, settings = self.backend, self.settings
        if k <= self.affinity.n_components:
            return join_pieces(backend, self.affinity.components, k, self.geometry)
        if (groups := self._groups_of_equal_rows(k)) is not None:
            return groups
        if not found.determined:
            warnings.warn(
                f"more than {k} groups of rows are linked only by affinities that vanish in "
                "rounding, so which of them share a cluster is arbitrary; lower gamma, or widen "
                "the affinity",
                stacklevel=4,
            )
        self.progress("assigning labels", 0, 1)
        vectors = backend.xp.ascontiguousarray(found.vectors[:, :n_vectors])
        originals = slice(None) if self._originals is None else self._originals
        labels = self._assign(settings.assign_labels, vectors, k, seed)[originals]
        if _n_used(backend, labels) < k:  # an axis won no row, or only copies
            labels = self._assign("kmeans", vectors[originals], k, seed)
            if (used := _n_used(backend, labels)) < k:
                is_short = self._originals is not None and _n_used(backend, self._originals) < k
                cause = "X has fewer distinct rows" if is_short else "raise n_components"
                message = f"only {used} of n_clusters={k} are in use: {cause}"
                warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return labels

    def _assign(self, method: str, vectors: Array, k: int, seed: int) -> Array:
        backend, settings = self.backend, self.settings
        if method == "cluster_qr":
            return qr_labels(backend, vectors)
        if method == "discretize":
            return discretized_labels(backend, vectors, seed)
        if settings.laplacian == "symmetric":
            vectors = unit_rows(backend, vectors)
        return kmeans_labels(backend, vectors, k, settings.n_init, seed)

    def _groups_of_equal_rows(self, k: int) -> Array | None:
        """Labels, if there are at most k distinct rows: eigenvectors would part equal ones."""
        if self.geometry is None:
            return None
        backend, points = self.backend, self.geometry.points
        for some in points[: 4 * k], points:  # the first few rows nearly always settle it
            labels, n_groups = backend.xp.full(len(some), -1, np.int32), 0
            while int(labels.min()) < 0:
                if n_groups == k:
                    return None
                row = int(labels.argmin())
                same = backend.xp.all(some.data == some.data[row], axis=1)
                labels[same], n_groups = n_groups, n_groups + 1
        if n_groups < k:
            message = f"only {n_groups} of n_clusters={k} are in use: X has fewer distinct rows"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return labels


def _n_used(backend: Backend, labels: Array) -> int:
    return int(backend.xp.count_nonzero(backend.xp.bincount(labels)))


def geometry_of(backend: Backend, matrix: Any, settings: Settings) -> Geometry | None:
    """None if the input does not give every distance."""
    if settings.affinity == "precomputed" or is_sparse(matrix):
        return None
    if settings.metric is None:
        return Table(backend, check_distances(backend, matrix))
    points, magnitudes = prepare(backend, matrix, settings.metric)
    check_scale(magnitudes)
    return Features(backend, points, settings.metric)


def affinity_matrix(backend: Backend, matrix: Any, settings: Settings) -> Any:
    """Where `matrix` lies: dense if there is a `settings.gamma`, or else the neighbour graph."""
    geometry, witness = geometry_of(backend, matrix, settings), device_witness(matrix)
    if geometry is None or settings.gamma is None:
        found = affinities.nearest_others(backend, matrix, geometry, settings.n_neighbors - 1)
        return to_sparse(backend, affinities.neighbor_links(backend, found.indices), witness)
    n_bytes = 8 * matrix.shape[0] ** 2
    require_memory(backend, n_bytes, "affinity_matrix_", "use pairwise_distances in blocks")
    return deliver(backend, geometry.similarities(slice(None), settings.gamma), witness)


@contextlib.contextmanager
def open_problem(
    matrix: Any, settings: Settings, count: int, device: str, verbose: bool | int
) -> Iterator[Problem]:
    """The problem, on the back end that suits finding `count` eigenpairs."""
    n, d = matrix.shape
    if settings.affinity == "nearest_neighbors":
        terms, n_bytes = solver_cost(n, 2 * n * settings.n_neighbors, count, True)
        terms += 0 if settings.metric is None else search_terms(n, n, d)
    elif is_sparse(matrix):
        terms, n_bytes = solver_cost(n, matrix.nnz, count, True)
    else:
        terms, n_bytes = solver_cost(n, n * n, count, False)
        terms += 0 if settings.metric is None else n * n * d
    with (
        use_backend(device, device_witness(matrix), terms, n_bytes) as backend,
        Progress(verbose) as progress,
    ):
        yield Problem(backend, matrix, settings, progress)
