"""Every estimator and function beside scikit-learn, on shapes and forms that nothing is tuned to.

The target is only to be no slower. The other parts have the stronger peers and targets.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job

PEER_MODULES = {
    "GaussianMixture": "mixture",
    "kneighbors_graph": "neighbors",
    "pairwise_distances": "metrics",
}
F64 = np.float64
Load = Callable[[], Any]


def _frame() -> Any:
    import pandas as pd

    return pd.DataFrame(data.blobs(150_000, 11, 9, F64))


INPUTS: dict[str, Load] = {
    "100 x 2": lambda: data.blobs(100, 2, 3, F64),
    "1,000 x 30": lambda: data.blobs(1000, 30, 5, F64),
    "4,000 x 6": lambda: data.blobs(4000, 6, 7, F64),
    "2,000 x 1,536": lambda: data.blobs(2000, 1536, 10),
    "25,000 x 5": lambda: data.blobs(25_000, 5, 6, F64),
    "40,000 x 12": lambda: data.blobs(40_000, 12),
    "100,000 x 128": lambda: data.blobs(100_000, 128, 4),
    "10M x 1, no clusters": lambda: data.noise(10_000_000, 1),
    "uint8 60,000 x 64": lambda: (data.blobs(60_000, 64, 30) * 20 + 128).clip(0, 255).astype("u1"),
    "Fortran 60,000 x 40": lambda: np.asfortranarray(data.blobs(60_000, 40, 20, F64)),
    "frame 150,000 x 11": _frame,
    "duplicates 200,000 x 6": lambda: data.blobs(500, 6)[np.arange(200_000) % 500],
    "sorted 200,000 x 3": lambda: np.sort(data.noise(200_000, 3), axis=0) ** [1, 2, 3],
}


def _find(who: str, name: str) -> Any:
    if who == OURS:
        import gpuclust

        return getattr(gpuclust.metrics if name.endswith("_score") else gpuclust, name)
    module = "metrics" if name.endswith("_score") else PEER_MODULES.get(name, "cluster")
    return getattr(importlib.import_module(f"sklearn.{module}"), name)


def _estimator(who: str, name: str, k: int, method: str, options: Any, X: Any) -> Callable[[], Any]:
    model = _find(who, name)(k, **options)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    if who != OURS and name == "KMeans" and len(X) <= 5000:  # our default searches as hard
        model.set_params(n_init=10)
    if method == "weighted fit":
        weights = np.random.default_rng(0).exponential(size=len(X))
        return lambda: model.fit_predict(X, sample_weight=weights)
    if method == "fit":
        return lambda: model.fit_predict(X)
    model.fit(X[:: max(1, len(X) // max(20_000, 2 * k))])
    return lambda: getattr(model, method)(X)


def _function(who: str, name: str, options: Any, X: Any) -> Callable[[], Any]:
    arguments = (X, np.argsort(np.argsort(X[:, 0])) * 6 // len(X)) if "_score" in name else (X,)
    return functools.partial(_find(who, name), *arguments, **options)


def _spread(X: Any, result: Any) -> float:
    """The inertia of a labelling, or the mean of each row's nearest distance."""
    if result.ndim == 2:
        return float(np.square(result.min(axis=1), dtype=F64).mean())
    X, counts = np.asarray(X, F64), np.maximum(np.bincount(result), 1)
    sums = np.stack([np.bincount(result, column) for column in X.T], axis=1)
    return float(np.square(X - (sums / counts[:, None])[result]).sum())


def _contestants(make: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    return {who: functools.partial(make, who, *arguments) for who in (OURS, "scikit-learn")}


def estimator(name: str, shape: str, k: int, method: str = "fit", **options: Any) -> Job:
    title = ", ".join([f"{name} {method}", shape, f"k={k}", *map(str, options.values())])
    contestants = _contestants(_estimator, name, k, method, options)
    # Seeded searches reach different optima, and not all of them minimise the inertia.
    return Job(title, INPUTS[shape], contestants, _spread, 1, lambda a, b: a <= 1.25 * b + 1e-6)


def function(name: str, shape: str, **options: Any) -> Job:
    title = ", ".join([name, shape, *map(str, options.values())])
    contestants = _contestants(_function, name, options)
    return Job(title, INPUTS[shape], contestants, lambda _, result: float(np.sum(result)), 1)


def jobs(device: str) -> list[Job]:
    if device == "cuda":
        return []
    sizes = [3, 5, 7, 10, 6, 30, 4, 2, 30, 20, 9, 20, 12]
    small, graph = ("100 x 2", "1,000 x 30"), {"affinity": "nearest_neighbors"}
    metrics = "manhattan", "chebyshev", "cosine", "correlation"
    return [
        *(estimator("KMeans", shape, k) for shape, k in zip(INPUTS, sizes, strict=True)),
        estimator("KMeans", "40,000 x 12", 16_384, max_iter=5, init="random", n_init=1),
        estimator("KMeans", "frame 150,000 x 11", 9, "weighted fit"),
        estimator("KMeans", "100 x 2", 3, "predict"),
        estimator("KMeans", "100,000 x 128", 4, "predict"),
        estimator("KMeans", "100,000 x 128", 500, "predict"),
        estimator("KMeans", "Fortran 60,000 x 40", 20, "transform"),
        *(
            estimator(name, shape, 5)
            for name in ("MiniBatchKMeans", "BisectingKMeans", "GaussianMixture")
            for shape in (*small, "frame 150,000 x 11", "uint8 60,000 x 64")
        ),
        estimator("BisectingKMeans", "100,000 x 128", 16, "predict"),
        estimator("GaussianMixture", "100 x 2", 3, "predict"),
        estimator("GaussianMixture", "frame 150,000 x 11", 9, "predict"),
        *(estimator("SpectralClustering", s, 5, **graph) for s in (*small, "4,000 x 6")),
        estimator("SpectralClustering", "100 x 2", 3),
        estimator("SpectralClustering", "4,000 x 6", 7, gamma=0.1),
        *(
            estimator("AgglomerativeClustering", shape, 5, linkage=linkage)
            for linkage in ("ward", "average", "single")
            for shape in (*small, "4,000 x 6", "2,000 x 1,536")
        ),
        *(function("pairwise_distances", "1,000 x 30", metric=metric) for metric in metrics),
        *(function("pairwise_distances", shape) for shape in ("100 x 2", "2,000 x 1,536")),
        *(
            function("kneighbors_graph", shape, n_neighbors=15, mode="distance")
            for shape in (*small, "2,000 x 1,536", "40,000 x 12", "sorted 200,000 x 3")
        ),
        function("kneighbors_graph", "4,000 x 6", n_neighbors=15, mode="distance", metric="cosine"),
        *(function("silhouette_score", shape) for shape in (*small, "2,000 x 1,536")),
        function("silhouette_score", "4,000 x 6", metric="manhattan"),
        function("davies_bouldin_score", "100 x 2"),
        function("calinski_harabasz_score", "100 x 2"),
        function("calinski_harabasz_score", "100,000 x 128"),
    ]
