"""Fifty principal components, fitted and applied. Each contestant returns the rows' coordinates."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import sparse

from bench import data
from bench.job import OURS, Contestant, Job

K = 50
Rows = np.ndarray | sparse.csr_array


def ours(X: Rows, device: str, resident: bool = False) -> Callable[[], np.ndarray]:
    from gpuclust import PCA

    if resident:
        import cupy

        X = cupy.asarray(X)
    return lambda: PCA(K, device=device).fit_transform(X)


def scikit_learn(X: Rows, solver: str) -> Callable[[], np.ndarray]:
    from sklearn.decomposition import PCA

    return lambda: PCA(K, svd_solver=solver, random_state=0).fit_transform(X)


def cuml(X: np.ndarray) -> Callable[[], np.ndarray]:
    import cupy
    from cuml import PCA

    rows = cupy.asarray(X)
    return lambda: PCA(n_components=K).fit_transform(rows)


def variance(X: Rows, scores: np.ndarray) -> float:
    """What the coordinates keep. Inexact axes keep less."""
    return float(scores.astype(np.float64).var(axis=0).sum())


def _job(name: str, load: Callable[[], Rows], contestants: dict[str, Contestant]) -> Job:
    return Job(name, load, contestants, variance, 1, lambda a, b: a >= b * (1 - 1e-5))


def jobs(device: str) -> list[Job]:
    own = functools.partial(ours, device=device, resident=device == "cuda")
    if device == "cuda":
        blobs = functools.partial(data.blobs, 1_000_000, 768)
        return [_job("blobs 1,000,000 x 768", blobs, {OURS: own, "cuML": cuml})]

    def beside(*solvers: str) -> dict[str, Contestant]:
        names = {
            solver: f"scikit-learn {solver}" + " (inexact)" * (solver == "randomized")
            for solver in solvers
        }
        return {OURS: own} | {names[s]: functools.partial(scikit_learn, solver=s) for s in solvers}

    return [
        _job("fashion", data.fashion, beside("covariance_eigh")),
        _job("tokens", data.tokens, beside("covariance_eigh")),
        _job(
            "wide: 3,000 x 10,192",
            lambda: data.fashion()[:39_000].reshape(3000, -1),
            beside("arpack", "randomized"),
        ),
        _job("glosses, sparse", data.glosses, beside("arpack")),
    ]
