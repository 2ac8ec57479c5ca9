"""The records of soft clustering that cross the seam, and the arithmetic that they define.

All of it is in the working precision, which is that of `PackedComponents.vectors`.

1. **Costs.** A row's cost under a component is ``min(s + constant, COST_LIMIT)``, where
   ``s = fma(y, y, s)`` over the columns y of its `Form`, in order.
2. **Shares.** A `Rule` turns each cost into a share, which is 1 at the least cost. Shares add up
   in component order to the row's *total*, and a membership is ``share * (1 / total)``.
3. **Moments.** With r the row's pull on a component, ``t = x - origin`` and ``u = t * r``, a block
   of `BLOCK` rows adds up r, u and ``fma(t[f], u[g], ·)`` in row order. Each block's sums are then
   rounded to a `SumGrid`, where they add exactly. A pull of zero changes no sum, and is skipped.
"""

from enum import IntEnum
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Array, Points, SumGrid

BLOCK = 1024  #: divides `rows.base.BLOCK_ROWS`
PAD_FEATURES, PAD_COMPONENTS = 16, 4  #: arrays are padded with zeros to multiples of these
COLUMNS = 8  #: of a triangular factor, stored side by side
CENTRE, SCALE, OFFSET = range(3)  #: the vectors of a component

#: By the size of a float. A cost that overflows stops here, so that shares stay finite.
COST_LIMIT = {4: 2.0**120, 8: 2.0**1000}


class Form(IntEnum):
    """How a row's difference from a centre, ``t = x - centre``, becomes the columns y."""

    DIAGONAL = 0  #: y[f] = fma(t[f], scale[f], offset[f])
    TRIANGULAR = 1  #: y[j] starts at offset[j], then takes fma(t[f], factor[f, j], ·) for f <= j
    WHITENED = 2  #: DIAGONAL, on the columns that one shared TRIANGULAR step makes of the row


class Rule(IntEnum):
    """Shares, pulls and scores, for a row of weight w whose least cost is `best`."""

    #: share = exp((best - cost) / 2); pull = share * (w / total); score = log(total) - best / 2
    GAUSSIAN = 0
    #: With q = best / cost and p = total^-m: share = q^(1 / (m - 1)); pull = share * q * (p * w);
    #: score = best * (p * total), the row's term of the c-means objective
    FUZZY = 1
    #: The first component at the least cost takes the whole row; score = best
    NEAREST = 2


class PackedComponents(NamedTuple):
    rule: Rule
    form: Form
    fuzziness: float  #: m
    cutoff: float  #: a share whose log is below minus this is zero; no other may be subnormal
    constants: Array  #: (k,)
    #: (padded k + 1, 3, padded d). The last entry belongs to the shared step of `Form.WHITENED`.
    vectors: Array
    #: (k or 1 or 0, ceil(d / COLUMNS), d, COLUMNS): upper triangles, by panels of columns
    factors: Array


class Products(IntEnum):
    """Which second moments are summed."""

    SQUARES = 0  #: of each feature with itself
    PAIRS = 1  #: of all features f >= g: the lower triangle, row by row
    POOLED = 2  #: PAIRS, with the blocks of all components added to one segment


class MomentTables(NamedTuple):
    """int64 on a `SumGrid`. Tables on one grid merge by addition."""

    firsts: Array  #: a segment for each component: the d sums of u, and then the sum of r
    products: Array


class MomentPlan(NamedTuple):
    origins: Array  #: (padded k, padded d)
    products: Products
    weight_scale: float  #: a row's w is its weight times this, rounded to the working precision
    grid: SumGrid

    def empty_tables(self, xp: Any, k: int, d: int) -> MomentTables:
        segments = 1 if self.products == Products.POOLED else k
        columns = d if self.products == Products.SQUARES else d * (d + 1) // 2
        shapes = self.grid.shape(k, d), self.grid.shape(segments, columns - 1)
        return MomentTables(*(xp.zeros(shape, np.int64) for shape in shapes))


class SoftLabels(NamedTuple):
    labels: Array  #: int32: the first component at the least cost
    scores: Array
    confidences: Array  #: the largest membership
    memberships: Array | None  #: (n_rows, k)


class MixtureKernels(Protocol):
    def soft_labels(
        self, points: Points, packed: PackedComponents, memberships: bool
    ) -> SoftLabels:
        """Return each row's label, score and confidence, and its `memberships` if asked."""

    def soft_moments(
        self, points: Points, weights: Array | None, packed: PackedComponents, plan: MomentPlan
    ) -> tuple[MomentTables, Array]:
        """Return each component's moments and each row's score. Blocks count from the first row."""


def mixture_kernels(backend: Backend) -> MixtureKernels:
    return cast(MixtureKernels, backend.family("mixture"))
