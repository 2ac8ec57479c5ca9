"""Rows that one back end holds whole."""

from collections.abc import Callable

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Magnitudes, Points, SumGrid
from gpuclust.host.types import Float64s, Floats, Indices, Numbers
from gpuclust.rows.base import Result, Shard


class ArrayRows:
    """`Points` and their weights as `Rows`, in one shard."""

    def __init__(
        self,
        backend: Backend,
        points: Points,
        magnitudes: Magnitudes | None = None,
        weights: Float64s | None = None,
    ) -> None:
        self.backend, self.points, self.dtype = backend, points, points.dtype
        self.n_rows, self.n_features = len(points), points.n_features
        self.runs_ahead = not backend.on_host
        self.magnitudes = magnitudes or backend.magnitudes(points)
        self.weights, heaviness = None, None
        if weights is not None:
            self.weights = backend.to_device(weights)
            heaviness = backend.magnitudes(Points.of(self.weights[:, None]))
        self.grid = SumGrid.for_rows(self.n_rows, self.magnitudes, self.dtype, heaviness)
        self._shard = Shard(backend, points, self.weights, 0)

    def take(self, indices: Indices) -> Floats:
        return self.backend.read(self.points[self.backend.to_device(indices)])

    def reduce(
        self,
        step: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *arguments: object,
    ) -> Result:
        return step(self._shard, *arguments)

    def collect(self, step: Callable[..., Numbers], *arguments: object) -> Numbers:
        return step(self._shard, *arguments)
