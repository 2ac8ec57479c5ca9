"""Tibshirani, Walther and Hastie's gap statistic: how much tighter clusters are than in noise.

The noise is uniform in the data's box along its principal axes, and is clustered by the same
method with the same effort. The gap at k is the noise's mean log inertia less the data's.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from gpuclust.backends import cpu_backend
from gpuclust.backends.lapack import one_blas_thread

TOLERANCE = 0.1  #: gaps this close count as equal: noise that is no box drifts by nearly as much
SIGNIFICANCE = 3  #: standard errors by which a gap must beat that of one cluster
FLOOR = 1e-12  # share of the first inertia below which the rest is rounding
MOST_AXES = 50  # of an embedded distance matrix


class Gaps(NamedTuple):
    """For rising k, from 1."""

    values: np.ndarray
    errors: np.ndarray  #: standard errors
    has_clusters: bool


def reference_count(n_rows: int) -> int:
    """Few rows make inertias vary, and are cheap to cluster."""
    return 20 if n_rows < 200 else 10 if n_rows < 2000 else 5


def log_inertias(inertias: np.ndarray) -> np.ndarray:
    floor = max(FLOOR * inertias.max(), np.finfo(np.float64).tiny)
    return cpu_backend().elementary("log", np.maximum(inertias, floor))


def gap_statistic(
    rows: np.ndarray,
    inertias: np.ndarray,
    search: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
    centred: bool,
) -> Gaps:
    """`search` gives a data set's inertia for each k, and `inertias` is what it gave for `rows`.

    Where only differences between rows matter, `centred` keeps the noise's digits.
    """
    if inertias[0] == 0:
        return Gaps(np.zeros(len(inertias)), np.zeros(len(inertias)), False)
    noise = np.array([log_inertias(search(drawn)) for drawn in _references(rows, rng, centred)])
    values, widening = noise.mean(axis=0) - log_inertias(inertias), math.sqrt(1 + 1 / len(noise))
    chance = (noise - noise[:, :1]).std(axis=0, ddof=1) * widening
    stands_out = values - values[0] > np.maximum(TOLERANCE, SIGNIFICANCE * chance)
    return Gaps(values, noise.std(axis=0) * widening, bool(stands_out.any()))


def _references(rows: np.ndarray, rng: np.random.Generator, centred: bool) -> Iterator[np.ndarray]:
    mean = rows.mean(axis=0, dtype=np.float64)
    with one_blas_thread():
        left, spreads, axes = scipy.linalg.svd(rows - mean, full_matrices=False)
    low, high = left.min(axis=0) * spreads, left.max(axis=0) * spreads
    for _ in range(reference_count(len(rows))):
        with one_blas_thread():
            drawn = (low + (high - low) * rng.random(left.shape)) @ axes
        yield (drawn if centred else drawn + mean).astype(rows.dtype)


def embed(distances: np.ndarray) -> np.ndarray:
    """Coordinates whose distances come near to the given ones: classical scaling."""
    products = np.square(distances, dtype=np.float64) / -2
    products -= products.mean(axis=0)
    products -= products.mean(axis=1, keepdims=True)
    last = len(products) - 1
    with one_blas_thread():
        values, vectors = scipy.linalg.eigh(
            products, subset_by_index=(max(0, last + 1 - MOST_AXES), last)
        )
    return vectors * np.sqrt(np.maximum(values, 0))
