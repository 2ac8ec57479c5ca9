"""Rows on the workers of a Dask cluster. Each worker holds one span, and keeps its bounds.

A step is one broadcast, not a task graph. If no worker answers for a span, that span is computed
again from its partitions and shared among the workers that are left, and the step is repeated.
Many workers merge in a tree instead, so that the scheduler carries one result; should anything go
wrong in the tree, the broadcast finds out what.
"""

import collections
import contextlib
import functools
import itertools
import pickle
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from distributed import Client, Future, get_worker, wait, worker_client

import gpuclust
from gpuclust.backends import cpu_backend
from gpuclust.rows import worker
from gpuclust.rows.base import BLOCK_ROWS, Result
from gpuclust.rows.budget import MemoryLimit, Needs
from gpuclust.rows.inputs import Weights, check_heaviest
from gpuclust.rows.lazy import LazyData
from gpuclust.rows.streamed import Ranges
from gpuclust.rows.worker import Span

WORKER_SECONDS = 120  # to wait for a worker, when the cluster has none
MOST_LOSSES = 5  # within one step: beyond that, the step itself is what kills the workers
POLL_SECONDS = 0.5
FAN_OUT = 4  # with more spans than this, workers merge their results in a tree


def _thread_lent() -> contextlib.AbstractContextManager[Any]:
    """A fit that is itself a task must let its worker run others while it waits for them."""
    try:
        get_worker()
    except ValueError:
        return contextlib.nullcontext()
    return worker_client()


class ClusterRows:
    """Arguments and results are on the host. Call `close` to free the workers."""

    runs_ahead = False

    def __init__(
        self,
        client: Client,
        data: LazyData,
        weights: Weights,
        device: str,
        memory_limit: MemoryLimit,
        needs: Needs,
    ) -> None:
        self.backend, self.n_rows, self.n_features = cpu_backend(), data.n_rows, data.n_features
        self._client, self._data = client, data
        self._weights = None if weights is None else data.weight_blocks(weights)
        self._spec = worker.FitSpec(
            uuid.uuid4().hex,
            gpuclust.__version__,
            data.n_features,
            data.dtype,
            weights is not None,
            needs,
            device,
            memory_limit,
        )
        self._actors: dict[str, Future] = {}  # by address: the futures that keep the actors alive
        self._spans = [(0, self.n_rows)]
        self._homes: dict[Span, str] = {}  # who last answered for each span
        try:
            self._load(self._spans, busy=set())
            ranges = functools.reduce(Ranges.merge, self._ask("ranges"))
            check_heaviest(ranges.weights.largest if ranges.weights else 1)
            self.magnitudes = ranges.values
            self.dtype, self.grid = ranges.arithmetic(data, needs)
        except BaseException:
            self.close()
            raise

    @property
    def devices(self) -> str:
        """Such as "dask: 8 x cuda:0"."""
        counts = collections.Counter(self._ask("device"))
        return "dask: " + ", ".join(f"{count} x {name}" for name, count in sorted(counts.items()))

    def take(self, indices: np.ndarray) -> np.ndarray:
        parts = self._ask("take", self.dtype, self.grid, indices)
        out = np.empty((len(indices), self.n_features), self.dtype)
        for (start, stop), part in zip(self._spans, parts, strict=True):
            out[(start <= indices) & (indices < stop)] = part
        return out

    def reduce(
        self,
        step: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *arguments: object,
    ) -> Result:
        request = self.dtype, self.grid, step, merge, *arguments
        if len(self._spans) > FAN_OUT and (reply := self._through_tree(request)) is not None:
            return pickle.loads(reply)
        return functools.reduce(merge, self._ask("reduce", *request))

    def _through_tree(self, request: tuple[object, ...]) -> bytes | None:
        if not set(self._homes.values()) <= self._client.nthreads().keys():
            return None
        route = [(span, self._homes[span]) for span in self._spans]
        message = self._spec.token, route, FAN_OUT, pickle.dumps(request)
        replies = self._client.run(worker.relay, *message, workers=[route[0][1]], on_error="ignore")
        return replies.get(route[0][1])

    def collect(self, step: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        return np.concatenate(self._ask("collect", self.dtype, self.grid, step, *arguments))

    def close(self) -> None:
        while self._actors:
            self._actors.popitem()[1].release()

    def _broadcast(self, method: str, *arguments: object) -> dict[str, Any]:
        """What each worker's actor returns. Workers that die meanwhile are left out."""
        message = self._spec.token, method, pickle.dumps(arguments)
        found = {}
        for address, reply in self._client.run(worker.serve, *message, on_error="return").items():
            if isinstance(reply, bytes):
                found[address] = pickle.loads(reply)
            elif address in self._actors and not isinstance(reply, OSError):
                raise reply
        return found

    def _ask(self, *request: object) -> list[Any]:
        """Each span's answer, in row order."""
        for _ in range(MOST_LOSSES):
            replies = self._broadcast("answer", self._spans, *request)
            answers = {
                span: each for reply in replies.values() for span, each in (reply or {}).items()
            }
            if lost := [span for span in self._spans if span not in answers]:
                self._load(lost, busy={address for address, reply in replies.items() if reply})
                continue
            self._homes = {span: home for home, reply in replies.items() for span in reply or ()}
            for span in self._spans:
                if isinstance(answers[span], Exception):
                    raise answers[span]
            return [answers[span] for span in self._spans]
        raise RuntimeError(
            f"workers were lost {MOST_LOSSES} times in one step; their logs may say why, and if "
            "they run out of memory, set memory_limit"
        )

    def _load(self, spans: list[Span], busy: set[str]) -> None:
        """Share `spans` among the idle workers, or else among all. Gives up if one dies."""
        client, kept = self._client, [span for span in self._spans if span not in spans]
        if not (live := sorted(client.nthreads())):
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
            live = sorted(client.nthreads())
        idle = [address for address in live if address not in busy]
        shares = share_out(spans, idle if len(idle) >= len(spans) else live)
        self._spans = sorted(kept + [span for span, _ in shares])
        if self._actors:
            self._broadcast("forget", kept)
        for address in self._actors.keys() - busy:
            self._actors.pop(address).release()
        machines = collections.Counter(urlsplit(address).hostname for address in live)
        for (start, stop), address in shares:
            if address not in self._actors:
                needs = self._spec.needs
                needs = needs._replace(terms=needs.terms * (stop - start) / self.n_rows)
                arguments = stop - start, machines[urlsplit(address).hostname]
                self._actors[address] = client.submit(
                    functools.partial(worker.WorkerRows, self._spec._replace(needs=needs)),
                    *arguments,
                    key=f"gpuclust-rows-{uuid.uuid4().hex}",
                    actor=True,
                    workers=[address],
                )
        needed = {address for _, address in shares}
        with _thread_lent():
            if self._finish([self._actors[address] for address in needed], needed):
                tasks = self._deliveries(shares)
                try:
                    self._finish(tasks, needed)
                finally:  # an error's traceback would keep them, and so their partitions
                    for task in tasks:
                        task.release()

    def _deliveries(self, shares: list[tuple[Span, str]]) -> list[Future]:
        """Tasks that bring each span to its worker. A partition is dropped once it is copied."""
        data, token, tasks = self._data, self._spec.token, []

        def send(address: str, method: str, *arguments: object) -> None:
            load = functools.partial(worker.load, token, method, *arguments[:-1])
            key = f"gpuclust-load-{uuid.uuid4().hex}"
            # Before more partitions are computed, so that they do not pile up.
            options = {"key": key, "workers": [address], "priority": 1}
            tasks.append(self._client.submit(load, arguments[-1], **options))

        sources = [] if self._weights is None else [self._weights]
        if data.files is None:
            sources.append(data.matrices())
        else:
            for span, address in shares:
                send(address, "read", span, data.files)
        routes = [
            (i, span, address) for span, address in shares for i, _, _ in data.overlaps(*span)
        ]
        indices = sorted({index for index, _, _ in routes})
        for blocks in sources:
            futures = dict(
                zip(indices, self._client.compute([blocks[i] for i in indices]), strict=True)
            )
            for i, span, address in routes:
                send(address, "receive", span, data.edges[i], data.parts[i].n_rows, futures[i])
        return tasks

    def _finish(self, futures: list[Future], needed: set[str]) -> bool:
        """Wait for `futures` and raise their first error. False if a `needed` worker has gone."""
        while True:
            with contextlib.suppress(TimeoutError, CancelledError):
                wait(futures, POLL_SECONDS)
            if not needed <= self._client.nthreads().keys():
                self._client.cancel(
                    [future for future in futures if future not in self._actors.values()]
                )
                return False
            for future in futures:
                if future.status == "error":
                    future.result()
                if future.cancelled():
                    raise RuntimeError(
                        "a partition of X is gone and Dask cannot compute it again; rows that were "
                        "scattered are lost with their worker, unlike rows read from files"
                    )
            if all(future.done() for future in futures):
                return True


def share_out(spans: list[Span], workers: list[str]) -> list[tuple[Span, str]]:
    """Cut `spans` at block edges into about one part for each worker.

    >>> share_out([(0, 5000)], ["a", "b"])
    [((0, 2048), 'a'), ((2048, 5000), 'b')]
    """
    parts: list[Span] = []
    count = max(len(workers) // len(spans), 1)
    for start, stop in spans:
        cuts = {
            start + round((stop - start) * i / count / BLOCK_ROWS) * BLOCK_ROWS
            for i in range(count)
        }
        parts += itertools.pairwise(sorted({cut for cut in cuts if cut < stop} | {stop}))
    return list(zip(parts, itertools.cycle(workers)))
