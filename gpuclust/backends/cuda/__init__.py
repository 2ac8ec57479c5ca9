"""The CUDA back end: CuPy arrays, and the kernels of ``cuda_kernels/``."""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np

from gpuclust.backends import DeviceError
from gpuclust.backends.auto import card_terms_per_second
from gpuclust.backends.cuda import (
    assign,
    blocks,
    distances,
    edges,
    elementary,
    paired,
    read,
    search,
    sparse_centres,
    sparse_distances,
    stream,
    sums,
)
from gpuclust.backends.cuda.compiler import Variant
from gpuclust.backends.cuda.driver import Driver, Kernel, is_fault
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.cuda.verdicts import Verdicts, pins
from gpuclust.backends.sparse_distances import by_kind


class CudaBackend(Gpu):
    on_host = False

    def __init__(self, driver: Driver, checked: bool = False) -> None:
        """If `checked`, each kernel passes a self-check before its first launch."""
        super().__init__(driver)
        self.failed, self._verdicts = False, Verdicts(driver)
        if checked:
            self._kernel = self._vouched_kernel

    def _vouched_kernel(self, variant: Variant, name: str) -> Kernel:
        try:
            return self._verdicts.kernel(variant, name)
        except DeviceError:
            self.failed = True
            raise

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        try:
            with self.driver.active():
                yield
        except Exception as error:
            if not is_fault(error):
                raise
            self.failed = True
            raise DeviceError(
                f"{self.name} ({self.driver.card.model}) failed with {type(error).__name__}: "
                f"{error} (gpuclust info --check tests the card and its libraries)"
            ) from error

    def describe(self) -> str:
        return f"{self.driver.card.model} (sm_{self.driver.card.architecture})"

    def terms_per_second(self, itemsize: int) -> float:
        card = self.driver.card
        return card_terms_per_second(card.processors, itemsize, card.float64_slowdown)

    def self_checks(self) -> Iterator[tuple[str, bool]]:
        for pin in pins():
            yield f"{pin.case}, {pin.dtype}", self._verdicts.check(pin).passed

    def free_memory(self) -> int:
        with self.active():
            return self.driver.free_memory()

    def to_device(self, array: object) -> np.ndarray:
        with self.active():
            return self.driver.to_device(array)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        with self.active():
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
    own_distances = by_kind(distances.own_distances, sparse_centres.own_distances)
    nearest_two = by_kind(distances.nearest_two, sparse_centres.nearest_two)
    distances = by_kind(distances.distances, sparse_distances.distances)
    nearest = by_kind(assign.nearest, sparse_centres.nearest)
    exact_sums = by_kind(sums.exact_sums, sparse_centres.exact_sums)
    exact_total = sums.exact_total

    search_index = by_kind(search.CudaIndex, sparse_distances.InvertedIndex)
    symmetrized = edges.symmetrized
    component_roots = edges.component_roots

    paired_distances = by_kind(paired.paired_distances, sparse_distances.paired_distances)

    block_memory = blocks.block_memory
    sparse_product = blocks.sparse_product
    block_gram = blocks.block_gram
    block_update = blocks.block_update

    ran_short = stream.ran_short
    stream = stream.stream
