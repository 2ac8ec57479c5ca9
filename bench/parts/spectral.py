"""Spectral clustering end to end: the graph, the eigenvectors and the labels."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from bench import data
from bench.job import OURS, Job


def fit(rows: Any, module: str, k: int, **options: Any) -> Callable[[], Any]:
    X = rows[0] if isinstance(rows, tuple) else rows
    if options.get("device") == "cuda":
        X = importlib.import_module("cupy").asarray(X)
    warnings.filterwarnings("ignore", module="sklearn")
    model = importlib.import_module(module).SpectralClustering(k, random_state=0, **options)
    return lambda: labels.get() if hasattr(labels := model.fit_predict(X), "get") else labels


def _agreement(rows: tuple[np.ndarray, np.ndarray], labels: np.ndarray) -> float:
    return adjusted_rand_score(rows[1], labels)


def _uncut(X: np.ndarray, labels: np.ndarray) -> float:
    """Without true groups: the share of a sample's nine neighbours that are in its cluster."""
    from sklearn.neighbors import NearestNeighbors

    rows = np.arange(0, len(X), max(1, len(X) // 5000))
    near = NearestNeighbors(n_neighbors=10).fit(X).kneighbors(X[rows], return_distance=False)
    return float((labels[near[:, 1:]] == labels[rows, None]).mean())


def circles(n: int, noise: float) -> Any:
    return make_circles(n, noise=noise, factor=0.5, random_state=0)


def moons(n: int, noise: float) -> Any:
    return make_moons(n, noise=noise, random_state=0)


def hubs() -> np.ndarray:
    X = data.noise(30_000, 50)
    X = X - X.mean(axis=0)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[:3] /= 100
    return X


def jobs(device: str) -> list[Job]:
    def job(
        name: str,
        load: Any,
        k: int,
        solvers: tuple[str, ...],
        quality: Any = _agreement,
        options: dict[str, Any] | None = None,
        **targets: Any,
    ) -> Job:
        call = functools.partial(fit, k=k, **(options or {"affinity": "nearest_neighbors"}))
        contestants = {OURS: functools.partial(call, module="gpuclust", device=device)}
        for solver in solvers:
            peer = functools.partial(call, module="sklearn.cluster", eigen_solver=solver)
            contestants[f"scikit-learn {solver}"] = peer
        as_good = lambda ours, theirs: ours >= theirs - 0.005  # noqa: E731
        return Job(f"{name}, k={k}", load, contestants, quality, agrees=as_good, **targets)

    million = functools.partial(circles, 1_000_000, 0.05)
    if device == "cuda":
        return [job("circles 1M x 2, connected", million, 2, (), seconds_target=0.4)]
    # From 300,000 rows on, arpack's factorisation takes several times as long as amg.
    amg, both = ("amg",), ("amg", "arpack")
    return [
        job("circles 1M x 2, connected", million, 2, amg, target=3, memory_target=1.5),
        job("moons 1M x 2", lambda: moons(1_000_000, 0.04), 2, amg, target=3, memory_target=1.5),
        job(
            "memory: noise 1M x 2",
            lambda: data.noise(1_000_000, 2),
            8,
            (),
            _uncut,
            memory_target=1.5,
        ),
        job("circles 300,000 x 2, connected", lambda: circles(300_000, 0.06), 2, amg, target=3),
        job("flights", data.flights, 10, amg, _uncut, target=3),
        job("blobs 20,000 x 32", lambda: data.blobs(20_000, 32, 10), 10, amg, _uncut),
        job("rbf, moons 150,000", lambda: moons(150_000, 0.07), 2, (), options={"gamma": "auto"}),
        job("hubs: unit rows 30,000 x 50, three near the origin", hubs, 8, amg, _uncut),
        job("small: moons 5,000", lambda: moons(5000, 0.1), 2, both, target=1),
        job("small: moons 1,000", lambda: moons(1000, 0.1), 2, both, target=1),
        job("small: moons 150", lambda: moons(150, 0.08), 2, both, target=1),
        job(
            "small: rbf, moons 5,000",
            lambda: moons(5000, 0.08),
            2,
            both,
            options={"gamma": 30},
            target=1,
        ),
        job(
            "small: rbf, moons 500",
            lambda: moons(500, 0.08),
            2,
            both,
            options={"gamma": 30},
            target=1,
        ),
    ]
