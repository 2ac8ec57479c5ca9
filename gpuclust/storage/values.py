"""A model's attributes as JSON, with its arrays set aside, and back.

Numbers, text, None and lists stand for themselves. Everything else is an object with one key that
names its kind. Decoding runs no code from the file, and builds no class but our own.
"""

import dataclasses
import math
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from gpuclust.backends import off_the_card
from gpuclust.estimator import Estimator
from gpuclust.storage.names import class_of, name_of
from gpuclust.storage.versions import upgrade

Json = bool | int | float | str | list | dict | None

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def encode(self, value: object, where: str) -> Json:
        """`where` names the value in errors."""
        if name := name_of(type(value)):
            return {"object": [name, self._state(value, where)]}
        if isinstance(value, np.generic) and not isinstance(value, str):
            return {"scalar": self._keep(np.asarray(value))}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            items = [self.encode(item, where) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            return {"dict": [self.encode(list(pair), where) for pair in value.items()]}
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, np.dtype):
            return {"dtype": value.str}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state(legacy=False), where)}
        if isinstance(value, np.random.Generator):
            return {"generator": self.encode(value.bit_generator.state, where)}
        value = off_the_card(value)
        if isinstance(value, sparse.sparray | sparse.spmatrix):
            rows = value.tocsr()
            parts = [rows.data, rows.indices, rows.indptr, rows.shape, sparse.isspmatrix(value)]
            return {"sparse": self.encode(parts, where)}
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            if array.dtype.hasobject:
                return {"objects": self.encode([array.ravel().tolist(), array.shape], where)}
            return {"array": self._keep(array)}
        raise TypeError(f"cannot save {where}, which holds a {type(value).__name__}")

    def _keep(self, array: np.ndarray) -> int:
        for number, other in enumerate(self.arrays):
            if other is array:
                return number
        self.arrays.append(array)
        return len(self.arrays) - 1

    def _state(self, value: object, where: str) -> Json:
        if isinstance(value, tuple):
            state = value._asdict()  # type: ignore[attr-defined]
        elif isinstance(value, Estimator):
            state = _estimator_state(value)
        else:
            fields = dataclasses.fields(value)  # type: ignore[arg-type]
            state = {field.name: getattr(value, field.name) for field in fields}
        return {name: self.encode(item, f"{where}.{name}") for name, item in state.items()}


def _estimator_state(model: Estimator) -> dict[str, Any]:
    """A parameter that is code, or a live object such as a cache, gets its default."""
    state = model.__getstate__()
    for name, value in model.get_params(deep=False).items():
        try:
            Encoder().encode(value, name)
        except TypeError:
            state[name] = type(model)().get_params(deep=False)[name]
            what = "function" if callable(value) else type(value).__name__
            message = f"{name} is a {what}, which cannot be saved; it will load as {state[name]!r}"
            warnings.warn(message, stacklevel=2)
    return state


def decode(value: Json, array: Callable[[int], np.ndarray], version: int) -> Any:
    """`array` fetches an array by its number. A malformed value raises whatever it trips over."""
    if isinstance(value, list):
        return [decode(item, array, version) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "object":
        name, state = content
        state = {sys.intern(key): decode(item, array, version) for key, item in state.items()}
        name, state = upgrade(name, state, version)
        return _build(class_of(name), state)
    content = decode(content, array, version)
    match kind:
        case "array":
            return array(content)
        case "scalar":
            return array(content)[()]
        case "float":
            return float(content)
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
        case "dtype":
            return np.dtype(content)
        case "objects":
            return np.fromiter(content[0], object).reshape(content[1])
        case "sparse":
            *parts, shape, is_matrix = content
            rows = (sparse.csr_matrix if is_matrix else sparse.csr_array)(tuple(parts), shape)
            rows.check_format()
            return rows
        case "generator" | "random_state" if content["bit_generator"] in _BIT_GENERATORS:
            bits = getattr(np.random, content["bit_generator"])()
            if kind == "generator":
                bits.state = content
                return np.random.Generator(bits)
            legacy = np.random.RandomState(bits)
            legacy.set_state(content)
            return legacy
    raise ValueError(f"it holds a value of the unknown kind {kind!r}")


def _build(kind: type, state: dict[str, object]) -> Any:
    if not issubclass(kind, Estimator):
        return kind(**state)
    model = kind()  # so that parameters added since the file was written have their defaults
    model.__setstate__(state)
    return model
