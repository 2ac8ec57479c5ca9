"""The small records that cross the seam."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpuclust.host.threads import gather
from gpuclust.host.types import (
    Float64s,
    Floats,
    FloatType,
    Int32s,
    Int64s,
    Integers,
    Labels,
    Mask,
    Numbers,
)

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class Points:
    """Rows as the user stored them, and how kernels read them.

    Kernels widen `data` to `dtype` a tile at a time. With `norms`, feature f of row i reads as
    ``(data[i, f] - norms[i, 0]) * norms[i, 1]``, computed in float64 and rounded to `dtype`.
    """

    data: Numbers  #: (n_rows, n_features), of any real type, with any strides
    dtype: FloatType  #: the working precision: float32 or float64
    norms: Float64s | None = None  #: (n_rows, 2) float64, C-contiguous

    @classmethod
    def of(cls, array: Floats) -> "Points":
        """An array that is already in its working precision."""
        return cls(array, array.dtype)

    def __len__(self) -> int:
        return int(self.data.shape[0])

    def __getitem__(self, rows: slice | Integers | Mask) -> "Points":
        if isinstance(rows, slice) or rows.dtype == bool or not self.data.flags.c_contiguous:
            data = self.data[rows]
        else:
            data = gather(self.data, rows)  # three times as fast as indexing
        norms = None if self.norms is None else self.norms[rows]
        if norms is not None and not norms.flags.c_contiguous:  # a slice with a step
            norms = norms.copy()
        return Points(data, self.dtype, norms)

    @property
    def n_features(self) -> int:
        return int(self.data.shape[1])

    @property
    def is_plain(self) -> bool:
        """Whether `data` is already what `Backend.read` would return."""
        return self.norms is None and self.data.dtype == self.dtype and self.data.flags.c_contiguous


class Norm(IntEnum):
    """How differences are added up: in feature order, in the working precision."""

    SQUARED = 0  #: t = x - y; s = fma(t, t, s)
    MANHATTAN = 1  #: s = s + |t|
    CHEBYSHEV = 2  #: s = max(s, |t|)
    MINKOWSKI = 3  #: m * (sum (|t| / m)^p)^(1/p), with m the Chebyshev norm, so no power overflows


class Finish(IntEnum):
    """What turns a norm into the value asked for."""

    NONE = 0
    ROOT = 1  #: Euclidean distance
    HALF = 2  #: cosine and correlation: 1 - cos = |x - y|² / 2 on unit rows
    GAUSSIAN = 3  #: exp(-parameter * s)
    ARC = 4  #: haversine: the angle between unit vectors, which are always in float64


class Metric(NamedTuple):
    norm: Norm = Norm.SQUARED
    finish: Finish = Finish.NONE
    parameter: float = 0.0  #: Minkowski's p, or the Gaussian's gamma
    unit: bool = False  #: rows are scaled to unit length first
    centred: bool = False  #: and before that, shifted to zero mean


class Magnitudes(NamedTuple):
    """The range of absolute values in an array."""

    smallest: float  #: of those that are not zero; infinity if there are none
    largest: float  #: NaN if any value is

    def merge(self, other: "Magnitudes") -> "Magnitudes":
        largest = float(np.maximum(self.largest, other.largest))
        return Magnitudes(min(self.smallest, other.smallest), largest)


class SumGrid(NamedTuple):
    """A fixed-point format in which sums over rows are exact.

    A sum is ``Σ limb[l] · 2^(low + l · width)`` over int64 limbs. A row adds at most 2^width to
    a limb, and the width leaves room for every row, so limbs never carry while they accumulate.
    """

    low: int
    width: int
    limbs: int

    @classmethod
    def covering(
        cls, n_rows: int, values: Magnitudes, dtype: FloatType, weights: Magnitudes | None
    ) -> "SumGrid":
        """The grid that holds every bit of each weight, and of each value times its weight."""
        low, high = _bit_range(values, np.finfo(dtype).nmant + 1)
        low, high = min(low, 0), max(high, 1)  # the weight itself enters as weight times one
        if weights is not None:
            weight_low, weight_high = _bit_range(weights, 53)
            low, high = low + weight_low, high + weight_high
        low = max(low, -1074)
        width = min(50, 61 - n_rows.bit_length())
        return cls(low, width, max(1, math.ceil((high - low) / width)))

    @classmethod
    def for_rows(
        cls, n_rows: int, values: Magnitudes, dtype: FloatType, weights: Magnitudes | None
    ) -> "SumGrid":
        """As `covering`, but without weights the top limb ends at the largest value.

        That limb then holds nearly every float32 whole, which halves a card's atomic additions.
        """
        grid = cls.covering(n_rows, values, dtype, weights)
        if weights is not None:
            return grid
        high = max(math.frexp(values.largest)[1], 1)
        return grid._replace(low=max(high - grid.limbs * grid.width, -1074))

    def shape(self, n_segments: int, n_features: int) -> tuple[int, int, int]:
        """Segment, limb, column. Column `n_features` is the weight; the rest pads to a vector."""
        return n_segments, self.limbs, (n_features + 8) // 8 * 8


def _bit_range(magnitudes: Magnitudes, precision: int) -> tuple[int, int]:
    if magnitudes.largest == 0:
        return 0, 0
    return math.frexp(magnitudes.smallest)[1] - precision, math.frexp(magnitudes.largest)[1]


class NearestTwo(NamedTuple):
    labels: Labels
    best: Floats  #: squared distance to the nearest centre
    second: Floats  #: and to the next; infinity if there is none


class Graph(NamedTuple):
    """A sparse matrix in CSR form, with each row's columns rising and distinct."""

    indptr: Int64s  #: one more than there are rows
    indices: Int32s
    weights: Float64s
    n_columns: int

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    def as_scipy(self) -> sparse.csr_array:
        """Return a graph that is on the host, without copying its entries if they fit int32."""
        indptr = self.indptr.astype(np.int32 if len(self.indices) < 2**31 else np.int64)
        return sparse.csr_array((self.weights, self.indices, indptr), (self.n_rows, self.n_columns))
