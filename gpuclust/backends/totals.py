"""What both back ends' exact sums share on the host."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from gpuclust.backends.records import SumGrid
from gpuclust.host.types import Float64s, Int64s

#: `exact_total` adds 32-bit digits into int64 limbs that span every float64, from 2^-1074 up.
TOTAL_LIMBS = 66


def total_from_limbs(limbs: np.ndarray) -> Fraction:
    used = limbs.nonzero()[0].tolist()
    if not used:
        return Fraction(0)
    total, exponent = 0, 32 * used[0] - 1074
    for digit in reversed(limbs[used[0] : used[-1] + 1].tolist()):
        total = (total << 32) + digit
    return Fraction(total << exponent) if exponent >= 0 else Fraction(total, 1 << -exponent)


def floats_from_limbs(table: Int64s, grid: SumGrid) -> Float64s:
    """Add the limbs from the highest down. Along a slow axis, NumPy adds in order."""
    units = [[math.ldexp(1, grid.low + limb * grid.width)] for limb in reversed(range(grid.limbs))]
    return np.add.reduce(np.multiply(table[:, ::-1], units, order="C"), axis=1)


def unit_tolerance(dtype: np.dtype[Any], n_features: int) -> float:
    """A squared length this near to 1 is left alone, so that normalising twice changes nothing."""
    return 2 * float(np.finfo(dtype).eps) + (n_features + 8) * 2.0**-51
