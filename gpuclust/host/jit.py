"""Numba, set up once: serial kernels that release the GIL and are cached on disk.

Threads come from `host.threads`, not from ``parallel=True``, which breaks after a fork.
``fastmath`` is never on: results must not depend on how the compiler orders arithmetic.
"""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from gpuclust.host.notice import announce_compiling

Compiled = Callable[..., Any]


def kernel(function: Callable[..., Any]) -> Compiled:
    """Compile a function that Python calls."""
    return _cached(numba.njit, function, nogil=True, no_cfunc_wrapper=True)


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that kernels call by address, so that they need no copy of it."""
    return _cached(functools.partial(numba.cfunc, signature), function, _nrt=False)


def helper(function: Callable[..., Any]) -> Compiled:
    """Compile a function that is inlined into kernels. It cannot allocate or return arrays."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", forceinline=True, **options)(function)


def _cached(compiler: Any, function: Callable[..., Any], **options: Any) -> Any:
    # Numba names a cache file after the function and watches only the function's own file.
    # A digest in the name makes an edit to a helper in another file count too.
    function.__qualname__ = f"{function.__name__}_{_digest(function.__module__)}"
    try:
        return compiler(cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # no directory is writable
        return compiler(error_model="numpy", **options)(function)


@functools.cache
def _digest(module_name: str) -> str:
    """A hash of a module's source and that of every gpuclust module it draws on."""
    found, pending = set(), [module_name]
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += _imported_by(name)
    sources = "".join(_source(name) for name in sorted(found))
    return hashlib.sha256(sources.encode()).hexdigest()[:10]


def _imported_by(name: str) -> set[str]:
    origins = (
        value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        for value in vars(sys.modules[name]).values()
    )
    ours = {origin for origin in origins if str(origin).startswith("gpuclust.")}
    return {name for name in ours if name and not hasattr(sys.modules[name], "__path__")}


@functools.cache
def _source(name: str) -> str:
    return inspect.getsource(sys.modules[name])


class _CompileListener(event.Listener):
    def on_start(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"].py_func.__module__.startswith("gpuclust."):
            announce_compiling("CPU")

    def on_end(self, compile_event: Any) -> None:
        """Nothing is left to say."""


event.register("numba:compile", _CompileListener())
