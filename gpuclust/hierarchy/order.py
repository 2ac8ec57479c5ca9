"""An order of points in which every aligned run of 2^k is a cell of a k-d tree.

Clusters are kept in this order. Their positions break ties and choose which side of a merge is
kept, so it is the same on every back end.
"""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float64s, Indices

SMALLEST_RUN = 16  # no back end has smaller leaves
CACHED_RUN = 2**15  # a thread finishes such a run while it is in the cache
SAMPLES = 16  # a few points choose the axis: that is quick, and heavy tails do not mislead it
SORT_CYCLES = 15  # for each coordinate at each level


def spatial_order(backend: Backend, points: Float64s) -> Indices:
    """Sort each run along its widest axis, halve the runs, and repeat."""
    xp, (n, d) = backend.xp, points.shape
    order, low_bits = xp.arange(n), (1 << n.bit_length()) - 1
    keys = xp.empty(points.shape, np.int64)

    def make_keys(start: int, stop: int) -> None:
        """Integers that order as the coordinates do. They end in the row, which so moves too."""
        bits = points[start:stop].view(np.int64)
        keys[start:stop] = (bits ^ (bits >> 63 & 2**63 - 1)) & ~low_bits | order[start:stop, None]

    def sort_level(start: int, stop: int, run: int) -> None:
        whole, step = stop - (stop - start) % run, max(run // SAMPLES, 4)
        parts = [order[start:whole].reshape(-1, run)] if whole > start else []
        parts += [order[whole:stop].reshape(1, -1)] if stop - whole > run // 2 else []
        for runs in parts:
            sample = xp.take(points, runs[:, step // 2 :: step].T, axis=0)
            axes = xp.argmax(sample.max(axis=0) - sample.min(axis=0), axis=1)
            runs[...] = xp.sort(keys.ravel()[runs * d + axes[:, None]], axis=1) & low_bits

    def sort_levels(start: int, stop: int, run: int) -> None:
        for first in range(start, stop, run):
            for halvings in range((run // SMALLEST_RUN).bit_length() - 1):
                sort_level(first, min(first + run, stop), run >> halvings)

    cost = SORT_CYCLES * d if backend.on_host else 0  # a card takes all runs at once
    parallel_for(make_keys, n, cost)
    run = 1 << (n - 1).bit_length()
    while backend.on_host and run > CACHED_RUN:
        parallel_for(sort_level, n, cost, run, multiple=run)
        run //= 2
    parallel_for(sort_levels, n, cost * run.bit_length(), run, multiple=run)
    return order
