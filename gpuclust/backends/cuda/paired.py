"""Distances between listed pairs of rows."""

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.records import Metric, Points
from gpuclust.host.types import Floats, Indices

PAIRED = KernelFile("paired")


def paired_distances(
    gpu: Gpu, points: Points, first: Indices, second: Indices, metric: Metric
) -> Floats:
    out = gpu.xp.empty(len(first), points.dtype)
    how = metric.norm, metric.finish, float(metric.parameter)
    arguments = points, first, second, len(out), *how, out
    gpu.launch(PAIRED.variant(out.itemsize), "paired_distances", gpu.blocks(len(out)), *arguments)
    return out
