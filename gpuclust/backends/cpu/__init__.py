"""The CPU back end: NumPy arrays, and SIMD Numba kernels on a thread pool."""

import contextlib
from typing import Any

import llvmlite.binding
import numpy as np
import psutil

from gpuclust.backends import cuda_backend
from gpuclust.backends.cpu import assign, distances, elementary, nearest, read, simd, sums
from gpuclust.backends.cpu.bind_extra import ExtraPrimitives
from gpuclust.backends.cpu.bind_graphs import GraphsPrimitives
from gpuclust.backends.cpu.bind_hierarchy import HierarchyPrimitives
from gpuclust.backends.cpu.bind_mixture import MixturePrimitives
from gpuclust.backends.cpu.bind_scale import ScalePrimitives
from gpuclust.backends.cpu.bind_spectral import SpectralPrimitives
from gpuclust.backends.cpu.threads import thread_count
from gpuclust.backends.interchange import gpu_index


class CpuBackend(
    GraphsPrimitives,
    SpectralPrimitives,
    HierarchyPrimitives,
    MixturePrimitives,
    ExtraPrimitives,
    ScalePrimitives,
):
    name = "cpu"
    xp: Any = np

    def active(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def describe(self) -> str:
        features = simd.FEATURES.split(",")
        known = {"+avx512f": "AVX-512", "+avx2": "AVX2", "+neon": "NEON"}
        vectors = next((name for flag, name in known.items() if flag in features), "basic vectors")
        text = f"{llvmlite.binding.get_host_cpu_name()}, {vectors}, {thread_count()} threads"
        return text + "; no hardware FMA, so about 25x slower" * ("-fma" in features)

    def free_memory(self) -> int:
        return int(psutil.virtual_memory().available)

    def to_device(self, array: Any) -> np.ndarray:
        if (index := gpu_index(array)) is not None:
            with (home := cuda_backend(index)).active():
                return home.to_host(home.to_device(array))
        return np.asarray(array)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    magnitudes = staticmethod(read.magnitudes)
    row_norms = staticmethod(read.row_norms)
    read = staticmethod(read.read)
    elementary = staticmethod(elementary.elementary)
    own_distances = staticmethod(distances.own_distances)
    distances = staticmethod(distances.distances)
    nearest_two = staticmethod(nearest.nearest_two)
    nearest = staticmethod(assign.nearest)
    assigner = staticmethod(assign.assigner)
    exact_sums = staticmethod(sums.exact_sums)
    exact_means = staticmethod(sums.exact_means)
    exact_total = staticmethod(sums.exact_total)
    capped_sums = staticmethod(sums.capped_sums)
