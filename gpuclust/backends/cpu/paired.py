"""Distances between listed pairs of rows."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.distances import Measure
from gpuclust.backends.cpu.read import N_FEATURES, read_listed, source_of
from gpuclust.backends.cpu.tiles import PANEL, finished, panel_norms
from gpuclust.backends.records import Metric, Points
from gpuclust.host.jit import kernel
from gpuclust.host.threads import Chunks, parallel, scratch
from gpuclust.host.types import Floats, Indices, Int64s


def paired_distances(points: Points, first: Indices, second: Indices, metric: Metric) -> Floats:
    out, source = np.empty(len(first), points.dtype), source_of(points)
    lanes, d = simd.WIDE // points.dtype.itemsize, points.n_features

    def worker(chunks: Chunks) -> None:
        buffer = scratch(lanes * (2 * d + PANEL) + d, points.dtype)
        for start, stop in chunks:
            _paired_distances(start, stop, source, first, second, Measure.of(metric), buffer, out)

    parallel(worker, len(first), 4 + 4 * d)
    return out


@kernel
def _paired_distances(
    start: int,
    stop: int,
    source: Int64s,
    first: Indices,
    second: Indices,
    how: Measure,
    buffer: Floats,
    out: Floats,
) -> None:
    """Each lane takes one pair, and measures its difference from zero. Gathering is the cost."""
    tile, d = simd.pointer(buffer), source[N_FEATURES]
    lanes = simd.wide_lanes(tile)
    other, panel = simd.advance(tile, lanes * d), simd.advance(tile, 2 * lanes * d)
    zeros = simd.advance(panel, PANEL * lanes)
    for at in range(start, stop, lanes):
        count = min(lanes, stop - at)
        read_listed(source, simd.advance(simd.pointer(first), at), count, tile, 1, lanes)
        read_listed(source, simd.advance(simd.pointer(second), at), count, other, 1, lanes)
        for f in range(0, d * lanes, lanes):
            simd.store(tile, f, simd.load_wide(tile, f) - simd.load_wide(other, f))
        panel_norms(tile, zeros, (0, 0, 0, 0), d, how.norm, how.parameter, panel)
        simd.store(panel, 0, finished(simd.load_wide(panel, 0), how.finish, how.parameter))
        for lane in range(count):
            simd.pointer(out)[at + lane] = panel[lane]
