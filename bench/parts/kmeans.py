"""The default fit, seeding included, over five seeds; and the memory rule."""

import functools
import os
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job
from bench.parts.lloyd import inertia
from bench.peers import find


def fits(X: np.ndarray, who: str, k: int, seeds: int, **options: Any) -> Callable[[], Any]:
    kind = find(who, "KMeans")
    return lambda: [
        kind(k, random_state=s, **options).fit(X).cluster_centers_ for s in range(seeds)
    ]


def two_level(X: np.ndarray, k: int) -> Callable[[], Any]:
    return fits(X, OURS, k, 1, init="two-level", max_iter=0, device="cpu")


def super_kmeans(X: np.ndarray, k: int) -> Callable[[], Any]:
    from superkmeans import SuperKMeans

    def fit() -> Any:
        threads = int(os.environ["OMP_NUM_THREADS"])
        model = SuperKMeans(k, X.shape[1], hierarchical=True, n_threads=threads)
        centres = model.train(X)
        model.assign_training_points(X, centres)  # we label every row too
        return [centres]

    return fit


def _index_job(name: str, load: Callable[[], np.ndarray], k: int) -> Job:
    """As for a vector index: the time to hierarchical SuperKMeans' inertia."""
    contestants = {
        OURS: functools.partial(two_level, k=k),
        "SuperKMeans (inexact)": functools.partial(super_kmeans, k=k),
    }
    as_low = lambda ours, theirs: ours <= 1.005 * theirs  # noqa: E731
    return Job(f"two-level start: {name}, k={k}", load, contestants, _mean_inertia, 2, as_low)


def _vectors() -> np.ndarray:
    return data.embeddings(500_000, 128).astype(np.float32)


def _mean_inertia(X: np.ndarray, found: list[Any]) -> float:
    return statistics.mean(inertia(X, centres) for centres in found)


def jobs(device: str) -> list[Job]:
    def job(name: str, load: Any, k: int, target: float = 2, seeds: int = 5, **peer: Any) -> Job:
        call = functools.partial(fits, k=k, seeds=seeds)
        contestants = {
            OURS: functools.partial(call, who=OURS, device=device),
            "scikit-learn": functools.partial(call, who="scikit-learn", **peer),
        }
        if not peer:
            contestants["intelex"] = functools.partial(call, who="intelex")
        as_low = lambda ours, theirs: ours <= 1.001 * theirs  # noqa: E731
        return Job(f"{name}, k={k}", load, contestants, _mean_inertia, target, as_low)

    if device == "cuda":
        return []
    large = functools.partial(fits, who=OURS, k=1000, seeds=1, max_iter=10, device=device)
    return [
        job("places", data.places, 100),
        job("flights", data.flights, 50),
        job("pixels", data.pixels, 16),
        job("fashion", data.fashion, 20),
        job("blobs 100,000 x 8", lambda: data.blobs(100_000, 8, 8), 8),
        job("blobs 1M x 32, float64", lambda: data.blobs(1_000_000, 32, 20, np.float64), 20),
        job("noise 100,000 x 2", lambda: data.noise(100_000, 2), 3),
        job(
            "blobs 150 x 4, peer n_init=10",
            lambda: data.blobs(150, 4, 3, np.float64),
            3,
            1,
            n_init=10,
        ),
        job(
            "blobs 5,000 x 2, peer n_init=10",
            lambda: data.blobs(5000, 2, 15, np.float64),
            15,
            1,
            n_init=10,
        ),
        *(_index_job("fashion", data.fashion, k) for k in (1024, 4096)),
        *(_index_job("tokens", data.tokens, k) for k in (1024, 4096)),
        *(_index_job("embeddings 500,000 x 128", _vectors, k) for k in (16_384, 65_536)),
        Job(
            "memory: 10M x 32, k=1000, 10 iterations",
            lambda: data.blobs(10_000_000, 32),
            {OURS: large},
            _mean_inertia,
            memory_target=3.5,
        ),
    ]
