"""Passes over every element of `Points`."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.records import FLOAT64, Magnitudes, Points
from gpuclust.host.types import Float64s, Floats, Numbers

READ = KernelFile("read")


def _flattened(points: Points) -> Points:
    """One long column if the layout allows it, which spares the kernels a division."""
    if points.norms is None and points.data.flags.c_contiguous:
        return Points(points.data.reshape(-1, 1), points.dtype)
    return points


def read(gpu: Gpu, points: Points) -> Floats:
    out = gpu.xp.empty(points.data.shape, points.dtype)
    gpu.launch(
        READ.variant(out.itemsize), "read_rows", gpu.blocks(out.size), _flattened(points), out
    )
    return out


def magnitudes(gpu: Gpu, points: Points) -> Magnitudes:
    if points.norms is None and points.data.flags.f_contiguous:  # any order will do
        points = Points(points.data.T, points.dtype)
    found, size = gpu.xp.zeros(2, np.uint64), points.dtype.itemsize
    gpu.launch(
        READ.variant(size), "magnitudes", gpu.blocks(points.data.size), _flattened(points), found
    )
    largest, complement = gpu.driver.to_host(found)
    values = np.array([~complement, largest]).astype(f"u{size}").view(points.dtype).tolist()
    return Magnitudes(values[0] if complement else math.inf, values[1])


def row_norms(gpu: Gpu, data: Numbers, centred: bool) -> Float64s:
    norms = gpu.xp.empty((len(data), 2), np.float64)
    gpu.launch(
        READ.variant(8), "row_norms", gpu.blocks(len(data)), Points(data, FLOAT64), centred, norms
    )
    return norms
