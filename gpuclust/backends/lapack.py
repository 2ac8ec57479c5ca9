"""Small dense algebra runs on the host for every back end, on one thread so that its bits hold."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import scipy.linalg  # noqa: F401  # its BLAS must be loaded before the controller looks
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users: list[Any] = []  # the limit holds for the whole process: the last user lifts it


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    with _lock:
        threaded = any(library.num_threads != 1 for library in _blas().lib_controllers)
        _users.append(_blas().limit(limits=1) if threaded else None)
    try:
        yield
    finally:
        with _lock:
            if limit := _users.pop():
                limit.restore_original_limits()
