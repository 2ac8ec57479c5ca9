"""``eps="auto"``: the knee of the sorted distances at which rows become core."""

import math

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.density.dbscan_weights import Density
from gpuclust.host.types import Float64s
from gpuclust.neighbors.scipy_metrics import ScipyMetric
from gpuclust.neighbors.search import search_input
from gpuclust.rows.features import Features, host_csr
from gpuclust.rows.inputs import is_sparse
from gpuclust.rows.random import row_uniforms

MOST_ROWS, MOST_NEIGHBORS = 2**15, 2**23  # that are searched: more would not move the knee
FARTHEST_SHARE = 0.01  # of the rows are left out, or a single outlier would be the knee


def automatic_eps(
    backend: Backend,
    X: Features,
    metric: Metric | ScipyMetric | None,
    min_samples: int,
    density: Density,
) -> float:
    """Return the knee for `as_features` rows. Each is taken to have the mean weight."""
    n = X.shape[0]
    k = min(max(math.ceil(min(min_samples / density.mean_weight, n)), 2), n)
    size = min(MOST_ROWS, max(MOST_NEIGHBORS // k, 100))
    rows = np.arange(n) if n <= size else (row_uniforms(np, 0, 0, size) * n).astype(np.int64)
    if is_sparse(X):
        data, queries = X, host_csr(X)[rows].astype(FLOAT64)
    else:
        data = backend.to_device(X)
        queries = data if n <= size else data[backend.to_device(rows)]
    if metric is not None and queries.dtype != FLOAT64:  # or rounding could leave ties out of reach
        search_input(backend, data, data[:1], metric, 0)  # so that an error names a row of X
        queries = backend.read(Points(queries, FLOAT64))
    distances = search_input(backend, data, queries, metric, k).distances[:, -1]
    return knee(backend.to_host(distances).astype(np.float64))


def knee(distances: Float64s) -> float:
    """Return the sorted distance that lies farthest below the line from the first to the last.

    It is positive. Where most rows have enough copies, it is half the least distance that is.
    """
    ordered = np.sort(distances)
    curve = ordered[: len(ordered) - int(FARTHEST_SHARE * len(ordered))]
    line = curve[0] + (curve[-1] - curve[0]) * (np.arange(len(curve)) / max(len(curve) - 1, 1))
    found = float(curve[len(curve) - 1 - np.argmax((line - curve)[::-1])])
    positive = ordered[ordered > 0]
    return found or (float(positive[0]) / 2 if len(positive) else float(np.finfo(float).tiny))
