"""Passing host arrays through the card: while kernels read one lane, a thread fills the other."""

import itertools
import traceback
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.records import Array

_CUDA_OUT_OF_MEMORY = 2  # the status of the runtime's error and of the driver's alike


def stream(gpu: Gpu, pieces: Iterable[np.ndarray]) -> Iterator[Array]:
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


def ran_short(gpu: Gpu, error: Exception) -> bool:
    if isinstance(error, MemoryError) or getattr(error, "status", None) == _CUDA_OUT_OF_MEMORY:
        traceback.clear_frames(error.__traceback__)  # they hold the failed attempt's arrays
        gpu.driver.empty_caches()
        return True
    return False
