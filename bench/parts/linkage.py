"""Agglomerative clustering without a graph. Quality is the sum of the tree's heights."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job
from bench.parts.neighbors import sphere_with_hubs

METHODS = ("ward", "average", "complete", "single")
HARD_ROWS = 200_000


def ours(
    X: np.ndarray, method: str, device: str, resident: bool = False, **options: Any
) -> Callable[[], Any]:
    from gpuclust import linkage

    if resident:
        import cupy

        X = cupy.asarray(X)
    return lambda: linkage(X, method, device=device, **options)[:, 2]


def peer(
    X: np.ndarray, module: str, function: str, method: str, **options: Any
) -> Callable[[], Any]:
    call = getattr(importlib.import_module(module), function)
    return lambda: call(X, method, **options)[:, 2]


def spanning_tree(X: np.ndarray) -> Callable[[], Any]:
    """Only the edges: the peer does not build a linkage matrix."""
    from quitefastmst import mst_euclid

    return lambda: mst_euclid(X)[0]


def scikit_learn(X: np.ndarray, method: str) -> Callable[[], Any]:
    from sklearn.cluster import AgglomerativeClustering

    return lambda: AgglomerativeClustering(linkage=method, compute_distances=True).fit(X).distances_


def _sample(load: Callable[[], np.ndarray], n: int) -> np.ndarray:
    X = load()
    return X[np.random.default_rng(0).permutation(len(X))[:n]]


def _condensed(n: int) -> np.ndarray:
    from scipy.spatial.distance import pdist

    return pdist(_sample(data.flights, n))


def _lattice() -> np.ndarray:
    side = math.isqrt(HARD_ROWS)
    return np.indices((side, side), float).reshape(2, -1).T


def _growing_gaps() -> np.ndarray:
    return np.cumsum(np.arange(HARD_ROWS, dtype=float))[:, None]


def _mostly_duplicates() -> np.ndarray:
    X = data.noise(HARD_ROWS, 3)
    X[HARD_ROWS // 20 :] = X[np.arange(HARD_ROWS - HARD_ROWS // 20) % 50]
    return X


def _hub() -> np.ndarray:
    """Random directions at ever greater radii: the centre swallows the rest, a few at a time."""
    X = np.random.default_rng(0).standard_normal((HARD_ROWS, 8))
    return X * (1.0005 ** np.arange(HARD_ROWS) / np.linalg.norm(X, axis=1))[:, None]


def _total_height(_: Any, heights: Any) -> float:
    return math.fsum(heights.tolist())


def _normal(d: int, sigma: float = 0) -> np.ndarray:
    """40,000 rows, whose lengths are log-normal if there is a `sigma`."""
    rng = np.random.default_rng(0)
    return rng.standard_normal((40_000, d)) * rng.lognormal(sigma=sigma, size=(40_000, 1))


def _cauchy(n: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).standard_cauchy((n, d))


def _correlated() -> np.ndarray:
    """30 columns that three factors explain."""
    return _normal(3) @ data.noise(3, 30) + _normal(30) / 100


def jobs(device: str) -> list[Job]:
    def job(
        name: str, load: Any, method: str, peers: Any = (), options: Any = (), **targets: Any
    ) -> Job:
        own = functools.partial(ours, method=method, device=device, **dict(options))
        return Job(f"{method}, {name}", load, {OURS: own, **dict(peers)}, _total_height, **targets)

    def fastcluster(method: str, vector: bool = False, **options: Any) -> dict[str, Any]:
        names = ["linkage", "linkage_vector"][: 1 + vector]
        call = functools.partial(peer, module="fastcluster", method=method, **options)
        return {f"fastcluster {name}": functools.partial(call, function=name) for name in names}

    def sample(load: Any, n: int) -> Any:
        return functools.partial(_sample, load, n)

    million, wide = lambda: data.noise(1_000_000, 3), lambda: data.blobs(200_000, 8)
    if device == "cuda":
        resident = {"resident": True}
        return [
            job("1M x 3, resident", million, "ward", options=resident, seconds_target=0.2),
            job("1M x 3, from the host", million, "ward"),
            job("1M x 3, resident", million, "single", options=resident),
            job("1M x 3, resident", million, "complete", options=resident),
            job("200,000 x 8, resident", wide, "average", options=resident),
        ]
    vector = {
        "fastcluster": fastcluster("ward", True)["fastcluster linkage_vector"]
    }  # the matrix is 10 GB
    mst, cosine = {"quitefastmst": spanning_tree}, {"metric": "cosine"}
    hard = {
        "lattice": _lattice,
        "growing gaps": _growing_gaps,
        "duplicates": _mostly_duplicates,
        "hub": _hub,
    }
    return [
        job("50,000 places", sample(data.places, 50_000), "ward", vector, target=30),
        job("50,000 flights", sample(data.flights, 50_000), "ward", vector, target=30),
        job(
            "10,000 fashion",
            sample(data.fashion, 10_000),
            "ward",
            fastcluster("ward", True),
            target=5,
        ),
        *(
            job(
                "20,000 flights",
                sample(data.flights, 20_000),
                method,
                fastcluster(method),
                target=10,
            )
            for method in ("average", "complete")
        ),
        job("60,000 x 50 unit rows and three hubs", sphere_with_hubs, "single"),
        job("places", data.places, "single", mst, target=2),
        job("flights", data.flights, "single", mst, target=2),
        job(
            "16,000 tokens, cosine",
            sample(data.tokens, 16_000),
            "average",
            fastcluster("average", **cosine),
            cosine,
        ),
        job("16,000 tokens", sample(data.tokens, 16_000), "complete", fastcluster("complete")),
        job(
            "matrix of 10,000 flights",
            lambda: _condensed(10_000),
            "average",
            fastcluster("average"),
        ),
        job(
            "scaling: 100,000 x 3", lambda: data.noise(100_000, 3), "ward"
        ),  # 1M may take 20 times this
        *(
            job("memory: 1M x 3", million, method, memory_target=1)
            for method in ("ward", "complete", "single")
        ),
        job("memory: 200,000 x 8", wide, "average", memory_target=1),
        *(
            job(
                f"small: {n:,} x {d}",
                functools.partial(data.blobs, n, d, 5, np.float64),
                method,
                {"scikit-learn": functools.partial(scikit_learn, method=method)},
                target=1,
            )
            for n, d in [(150, 4), (2000, 64)]
            for method in METHODS
        ),
        job("cliffs: 40,000 x 16 normal", lambda: _normal(16), "ward"),
        job("cliffs: the same and zeros", lambda: np.pad(_normal(16), [(0, 0), (0, 1)]), "ward"),
        job("cliffs: 40,000 x 50 normal", lambda: _normal(50), "ward"),
        job("cliffs: the same at log-normal lengths", lambda: _normal(50, 1), "ward"),
        job("cliffs: 100,000 x 3 Cauchy", lambda: _cauchy(100_000, 3), "complete"),
        job(
            "cliffs: 30,000 x 30 Cauchy, cosine", lambda: _cauchy(30_000, 30), "average", (), cosine
        ),
        *(job("cliffs: 40,000 x 30 correlated", _correlated, method) for method in METHODS[:3]),
        *(job(f"hard: {name}", load, method) for name, load in hard.items() for method in METHODS),
    ]
