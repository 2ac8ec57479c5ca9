"""The exact silhouette of a labelling by nearest centre, as k-means would leave it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.cluster.vq import vq

from bench import data
from bench.job import OURS, Job

Labelled = tuple[np.ndarray, np.ndarray]


def labelled(load: Callable[[], np.ndarray], n_rows: int, k: int) -> Labelled:
    """Random rows, and their clusters after a few Lloyd iterations on a sample."""
    X = load()
    X = X[np.random.default_rng(0).permutation(len(X))[:n_rows]]
    centres, sample = X[:k].copy(), X[:20_000]
    for _ in range(5):
        labels = vq(sample, centres)[0]
        for cluster in np.unique(labels):
            centres[cluster] = sample[labels == cluster].mean(axis=0)
    return X, np.concatenate([vq(part, centres)[0] for part in np.array_split(X, 64)])


def ours(problem: Labelled, metric: str, device: str) -> Callable[[], Any]:
    from gpuclust.metrics import silhouette_score

    if device == "cuda":
        import cupy

        problem = cupy.asarray(problem[0]), cupy.asarray(problem[1])
    return lambda: silhouette_score(*problem, metric=metric, device=device)


def scikit_learn(problem: Labelled, metric: str) -> Callable[[], Any]:
    from sklearn.metrics import silhouette_score

    return lambda: silhouette_score(*problem, metric=metric)


def jobs(device: str) -> list[Job]:
    def job(
        name: str, load: Any, n_rows: int, k: int, metric: str = "euclidean", **goals: Any
    ) -> Job:
        contestants = {OURS: functools.partial(ours, metric=metric, device=device)}
        if "target" in goals:
            contestants["scikit-learn"] = functools.partial(scikit_learn, metric=metric)
        problem = functools.partial(labelled, load, n_rows, k)
        title = f"{name}, {n_rows:,} rows, k={k}, {metric}"
        return Job(title, problem, contestants, lambda _, score: float(score), **goals)

    million = "blobs of 8 features", functools.partial(data.blobs, 1_000_000, 8), 1_000_000, 100
    if device == "cuda":
        return [job(*million, seconds_target=0.1)]
    noise = functools.partial(data.noise, 20_000, 8, np.float64)
    return [
        job("flights", data.flights, 30_000, 20, target=10),
        job("float64 noise of 8 features", noise, 20_000, 5, target=10),
        job("tiny clusters in flights", data.flights, 10_000, 9000, target=3),
        job("tokens", data.tokens, 32_000, 50, target=3),
        job("tokens", data.tokens, 16_000, 50, "cosine", target=3),
        job("small: blobs of 4 features", functools.partial(data.blobs, 150, 4), 150, 3, target=1),
        # The input twice, 40 bytes a row, and 512 MB, which here must hold the interpreter too.
        job(*million, memory_target=0.616),
    ]
