"""What each kind of input stands for: its distances, its affinity, and the work of solving it."""

import contextlib
from typing import Literal, NamedTuple

from gpuclust.backends import deliver, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT32, FLOAT64, Graph, Metric
from gpuclust.graphs.sparse import to_sparse
from gpuclust.graphs.width import default_width
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.search import search_terms
from gpuclust.rows.features import feature_cost, prepare_features
from gpuclust.rows.inputs import is_sparse, require_memory
from gpuclust.spectral import affinity as affinities
from gpuclust.spectral.affinity import Affinity, Input
from gpuclust.spectral.eigenpairs import solver_cost
from gpuclust.spectral.geometry import Features, Geometry, Table

NARROWEST = 1e-150  # a width whose gamma is still finite


class Settings(NamedTuple):
    """The checked parameters of `SpectralClustering`."""

    affinity: str  #: "rbf", "nearest_neighbors" or "precomputed"
    metric: Metric | None  #: None if the input is a square matrix
    gamma: float | None  #: None to choose it
    n_neighbors: int  #: 0 if the affinity is not limited to neighbours
    laplacian: str
    tolerance: float
    assign_labels: str
    n_init: int | Literal["auto"]
    n_vectors: int | None  #: the eigenvectors to cluster; None for one to each cluster
    recall: float = 1.0  #: that the neighbour search must reach


def geometry_of(backend: Backend, matrix: Input, settings: Settings) -> Geometry | None:
    """Return None if the input does not give every distance."""
    if settings.metric is not None:
        points = prepare_features(backend, matrix, settings.metric)[0]
        return Features(backend, points, settings.metric, settings.recall)
    if settings.affinity == "precomputed" or is_sparse(matrix):
        return None
    return Table(backend, check_distances(backend, matrix))


def gamma_of(backend: Backend, matrix: Input, settings: Settings) -> float | None:
    """Return the stated gamma or the default one, or None if the affinity is not Gaussian."""
    if settings.affinity != "rbf" or settings.gamma is not None:
        return settings.gamma
    width = max(default_width(backend, matrix, settings.metric), NARROWEST)
    return 1 / width / width


def build_affinity(
    backend: Backend, matrix: Input, geometry: Geometry | None, settings: Settings
) -> Affinity:
    if settings.affinity == "precomputed":
        return affinities.given_affinity(backend, matrix, "X")
    if geometry is None or settings.gamma is None or settings.n_neighbors:
        return affinities.sparse_affinity(backend, _graph(backend, matrix, geometry, settings))
    return affinities.gaussian_affinity(geometry, settings.gamma)


def _graph(backend: Backend, matrix: Input, geometry: Geometry | None, settings: Settings) -> Graph:
    if geometry is None or settings.gamma is None:
        return affinities.neighbor_graph(backend, matrix, geometry, settings.n_neighbors)
    return affinities.gaussian_graph(geometry, settings.gamma, settings.n_neighbors)


def affinity_matrix(backend: Backend, matrix: Input, settings: Settings) -> Input:
    """Return the affinity where `matrix` lies: sparse if it is limited to neighbours."""
    geometry = geometry_of(backend, matrix, settings)
    if geometry is None or settings.gamma is None or settings.n_neighbors:
        return to_sparse(backend, _graph(backend, matrix, geometry, settings), matrix)
    n_bytes = 8 * matrix.shape[0] ** 2
    require_memory(backend, n_bytes, "affinity_matrix_", "use pairwise_distances in blocks")
    return deliver(backend, geometry.similarities(slice(None), settings.gamma), matrix)


def backend_for(
    matrix: Input, settings: Settings, count: int, device: str
) -> contextlib.AbstractContextManager[Backend]:
    """Return `use_backend` for the work of finding `count` eigenpairs."""
    n, d, has_features = matrix.shape[0], feature_cost(matrix), settings.metric is not None
    is_graph = is_sparse(matrix) and not has_features
    if settings.n_neighbors:
        terms, n_bytes = solver_cost(n, 2 * n * settings.n_neighbors, count, True)
        terms += has_features * search_terms(n, n, d)
    else:
        n_entries = getattr(matrix, "nnz", 0) if is_graph else n * n
        terms, n_bytes = solver_cost(n, n_entries, count, is_graph)
        terms += has_features * n * n * d
    # Dense affinities are float64 arithmetic. A sparse solve waits for memory in any precision.
    least = FLOAT32 if settings.n_neighbors or is_graph else FLOAT64
    return use_backend(device, matrix, terms, n_bytes, least)
