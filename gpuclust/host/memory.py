"""How much memory this process holds, and how much more it may take."""

import contextlib
import ctypes
import mmap
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

#: For cgroup versions 2 and 1: the controller's name, which is also its folder, its files of
#: limits, and the line of ``memory.stat`` that counts anonymous memory.
_CGROUPS = {
    "": (("memory.max", "memory.high"), "anon"),
    "memory": (("memory.limit_in_bytes",), "total_rss"),
}
LEAST_SHARE = 1 / 16  # of a cgroup's limit counts as free, since the system can reclaim a little

_file_backed: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def anonymous_memory() -> int:
    """Return the resident memory of this process that no file backs."""
    info = psutil.Process().memory_info()
    return int(info.rss - getattr(info, "shared", 0))


def free_memory(root: Path = Path("/")) -> int:
    """Return what the machine has available, or less if a cgroup around this process has less.

    Containers, Slurm and systemd may set a limit at any level from the process's own group up.
    """
    return min([int(psutil.virtual_memory().available), *_left_in_cgroups(root)])


def _left_in_cgroups(root: Path) -> Iterator[int]:
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, group = line.split(":", 2)
        for controller in _CGROUPS.keys() & controllers.split(","):
            (names, anonymous), own = _CGROUPS[controller], Path(group.lstrip("/"))
            for level in own, *own.parents:
                folder = root / "sys/fs/cgroup" / controller / level
                if limits := [
                    int(text)
                    for name in names
                    for text in _lines(folder / name)
                    if text.isdecimal()
                ]:
                    counts = dict(entry.split() for entry in _lines(folder / "memory.stat"))
                    used = int(counts.get(anonymous) or anonymous_memory())
                    yield int(max(min(limits) - used, min(limits) * LEAST_SHARE))


def _lines(path: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return path.read_text().splitlines()
    return []


def file_backed(array: np.ndarray) -> np.ndarray:
    """Note for `drop_mapped_pages` that `array` is a shared or read-only map of a file."""
    _file_backed[id(array)] = array
    return array


def drop_mapped_pages() -> None:
    """Take `file_backed` arrays out of the resident memory. They stay in the page cache.

    This is safe while other threads use them: a page comes back unchanged when it is touched.
    """
    for reference in _file_backed.valuerefs() if hasattr(mmap, "MADV_DONTNEED") else ():
        if (array := reference()) is not None and array.nbytes:
            before = array.ctypes.data % mmap.PAGESIZE
            span = (
                ctypes.c_void_p(array.ctypes.data - before),
                ctypes.c_size_t(before + array.nbytes),
            )
            ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)
