"""Compiling, caching, and hosts other than this one."""

import os
import subprocess
import sys

from gpuclust.cli.checks import fingerprint

NAME = "KMeans, many features"
SCRIPT = f"from gpuclust.cli.checks import *; print(fingerprint({NAME!r}, 'cpu', 900))"
AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt,+sse4.1,+sse4.2,-avx512f"


def test_a_first_run_says_why_it_is_slow_and_other_vectors_give_the_same_bits(tmp_path):
    from gpuclust.backends.cpu import simd

    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    if simd.AVX512:
        environment |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": AVX2}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
        )
        for _ in range(2)
    )
    assert first.stderr.count("compiling kernels") == 1
    assert second.stderr == ""
    assert first.stdout.strip() == second.stdout.strip() == fingerprint(NAME, "cpu", 900)
