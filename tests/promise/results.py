"""Running a case, and comparing all that it gives."""

import dataclasses
import hashlib

import numpy as np
import pandas as pd
from scipy import sparse

from gpuclust.backends import cpu_backend
from tests.promise.cases import ESTIMATORS, subject

ROW_METHODS = ("predict", "predict_proba", "transform", "score_samples", "confidence")


def fit(case, X, device="cpu", **options):
    model = subject(case.name)(**case.options | options, device=device)
    return model.fit(X) if case.weights is None else model.fit(X, sample_weight=case.weights)


def attributes(model):
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    return {name: getattr(model, name) for name in names if name != "device_"}


def answers(model, rows, methods=(*ROW_METHODS, "score")):
    return {name: getattr(model, name)(rows) for name in methods if hasattr(model, name)}


def run(case, X=None, new=None, device="cpu", **options):
    """Every result of the case, as host arrays by name. `X` and `new` stand in for its own."""
    X, new = case.X if X is None else X, case.new if new is None else new
    if case.name not in ESTIMATORS:
        return flattened(subject(case.name)(X, **case.options | options, device=device))
    model = fit(case, X, device, **options)
    return flattened(attributes(model) | answers(model, new))


def flattened(value, name="result"):
    if sparse.issparse(value):
        rows = value.tocsr()
        value = {"indptr": rows.indptr, "indices": rows.indices, "data": rows.data}
    elif isinstance(value, pd.DataFrame):
        value = dict(value.items())
    elif dataclasses.is_dataclass(value):
        value = {key: item for key, item in vars(value).items() if key != "device"}
    elif isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        on_device = hasattr(value, "__dlpack_device__")
        array = cpu_backend().to_device(value) if on_device else np.asarray(value)
        return {name: np.array(repr(array.tolist())) if array.dtype.hasobject else array}
    parts = (flattened(item, f"{name}.{key}") for key, item in value.items())
    return {key: array for part in parts for key, array in part.items()}


def _bits(array):
    return array.dtype.str, array.shape, array.tobytes()


def digest(results):
    return hashlib.sha256(repr([*map(_bits, results.values())]).encode()).hexdigest()[:16]


def assert_same(got, want, change):
    """`change` says what was done differently for `got`."""
    assert want, "there is nothing to compare"
    assert got.keys() == want.keys(), f"{change}: only one has {got.keys() ^ want.keys()}"
    if names := [name for name in want if _bits(got[name]) != _bits(want[name])]:
        a, b = got[names[0]], want[names[0]]
        how = f"{a.dtype} {a.shape} against {b.dtype} {b.shape}"
        if a.shape == b.shape and (a != b).any():
            how = f"{(a != b).sum()} of {a.size} values, {a[a != b][0]!r} against {b[a != b][0]!r}"
        raise AssertionError(f"{change}: {', '.join(names)} differ; the first in {how}")
