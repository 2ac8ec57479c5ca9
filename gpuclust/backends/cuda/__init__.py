"""The CUDA back end: CuPy arrays, and the kernels of ``cuda_kernels/``."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gpuclust.backends import DeviceError
from gpuclust.backends.cuda import assign, distances, elementary, read, sums
from gpuclust.backends.cuda.bind_extra import ExtraPrimitives
from gpuclust.backends.cuda.bind_graphs import GraphsPrimitives
from gpuclust.backends.cuda.bind_hierarchy import HierarchyPrimitives
from gpuclust.backends.cuda.bind_mixture import MixturePrimitives
from gpuclust.backends.cuda.bind_scale import ScalePrimitives
from gpuclust.backends.cuda.bind_spectral import SpectralPrimitives
from gpuclust.backends.cuda.driver import INSTALL, Driver
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.records import Array, Points


class CudaBackend(
    Gpu,
    GraphsPrimitives,
    SpectralPrimitives,
    HierarchyPrimitives,
    MixturePrimitives,
    ExtraPrimitives,
    ScalePrimitives,
):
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

    magnitudes = read.magnitudes
    row_norms = read.row_norms
    read = read.read
    elementary = elementary.elementary
    own_distances = distances.own_distances
    nearest_two = distances.nearest_two
    distances = distances.distances
    nearest = assign.nearest
    assigner = assign.assigner
    exact_sums = sums.exact_sums
    exact_means = sums.exact_means
    exact_total = sums.exact_total
    capped_sums = sums.capped_sums
