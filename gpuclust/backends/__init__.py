"""Choosing a back end. Each is imported on first use."""

import contextlib
import functools
import os
import re
from collections.abc import Sized

import numpy as np

from gpuclust.backends.auto import Demand
from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import guarded, warn_of_fault
from gpuclust.backends.fallback import moves_to_cpu as moves_to_cpu
from gpuclust.backends.interchange import gpu_index, is_cupy_sparse, natural_dtype
from gpuclust.backends.records import FLOAT32, FLOAT64
from gpuclust.host.types import FloatType

_started: set[int] = set()  # the processes that have paid for CUDA's start


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used."""


@functools.cache
def cpu_backend() -> Backend:
    from gpuclust.backends.cpu import CpuBackend

    return CpuBackend()


def cuda_backend(index: int = 0) -> Backend:
    """The back end of a card, or a `DeviceError` that says what is missing or broken."""
    found = _probe(os.getpid(), index)
    if isinstance(found, str | DeviceError):
        raise DeviceError(str(found))
    return found


@functools.cache
def _probe(process: int, index: int) -> Backend | str | DeviceError:
    """The card, why there is none, or its fault. A CUDA context does not survive a fork."""
    from gpuclust.backends.cuda import CudaBackend, driver

    _started.add(process)
    try:
        return CudaBackend(driver.open_driver(index), checked=True)
    except driver.NoCardError as error:
        return str(error)
    except Exception as error:  # the kind depends on which of CUDA's libraries is at fault
        return DeviceError(f"cuda:{index} cannot be used ({error})")


def select_backend(
    device: str,
    X: object = None,
    terms: float = 0,
    extra_bytes: int = 0,
    streams: bool = False,
    least: FloatType = FLOAT32,
) -> Backend:
    """The back end for a job of about `terms` distance terms (rows · centres · features) on `X`.

    Every back end gives the same bits, so ``"auto"`` chooses by estimated time alone, among those
    with room for `X` and `extra_bytes`. A job that `streams` its rows needs no such room. `least`
    is the narrowest precision that the job works in.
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
        return cpu_backend() if cuda_backend(resident).failed else cuda_backend(resident)
    itemsize = max(natural_dtype(getattr(X, "dtype", FLOAT64)).itemsize, least.itemsize)
    n_bytes = getattr(X, "nbytes", 0)
    n_rows = len(X) if n_bytes and isinstance(X, Sized) else 0
    return _fastest(Demand(terms, itemsize, n_rows, n_bytes, extra_bytes, streams))


def _fastest(demand: Demand) -> Backend:
    on_cpu = demand.cpu_seconds()
    if on_cpu > demand.overhead_seconds(started=os.getpid() in _started):
        card = _probe(os.getpid(), 0)
        try:
            if isinstance(card, DeviceError):
                warn_of_fault(str(card))
            elif not (isinstance(card, str) or card.failed) and demand.card_seconds(card) < on_cpu:
                return card
        except DeviceError as error:
            warn_of_fault(str(error))
    return cpu_backend()


def use_backend(
    device: str,
    X: object = None,
    terms: float = 0,
    extra_bytes: int = 0,
    least: FloatType = FLOAT32,
) -> contextlib.AbstractContextManager[Backend]:
    """`select_backend`, with its device made current. Its caller must be `moves_to_cpu`."""
    return guarded(select_backend(device, X, terms, extra_bytes, least=least), device)


def at_home(X: object) -> contextlib.AbstractContextManager[None]:
    """Make the card that holds `X` current, if any does, so that copies of it stay there."""
    index = gpu_index(X)
    return contextlib.nullcontext() if index is None else cuda_backend(index).active()


def off_the_card(value: object) -> object:
    """A host copy of an array on a GPU, dense or sparse. Anything else is returned as it is."""
    if is_cupy_sparse(value):
        return value.get()  # type: ignore[attr-defined]
    return value if gpu_index(value) is None else cpu_backend().to_device(value)


def deliver(backend: Backend, result: np.ndarray, X: object) -> np.ndarray:
    """A result as the caller expects it: CuPy for GPU input `X`, NumPy otherwise."""
    index = gpu_index(X)
    return backend.to_host(result) if index is None else cuda_backend(index).to_device(result)
