"""EM iterations from the same start, for each covariance type; default fits; the memory rule."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench import data
from bench.job import OURS, Job
from bench.parts.lloyd import with_start

KINDS = ("full", "tied", "diag", "spherical")
ITERATIONS = 20
REG_COVAR = 1e-4  # at the default of 1e-6, the peers' float32 covariances can be singular


class Problem(NamedTuple):
    X: np.ndarray
    means: np.ndarray
    kind: str
    variance: float  #: every component starts as a sphere as wide as the data


def _problem(load: Callable[[], np.ndarray], k: int, kind: str) -> Problem:
    X, means = with_start(load, k)
    return Problem(X, means, kind, float(X[:100_000].var(axis=0).mean()))


def _parameters(model: Any) -> tuple[Any, ...]:
    return model.weights_, model.means_, model.precisions_cholesky_


def iterations(
    problem: Problem, module: str, resident: bool = False, **options: Any
) -> Callable[[], Any]:
    X, (k, d) = problem.X, problem.means.shape
    shapes = np.tile(np.eye(d), (k, 1, 1)), np.eye(d), np.ones((k, d)), np.ones(k)
    model = importlib.import_module(module).GaussianMixture(
        k,
        covariance_type=problem.kind,
        tol=0,
        reg_covar=REG_COVAR,
        max_iter=ITERATIONS,
        weights_init=np.full(k, 1 / k),
        means_init=problem.means,
        precisions_init=(shapes[KINDS.index(problem.kind)] / problem.variance).astype(X.dtype),
        **options,
    )
    if resident:
        X = importlib.import_module("cupy").asarray(X)
    # scikit-learn's fit labels every row too.
    return lambda: (model.fit_predict(X), _parameters(model))[1]


def default_fit(problem: Problem, module: str, seeds: int = 1, **options: Any) -> Callable[[], Any]:
    kind, k = importlib.import_module(module).GaussianMixture, len(problem.means)
    models = [
        kind(k, covariance_type=problem.kind, random_state=s, **options) for s in range(seeds)
    ]
    return lambda: [(model.fit_predict(problem.X), _parameters(model))[1] for model in models][-1]


def torchgmm(problem: Problem, resident: bool) -> Callable[[], Any]:
    """It takes only the means of the start, so its result may differ."""
    import torch
    from torchgmm.bayes import GaussianMixture

    X = torch.from_numpy(problem.X).cuda() if resident else torch.from_numpy(problem.X)
    trainer = {"accelerator": "gpu", "devices": 1, "enable_progress_bar": False}
    model = GaussianMixture(
        len(problem.means),
        covariance_type=problem.kind,
        init_means=torch.from_numpy(problem.means),
        convergence_tolerance=0,
        covariance_regularization=REG_COVAR,
        trainer_params={**trainer, "max_epochs": ITERATIONS},
    )

    def fit() -> tuple[Any, ...]:
        found = model.fit(X).model_
        return found.component_probs.cpu(), found.means.cpu(), found.precisions_cholesky.cpu()

    return fit


def mean_log_likelihood(problem: Problem, parameters: tuple[Any, ...]) -> float:
    """In float64, over at most 20,000 evenly spaced rows."""
    from sklearn.mixture import GaussianMixture

    model = GaussianMixture(len(problem.means), covariance_type=problem.kind)
    model.weights_, model.means_, model.precisions_cholesky_ = (
        np.asarray(array.get() if hasattr(array, "get") else array, float) for array in parameters
    )
    return float(model.score(problem.X[:: -(-len(problem.X) // 20_000)].astype(float)))


def _job(name: str, load: Any, k: int, kind: str, contestants: Any, **goals: Any) -> Job:
    problem = functools.partial(_problem, load, k, kind)
    return Job(f"{name}, k={k}, {kind}", problem, contestants, mean_log_likelihood, **goals)


def _same(ours: float, peer: float) -> bool:
    """A log-likelihood's zero depends on the data's unit, so the tolerance is absolute."""
    return abs(ours - peer) <= 1e-3


def _as_likely(ours: float, peer: float) -> bool:
    """For fits from different starts."""
    return ours >= peer - 0.02 * abs(peer)


def _pair(contestant: Any, **options: Any) -> dict[str, Any]:
    return {
        OURS: functools.partial(contestant, module="gpuclust", device="cpu", **options),
        "scikit-learn": functools.partial(contestant, module="sklearn.mixture", **options),
    }


def _gpu_job(kind: str, resident: bool) -> Job:
    contestants = {
        OURS: functools.partial(iterations, module="gpuclust", device="cuda", resident=resident),
        "torchgmm": functools.partial(torchgmm, resident=resident),
    }
    name, load = (
        "blobs 1M x 32" + ", host input" * (not resident),
        lambda: data.blobs(10**6, 32, 64),
    )
    return _job(name, load, 64, kind, contestants, target=5 if resident else 1, agrees=_as_likely)


def jobs(device: str) -> list[Job]:
    if device == "cuda":
        return [*(_gpu_job(kind, True) for kind in KINDS), _gpu_job("full", False)]
    sets = [
        ("flights", data.flights, 20, 8),
        ("noise 50,000 x 8, float64", lambda: data.noise(50_000, 8, np.float64), 20, 8),
        ("blobs 20,000 x 128", lambda: data.blobs(20_000, 128, 16), 16, 2),
        ("noise 10,000 x 128, float64", lambda: data.noise(10_000, 128, np.float64), 10, 2),
    ]
    defaults = [
        ("default fit, blobs 150 x 4", lambda: data.blobs(150, 4, 3, np.float64), 3, 5),
        ("default fit, blobs 5,000 x 2", lambda: data.blobs(5000, 2, 15, np.float64), 15, 5),
        ("default fit, pixels", data.pixels, 8, 1),
    ]
    large = {OURS: functools.partial(default_fit, module="gpuclust", device="cpu", max_iter=3)}
    return [
        *(
            _job(name, load, k, kind, _pair(iterations), target=target, agrees=_same)
            for name, load, k, target in sets
            for kind in KINDS
        ),
        *(
            _job(name, load, k, "full", _pair(default_fit, seeds=n), target=1, agrees=_as_likely)
            for name, load, k, n in defaults
        ),
        _job(
            "memory: 10M x 8, 3 iterations",
            lambda: data.blobs(10_000_000, 8),
            100,
            "full",
            large,
            memory_target=1.51,  # the input twice, 32 bytes a row, the labels, and 512 MB
        ),
    ]
