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
from llvmlite.binding import ModuleRef
from numba.core import caching, codegen, event
from numba.core.ccallback import CFunc as Callback
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_machinery import PassManager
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


class _KernelCode(codegen.JITCodeLibrary):
    """Code that LLVM optimises once, as a whole. Numba would first optimise each function too."""

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout


class _HelperCode(codegen.JITCodeLibrary):
    """Code that is optimised in full and turned into machine code only where a kernel inlines it.

    Its functions are still simplified one by one, without which some kernels run a tenth slower.
    """

    def _optimize_final_module(self) -> None:
        """Each kernel does this for its own copy."""

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # this keeps the copy that kernels take
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM emits nothing for these
        super()._finalize_final_module()


class _Compiler(Compiler):
    """Numba's compiler, without the work that it would do twice, or that our code never needs."""

    #: These passes serve comprehensions and array expressions, both of which allocate.
    FOR_ALLOCATION = "InlineClosureLikes", "NopythonRewrites"

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        code = _HelperCode if state.flags.forceinline else _KernelCode
        state.library = code(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        (steps,) = super().define_pipelines()
        needless = () if state.flags.nrt else self.FOR_ALLOCATION
        steps.passes = [step for step in steps.passes if step[0].__name__ not in needless]
        return [steps]


# Without Numba's allocator (its "NRT") there are no references to count, and less to compile.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Callable[..., object], allocates: bool = False) -> Compiled:
    """Compile a function that Python calls. To make or copy arrays it needs `allocating_kernel`."""
    cache, options = _cache_for(function), _OPTIONS | {"_nrt": allocates}
    compiled = numba.njit(nogil=True, pipeline_class=_Compiler, **options)(function)
    compiled._cache = cache
    return compiled


allocating_kernel = functools.partial(kernel, allocates=True)


def callback(function: Callable[..., None], signature: Signature) -> Callback:
    """Compile a function that kernels call by address, so that they need no copy of it."""
    cache, options = _cache_for(function), _OPTIONS | {"no_cfunc_wrapper": False}
    compiled = Callback(function, (signature.args, signature.return_type), {}, options, _Compiler)
    compiled._cache = cache
    compiled.compile()
    return compiled


def helper(function: Callable[..., object]) -> Compiled:
    """Compile a function that is inlined into kernels. It cannot allocate or return arrays."""
    options = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(pipeline_class=_Compiler, **options)(function)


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
