"""Opening the rows of a fit: whole on one back end, streamed in shards, or on a Dask cluster."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from gpuclust.backends import cpu_backend, deliver, select_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import SHARES, across_attempts, card_share, guarded
from gpuclust.backends.interchange import gpu_index
from gpuclust.host.memory import free_memory
from gpuclust.host.types import Numbers
from gpuclust.rows.base import Rows
from gpuclust.rows.budget import MODEL_COPIES, SMALL_BYTES, Budget, MemoryLimit, Needs, footprint
from gpuclust.rows.checkpoint import Checkpoint
from gpuclust.rows.features import widened
from gpuclust.rows.inputs import Weights, as_weights, check_scale, current_client, is_dask
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.source import Data
from gpuclust.rows.sparse import SparseData, prepare_rows
from gpuclust.rows.streamed import StreamedRows, gather

if TYPE_CHECKING:
    from gpuclust.rows.lazy import LazyData


class Place(NamedTuple):
    """The user's say in where a job runs."""

    device: str = "auto"
    memory_limit: MemoryLimit = None

    def use_backend(self, data: Data, needs: Needs) -> contextlib.AbstractContextManager[Backend]:
        """As `backends.use_backend`, for a job that can stream dense rows."""
        rows = data if gpu_index(data.matrix) is None else data.matrix
        streams, models = not isinstance(data, SparseData), MODEL_COPIES * needs.model_bytes
        backend = select_backend(
            self.device, rows, needs.terms, 0 if streams else models, streams, needs.least
        )
        return guarded(backend, self.device, streams)

    def holds_whole(self, backend: Backend, data: Data, needs: Needs) -> bool:
        """Whether the job can have its rows as one array, and allocate as it likes."""
        if isinstance(data, SparseData):
            return True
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

    @property
    def device(self) -> str:
        """Where the rows are, for `device_`."""
        return str(getattr(self.rows, "devices", self.rows.backend.name))

    def deliver(self, array: Numbers) -> np.ndarray:
        """A host or back-end array as the user expects it: CuPy for GPU input, NumPy otherwise."""
        backend = cpu_backend() if isinstance(array, np.ndarray) else self.rows.backend
        return deliver(backend, array, self.data.matrix)


@contextlib.contextmanager
def open_rows(data: Data, sample_weight: Weights, place: Place, needs: Needs) -> Iterator[Rows]:
    """Yield the rows of `data`, with their back end current. The caller must be `moves_to_cpu`."""
    if data.lazy and (client := current_client()):
        from gpuclust.rows.cluster import ClusterRows

        spread = ClusterRows(client, cast("LazyData", data), sample_weight, *place, needs)
        with contextlib.closing(spread):
            yield spread
    else:
        weights = (
            np.asarray(sample_weight) if data.lazy and is_dask(sample_weight) else sample_weight
        )
        with place.use_backend(data, needs) as backend:
            if place.holds_whole(backend, data, needs):
                yield _whole(backend, data, weights, needs)
            else:
                rows = across_attempts("rows", lambda: _streamed(data, weights, place, needs))
                with rows.budget.workspace.active():
                    rows.place(backend, *rows.ranges.arithmetic(data, needs))
                    yield rows
    data.check_unchanged()  # bounds and sums are void if a mapped file was written to meanwhile


def _whole(backend: Backend, data: Data, sample_weight: Weights, needs: Needs) -> ArrayRows:
    weights = as_weights(sample_weight, data.n_rows)
    points, magnitudes = prepare_rows(backend, data.matrix, needs.metric)
    check_scale(magnitudes)
    return ArrayRows(
        backend, widened(backend, points, max(points.dtype, needs.least)), magnitudes, weights
    )


def _streamed(data: Data, sample_weight: Weights, place: Place, needs: Needs) -> StreamedRows:
    budget = Budget.plan(place.memory_limit, needs)
    with budget.workspace.active():
        weights = as_weights(sample_weight, data.n_rows)
        return StreamedRows(gather(data, 0, data.n_rows, budget), weights, 0, needs, budget)
