"""Passing host arrays through the card: while kernels read one lane, a thread fills the other."""

import itertools
import traceback
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import TYPE_CHECKING, Protocol

import numpy as np

from gpuclust.backends.records import Array

if TYPE_CHECKING:
    from gpuclust.backends.cuda.launch import Gpu

_CUDA_OUT_OF_MEMORY = 2  # the status of the runtime's error and of the driver's alike


class Lane(Protocol):
    """A buffer on the card that is filled while kernels work elsewhere."""

    def reserve(self, piece: np.ndarray) -> Array:
        """The buffer, shaped as `piece`. It is free once the kernels launched so far have ended."""

    def fill(self, target: Array, piece: np.ndarray) -> Array:
        """Copy `piece` to what `reserve` returned, and return that. Runs on another thread."""


class CupyLane:
    """Copies from pinned memory on a stream of its own, which lets them overlap with kernels."""

    def __init__(self, cupy: ModuleType, index: int) -> None:
        self._cupy, self._cuda, self._index = cupy, cupy.cuda, index
        self._stream = self._cuda.Stream(non_blocking=True)
        self._free = self._cuda.Event(disable_timing=True)
        self._buffer, self._pinned = cupy.empty(0, np.uint8), np.empty(0, np.uint8)

    def reserve(self, piece: np.ndarray) -> Array:
        if piece.nbytes > self._buffer.size:
            self._buffer = self._cupy.empty(piece.nbytes, np.uint8)
            pinned = self._cuda.alloc_pinned_memory(piece.nbytes)
            self._pinned = np.frombuffer(pinned, np.uint8, piece.nbytes)
        self._free.record(self._cuda.get_current_stream())
        return self._buffer[: piece.nbytes].view(piece.dtype).reshape(piece.shape)

    def fill(self, target: Array, piece: np.ndarray) -> Array:
        staged = self._pinned[: piece.nbytes].view(piece.dtype).reshape(piece.shape)
        np.copyto(staged, piece)
        with self._cuda.Device(self._index):
            self._stream.wait_event(self._free)
            target.set(staged, stream=self._stream)
            self._stream.synchronize()
        return target


def stream(gpu: "Gpu", pieces: Iterable[np.ndarray]) -> Iterator[Array]:
    remaining, lanes = iter(pieces), (gpu.driver.lane(), gpu.driver.lane())
    with ThreadPoolExecutor(1, thread_name_prefix="gpuclust-copy") as copier:
        arriving = None
        for lane in itertools.cycle(lanes):
            piece = next(remaining, None)
            arrived = None if arriving is None else arriving.result()
            if piece is not None:
                arriving = copier.submit(lane.fill, lane.reserve(piece), piece)
            if arrived is not None:
                yield arrived
            if piece is None:
                return


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or getattr(error, "status", None) == _CUDA_OUT_OF_MEMORY


def ran_short(gpu: "Gpu", error: Exception) -> bool:
    if is_out_of_memory(error):
        traceback.clear_frames(error.__traceback__)  # they hold the failed attempt's arrays
        gpu.driver.empty_caches()
        return True
    return False
