"""Each method's clusterings for many k, from as few fits as it allows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gpuclust
from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.hierarchy.cut import Stop, cut
from gpuclust.host.types import Labels
from gpuclust.methods import METHODS
from gpuclust.rows.features import Features


class Trial(NamedTuple):
    labels: Labels  #: on the back end, below k
    scores: dict[str, float]  #: those that the method itself knows
    predict: Callable[[Features], Labels] | None = None  #: if the method has a rule for new rows


class Clusterer(NamedTuple):
    """A method and its parameters."""

    backend: Backend
    method: str
    metric: str
    seed: int
    params: dict[str, Any]

    def open(self, X: Features, ks: list[int]) -> Callable[[int], Trial]:
        """Do the work that all of `ks` share, and return the function that clusters for one k."""
        if self.method == "spectral":
            return self._spectral(X, ks).__getitem__
        if self.method in ("bisecting", "divisive"):
            model = self._estimator(ks[-1]).fit(X)
            leaves = self.backend.to_device(model.labels_)
            return lambda k: Trial(self._cut(model.linkage_matrix_, k)[leaves], {})
        if METHODS[self.method].estimator == "AgglomerativeClustering":
            options = {"device": self.backend.name, **self.params}
            tree = cpu_backend().to_device(gpuclust.linkage(X, self.method, self.metric, **options))
            return lambda k: Trial(self._cut(tree, k), {})
        return lambda k: self._one_fit(X, k)

    def _one_fit(self, X: Features, k: int) -> Trial:
        model = self._estimator(k).fit(X)
        if self.method == "gmm":
            return Trial(
                self.backend.to_device(model.predict(X)), {"bic": model.bic(X)}, model.predict
            )
        scores = {} if self.method == "fuzzy" else {"inertia": model.inertia_}
        return Trial(self.backend.to_device(model.labels_), scores, model.predict)

    def _spectral(self, X: Features, ks: list[int]) -> dict[int, Trial]:
        from gpuclust.spectral.eigengap import eigengap_scores
        from gpuclust.spectral.estimator import labels_for_each

        eigenvalues, each = labels_for_each(self._estimator(ks[-1]), X, ks)
        gaps = np.append(eigengap_scores(eigenvalues), np.nan)
        return {
            k: Trial(self.backend.to_device(labels), {"eigengap": float(gaps[k - 1])})
            for k, labels in zip(ks, each, strict=True)
        }

    def _cut(self, tree: np.ndarray, k: int) -> Labels:
        return self.backend.to_device(cut(tree, Stop(min(k, len(tree) + 1), None)))

    def _estimator(self, k: int) -> Any:
        method = METHODS["kmeans" if self.method == "minibatch" else self.method]
        shared = {"metric": self.metric, "random_state": self.seed, "device": self.backend.name}
        return method.build(k, shared, **self.params)
