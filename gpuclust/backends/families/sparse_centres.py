"""Sparse rows against dense centres: what k-means needs of `SparsePoints`.

The defining squared distance from a row x, whose stored columns are S, to a centre c is

    Σ (x[f] - c[f])² over S  +  (Σ c[f]² over all columns  -  Σ c[f]² over S).

Each sum runs in column order, in float64. The first is the dense one, ``s = fma(t, t, s)``. The
other two nearly cancel if the row holds a large amount beside small ones, so each keeps its
rounding errors in a second float, as ``high + low``. The bracket is then the difference of the
highs plus that of the lows, but not below zero. It is off by about the square of the centre's last
digit, and is exactly zero if the centre has nothing outside S. Centres are ranked by this float64,
and a result is rounded to the working precision last.
"""

from typing import Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Finish, SumGrid
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.types import Float64s, Floats, Int64s, Labels, Mask


class NearestTracker(Protocol):
    """Finds the same rows' nearest centres again and again, and may skip what cannot change."""

    def nearest(self, centres: Floats, moved: Mask | None) -> Labels:
        """Return new labels. If given, `moved` marks all centres that differ from last time."""


class SparseCentreKernels(Protocol):
    """Beside these, the `Backend`'s own primitives on centres take sparse rows too."""

    def nearest_tracker(self, points: SparsePoints) -> NearestTracker: ...

    def move_rows(
        self,
        points: SparsePoints,
        weights: Float64s | None,
        before: Labels,
        after: Labels,
        sums: Int64s,
        grid: SumGrid,
    ) -> None:
        """Turn the `exact_sums` under the labels `before` into those under `after`, in place."""

    def centre_distances(
        self, points: SparsePoints, centres: Floats, finish: Finish, by_centre: bool
    ) -> Floats:
        """All distances: (len(points), len(centres)), or its transpose if `by_centre`."""


def sparse_centre_kernels(backend: Backend) -> SparseCentreKernels:
    return cast(SparseCentreKernels, backend.family("sparse_centres"))
