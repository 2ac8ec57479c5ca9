"""Applying a fitted model to each row, a batch at a time where the rows are many."""

import dataclasses
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, cast

import numpy as np

from gpuclust.backends import cpu_backend, deliver
from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import card_share, moves_to_cpu
from gpuclust.backends.records import Metric
from gpuclust.host import workspace
from gpuclust.host.types import Float64s
from gpuclust.rows.budget import ROW_BYTES, Budget, Needs
from gpuclust.rows.inputs import Weights, as_weights, prepare, require_memory
from gpuclust.rows.job import Place
from gpuclust.rows.source import Data
from gpuclust.rows.sparse import prepare_rows
from gpuclust.rows.streamed import CHUNKS_IN_FLIGHT, LARGEST_CHUNK, joined

if TYPE_CHECKING:
    from gpuclust.rows.lazy import LazyData

#: Of a back end and `Prepared` rows, which are sparse only if its estimator keeps them so.
RowFunction = Callable[..., np.ndarray]


@dataclasses.dataclass(frozen=True)
class Inference:
    """A function of each row alone. It travels to Dask workers, so it holds no rows."""

    function: RowFunction
    place: Place
    terms_per_row: float
    metric: Metric
    width: int = 0  #: the columns of the result; 0 for a vector

    @moves_to_cpu
    def each_row(self, data: Data, name: str = "X", first_row: int = 0) -> np.ndarray:
        """Errors call the rows of `data` those of `name` from `first_row` on."""
        if data.lazy:
            return cast("LazyData", data).map_rows(
                self.each_row, self.width, self._result_dtype(data)
            )
        needs = self._needs(data)
        with self.place.use_backend(data, needs) as backend:
            if self.place.holds_whole(backend, data, needs):
                prepared = prepare_rows(backend, data.matrix, self.metric, name, first_row)
                return deliver(backend, self.function(backend, prepared), data.matrix)
            if data.matrix is not None and not data.mapped and self.place.memory_limit is None:
                what = f"a table of {data.n_rows:,} x {self.width:,} values"
                advice = "compute it a block of rows at a time, or set memory_limit to spill it"
                require_memory(cpu_backend(), 4 * data.n_rows * self.width, what, advice)
            budget = Budget.plan(self.place.memory_limit, needs)
            with budget.workspace.active():
                batches = self._batches(backend, data, budget, name, first_row)
                result = joined(map(backend.to_host, batches), data.n_rows)
            return deliver(cpu_backend(), result, data.matrix)

    def total(self, data: Data, sample_weight: Weights) -> Fraction:
        """The exact weighted sum over rows."""
        if data.lazy:
            return cast("LazyData", data).sum_rows(self._total, sample_weight)
        space = workspace.current()
        if self.place.memory_limit is not None or data.matrix is None or data.mapped:
            space = Budget.plan(self.place.memory_limit, self._needs(data)).workspace
        with space.active():
            return self._total(data, as_weights(sample_weight, data.n_rows))

    def _total(self, data: Data, weights: Float64s | None, first_row: int = 0) -> Fraction:
        values = cpu_backend().to_device(self.each_row(data, "X", first_row))
        return cpu_backend().exact_total(np.ascontiguousarray(values), weights)

    def _needs(self, data: Data) -> Needs:
        terms = self.terms_per_row * data.size / data.n_features
        return Needs(self.metric, terms, row_bytes=16 * self.width)

    def _batches(
        self, backend: Backend, data: Data, budget: Budget, name: str, first_row: int
    ) -> Iterator[np.ndarray]:
        row_bytes = data.n_features * data.dtype.itemsize
        n_bytes = min(budget.batch_bytes, budget.shard_rows * row_bytes)
        if not backend.on_host:
            room = int(min(LARGEST_CHUNK, card_share() * backend.free_memory() / CHUNKS_IN_FLIGHT))
            n_bytes = min(n_bytes, room // (row_bytes + ROW_BYTES + 16 * self.width) * row_bytes)
            budget.workspace.bound_extra = room
        for batch in backend.stream(data.batches(0, data.n_rows, n_bytes)):
            yield self.function(backend, prepare(backend, batch, self.metric, name, first_row))
            first_row += len(batch)

    def _result_dtype(self, data: Data) -> np.dtype[np.number]:
        row = np.zeros((1, data.n_features), data.dtype)
        row[0, 0] = 1  # has a direction under every metric
        return self.function(cpu_backend(), prepare(cpu_backend(), row, self.metric)).dtype
