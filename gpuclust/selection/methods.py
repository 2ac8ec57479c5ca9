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

LINKAGES = ("ward", "average", "complete", "single")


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
        return METHODS[self.method].trials(self, X, ks)

    def estimator(self, kind: Any, k: int) -> Any:
        model = kind(k, device=self.backend.name, **self.params)
        known = model.get_params()
        if "metric" not in known and self.metric != "euclidean":
            raise ValueError(f"method={self.method!r} is Euclidean, but metric={self.metric!r}")
        shared = {"metric": self.metric, "random_state": self.seed}
        return model.set_params(**{name: shared[name] for name in shared if name in known})


def _quietly(fit: Callable[..., Any], *arguments: Any) -> Any:
    """A sweep passes the number of distinct rows on purpose, and its table shows that."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*distinct rows", ConvergenceWarning)
        return fit(*arguments)


def _kmeans(setup: Setup, X: Array, ks: list[int]) -> Iterator[Trial]:
    for k in ks:
        model = _quietly(setup.estimator(gpuclust.KMeans, k).fit, X)
        yield Trial(model.labels_, {"inertia": model.inertia_})


def _fuzzy(setup: Setup, X: Array, ks: list[int]) -> Iterator[Trial]:
    for k in ks:
        yield Trial(_quietly(setup.estimator(gpuclust.FuzzyCMeans, k).fit, X).labels_, {})


def _mixture(setup: Setup, X: Array, ks: list[int]) -> Iterator[Trial]:
    for k in ks:
        model = _quietly(setup.estimator(gpuclust.GaussianMixture, k).fit, X)
        yield Trial(model.predict(X), {"bic": model.bic(X)})


def _spectral(setup: Setup, X: Any, ks: list[int]) -> Iterator[Trial]:
    from gpuclust.spectral.eigengap import eigengap_scores
    from gpuclust.spectral.sweep import sweep

    setup = setup._replace(params={"gamma": "auto", **setup.params})  # no fixed one suits all data
    found = _quietly(sweep, setup.estimator(gpuclust.SpectralClustering, ks[-1]), X, ks)
    gaps = np.append(eigengap_scores(found.eigenvalues), np.nan)
    for k, labels in zip(ks, found.labels, strict=True):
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
    kind = gpuclust.BisectingKMeans if setup.method == "bisecting" else gpuclust.DivisiveClustering
    model = _quietly(setup.estimator(kind, ks[-1]).fit, X)
    for groups in _cuts(setup.backend, model.linkage_matrix_, ks):
        yield Trial(groups[model.labels_], {})


class Method(NamedTuple):
    trials: Callable[[Setup, Array, list[int]], Iterator[Trial]]
    criterion: str  #: what picks by default
    is_linear: bool  #: its time grows as the rows do, whatever they are
    has_own_gap: bool = True  #: noise is clustered by this method, and not by k-means


METHODS = {
    "kmeans": Method(_kmeans, "gap", True),
    "gmm": Method(_mixture, "bic", True, has_own_gap=False),
    "fuzzy": Method(_fuzzy, "gap", True, has_own_gap=False),
    "spectral": Method(_spectral, "eigengap", False, has_own_gap=False),
    **dict.fromkeys(LINKAGES, Method(_linkage, "gap", False)),
    "bisecting": Method(_divisive, "gap", True),
    "divisive": Method(_divisive, "gap", False),
}
