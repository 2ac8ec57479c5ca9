"""The tensor-core screen: rows in half precision, and the check that a card's products suit it.

``cuda_kernels/screen.cuh`` derives the bounds.
"""

import functools
import logging
import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.records import Array, Points

SCREEN = KernelFile("screen")
SIDE, SLICE = 128, 32  #: as in ``screen.cuh``
#: Of a scaled coordinate: 2^11 below half's overflow, and 2^19 above its subnormals.
TYPICAL_SIZE = 32


class Packed(NamedTuple):
    """The struct of ``screen.cuh``."""

    halves: Array
    rounding: Array
    n_rows: int
    length: int

    @classmethod
    def empty(cls, gpu: Gpu, n_rows: int, n_features: int) -> "Packed":
        length = packed_length(n_features)
        halves = gpu.xp.empty((n_rows, length), np.uint16)
        return cls(halves, gpu.xp.empty((n_rows, 4), np.float32), n_rows, length)


def packed_length(n_features: int) -> int:
    return math.ceil(n_features / SLICE) * SLICE


class Frame(NamedTuple):
    """Where packed rows are measured from. Any frame is right; a good one decides more rows."""

    origin: Array
    scale: float  #: a power of two

    @classmethod
    def around(cls, gpu: Gpu, examples: Array) -> "Frame":
        """From medians, so that outliers among the `examples` do not sway it."""
        some = gpu.driver.to_host(examples[:: math.ceil(len(examples) / 64)])
        origin = np.median(some, axis=0)
        spread = float(np.median(np.abs(some - origin).max(axis=1))) or TYPICAL_SIZE
        limit = np.finfo(some.dtype).maxexp * 3 // 4
        power = min(max(math.frexp(spread / TYPICAL_SIZE)[1], -limit), limit)
        return cls(gpu.driver.to_device(origin), 2.0**-power)

    def pack(self, gpu: Gpu, points: Points, out: Packed, ratio: Array | None = None) -> Packed:
        """Fill the first rows of `out`. `ratio`, a float64, rises to their worst rounding."""
        out = out._replace(n_rows=len(points))
        variant, blocks = SCREEN.variant(points.dtype.itemsize), gpu.blocks(32 * len(points))
        gpu.launch(variant, "pack_rows", blocks, points, *self, out, ratio)
        return out


@functools.cache
def screen_is_sound(gpu: Gpu) -> bool:
    """Whether this card's products stay well within the error that the bounds allow.

    No specification promises that, so it is tried on what hurts truncating adders most: one large
    term among many that fall just below its last place, terms of one sign, and cancellation.
    """
    rng = np.random.default_rng(0)
    for length in SLICE, 8 * SLICE:
        vectors = rng.uniform(1.99, 2, (2, SIDE, length))
        vectors[:, :96] *= 2.0 ** -rng.integers(10, 15, (2, 96, 1))
        vectors[:, np.arange(96), np.arange(96) // 32 * (length // 2 - 1)] = 1
        vectors[:, 112:] *= rng.choice([-1000, 1000], (2, 16, length))
        halves = vectors.astype(np.float16)
        sides = [Packed(gpu.driver.to_device(side), None, SIDE, length) for side in halves]
        products = gpu.xp.empty((SIDE, SIDE), np.float32)
        gpu.launch(SCREEN.variant(4), "probe_products", 1, *sides, products)
        x, y = halves.astype(np.float64)
        allowed = length * 2.0**-22 * np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))
        if not (np.abs(gpu.driver.to_host(products) - x @ y.T) <= allowed * 0.6).all():
            message = "gpuclust: the tensor cores of %s round too coarsely; it runs without them"
            logging.getLogger("gpuclust").warning(message, gpu.driver.card.model)
            return False
    return True
