"""All that the back end asks of CuPy, so that tests can put an emulator in its place."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from gpuclust.backends import DeviceError
from gpuclust.backends.cuda.compiler import CompileError, Variant, cached_cubin
from gpuclust.backends.cuda.stream import Lane, is_out_of_memory
from gpuclust.backends.device import EXACT_FUNCTIONS
from gpuclust.backends.interchange import gpu_index

OLDEST_ARCHITECTURE = 75
FAST_FLOAT64 = (80, 90, 100)  # A100 and A30, H100 and H200, B200
_NO_DRIVER_OR_CARD = (34, 35, 100)  # a stub library, no driver or one too old, no device
FEW_BINS = 2**14
STAGED_BYTES = 2**24  # `cupy.asarray` keeps a pinned copy of what it uploads; larger arrays skip it
INSTALL = (
    'in the gpuclust checkout, run pip install ".[cuda13]", or ".[cuda12]" if nvidia-smi shows '
    "CUDA 12"
)

#: Called with the blocks, the threads in each, the arguments, and the dynamic shared bytes.
Kernel = Callable[[int, int, tuple[object, ...], int], None]


class Card(NamedTuple):
    index_: int
    model: str
    architecture: int  #: 90 for sm_90
    processors: int

    @property
    def float64_slowdown(self) -> int:
        """How many times longer arithmetic takes in float64 than in float32."""
        if self.architecture in FAST_FLOAT64:
            return 2
        return 32 if self.architecture == 75 else 64


class Driver(Protocol):
    """Memory is asked about and allocated on the card that `active` has made current."""

    xp: ModuleType
    card: Card
    identity: str  #: of the card, its driver and the libraries, under which verdicts are kept

    def active(self) -> AbstractContextManager[object]: ...

    def free_memory(self) -> int: ...

    def to_device(self, array: object) -> np.ndarray: ...

    def to_host(self, array: np.ndarray) -> np.ndarray: ...

    def kernel(self, variant: Variant, name: str) -> Kernel: ...

    def lane(self) -> Lane: ...

    def empty_caches(self) -> None: ...


class NoCardError(DeviceError):
    """There is no card to use, as opposed to one that fails."""


def open_driver(index: int) -> Driver:
    try:
        import cuda.bindings.nvrtc  # noqa: F401
        import cupy
    except ImportError as error:
        raise NoCardError(f"the GPU needs CuPy and cuda-python ({error}); {INSTALL}") from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status in _NO_DRIVER_OR_CARD:
            raise NoCardError(
                f"no usable NVIDIA driver or card was found ({error}); check that nvidia-smi works"
            ) from error
        raise DeviceError(f"{error}; was this process forked after using the GPU?") from error
    if index >= count:
        raise NoCardError(f"there is no cuda:{index}: this machine has {count} visible card(s)")
    return CupyDriver(cupy, index)


def is_fault(error: Exception) -> bool:
    """Whether `error` comes from CUDA or its compilers, and says more than that memory is full."""
    if is_out_of_memory(error):
        return False
    from_cuda = type(error).__module__.startswith(("cupy_backends.", "cupy.cuda.", "cuda."))
    from_thrust = type(error) is RuntimeError and re.search("cudaError|CUDA_ERROR", str(error))
    return from_cuda or bool(from_thrust) or isinstance(error, CompileError)


class CupyDriver:
    def __init__(self, cupy: ModuleType, index: int) -> None:
        exact = {name: getattr(cupy, name) for name in EXACT_FUNCTIONS}
        self.cupy, self.xp = cupy, ModuleType("exact")
        vars(self.xp).update(exact, bincount=self._bincount)
        facts = cupy.cuda.runtime.getDeviceProperties(index)
        architecture = 10 * facts["major"] + facts["minor"]
        self.card = Card(index, facts["name"].decode(), architecture, facts["multiProcessorCount"])
        versions = cupy.cuda.runtime.driverGetVersion(), cupy.__version__, np.__version__
        self.identity = repr((self.card[1:], facts.get("uuid"), versions))
        self._modules: dict[Variant, Any] = {}
        if architecture < OLDEST_ARCHITECTURE:
            raise DeviceError(f"{self.card.model} is too old: compute capability 7.5 is the least")

    def _bincount(self, values: np.ndarray, minlength: int = 0) -> np.ndarray:
        """CuPy counts with a table per block, which takes gigabytes for a million bins.

        With weights it adds to one table instead, and sums of ones are exact in any order.
        """
        if not len(values) or max(minlength, int(values.max())) <= FEW_BINS:
            return self.cupy.bincount(values, minlength=minlength)
        return self.cupy.bincount(values, self.cupy.ones(len(values)), minlength).astype(np.int64)

    def active(self) -> AbstractContextManager[object]:
        return self.cupy.cuda.Device(self.card.index_)

    def free_memory(self) -> int:
        pool = self.cupy.get_default_memory_pool()
        free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def to_device(self, array: object) -> np.ndarray:
        if gpu_index(array) is not None and not isinstance(array, self.cupy.ndarray):
            with self.cupy.cuda.Device(gpu_index(array)):
                array = self.cupy.from_dlpack(array)
        if not isinstance(array, np.ndarray) or array.nbytes <= STAGED_BYTES:
            return self.cupy.asarray(array)
        order: Literal["C", "F"] = "F" if array.flags.f_contiguous else "C"
        target = self.cupy.empty(array.shape, array.dtype, order)
        target.set(np.asarray(array, order=order))
        return target

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return self.cupy.asnumpy(array)

    def kernel(self, variant: Variant, name: str) -> Kernel:
        if variant not in self._modules:
            path = cached_cubin(variant, self.card.architecture)
            self._modules[variant] = self.cupy.RawModule(path=str(path))
        function = self._modules[variant].get_function(name)
        return lambda blocks, threads, arguments, shared: function(
            (blocks,), (threads,), arguments, shared_mem=shared
        )

    def lane(self) -> Lane:
        return Lane(self.cupy, self.card.index_)

    def empty_caches(self) -> None:
        with self.active():
            self.cupy.get_default_memory_pool().free_all_blocks()
            self.cupy.get_default_pinned_memory_pool().free_all_blocks()
