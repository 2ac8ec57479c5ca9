"""A plain thread pool over chunks of rows, and scratch memory for its workers."""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import joblib
import numpy as np

from gpuclust.host import workspace

Result = TypeVar("Result")
Chunks = Iterable[tuple[int, int]]

# Costs are rough CPU cycles. They steer the split alone, never a result.
WORTH_A_THREAD = 250_000  # waking one takes about as long
LONGEST_CHUNK = 50_000_000  # Ctrl-C is seen between chunks
CHUNKS_PER_THREAD = 4  # pruning makes chunks uneven
LONG_SCRATCH = 2**17  # elements: more than a thread's tiles, which must not spill

_cores = functools.cache(joblib.cpu_count)  # honours affinity and container quotas


def thread_count() -> int:
    """`OMP_NUM_THREADS` if it is set, or else the cores that this process may use."""
    if (own := workspace.current().threads) is not None:
        return own
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(asked) if asked.isdecimal() and int(asked) > 0 else int(_cores())


@functools.cache
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    """Keyed by process, since a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(size, thread_name_prefix="gpuclust")


def is_shared(n_items: int, cost: float) -> bool:
    """Whether `parallel` may use more than the calling thread."""
    return n_items * cost >= 2 * WORTH_A_THREAD and thread_count() > 1


def parallel(
    worker: Callable[[Chunks], Result], n_items: int, cost: float, multiple: int = 64
) -> list[Result]:
    """Run `worker` on each thread, and return what each returned.

    A worker sets up its scratch, then draws (start, stop) ranges until none is left. `cost` is the
    cycles that one item takes, and ranges start at multiples of `multiple`.
    """
    if n_items * cost < 2 * WORTH_A_THREAD:
        return [worker(((0, n_items),))]
    return _in_chunks(worker, n_items, n_items * cost, multiple)


def _in_chunks(
    worker: Callable[[Chunks], Result], n_items: int, total: float, multiple: int
) -> list[Result]:
    available = thread_count()
    n_threads = min(available, int(total / WORTH_A_THREAD))
    wanted = min(n_threads * CHUNKS_PER_THREAD, total / WORTH_A_THREAD) if n_threads > 1 else 1
    size = math.ceil(n_items / max(wanted, total / LONGEST_CHUNK) / multiple) * multiple
    if n_threads == 1:
        return [worker([(at, min(at + size, n_items)) for at in range(0, n_items, size)])]
    starts, lock, failed = iter(range(0, n_items, size)), threading.Lock(), threading.Event()

    def chunks() -> Chunks:
        while not failed.is_set():
            with lock:
                start = next(starts, None)
            if start is None:
                return
            yield start, min(start + size, n_items)

    n_others = min(n_threads, math.ceil(n_items / size)) - 1
    others = [_pool(os.getpid(), available - 1).submit(worker, chunks()) for _ in range(n_others)]
    try:
        results = [worker(chunks())]
        return results + [other.result() for other in others if not other.cancel()]
    except BaseException:
        failed.set()  # workers hold bare addresses, so they must end before the arrays are freed
        wait([other for other in others if not other.cancel()])
        raise


def parallel_for(
    kernel: Callable[..., Any], n_items: int, cost: float, *arguments: Any, multiple: int = 64
) -> None:
    """Call ``kernel(start, stop, *arguments)`` over all items."""
    if n_items * cost < 2 * WORTH_A_THREAD:
        kernel(0, n_items, *arguments)
        return

    def worker(chunks: Chunks) -> None:
        for start, stop in chunks:
            kernel(start, stop, *arguments)

    parallel(worker, n_items, cost, multiple)


def scratch(size: int, dtype: Any) -> np.ndarray:
    """A zeroed vector that starts on a cache line. A long one counts against `memory_limit`."""
    padded = (np.zeros if size < LONG_SCRATCH else workspace.zeros)(size + 64, dtype)
    start = -padded.ctypes.data % 64 // padded.itemsize
    return padded[start : start + size]


def lasting(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """`scratch` that a shard keeps between steps, so that any size counts against the limit."""
    allocate = workspace.zeros if workspace.current().is_limited else scratch
    return allocate(math.prod(shape), dtype).reshape(shape)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
