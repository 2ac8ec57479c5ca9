"""Compiling as a processor with narrower vectors would, which takes a process of its own."""

import json
import warnings

from gpuclust.backends.cpu import simd
from gpuclust.cli.checks import CHECK_ROWS, CHECKS, fingerprint
from tests.promise.cases import SUBJECTS, draw_case
from tests.promise.results import digest, run

SEEDS = {"medium": 6, "wide": 3}
#: By name: a feature that only wider hosts have, and Numba's name and features for the target.
TARGETS = {
    "AVX2": (
        "+avx512f",
        "haswell",
        "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt,+sse4.1,+sse4.2,-avx512f",
    ),
    "128-bit": ("+avx", "nehalem", "+popcnt,+sse4.1,+sse4.2,-avx"),  # and FMA in software
}


def narrower(target):
    """The variables that choose `target`, or none if this host is no wider."""
    wider, name, features = TARGETS[target]
    if wider not in simd.FEATURES.split(","):
        return {}
    return {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}


def digests():
    """Of the pinned results, and of a few cases of every subject."""
    with warnings.catch_warnings(action="ignore"):
        return {name: fingerprint(name, "cpu", CHECK_ROWS) for name in CHECKS} | {
            f"{name}, {size}, seed {seed}": digest(run(draw_case(name, size, seed)))
            for name in SUBJECTS
            for size, count in SEEDS.items()
            for seed in range(count)
        }


if __name__ == "__main__":
    print(json.dumps(digests()))
