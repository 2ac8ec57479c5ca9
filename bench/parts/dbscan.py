"""DBSCAN with cores of 10 rows. Quality is the share of rows in clusters."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job
from bench.peers import find

SAMPLES, EARTH_KM = 10, 6371.0088
Call = Callable[[], Any]


def ours(X: np.ndarray, resident: bool = False, **options: Any) -> Call:
    if resident:
        import cupy

        X = cupy.asarray(X)
    return estimator(OURS, X, **options)


def estimator(who: str, X: np.ndarray, **options: Any) -> Call:
    return functools.partial(
        find(who, "DBSCAN")(min_samples=SAMPLES, n_jobs=-1, **options).fit_predict, X
    )


def parallel_dbscan(X: np.ndarray, eps: float) -> Call:
    """Wang, Gu and Shun's grid, which takes float64."""
    from dbscan import DBSCAN

    X = X.astype(np.float64)
    return lambda: DBSCAN(X, eps, SAMPLES)[0]


def cuml(X: np.ndarray, eps: float) -> Call:
    import cupy
    from cuml.cluster import DBSCAN

    return functools.partial(DBSCAN(eps=eps, min_samples=SAMPLES).fit_predict, cupy.asarray(X))


def _tenth(X: np.ndarray, eps: float) -> Call:
    """With as many rows in reach."""
    return ours(X[: len(X) // 10], eps=eps * 10 ** (1 / X.shape[1]), device="cpu")


def _near_copies() -> np.ndarray:
    X = np.random.default_rng(0).standard_normal((20_000, 100), np.float32)
    X[::2] *= 1e-4
    return X


def _separated() -> np.ndarray:
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 5, (50, 200))
    return rng.normal(centres[rng.integers(50, size=20_000)]).astype(np.float32)


def _clump_in_shell() -> np.ndarray:
    X = np.random.default_rng(0).normal(size=(100_000, 3))
    X[::2] *= 1.001 / np.linalg.norm(X[::2], axis=1, keepdims=True)
    X[1::2] *= 1e-5
    return X


def _clustered(_: Any, labels: Any) -> float:
    return float((labels >= 0).mean())


def jobs(device: str) -> list[Job]:
    def job(
        name: str, load: Any, eps: float, peers: Any = (), own: Any = (), **targets: Any
    ) -> Job:
        contestants = {OURS: functools.partial(ours, device=device, **dict(own)), **dict(peers)}
        calls = {who: functools.partial(call, eps=eps) for who, call in contestants.items()}
        targets = {"agrees": lambda ours, peer: abs(ours - peer) <= 0.01, **targets}
        return Job(f"{name}, eps={eps:.3g}", load, calls, _clustered, **targets)

    def blobs(n: int, d: int) -> Call:
        return functools.partial(data.blobs, n, d)

    if device == "cuda":
        resident = {"resident": True}
        return [
            job("1M x 3, resident", blobs(1_000_000, 3), 0.15, {"cuML": cuml}, resident),
            job("10M x 3, from the host", blobs(10_000_000, 3), 0.07),
            job("200,000 x 128, resident", blobs(200_000, 128), 13, {"cuML": cuml}, resident),
        ]
    grid, intelex = (
        {"dbscan": parallel_dbscan},
        {"intelex": functools.partial(estimator, "intelex")},
    )
    on_sphere = {"metric": "haversine"}
    return [
        job("places", data.places, 0.1, grid, target=4),
        job("places", data.places, 1, grid, target=2),
        job("flights", data.flights, 0.15, grid, target=10),
        job("tokens", data.tokens, 10.5, intelex, target=4),
        job(
            "places by haversine",
            lambda: np.radians(data.places(), dtype=np.float64),
            10 / EARTH_KM,
            {"scikit-learn": functools.partial(estimator, "scikit-learn", **on_sphere)},
            on_sphere,
            target=25,
        ),
        job("no clusters, 200,000 x 5", lambda: data.noise(200_000, 5), 0.1, grid),
        job("blobs, 40,000 x 24", blobs(40_000, 24), 4.6, intelex),
        job("hard: lattice", lambda: np.indices((700, 700), "f4").reshape(2, -1).T, 2, grid),
        job("hard: duplicates", lambda: data.blobs(500, 6)[np.arange(500_000) % 500], 1, grid),
        job("hard: one blob, 1M x 3", blobs(1_000_000, 3), 100, grid),
        job("hard: near copies among wide rows", _near_copies, 7),
        job("hard: rare flags", lambda: data.noise(120_000, 24) < 0.02, 0.5),
        job("separated blobs, 20,000 x 200", _separated, 18),
        job("hard: a clump in a shell", _clump_in_shell, 1),
        job(
            "10M x 3",
            blobs(10_000_000, 3),
            0.07,
            {f"{OURS} on a tenth": _tenth},
            growth_target=20,
            memory_target=3,
        ),
    ]
