"""A plain thread pool over chunks of rows, and scratch memory for its workers."""

import contextlib
import contextvars
import functools
import math
import numbers
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from gpuclust.host import progress, thread_limit, workspace

Item = TypeVar("Item")
Result = TypeVar("Result")
Chunks = Iterable[tuple[int, int]]

# Costs are rough CPU cycles. They steer the split alone, never a result.
WORTH_A_THREAD = 250_000  # waking one takes about as long
LONGEST_CHUNK = 50_000_000  # Ctrl-C is seen between chunks
CHUNKS_PER_THREAD = 4  # pruning makes chunks uneven
LONG_SCRATCH = 2**17  # elements: more than a thread's tiles, which must not spill

_n_jobs = contextvars.ContextVar[int | None]("n_jobs", default=None)


def thread_count() -> int:
    """The threads that this job may use. See `thread_limit` for the process's own count."""
    available = workspace.current().threads or thread_limit.process_threads()
    n_jobs = _n_jobs.get() or available
    return min(n_jobs, available) if n_jobs > 0 else max(available + 1 + n_jobs, 1)


@contextlib.contextmanager
def limited(n_jobs: int | None) -> Iterator[None]:
    """Use at most `n_jobs` threads. None adds no limit, -1 means all, and -2 all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}")
    token = _n_jobs.set(n_jobs or _n_jobs.get())
    try:
        yield
    finally:
        _n_jobs.reset(token)


@functools.cache
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    """Keyed by process, since a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(size, thread_name_prefix="gpuclust")


def is_shared(n_items: int, cost: float) -> bool:
    """Whether `parallel` may use more than the calling thread."""
    return n_items * cost >= 2 * WORTH_A_THREAD and thread_count() > 1


def parallel(
    worker: Callable[[Chunks], Result],
    n_items: int,
    cost: float,
    multiple: int = 64,
    stage: str = "working",
) -> list[Result]:
    """Run `worker` on each thread, and return what each returned.

    A worker sets up its scratch, then draws (start, stop) ranges until none is left. `cost` is the
    cycles that one item takes, and ranges start at multiples of `multiple`. A long run reports its
    progress under the name `stage`.
    """
    if n_items * cost < 2 * WORTH_A_THREAD:
        return [worker(((0, n_items),))]
    total, available = n_items * cost, thread_count()
    n_threads = min(available, int(total / WORTH_A_THREAD))
    wanted = min(n_threads * CHUNKS_PER_THREAD, total / WORTH_A_THREAD) if n_threads > 1 else 1
    size = math.ceil(n_items / max(wanted, total / LONGEST_CHUNK) / multiple) * multiple
    starts, lock, failed = iter(range(0, n_items, size)), threading.Lock(), threading.Event()

    def chunks() -> Chunks:
        while not failed.is_set():
            with lock:
                start = next(starts, None)
            if start is None:
                return
            if total > LONGEST_CHUNK:  # only the calling thread has a display to report to
                progress.report(stage, start, n_items, inner=True)
            yield start, min(start + size, n_items)

    n_others = min(n_threads, math.ceil(n_items / size)) - 1
    held = [lambda: worker(chunks())]
    others = [_pool(os.getpid(), available - 1).submit(lambda: held[0]()) for _ in range(n_others)]
    try:
        results = [worker(chunks())]
        return results + [other.result() for other in others if not other.cancel()]
    except BaseException:
        failed.set()  # workers hold bare addresses, so they must end before the arrays are freed
        wait([other for other in others if not other.cancel()])
        raise
    finally:
        held.clear()  # or a cancelled task in the pool's queue would keep its arrays alive


def parallel_for(
    kernel: Callable[..., object],
    n_items: int,
    cost: float,
    *arguments: object,
    multiple: int = 64,
    stage: str = "working",
) -> None:
    """Call ``kernel(start, stop, *arguments)`` over all items."""
    if n_items * cost < 2 * WORTH_A_THREAD:
        kernel(0, n_items, *arguments)
        return

    def worker(chunks: Chunks) -> None:
        for start, stop in chunks:
            kernel(start, stop, *arguments)

    parallel(worker, n_items, cost, multiple, stage)


def each(
    job: Callable[[Item], Result], items: Sequence[Item], cost: float, stage: str
) -> list[Result]:
    """Return ``job(item)`` for each item. The jobs take `cost` cycles in all, and run side by side.

    They may use the pool themselves, and so get the threads that have no job left.
    """
    results: dict[int, Result] = {}
    space, n_threads = workspace.current(), thread_count()

    def worker(chunks: Chunks) -> None:
        with space.active(), limited(n_threads):
            for start, stop in chunks:
                results.update((i, job(items[i])) for i in range(start, stop))

    parallel(worker, len(items), cost / max(len(items), 1), multiple=1, stage=stage)
    return [results[i] for i in range(len(items))]


def gather(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """``array[indices]``. A host array's rows are fetched by all threads, and must all exist."""
    cost = 20 + array[:1].nbytes / 2  # a cache miss, and the copy to fresh pages
    if type(array) is not np.ndarray or indices.ndim != 1 or not is_shared(len(indices), cost):
        return array.take(indices, axis=0)
    out = np.empty((len(indices), *array.shape[1:]), array.dtype)

    def fetch(start: int, stop: int) -> None:
        array.take(indices[start:stop], axis=0, out=out[start:stop], mode="wrap")

    parallel_for(fetch, len(indices), cost)
    return out


def by_rows(function: Callable[[slice], object], array: np.ndarray, cost: float) -> None:
    """Call ``function(rows)`` over the rows of `array`: on all threads, unless a card holds it."""
    cost = cost if type(array) is np.ndarray else 0
    parallel_for(lambda start, stop: function(slice(start, stop)), len(array), cost)


def scratch(size: int, dtype: npt.DTypeLike) -> np.ndarray:
    """A zeroed vector that starts on a cache line. A long one counts against `memory_limit`."""
    padded = (np.zeros if size < LONG_SCRATCH else workspace.zeros)(size + 64, dtype)
    start = -padded.ctypes.data % 64 // padded.itemsize
    return padded[start : start + size]


def lasting(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """`scratch` that a shard keeps between steps, so that any size counts against the limit."""
    allocate = workspace.zeros if workspace.current().is_limited else scratch
    return allocate(math.prod(shape), dtype).reshape(shape)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
