"""One pass over all rows, which gives each component's moments and the rows' mean score."""

import functools
import math
import operator
from fractions import Fraction
from typing import Any, NamedTuple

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
from gpuclust.kmeans.sample import total_weight
from gpuclust.mixture.components import (
    LONGEST,
    SHORTEST,
    Components,
    pack,
    padded_shape,
)
from gpuclust.rows.base import Rows, Shard

FLOAT32_WEIGHTS = 2.0**-20  #: the least weight, beside the largest, that leaves room for a share
FLOAT32_COLUMNS = 2.0**58  #: the longest vector of columns whose square stays below the cost limit
#: A share below 2^-depth of the row's largest is zero. That is far below the rounding of the sums,
#: and it lets a pass skip most pairs of row and component.
DEPTH = {FLOAT32: 60, FLOAT64: 100}
LOG_TWO = 0.6931471805599453


class Moments(NamedTuple):
    """Weighted by pulls, in float64. A component without pull keeps its origin as its mean."""

    pulls: np.ndarray  #: (k,), in a unit in which the heaviest row weighs 1 or a little more
    means: np.ndarray  #: (k, d)
    drifts: np.ndarray  #: (k, d): the means less the origins that the sums were taken about
    #: About the means, by `Products`: variances (k, d), or covariances (k, d, d) or (1, d, d).
    spreads: np.ndarray
    score: Fraction  #: the weighted sum of the rows' scores


class EStep:
    """Makes the passes of one fit."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.total_weight: Fraction = rows.reduce(total_weight, operator.add)
        lightest, heaviest = rows.reduce(_weight_range, Magnitudes.merge)
        self._weight_scale = math.ldexp(1, 1 - math.frexp(heaviest)[1])  # the heaviest is below 2
        self._lightest = lightest * self._weight_scale

    def precision(self, components: Components) -> np.dtype[Any]:
        """float32 if the rows are, and nothing in a pass can leave its range."""
        if not self.rows.dtype == components.least == FLOAT32:
            return FLOAT64
        largest = self.rows.magnitudes.largest
        reach = largest + float(np.abs(components.centres).max())
        narrow = (
            SHORTEST <= largest <= LONGEST
            and reach * components.largest_scale * self.rows.n_features**2 <= FLOAT32_COLUMNS
            and self._lightest >= FLOAT32_WEIGHTS
        )
        return FLOAT32 if narrow else FLOAT64

    def moments(
        self,
        components: Components,
        origins: np.ndarray,
        products: Products,
        dtype: np.dtype[Any],
        depth: int = 0,
    ) -> Moments:
        """Sums are taken about `origins`. The nearer those are to the means, the less cancels.

        A `depth` beyond the usual `DEPTH` counts fainter pulls, in a table with more limbs.
        """
        backend, (k, d) = self.rows.backend, origins.shape
        rounded = np.zeros(padded_shape(k, d), dtype)
        rounded[:k, :d] = origins
        depth = depth or DEPTH[dtype]
        n_sums = (self.rows.n_rows // BLOCK + 1) * (k if products == Products.POOLED else 1)
        extent = self._extent(components, origins, math.ldexp(1, -depth))
        grid = SumGrid.covering(n_sums, extent, dtype, None)
        plan = MomentPlan(backend.to_device(rounded), products, self._weight_scale, grid)
        packed = pack(backend, components, dtype, depth * LOG_TWO)
        *tables, score = self.rows.reduce(_shard_moments, _add_each, packed, plan)
        firsts, seconds = (_from_limbs(backend.to_host(table), grid) for table in tables)
        pulls = firsts[:, d]
        divisors = np.where(pulls > 0, pulls, np.inf)[:, None]
        drifts = firsts[:, :d] / divisors
        if products == Products.SQUARES:
            spreads = seconds[:, :d] / divisors - drifts * drifts
        elif products == Products.PAIRS:
            spreads = (seconds / divisors).take(_triangle_places(d), axis=1)
            spreads -= drifts[:, :, None] * drifts[:, None, :]
        else:
            spreads = (seconds / pulls.sum()).take(_triangle_places(d), axis=1)
            weighed = drifts * np.sqrt(pulls / pulls.sum())[:, None]
            with one_blas_thread():
                spreads -= weighed.T @ weighed
        means = np.where(pulls[:, None] > 0, rounded[:k, :d] + drifts, origins)
        score += Fraction(components.score_shift) * self.total_weight
        return Moments(pulls, means, drifts, spreads, score)

    def _extent(self, components: Components, origins: np.ndarray, least_pull: float) -> Magnitudes:
        """From the faintest pull on the smallest value, up to a whole block at the largest."""
        smallest, largest = self.rows.magnitudes
        reach = max(1.0, largest + float(np.abs(origins).max()))
        faintest = least_pull * self._lightest * min(1.0, smallest) * min(1.0, smallest)
        if components.rule == Rule.FUZZY:  # a row's pulls may all be as low as k^-m
            faintest = math.ldexp(faintest, -int(components.fuzziness * len(origins).bit_length()))
        return Magnitudes(max(faintest, math.ulp(0)), 4 * BLOCK * reach * reach)


def table_bytes(k: int, d: int, products: Products) -> int:
    """About the size of what a shard returns: five limbs serve ordinary data."""
    return 8 * 5 * (k * d + (k * d, k * d * d // 2, d * d // 2)[products])


def _shard_moments(shard: Shard, packed: PackedComponents, plan: MomentPlan) -> tuple[Any, ...]:
    """The two `MomentTables`, and the weighted sum of the scores."""
    if shard.first_row % BLOCK:
        raise ValueError(f"a shard starts at row {shard.first_row}, inside a block of {BLOCK}")
    points = Points(shard.points.data, packed.vectors.dtype)
    tables, scores = mixture_kernels(shard.backend).soft_moments(
        points, shard.weights, packed, plan
    )
    return *tables, shard.backend.exact_total(scores, shard.weights)


def _add_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, a, b))


def _weight_range(shard: Shard) -> Magnitudes:
    if shard.weights is None:
        return Magnitudes(1.0, 1.0)
    return shard.backend.magnitudes(Points.of(shard.weights[:, None]))


def _from_limbs(table: np.ndarray, grid: SumGrid) -> np.ndarray:
    """From the highest limb down: along a slow axis, NumPy adds in order."""
    units = [[math.ldexp(1, grid.low + limb * grid.width)] for limb in reversed(range(grid.limbs))]
    return np.add.reduce(np.multiply(table[:, ::-1], units, order="C"), axis=1)


@functools.lru_cache(maxsize=1)
def _triangle_places(d: int) -> np.ndarray:
    """Where each entry of a symmetric matrix lies in its lower triangle, listed row by row."""
    index = np.arange(d)
    row, column = np.maximum.outer(index, index), np.minimum.outer(index, index)
    return row * (row + 1) // 2 + column
