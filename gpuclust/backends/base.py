"""The seam: a `Device`, the general primitives on this page, and the `families` of fused kernels.

Each primitive returns the same bits on every back end. It has one name here, in ``cpu/``, in
``cuda/``, in ``cuda_kernels/`` and in ``tests/backends/``. Array arguments live on the back end
and, but for `Points.data`, are C-contiguous. Rows and distances come in `Points.dtype`.
`families.sparse_centres` defines the arithmetic of those that take sparse rows too.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

from gpuclust.backends.device import Device
from gpuclust.backends.neighbors import Merge, SearchIndex
from gpuclust.backends.records import Graph, Magnitudes, Metric, NearestTwo, Points, SumGrid
from gpuclust.backends.sparse_points import AnyPoints
from gpuclust.host.types import Float64s, Floats, Indices, Int32s, Int64s, Labels, Numbers

if TYPE_CHECKING:
    from gpuclust.backends.sparse_points import SparsePoints


class Backend(Device, Protocol):
    def family(self, name: str) -> object:
        """The fused kernels of one family of methods. `backends.families` has their protocols."""

    # Reading rows, and distances.

    def read(self, points: Points) -> np.ndarray:
        """The rows as kernels see them, in a new C-contiguous array of `points.dtype`."""

    def magnitudes(self, points: Points) -> Magnitudes:
        """The least and the greatest absolute value that kernels would read."""

    def row_norms(self, data: Numbers, centred: bool) -> Float64s:
        """The `Points.norms` that make unit rows. The scale is 0 where a row has no direction."""

    def elementary(self, function: Literal["exp", "log", "arc"], values: Floats) -> np.ndarray:
        """Our own exp, or log of positive normal numbers, of a float32 or float64 array.

        ``"arc"`` takes squared chords of the unit sphere, in float64, to `Finish.ARC`.
        """

    def distances(
        self, rows: "Points | SparsePoints", columns: "Points | SparsePoints", metric: Metric
    ) -> np.ndarray:
        """All distances between two sets of one kind and precision: (len(rows), len(columns))."""

    def paired_distances(
        self, points: "Points | SparsePoints", first: Indices, second: Indices, metric: Metric
    ) -> np.ndarray:
        """The distance from row ``first[i]`` to row ``second[i]``."""

    def own_distances(self, points: AnyPoints, centres: Floats, labels: Labels) -> np.ndarray:
        """Each row's squared distance to ``centres[label]``."""

    def nearest_two(self, points: AnyPoints, centres: Floats) -> NearestTwo:
        """Each row's two nearest centres, by the defining kernel alone."""

    def nearest(self, points: AnyPoints, centres: Floats) -> Labels:
        """The labels of `nearest_two`, by the fastest route."""

    # Exact sums.

    def exact_sums(
        self,
        points: AnyPoints,
        weights: Float64s | None,
        labels: Labels,
        n_segments: int,
        grid: SumGrid,
    ) -> Int64s:
        """Each segment's weighted sum of rows, and its weight, as int64 of `grid.shape`.

        Rows labelled -1 are left out. Tables on one grid merge by addition.
        """

    def exact_total(self, values: Floats, weights: Float64s | None) -> Fraction:
        """The weighted sum of a finite vector, without rounding."""

    # Neighbours and graphs.

    def search_index(self, points: "Points | SparsePoints", metric: Metric) -> SearchIndex:
        """An index that finds the nearest of these rows to any query."""

    def symmetrized(self, graph: Graph, how: Merge) -> Graph:
        """A square graph merged with its transpose. An edge of weight zero stays an edge."""

    def component_roots(self, graph: Graph) -> Int32s:
        """The lowest row that each row is linked to, by edges in either direction."""

    # Block algebra for the eigensolver; see `blocks`.

    def block_memory(self, n_rows: int, width: int) -> Float64s:
        """Room for a block, which starts on a cache line."""

    def sparse_product(
        self,
        matrix: Graph,
        block: Float64s,
        out: Float64s,
        base: Float64s | None = None,
        factors: Float64s | None = None,
    ) -> None:
        """``out = base · factors + matrix @ block``, with a factor for each column (default 1).

        Entries count in stored order, whether or not columns rise. `out` may be `base`.
        """

    def block_gram(self, lefts: Sequence[Float64s], right: Float64s) -> Float64s:
        """``hstack(lefts).T @ right``, over runs of `blocks.gram_run` rows, added in order."""

    def block_update(
        self, blocks: Sequence[Float64s], coefficients: Float64s, outs: Sequence[Float64s]
    ) -> None:
        """``hstack(outs) = hstack(blocks) @ coefficients``. No output may be an input."""
