"""HDBSCAN with clusters of 50 rows and cores of 10. Quality is the share of rows in clusters."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job

SIZE, SAMPLES = 50, 10  # the hdbscan package and its followers do not count the row itself


def ours(X: np.ndarray, device: str, resident: bool = False, **options: Any) -> Callable[[], Any]:
    from gpuclust import HDBSCAN

    if resident:
        import cupy

        X = cupy.asarray(X)
    options = {"min_samples": SAMPLES, "device": device, **options}
    return lambda: HDBSCAN(SIZE, **options).fit_predict(X)


def tenth(X: np.ndarray, device: str) -> Callable[[], Any]:
    return ours(X[: len(X) // 10], device)


def quitefastmst(X: np.ndarray) -> Callable[[], Any]:
    """Its spanning tree, with fast_hdbscan's labels."""
    from fast_hdbscan.hdbscan import clusters_from_spanning_tree
    from quitefastmst import mst_euclid

    def run() -> np.ndarray:
        lengths, pairs = mst_euclid(X, M=SAMPLES - 1)[:2]
        edges = np.column_stack([pairs, lengths]).astype(np.float64)
        return clusters_from_spanning_tree(edges, min_cluster_size=SIZE)[0]

    return run


def hdbscan_rs(X: np.ndarray) -> Callable[[], Any]:
    from hdbscan_rs import HDBSCAN

    return lambda: HDBSCAN(min_cluster_size=SIZE, min_samples=SAMPLES).fit_predict(X.astype(float))


def cuml(X: np.ndarray) -> Callable[[], Any]:
    import cupy
    from cuml.cluster import HDBSCAN

    X = cupy.asarray(X)
    return lambda: HDBSCAN(min_cluster_size=SIZE, min_samples=SAMPLES - 1).fit_predict(X)


def _clustered(_: Any, labels: Any) -> float:
    return float((labels >= 0).mean())


def _lattice() -> np.ndarray:
    return np.indices((500, 500), np.float32).reshape(2, -1).T


def jobs(device: str) -> list[Job]:
    def job(name: str, load: Any, peers: Any = (), options: Any = (), **targets: Any) -> Job:
        contestants = {OURS: functools.partial(ours, device=device, **dict(options)), **dict(peers)}
        targets = {"agrees": lambda ours, peer: abs(ours - peer) <= 0.01, **targets}
        return Job(name, load, contestants, _clustered, **targets)

    if device == "cuda":
        million = functools.partial(data.blobs, 1_000_000, 8)
        return [
            job("1M x 8, resident", million, {"cuML": cuml}, {"resident": True}),
            job("1M x 8, from the host", million),
            job(
                "200,000 x 128, resident", lambda: data.blobs(200_000, 128), (), {"resident": True}
            ),
        ]
    trees = {"quitefastmst": quitefastmst}
    return [
        job("places", data.places, trees, target=3),
        job("flights", data.flights, trees, target=4),
        job("8,000 tokens", lambda: data.tokens()[:8000], {"hdbscan-rs": hdbscan_rs}, target=20),
        job(
            "no clusters, 200,000 x 5",
            lambda: data.noise(200_000, 5),
            trees,
            agrees=lambda *_: True,
        ),
        job("blobs, 40,000 x 64", lambda: data.blobs(40_000, 64)),
        job("places, min_samples=100", data.places, (), {"min_samples": 100}),
        job("hard: lattice", _lattice),
        job("hard: duplicates", lambda: data.blobs(2000, 40)[np.arange(200_000) % 2000]),
        job(
            "10M x 3",
            lambda: data.blobs(10_000_000, 3),
            {f"{OURS} on a tenth": functools.partial(tenth, device=device)},
            agrees=lambda *_: True,
            growth_target=20,
            memory_target=3,
        ),
    ]
