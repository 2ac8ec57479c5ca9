"""Exact means of clusters of dense rows, and of numbers."""

from typing import cast

from gpuclust.backends.base import Backend
from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import FLOAT64, Points
from gpuclust.host.types import Float64s, Floats, Labels
from gpuclust.rows.memory import ArrayRows


def cluster_means(rows: ArrayRows, codes: Labels, n_clusters: int, unit: bool = False) -> Float64s:
    backend = rows.backend
    sums = backend.exact_sums(rows.points, rows.weights, codes, n_clusters, rows.grid)
    fallback = backend.xp.zeros((n_clusters, rows.n_features), FLOAT64)
    if unit:  # where rows cancel, every direction is as good as any other
        fallback[:, 0] = 1
    return cast(Float64s, kmeans_kernels(backend).exact_means(sums, rows.grid, fallback, unit)[0])


def segment_means(
    backend: Backend, values: Floats, codes: Labels, count: int, weights: Float64s | None = None
) -> Float64s:
    """Return the mean of the `values` that have each of `count` codes, or 0 if none has."""
    column = ArrayRows(backend, Points.of(values[:, None]), weights=weights)
    return cluster_means(column, codes, count)[:, 0]
