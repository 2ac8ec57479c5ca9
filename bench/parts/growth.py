"""Ten times the rows: time and memory may rise no faster than the job needs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.inputs import bands
from bench.job import OURS, Job
from bench.peers import find

#: The time that ten times the rows may take. Leaving the cache and a deeper tree each cost some.
LINEAR, TREE, QUADRATIC = 15, 25, 150
#: GB that any job may hold: 512 MB of workspace, and the interpreter with its libraries.
FIXED_GB = 0.512 + 0.3


def _timed(call: Callable[..., Any], n: int, d: int, _: None) -> Callable[[], Any]:
    return call(data.blobs(n, d))


def _fit(name: str, k: int, **options: Any) -> Callable[..., Any]:
    return lambda X: functools.partial(find(OURS, name)(k, **options).fit_predict, X)


def _call(name: str, *arguments: Any, **options: Any) -> Callable[..., Any]:
    return lambda X: functools.partial(find(OURS, name), X, *arguments, **options)


def _score(name: str) -> Callable[..., Any]:
    return lambda X: functools.partial(find(OURS, name), X, bands(X))


def job(name: str, call: Any, n: int, d: int, growth: float, row_bytes: int = 32) -> Job:
    """The memory allowed is the float32 input twice, the labels, and `row_bytes` for each row."""
    contestants = {
        OURS: functools.partial(_timed, call, n, d),
        "a tenth": functools.partial(_timed, call, n // 10, d),
    }
    return Job(
        f"{name}, {n:,} x {d}",
        lambda: None,
        contestants,
        lambda _, result: float(np.size(result)),
        agrees=lambda ours, tenth: ours >= tenth,
        memory_target=round(FIXED_GB + n * (8 * d + 8 + row_bytes) / 1e9, 2),
        growth_target=growth,
    )


def jobs(device: str) -> list[Job]:
    if device == "cuda":
        return []
    fixed = {"max_iter": 10, "tol": 0, "random_state": 0}
    graph = {"affinity": "nearest_neighbors", "random_state": 0}
    return [
        job("KMeans", _fit("KMeans", 100, **fixed), 10_000_000, 16, LINEAR),
        job("MiniBatchKMeans", _fit("MiniBatchKMeans", 50, random_state=0), 10_000_000, 8, LINEAR),
        job("BisectingKMeans", _fit("BisectingKMeans", 16, **fixed), 10_000_000, 8, LINEAR),
        job("GaussianMixture", _fit("GaussianMixture", 10, **fixed), 10_000_000, 4, LINEAR),
        job("FuzzyCMeans", _fit("FuzzyCMeans", 10, m=2, **fixed), 5_000_000, 4, LINEAR, 32 + 80),
        job("SpectralClustering", _fit("SpectralClustering", 4, **graph), 1_000_000, 2, TREE, 800),
        job("DivisiveClustering", _fit("DivisiveClustering", 8), 30_000, 8, QUADRATIC),
        *(
            job(f"{method} linkage", _call("linkage", method), n, 3, growth, 300)
            for method, n, growth in [
                ("ward", 2_000_000, TREE),
                ("single", 2_000_000, TREE),
                ("complete", 500_000, TREE),
                ("average", 100_000, QUADRATIC),
            ]
        ),
        job("nearest_neighbors", _call("nearest_neighbors", 10), 5_000_000, 3, TREE, 200),
        job("silhouette_score", _score("silhouette_score"), 100_000, 8, QUADRATIC),
        job("davies_bouldin_score", _score("davies_bouldin_score"), 10_000_000, 8, LINEAR),
    ]
