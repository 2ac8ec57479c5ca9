"""How far a computed distance may lie from the true one. Every pruning bound starts here.

The defining squared distance s over d features makes d subtractions and d fused additions, each
with relative error u (half the machine epsilon), and no term is negative. So with D the true
distance, ``|s - D²| <= (d + 2)·u·D² + d·η``, where η is the smallest subnormal. That holds in any
order of summation. Taking roots, `sqrt(s)` is within ``(d + 2)·u/2·D + sqrt(d·η)`` of D.

An upper bound is ``sqrt(s)·grow + floor`` and a lower bound ``sqrt(s)·shrink - floor``. Each is
widened by four times that error: once to reach D from the distance that was computed, once more to
reach any distance that was skipped, and the rest to pay for rounding the bound itself. Hence
``upper < lower`` proves that the skipped distance would have come out strictly larger.
"""

import functools
import math
from typing import Any

import numpy as np

from gpuclust.host import workspace

# The entries of `margins`. UP and DOWN are factors that round a positive sum outward.
GROW, SHRINK, FLOOR, UP, DOWN = range(5)


@functools.cache
def margins(dtype: np.dtype[Any], n_features: int) -> np.ndarray:
    """The constants for bounds on distances over `n_features`, in the working precision."""
    info = np.finfo(dtype)
    epsilon = float(info.eps)
    relative = (n_features + 8) * epsilon
    floor = 4 * math.sqrt(n_features * float(info.smallest_subnormal))
    entries = 1 + relative, max(1 - relative, 0), floor, 1 + 2 * epsilon, 1 - 2 * epsilon
    return np.array(entries, dtype)


def bound_memory(points_bytes: int, n_rows: int) -> int:
    """Bytes that bounds and packed copies may take: the input again, and a little per row.

    A workspace that is short of memory allows less.
    """
    space = workspace.current()
    return int(space.bound_share * points_bytes) + min(space.bound_extra, 2048 * n_rows)
