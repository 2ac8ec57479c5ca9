"""Spectral clustering of one input: its affinity, the eigenpairs, and labels from those."""

import contextlib
import functools
import warnings
from typing import Literal, NamedTuple

from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends import deliver, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import Metric
from gpuclust.graphs.sparse import device_witness, is_sparse, to_sparse
from gpuclust.host import progress
from gpuclust.host.types import Float64s, Integers, Labels
from gpuclust.neighbors.duplicates import first_equal_rows
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.search import search_terms
from gpuclust.rows.inputs import check_scale, prepare, require_memory
from gpuclust.spectral import affinity as affinities
from gpuclust.spectral.affinity import Affinity, Input
from gpuclust.spectral.components import join_components
from gpuclust.spectral.eigengap import suggested_count
from gpuclust.spectral.eigenpairs import Eigenpairs, laplacian_eigenpairs, solver_cost
from gpuclust.spectral.geometry import Features, Geometry, Table
from gpuclust.spectral.labels import discretized_labels, kmeans_labels, qr_labels, unit_rows


class Settings(NamedTuple):
    """The checked parameters of `SpectralClustering`."""

    affinity: str  #: "rbf", "nearest_neighbors" or "precomputed"
    metric: Metric | None  #: None if the input is a square matrix
    gamma: float | None  #: None to choose it
    n_neighbors: int
    laplacian: str
    tolerance: float
    assign_labels: str
    n_init: int | Literal["auto"]
    n_vectors: int | None  #: the eigenvectors to cluster; None for one to each cluster


class Clustering(NamedTuple):
    n_clusters: int
    labels: Labels
    eigenpairs: Eigenpairs
    embedding: Float64s  #: the eigenvectors that were clustered


class Problem:
    """An input's affinity, and the `count` smallest eigenpairs of its Laplacian.

    The two `seeds` are for the eigensolver and for the labels.
    """

    def __init__(
        self,
        backend: Backend,
        matrix: Input,
        settings: Settings,
        count: int,
        seeds: tuple[int, int],
    ) -> None:
        self.backend, self.settings, self.count, self.seeds = backend, settings, count, seeds
        self.geometry, self.gamma = _geometry(backend, matrix, settings), settings.gamma
        self.matrix, self.affinity = matrix, self._build_affinity(matrix)
        self.affinity.cap_loops()
        count = max(count, settings.n_vectors or 0)
        self.eigenpairs = laplacian_eigenpairs(
            self.affinity, settings.laplacian, count, settings.tolerance, seeds[0]
        )

    def cluster(self, k: int | None) -> Clustering:
        """Return `k` clusters, or for None as many as the eigenvalues suggest."""
        found, n_components = self.eigenpairs, self.affinity.n_components
        k = k or suggested_count(found.values[: self.count], n_components)
        vectors = found.vectors[:, : self.settings.n_vectors or k]
        embedding = self.backend.xp.ascontiguousarray(vectors)
        if k <= n_components:
            labels = join_components(self.backend, self.affinity.components, k, self.geometry)
        else:
            labels = self._labels(embedding, k)
        return Clustering(k, labels, found, embedding)

    def _build_affinity(self, matrix: Input) -> Affinity:
        progress.report("building the graph", 0, 1)
        if self.settings.affinity == "precomputed":
            return affinities.given_affinity(self.backend, matrix, "X")
        if self.geometry is not None and self.settings.affinity == "rbf":
            if self.gamma is None:
                self.gamma = affinities.automatic_gamma(self.geometry)
            return affinities.gaussian_affinity(self.geometry, self.gamma)
        n_neighbors = self.settings.n_neighbors
        graph = affinities.neighbor_graph(self.backend, matrix, self.geometry, n_neighbors)
        return affinities.sparse_affinity(self.backend, graph)

    @functools.cached_property
    def _originals(self) -> Integers:
        """For each row, the first that equals it. Eigenvectors might part equal rows."""
        if self.geometry is not None:
            return first_equal_rows(self.backend, self.geometry.points)
        xp, rows = self.backend.xp, self.backend.xp.arange(self.matrix.shape[0])
        if self.settings.affinity == "precomputed":
            return rows
        distances, nearest = affinities.stored_neighbors(self.backend, self.matrix, 1)
        return xp.where(distances[:, 0] == 0, xp.minimum(nearest[:, 0], rows), rows)

    def _labels(self, embedding: Float64s, k: int) -> Labels:
        """Return labels for more clusters than the graph has components."""
        xp, originals = self.backend.xp, self._originals
        ranks = xp.cumsum(originals == xp.arange(len(originals)), dtype="int32")
        if int(ranks[-1]) <= k:
            labels, cause = ranks[originals] - 1, "X has fewer distinct rows"
        else:
            if not self.eigenpairs.determined:
                warnings.warn(
                    f"more than {k} groups of rows are linked only by affinities that vanish in "
                    "rounding, so which of them share a cluster is arbitrary; lower gamma, or "
                    "widen the affinity",
                    stacklevel=4,
                )
            labels = self._assign(self.settings.assign_labels, embedding, k)[originals]
            if self._count_used(labels) < k:  # an axis won no row, or only copies
                labels = self._assign("kmeans", embedding[originals], k)
            cause = "raise n_components"
        if (used := self._count_used(labels)) < k:
            message = f"only {used} of n_clusters={k} are in use: {cause}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return labels

    def _assign(self, method: str, vectors: Float64s, k: int) -> Labels:
        if method == "cluster_qr":
            return qr_labels(self.backend, vectors)
        if method == "discretize":
            return discretized_labels(self.backend, vectors, self.seeds[1])
        if self.settings.laplacian == "symmetric":
            vectors = unit_rows(self.backend, vectors)
        return kmeans_labels(self.backend, vectors, k, self.settings.n_init, self.seeds[1])

    def _count_used(self, labels: Labels) -> int:
        return int(self.backend.xp.count_nonzero(self.backend.xp.bincount(labels)))


def _geometry(backend: Backend, matrix: Input, settings: Settings) -> Geometry | None:
    """Return None if the input does not give every distance."""
    if settings.affinity == "precomputed" or is_sparse(matrix):
        return None
    if settings.metric is None:
        return Table(backend, check_distances(backend, matrix))
    points, magnitudes = prepare(backend, matrix, settings.metric)
    check_scale(magnitudes)
    return Features(backend, points, settings.metric)


def affinity_matrix(backend: Backend, matrix: Input, settings: Settings) -> Input:
    """Return the affinity where `matrix` lies: dense if there is a gamma, or else sparse."""
    geometry, witness = _geometry(backend, matrix, settings), device_witness(matrix)
    if geometry is None or settings.gamma is None:
        graph = affinities.neighbor_graph(backend, matrix, geometry, settings.n_neighbors)
        return to_sparse(backend, graph, witness)
    n_bytes = 8 * matrix.shape[0] ** 2
    require_memory(backend, n_bytes, "affinity_matrix_", "use pairwise_distances in blocks")
    return deliver(backend, geometry.similarities(slice(None), settings.gamma), witness)


def backend_for(
    matrix: Input, settings: Settings, count: int, device: str
) -> contextlib.AbstractContextManager[Backend]:
    """Return `use_backend` for the work of finding `count` eigenpairs."""
    (n, d), has_features = matrix.shape, settings.metric is not None
    if settings.affinity == "nearest_neighbors":
        terms, n_bytes = solver_cost(n, 2 * n * settings.n_neighbors, count, True)
        terms += has_features * search_terms(n, n, d)
    else:
        n_entries = matrix.nnz if is_sparse(matrix) else n * n
        terms, n_bytes = solver_cost(n, n_entries, count, is_sparse(matrix))
        terms += has_features * n * n * d
    return use_backend(device, device_witness(matrix), terms, n_bytes)
