"""The seam: everything that an algorithm may ask of a back end.

Each primitive returns the same bits on every back end. It has one name here, in ``cpu/``, in
``cuda/``, in ``cuda_kernels/`` and in ``tests/backends/``. Array arguments live on the back end
and, but for `Points.data`, are C-contiguous. Labels are int32 and weights float64.
"""

from contextlib import AbstractContextManager
from fractions import Fraction
from typing import Any, Literal, Protocol

import numpy as np

from gpuclust.backends.records import Array, Magnitudes, Metric, NearestTwo, Points, SumGrid
from gpuclust.backends.seam_extra import ExtraSeam
from gpuclust.backends.seam_graphs import GraphsSeam
from gpuclust.backends.seam_hierarchy import HierarchySeam
from gpuclust.backends.seam_mixture import MixtureSeam
from gpuclust.backends.seam_scale import ScaleSeam
from gpuclust.backends.seam_spectral import SpectralSeam

#: The functions of `Backend.xp` whose results are exact, and so equal, everywhere. Indexing and
#: operators are too. Arithmetic, comparisons and sorts are exact on integers and float64 only,
#: since CuPy flushes float32 subnormals (widen with `Backend.read`). Sums are exact on integers
#: only, and `argsort` needs ``kind="stable"``.
EXACT_FUNCTIONS = frozenset(
    """
    abs all any arange argmax argmin argsort array_equal ascontiguousarray bincount broadcast_to
    clip concatenate count_nonzero cumsum diff empty empty_like flatnonzero floor full isfinite
    isinf isnan lexsort max maximum min minimum nonzero ones repeat rint searchsorted sort sqrt
    stack sum take take_along_axis tile unique where zeros zeros_like
    """.split()  # noqa: SIM905
)


class Assigner(Protocol):
    """Keeps each row at its nearest centre as the centres move. Its bounds are private."""

    @property
    def labels(self) -> Array:
        """Each row's nearest centre by the defining distance; ties go to the lower index."""

    @property
    def sums(self) -> Array:
        """`Backend.exact_sums` of the rows under `labels`."""

    def assign(self, centres: Array) -> None:
        """Bring `labels` and `sums` up to date, in place."""


class Backend(GraphsSeam, SpectralSeam, HierarchySeam, MixtureSeam, ExtraSeam, ScaleSeam, Protocol):
    name: str  #: "cpu" or "cuda:N"
    xp: Any  #: the array module; see `EXACT_FUNCTIONS`

    def active(self) -> AbstractContextManager[Any]:
        """A context in which `xp` allocates on this back end's device."""

    def describe(self) -> str:
        """The hardware, for people."""

    def free_memory(self) -> int:
        """Bytes that can still be allocated."""

    def to_device(self, array: Any) -> Array:
        """A host or GPU array as this back end's own, without a copy if it is already there."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def read(self, points: Points) -> Array:
        """The rows as kernels see them, in a new C-contiguous array of `points.dtype`."""

    def magnitudes(self, points: Points) -> Magnitudes: ...

    def row_norms(self, data: Array, centred: bool) -> Array:
        """The `Points.norms` that make unit rows. The scale is 0 where a row has no direction."""

    def elementary(self, function: Literal["exp", "log"], values: Array) -> Array:
        """Our own exp, or log of positive normal numbers, of a float32 or float64 array."""

    def distances(self, rows: Points, columns: Points, metric: Metric) -> Array:
        """All distances between two sets of one precision: (len(rows), len(columns))."""

    def own_distances(self, points: Points, centres: Array, labels: Array) -> Array:
        """Each row's squared distance to ``centres[label]``."""

    def nearest_two(self, points: Points, centres: Array) -> NearestTwo:
        """Each row's two nearest centres, by the defining kernel alone."""

    def nearest(self, points: Points, centres: Array) -> Array:
        """The labels of `nearest_two`, by the fastest route."""

    def assigner(
        self, points: Points, weights: Array | None, n_clusters: int, grid: SumGrid
    ) -> Assigner: ...

    def exact_sums(
        self, points: Points, weights: Array | None, labels: Array, n_segments: int, grid: SumGrid
    ) -> Array:
        """Each segment's weighted sum of rows, and its weight, as int64 of `grid.shape`.

        Rows labelled -1 are left out. Tables on one grid merge by addition.
        """

    def exact_means(
        self, sums: Array, grid: SumGrid, previous: Array, unit: bool
    ) -> tuple[Array, np.ndarray]:
        """Means from `exact_sums`, in the dtype of `previous`, at unit length if `unit`.

        Also returns, on the host, each mean's squared distance from `previous` in float64. A
        segment without weight keeps its previous value and reports -1.
        """

    def exact_total(self, values: Array, weights: Array | None) -> Fraction:
        """The weighted sum of a finite vector, without rounding."""

    def capped_sums(
        self, table: Array, caps: Array, scales: Array, labels: Array | None, n_segments: int
    ) -> Array:
        """For each row t of `table` and segment, ``Σ floor(min(t[i], caps[i]) · scales[i])``.

        The product is in float64, not negative, and saturates at `totals.TERM_LIMIT`. Returns
        int64 of shape (len(table), n_segments). Without labels there is one segment.
        """
