"""The CUDA back end: CuPy arrays, and the kernels of ``cuda_kernels/``."""

import functools
import importlib
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpuclust.backends import DeviceError
from gpuclust.backends.cuda import (
    assign,
    blocks,
    columns,
    distances,
    edges,
    elementary,
    linkage,
    paired,
    read,
    search,
    stream,
    sums,
)
from gpuclust.backends.cuda.driver import INSTALL, Driver
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.records import Array, Points


class CudaBackend(Gpu):
    on_host = False

    def __init__(self, driver: Driver) -> None:
        """Runs one of CuPy's kernels and one of ours, since either compiler may be missing."""
        super().__init__(driver)
        try:
            with self.active():
                found = self.magnitudes(Points.of(self.xp.arange(4, dtype=np.float32)[:, None]))
        except Exception as error:
            raise DeviceError(
                f"{self.describe()} cannot run kernels ({error}); {INSTALL}"
            ) from error
        if found != (1, 3):
            raise DeviceError(f"{self.describe()} computed {found} for the numbers 0 to 3")

    def active(self) -> AbstractContextManager[Any]:
        return self.driver.active()

    def describe(self) -> str:
        return f"{self.driver.card.model} (sm_{self.driver.card.architecture})"

    def free_memory(self) -> int:
        return self.driver.free_memory()

    def to_device(self, array: Any) -> Array:
        return self.driver.to_device(array)

    def to_host(self, array: Array) -> np.ndarray:
        return self.driver.to_host(array)

    @functools.cache  # noqa: B019 (a card lasts as long as the process)
    def family(self, name: str) -> object:
        """The functions that the family's module lists in ``__all__``, bound to this card."""
        module = importlib.import_module(f"{__name__}.{name}")
        bound = {key: functools.partial(getattr(module, key), self) for key in module.__all__}
        return SimpleNamespace(**bound)

    magnitudes = read.magnitudes
    row_norms = read.row_norms
    read = read.read
    elementary = elementary.elementary
    own_distances = distances.own_distances
    nearest_two = distances.nearest_two
    distances = distances.distances
    nearest = assign.nearest
    exact_sums = sums.exact_sums
    exact_total = sums.exact_total

    search_index = search.search_index
    symmetrized = edges.symmetrized
    component_roots = edges.component_roots

    paired_distances = paired.paired_distances
    fold_rows = columns.fold_rows
    first_upset = columns.first_upset

    nearest_clusters = linkage.nearest_clusters
    join_clusters = linkage.join_clusters
    cluster_table = linkage.cluster_table

    block_memory = blocks.block_memory
    sparse_product = blocks.sparse_product
    block_gram = blocks.block_gram
    block_update = blocks.block_update

    ran_short = stream.ran_short
    stream = stream.stream
