"""Thirty Lloyd iterations from the same centres."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job
from bench.peers import find

ITERATIONS = 30
Start = tuple[np.ndarray, np.ndarray]


def with_start(load: Callable[[], np.ndarray], k: int) -> Start:
    X = load()
    some = X[np.random.default_rng(1).choice(len(X), min(len(X), 4 * k), replace=False)]
    return X, some[np.sort(np.unique(some, axis=0, return_index=True)[1])[:k]]


def inertia(X: np.ndarray, centres: Any) -> float:
    """In float64, over at most 200,000 evenly spaced rows."""
    from sklearn.metrics import pairwise_distances_argmin_min

    centres = (
        centres.cpu() if hasattr(centres, "cpu") else getattr(centres, "get", lambda: centres)()
    )
    rows = X[:: -(-len(X) // 200_000)].astype(float)
    centres = np.asarray(centres, float).reshape(-1, X.shape[1])
    return float((pairwise_distances_argmin_min(rows, centres)[1] ** 2).sum())


def _fit(kind: Any, X: Any, start: Any, **options: Any) -> Callable[[], Any]:
    model = kind(n_clusters=len(start), init=start, n_init=1, max_iter=ITERATIONS, tol=0, **options)
    return lambda: model.fit(X).cluster_centers_


def ours(problem: Start, device: str, resident: bool = False) -> Callable[[], Any]:
    import gpuclust

    if resident:
        import cupy

        problem = cupy.asarray(problem[0]), cupy.asarray(problem[1])
    return _fit(gpuclust.KMeans, *problem, device=device)


def scikit_learn(problem: Start, algorithm: str) -> Callable[[], Any]:
    from sklearn.cluster import KMeans

    return _fit(KMeans, *problem, algorithm=algorithm)


def intelex(problem: Start) -> Callable[[], Any]:
    return _fit(find("intelex", "KMeans"), *problem)


def faiss(problem: Start) -> Callable[[], Any]:
    import faiss

    X, start = problem

    def fit() -> Any:
        model = faiss.Kmeans(
            X.shape[1], len(start), niter=ITERATIONS, max_points_per_centroid=2**30
        )
        model.train(X, init_centroids=start)
        model.assign(X)  # the others label every row too
        return model.centroids

    return fit


def rabitq(problem: Start) -> Callable[[], Any]:
    """It takes no start, and draws random rows as ours are drawn."""
    from rabitqlib import RaBitQKMeans

    X, start = problem

    def fit() -> Any:
        model = RaBitQKMeans(X.shape[1], len(start), niter=ITERATIONS)
        model.train(X)
        return model.centroids

    return fit


def flashlib(problem: Start, resident: bool) -> Callable[[], Any]:
    import flashlib
    import torch

    X, start = (torch.from_numpy(a).cuda() if resident else torch.from_numpy(a) for a in problem)
    options = {"max_iters": ITERATIONS, "tol": 0.0, "backend": "triton"}
    return lambda: flashlib.flash_kmeans(
        X.cuda(), len(start), init_centroids=start.cuda().clone(), **options
    )[1]


def cuml(problem: Start, resident: bool) -> Callable[[], Any]:
    import cuml
    import cupy

    return _fit(cuml.KMeans, *(map(cupy.asarray, problem) if resident else problem))


def _job(name: str, load: Callable[[], np.ndarray], k: int, contestants: Any, **goals: Any) -> Job:
    problem = functools.partial(with_start, load, k)
    return Job(
        f"{name}, k={k}", problem, contestants, lambda p, found: inertia(p[0], found), **goals
    )


def _gpu_jobs() -> list[Job]:
    shapes = [(1_000_000, 768, 1024), (1_000_000, 128, 4096), (1_000_000, 64, 64)]
    shapes += [(200_000, 256, 256), (10_000_000, 128, 1024), (10_000_000, 3, 256)]
    jobs = []
    for n, d, k in shapes:
        for resident in (True, False) if d <= 64 else (True,):
            contestants = {
                OURS: functools.partial(ours, device="cuda", resident=resident),
                "FlashLib (TF32)": functools.partial(flashlib, resident=resident),
                "cuML": functools.partial(cuml, resident=resident),
            }
            name = f"blobs {n:,} x {d}" + ", host input" * (not resident)
            load = functools.partial(data.blobs, n, d)
            jobs.append(_job(name, load, k, contestants, target=3 if resident else 1))
    return jobs


def jobs(device: str) -> list[Job]:
    if device == "cuda":
        return _gpu_jobs()
    everyone = {
        OURS: functools.partial(ours, device="cpu"),
        "scikit-learn": functools.partial(scikit_learn, algorithm="lloyd"),
        "Elkan": functools.partial(scikit_learn, algorithm="elkan"),
        "intelex": intelex,
        "faiss": faiss,
    }
    few = {name: contestant for name, contestant in everyone.items() if name != "Elkan"}
    inexact = {OURS: everyone[OURS], "RaBitQ (inexact)": rabitq}
    as_low = {"target": 2.5, "agrees": lambda ours, theirs: ours <= 1.01 * theirs}
    return [
        _job("beside RaBitQ: fashion", data.fashion, 1024, inexact, **as_low),
        _job("beside RaBitQ: tokens", data.tokens, 1024, inexact, **as_low),
        _job("places", data.places, 1000, few, target=2),
        _job("flights", data.flights, 50, everyone, target=2),
        _job("fashion", data.fashion, 100, everyone, target=2),
        _job("tokens", data.tokens, 1024, everyone, target=2),
        _job("blobs 2M x 3", lambda: data.blobs(2_000_000, 3), 64, few, target=2),
        _job("noise 200,000 x 16", lambda: data.noise(200_000, 16), 256, few, target=2),
        _job("noise 50,000 x 128", lambda: data.noise(50_000, 128), 256, few, target=1.3),
    ]
