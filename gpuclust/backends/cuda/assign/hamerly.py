"""Assignment with one lower bound per row, for few features; see ``cuda_kernels/assign.cu``."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import margins
from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import THREADS, Gpu, Tape
from gpuclust.backends.cuda.sums import Sums
from gpuclust.backends.families.assign import Problem
from gpuclust.host.types import Floats, Int32s, Labels

WIDTHS = (2, 3, 4, 8, 16)  #: the kernel's row lengths
LISTED_WIDTH = 4  #: with more features, a centre has too many neighbours to list
NEIGHBOURS = 32  #: in each list, which therefore needs at least as many centres
ASSIGN = KernelFile("assign", WIDTH=WIDTHS)


class Bounds(NamedTuple):
    labels: Labels
    upper: Floats
    lower: Floats
    margins: Floats
    drifts: Floats
    has_bounds: bool = False


class Neighbourhoods(NamedTuple):
    members: Int32s | None = None
    positions: Floats | None = None
    clearances: Floats | None = None
    drifts: Floats | None = None


class HamerlyAssigner:
    """Every pass but the first makes the same launches, on its own copy of the centres."""

    def __init__(self, gpu: Gpu, problem: Problem, with_neighbours: bool) -> None:
        points, weights, k, grid = problem
        xp, (n, d), dtype = gpu.xp, points.data.shape, points.dtype
        self._gpu, self._points = gpu, points
        width = next(width for width in WIDTHS if width >= d)
        self._variant = ASSIGN.variant(dtype.itemsize, width)
        self.labels, self.sums = xp.full(n, -1, np.int32), xp.zeros(grid.shape(k, d), np.int64)
        self.tally = xp.zeros(2, np.int64)  #: rows that tried neighbours, and that met all centres
        self._sums = Sums.over(self.sums, weights, grid).staged()
        self._centres = xp.zeros((k, 4 if width == 3 else width), dtype)
        constants = gpu.driver.to_device(margins(dtype, d))
        upper, lower = xp.empty((2, n), dtype)
        self._bounds = Bounds(self.labels, upper, lower, constants, xp.empty(k, dtype))
        self._lists = Neighbourhoods()
        if with_neighbours:
            positions = xp.empty((k, NEIGHBOURS, self._centres.shape[1]), dtype)
            members = xp.empty((k, NEIGHBOURS), np.int32)
            self._lists = Neighbourhoods(members, positions, *xp.empty((2, k), dtype))
        self._later_pass: Tape | None = None

    def assign(self, centres: Floats) -> None:
        gpu, (k, d) = self._gpu, centres.shape
        arguments = centres, k, d, self._centres, self._bounds
        gpu.launch(self._variant, "follow_centres", math.ceil(k / THREADS), *arguments)
        if self._later_pass:
            self._later_pass.play()
            return
        self._relabel(gpu, self._bounds, Neighbourhoods())
        self._later_pass = Tape(gpu)
        self._relabel(self._later_pass, self._bounds._replace(has_bounds=True), self._lists)

    def _relabel(self, gpu: Gpu, bounds: Bounds, lists: Neighbourhoods) -> None:
        points, centres, sums, variant = self._points, self._centres, self._sums, self._variant
        k, terms = len(centres), len(centres) * (points.n_features + 2)
        for span in gpu.spans(0 if lists.members is None else k, terms, centres.itemsize):
            blocks = math.ceil(32 * (span.stop - span.start) / THREADS)
            arguments = centres, k, span.start, span.stop, bounds, lists
            gpu.launch(variant, "list_neighbours", blocks, *arguments)
        for span in gpu.spans(len(points), terms, centres.itemsize):
            blocks = gpu.blocks(span.stop - span.start, 4 * THREADS)
            rows, state = (points, span.start, span.stop), (bounds, lists, sums, self.tally)
            gpu.launch(
                variant, "assign", blocks, *rows, centres, k, *state, shared=sums.shared_bytes
            )
