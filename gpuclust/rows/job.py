"""Running a fit on its data, by whichever route suits where that lies and how large it is."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends import cpu_backend, deliver, select_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import SHARES, card_share, guarded, moves_to_cpu
from gpuclust.backends.interchange import gpu_index
from gpuclust.backends.records import Array
from gpuclust.rows.base import Result, Rows
from gpuclust.rows.budget import SMALL_BYTES, Budget, Needs, footprint, free_memory
from gpuclust.rows.checkpoint import Checkpoint
from gpuclust.rows.inputs import as_weights, check_scale, is_dask, prepare
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.source import Data
from gpuclust.rows.streamed import Holding, StreamedRows, gather


class Place(NamedTuple):
    """The user's say in where a job runs."""

    device: str = "auto"
    memory_limit: Any = None

    def use_backend(self, data: Data, needs: Needs) -> contextlib.AbstractContextManager[Backend]:
        """As `backends.use_backend`, for a job that can stream its rows."""
        rows = data if gpu_index(data.matrix) is None else data.matrix
        backend = select_backend(self.device, rows, needs.terms, streams=True)
        return guarded(backend, self.device, streams=True)

    def holds_whole(self, backend: Backend, data: Data, needs: Needs) -> bool:
        """Whether the job can have its rows as one array, and allocate as it likes."""
        share = card_share()
        if data.matrix is None or share < SHARES[0]:
            return False
        if gpu_index(data.matrix) is not None and not backend.on_host:
            return True
        if self.memory_limit is not None:
            return False
        n_bytes = footprint(data.n_rows, data.nbytes, needs)
        if n_bytes < SMALL_BYTES:
            return True
        if not backend.on_host and n_bytes + data.nbytes > share * backend.free_memory():
            return False
        return n_bytes < free_memory()


@dataclasses.dataclass
class Job:
    """What a fit is given."""

    data: Data
    rows: Rows
    rng: np.random.Generator
    checkpoint: Checkpoint
    progress: Callable[[str, float, float], None]

    @property
    def device(self) -> str:
        """Where the rows are, for `device_`."""
        return str(getattr(self.rows, "devices", self.rows.backend.name))

    def deliver(self, array: Array) -> Array:
        """A host or back-end array as the user expects it: CuPy for GPU input, NumPy otherwise."""
        backend = cpu_backend() if isinstance(array, np.ndarray) else self.rows.backend
        return deliver(backend, array, self.data.matrix)


def with_rows(
    data: Data, sample_weight: Any, place: Place, needs: Needs, use: Callable[[Rows], Result]
) -> Result:
    """``use(rows)``, which is called again if a card runs short of memory."""
    result = _by_best_route(data, sample_weight, place, needs, use)
    data.check_unchanged()  # bounds and sums are void if a mapped file was written to meanwhile
    return result


def _by_best_route(
    data: Data, sample_weight: Any, place: Place, needs: Needs, use: Callable[[Rows], Result]
) -> Result:
    if data.lazy:
        from gpuclust.rows.cluster import ClusterRows, current_client

        if (client := current_client()) is not None:
            with contextlib.closing(
                ClusterRows(client, data, sample_weight, *place, needs)
            ) as rows:
                return use(rows)
        if is_dask(sample_weight):
            sample_weight = np.asarray(sample_weight)
    held: list[tuple[Holding, Budget]] = []  # files are read once, however many attempts it takes

    def on(backend: Backend) -> Result:
        if place.holds_whole(backend, data, needs):
            weights = as_weights(sample_weight, data.n_rows)
            points, magnitudes = prepare(backend, data.matrix, needs.metric)
            check_scale(magnitudes)
            points = dataclasses.replace(points, dtype=max(points.dtype, needs.least))
            return use(ArrayRows(backend, points, magnitudes, weights))
        if not held:
            budget = Budget.plan(place.memory_limit, needs)
            with budget.workspace.active():
                weights = as_weights(sample_weight, data.n_rows)
                arrays = gather(data, 0, data.n_rows, budget)
                held.append((Holding(arrays, weights, 0, needs, budget), budget))
        holding, budget = held[0]
        with budget.workspace.active():
            return use(StreamedRows(backend, card_share(), data, holding, needs))

    @moves_to_cpu
    def attempt() -> Result:
        with place.use_backend(data, needs) as backend:
            return on(backend)

    return attempt()
