"""Rows that one back end holds whole."""

import functools
import itertools
from collections.abc import Callable, Sequence

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Array, Magnitudes, Points, SumGrid
from gpuclust.host.types import Float64s, Floats, Indices
from gpuclust.rows.base import Result, Shard


class ArrayRows:
    """`Points` and their weights as `Rows`: one shard, or several if there are `cuts`."""

    def __init__(
        self,
        backend: Backend,
        points: Points,
        magnitudes: Magnitudes | None = None,
        weights: Float64s | None = None,
        cuts: Sequence[int] = (),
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
        self.shards = [
            Shard(backend, points[a:b], None if self.weights is None else self.weights[a:b], a)
            for a, b in itertools.pairwise(sorted({0, *cuts, self.n_rows}))
        ]

    def take(self, indices: Indices) -> Floats:
        return self.backend.read(self.points[self.backend.to_device(indices)])

    def reduce(
        self,
        step: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *arguments: object,
    ) -> Result:
        return functools.reduce(merge, [step(shard, *arguments) for shard in self.shards])

    def collect(self, step: Callable[..., Array], *arguments: object) -> Array:
        parts = [step(shard, *arguments) for shard in self.shards]
        return parts[0] if len(parts) == 1 else self.backend.xp.concatenate(parts)
