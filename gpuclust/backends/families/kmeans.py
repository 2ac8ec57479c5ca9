"""The kernels of k-means: Lloyd's two steps, and the pricing of candidate centres."""

from typing import Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host.types import Float64s, Floats, Int64s, Labels


class Assigner(Protocol):
    """Keeps each row at its nearest centre as the centres move. Its bounds are private."""

    @property
    def labels(self) -> Labels:
        """Each row's nearest centre by the defining distance; ties go to the lower index."""

    @property
    def sums(self) -> Int64s:
        """`Backend.exact_sums` of the rows under `labels`."""

    def assign(self, centres: Floats) -> None:
        """Bring `labels` and `sums` up to date, in place. Only the first call waits for a card."""


class KMeansKernels(Protocol):
    def assigner(
        self, points: Points, weights: Float64s | None, n_clusters: int, grid: SumGrid
    ) -> Assigner: ...

    def exact_means(
        self, sums: Int64s, grid: SumGrid, previous: Floats, unit: bool
    ) -> tuple[Floats, Float64s]:
        """Means from `exact_sums`, in the dtype of `previous`, at unit length if `unit`.

        Also returns, on the host, each mean's squared distance from `previous` in float64. A
        segment without weight keeps its previous value and reports -1.
        """

    def capped_sums(
        self, table: Floats, caps: Floats, scales: Float64s, labels: Labels | None, n_segments: int
    ) -> Int64s:
        """For each row t of `table` and segment, ``Σ floor(min(t[i], caps[i]) · scales[i])``.

        The product is in float64, not negative, and saturates at `totals.TERM_LIMIT`. Returns
        int64 of shape (len(table), n_segments). Without labels there is one segment.
        """


def kmeans_kernels(backend: Backend) -> KMeansKernels:
    return cast(KMeansKernels, backend.family("kmeans"))
