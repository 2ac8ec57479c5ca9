"""Linkage from its definition, and a way to send small inputs down the routes of large ones."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

from gpuclust.hierarchy import bands, rounds, routes, tabulated

METHODS = ("ward", "average", "complete", "single")


def shrink_thresholds(monkeypatch, stall=100):
    """Rounds run down to a dozen clusters. With ``stall=1`` they all give way to chains."""
    for name, value in {"CHAINED": 12, "TABULATED": 24, "MEMBER_SEARCHES": 1}.items():
        monkeypatch.setattr(routes, name, value)
    monkeypatch.setattr(bands, "TABULATED", 8)
    monkeypatch.setattr(rounds, "STALL", stall)
    monkeypatch.setattr(routes, "is_small", lambda n, d, link: n < 2)
    monkeypatch.setattr(tabulated, "POOL_BYTES", 0)


def assert_same_tree(got, want, rtol=1e-10):
    assert_array_equal(got[:, [0, 1, 3]], want[:, [0, 1, 3]])
    assert_allclose(got[:, 2], want[:, 2], rtol=rtol, atol=1e-14 * want[-1, 2])


def assert_closest_pairs(Z, X, method, metric="euclidean"):
    """Every merge joins a closest pair at that pair's distance, however ties were broken."""
    X = np.asarray(X, float)
    D, n = squareform(pdist(X, metric)), len(X)
    live, between = {i: [i] for i in range(n)}, np.full((2 * n, 2 * n), np.inf)
    between[:n, :n] = D + np.diag(np.full(n, np.inf))

    def measure(a, b):
        if method == "ward":
            gap = np.linalg.norm((X[a] - X[a[0]]).mean(axis=0) - (X[b] - X[a[0]]).mean(axis=0))
            return np.sqrt(2 * len(a) * len(b) / (len(a) + len(b))) * gap
        return {"single": np.min, "complete": np.max, "average": np.mean}[method](D[np.ix_(a, b)])

    assert Z.shape == (n - 1, 4)
    assert (np.diff(Z[:, 2]) >= 0).all()
    for step, (i, j, height, size) in enumerate(Z):
        i, j = int(i), int(j)
        assert_allclose([height, between[i, j]], between.min(), rtol=1e-9, atol=1e-12)
        merged = live.pop(i) + live.pop(j)
        assert size == len(merged)
        between[[i, j]] = between[:, [i, j]] = np.inf
        for other, rows in live.items():
            between[n + step, other] = between[other, n + step] = measure(merged, rows)
        live[n + step] = merged
