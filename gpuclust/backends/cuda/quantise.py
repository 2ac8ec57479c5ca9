"""Rounding rows to integer codes for tensor cores. ``quantised.cuh`` describes their layout."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.quantised import BYTES, Precision, Quantiser
from gpuclust.backends.records import Points
from gpuclust.host.types import Float32s, Float64s, Floats, Indices, Int8s

QUANTISE = KernelFile("quantise")
CHUNK, COLUMNS = 64, 64  #: as in ``quantised.cuh``
MOST_FEATURES = 2**15  #: up to here, no sum of products overflows 32 bits
ONE_PLANE = BYTES
#: The high byte holds up to 127, and a product of two vectors fits 32 bits once divided by 256.
TWO_PLANES = Precision(127 * 256 + 127, 2**19)


class Rule(NamedTuple):
    """A `Quantiser` on the card: the struct of ``quantised.cuh``."""

    origin: Floats
    numbers: Float64s
    planes: int

    @classmethod
    def of(cls, gpu: Gpu, quantiser: Quantiser) -> "Rule":
        origin, scale, precision, tolerance = quantiser
        numbers = np.array([scale, *precision, *quantiser.slack_factors, tolerance])
        planes = 1 if precision == ONE_PLANE else 2
        return cls(gpu.driver.to_device(origin), gpu.driver.to_device(numbers), planes)

    @property
    def n_chunks(self) -> int:
        return math.ceil(len(self.origin) * self.planes / CHUNK)


class Codes(NamedTuple):
    """Quantised vectors on the card: the struct of ``quantised.cuh``."""

    words: Int8s
    terms: Float32s
    n_vectors: int
    n_chunks: int
    interleaved: int

    @classmethod
    def for_rows(cls, gpu: Gpu, n_rows: int, rule: Rule) -> "Codes":
        """Return room for the side of a product that may be read in any order."""
        words = gpu.xp.empty((n_rows, rule.n_chunks * CHUNK), np.int8)
        return cls(words, gpu.xp.empty((n_rows, 4), np.float32), n_rows, rule.n_chunks, 1)

    @classmethod
    def for_columns(cls, gpu: Gpu, n_columns: int, rule: Rule) -> "Codes":
        """Return room for the side that is read in whole tiles. It can serve as rows too."""
        padded = math.ceil(n_columns / COLUMNS) * COLUMNS
        return cls.for_rows(gpu, padded, rule)._replace(interleaved=COLUMNS)


def quantise(
    gpu: Gpu, points: Points, rule: Rule, out: Codes, order: Indices | None = None
) -> Codes:
    """Fill `out` with the rows, taken in `order` if there is one, and return it.

    If `out` has room for more vectors than there are rows, the last one repeats.
    """
    variant, blocks = QUANTISE.variant(points.dtype.itemsize), gpu.blocks(32 * out.n_vectors)
    gpu.launch(variant, "quantise", blocks, points, order, rule, out)
    return out
