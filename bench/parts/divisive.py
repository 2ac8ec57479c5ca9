"""Bisecting k-means beside scikit-learn's, and DIANA, which has no peer in Python."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job


def ours(X: np.ndarray, name: str, device: str, **options: Any) -> Callable[[], Any]:
    import gpuclust

    return lambda: getattr(gpuclust, name)(device=device, **options).fit(X).labels_


def scikit_learn(X: np.ndarray, **options: Any) -> Callable[[], Any]:
    from sklearn.cluster import BisectingKMeans

    return lambda: BisectingKMeans(**options).fit(X).labels_


def _inertia(X: np.ndarray, labels: np.ndarray) -> float:
    groups = (X[labels == label] for label in np.unique(labels))
    return float(sum(group.var(axis=0, dtype=float).sum() * len(group) for group in groups))


def _bisecting(name: str, make: Callable[[], np.ndarray], k: int, device: str) -> Job:
    options: dict[str, Any] = {"n_clusters": k, "random_state": 0}
    contestants = {OURS: functools.partial(ours, name="BisectingKMeans", device=device, **options)}
    contestants["scikit-learn"] = functools.partial(scikit_learn, **options)
    return Job(
        f"bisecting, {name}, k={k}",
        make,
        dict(contestants),
        _inertia,
        agrees=lambda ours, peer: ours <= 1.05 * peer,  # the starts are random on both sides
    )


def jobs(device: str) -> list[Job]:
    generated = "1,000,000 x 16", functools.partial(data.blobs, 1_000_000, 16), 32
    real = [("flights", data.flights, 50), ("tokens", data.tokens, 30)] if device == "cpu" else []
    diana = functools.partial(ours, name="DivisiveClustering", device=device, n_clusters=8)
    return [
        *(_bisecting(*case, device) for case in [generated, *real]),
        Job("DIANA, 20,000 x 8, k=8", lambda: data.blobs(20_000, 8), {OURS: diana}, _inertia),
    ]
