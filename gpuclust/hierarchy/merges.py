"""From merges, in whatever order they were found, to SciPy's linkage matrix. On the host."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gpuclust.backends.clusters import Merges
from gpuclust.host.disjoint_sets import find_root, unite
from gpuclust.host.jit import kernel

#: Takes a stage's name, how much of it is done, and how much there is.
Report = Callable[[str, float, float], None]
ENTRIES_PER_CALL = 20_000_000  #: of a table; Ctrl-C is seen between calls
FEW_HEIGHTS = 1000  # are sorted sooner in one step than in two


def joined(parts: Iterable[Merges]) -> Merges:
    return Merges(*map(np.concatenate, zip(Merges.empty(0), *parts, strict=True)))


def renamed(merges: Merges, names: np.ndarray) -> Merges:
    return Merges(names[merges.kept], names[merges.gone], merges.values)


def clamp(merges: Merges, n_names: int) -> None:
    """Raise each value to its children's, which only rounding can have put above it.

    Children must come first, and a merged cluster must go on under the name that was kept.
    """
    _clamp(*merges, np.zeros(n_names))


@kernel
def _clamp(kept: Any, gone: Any, values: Any, heights: Any) -> None:
    for i in range(len(values)):
        values[i] = heights[kept[i]] = max(abs(values[i]), heights[kept[i]], heights[gone[i]])


def linkage_matrix(merges: Merges) -> np.ndarray:
    """For merges that name each side by any of its rows. Equal heights keep their order."""
    order, matrix = stable_order(merges.values), np.empty((len(merges.values), 4))
    _number_nodes(*merges, order, matrix)
    return matrix


def stable_order(heights: np.ndarray) -> np.ndarray:
    """A vectorised sort of the leading bits leaves NumPy's slower stable sort little to do."""
    if len(heights) < FEW_HEIGHTS:
        return heights.argsort(kind="stable")
    low_bits = (1 << len(heights).bit_length()) - 1
    keys = heights.view(np.int64) & ~low_bits | np.arange(len(heights))
    keys.sort()
    keys &= low_bits
    return keys[np.argsort(heights.take(keys), kind="stable")]


@kernel
def _number_nodes(kept: Any, gone: Any, heights: Any, order: Any, matrix: Any) -> None:
    for i, merge in enumerate(order):  # apart from the rest, so that its cache misses overlap
        matrix[i, 0], matrix[i, 1], matrix[i, 2] = kept[merge], gone[merge], heights[merge]
    sets = np.empty((len(order) + 1, 2), np.int32)
    parents, nodes = sets[:, 0], sets[:, 1]
    for row in range(len(sets)):
        parents[row], nodes[row] = -1, row
    for i in range(len(order)):
        a, b = (
            find_root(parents, np.int64(matrix[i, 0])),
            find_root(parents, np.int64(matrix[i, 1])),
        )
        root = unite(parents, a, b)
        matrix[i, 0], matrix[i, 1] = min(nodes[a], nodes[b]), max(nodes[a], nodes[b])
        matrix[i, 3], nodes[root] = -parents[root], len(sets) + i
