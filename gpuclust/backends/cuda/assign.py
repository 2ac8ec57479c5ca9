"""Lloyd's assignment step. Each row keeps one upper and one lower bound, as in Hamerly's method.

With few features, one fused kernel does the whole pass. With many, the rows that fail their bounds
go through the tensor-core screen, and those that it leaves undecided through the defining kernel.
Lists and their lengths stay on the card, so a pass never waits for the host.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import bound_memory, margins
from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import nearest_two, scan_centres, split_memory
from gpuclust.backends.cuda.launch import THREADS, Gpu, RowList, Tape
from gpuclust.backends.cuda.screen import (
    SCREEN,
    SIDE,
    Frame,
    Packed,
    packed_length,
    screen_is_sound,
)
from gpuclust.backends.cuda.sums import Sums, count_rows
from gpuclust.backends.families.kmeans import Assigner
from gpuclust.backends.records import Array, NearestTwo, Points, SumGrid

WIDTHS = (2, 3, 4, 8, 16)  # the fused kernel's row lengths
ASSIGN = KernelFile("assign", WIDTH=WIDTHS)
BOUNDS = KernelFile("bounds")
#: For one pass, the defining kernel beats packing the rows if there are fewer centres than this,
#: or fewer distance terms for each processor than take the time of the screen's wait and launches.
WORTH_PACKING, TERMS_WORTH_PACKING = 128, 2**24


class Bounds(NamedTuple):
    """The struct of ``bounds.cuh``."""

    labels: Array
    upper: Array
    lower: Array
    margins: Array
    drifts: Array | None = None
    n_centres: int = 0

    @classmethod
    def empty(cls, gpu: Gpu, points: Points) -> "Bounds":
        upper, lower = (gpu.xp.empty(len(points), points.dtype) for _ in range(2))
        constants = gpu.driver.to_device(margins(points.dtype, points.n_features))
        return cls(gpu.xp.full(len(points), -1, np.int32), upper, lower, constants)

    def of_rows(self, part: slice) -> "Bounds":
        return Bounds(self.labels[part], self.upper[part], self.lower[part], *self[3:])


def nearest(gpu: Gpu, points: Points, centres: Array) -> Array:
    is_small = len(points) * centres.size < TERMS_WORTH_PACKING * gpu.driver.card.processors
    if points.n_features <= WIDTHS[-1] or len(centres) < WORTH_PACKING or is_small:
        return nearest_two(gpu, points, centres).labels
    bounds = Bounds.empty(gpu, points)
    Screened(gpu, points, centres).relabel(gpu, centres, bounds)
    return bounds.labels


def assigner(
    gpu: Gpu, points: Points, weights: Array | None, n_clusters: int, grid: SumGrid
) -> Assigner:
    return GpuAssigner(gpu, points, weights, n_clusters, grid)


class GpuAssigner:
    """Every pass but the first makes the same launches on its own copy of the centres."""

    def __init__(
        self, gpu: Gpu, points: Points, weights: Array | None, n_clusters: int, grid: SumGrid
    ) -> None:
        xp, d = gpu.xp, points.n_features
        self._gpu, self._points, self._bounds = gpu, points, Bounds.empty(gpu, points)
        self.labels, self.sums = self._bounds.labels, xp.zeros(grid.shape(n_clusters, d), np.int64)
        self._sums = Sums.over(self.sums, weights, grid).staged()
        self._width = next((width for width in WIDTHS if width >= d), d)
        self._centres = xp.zeros((n_clusters, self._width), points.dtype)
        self._drifts = xp.empty(n_clusters, points.dtype)
        self._screened: Screened | None = None
        self._counted = None if self._width in WIDTHS else self.labels.copy()
        self._later_pass: Tape | None = None

    def assign(self, centres: Array) -> None:
        gpu, (k, d) = self._gpu, centres.shape
        if self._width not in WIDTHS and not self._screened:
            self._screened = Screened(gpu, self._points, centres)
        lengths = (
            (self._screened.lengths, self._screened.lengths.size) if self._screened else (None, 0)
        )
        outputs = self._centres, self._width, self._drifts, *lengths
        variant, blocks = BOUNDS.variant(centres.itemsize), math.ceil(32 * k / THREADS)
        gpu.launch(variant, "follow_centres", blocks, centres, k, d, self._bounds.margins, *outputs)
        if self._bounds.drifts is None:
            self._relabel(gpu)
            self._bounds = self._bounds._replace(drifts=self._drifts, n_centres=k)
            return
        if not self._later_pass:
            self._later_pass = Tape(gpu)
            self._relabel(self._later_pass)
        self._later_pass.play()

    def _relabel(self, gpu: Gpu) -> None:
        points, centres, sums = self._points, self._centres, self._sums
        if self._screened:
            self._screened.relabel(gpu, centres, self._bounds)
            count_rows(gpu, points, self.labels, self._counted, sums)
        else:
            variant = ASSIGN.variant(centres.itemsize, self._width)
            blocks = gpu.blocks(len(points), 4 * THREADS)
            arguments = points, centres, len(centres), self._bounds, sums
            gpu.launch(variant, "assign", blocks, *arguments, shared=sums.shared_bytes)


class Screened:
    """Rows with many features. They are packed once, or a slab at a time where memory is short."""

    def __init__(self, gpu: Gpu, points: Points, centres: Array) -> None:
        xp, n, d = gpu.xp, len(points), points.n_features
        self._points = points
        self._frame = Frame.around(gpu, centres) if screen_is_sound(gpu) else None
        affordable = bound_memory(points.data.nbytes, n) // (2 * packed_length(d) + 32)
        self._slab = min(n, max(affordable, SIDE))
        #: Of each slab's lists, the doubtful and the undecided. They must be zero before a pass.
        self.lengths = xp.zeros((math.ceil(n / self._slab), 2), np.int64)
        self._lists = xp.empty((2, self._slab), np.int64)
        self._rows = Packed.empty(gpu, self._slab if self._frame else 0, d)
        self._centres, self._ratio = Packed.empty(gpu, len(centres), d), xp.zeros(1, np.float64)
        self._findings = split_memory(gpu, self._slab, centres)
        self._is_packed = False

    def relabel(self, gpu: Gpu, centres: Array, bounds: Bounds) -> None:
        if self._frame:
            self._frame.pack(gpu, Points.of(centres), self._centres, self._ratio)
        for number, lengths in enumerate(self.lengths):
            part = slice(number * self._slab, (number + 1) * self._slab)
            self._relabel_slab(gpu, self._points[part], centres, bounds.of_rows(part), lengths)
        self._is_packed = len(self.lengths) == 1

    def _relabel_slab(
        self, gpu: Gpu, points: Points, centres: Array, bounds: Bounds, lengths: Array
    ) -> None:
        size, n, rows = centres.itemsize, len(points), RowList()
        if bounds.drifts is not None:
            rows = RowList(self._lists[0], lengths[:1])
            gpu.launch(BOUNDS.variant(size), "list_doubtful", gpu.blocks(n), bounds, n, rows)
        if self._frame:
            if not self._is_packed:
                self._rows = self._frame.pack(gpu, points, self._rows)
            inputs = self._rows, rows, self._centres, self._ratio, 1 / self._frame.scale
            rows = RowList(self._lists[1], lengths[1:])
            gpu.launch(SCREEN.variant(size), "screen", gpu.blocks(n, SIDE), *inputs, bounds, rows)
        found = NearestTwo(*bounds[:3])
        scan_centres(gpu, points, rows, centres, self._findings, found, bounds.margins)
