"""Every kernel compiles for real cards. This needs NVRTC, but no driver."""

import functools
import importlib
import os

import pytest

from bench.kernels import kernel_files
from gpuclust.backends.cuda import compiler
from tests.conftest import need

FILES = kernel_files()
ARCHITECTURES = (75, 80, 89, 90, 120)

if os.environ.get("GPUCLUST_STRICT"):
    CASES = [(v, a) for file in FILES.values() for v in file for a in ARCHITECTURES]
    NO_SPILLS = ["-Xptxas=--warn-on-local-memory-usage", "-Xptxas=--warning-as-error"]
else:  # the full set takes minutes, and an older NVRTC may spill a register or two
    CASES = [(next(iter(file)), 90) for file in FILES.values()]
    NO_SPILLS = []


@functools.cache
def nvrtc_missing():
    try:
        importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
    except Exception as error:
        return f"NVRTC is not installed: {error}"
    return None


def test_every_source_file_is_declared():
    assert {path.stem for path in compiler.SOURCES.glob("*.cu")} == set(FILES)


@pytest.mark.parametrize(("variant", "architecture"), CASES, ids=str)
def test_kernel_compiles_without_spilling(variant, architecture):
    need(nvrtc_missing())
    # A mixture's sums fill the registers on purpose, and push out a few scalars of its outer loops.
    options = [] if variant.file == "mixture" else NO_SPILLS
    assert compiler.compile_cubin(variant, architecture, *options).startswith(b"\x7fELF")


def test_a_cubin_is_compiled_once(tmp_path, monkeypatch):
    need(nvrtc_missing())
    monkeypatch.setattr(compiler, "cache_folder", lambda: tmp_path)
    variant = FILES["elementary"].variant(4)
    path = compiler.cached_cubin(variant, 80)
    monkeypatch.setattr(compiler, "compile_cubin", None)
    assert compiler.cached_cubin(variant, 80) == path
    assert list(tmp_path.iterdir()) == [path]
