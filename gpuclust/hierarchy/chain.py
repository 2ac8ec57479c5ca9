"""The nearest-neighbour chain, which merges one pair at a time on the host.

The chain steps from a cluster to its nearest for as long as the steps get shorter. Where they do
not, its last two clusters are each other's nearest, and merge. `table_chain` finds the nearest
clusters in a table, and `box_chain` in a box tree.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.graphs.merges import Merges
from gpuclust.host.jit import helper
from gpuclust.host.types import Float64s, Indices, Int64s, Mask

N_MERGES, LENGTH = range(2)


class Chain(NamedTuple):
    clusters: Indices
    steps: Float64s  #: the value that led to each of them
    holds: Mask  #: for every cluster, whether it is on the chain
    counts: Int64s  #: see `N_MERGES` and `LENGTH`
    merges: Merges

    @classmethod
    def empty(cls, m: int, n_merges: int) -> "Chain":
        path = np.empty(m, np.int64), np.empty(m), np.zeros(m, bool)
        return cls(*path, np.zeros(2, np.int64), Merges.empty(n_merges))


@helper
def extend(chain: Chain, cluster: int, value: float) -> bool:
    """Step to a cluster if that starts the chain or beats its last step, and return whether.

    A step back onto the chain can seem shorter only by rounding, so it counts as a tie.
    """
    length = chain.counts[LENGTH]
    if length and (value >= chain.steps[length - 1] or chain.holds[cluster]):
        return False
    chain.clusters[length], chain.steps[length], chain.holds[cluster] = cluster, value, True
    chain.counts[LENGTH] = length + 1
    return True


@helper
def merge_last_two(chain: Chain) -> tuple[int, int]:
    """Take the last two clusters off, record their merge, and return the kept and the gone one."""
    done, length, merges = chain.counts[N_MERGES], chain.counts[LENGTH] - 2, chain.merges
    a, b = chain.clusters[length], chain.clusters[length + 1]
    merges.kept[done], merges.gone[done] = min(a, b), max(a, b)
    merges.values[done], chain.holds[a], chain.holds[b] = chain.steps[length + 1], False, False
    chain.counts[N_MERGES], chain.counts[LENGTH] = done + 1, length
    return min(a, b), max(a, b)
