"""An order of points in which every aligned run of 2^k is a cell of a k-d tree.

Clusters are kept in this order. Their positions break ties and choose which side of a merge is
kept, so it is the same on every back end.
"""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.host.types import Float64s, Indices

SMALLEST_RUN = 16  # no back end has smaller leaves
SAMPLES = 16  # a few points choose the axis: that is quick, and heavy tails do not mislead it


def spatial_order(backend: Backend, points: Float64s) -> Indices:
    """Sort each run along its widest axis, halve the runs, and repeat."""
    xp, n = backend.xp, len(points)
    order, low_bits = xp.arange(n), (1 << n.bit_length()) - 1
    # Integers that order as the coordinates do, and end in the row, so that sorting moves both.
    keys = points.view(np.int64)
    keys = ((keys ^ (keys >> 63 & 2**63 - 1)) & ~low_bits | order[:, None]).ravel()
    run = 1 << (n - 1).bit_length()
    while run > SMALLEST_RUN:
        whole = n - n % run
        parts = [order[:whole].reshape(-1, run)] if whole else []
        parts += [order[whole:].reshape(1, -1)] if n - whole > run // 2 else []
        for runs in parts:
            step = max(run // SAMPLES, 4)
            sample = xp.take(points, runs[:, step // 2 :: step].T, axis=0)
            axes = xp.argmax(sample.max(axis=0) - sample.min(axis=0), axis=1)
            runs[...] = xp.sort(keys[runs * points.shape[1] + axes[:, None]], axis=1) & low_bits
        run //= 2
    return order
