"""Distances between listed pairs of rows."""

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import GATHER_COST, pair_terms
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.records import Metric, Points
from gpuclust.host.types import Floats, Indices

PAIRED = KernelFile("paired")


def paired_distances(
    gpu: Gpu, points: Points, first: Indices, second: Indices, metric: Metric
) -> Floats:
    out = gpu.xp.empty(len(first), points.dtype)
    how = metric.norm, metric.finish, float(metric.parameter)
    variant = PAIRED.variant(out.itemsize)
    for span in gpu.spans(len(out), GATHER_COST * pair_terms(points, metric), out.itemsize):
        count = span.stop - span.start
        pairs = points, first[span], second[span], count
        gpu.launch(variant, "paired_distances", gpu.blocks(count), *pairs, *how, out[span])
    return out
