"""Small jobs whose results must have the same bits everywhere.

Inputs are built from integers, so they too are the same on every machine and NumPy version.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

import gpuclust
from gpuclust.rows.random import row_uniforms

CHECK_ROWS = 20_011  # past the size at which fits sample, and no multiple of any tile


def _rows(n: int, d: int, dtype: type = np.float32) -> np.ndarray:
    """Five overlapping groups on a coarse lattice, so with ties, and away from the origin."""
    noise = row_uniforms(np, 1, 0, 2 * n * d).reshape(2, n, d)
    centres = row_uniforms(np, 2, 0, 5 * d).reshape(5, d)
    steps = np.floor(300 * centres[np.arange(n) % 5] + 100 * (noise[0] + noise[1]))
    return (steps / 7 + 1000).astype(dtype)


def _fit(name: str, d: int, kept: str, dtype: type = np.float32, **options: Any) -> Any:
    def run(n: int, device: str) -> list[Any]:
        model = getattr(gpuclust, name)(device=device, **options).fit(_rows(n, d, dtype))
        return [getattr(model, attribute) for attribute in kept.split()]

    return run


def _distances(n: int, device: str) -> list[Any]:
    X = _rows(min(n, 500), 19)
    metrics = "euclidean", "cityblock", "chebyshev", "correlation", "gaussian"
    tables = [gpuclust.pairwise_distances(X, X[:9], metric, device=device) for metric in metrics]
    return [*tables, gpuclust.pairwise_distances(X, X[:9], "minkowski", p=3, device=device)]


_CENTRES = "labels_ cluster_centers_ inertia_"
_SEEDED: dict[str, Any] = {"random_state": 0, "max_iter": 6}

CHECKS: dict[str, Callable[[int, str], list[Any]]] = {
    "pairwise_distances": _distances,
    "KMeans, few features": _fit("KMeans", 3, _CENTRES, n_clusters=7, **_SEEDED),
    "KMeans, many features": _fit("KMeans", 50, _CENTRES, n_clusters=20, n_init=1, **_SEEDED),
    "KMeans, cosine, float64": _fit(
        "KMeans", 5, _CENTRES, np.float64, n_clusters=4, n_init=2, metric="cosine", **_SEEDED
    ),
}


def fingerprint(name: str, device: str, n_rows: int) -> str:
    results = CHECKS[name](n_rows, device)
    return hashlib.sha256(b"".join(np.asarray(r).tobytes() for r in results)).hexdigest()[:16]
