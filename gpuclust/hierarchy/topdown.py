"""Divisive clustering: split the worst cluster in two, again and again."""

import heapq
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.hierarchy.cut import Stop
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s, Floats, Indices, Labels

Centres: TypeAlias = tuple[Floats | None, Floats | None]  #: of the two halves of a split


class Part(NamedTuple):
    """A cluster."""

    rows: Indices  #: its row numbers, rising
    height: float  #: how loose it is: the height of its split in the tree
    urgency: float  #: the cluster with the most is split next
    centre: Floats | None = None  #: if the method has centres
    squares: Floats | None = None  #: and then each row's squared distance from the centre
    totals: Float64s | None = None  #: if it needs each row's total distance to the others


class Division(NamedTuple):
    leaves: list[Part]  #: the clusters, in the order of their first rows
    linkage_matrix: Float64s  #: over those leaves; the first split is its last row
    centres: list[Centres]  #: of the two nodes in each row of the matrix

    @property
    def sizes(self) -> Indices:
        return np.array([len(leaf.rows) for leaf in self.leaves])

    def labels(self, backend: Backend) -> Labels:
        labels = backend.xp.empty(sum(len(leaf.rows) for leaf in self.leaves), np.int32)
        for label, leaf in enumerate(self.leaves):
            labels[leaf.rows] = label
        return labels


def divide(root: Part, split: Callable[[Part], tuple[Part, Part] | None], stop: Stop) -> Division:
    """Split until there are enough clusters, or each is below the height or cannot be split.

    `split` returns None for a cluster that it cannot split. Ties go to the older cluster.
    """
    parts, queue = {0: root}, [(-root.urgency, 0)]
    splits: list[tuple[int, float, Centres]] = []  # split i makes nodes 2i + 1 and 2i + 2
    while queue and len(parts) < (stop.n_clusters or math.inf):
        report("splitting", len(parts), stop.n_clusters or len(parts) + len(queue))
        node = heapq.heappop(queue)[1]
        part = parts[node]
        if len(part.rows) < 2 or part.height < (stop.height or 0) or not (halves := split(part)):
            continue
        del parts[node]
        for child, half in enumerate(halves, 2 * len(splits) + 1):
            parts[child] = half
            heapq.heappush(queue, (-half.urgency, child))
        ceiling = splits[(node - 1) // 2][1] if node else math.inf  # only rounding can pass it
        splits.append((node, min(part.height, ceiling), (halves[0].centre, halves[1].centre)))
    return _as_merges(parts, splits)


def _as_merges(parts: dict[int, Part], splits: list[tuple[int, float, Centres]]) -> Division:
    """The splits read backwards are merges."""
    leaves = sorted(parts, key=lambda node: int(parts[node].rows[0]))
    numbers = {node: number for number, node in enumerate(leaves)}
    counts, merges = [1] * len(leaves), np.empty((len(splits), 4))
    for row, (node, height, _) in enumerate(reversed(splits)):
        last = 2 * (len(splits) - row)
        left, right = numbers[last - 1], numbers[last]
        numbers[node] = len(counts)
        counts.append(counts[left] + counts[right])
        merges[row] = left, right, height, counts[-1]
    return Division([parts[node] for node in leaves], merges, [pair for *_, pair in splits[::-1]])
