"""Numba, set up once: serial kernels that release the GIL and are cached on disk.

Threads come from `host.threads`, not from ``parallel=True``, which breaks after a fork.
``fastmath`` is never on: results must not depend on how the compiler orders arithmetic.
"""

import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching, event
from numba.core.ccallback import CFunc as Callback
from numba.core.compiler import CompileResult
from numba.core.typing import Signature

from gpuclust.host.notice import announce_compiling

Compiled = Callable[..., Any]


class _Cache(caching.FunctionCache):
    """Numba's cache, but a damaged entry is compiled again and a failed write is passed over."""

    def load_overload(self, signature: Signature, context: object) -> CompileResult | None:
        try:
            found = super().load_overload(signature, context)
        except Exception:  # unpickling a truncated file can raise anything
            self._forget()
            return None
        # Numba writes the index first, so after a failed write it may name another's code.
        wanted = tuple(getattr(signature, "args", signature))
        return found if found is not None and found.signature.args == wanted else None

    def save_overload(self, signature: Signature, compiled: CompileResult) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:  # a full disk, or a damaged index that could not be replaced
            self._forget()

    def _forget(self) -> None:
        with contextlib.suppress(OSError):
            self.flush()


def kernel(function: Callable[..., object]) -> Compiled:
    """Compile a function that Python calls."""
    cache = _cache_for(function)
    compiled = numba.njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True)(function)
    compiled._cache = cache
    return compiled


def callback(function: Callable[..., None], signature: Signature) -> Callback:
    """Compile a function that kernels call by address, so that they need no copy of it."""
    cache, options = _cache_for(function), {"error_model": "numpy", "_nrt": False}
    compiled = Callback(function, (signature.args, signature.return_type), {}, options)
    compiled._cache = cache
    compiled.compile()
    return compiled


def helper(function: Callable[..., object]) -> Compiled:
    """Compile a function that is inlined into kernels. It cannot allocate or return arrays."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", forceinline=True, **options)(function)


def _cache_for(function: Callable[..., object]) -> _Cache | caching.NullCache:
    # Numba names a cache file after the function and watches only the function's own file.
    # A digest in the name makes an edit to a helper in another file count too.
    function.__qualname__ = f"{function.__name__}_{_digest(function.__module__)}"
    try:
        return _Cache(function)
    except RuntimeError:  # no directory is writable
        return caching.NullCache()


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
    def on_start(self, compile_event: event.Event) -> None:
        if compile_event.data["dispatcher"].py_func.__module__.startswith("gpuclust."):
            announce_compiling("CPU")

    def on_end(self, compile_event: event.Event) -> None:
        """Nothing is left to say."""


event.register("numba:compile", _CompileListener())
