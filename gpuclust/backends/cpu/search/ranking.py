"""What the tree and the screen share: a query's rules, and how a norm becomes a value."""

from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import arc
from gpuclust.backends.records import Finish
from gpuclust.host.jit import helper

Value: TypeAlias = simd.Vector | float
REGISTER = 64 if simd.AVX512 else 32  #: bytes, which set what each route costs


def given(array: np.ndarray | None, dtype: DTypeLike) -> np.ndarray:
    """An optional array as kernels take it: empty if it is absent."""
    return np.empty(0, dtype) if array is None else np.require(array, dtype, ["C", "W"])


@helper
def ward_weight(a: Value, b: Value) -> Value:
    return (a * b * 2.0) / (a + b)


@helper
def finished(norms: Value, finish: int) -> Value:
    """`tiles.finished`, without the code for a Gaussian."""
    if finish == Finish.ROOT:
        return simd.sqrt(norms)
    if finish == Finish.ARC:
        return arc(norms)
    return norms * 0.5 if finish == Finish.HALF else norms


@helper
def norm_reach(value: Value, finish: int) -> Value:
    """Return a norm above which none finishes at `value` or below."""
    if finish == Finish.NONE:
        return value
    norm = value * 2.0 if finish == Finish.HALF else value * value  # no chord exceeds its arc
    return simd.fma(norm, 1.000001, simd.least_normal(norm))
