"""The exact neighbours of every row, ten unless stated. A contestant returns their indices."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job

K = 10


def ours(X: np.ndarray, device: str, resident: bool = False, k: int = K) -> Callable[[], Any]:
    from gpuclust import nearest_neighbors

    if resident:
        import cupy

        X = cupy.asarray(X)
    return lambda: nearest_neighbors(X, k, device=device).indices


def quitefastmst(X: np.ndarray) -> Callable[[], Any]:
    from quitefastmst import knn_euclid

    return lambda: knn_euclid(X, K)[1]


def faiss(X: np.ndarray, k: int = K) -> Callable[[], Any]:
    from faiss import knn

    return lambda: knn(X, X, k + 1)[1][:, 1:]


def scikit_learn(X: np.ndarray) -> Callable[[], Any]:
    from sklearn.neighbors import NearestNeighbors

    return lambda: NearestNeighbors(n_neighbors=K, n_jobs=-1).fit(X).kneighbors()[1]


def flashlib(X: np.ndarray, resident: bool) -> Callable[[], Any]:
    import flashlib
    import torch

    rows = torch.from_numpy(X).cuda() if resident else torch.from_numpy(X)

    def search() -> Any:
        x = rows.cuda()[None]
        indices = flashlib.flash_knn(x, x, k=K + 1)[1][0, :, 1:]
        return indices if resident else indices.cpu()

    return search


def sphere_with_hubs() -> np.ndarray:
    """Unit rows, and three near the origin, from which all others are about equally far."""
    X = np.random.default_rng(0).standard_normal((60_000, 50), np.float32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[:3] /= 1000
    return X


def mean_distance(X: np.ndarray, indices: Any) -> float:
    """To the neighbours of a sample of rows. An inexact search makes it larger."""
    step = max(1, len(X) // 2000)
    found = np.array(indices[::step].tolist())
    return float(np.linalg.norm(X[::step, None].astype(float) - X[found], axis=2).mean())


def _job(name: str, load: Callable[[], np.ndarray], contestants: Any, target: float) -> Job:
    return Job(name, load, contestants, mean_distance, target, lambda a, b: a <= b * (1 + 1e-6))


def _gpu_jobs() -> list[Job]:
    return [
        _job(
            f"noise 1,000,000 x {d}" + ", host input" * (not resident),
            functools.partial(data.noise, 1_000_000, d),
            {
                OURS: functools.partial(ours, device="cuda", resident=resident),
                "FlashLib (TF32)": functools.partial(flashlib, resident=resident),
            },
            target if resident else 1,
        )
        for d, target in [(3, 20), (128, 2)]
        for resident in (True, False)
    ]


def jobs(device: str) -> list[Job]:
    if device == "cuda":
        return _gpu_jobs()
    # Each peer runs where it is made for: the others would take minutes.
    small = {OURS: functools.partial(ours, device="cpu"), "scikit-learn": scikit_learn}
    few, many = {**small, "quitefastmst": quitefastmst}, {**small, "faiss": faiss}
    long_lists = {name: functools.partial(many[name], k=600) for name in (OURS, "faiss")}
    return [
        _job("places", data.places, few, 2),
        _job("flights", data.flights, few, 2),
        _job(
            "noise 500,000 x 3, float64", functools.partial(data.noise, 500_000, 3, float), few, 2
        ),
        _job("blobs 50,000 x 16", functools.partial(data.blobs, 50_000, 16), {**few, **many}, 2),
        _job("tokens", data.tokens, many, 1.3),
        _job("noise 20,000 x 128", functools.partial(data.noise, 20_000, 128), many, 1.3),
        _job(
            "60,000 x 50 unit rows and three hubs",
            sphere_with_hubs,
            {OURS: small[OURS], "faiss": faiss},
            2,
        ),
        _job(
            "noise 20,000 x 20, k=600", functools.partial(data.noise, 20_000, 20), long_lists, 1.5
        ),
        _job("small: 150 x 4", functools.partial(data.blobs, 150, 4), small, 1),
        _job("small: 2,000 x 64", functools.partial(data.blobs, 2000, 64), small, 1),
    ]
