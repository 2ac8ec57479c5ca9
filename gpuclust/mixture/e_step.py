"""The E-step: one pass over all rows gives each component's moments and the rows' total score."""

import functools
import math
import operator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpuclust.backends.families.mixture import (
    BLOCK,
    MomentPlan,
    PackedComponents,
    Products,
    Rule,
    mixture_kernels,
)
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import FLOAT32, FLOAT64, Magnitudes, Points, SumGrid
from gpuclust.backends.totals import floats_from_limbs
from gpuclust.host.types import Float64s, FloatType, Indices, Int64s
from gpuclust.kmeans.sample import total_weight
from gpuclust.mixture.components import (
    LONGEST,
    SHORTEST,
    Components,
    pack,
)
from gpuclust.rows.base import Rows, Shard

FLOAT32_WEIGHTS = 2.0**-20  #: the least weight, beside the largest, that leaves room for a share
FLOAT32_COLUMNS = 2.0**58  #: the longest vector of columns whose square stays below the cost limit
#: A share below 2^-depth of the row's largest is zero. That is far below the rounding of the sums,
#: and it lets a pass skip most pairs of row and component.
DEPTH = {FLOAT32: 60, FLOAT64: 100}
LOG_TWO = 0.6931471805599453

Totals = tuple[Int64s, Fraction]


class Moments(NamedTuple):
    """Weighted by responsibilities. A component that has none keeps its origin as its mean."""

    counts: Float64s  #: (k,), in a unit in which the heaviest row weighs 1 or a little more
    means: Float64s  #: (k, d)
    shifts: Float64s  #: (k, d): the means less the origins that the sums were taken about
    #: About the means, by `Products`: variances (k, d), or covariances (k, d, d) or (1, d, d).
    covariances: Float64s
    score: Fraction  #: the weighted sum of the rows' scores


class EStep:
    """Makes the passes of one fit, and knows the range of its rows and weights."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.total_weight: Fraction = rows.reduce(total_weight, operator.add)
        lightest, heaviest = rows.reduce(_weight_range, Magnitudes.merge)
        self._weight_scale = math.ldexp(1, 1 - math.frexp(heaviest)[1])  # the heaviest is below 2
        self._lightest = lightest * self._weight_scale

    def precision(self, model: Components) -> FloatType:
        """Return float32 if the rows are, and nothing in a pass can leave its range."""
        if not self.rows.dtype == model.least == FLOAT32:
            return FLOAT64
        largest = self.rows.magnitudes.largest
        reach = largest + float(np.abs(model.centres).max())
        largest_scale = np.abs(model.scales if model.factors is None else model.factors).max()
        narrow = (
            SHORTEST <= largest <= LONGEST
            and reach * float(largest_scale) * self.rows.n_features**2 <= FLOAT32_COLUMNS
            and self._lightest >= FLOAT32_WEIGHTS
        )
        return FLOAT32 if narrow else FLOAT64

    def moments(
        self,
        model: Components,
        origins: Float64s,
        products: Products,
        dtype: FloatType,
        depth: int = 0,
    ) -> Moments:
        """Return the moments under `model`. Less cancels if `origins` are near the means.

        A `depth` beyond the usual `DEPTH` counts fainter shares, in a table with more limbs.
        """
        backend, (k, d) = self.rows.backend, origins.shape
        depth = depth or DEPTH[dtype]
        packed = pack(backend, model, dtype, depth * LOG_TWO)
        rounded = np.zeros((len(packed.vectors) - 1, packed.vectors.shape[2]), dtype)
        rounded[:k, :d] = origins
        n_sums = (self.rows.n_rows // BLOCK + 1) * (k if products == Products.POOLED else 1)
        extent = self._extent(model, origins, math.ldexp(1, -depth))
        grid = SumGrid.covering(n_sums, extent, dtype, None)
        plan = MomentPlan(k, d, backend.to_device(rounded), products, self._weight_scale, grid)
        sums, score = self.rows.reduce(_shard_moments, _add_each, packed, plan)
        firsts, seconds = (
            floats_from_limbs(table, grid) for table in plan.split(backend.to_host(sums))
        )
        counts = firsts[:, d]
        divisors = np.where(counts > 0, counts, np.inf)[:, None]
        shifts = firsts[:, :d] / divisors
        if products == Products.SQUARES:
            covariances = seconds[:, :d] / divisors - shifts * shifts
        elif products == Products.PAIRS:
            covariances = (seconds / divisors).take(_triangle_places(d), axis=1)
            covariances -= shifts[:, :, None] * shifts[:, None, :]
        else:
            covariances = (seconds / counts.sum()).take(_triangle_places(d), axis=1)
            weighed = shifts * np.sqrt(counts / counts.sum())[:, None]
            with one_blas_thread():
                covariances -= weighed.T @ weighed
        means = np.where(counts[:, None] > 0, rounded[:k, :d] + shifts, origins)
        score += Fraction(model.score_shift) * self.total_weight
        return Moments(counts, means, shifts, covariances, score)

    def _extent(self, model: Components, origins: Float64s, least_share: float) -> Magnitudes:
        """Bound the sums, from a faint share of the least value to a block of the largest."""
        smallest, largest = self.rows.magnitudes
        reach = max(1.0, largest + float(np.abs(origins).max()))
        faintest = least_share * self._lightest * min(1.0, smallest) * min(1.0, smallest)
        if model.rule == Rule.FUZZY:  # a row's responsibilities may all be as low as k^-m
            faintest = math.ldexp(faintest, -int(model.fuzziness * len(origins).bit_length()))
        return Magnitudes(max(faintest, math.ulp(0)), 4 * BLOCK * reach * reach)


def table_bytes(k: int, d: int, products: Products) -> int:
    """Estimate the size of what a shard returns: five limbs serve ordinary data."""
    return 8 * 5 * (k * d + (k * d, k * d * d // 2, d * d // 2)[products])


def _shard_moments(shard: Shard, packed: PackedComponents, plan: MomentPlan) -> Totals:
    """Return the plan's sums, and the weighted sum of the scores."""
    if shard.first_row % BLOCK:
        raise ValueError(f"a shard starts at row {shard.first_row}, inside a block of {BLOCK}")
    points = Points(shard.points.data, packed.vectors.dtype)
    sums, scores = mixture_kernels(shard.backend).soft_moments(points, shard.weights, packed, plan)
    return sums, shard.backend.exact_total(scores, shard.weights)


def _add_each(a: Totals, b: Totals) -> Totals:
    return a[0] + b[0], a[1] + b[1]


def _weight_range(shard: Shard) -> Magnitudes:
    if shard.weights is None:
        return Magnitudes(1.0, 1.0)
    return shard.backend.magnitudes(Points.of(shard.weights[:, None]))


@functools.lru_cache(maxsize=1)
def _triangle_places(d: int) -> Indices:
    """Where each entry of a symmetric matrix lies in its lower triangle, listed row by row."""
    index = np.arange(d)
    row, column = np.maximum.outer(index, index), np.minimum.outer(index, index)
    return row * (row + 1) // 2 + column
