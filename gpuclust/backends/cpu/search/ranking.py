"""What the tree and the screen share: a query's rules, and how a norm becomes a value."""

from typing import Any

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.neighbors import Query
from gpuclust.backends.records import Finish
from gpuclust.host.jit import helper

REGISTER = 64 if simd.AVX512 else 32  #: bytes, which set what each route costs


def given(array: np.ndarray | None, dtype: Any) -> np.ndarray:
    """An optional array as kernels take it: empty if it is absent."""
    return np.empty(0, dtype) if array is None else np.require(array, dtype, ["C", "W"])


def rules_of(query: Query) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels, tags and sizes."""
    labels, tags = given(query.labels, np.int32), given(query.tags, np.int32)
    return labels, tags, given(query.sizes, np.float64)


@helper
def ward_weight(a: Any, b: Any) -> Any:
    return (a * b * 2.0) / (a + b)


@helper
def finished(norms: Any, finish: int) -> Any:
    """`tiles.finished`, without the code for a Gaussian."""
    if finish == Finish.ROOT:
        return simd.sqrt(norms)
    return norms * 0.5 if finish == Finish.HALF else norms


@helper
def norm_reach(value: Any, finish: int) -> Any:
    """No norm above this finishes at `value` or below."""
    if finish == Finish.NONE:
        return value
    norm = value * value if finish == Finish.ROOT else value * 2.0
    return simd.fma(norm, 1.000001, simd.least_normal(norm))
