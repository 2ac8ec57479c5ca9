"""From eigenvectors to labels."""

import math
from typing import Literal

import numpy as np
from scipy import linalg

from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import WIDTH_STEP
from gpuclust.backends.records import FLOAT64, Array, Points
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Settings, fit_kmeans
from gpuclust.rows.memory import ArrayRows
from gpuclust.spectral.eigenpairs import one_blas_thread


def unit_rows(backend: Backend, vectors: Array) -> Array:
    """The symmetric Laplacian's vectors grow with a row's degree, whatever its group."""
    return backend.read(Points(vectors, FLOAT64, backend.row_norms(vectors, False)))


def kmeans_labels(
    backend: Backend, vectors: Array, k: int, n_init: int | Literal["auto"], seed: int
) -> Array:
    # The vectors' scale follows the affinity's, and might be too large or small to square.
    largest = backend.magnitudes(Points.of(vectors)).largest
    points = vectors * math.ldexp(1, -math.frexp(largest)[1])
    rows = ArrayRows(backend, Points.of(points))
    fit = fit_kmeans(rows, Settings(k, n_init=n_init), np.random.default_rng(seed))
    return lloyd.labels(rows, fit.centres)


def qr_labels(backend: Backend, vectors: Array) -> Array:
    """Damle, Minden and Ying's: turn the most independent rows onto the axes; take the nearest."""
    host, (n, k) = backend.to_host(vectors), vectors.shape
    rotation = np.zeros((k, math.ceil(k / WIDTH_STEP) * WIDTH_STEP))
    with one_blas_thread():
        pivots = linalg.qr(host.T, mode="r", pivoting=True, check_finite=False)[1][:k]
        left, _, right = linalg.svd(host[pivots].T)
        rotation[:, :k] = left @ right
    turned = backend.xp.empty((n, rotation.shape[1]), np.float64)
    backend.block_update([vectors], backend.to_device(rotation), [turned])
    return backend.xp.argmax(abs(turned), axis=1).astype(np.int32)
