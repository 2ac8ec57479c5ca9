"""k-means of places: a twin under the cosine metric clusters their unit vectors."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from gpuclust.backends import cpu_backend, deliver
from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import CALLER_LEVEL
from gpuclust.host.types import Float64s, Numbers
from gpuclust.neighbors.distances import HAVERSINE
from gpuclust.rows.data import open_data
from gpuclust.rows.infer import Inference
from gpuclust.rows.inputs import Input, Prepared, Weights, as_matrix, prepare
from gpuclust.rows.sphere import coordinates

if TYPE_CHECKING:
    from gpuclust.kmeans.model import CentreModel

Fit = TypeVar("Fit", bound=Callable[..., object])
PLACES_LEVEL = CALLER_LEVEL + 1  #: the `stacklevel` that makes a `takes_places` fit warn its caller


def takes_places(fit: Fit) -> Fit:
    """Let a `fit` or a `partial_fit` take ``metric="haversine"``. It must be `moves_to_cpu`."""

    @functools.wraps(fit)
    def call(
        self: "CentreModel", X: Input, y: object = None, sample_weight: Weights = None
    ) -> object:
        if not (isinstance(self.metric, str) and self.metric == "haversine"):
            fit(self, X, y, sample_weight)
            self.__dict__.pop("_twin", None)
            return self
        goes_on = fit.__name__ == "partial_fit" and self._twin is not None
        data = self._new_data(X) if goes_on else open_data(X)
        twin = self._fitted_model() if goes_on else type(self)()
        twin.set_params(**{**self.get_params(), "metric": "cosine", "init": _given_vectors(self)})
        vectors = Inference(_rows, self._place(self.device), 0, HAVERSINE, 3).each_row(data)
        fit(twin, vectors, y, sample_weight)
        for name in [name for name in vars(self) if name.endswith("_") and not goes_on]:
            delattr(self, name)
        for name, value in vars(twin).items():
            if name.endswith("_") and name != "n_features_in_":
                setattr(self, name, _places(value) if name.endswith("centers_") else value)
        self._twin = twin
        if not goes_on:
            self._remember_columns(X, data)
        return self

    return cast(Fit, call)


def has_edited_places(model: "CentreModel") -> bool:
    """Whether `cluster_centers_` are no longer the twin's, as after the user has sorted them."""
    if model._twin is None:
        return False
    host, fitted = cpu_backend(), _places(cast(Float64s, model._twin.cluster_centers_))
    return not np.array_equal(host.to_device(model.cluster_centers_), host.to_device(fitted))


def _rows(backend: Backend, prepared: Prepared) -> Numbers:
    return prepared.points.data


def _given_vectors(model: "CentreModel") -> str | Numbers:
    if isinstance(model.init, str):
        return model.init
    if callable(model.init):
        raise ValueError("metric='haversine' takes init as a name or as places, not as a callable")
    given, expected = as_matrix(model.init, "init"), (model.get_params()["n_clusters"], 2)
    if given.shape != expected:
        raise ValueError(f"init has shape {given.shape}, but (n_clusters, 2) is {expected}")
    return prepare(cpu_backend(), given, HAVERSINE, "init").points.data


def _places(vectors: Float64s) -> Float64s:
    host = cpu_backend()
    found = coordinates(host, host.to_device(vectors).reshape(-1, 3))
    return deliver(host, found.reshape(*vectors.shape[:-1], 2), vectors)
