"""A back end as a place: its memory, the transfers to and from it, and its health."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Protocol

import numpy as np

#: The functions of `Device.xp` whose results are exact, and so equal, everywhere. Indexing and
#: operators are too. Arithmetic, comparisons and sorts are exact on integers and float64 only,
#: since CuPy flushes float32 subnormals (widen with `Backend.read`). Sums are exact on integers
#: only, and `argsort` needs ``kind="stable"``.
EXACT_FUNCTIONS = frozenset(
    """
    abs all any arange argmax argmin argsort array_equal ascontiguousarray bincount broadcast_to
    clip concatenate count_nonzero cumsum diff empty empty_like flatnonzero floor full isfinite
    isinf isnan lexsort max maximum min minimum nonzero ones repeat rint searchsorted sort sqrt
    stack sum take take_along_axis tile unique where zeros zeros_like
    """.split()  # noqa: SIM905
)


class Device(Protocol):
    name: str  #: "cpu" or "cuda:N"
    xp: ModuleType  #: the array module; see `EXACT_FUNCTIONS`
    on_host: bool  #: whether `to_device` uses a host array where it lies
    failed: bool  #: whether CUDA or a self-check has failed on it, so that ``"auto"`` shuns it

    def active(self) -> AbstractContextManager[None]:
        """A context in which `xp` allocates on this device, and CUDA's errors are `DeviceError`."""

    def describe(self) -> str:
        """The hardware, for people."""

    def terms_per_second(self, itemsize: int) -> float:
        """The estimated speed in a working precision; see `backends.auto`."""

    def self_checks(self) -> Iterator[tuple[str, bool]]:
        """Run a card's self-checks afresh, and yield each one's name and whether it passed."""

    def free_memory(self) -> int:
        """Bytes that can still be allocated."""

    def to_device(self, array: object) -> np.ndarray:
        """A host or GPU array as this back end's own, without a copy if it is already there."""

    def to_host(self, array: np.ndarray) -> np.ndarray:
        """One of this back end's arrays as a NumPy array."""

    def stream(self, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Each host array on the back end, valid until the next is asked for.

        The next chunk is read and copied while the caller works on this one.
        """

    def ran_short(self, error: Exception) -> bool:
        """Whether `error` says that the device's memory is full. If so, its caches are emptied."""
