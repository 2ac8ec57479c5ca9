"""Passing host arrays through the card, by two lanes in turn.

A thread copies a chunk to one lane's pinned memory while the chunk before it is uploaded from the
other lane's. Both copies overlap with the kernels.
"""

import itertools
import traceback
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from gpuclust.host.types import Numbers

if TYPE_CHECKING:
    from gpuclust.backends.cuda.launch import Gpu

_CUDA_OUT_OF_MEMORY = 2  # the status of the runtime's error and of the driver's alike


class Lane:
    """Pinned host memory, a buffer on the card, and a stream that copies one to the other."""

    def __init__(self, cupy: ModuleType, index: int) -> None:
        self._cupy, self._cuda, self._index = cupy, cupy.cuda, index
        self._stream = self._cuda.Stream(non_blocking=True)
        self._free, self._filled = (self._cuda.Event(disable_timing=True) for _ in range(2))
        self._buffer, self._pinned = cupy.empty(0, np.uint8), np.empty(0, np.uint8)

    def reserve(self, chunk: Numbers) -> None:
        """Make room for `chunk`. It is uploaded once the kernels launched so far have ended."""
        if chunk.nbytes > self._buffer.size:
            self.finish()
            self._buffer = self._cupy.empty(chunk.nbytes, np.uint8)
            pinned = self._cuda.alloc_pinned_memory(chunk.nbytes)
            self._pinned = np.frombuffer(pinned, np.uint8, chunk.nbytes)
        self._free.record(self._cuda.get_current_stream())
        self._target = self._buffer[: chunk.nbytes].view(chunk.dtype).reshape(chunk.shape)

    def fill(self, chunk: Numbers) -> "Lane":
        """Copy `chunk` to pinned memory, and queue its upload. This runs on another thread."""
        with self._cuda.Device(self._index):
            self.finish()
            staged = self._pinned[: chunk.nbytes].view(chunk.dtype).reshape(chunk.shape)
            np.copyto(staged, chunk)
            self._stream.wait_event(self._free)
            self._target.set(staged, stream=self._stream)
            self._filled.record(self._stream)
        return self

    def acquire(self) -> Numbers:
        """Return the chunk on the card. Later kernels wait for its upload; the host does not."""
        self._cuda.get_current_stream().wait_event(self._filled)
        return self._target

    def finish(self) -> None:
        """Wait for this lane's upload, before its memory is written to or freed."""
        self._stream.synchronize()


def stream(gpu: "Gpu", chunks: Iterable[Numbers]) -> Iterator[Numbers]:
    remaining, lanes, filling = iter(chunks), (gpu.driver.lane(), gpu.driver.lane()), None
    try:
        with ThreadPoolExecutor(1, thread_name_prefix="gpuclust-copy") as copier:
            for lane in itertools.cycle(lanes):
                chunk = next(remaining, None)
                filled = filling and filling.result()
                if chunk is not None:
                    lane.reserve(chunk)
                    filling = copier.submit(lane.fill, chunk)
                if filled:
                    yield filled.acquire()
                if chunk is None:
                    return
    finally:
        for lane in lanes:
            lane.finish()


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or getattr(error, "status", None) == _CUDA_OUT_OF_MEMORY


def ran_short(gpu: "Gpu", error: Exception) -> bool:
    if is_out_of_memory(error):
        traceback.clear_frames(error.__traceback__)  # they hold the failed attempt's arrays
        gpu.driver.empty_caches()
        return True
    return False
