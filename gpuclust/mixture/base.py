"""The methods that both soft estimators share."""

import functools
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import FLOAT64
from gpuclust.estimator import Estimator
from gpuclust.host.types import Float64s, Floats, Labels
from gpuclust.mixture.components import Components
from gpuclust.mixture.predict import Field, evaluate
from gpuclust.rows.inputs import LARGEST, Input, Weights, host_array

TYPICAL_PASSES = 20  # a fit does the work of about this many iterations


class SoftModel(Estimator):
    """The base of estimators that share each row among their clusters."""

    def predict(self, X: Input) -> Labels:
        """The cluster with the largest share of each row, as int32; ties go to the lower index."""
        return self._per_row(X, "labels")

    def predict_proba(self, X: Input) -> Floats:
        """Each cluster's share of each row: (n_samples, n_clusters). Each row's add up to 1."""
        return self._per_row(X, "memberships")

    def confidence(self, X: Input) -> Floats:
        """Each row's largest share, without the table of `predict_proba`."""
        return self._per_row(X, "confidences")

    def _components(self) -> Components:
        raise NotImplementedError

    def _function(self, field: Field) -> tuple[Callable[..., np.ndarray], int, int]:
        """The function of a batch of rows, its terms for each row, and its number of clusters."""
        self._check_fitted()
        components = self._components()
        terms = components.centres.size
        self.__dict__.setdefault("n_features_in_", components.centres.shape[1])  # if built by hand
        if components.factors is not None:
            terms += components.factors.size // 2
        return functools.partial(evaluate, components, field), terms, len(components.centres)

    def _per_row(self, X: Input, field: Field) -> np.ndarray:
        function, terms, k = self._function(field)
        return self._infer(X, function, terms, width=k if field == "memberships" else 0)

    def _total_score(self, X: Input, sample_weight: Weights) -> tuple[float, int]:
        """The weighted sum of the rows' scores, and the number of rows."""
        function, terms, _ = self._function("scores")
        total, n_rows = self._infer_total(X, function, terms, sample_weight=sample_weight)
        return float(total), n_rows


def on_host(array: npt.ArrayLike) -> Float64s:
    return np.ascontiguousarray(cpu_backend().to_device(array), FLOAT64)


def checked_parameter(
    name: str, value: npt.ArrayLike, shape: tuple[int, ...], most: float = LARGEST
) -> Float64s:
    """A float64 copy on the host of an array that the user gave."""
    array = np.array(host_array(value, name), FLOAT64, order="C")
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but it should have shape {shape}")
    usable = np.abs(array) <= most
    if not usable.all():
        place = [int(i) for i in np.argwhere(~usable)[0]]
        raise ValueError(
            f"{name}{place} is {array[*place]:g}; it must be finite, not NaN, and at most {most:g}"
        )
    return array
