"""Compiling, caching, and hosts other than this one."""

import os
import subprocess
import sys

import pytest

from gpuclust.cli.checks import fingerprint
from tests.promise.vectors import narrower

NAME = "KMeans, many features"
SCRIPT = f"from gpuclust.cli.checks import *; print(fingerprint({NAME!r}, 'cpu', 900))"


@pytest.mark.large
def test_a_first_run_says_why_it_is_slow_and_other_vectors_give_the_same_bits(tmp_path):
    environment = {**os.environ, **narrower("AVX2"), "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
        )
        for _ in range(2)
    )
    assert first.stderr.count("compiling kernels") == 1
    assert second.stderr == ""
    assert first.stdout.strip() == second.stdout.strip() == fingerprint(NAME, "cpu", 900)
