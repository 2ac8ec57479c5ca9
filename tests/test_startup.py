"""Compiling, caching, and hosts other than this one."""

import os
import subprocess
import sys

from gpuclust.backends.cpu import simd
from gpuclust.cli.checks import fingerprint

NAME = "KMeans, many features"
SCRIPT = f"from gpuclust.cli.checks import *; print(fingerprint({NAME!r}, 'cpu', 900))"
AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt,+sse4.1,+sse4.2,-avx512f"


def narrower_vectors():
    """The variables that make an AVX-512 host compile as a laptop would."""
    return {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": AVX2} if simd.AVX512 else {}


def test_a_first_run_says_why_it_is_slow_and_other_vectors_give_the_same_bits(tmp_path):
    environment = {**os.environ, **narrower_vectors(), "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
        )
        for _ in range(2)
    )
    assert first.stderr.count("compiling kernels") == 1
    assert second.stderr == ""
    assert first.stdout.strip() == second.stdout.strip() == fingerprint(NAME, "cpu", 900)
