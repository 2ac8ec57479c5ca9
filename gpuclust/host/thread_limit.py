"""How many threads the process may use, and the hook through which threadpoolctl limits them.

The package imports this module at once, since `threadpool_limits` only sees pools that are
registered when its block begins.
"""

import functools
import os

import threadpoolctl


def process_threads() -> int:
    """The count that `threadpool_limits` set, or `OMP_NUM_THREADS`, or else the usable cores."""
    return _Controller.limit or _default_threads()


def _default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(asked) if asked.isdecimal() and int(asked) > 0 else _cores()


@functools.cache
def _cores() -> int:
    import joblib

    return int(joblib.cpu_count())  # honours affinity and container quotas


class _Controller(threadpoolctl.LibController):
    """Our pool counts as OpenMP, so that whatever limits scikit-learn's threads limits ours."""

    user_api, internal_api = "openmp", "gpuclust"
    # threadpoolctl finds a pool by its shared library. We have none, so NumPy's stands for it.
    filename_prefixes = ("_multiarray_umath",)
    limit: int | None = None

    def get_num_threads(self) -> int:
        return process_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _Controller.limit = None if num_threads == _default_threads() else max(num_threads, 1)

    def get_version(self) -> None:
        """The library that stands for the pool has no version of ours."""


threadpoolctl.register(_Controller)
