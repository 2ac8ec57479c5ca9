"""Distances between pairs of rows, with a pair in each lane. Gathering the rows is the cost."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.box_tree import add_term
from gpuclust.backends.cpu.distances import Measure
from gpuclust.backends.cpu.microkernels import exp, log
from gpuclust.backends.cpu.read import N_FEATURES, read_listed, read_rows, source_of
from gpuclust.backends.cpu.tiles import finished
from gpuclust.backends.records import Metric, Norm, Points
from gpuclust.host.jit import kernel
from gpuclust.host.threads import Chunks, parallel, scratch
from gpuclust.host.types import Floats, Indices, Int64s, Integers, Labels


def paired_distances(points: Points, first: Indices, second: Indices, metric: Metric) -> Floats:
    return _distances(points, first, points, second, metric)


def own_distances(points: Points, centres: Floats, labels: Labels) -> Floats:
    return _distances(points, np.empty(0, np.int64), Points.of(centres), labels, Metric())


def _distances(
    points: Points, first: Indices, others: Points, second: Integers, metric: Metric
) -> Floats:
    """Measure from ``points[first]``, or all rows if `first` is empty, to ``others[second]``."""
    out, d = np.empty(len(second), points.dtype), points.n_features
    pairs = source_of(points), first, source_of(others), second, Measure.of(metric)

    def worker(chunks: Chunks) -> None:
        width = 16 * max(1, 64 // d)
        buffers = scratch(2 * width * d, points.dtype), np.empty(width, np.int64)
        for start, stop in chunks:
            _measure(start, stop, *pairs, *buffers, out)

    parallel(worker, len(out), 4 + d * (4 if len(first) else 1))
    return out


@kernel
def _measure(
    start: int,
    stop: int,
    source: Int64s,
    first: Indices,
    others: Int64s,
    second: Integers,
    how: Measure,
    buffer: Floats,
    partners: Indices,
    out: Floats,
) -> None:
    d, width = source[N_FEATURES], len(partners)
    x, y = simd.pointer(buffer), simd.advance(simd.pointer(buffer), width * d)
    for pair in range(start, stop, width):
        count = min(width, stop - pair)
        if len(first):
            read_listed(source, simd.advance(simd.pointer(first), pair), count, x, 1, width)
        else:
            read_rows(source, pair, count, x, 1, width)
        for i in range(count):
            simd.pointer(partners)[i] = simd.pointer(second)[pair + i]
        read_listed(others, simd.pointer(partners), count, y, 1, width)
        for i in range(0, count, simd.line_lanes(x)):
            total = powers = simd.fill(simd.load_line(x, 0), 0)
            for at in range(i, width * d, width):
                total = add_term(how.norm, total, simd.load_line(x, at) - simd.load_line(y, at))
            if how.norm == Norm.MINKOWSKI:
                for at in range(i, width * d, width):
                    t = simd.absolute(simd.load_line(x, at) - simd.load_line(y, at))
                    powers = powers + simd.where(t > 0, exp(log(t / total) * how.parameter), 0)
                total = simd.where(total > 0, total * exp(log(powers) / how.parameter), 0)
            simd.store(x, i, finished(total, how.finish, how.parameter))
        for i in range(count):
            simd.pointer(out)[pair + i] = x[i]
