"""The CPU back end: NumPy arrays, and SIMD Numba kernels on a thread pool."""

import contextlib
import functools
import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType

import numpy as np

from gpuclust.backends import cuda_backend
from gpuclust.backends.auto import cpu_terms_per_second
from gpuclust.backends.cpu import (
    assign,
    blocks,
    distances,
    edges,
    elementary,
    nearest,
    paired,
    read,
    search,
    simd,
    sparse_centres,
    sparse_distances,
    sums,
    totals,
)
from gpuclust.backends.cpu.search.inverted import InvertedIndex
from gpuclust.backends.interchange import gpu_index
from gpuclust.backends.sparse_distances import by_kind
from gpuclust.host import memory
from gpuclust.host.threads import thread_count


class CpuBackend:
    name = "cpu"
    xp: ModuleType = np
    on_host = True
    failed = False

    def active(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def describe(self) -> str:
        features = simd.FEATURES.split(",")
        known = {"+avx512f": "AVX-512", "+avx2": "AVX2", "+neon": "NEON"}
        vectors = next((name for flag, name in known.items() if flag in features), "basic vectors")
        text = f"{simd.CPU_NAME}, {vectors}, {thread_count()} threads"
        return text + "; no hardware FMA, so about 25x slower" * ("-fma" in features)

    def terms_per_second(self, itemsize: int) -> float:
        return cpu_terms_per_second(itemsize)

    def self_checks(self) -> Iterator[tuple[str, bool]]:
        return iter(())

    def free_memory(self) -> int:
        return memory.free_memory()

    def to_device(self, array: object) -> np.ndarray:
        if (index := gpu_index(array)) is not None:
            home = cuda_backend(index)
            return home.to_host(home.to_device(array))
        return np.asarray(array)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    @functools.cache  # noqa: B019 (there is one back end)
    def family(self, name: str) -> object:
        return importlib.import_module(f"{__name__}.{name}")

    magnitudes = staticmethod(read.magnitudes)
    row_norms = staticmethod(read.row_norms)
    read = staticmethod(read.read)
    elementary = staticmethod(elementary.elementary)
    own_distances = staticmethod(by_kind(paired.own_distances, sparse_centres.own_distances))
    distances = staticmethod(by_kind(distances.distances, sparse_distances.distances))
    nearest_two = staticmethod(by_kind(nearest.nearest_two, sparse_centres.nearest_two))
    nearest = staticmethod(by_kind(assign.nearest, sparse_centres.nearest))
    exact_sums = staticmethod(by_kind(sums.exact_sums, sparse_centres.exact_sums))
    exact_total = staticmethod(totals.exact_total)

    search_index = staticmethod(by_kind(search.CpuIndex, InvertedIndex))
    symmetrized = staticmethod(edges.symmetrized)
    component_roots = staticmethod(edges.component_roots)

    paired_distances = staticmethod(
        by_kind(paired.paired_distances, sparse_distances.paired_distances)
    )

    block_memory = staticmethod(blocks.block_memory)
    sparse_product = staticmethod(blocks.sparse_product)
    block_gram = staticmethod(blocks.block_gram)
    block_update = staticmethod(blocks.block_update)

    def stream(self, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return iter(chunks)

    def ran_short(self, error: Exception) -> bool:
        return False
