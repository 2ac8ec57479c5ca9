"""Launching kernels: their arguments, and the sizes of their grids."""

import functools
import math
import struct
from collections.abc import Callable

import numpy as np

from gpuclust.backends.cuda.compiler import Variant
from gpuclust.backends.cuda.driver import Driver, Kernel
from gpuclust.backends.records import Points

THREADS = 256  #: in every block, as in ``common.cuh``
BLOCKS_PER_PROCESSOR = 8  # enough resident blocks to hide memory latency
#: Float32 terms that one processor of the slowest supported card does in a second. A Turing
#: processor has 64 lanes at 1.2 GHz, a term takes three instructions, and we assume 40% of peak.
TERMS_PER_PROCESSOR = 1e10
STORED_TYPES = tuple(map(np.dtype, "f4 f8 f2 u1 i1 u2 i2 u4 i4 u8 i8".split()))  # noqa: SIM905
_STORED_CODES = {dtype: code for code, dtype in enumerate(STORED_TYPES)}
_NUMBERS = int, np.integer, type(None)


class Gpu:
    """One card. The primitives of the CUDA back end take it as their first argument."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self.xp, self.name = driver, driver.xp, f"cuda:{driver.card.index_}"
        self._kernel: Callable[[Variant, str], Kernel] = functools.cache(driver.kernel)
        self.terms_per_launch = TERMS_PER_PROCESSOR * driver.card.processors

    def launch(
        self, variant: Variant, name: str, blocks: int, *arguments: object, shared: int = 0
    ) -> None:
        """Integers arrive as i64, floats as double, and None as a null pointer.

        `Points` and tuples arrive as structs, each of whose fields is an i64 or a pointer.
        """
        if blocks:
            self._kernel(variant, name)(blocks, THREADS, tuple(map(_argument, arguments)), shared)

    def blocks(self, n_items: int, per_block: int = THREADS) -> int:
        """A grid for a kernel that strides over its items: no more blocks than the card holds."""
        resident = BLOCKS_PER_PROCESSOR * self.driver.card.processors
        return min(math.ceil(n_items / per_block), resident)

    def spans(
        self, n_items: int, terms_each: float, itemsize: int = 4, multiple: int = 1
    ) -> list[slice]:
        """Cut `n_items` into consecutive slices, each of which is at most a second's launch.

        Ctrl-C and a display's watchdog are only served between launches. `terms_each` is an
        item's worst cost, in terms (one feature of one pair) of `itemsize` bytes. Every slice
        starts at a multiple of `multiple`, and so holds that many items even if they cost more.
        """
        slowdown = self.driver.card.float64_slowdown if itemsize == 8 else 1
        fitting = int(self.terms_per_launch / max(terms_each * slowdown, 1))
        step = max(fitting // multiple, 1) * multiple
        return [slice(at, min(at + step, n_items)) for at in range(0, n_items, step)]


class Tape(Gpu):
    """A card that only notes its launches, for a step that repeats on the same arrays.

    Packing the arguments takes longer than many a kernel does, and a tape does it once.
    """

    def __init__(self, gpu: Gpu) -> None:
        vars(self).update(vars(gpu))
        self._calls: list[tuple[Callable[[], None], object]] = []

    def launch(
        self, variant: Variant, name: str, blocks: int, *arguments: object, shared: int = 0
    ) -> None:
        if blocks:
            packed = tuple(map(_argument, arguments))
            call = functools.partial(self._kernel(variant, name), blocks, THREADS, packed, shared)
            self._calls.append((call, arguments))  # a packed struct does not keep its arrays alive

    def play(self) -> None:
        for call, _ in self._calls:
            call()


def _argument(value: object) -> object:
    if isinstance(value, Points):
        data = value.data
        steps = [stride // data.itemsize for stride in data.strides]
        value = data, value.norms, *data.shape, *steps, _STORED_CODES[data.dtype]
    if isinstance(value, tuple):
        layout, dtype = _struct(len(value))
        fields = [(v or 0) if isinstance(v, _NUMBERS) else v.data.ptr for v in value]
        return np.frombuffer(layout.pack(*fields), dtype)
    if isinstance(value, float):
        return np.float64(value)
    return np.int64(value or 0) if isinstance(value, _NUMBERS) else value


@functools.cache
def _struct(n_fields: int) -> tuple[struct.Struct, np.dtype[np.void]]:
    """CuPy passes a host array of one element by value."""
    return struct.Struct(f"{n_fields}q"), np.dtype(f"V{8 * n_fields}")
