"""Lloyd's assignment step. Each row keeps one upper and one lower bound, as in Hamerly's method.

With few features, one fused kernel does the whole pass. With many, the rows that fail their bounds
go through the tensor-core screen, and those that it leaves undecided through the defining kernel.
Lists and their lengths stay on the card, so a pass never waits for the host.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Assigner
from gpuclust.backends.bounds import bound_memory, margins
from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import nearest_two, scan_centres
from gpuclust.backends.cuda.launch import THREADS, Gpu, RowList
from gpuclust.backends.cuda.screen import (
    SCREEN,
    SIDE,
    Frame,
    Packed,
    packed_length,
    screen_is_sound,
)
from gpuclust.backends.cuda.sums import Sums, count_rows
from gpuclust.backends.records import Array, NearestTwo, Points, SumGrid

WIDTHS = (2, 3, 4, 8, 16)  # the fused kernel's row lengths
ASSIGN = KernelFile("assign", WIDTH=WIDTHS)
BOUNDS = KernelFile("bounds")
WORTH_PACKING = 128  # centres: with fewer, one pass of the defining kernel beats packing the rows


class Bounds(NamedTuple):
    """The struct of ``bounds.cuh``."""

    labels: Array
    upper: Array
    lower: Array
    margins: Array
    drifts: Array | None = None
    largest_drift: Array | None = None

    @classmethod
    def empty(cls, gpu: Gpu, points: Points) -> "Bounds":
        upper, lower = gpu.xp.empty((2, len(points)), points.dtype)
        constants = gpu.driver.to_device(margins(points.dtype, points.n_features))
        return cls(gpu.xp.full(len(points), -1, np.int32), upper, lower, constants)

    def of_rows(self, part: slice) -> "Bounds":
        return Bounds(self.labels[part], self.upper[part], self.lower[part], *self[3:])


def assigner(
    gpu: Gpu, points: Points, weights: Array | None, n_clusters: int, grid: SumGrid
) -> Assigner:
    return GpuAssigner(gpu, points, weights, n_clusters, grid)


def nearest(gpu: Gpu, points: Points, centres: Array) -> Array:
    if points.n_features <= WIDTHS[-1] or len(centres) < WORTH_PACKING:
        return nearest_two(gpu, points, centres).labels
    bounds = Bounds.empty(gpu, points)
    Screened(gpu, points, centres).relabel(centres, bounds)
    return bounds.labels


class GpuAssigner:
    def __init__(
        self, gpu: Gpu, points: Points, weights: Array | None, n_clusters: int, grid: SumGrid
    ) -> None:
        xp, d = gpu.xp, points.n_features
        self._gpu, self._points, self._bounds = gpu, points, Bounds.empty(gpu, points)
        self.labels, self.sums = self._bounds.labels, xp.zeros(grid.shape(n_clusters, d), np.int64)
        self._sums = Sums.over(self.sums, weights, grid)
        self._width = next((width for width in WIDTHS if width >= d), d)
        self._centres = xp.zeros((n_clusters, self._width), points.dtype)
        self._drifts, self._largest = xp.empty(n_clusters, points.dtype), xp.empty(1, np.float64)
        self._screened: Screened | None = None
        self._counted = None if self._width in WIDTHS else self.labels.copy()

    def assign(self, centres: Array) -> None:
        gpu, points, bounds, size = self._gpu, self._points, self._bounds, centres.itemsize
        self._largest.fill(0)
        inputs = centres, *centres.shape, bounds.margins
        outputs = self._centres, self._width, self._drifts, self._largest
        blocks = math.ceil(32 * len(centres) / THREADS)
        gpu.launch(BOUNDS.variant(size), "follow_centres", blocks, *inputs, *outputs)
        if self._width in WIDTHS:
            variant, blocks = (
                ASSIGN.variant(size, self._width),
                gpu.blocks(len(points), 4 * THREADS),
            )
            arguments = points, self._centres, len(centres), bounds, self._sums
            gpu.launch(variant, "assign", blocks, *arguments, shared=self._sums.shared_bytes)
        else:
            self._screened = self._screened or Screened(gpu, points, centres)
            self._screened.relabel(centres, bounds)
            count_rows(gpu, points, self.labels, self._counted, self._sums)
        self._bounds = bounds._replace(drifts=self._drifts, largest_drift=self._largest)


class Screened:
    """Rows with many features. They are packed once, or a slab at a time where memory is short."""

    def __init__(self, gpu: Gpu, points: Points, centres: Array) -> None:
        xp, d = gpu.xp, points.n_features
        self._gpu, self._points = gpu, points
        self._frame = Frame.around(gpu, centres) if screen_is_sound(gpu) else None
        affordable = bound_memory(points.data.nbytes, len(points)) // (2 * packed_length(d) + 32)
        self._slab = min(len(points), max(affordable, SIDE))
        self._counters = xp.empty(3, np.int64)
        self._doubtful = RowList(xp.empty(self._slab, np.int64), self._counters[:1])
        self._undecided = RowList(xp.empty(self._slab, np.int64), self._counters[1:2])
        self._rows = Packed.empty(gpu, self._slab if self._frame else 0, d)
        self._centres = Packed.empty(gpu, len(centres), d)
        self._is_packed = False

    def relabel(self, centres: Array, bounds: Bounds) -> None:
        for start in range(0, len(self._points), self._slab):
            part = slice(start, start + self._slab)
            self._relabel_slab(self._points[part], centres, bounds.of_rows(part))
        self._is_packed = self._slab == len(self._points)

    def _relabel_slab(self, points: Points, centres: Array, bounds: Bounds) -> None:
        gpu, size, n, rows = self._gpu, centres.itemsize, len(points), RowList()
        self._counters.fill(0)
        if bounds.drifts is not None:
            rows = self._doubtful
            gpu.launch(BOUNDS.variant(size), "list_doubtful", gpu.blocks(n), bounds, n, rows)
        if self._frame:
            if not self._is_packed:
                self._rows = self._frame.pack(gpu, points, self._rows)
            ratio = self._counters[2:].view(np.float64)
            self._frame.pack(gpu, Points.of(centres), self._centres, ratio)
            inputs = self._rows, rows, self._centres, ratio, 1 / self._frame.scale
            rows = self._undecided
            gpu.launch(SCREEN.variant(size), "screen", gpu.blocks(n, SIDE), *inputs, bounds, rows)
        scan_centres(gpu, points, rows, centres, bounds.margins, NearestTwo(*bounds[:3]))
