"""A Dask worker's side of a fit: the rows that it holds, and the bounds that it keeps on them.

`WorkerRows` is an actor, so Dask frees it when the fit ends or its client dies. It answers only for
spans of rows that it has received in full, so a restarted worker's loss cannot pass unnoticed.
"""

import asyncio
import dataclasses
import functools
import math
import pickle
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import psutil
from distributed import Worker, get_worker

import gpuclust
from gpuclust.backends import select_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import Attempts, card_share, guarded
from gpuclust.backends.records import SumGrid
from gpuclust.host import memory, workspace
from gpuclust.host.types import FloatType
from gpuclust.rows.base import on_host
from gpuclust.rows.budget import Budget, MemoryLimit, Needs, host_room
from gpuclust.rows.lazy import of_length
from gpuclust.rows.source import Data
from gpuclust.rows.streamed import StreamedRows, gather

Span = tuple[int, int]  #: a first row, and the row after the last

#: Dask pauses a worker at 80% of its memory limit, and counts the mapped pages of files against it.
WORKER_SHARE = 0.6
WATCH_SECONDS = 0.01  # in which a pass maps some tens of megabytes

_actors: "weakref.WeakValueDictionary[tuple[str, str], WorkerRows]" = weakref.WeakValueDictionary()


class FitSpec(NamedTuple):
    """What all workers are told about a fit."""

    token: str
    version: str  #: the client's
    n_features: int
    stored: np.dtype[np.number]
    weighted: bool
    needs: Needs
    device: str
    memory_limit: MemoryLimit


@dataclasses.dataclass
class _SpanRows:
    """One span, as it arrives and then in use."""

    missing_rows: int
    missing_weights: int
    arrays: list[np.ndarray] = dataclasses.field(default_factory=list)
    weights: np.ndarray | None = None
    rows: StreamedRows | None = None
    placed: tuple[Backend, float] | None = None  #: the back end, and the share of its memory

    @property
    def is_complete(self) -> bool:
        return not (self.missing_rows or self.missing_weights)


class WorkerRows:
    def __init__(self, spec: FitSpec, n_rows: int, neighbours: int) -> None:
        """For about `n_rows`, on a machine that runs `neighbours` workers in all."""
        worker, self._spec = get_worker(), spec
        if spec.version != gpuclust.__version__:
            raise RuntimeError(
                f"the worker at {worker.address} has gpuclust {gpuclust.__version__}, but the "
                f"client has {spec.version}; install the same version everywhere"
            )
        room = host_room(None) // neighbours
        if limit := worker.memory_manager.memory_limit:
            room = min(room, host_room(WORKER_SHARE * limit))
            watch = weakref.ref(self), WORKER_SHARE * limit
            threading.Thread(target=_stay_below, args=watch, daemon=True).start()
        self._budget = Budget.plan(spec.memory_limit, spec.needs, room)
        self._budget.workspace.threads = worker.state.nthreads
        self._spans: dict[Span, _SpanRows] = {}
        self._lock = threading.Lock()
        rows = np.broadcast_to(np.zeros((), spec.stored), (n_rows, spec.n_features))
        self._backend = select_backend(spec.device, rows, spec.needs.terms, streams=True)
        self._attempts = Attempts()
        _actors[spec.token, worker.address] = self

    def _span_rows(self, span: Span) -> _SpanRows:
        if span not in self._spans:
            spec, n_rows = self._spec, span[1] - span[0]
            part = self._spans[span] = _SpanRows(n_rows, n_rows * spec.weighted)
            part.weights = workspace.zeros(n_rows, np.float64) if spec.weighted else None
        return self._spans[span]

    def forget(self, spans: list[Span]) -> None:
        """Drop what is not among `spans`, or has arrived only in part."""
        with self._lock:
            self._spans = {
                span: part
                for span, part in self._spans.items()
                if span in spans and part.is_complete
            }

    def read(self, span: Span, files: Data) -> None:
        with self._lock, self._budget.workspace.active():
            part = self._span_rows(span)
            part.arrays, part.missing_rows = gather(files, *span, self._budget), 0

    def receive(self, span: Span, first_row: int, n_rows: int, block: np.ndarray) -> None:
        """Copy what `span` has of a partition's rows, or of its weights."""
        start, stop = max(span[0], first_row), min(span[1], first_row + n_rows)
        values = of_length(block, n_rows)[start - first_row : stop - first_row]
        with self._lock, self._budget.workspace.active():
            part, places = self._span_rows(span), slice(start - span[0], stop - span[0])
            if part.weights is not None and block.ndim == 1:
                part.weights[places] = values
                part.missing_weights -= len(values)
                return
            if not part.arrays:
                part.arrays = [workspace.zeros((span[1] - span[0], block.shape[1]), block.dtype)]
            part.arrays[0][places] = values
            part.missing_rows -= len(values)

    def answer(self, spans: list[Span], request: str, *arguments: object) -> dict[Span, Any]:
        """The result of a request, or its error, for each of `spans` that is here."""
        with self._lock, self._budget.workspace.active():
            return {
                span: self._outcome(span, part, request, *arguments)
                for span, part in self._spans.items()
                if span in spans and part.is_complete
            }

    def _outcome(self, span: Span, part: _SpanRows, request: str, *arguments: object) -> object:
        """No variable may keep an error, since the cycle would hold the rows after the fit."""
        try:
            if part.rows is None:
                context = span[0], self._spec.needs, self._budget
                part.rows = StreamedRows(part.arrays, part.weights, *context)
            if request == "ranges":
                return part.rows.ranges
            if request == "device":
                return self._backend.name if self._attempts.shares else "cpu"
            call: Callable[..., object] = self._call
            return self._attempts.run(functools.partial(call, part, request, *arguments))
        except Exception as error:
            return error

    def _call(
        self, part: _SpanRows, method: str, dtype: FloatType, grid: SumGrid, *arguments: object
    ) -> object:
        """Call a method of `Rows` on one span. Its arguments and its result are on the host."""
        rows = cast(StreamedRows, part.rows)
        with guarded(self._backend, self._spec.device, streams=True) as backend:
            if part.placed != (backend, card_share()):
                rows.place(backend, dtype, grid)
                part.placed = backend, card_share()
            if method != "take":
                arguments = tuple(
                    backend.to_device(a) if isinstance(a, np.ndarray) else a for a in arguments
                )
            return on_host(getattr(rows, method)(*arguments))


def _stay_below(actor: "weakref.ref[WorkerRows]", n_bytes: float) -> None:
    """While `actor` lives, drop mapped pages whenever the resident memory passes `n_bytes`."""
    while actor() is not None:
        if psutil.Process().memory_info().rss > n_bytes:
            memory.drop_mapped_pages()
        time.sleep(WATCH_SECONDS)


def load(token: str, method: str, *arguments: object) -> None:
    """A task that hands rows to this worker's actor."""
    if actor := _actors.get((token, get_worker().address)):
        getattr(actor, method)(*arguments)


async def serve(token: str, method: str, message: bytes, dask_worker: Worker) -> bytes:
    """Call this worker's actor, off the event loop so that its heartbeat goes on."""
    actor = _actors.get((token, dask_worker.address))

    def call() -> bytes:
        return pickle.dumps(actor and getattr(actor, method)(*pickle.loads(message)))

    return await asyncio.to_thread(call)


async def relay(
    token: str, route: list[tuple[Span, str]], fan_out: int, message: bytes, dask_worker: Worker
) -> bytes:
    """A step merged over `route`: spans in row order, each with its worker. The first is here.

    The rest are handed on in `fan_out` runs, so no link carries more than that many results.
    """
    (span, _), *rest = route
    actor, size = _actors[token, dask_worker.address], max(math.ceil(len(rest) / fan_out), 1)
    dtype, grid, step, merge, *arguments = pickle.loads(message)

    async def hand_on(run: list[tuple[Span, str]]) -> bytes:
        call = {"function": relay, "args": (token, run, fan_out, message), "kwargs": {}}
        pickled = {name: pickle.dumps(value) for name, value in call.items()}
        return (await dask_worker.rpc(run[0][1]).run(**pickled))["result"]

    def merged(own: object, others: list[bytes]) -> bytes:
        if isinstance(own, Exception):
            raise own
        return pickle.dumps(functools.reduce(merge, map(pickle.loads, others), own))

    answers, *others = await asyncio.gather(
        asyncio.to_thread(actor.answer, [span], "reduce", dtype, grid, step, merge, *arguments),
        *(hand_on(rest[at : at + size]) for at in range(0, len(rest), size)),
    )
    return await asyncio.to_thread(merged, answers[span], others)
