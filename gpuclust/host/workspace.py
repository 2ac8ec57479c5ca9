"""Host memory under a limit. Arrays that do not fit are mapped from temporary files instead.

The system writes such pages out and drops them as it needs to, so they do not count as anonymous
memory, and while there is room in the page cache they are about as fast.
"""

import contextlib
import contextvars
import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from gpuclust.host.memory import file_backed

LINE = 64
# Small arrays share a file, since each mapping holds a descriptor. The files grow as they go.
SMALLEST_FILE, LARGEST_SHARED_FILE = 2**22, 2**30


@dataclass
class Workspace:
    room: float = math.inf  #: bytes of anonymous memory that `zeros` may still hand out
    bound_share: float = 1.0  #: bounds and packed copies may take this share of their rows' size,
    bound_extra: int = 256 * 2**20  #: and up to this many bytes more
    threads: int | None = None  #: in place of the process's own count
    spilled: int = 0  #: bytes handed out from files so far

    def __post_init__(self) -> None:
        self._unused = np.empty(0, np.uint8)
        self._lock = threading.RLock()  # a finaliser may run at any time

    @property
    def is_limited(self) -> bool:
        return self.room < math.inf

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def allocate(self, n_bytes: int) -> np.ndarray:
        """Zeroed bytes that start on a cache line."""
        with self._lock:
            if n_bytes <= self.room:
                memory = np.zeros(n_bytes + LINE, np.uint8)
                self.room -= n_bytes
                weakref.finalize(memory, self._give_back, n_bytes)
                return memory[-memory.ctypes.data % LINE :][:n_bytes]
            if n_bytes > len(self._unused):
                shared = min(max(SMALLEST_FILE, self.spilled // 4), LARGEST_SHARED_FILE)
                self._unused = _mapped_file(max(n_bytes, shared))
            memory, self._unused = self._unused[:n_bytes], self._unused[n_bytes + -n_bytes % LINE :]
            self.spilled += n_bytes
            return memory

    def _give_back(self, n_bytes: int) -> None:
        with self._lock:
            self.room += n_bytes


_UNLIMITED = Workspace()
_current = contextvars.ContextVar("workspace", default=_UNLIMITED)


def current() -> Workspace:
    return _current.get()


def zeros(shape: int | tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """`numpy.zeros`, for a host array that grows with the data and outlives a step."""
    space = _current.get()
    if not space.is_limited:
        return np.zeros(shape, dtype)
    size = math.prod(shape) if isinstance(shape, tuple) else shape
    return space.allocate(int(size) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def copy(array: np.ndarray) -> np.ndarray:
    """Return a copy of `array` in memory from `zeros`."""
    result = zeros(array.shape, array.dtype)
    result[...] = array
    return result


def spill_folder() -> str:
    """`TMPDIR`, or else /var/tmp where there is one, since /tmp is often held in memory."""
    if os.name == "posix" and "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


def _mapped_file(n_bytes: int) -> np.ndarray:
    """The file has no name, so it goes with its last array, or with a killed process."""
    folder = spill_folder()
    if n_bytes > (free := shutil.disk_usage(folder).free):
        raise MemoryError(
            f"{n_bytes / 1e9:,.1f} GB fit neither in memory nor in {folder}, which has "
            f"{free / 1e9:,.1f} GB free; set TMPDIR to a folder on a larger disk"
        )
    with tempfile.TemporaryFile(prefix="gpuclust-", dir=folder) as file:
        file.truncate(n_bytes)
        if hasattr(os, "posix_fallocate"):  # a write to a hole in a full disk ends the process
            os.posix_fallocate(file.fileno(), 0, n_bytes)
        return file_backed(np.frombuffer(mmap.mmap(file.fileno(), n_bytes), np.uint8))
