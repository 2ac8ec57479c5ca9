"""Plain NumPy statements of what the kernels must compute. None of this uses gpuclust."""

from fractions import Fraction

import numpy as np


def _two_sum(a, b):
    total = a + b
    other = total - a
    return total, (a - (total - other)) + (b - other)


def _add_to_odd(a, b):
    """a + b with the last bit set if it is inexact, so that a second rounding is harmless."""
    total, error = _two_sum(a, b)
    nudge = (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total)


def square_and_add(t, s):
    """fma(t, t, s), by Boldo and Melquiond's method."""
    if t.dtype == np.float32:
        return _add_to_odd(t.astype(float) ** 2, s.astype(float)).astype(np.float32)
    high = (split := t * 134217729.0) - (split - t)
    low, product = t - high, t * t
    error = ((high * high - product) + 2 * high * low) + low * low
    total, lost = _two_sum(s, product)
    return total + _add_to_odd(lost, error)


def squared_distances(X, Y):
    """The defining distance, bit for bit."""
    total = np.zeros((len(X), len(Y)), X.dtype)
    for f in range(X.shape[1]):
        total = square_and_add(X[:, f, None] - Y[None, :, f], total)
    return total


def exact_sum(values, weights=None):
    weights = np.ones(len(values)) if weights is None else weights
    return sum(
        Fraction(v) * Fraction(w) for v, w in zip(values.tolist(), weights.tolist(), strict=True)
    )


def lloyd(X, centres, n_iter):
    """Unpruned Lloyd with exact means, for starts that leave no cluster empty."""
    for _ in range(n_iter):
        labels = squared_distances(X, centres).argmin(axis=1)
        groups = [X[labels == j] for j in range(len(centres))]
        means = [[float(exact_sum(column) / len(column)) for column in group.T] for group in groups]
        centres = np.array(means).astype(X.dtype)
    return centres, squared_distances(X, centres).argmin(axis=1)
