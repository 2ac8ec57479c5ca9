"""The fused pass of soft clustering: its records, its protocol and the arithmetic that defines it.

All of it is in the working precision, which is that of `PackedComponents.vectors`.

1. **Costs.** A row's cost under a component is ``min(s + constant, limit)``, where
   ``s = fma(y, y, s)`` over the columns y of its `Form`, in order.
2. **Shares.** A `Rule` turns each cost into a share, which is 1 at the least cost. Shares add up
   in component order to the row's *total*, and a membership is ``share * (1 / total)``.
3. **Moments.** Let r be the weighted responsibility of a component for a row, ``t = x - origin``
   and ``u = t * r``. A block of `BLOCK` rows adds up r, u and ``fma(t[f], u[g], ·)`` in row order.
   Each block's sums are then rounded to a `SumGrid`, where they add exactly. A responsibility of
   zero changes no sum, so a kernel may skip it.
"""

import math
from enum import IntEnum
from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host.types import Float64s, Floats, Int64s, Labels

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
    """The share, responsibility r and score of a row of weight w whose least cost is `best`."""

    #: share = exp((best - cost) / 2); r = share * (w / total); score = log(total) - best / 2
    GAUSSIAN = 0
    #: With q = best / cost and p = total^-m: share = q^(1 / (m - 1)); r = share * q * (p * w);
    #: score = best * (p * total), the row's term of the c-means objective
    FUZZY = 1
    #: The first component at the least cost takes the whole row; score = best
    NEAREST = 2


class PackedComponents(NamedTuple):
    """A model as kernels read it: on the back end, padded, and in the working precision."""

    rule: int  #: a `Rule`
    form: int  #: a `Form`
    fuzziness: float  #: m
    cutoff: float  #: a share whose log is below minus this is zero; no other may be subnormal
    limit: float  #: from `COST_LIMIT`
    constants: Floats  #: (k,)
    #: (padded k + 1, 3, padded d). The last entry belongs to the shared step of `Form.WHITENED`.
    vectors: Floats
    #: (k or 1 or 0, ceil(d / COLUMNS), d, COLUMNS): upper triangles, by panels of columns
    factors: Floats


class Products(IntEnum):
    """Which second moments are summed."""

    SQUARES = 0  #: of each feature with itself
    PAIRS = 1  #: of all features f >= g: the lower triangle, row by row
    POOLED = 2  #: PAIRS, with the blocks of all components added to one segment


class MomentPlan(NamedTuple):
    """Which moments a pass sums. They fill one int64 vector, and such vectors merge by addition."""

    n_components: int
    n_features: int
    origins: Floats  #: (padded k, padded d)
    products: Products
    weight_scale: float  #: a row's w is its weight times this, rounded to the working precision
    grid: SumGrid

    @property
    def size(self) -> int:
        return sum(map(math.prod, self._shapes()))

    def split(self, sums: Int64s) -> tuple[Int64s, Int64s]:
        """Return views of two tables on the grid: the sums of u and then of r, and the products."""
        firsts, products = self._shapes()
        cut = math.prod(firsts)
        return sums[:cut].reshape(firsts), sums[cut:].reshape(products)

    def _shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        k, d = self.n_components, self.n_features
        segments = 1 if self.products == Products.POOLED else k
        columns = d if self.products == Products.SQUARES else d * (d + 1) // 2
        return self.grid.shape(k, d), self.grid.shape(segments, columns - 1)


class SoftLabels(NamedTuple):
    labels: Labels  #: the first component at the least cost
    scores: Floats
    confidences: Floats  #: the largest membership
    memberships: Floats  #: (n_rows, k) if asked for, or else (0, k)


class MixtureKernels(Protocol):
    def soft_labels(self, points: Points, model: PackedComponents, memberships: bool) -> SoftLabels:
        """Return each row's label, score and confidence, and its `memberships` if asked."""

    def soft_moments(
        self, points: Points, weights: Float64s | None, model: PackedComponents, plan: MomentPlan
    ) -> tuple[Int64s, Floats]:
        """Return the plan's sums and each row's score. Blocks count from the first row."""


def mixture_kernels(backend: Backend) -> MixtureKernels:
    return cast(MixtureKernels, backend.family("mixture"))
