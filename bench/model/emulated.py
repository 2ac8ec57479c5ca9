"""Counting what the real CUDA back end does, on the host emulator."""

import collections
import functools
from collections.abc import Callable
from unittest import mock

from bench.model.work import Work
from gpuclust import backends
from gpuclust.backends.base import Backend


@functools.cache
def _card() -> Backend:
    from tests import emulator

    return emulator.backend()


def count_on_emulator(job: Callable[[Backend], object]) -> Work:
    """The work of ``job(gpu)``, during which ``device="cuda"`` is the emulated card `gpu`.

    Products, terms (every FMA), launches, waits and bus bytes are exact. Memory bytes count each
    array of a launch once and whole, and host seconds are not counted.
    """
    from tests.emulator.arrays import traffic

    gpu = _card()
    before = collections.Counter(traffic)
    with mock.patch.object(backends, "_probe", return_value=gpu):
        job(gpu)
    counts = {name.replace(" ", "_"): count for name, count in (traffic - before).items()}
    launches = sum(counts.pop(name, 0) for name in ("launches", "array_operations", "uploads"))
    return Work(launches=launches, **counts)
