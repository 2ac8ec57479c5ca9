"""From eigenvectors to labels."""

import math
from typing import Literal

import numpy as np
from scipy import linalg

from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import padded_width
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import FLOAT64, Points
from gpuclust.host.types import Float64s, Labels
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Settings, fit_kmeans
from gpuclust.rows.memory import ArrayRows

MOST_TURNS = 100
WEAK = 0.1  # of the median degree, below which a row's entries can outweigh a whole cluster's
LEAST_WEIGHT = 1e-12  # keeps the exact sums short


def unit_rows(backend: Backend, vectors: Float64s) -> Float64s:
    """Return the rows at unit length, which removes the effect of their degrees."""
    return backend.read(Points(vectors, FLOAT64, backend.row_norms(vectors, False)))


def kmeans_labels(
    backend: Backend,
    vectors: Float64s,
    degrees: Float64s | None,
    k: int,
    n_init: int | Literal["auto"],
    seed: int,
) -> Labels:
    """Cluster the rows of `vectors`, with the weights that their `degrees` call for, if given."""
    weights = None if degrees is None else _weights(backend, degrees)
    # The vectors' scale follows the affinity's, and might be too large or small to square.
    largest = backend.magnitudes(Points.of(vectors)).largest
    points = vectors * math.ldexp(1, -math.frexp(largest)[1])
    rows = ArrayRows(backend, Points.of(points), weights=weights)
    fit = fit_kmeans(rows, Settings(k, n_init=n_init), np.random.default_rng(seed))
    return lloyd.labels(rows, fit.centres)


def _weights(backend: Backend, degrees: Float64s) -> Float64s | None:
    """Return None unless some rows are weakly linked, or else each degree's share of the median.

    A random-walk vector's entry can be as large as one over the root of its row's degree, so
    k-means would sooner merge two groups than two weak rows. An isolated row keeps its full weight.
    """
    xp = backend.xp
    linked = xp.sort(degrees[degrees > 0])
    median = float(linked[len(linked) // 2])
    if float(linked[0]) >= WEAK * median:
        return None
    return xp.where(
        degrees > 0, xp.maximum(xp.minimum(degrees, median) / median, LEAST_WEIGHT), 1.0
    )


def qr_labels(backend: Backend, vectors: Float64s) -> Labels:
    """Rotate the k most independent rows onto the axes, and label each row by its nearest axis.

    This is the method of Damle, Minden and Ying.
    """
    host = backend.to_host(vectors)
    with one_blas_thread():
        pivots = linalg.qr(host.T, mode="r", pivoting=True, check_finite=False)[1][: host.shape[1]]
        left, _, right = linalg.svd(host[pivots].T)
        turned = _product(backend, vectors, left @ right)
    return backend.xp.argmax(abs(turned), axis=1).astype(np.int32)


def discretized_labels(backend: Backend, vectors: Float64s, seed: int) -> Labels:
    """Alternately label each row by its nearest axis, and rotate the axes to fit (Yu and Shi)."""
    xp, (n, k), rows = backend.xp, vectors.shape, unit_rows(backend, vectors)
    axes, likeness = np.empty((k, k)), xp.zeros(n)
    row = int(np.random.default_rng(seed).integers(n))
    for axis in range(k):  # start from rows that are as near to orthogonal as can be
        axes[:, axis] = backend.to_host(rows[row])
        likeness += abs(_product(backend, rows, axes[:, axis, None])[:, 0])
        row = int(likeness.argmin())
    labels = xp.full(n, -1, np.int32)
    with one_blas_thread():
        for _ in range(MOST_TURNS):
            previous = labels
            labels = xp.argmax(_product(backend, rows, axes), axis=1).astype(np.int32)
            if (labels == previous).all():
                break
            sums = backend.to_host(backend.block_gram([rows], indicators(backend, labels, k)))
            left, _, right = linalg.svd(sums[:, :k])
            axes = left @ right
    return labels


def indicators(backend: Backend, labels: Labels, k: int) -> Float64s:
    """Return a block with a column of ones and zeros for each label, padded with zeros."""
    return (labels[:, None] == backend.xp.arange(padded_width(k))).astype(np.float64)


def _product(backend: Backend, vectors: Float64s, matrix: Float64s) -> Float64s:
    width = matrix.shape[1]
    padded = np.zeros((len(matrix), padded_width(width)))
    padded[:, :width] = matrix
    out = backend.xp.empty((len(vectors), padded.shape[1]), np.float64)
    backend.block_update([vectors], backend.to_device(padded), [out])
    return out[:, :width]
