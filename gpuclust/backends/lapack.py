"""Small dense algebra runs on the host for every back end, on one thread so that its bits hold."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

import scipy.linalg  # noqa: F401  # its BLAS must be loaded before the controller looks
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
# The limit holds for the whole process, so the last user to leave lifts it.
_users: list[Callable[[], None] | None] = []


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    with _lock:
        threaded = any(library.num_threads != 1 for library in _blas().lib_controllers)
        _users.append(_blas().limit(limits=1).restore_original_limits if threaded else None)
    try:
        yield
    finally:
        with _lock:
            if restore := _users.pop():
                restore()
