"""Linkage of a square or condensed matrix of distances."""

import math
from typing import cast

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.linkage import Link
from gpuclust.backends.records import FLOAT32, FLOAT64, Points
from gpuclust.graphs.boruvka import table_spanning_tree
from gpuclust.graphs.merges import Merges, clamp
from gpuclust.hierarchy.table_chain import pooled_rows, table_chain_merges
from gpuclust.host.types import Floats, Labels, Numbers
from gpuclust.neighbors.precomputed import check_distances, clip_rounding, is_exactly_symmetric
from gpuclust.rows.inputs import LARGEST, check_scale, require_memory


def matrix_rows(matrix: Numbers) -> int:
    """Return how many rows a square or condensed matrix describes."""
    if matrix.ndim == 2:
        return int(matrix.shape[0])
    n = (1 + math.isqrt(1 + 8 * len(matrix))) // 2
    if n * (n - 1) // 2 != len(matrix):
        raise ValueError(
            f"a 1-D X is a condensed distance matrix, whose length is n(n - 1)/2, but "
            f"{len(matrix)} is not; if these are values of one feature, pass X.reshape(-1, 1)"
        )
    return n


def check_matrix(backend: Backend, matrix: Numbers) -> Numbers:
    """Return a square or condensed matrix on the back end, if it holds distances."""
    if matrix.ndim == 2:
        return check_distances(backend, matrix).data
    n, data = matrix_rows(matrix), clip_rounding(backend, backend.to_device(matrix))
    if not (float(data.min()) >= 0 and float(data.max()) <= LARGEST):
        values = backend.to_host(data).astype(np.float64)
        at = int(np.argmin((values >= 0) & (values <= LARGEST)))
        i = n - 2 - (math.isqrt(1 + 8 * (len(values) - 1 - at)) - 1) // 2
        j = at - i * (2 * n - i - 3) // 2 + 1
        what = "NaN" if np.isnan(values[at]) else f"{values[at]:g}"
        raise ValueError(
            f"X has {what} at position {at}, between rows {i} and {j}, but a distance must be "
            f"finite, not negative and at most {LARGEST:g}"
        )
    return data


def matrix_merges(table: Numbers, link: Link, labels: Labels | None = None) -> Merges:
    """Return all merges. Each waits for the last and does little, so the host makes them.

    Under single linkage, rows that share one of the `labels` are taken to be joined already.
    """
    n = matrix_rows(table)
    dtype = FLOAT32 if table.dtype.kind == "f" and table.itemsize <= 4 else FLOAT64
    if np.isfortran(table) and is_exactly_symmetric(cpu_backend(), table.T):
        table = table.T  # saves a copy; any asymmetry would let the layout change the tree
    copied = table.size * dtype.itemsize * (table.dtype != dtype or not table.flags.c_contiguous)
    n_pooled = 0 if link == Link.SINGLE else pooled_rows(n)
    advice = "pass features, which need no matrix"
    require_memory(cpu_backend(), 8 * n * n_pooled + copied, f"linkage of {n:,} rows", advice)
    reals = cast(Floats, np.ascontiguousarray(table, dtype))
    if link == Link.WARD:
        check_scale(cpu_backend().magnitudes(Points.of(reals.reshape(-1, 1))))
    return table_merges(reals, link, labels)


def table_merges(table: Floats, link: Link, labels: Labels | None = None) -> Merges:
    """Do as `matrix_merges`, for a C-contiguous table of floats that needs no checks."""
    n, is_ward = matrix_rows(table), link == Link.WARD
    if link == Link.SINGLE:
        return table_spanning_tree(table, n, labels)
    merges = table_chain_merges(table, np.ones(n), link, is_ward)
    clamp(merges, n)
    return merges._replace(values=np.sqrt(merges.values)) if is_ward else merges
