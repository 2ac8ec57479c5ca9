"""What every estimator shares: checks of parameters and columns, and pickling without a GPU."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust.backends import DeviceError, cpu_backend, select_backend
from gpuclust.backends.interchange import gpu_index
from gpuclust.backends.records import Array
from gpuclust.rows.inputs import as_matrix


class Estimator(BaseEstimator):
    device: str
    _restored = False

    def _remember_columns(self, X: Any, matrix: Array) -> None:
        """Record the width and the column names, once a fit has succeeded."""
        validate_data(self, X if hasattr(X, "columns") else matrix, skip_check_array=True)

    def _new_input(self, X: Any) -> Array:
        """`X` as a matrix, which must have the columns of the fit."""
        check_is_fitted(self)
        if hasattr(X, "columns"):
            validate_data(self, X, reset=False, skip_check_array=True)
            return as_matrix(X)
        matrix = as_matrix(X)
        if matrix.shape[1] != self.n_features_in_ or hasattr(self, "feature_names_in_"):
            validate_data(self, matrix, reset=False, skip_check_array=True)
        return matrix

    def _inference_device(self) -> str:
        """`device`, unless a stored model names a card that this machine lacks."""
        if self._restored and self.device != "auto":
            try:
                select_backend(self.device)
            except DeviceError:
                return "auto"
        return self.device

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value if gpu_index(value) is None else cpu_backend().to_device(value)
            for name, value in super().__getstate__().items()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._restored = True


def check_integer(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_number(name: str, value: Any, least: float = 0) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not least <= float(value) < math.inf
    ):
        raise ValueError(f"{name} must be a finite number of at least {least}, not {value!r}")
    return float(value)


def check_option(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def check_cluster_count(name: str, value: Any, n_rows: int) -> int:
    if check_integer(name, value) > n_rows:
        raise ValueError(f"n_samples={n_rows} should be >= {name}={value}: there are too few rows")
    return int(value)
