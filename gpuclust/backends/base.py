"""The seam: everything that an algorithm may ask of a back end.

Each primitive returns the same bits on every back end. It has one name here, in ``cpu/``, in
``cuda/``, in ``cuda_kernels/`` and in ``tests/backends/``. Array arguments live on the back end
and, but for `Points.data`, are C-contiguous. Labels are int32 and weights float64.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from typing import Any, Literal, Protocol

import numpy as np

from gpuclust.backends.neighbors import Merge, SearchIndex
from gpuclust.backends.records import Array, Graph, Magnitudes, Metric, NearestTwo, Points, SumGrid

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


class Backend(Protocol):
    name: str  #: "cpu" or "cuda:N"
    xp: Any  #: the array module; see `EXACT_FUNCTIONS`
    on_host: bool  #: whether `to_device` uses a host array where it lies
    failed: bool  #: whether CUDA or a self-check has failed on it, so that ``"auto"`` shuns it

    def active(self) -> AbstractContextManager[Any]:
        """A context in which `xp` allocates on this back end's device."""

    def describe(self) -> str:
        """The hardware, for people."""

    def terms_per_second(self, itemsize: int) -> float:
        """The estimated speed in a working precision; see `backends.auto`."""

    def self_checks(self) -> Iterator[tuple[str, bool]]:
        """Run a card's self-checks afresh, and yield each one's name and whether it passed."""

    def free_memory(self) -> int:
        """Bytes that can still be allocated."""

    def to_device(self, array: Any) -> Array:
        """A host or GPU array as this back end's own, without a copy if it is already there."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def family(self, name: str) -> object:
        """The fused kernels of one family of methods. `backends.families` has their protocols."""

    # Reading rows, and distances.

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

    # Exact sums.

    def exact_sums(
        self, points: Points, weights: Array | None, labels: Array, n_segments: int, grid: SumGrid
    ) -> Array:
        """Each segment's weighted sum of rows, and its weight, as int64 of `grid.shape`.

        Rows labelled -1 are left out. Tables on one grid merge by addition.
        """

    def exact_total(self, values: Array, weights: Array | None) -> Fraction:
        """The weighted sum of a finite vector, without rounding."""

    # Neighbours and graphs.

    def search_index(self, points: Points, metric: Metric) -> SearchIndex: ...

    def symmetrized(self, graph: Graph, how: Merge) -> Graph:
        """A square graph merged with its transpose. An edge of weight zero stays an edge."""

    def component_roots(self, graph: Graph) -> Array:
        """The lowest row that each row is linked to, by edges in either direction: int32."""

    # Distances along edges.

    def paired_distances(
        self, points: Points, first: Array, second: Array, metric: Metric
    ) -> Array:
        """The distance from row ``first[i]`` to row ``second[i]``, for int64 row numbers."""

    # Block algebra for the eigensolver; see `blocks`.

    def block_memory(self, n_rows: int, width: int) -> Array:
        """Room for a block, which starts on a cache line."""

    def sparse_product(
        self,
        matrix: Graph,
        block: Array,
        out: Array,
        base: Array | None = None,
        factors: Array | None = None,
    ) -> None:
        """``out = base · factors + matrix @ block``, with a factor for each column (default 1).

        Entries count in stored order, whether or not columns rise. `out` may be `base`.
        """

    def block_gram(self, lefts: Sequence[Array], right: Array) -> Array:
        """``hstack(lefts).T @ right``, over runs of `blocks.gram_run` rows, added in order."""

    def block_update(
        self, blocks: Sequence[Array], coefficients: Array, outs: Sequence[Array]
    ) -> None:
        """``hstack(outs) = hstack(blocks) @ coefficients``. No output may be an input."""

    # Data that the back end cannot hold whole.

    def stream(self, chunks: Iterable[np.ndarray]) -> Iterator[Array]:
        """Each host array on the back end, valid until the next is asked for.

        The next chunk is read and copied while the caller works on this one.
        """

    def ran_short(self, error: Exception) -> bool:
        """Whether `error` says that the device's memory is full. If so, its caches are emptied."""
