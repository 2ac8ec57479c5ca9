"""What every estimator shares: opening its input, checks, and pickling without a GPU."""

import contextlib
import math
import os
from collections.abc import Collection, Iterator
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust.backends import DeviceError, cpu_backend, off_the_card, select_backend
from gpuclust.backends.fallback import across_attempts
from gpuclust.backends.records import Metric
from gpuclust.host.progress import Progress
from gpuclust.host.types import Numbers
from gpuclust.rows.budget import Needs, parse_size
from gpuclust.rows.checkpoint import Checkpoint
from gpuclust.rows.data import open_data
from gpuclust.rows.features import Features, as_features
from gpuclust.rows.infer import Inference, RowFunction
from gpuclust.rows.inputs import Input, Weights, is_dask
from gpuclust.rows.job import Job, Place, open_rows
from gpuclust.rows.random import generator
from gpuclust.rows.source import Data

PLAIN = Metric()
#: Parameters that never change a result, and so may differ when a fit resumes.
ROUTE_PARAMETERS = ("algorithm", "checkpoint", "copy_x", "device", "memory_limit", "verbose")


class Estimator(BaseEstimator):
    device: str
    _restored = False

    @contextlib.contextmanager
    def _job(self, data: Data, sample_weight: Weights, needs: Needs) -> Iterator[Job]:
        """Yield the rows of `data`, wherever they lie, and what else a driver takes.

        The caller must be `moves_to_cpu`. A later attempt resumes from the same checkpoint.
        """
        path = getattr(self, "checkpoint", None)
        if path is not None and not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be the path of a file, not {path!r}")
        rng = generator(getattr(self, "random_state", None))
        checkpoint = across_attempts("checkpoint", lambda: Checkpoint(rng, path))
        checkpoint.rng = rng
        with (
            Progress(getattr(self, "verbose", False)),
            open_rows(data, sample_weight, self._place(self.device), needs) as rows,
        ):
            if path is not None:
                checkpoint.open(rows, self._digest())
            yield Job(data, rows, rng, checkpoint)
        checkpoint.finish()

    def _digest(self) -> str:
        """Of the parameters that shape a result. A generator or function counts by its kind."""
        facts = {"class": type(self).__name__}
        for name, value in self.get_params(deep=False).items():
            if callable(value) or isinstance(value, np.random.Generator | np.random.RandomState):
                facts[name] = type(value).__name__
            elif hasattr(value, "__len__") and not isinstance(value, str):
                facts[name] = joblib.hash(cpu_backend().to_device(value))
            elif name not in ROUTE_PARAMETERS:
                facts[name] = str(value)
        return repr(facts)

    def _infer(
        self,
        X: Input,
        function: RowFunction,
        terms_per_row: float,
        metric: Metric = PLAIN,
        width: int = 0,
    ) -> np.ndarray:
        """``function(backend, prepared)`` over the rows of `X`; lazily for Dask input.

        `function` is pickled for Dask. Its result has `width` columns, or is a vector.
        """
        data, place = self._new_data(X), self._place(self._inference_device())
        return Inference(function, place, terms_per_row, metric, width).each_row(data)

    def _infer_total(
        self,
        X: Input,
        function: RowFunction,
        terms_per_row: float,
        metric: Metric = PLAIN,
        sample_weight: Weights = None,
    ) -> tuple[Fraction, int]:
        """The exact weighted sum of `_infer`'s vector, and the number of rows."""
        data, place = self._new_data(X), self._place(self._inference_device())
        total = Inference(function, place, terms_per_row, metric).total(data, sample_weight)
        return total, data.n_rows

    def _keeps_sparse(self) -> bool:
        """Whether the rows that `_infer` passes on may be sparse."""
        return False

    def _place(self, device: str) -> Place:
        limit = getattr(self, "memory_limit", None)
        return Place(device, None if limit is None else parse_size(limit))

    def _remember_columns(self, X: Input, matrix: Numbers | Data) -> None:
        """Record the width and the column names, once a fit has succeeded."""
        if isinstance(matrix, Data):
            X = matrix = matrix.header
        validate_data(self, X if hasattr(X, "columns") else matrix, skip_check_array=True)

    def _check_fitted(self) -> None:
        """scikit-learn's check is a quarter of a small prediction, so it only words the error."""
        if "n_features_in_" not in self.__dict__:
            check_is_fitted(self)

    def _new_data(self, X: Input) -> Data:
        """`open_data` of an `X` that must have the columns of the fit."""
        self._check_fitted()
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        if hasattr(X, "columns") and not isinstance(X, Data):
            validate_data(self, X._meta if is_dask(X) else X, reset=False, skip_check_array=True)
            return open_data(X)
        data = open_data(X, names, self._keeps_sparse())
        validate_data(self, data.header, reset=False, skip_check_array=True)
        return data

    def _new_features(self, X: Input, metric: object) -> Features:
        """`as_features` of an `X` that must have the columns of the fit."""
        self._check_fitted()
        rows = as_features(X, metric)
        self._check_columns(X, rows)
        return rows

    def _check_columns(self, X: Input, matrix: Features) -> None:
        """Refuse an `X`, which was opened as `matrix`, unless it has the columns of the fit."""
        named = X if hasattr(X, "columns") else matrix
        validate_data(self, named, reset=False, skip_check_array=True)

    def _inference_device(self) -> str:
        """`device`, unless a stored model names a card that this machine lacks."""
        if self._restored and self.device != "auto":
            try:
                select_backend(self.device)
            except DeviceError:
                return "auto"
        return self.device

    def __sklearn_tags__(self) -> Tags:
        """Every method takes a small sparse matrix of features; see `as_matrix`."""
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = getattr(self, "metric", None) != "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._is_square()
        return tags

    def _is_square(self) -> bool:
        """Whether `X` is a table with a column for each row of the fit."""
        return getattr(self, "metric", None) == "precomputed"

    def __getstate__(self) -> dict[str, Any]:
        """With arrays on the host, and without lazy labels, which stand for a cluster's data."""
        return {
            name: off_the_card(value)
            for name, value in super().__getstate__().items()
            if not is_dask(value)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._restored = True


def check_integer(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_number(name: str, value: object, least: float = 0) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not least <= float(value) < math.inf
    ):
        raise ValueError(f"{name} must be a finite number of at least {least}, not {value!r}")
    return float(value)


def check_option(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def check_cluster_count(name: str, value: object, n_rows: int) -> int:
    if (count := check_integer(name, value)) > n_rows:
        raise ValueError(f"n_samples={n_rows} should be >= {name}={value}: there are too few rows")
    return count
