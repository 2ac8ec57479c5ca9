"""The optimal order of a tree's leaves, which SciPy finds from all distances."""

import dataclasses

import numpy as np
from scipy.cluster.hierarchy import optimal_leaf_ordering
from scipy.spatial.distance import squareform

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import FLOAT64, Metric
from gpuclust.host.types import Float64s, Numbers
from gpuclust.neighbors.distances import distance_table
from gpuclust.rows.inputs import prepare

MOST_LEAVES = 10_000  #: the time is up to cubic, and SciPy holds several square tables


def check_leaf_count(n: int) -> None:
    if n > MOST_LEAVES:
        raise ValueError(
            f"optimal_ordering takes up to cubic time, so it is limited to {MOST_LEAVES:,} rows, "
            f"but X has {n:,}; leave it out, which changes no cluster"
        )


def order_leaves(tree: Float64s, data: Numbers, metric: Metric | None) -> Float64s:
    backend = cpu_backend()
    table = backend.to_device(data)
    if metric is not None:
        points = dataclasses.replace(prepare(backend, table, metric).points, dtype=FLOAT64)
        table = distance_table(backend, points, points, metric)
    condensed = squareform(table, checks=False) if table.ndim == 2 else table
    return optimal_leaf_ordering(tree, condensed.astype(np.float64))
