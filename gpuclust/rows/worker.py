"""A Dask worker's side of a fit: the rows that it holds, and the bounds that it keeps on them.

A `Host` is an actor, so Dask frees it when the fit ends or its client dies. It answers only for
spans of rows that it has received in full, so a restarted worker's loss cannot pass unnoticed.
"""

import asyncio
import dataclasses
import functools
import math
import pickle
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker

import gpuclust
from gpuclust.backends import cpu_backend, select_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import Attempts, card_share, guarded
from gpuclust.host import workspace
from gpuclust.rows.budget import Budget, Needs, host_room
from gpuclust.rows.lazy import of_length
from gpuclust.rows.source import Data
from gpuclust.rows.streamed import Holding, Survey, gather, joined

Span = tuple[int, int]  #: a first row, and the row after the last

#: Dask pauses a worker at 80% of its memory limit, and counts mapped files against it.
WORKER_SHARE = 0.7

_hosts: "weakref.WeakValueDictionary[tuple[str, str], Host]" = weakref.WeakValueDictionary()


class Task(NamedTuple):
    """What all workers are told about a fit."""

    token: str
    version: str  #: the client's
    n_features: int
    stored: np.dtype[Any]
    weighted: bool
    needs: Needs
    device: str
    memory_limit: Any


@dataclasses.dataclass
class _Share:
    """One span, as it arrives and then in use."""

    missing_rows: int
    missing_weights: int
    arrays: list[np.ndarray] = dataclasses.field(default_factory=list)
    weights: np.ndarray | None = None
    holding: Holding | None = None
    placed: tuple[Backend, float] | None = None

    @property
    def is_complete(self) -> bool:
        return not (self.missing_rows or self.missing_weights)


class Host:
    def __init__(self, task: Task, n_rows: int, neighbours: int) -> None:
        """For about `n_rows`, on a machine that runs `neighbours` workers in all."""
        worker, self._task = get_worker(), task
        if task.version != gpuclust.__version__:
            raise RuntimeError(
                f"the worker at {worker.address} has gpuclust {gpuclust.__version__}, but the "
                f"client has {task.version}; install the same version everywhere"
            )
        self._limit = worker.memory_manager.memory_limit
        self._check_room(n_rows)
        self._budget = Budget.plan(task.memory_limit, task.needs, host_room(None) // neighbours)
        self._budget.workspace.threads = worker.state.nthreads
        self._shares: dict[Span, _Share] = {}
        self._recent: list[tuple[np.ndarray, Backend, Any]] = []
        self._lock = threading.Lock()
        rows = np.broadcast_to(np.zeros((), task.stored), (n_rows, task.n_features))
        self._backend = select_backend(task.device, rows, task.needs.terms, streams=True)
        self._attempts = Attempts()
        _hosts[task.token, worker.address] = self

    def _check_room(self, n_rows: int) -> None:
        n_bytes = n_rows * self._task.n_features * self._task.stored.itemsize
        if self._limit and n_bytes > WORKER_SHARE * self._limit:
            raise MemoryError(
                f"a worker is to hold {n_bytes / 1e9:,.1f} GB of rows, but Dask stops it at "
                f"{self._limit / 1e9:,.1f} GB, mapped files included; add workers, or start "
                "them with --memory-limit 0 and let gpuclust's memory_limit bound them"
            )

    def _share(self, span: Span) -> _Share:
        if span not in self._shares:
            task, n_rows = self._task, span[1] - span[0]
            self._check_room(n_rows + sum(stop - start for start, stop in self._shares))
            share = self._shares[span] = _Share(n_rows, n_rows * task.weighted)
            share.weights = workspace.zeros(n_rows, np.float64) if task.weighted else None
        return self._shares[span]

    def forget(self, spans: list[Span]) -> None:
        """Drop what is not among `spans`, or has arrived only in part."""
        with self._lock:
            self._shares = {
                span: share
                for span, share in self._shares.items()
                if span in spans and share.is_complete
            }

    def read(self, span: Span, files: Data) -> None:
        with self._lock, self._budget.workspace.active():
            share = self._share(span)
            share.arrays, share.missing_rows = gather(files, *span, self._budget), 0

    def receive(self, span: Span, first_row: int, n_rows: int, block: np.ndarray) -> None:
        """Copy what `span` has of a partition's rows, or of its weights."""
        start, stop = max(span[0], first_row), min(span[1], first_row + n_rows)
        values = of_length(block, n_rows)[start - first_row : stop - first_row]
        with self._lock, self._budget.workspace.active():
            share, places = self._share(span), slice(start - span[0], stop - span[0])
            if share.weights is not None and block.ndim == 1:
                share.weights[places] = values
                share.missing_weights -= len(values)
                return
            if not share.arrays:
                share.arrays = [workspace.zeros((span[1] - span[0], block.shape[1]), block.dtype)]
            share.arrays[0][places] = values
            share.missing_rows -= len(values)

    def answer(self, spans: list[Span], request: str, *arguments: Any) -> dict[Span, Any]:
        """The result of a request, or its error, for each of `spans` that is here."""
        with self._lock, self._budget.workspace.active():
            return {
                span: self._outcome(span, share, request, *arguments)
                for span, share in self._shares.items()
                if span in spans and share.is_complete
            }

    def _outcome(self, span: Span, share: _Share, request: str, *arguments: Any) -> Any:
        """No variable may keep an error, since the cycle would hold the rows after the fit."""
        try:
            if share.holding is None:
                context = span[0], self._task.needs, self._budget
                share.holding = Holding(share.arrays, share.weights, *context)
            return getattr(self, request)(span, share, *arguments)
        except Exception as error:
            return error

    def survey(self, span: Span, share: Any) -> Survey:
        return share.holding.survey

    def device(self, span: Span, share: Any) -> str:
        return self._backend.name if self._attempts.shares else "cpu"

    def take(self, span: Span, share: Any, dtype: np.dtype[Any], indices: np.ndarray) -> np.ndarray:
        own = indices[(span[0] <= indices) & (indices < span[1])]
        return self._placed(share, dtype, lambda backend: share.holding.take(own))

    def reduce(
        self, span: Span, share: Any, dtype: np.dtype[Any], step: Any, merge: Any, *arguments: Any
    ) -> Any:
        def run(backend: Backend) -> Any:
            results = share.holding.results(step, *self._on_device(backend, arguments))
            return _on_host(functools.reduce(merge, results))

        return self._placed(share, dtype, run)

    def collect(
        self, span: Span, share: Any, dtype: np.dtype[Any], step: Any, *arguments: Any
    ) -> np.ndarray:
        def run(backend: Backend) -> np.ndarray:
            results = share.holding.results(step, *self._on_device(backend, arguments))
            return joined(map(backend.to_host, results), span[1] - span[0])

        return self._placed(share, dtype, run)

    def _placed(self, share: Any, dtype: np.dtype[Any], run: Callable[[Backend], Any]) -> Any:
        def attempt() -> Any:
            with guarded(self._backend, self._task.device, streams=True) as backend:
                if share.placed != (backend, card_share()):
                    share.holding.place(backend, dtype, card_share())
                    share.placed = backend, card_share()
                return run(backend)

        return self._attempts.run(attempt)

    def _on_device(self, backend: Backend, arguments: tuple[Any, ...]) -> list[Any]:
        """An array that the last step had too stays the same object, so its work is not redone."""
        earlier, self._recent, placed = self._recent, [], list(arguments)
        for at, value in enumerate(arguments):
            if isinstance(value, np.ndarray):
                same = (old for host, on, old in earlier if on is backend and _equal(host, value))
                if (found := next(same, None)) is None:
                    found = backend.to_device(value)
                self._recent.append((value, backend, found))
                placed[at] = found
        return placed


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()


def _on_host(value: Any) -> Any:
    if isinstance(value, tuple | list):
        items = map(_on_host, value)
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return cpu_backend().to_device(value) if hasattr(value, "__dlpack_device__") else value


def load(token: str, method: str, *arguments: Any) -> None:
    """A task that hands rows to this worker's host."""
    if host := _hosts.get((token, get_worker().address)):
        getattr(host, method)(*arguments)


async def serve(token: str, method: str, message: bytes, dask_worker: Any) -> bytes:
    """Call this worker's host, off the event loop so that its heartbeat goes on."""
    host = _hosts.get((token, dask_worker.address))

    def call() -> bytes:
        return pickle.dumps(host and getattr(host, method)(*pickle.loads(message)))

    return await asyncio.to_thread(call)


async def relay(
    token: str, route: list[tuple[Span, str]], fan_out: int, message: bytes, dask_worker: Any
) -> bytes:
    """A step merged over `route`: spans in row order, each with its worker. The first is here.

    The rest are handed on in `fan_out` runs, so no link carries more than that many results.
    """
    (span, _), *rest = route
    host, size = _hosts[token, dask_worker.address], max(math.ceil(len(rest) / fan_out), 1)
    dtype, step, merge, *arguments = pickle.loads(message)

    async def hand_on(run: list[tuple[Span, str]]) -> bytes:
        call = {"function": relay, "args": (token, run, fan_out, message), "kwargs": {}}
        pickled = {name: pickle.dumps(value) for name, value in call.items()}
        return (await dask_worker.rpc(run[0][1]).run(**pickled))["result"]

    def merged(own: Any, others: list[bytes]) -> bytes:
        if isinstance(own, Exception):
            raise own
        return pickle.dumps(functools.reduce(merge, map(pickle.loads, others), own))

    answers, *others = await asyncio.gather(
        asyncio.to_thread(host.answer, [span], "reduce", dtype, step, merge, *arguments),
        *(hand_on(rest[at : at + size]) for at in range(0, len(rest), size)),
    )
    return await asyncio.to_thread(merged, answers[span], others)
