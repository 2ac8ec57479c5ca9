"""Choosing a back end. Each is imported on first use."""

import contextlib
import functools
import os
import re
from typing import Any

from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import guarded
from gpuclust.backends.fallback import moves_to_cpu as moves_to_cpu
from gpuclust.backends.interchange import gpu_index

#: ``device="auto"`` leaves a job to the CPU below this many distance terms per byte sent over the
#: bus, or in all. Both are estimates from bus and launch costs, not measurements.
GPU_TERMS_PER_BYTE = 8
GPU_LEAST_TERMS = 2e9
#: The same for rows that do not fit on the card, and so cross the bus on every pass.
GPU_TERMS_PER_STREAMED_BYTE = 256


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used."""


@functools.cache
def cpu_backend() -> Backend:
    from gpuclust.backends.cpu import CpuBackend

    return CpuBackend()


def cuda_backend(index: int = 0) -> Backend:
    """The back end of a card that works, or a `DeviceError` that says what is missing."""
    found = _probe(os.getpid(), index)
    if isinstance(found, str):
        raise DeviceError(found)
    return found


@functools.cache
def _probe(process: int, index: int) -> Backend | str:
    """Keyed by process, since a CUDA context does not survive a fork."""
    from gpuclust.backends.cuda import CudaBackend, driver

    try:
        return CudaBackend(driver.open_driver(index))
    except DeviceError as error:
        return str(error)


def select_backend(
    device: str, X: Any = None, terms: float = 0, extra_bytes: int = 0, streams: bool = False
) -> Backend:
    """The back end for a job of about `terms` distance terms (rows · centres · features) on `X`.

    Every back end gives the same bits, so ``"auto"`` chooses by speed alone, among those with
    room for `X` and `extra_bytes`. A job that `streams` its rows needs no such room.
    """
    setting = "device"
    if device == "auto" and os.environ.get("GPUCLUST_DEVICE"):
        setting, device = "GPUCLUST_DEVICE", os.environ["GPUCLUST_DEVICE"].strip().lower()
    if device == "cpu":
        return cpu_backend()
    resident = gpu_index(X)
    if device != "auto":
        if not isinstance(device, str) or not re.fullmatch(r"cuda(:\d+)?", device):
            raise ValueError(f"{setting} must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")
        return cuda_backend(int(device[5:] or resident or 0))
    if resident is not None:
        return cuda_backend(resident)
    if terms < GPU_LEAST_TERMS:
        return cpu_backend()
    n_bytes = getattr(X, "nbytes", 0)
    if terms >= GPU_TERMS_PER_BYTE * n_bytes:
        with contextlib.suppress(DeviceError):
            backend = cuda_backend()
            if streams and terms >= GPU_TERMS_PER_STREAMED_BYTE * n_bytes:
                return backend
            # The rows, a packed copy, and per-row state.
            if backend.free_memory() > 2 * n_bytes + 48 * len(X if n_bytes else ()) + extra_bytes:
                return backend
    return cpu_backend()


def use_backend(
    device: str, X: Any = None, terms: float = 0, extra_bytes: int = 0
) -> contextlib.AbstractContextManager[Backend]:
    """`select_backend`, with its device made current. Its caller must be `moves_to_cpu`."""
    return guarded(select_backend(device, X, terms, extra_bytes), device)


def deliver(backend: Backend, result: Any, X: Any) -> Any:
    """A result as the caller expects it: CuPy for GPU input `X`, NumPy otherwise."""
    index = gpu_index(X)
    if index is None:
        return backend.to_host(result)
    home = cuda_backend(index)
    with home.active():
        return home.to_device(result)
