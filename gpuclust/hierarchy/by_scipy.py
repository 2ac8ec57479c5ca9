"""What SciPy does for us on the host, from all distances: three linkages, and the leaves' order."""

import dataclasses

import numpy as np
from scipy.cluster.hierarchy import linkage, optimal_leaf_ordering
from scipy.spatial.distance import squareform

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import FLOAT64, Metric
from gpuclust.hierarchy.matrix import check_matrix, matrix_rows
from gpuclust.host.progress import report, steps
from gpuclust.host.types import Float64s, Numbers
from gpuclust.rows.inputs import check_scale, prepare, require_memory

METHODS = ("weighted", "centroid", "median")
MOST_ROWS = 20_000  #: their distances take 1.6 GB, and SciPy copies them
MOST_LEAVES = 10_000  #: the time is up to cubic, and SciPy holds several square tables
STRIP = 64  # rows measured at once


def scipy_linkage(data: Numbers, method: str, metric: Metric | None) -> Float64s:
    """Return the linkage matrix of features under their metric, or of a matrix with None."""
    n = matrix_rows(data)
    if n > MOST_ROWS:
        raise ValueError(
            f"method={method!r} runs in SciPy, on up to {MOST_ROWS:,} rows, but X has {n:,}; "
            "'ward', 'average', 'complete' and 'single' go further"
        )
    require_memory(cpu_backend(), 8 * n * n, f"{method} linkage of {n:,} rows", "take a sample")
    distances = _condensed(data, metric)
    report("merging", 0, n - 1)
    return linkage(distances, method)


def check_leaf_count(n: int) -> None:
    if n > MOST_LEAVES:
        raise ValueError(
            f"optimal_ordering takes up to cubic time, so it is limited to {MOST_LEAVES:,} rows, "
            f"but X has {n:,}; leave it out, which changes no cluster"
        )


def order_leaves(tree: Float64s, data: Numbers, metric: Metric | None) -> Float64s:
    return optimal_leaf_ordering(tree, _condensed(data, metric))


def _condensed(data: Numbers, metric: Metric | None) -> Float64s:
    host, n = cpu_backend(), matrix_rows(data)
    if metric is None:
        table = check_matrix(host, data)
        return np.asarray(squareform(table, checks=False) if table.ndim == 2 else table, FLOAT64)
    points, magnitudes = prepare(host, data, metric)
    check_scale(magnitudes)
    points, out, filled = dataclasses.replace(points, dtype=FLOAT64), np.empty(n * (n - 1) // 2), 0
    for first in steps(range(0, n, STRIP), "distances"):
        strip = host.distances(points[first : first + STRIP], points[first:], metric)
        for i, row in enumerate(strip, 1):
            out[filled : filled + len(row) - i] = row[i:]
            filled += len(row) - i
    return out
