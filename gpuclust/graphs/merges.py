"""From merges, in whatever order they were found, to SciPy's linkage matrix. On the host."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuclust.host.disjoint_sets import attach, find_root, unite
from gpuclust.host.jit import allocating_kernel, kernel
from gpuclust.host.threads import gather
from gpuclust.host.types import Float64s, Indices, Int32s, Integers


class Merges(NamedTuple):
    """Pairs that were joined, each side named by a number, and the values that joined them.

    The edges of a minimum spanning tree are the merges of single linkage.
    """

    kept: Int32s
    gone: Int32s
    values: Float64s

    @classmethod
    def empty(cls, count: int) -> "Merges":
        return cls(np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count))

    def head(self, count: int) -> "Merges":
        return Merges(self.kept[:count], self.gone[:count], self.values[:count])


def joined(parts: Iterable[Merges]) -> Merges:
    return Merges(*map(np.concatenate, zip(Merges.empty(0), *parts, strict=True)))


def renamed(merges: Merges, names: Integers) -> Merges:
    names = names.astype(np.int32, copy=False)
    return Merges(gather(names, merges.kept), gather(names, merges.gone), merges.values)


@allocating_kernel
def clamp(merges: Merges, n_names: int) -> None:
    """Raise each value to its children's, which only rounding can have put above it.

    Children must come first, and a merged cluster must go on under the name that was kept.
    """
    (kept, gone, values), heights = merges, np.zeros(n_names)
    for i in range(len(values)):
        values[i] = heights[kept[i]] = max(abs(values[i]), heights[kept[i]], heights[gone[i]])


def linkage_matrix(merges: Merges, sizes: Indices | None = None) -> Float64s:
    """Return the matrix of merges that name each side by any of its leaves.

    Equal heights keep their order. A leaf is one row, unless `sizes` says how many.
    """
    order, matrix = stable_order(merges.values), np.empty((len(merges.values), 4))
    sets = np.empty((len(order) + 1, 2), np.int32)
    sets[:, 0] = -1 if sizes is None else -sizes
    matrix[:, 0], matrix[:, 1], matrix[:, 2] = (gather(field, order) for field in merges)
    _number_nodes(sets, matrix)
    return matrix


def stable_order(heights: Float64s) -> Indices:
    """Return the stable order of heights that are not negative.

    A vectorised sort of the leading bits leaves NumPy's much slower stable sort little to do.
    """
    low_bits = (1 << len(heights).bit_length()) - 1
    keys = heights.view(np.int64) & ~low_bits | np.arange(len(heights))
    keys.sort()
    keys &= low_bits
    if not np.bitwise_or.reduce(heights.view(np.int64)) & low_bits:  # as for widened float32
        return keys
    return keys[np.argsort(heights.take(keys), kind="stable")]


@kernel
def _number_nodes(sets: Int32s, matrix: Float64s) -> None:
    """Replace the leaves that name each merge's sides by the sides' nodes, and add its size."""
    parents, nodes = sets[:, 0], sets[:, 1]
    for row in range(len(sets)):
        nodes[row] = row
    for i in range(len(matrix)):
        a = find_root(parents, np.int64(matrix[i, 0]))
        b = find_root(parents, np.int64(matrix[i, 1]))
        if a == matrix[i, 0] and b == matrix[i, 1]:  # the kept name stays a root
            attach(parents, a, b)
        elif unite(parents, a, b) == b:
            a, b = b, a
        matrix[i, 0], matrix[i, 1] = min(nodes[a], nodes[b]), max(nodes[a], nodes[b])
        matrix[i, 3], nodes[a] = -parents[a], len(sets) + i
