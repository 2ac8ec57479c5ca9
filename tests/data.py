"""Seeded inputs, among them the kinds that break fast paths."""

import numpy as np

HARD_KINDS = ("blobs", "ties", "near_ties", "offset", "outliers")


def blobs(n, d, k, seed=0, spread=1.0, dtype=np.float64):
    """Gaussian groups, and the group of each row."""
    rng = np.random.default_rng(seed)
    centres, groups = rng.uniform(-10, 10, (k, d)), rng.permutation(n) % k
    return (centres[groups] + spread * rng.standard_normal((n, d))).astype(dtype), groups


def hard(kind, n, d, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    if kind in ("ties", "near_ties"):
        X = rng.integers(0, 3 if d > 4 else 12, (n, d)).astype(dtype)
        if kind == "near_ties":
            X += (np.finfo(dtype).eps * 8 * rng.integers(-2, 3, (n, d))).astype(dtype)
        return X
    X = blobs(n, d, 12, seed, spread=3)[0]
    if kind == "offset":
        X += 0.01 / np.finfo(dtype).eps
    if kind == "outliers":
        X[:: n // 3] *= 1e12
    return X.astype(dtype)


def assert_same_bits(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert got.dtype == want.dtype
    np.testing.assert_array_equal(got, want)
    assert got.tobytes() == want.tobytes()


def assert_same_partition(got, want):
    pairs = set(zip(np.asarray(got).tolist(), np.asarray(want).tolist(), strict=True))
    assert len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})
