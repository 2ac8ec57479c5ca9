"""Faults of Numba's cache never end a job."""

import importlib
import os
import resource
import subprocess
import sys

import pytest

from gpuclust.selfcheck import digest

MODULE = """
from gpuclust.host.jit import kernel

@kernel
def doubled(x):
    return 2 * x
"""


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Each call gives the kernel as a new process would find it. Its cache is in `tmp_path`."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr("numba.config.CACHE_LOCATOR_CLASSES", "")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "toy_kernel.py").write_text(MODULE)
    yield lambda: importlib.reload(importlib.import_module("toy_kernel")).doubled
    del sys.modules["toy_kernel"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_entry_is_compiled_again_and_mended(fresh_kernel, tmp_path, suffix, kept):
    fresh_kernel()(1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert fresh_kernel()(21) == 42
    mended = fresh_kernel()
    assert mended(4) == 8
    assert mended.stats.cache_hits.total() == 1


def test_code_for_another_type_is_never_run(fresh_kernel, tmp_path):
    first = fresh_kernel()
    first(1), first(1.5)
    integers, floats = sorted(tmp_path.rglob("*.nbc"))
    floats.write_bytes(integers.read_bytes())
    assert fresh_kernel()(1.25) == 2.5


def test_a_cache_that_cannot_be_written_is_passed_over(tmp_path):
    (tmp_path / "toy_kernel.py").write_text(MODULE)
    script = "import toy_kernel; print(toy_kernel.doubled(21))"
    output = subprocess.check_output(
        [sys.executable, "-B", "-c", script],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert output.strip() == b"42"


@pytest.mark.large
def test_numbas_generic_processor_gives_the_same_bits():
    cases = "k-means, many features", "neighbours, many features"
    calls = f"[digest(case, 'float32', 'cpu') for case in {cases}]"
    script = f"from gpuclust.selfcheck import digest; print({calls})"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    found = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert found.strip() == str([digest(case, "float32", "cpu") for case in cases])
