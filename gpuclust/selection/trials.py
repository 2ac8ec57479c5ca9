"""Each method's clusterings for a list of k, from as few fits as it allows."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import gpuclust
from gpuclust.backends.base import Backend
from gpuclust.backends.records import Array
from gpuclust.hierarchy.cut import Stop, cut
from gpuclust.methods import METHODS


class Trial(NamedTuple):
    labels: Array  #: int32 on the back end, below k
    scores: dict[str, float]  #: those that the method itself knows


class Setup(NamedTuple):
    """A method and its parameters."""

    backend: Backend
    method: str
    metric: str
    seed: int
    params: dict[str, Any]

    def trials(self, X: Array, ks: list[int]) -> Iterator[Trial]:
        return _TRIALS[METHODS[self.method].estimator](self, X, ks)

    def estimator(self, k: int) -> Any:
        method = METHODS["kmeans" if self.method == "minibatch" else self.method]
        shared = {"metric": self.metric, "random_state": self.seed, "device": self.backend.name}
        return method.build(k, shared, **self.params)


def _quietly(fit: Callable[..., Any], *arguments: Any) -> Any:
    """A sweep passes the number of distinct rows on purpose, and its table shows that."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*distinct rows", ConvergenceWarning)
        return fit(*arguments)


def _kmeans(setup: Setup, X: Array, ks: list[int]) -> Iterator[Trial]:
    for k in ks:
        model = _quietly(setup.estimator(k).fit, X)
        yield Trial(model.labels_, {"inertia": model.inertia_})


def _fuzzy(setup: Setup, X: Array, ks: list[int]) -> Iterator[Trial]:
    for k in ks:
        yield Trial(_quietly(setup.estimator(k).fit, X).labels_, {})


def _mixture(setup: Setup, X: Array, ks: list[int]) -> Iterator[Trial]:
    for k in ks:
        model = _quietly(setup.estimator(k).fit, X)
        yield Trial(model.predict(X), {"bic": model.bic(X)})


def _spectral(setup: Setup, X: Any, ks: list[int]) -> Iterator[Trial]:
    from gpuclust.spectral.eigengap import eigengap_scores
    from gpuclust.spectral.estimator import labels_for_each

    eigenvalues, each = _quietly(labels_for_each, setup.estimator(ks[-1]), X, ks)
    gaps = np.append(eigengap_scores(eigenvalues), np.nan)
    for k, labels in zip(ks, each, strict=True):
        yield Trial(setup.backend.to_device(labels), {"eigengap": float(gaps[k - 1])})


def _cuts(backend: Backend, tree: np.ndarray, ks: list[int]) -> Iterator[Array]:
    for k in ks:
        yield backend.to_device(cut(tree, Stop(min(k, len(tree) + 1), None)))


def _linkage(setup: Setup, X: Array, ks: list[int]) -> Iterator[Trial]:
    backend = setup.backend
    tree = gpuclust.linkage(X, setup.method, setup.metric, device=backend.name, **setup.params)
    for labels in _cuts(backend, backend.to_host(tree), ks):
        yield Trial(labels, {})


def _divisive(setup: Setup, X: Array, ks: list[int]) -> Iterator[Trial]:
    model = _quietly(setup.estimator(ks[-1]).fit, X)
    for groups in _cuts(setup.backend, model.linkage_matrix_, ks):
        yield Trial(groups[model.labels_], {})


_TRIALS = {
    "KMeans": _kmeans,
    "MiniBatchKMeans": _kmeans,
    "GaussianMixture": _mixture,
    "FuzzyCMeans": _fuzzy,
    "SpectralClustering": _spectral,
    "AgglomerativeClustering": _linkage,
    "BisectingKMeans": _divisive,
    "DivisiveClustering": _divisive,
}
