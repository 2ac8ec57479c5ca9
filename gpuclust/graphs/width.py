"""The width of a Gaussian similarity, wherever the user states none."""

import math

from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.neighbors.scipy_metrics import ScipyMetric
from gpuclust.neighbors.search import search_input
from gpuclust.rows.features import Features, host_csr
from gpuclust.rows.inputs import is_sparse


def default_width(backend: Backend, X: Features, metric: Metric | ScipyMetric | None) -> float:
    """Return the w of ``exp(-(d / w)²)``. Without a metric, `X` holds the distances.

    It is the upper quartile of the distances from the n distinct rows to their ⌈ln n⌉-th nearest.
    About ln n links a row keep a cloud connected. Unlike the mean, the quartile ignores outliers,
    and unlike the median it serves a sparse group beside a dense one.
    """
    xp, n = backend.xp, X.shape[0]
    if n == 1:
        return 1.0
    found = search_input(backend, X, None, metric, math.ceil(math.log(n)))
    distances = backend.read(Points(found.distances, FLOAT64))
    is_copy = (distances[:, 0] == 0) & (found.indices[:, 0] < xp.arange(n))
    if is_copy.any():
        kept = xp.flatnonzero(~is_copy)
        rows = host_csr(X)[backend.to_host(kept)] if is_sparse(X) else backend.to_device(X)[kept]
        return default_width(backend, rows[:, kept] if metric is None else rows, metric)
    return float(xp.sort(distances[:, -1])[3 * (n - 1) // 4])
