"""Searches within a radius, which store no neighbourhoods.

A pair is within the radius if its defining distance *in float64* is, whatever the working
precision: a distance that float32 had rounded would put other rows at the edge than scikit-learn's.
"""

import bisect
from types import ModuleType
from typing import NamedTuple, Protocol, cast

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import Finish, Metric, Norm, Points
from gpuclust.host.types import Floats, Int32s, Int64s, Labels, Mask

NO_LABEL = 2**31 - 1  #: of a row that has none. It is above every label, so minima ignore it.
POWER_SLACK = 1 + 1e-9  #: far above the error of our exp and log
UNLIMITED = 2**63 - 1  #: a count that is never reached


class Reach(NamedTuple):
    """A radius as norms. A tree's own norm settles a pair unless it lies between the first two."""

    sure: float
    maybe: float
    exact: float  #: the greatest float64 norm that finishes within the radius
    of_boxes: float  #: the same for the nearest point of a box; powers do not round monotonically
    p: float  #: Minkowski's exponent

    @classmethod
    def of(cls, radius: float, metric: Metric, points: Points) -> "Reach":
        """A tree adds up differences in any order, in the working precision.

        Each of the d terms and three more steps round by at most half a unit of the total, or by
        an underflow, and so do those of the defining norm. For Minkowski's norm a tree takes
        Chebyshev's, and is from 1 to d^(1/p) times that.
        """
        d, exact = points.n_features, _greatest_norm(radius, metric.finish)
        limits = np.finfo(points.dtype)
        factor, floor = (1 + 2 * float(limits.eps)) ** (d + 4), d * float(limits.tiny)
        sure, maybe, of_boxes = exact / factor - floor, exact * factor + floor, exact
        if metric.norm == Norm.MINKOWSKI:
            sure, of_boxes = sure * d ** (-1 / metric.parameter) / POWER_SLACK, exact * POWER_SLACK
        largest = float(limits.max)  # empty places lie at infinity
        return cls(min(sure, largest), min(maybe, largest), exact, of_boxes, metric.parameter)


def _greatest_norm(radius: float, finish: Finish) -> float:
    """Every finish is monotonic, and floats that are not negative order as their bits do."""

    def finished(bits: int) -> float:
        norm = np.array([bits]).view(np.float64)
        if finish == Finish.ARC:
            return float(cpu_backend().elementary("arc", norm)[0])
        return float(np.sqrt(norm[0]) if finish == Finish.ROOT else norm[0] * scale)

    scale, finite = 0.5 if finish == Finish.HALF else 1, range(np.float64(np.inf).view(np.int64))
    return float(np.int64(bisect.bisect_right(finite, radius, key=finished) - 1).view(np.float64))


def leaf_ranks(xp: ModuleType, sides: Floats) -> Int32s:
    """Rank a tree's leaves by their boxes' longest sides, in steps of a factor of 16.

    Of two leaves, the one of higher rank compares its rows with the other's box. The smaller box
    rules out more: no row of a shell reaches a clump inside it, although the shell's boxes do.
    """
    steps = (xp.abs(sides).astype(np.float64).view(np.int64) >> 54).astype(np.int16)
    ranks = xp.empty(len(sides), np.int32)
    ranks[xp.argsort(steps, kind="stable")] = xp.arange(len(sides), dtype=np.int32)
    return ranks


class RadiusIndex(Protocol):
    """Rows and a radius. A row is within its own reach."""

    def counts(self, enough: int, weights: Int64s | None = None) -> Int64s:
        """Return how many rows, or how much weight, each row has in reach, but at most `enough`.

        With a negative weight, `enough` must be `UNLIMITED`.
        """

    def roots(self, is_core: Mask) -> Int32s:
        """Return the lowest core row that each is linked to by core rows; others get `NO_LABEL`."""

    def least_labels(self, labels: Labels, asks: Mask) -> Labels:
        """Return the least label in reach of each query that `asks`, and else `NO_LABEL`.

        The queries are those that the index was made with, or else its own rows.
        """

    def columns(self, indptr: Int64s) -> Int32s:
        """Return the rows in each row's reach, in any order, given the running sum of `counts`."""


class RadiusKernels(Protocol):
    def radius_tree(
        self, points: Points, norm: Norm, reach: Reach, queries: Points | None
    ) -> RadiusIndex:
        """Return an index that walks the box tree. The rows must be exact in their precision."""


def radius_kernels(backend: Backend) -> RadiusKernels:
    return cast(RadiusKernels, backend.family("radius"))
