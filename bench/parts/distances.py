"""Tables of pairwise distances."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job

N_ROWS = 4000


def ours(sets: list[np.ndarray], metric: str, device: str) -> Callable[[], Any]:
    from gpuclust import pairwise_distances

    return lambda: pairwise_distances(*sets, metric=metric, device=device)


def scikit_learn(sets: list[np.ndarray], metric: str) -> Callable[[], Any]:
    from sklearn.metrics import pairwise_distances

    return lambda: pairwise_distances(*sets, metric=metric)


def scipy(sets: list[np.ndarray], metric: str) -> Callable[[], Any]:
    from scipy.spatial.distance import cdist

    return lambda: cdist(*sets, metric)


def _two_sets(d: int, dtype: type) -> list[np.ndarray]:
    return np.split(data.noise(2 * N_ROWS, d, dtype), 2)


def jobs(device: str) -> list[Job]:
    cases = [("euclidean", d, dtype, 4.0) for d in (2, 16) for dtype in (np.float32, np.float64)]
    cases += [("cityblock", 64, np.float64, 4), ("chebyshev", 64, np.float32, 4)]
    cases += [("euclidean", 256, np.float32, 1.5), ("euclidean", 256, np.float64, 0.8)]
    return [
        Job(
            f"{metric}, {N_ROWS:,} x {N_ROWS:,} x {d}, {dtype.__name__}",
            functools.partial(_two_sets, d, dtype),
            {
                OURS: functools.partial(ours, metric=metric, device=device),
                "scikit-learn": functools.partial(scikit_learn, metric=metric),
                "SciPy": functools.partial(scipy, metric=metric),
            },
            lambda _, table: float(table.mean(dtype=float)),
            target,
        )
        for metric, d, dtype, target in (cases if device == "cpu" else [])
    ]
