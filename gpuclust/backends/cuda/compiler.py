"""From the sources in ``cuda_kernels/`` to cubins. Needs NVRTC, but no driver and no card.

CuPy's own compiler would force subnormals to zero, and its cache would miss edits to our headers.
"""

import functools
import hashlib
import importlib.resources
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple

from gpuclust.host.atomic import replacing
from gpuclust.host.notice import announce_compiling

SOURCES = Path(str(importlib.resources.files("gpuclust") / "cuda_kernels"))
REALS = ("float", "double")
#: Every operation rounds as IEEE says: no contraction, no flushing, no approximations.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


class CompileError(RuntimeError):
    """NVRTC is too old for the card, or lacks one of its own files."""


class Variant(NamedTuple):
    """One ``.cu`` file with a value for each of its macros."""

    file: str
    macros: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        return "-".join([self.file, *(value for _, value in self.macros)])


class KernelFile:
    """A ``.cu`` file and every value that its macros may take, so that tests compile them all."""

    declared: ClassVar[dict[str, "KernelFile"]] = {}

    def __init__(self, name: str, **choices: tuple[str | int, ...]) -> None:
        self.name, self.choices = name, {"REAL": REALS, **choices}
        self.declared[name] = self
        self._variants = {
            values: Variant(name, tuple(zip(self.choices, map(str, values), strict=True)))
            for values in itertools.product(*self.choices.values())
        }

    def __iter__(self) -> Iterator[Variant]:
        return iter(self._variants.values())

    def variant(self, itemsize: int, *others: str | int) -> Variant:
        """For a working precision of `itemsize` bytes, and the other macros' values in order."""
        return self._variants[REALS[itemsize // 8], *others]


def compile_cubin(variant: Variant, architecture: int, *extra: str) -> bytes:
    from cuda.bindings import nvrtc

    name = f"{variant.file}.cu"
    options = [*OPTIONS, *extra, f"-arch=sm_{architecture}", f"-I{SOURCES}"]
    options += [f"-D{macro}={value}" for macro, value in variant.macros]
    source = (SOURCES / name).read_bytes()
    _, program = nvrtc.nvrtcCreateProgram(source, name.encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            reason = log.rstrip(b"\0").decode(errors="replace").strip() or status.name
            raise CompileError(f"NVRTC cannot compile {variant} for sm_{architecture}: {reason}")
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached_cubin(variant: Variant, architecture: int) -> Path:
    path = cache_folder() / f"{variant}-sm_{architecture}-{source_digest()}.cubin"
    if not path.exists():
        announce_compiling("GPU")
        code = compile_cubin(variant, architecture)
        with replacing(path) as stream:
            stream.write(code)
    return path


@functools.cache
def source_digest() -> str:
    """Of all sources, of the options above, and of NVRTC's version."""
    from cuda.bindings import nvrtc

    texts = [path.read_bytes() for path in [*sorted(SOURCES.glob("*.cu*")), Path(__file__)]]
    return hashlib.sha256(repr((texts, nvrtc.nvrtcVersion()[1:])).encode()).hexdigest()[:16]


@functools.cache
def cache_folder() -> Path:
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpuclust")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):  # a read-only home, or none
        return Path(tempfile.mkdtemp(prefix="gpuclust-"))
    return folder
