"""The middle of each cluster, and the distances of its rows from it. Noise has neither."""

import numpy as np
from scipy import sparse

import gpuclust
from gpuclust.backends import cpu_backend
from gpuclust.host.places import EARTH_RADIUS
from gpuclust.host.types import NOISE, Float64s, Indices, Labels, Numbers
from gpuclust.rows import sphere
from gpuclust.tables.features import BLOCK_VALUES
from gpuclust.tables.profiles import column_figures
from gpuclust.tables.sparse_columns import Matrix


def radius_of(metric: str) -> float:
    """Return what turns an estimator's distances into a table's: kilometres, for places."""
    return EARTH_RADIUS if metric == "haversine" else 1.0


def members_of(labels: Labels) -> list[Indices]:
    """Return the rows of each cluster, ascending."""
    ends = np.cumsum(np.bincount(labels - NOISE))
    return np.split(np.argsort(labels, kind="stable"), ends)[1:-1]


def cluster_means(X: Matrix, labels: Labels, metric: str = "euclidean") -> Matrix:
    """Return each cluster's mean: sparse if `X` is, and on the sphere for places."""
    if metric == "haversine":
        means = _dense_means(sphere.unit_vectors(cpu_backend(), X, "X"), labels)
        lengths = np.sqrt((means * means).sum(axis=1, keepdims=True))
        return sphere.coordinates(cpu_backend(), means / np.where(lengths > 0, lengths, 1))
    if not sparse.issparse(X):
        return _dense_means(X, labels)
    sizes, rows = np.bincount(labels - NOISE)[1:], np.flatnonzero(labels != NOISE)
    shares = 1 / sizes[labels[rows]], (labels[rows], rows)
    return sparse.csr_array(shares, (len(sizes), len(labels))) @ X


def _dense_means(X: Numbers, labels: Labels) -> Float64s:
    counts, _, sums = column_figures(X, labels - NOISE)
    return sums[1:] / counts[1:]


def centre_distances(
    X: Matrix, labels: Labels, centres: Matrix, metric: str, p: float | None
) -> Float64s:
    """Return each row's distance to its centre, or NaN for noise."""
    distances = np.full(len(labels), np.nan)
    step = max(1, 16 * BLOCK_VALUES * len(labels) // max(X.size, 1))  # a sparse size counts entries
    for cluster, members in enumerate(members_of(labels)):
        for start in range(0, len(members), step):
            rows = members[start : start + step]
            distances[rows] = gpuclust.pairwise_distances(
                centres[[cluster]], X[rows], metric, p=p, device="cpu"
            )[0]
    return distances * radius_of(metric)


def medoid_distances(table: Matrix, labels: Labels) -> Float64s:
    """Return each row's distance to its cluster's most central row, or NaN for noise."""
    distances = np.full(len(labels), np.nan)
    for members in members_of(labels):
        among = table[np.ix_(members, members)]
        distances[members] = among[among.sum(axis=1).argmin()]
    return distances
