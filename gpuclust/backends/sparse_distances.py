"""The arithmetic that defines a distance between two sparse rows, on every back end.

It is done in float64, with sums in column order, and the result is rounded to the working
precision. A row has a *size*, and two rows have an *overlap*, to which only shared columns add:

| Norm | Size | Overlap |
|---|---|---|
| Squared | ``Σ x²``, or exactly 1 at unit length | ``Σ x·y`` |
| Manhattan | ``Σ abs(x)`` | ``Σ min(abs(x), abs(y))``, where the signs agree |
| Chebyshev and Minkowski | ``max abs(x)`` | as for Manhattan |

The first two norms are ``size + size - 2 · overlap``, so an inverted index finds them at the cost
of the shared entries alone. Where less than `CANCELS` of the sizes is left, that has lost digits,
and the norm is that of the differences over both rows' columns, as for dense rows. The other two
norms always are. So a distance is symmetric, exactly zero for equal rows, and keeps the digits of
small columns beside large ones. Unit rows that share no column are at a cosine distance of 1.
"""

from abc import abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, TypeVar

import numpy as np

from gpuclust.backends.neighbors import Neighbors, Query, SearchIndex
from gpuclust.backends.records import FLOAT32, Metric, Norm
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.types import Float64s, Int32s, Int64s

Result = TypeVar("Result")

CANCELS = 2.0**-6  #: so that at most six of float64's bits are lost


def by_kind(dense: Callable[..., Result], sparse: Callable[..., Result]) -> Callable[..., Result]:
    """Return the primitive that calls `sparse` if its rows are `SparsePoints`, and else `dense`."""

    def primitive(*arguments: object) -> Result:
        is_sparse = SparsePoints in map(type, arguments)
        return (sparse if is_sparse else dense)(*arguments)

    return primitive


class SizedRows(NamedTuple):
    """`SparsePoints` as kernels take them."""

    indptr: Int64s
    indices: Int32s
    values: Float64s
    sizes: Float64s


class SparseMeasure(NamedTuple):
    """A `Metric` in plain numbers, and how far its computed values may stray."""

    norm: int
    finish: int
    parameter: float
    is_unit: bool  #: every size is then 1, and need not be fetched
    is_narrow: bool  #: whether results are rounded to float32
    shrink: float  #: no norm is below ``(size + size) · shrink - 2 · overlap``
    tiny: float  #: the least normal number of the working precision

    @classmethod
    def of(cls, metric: Metric, points: SparsePoints) -> "SparseMeasure":
        """Derive `shrink`, which must hold for a norm that comes from the differences too.

        Over d features, the sizes, the doubled overlap and that norm are each within (d + 2) · 2⁻⁵²
        of their true values, as a share of the two sizes. A unit row that was rounded to float32
        has a true size within 2⁻²² of 1. Under the other norms, an overlap bounds nothing.
        """
        error = (points.n_features + 8) * 2.0**-50 + metric.unit * 2.0**-21
        shrink = 1 - error if metric.norm <= Norm.MANHATTAN else 0.0
        how = int(metric.norm), int(metric.finish), float(metric.parameter)
        return cls(
            *how, metric.unit, points.dtype == FLOAT32, shrink, float(np.finfo(points.dtype).tiny)
        )


class Tallying(IntEnum):
    NONE = 0  #: an ordinary search
    SUM = 1
    GREATEST = 2
    LIST = 3  #: a sum of ones, which counts off the places in `Tally.columns`


class Tally(NamedTuple):
    """What a search does with the rows within a query's limit, in place of ranking them."""

    how: int  #: a `Tallying`
    values: Int64s  #: one for each indexed row
    enough: int  #: a query may stop once its total has reached this
    totals: Int64s  #: one for each answer, updated in place
    columns: Int32s | None = None


class SparseIndex(SearchIndex[SparsePoints]):
    """An inverted index. It takes neither Ward's sizes nor tags.

    A query adds up its overlaps, and then offers its list the rows that it met. Any other row's
    distance rises with its size, so those are offered from the smallest on, while they can still
    count. A query that meets most rows scans them all instead.
    """

    @abstractmethod
    def search(self, query: Query, tally: Tally | None = None) -> Neighbors:
        """With a `tally`, k is 1 and no neighbour is found."""
