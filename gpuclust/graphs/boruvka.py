"""A minimum spanning tree, by Borůvka's method.

In each round every component of the forest takes its shortest edge to another component. Among
features, a few neighbours of each row, found once, supply most of those edges. Once a row's
neighbours have all joined its component, the last one's distance is a lower bound, and the row
searches again only when that lies below the best edge that its component knows. The back end
searches; the forest is on the host.

Given each row's core distance, an edge is as long as the greatest of its distance and its two rows'
cores. That is HDBSCAN's mutual reachability.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import Neighbors, SearchIndex
from gpuclust.backends.records import Points
from gpuclust.host.disjoint_sets import find_root, unite
from gpuclust.host.jit import kernel
from gpuclust.host.progress import report
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float64s, Floats, Indices, Int32s, Labels

REACH = 2  # times its component's edge: a row that looks so far need not ask in the next round
ENTRIES_PER_CALL = 20_000_000  # of a table; Ctrl-C is seen between calls


class SpanningTree(NamedTuple):
    """The edges, in the order in which they were found."""

    first: Int32s
    second: Int32s
    lengths: Float64s

    def plus(self, other: "SpanningTree") -> "SpanningTree":
        return SpanningTree(*map(np.concatenate, zip(self, other, strict=True)))


class _Forest(NamedTuple):
    """The components so far, and the shortest edge out of each that is known."""

    components: Labels  #: by row, numbered from 0
    partners: Int32s  #: by row: the nearest row known outside its component, or -1
    sizes: Int32s  #: by component
    best: Float64s  #: by component: the length of its edge
    sources: Int32s  #: by component: the row from which that edge leads, or -1
    tree: SpanningTree

    @classmethod
    def of(cls, n: int, labels: Labels | None) -> "_Forest":
        components = np.arange(n, dtype=np.int32) if labels is None else labels.copy()
        sizes = np.ones(n, np.int32) if labels is None else np.bincount(labels).astype(np.int32)
        m = len(sizes)
        tree = SpanningTree(np.empty(m - 1, np.int32), np.empty(m - 1, np.int32), np.empty(m - 1))
        unknown = np.full(m, np.inf), np.full(m, -1, np.int32)
        return cls(components, np.zeros(n, np.int32), sizes, *unknown, tree)

    def joined(self) -> "_Forest":
        """Add each component's edge, and return the forest that is left."""
        m, n = _join(self), len(self.components)
        report("linking", n - m, n - 1)
        return self._replace(sizes=self.sizes[:m], best=self.best[:m], sources=self.sources[:m])


def list_length(points: Points) -> int:
    """Return how many neighbours a row should list. Dearer searches repay longer lists."""
    return min(3 + points.n_features, 16, len(points) - 1)


def spanning_tree(
    backend: Backend,
    index: SearchIndex,
    labels: Labels | None = None,
    cores: Floats | None = None,
    lists: Neighbors | None = None,
) -> SpanningTree:
    """Return the tree of at least two rows, with lengths computed in their working precision.

    Rows that share one of the `labels`, which count from 0, are taken to be joined already.
    A caller that has each row's nearest others passes them as `lists`, which are overwritten.
    All arrays are on the host.
    """
    n, dtype = len(index.points), index.points.dtype
    if labels is not None:  # most neighbours would share the label, so each row lists only itself
        lists = Neighbors(np.zeros((n, 1), dtype), np.arange(n, dtype=np.int32)[:, None])
    elif lists is None:
        lists = Neighbors(*map(backend.to_host, index.neighbors(None, list_length(index.points))))
    forest, lower_bounds = _Forest.of(n, labels), lists.distances[:, -1].copy()
    if cores is not None:
        np.maximum(lower_bounds, cores, out=lower_bounds)
        parallel_for(_raise_to_cores, n, 20 * lists.indices.shape[1], lists, cores)
    resident_cores = None if cores is None else backend.to_device(cores)
    while len(forest.sizes) > 1:
        forest.best[forest.sizes.argmax()] = -np.inf  # it would search most; others will come to it
        _take_listed_edges(forest, lists)
        rows, limits = _rows_to_search(forest, lower_bounds)
        if len(rows):
            limits *= REACH
            asked, components, reach = map(backend.to_device, (rows, forest.components, limits))
            found = index.nearest_other(asked, components, limits=reach, cores=resident_cores)
            found = Neighbors(*map(backend.to_host, found))
            if cores is not None:
                np.maximum(found.distances, cores[rows], out=found.distances)
            _take_answers(forest, lists, lower_bounds, rows, limits, found)
        forest = forest.joined()
    return forest.tree


def table_spanning_tree(
    table: Floats, n: int, labels: Labels | None = None, cores: Float64s | None = None
) -> SpanningTree:
    """Return the tree of a square or condensed table, whose upper triangle each round reads."""
    forest, flat = _Forest.of(n, labels), table.reshape(-1).view()
    flat.flags.writeable = False  # so that one compilation serves both kinds of array
    step, cores = ENTRIES_PER_CALL // n + 1, np.zeros(n) if cores is None else cores
    while len(forest.sizes) > 1:
        nearest = np.full(n, np.inf)
        for start in range(0, n, step):
            _take_table_edges(
                forest, flat, table.ndim == 2, cores, nearest, start, min(start + step, n)
            )
        forest = forest.joined()
    return forest.tree


def graph_spanning_forest(edges: SpanningTree, n: int) -> tuple[SpanningTree, Labels]:
    """Return the tree of each connected component of some `edges`, and each row's component."""
    forest = _Forest.of(n, None)
    while count := _take_graph_edges(forest, edges):
        edges, forest = SpanningTree(*(part[:count] for part in edges)), forest.joined()
    return SpanningTree(*(part[: n - len(forest.sizes)] for part in forest.tree)), forest.components


@kernel
def _take_graph_edges(forest: _Forest, edges: SpanningTree) -> int:
    """Offer each edge to both its components. Move those between two to the front, and count."""
    components, partners, _, best, sources, _ = forest
    (first, second, lengths), count = edges, 0
    for at in range(len(lengths)):
        i, j, length = first[at], second[at], lengths[at]
        if components[i] != components[j]:
            first[count], second[count], lengths[count], count = i, j, length, count + 1
            for row, other in ((i, j), (j, i)):
                if length < best[components[row]]:
                    best[components[row]], sources[components[row]] = length, row
                    partners[row] = other
    return count


@kernel
def _raise_to_cores(start: int, stop: int, lists: Neighbors, cores: Floats) -> None:
    """Turn the distances in some rows' lists into mutual reachabilities, and sort them again."""
    lengths, others = lists
    for i in range(start, stop):
        for place in range(others.shape[1]):
            j, at = others[i, place], place
            length = max(lengths[i, place], cores[i], cores[np.uint32(j)])
            while at and length < lengths[i, at - 1]:
                lengths[i, at], others[i, at], at = lengths[i, at - 1], others[i, at - 1], at - 1
            lengths[i, at], others[i, at] = length, j


@kernel
def _take_table_edges(
    forest: _Forest,
    table: Floats,
    is_square: bool,
    cores: Float64s,
    nearest: Float64s,
    start: int,
    stop: int,
) -> None:
    """Rows pass their entries on to later rows, so a row has met all earlier ones by its turn."""
    components, partners, _, best, sources, _ = forest
    n = len(components)
    for i in range(start, stop):
        before = i * n if is_square else i * (2 * n - i - 3) // 2 - 1
        own, least, partner = components[i], nearest[i], partners[i]
        for j in range(np.uint64(i + 1), np.uint64(n)):
            length = max(abs(table[np.uint64(before) + j]), cores[i], cores[j])
            length = length if components[j] != own else np.inf
            if length < nearest[j]:
                nearest[j], partners[j] = length, i
            if length < least:
                least, partner = length, np.int64(j)
        if least < best[own]:
            best[own], sources[own], partners[i] = least, i, partner


@kernel
def _take_listed_edges(forest: _Forest, lists: Neighbors) -> None:
    """Offer each component the first neighbour outside it in each of its rows' lists."""
    components, partners, _, best, sources, _ = forest
    for i, own in enumerate(components):
        if partners[i] < 0 or best[own] < 0:
            continue
        partners[i] = -1
        for place in range(lists.indices.shape[1]):
            if components[np.uint32(lists.indices[i, place])] != own:
                partners[i] = lists.indices[i, place]
                if lists.distances[i, place] < best[own]:
                    best[own], sources[own] = lists.distances[i, place], i
                break


@kernel
def _rows_to_search(forest: _Forest, lower_bounds: Floats) -> tuple[Indices, Floats]:
    """Return the rows that may have a shorter edge than their component knows, and its length."""
    rows, limits, count = np.empty(len(lower_bounds), np.int64), np.empty_like(lower_bounds), 0
    for row, own in enumerate(forest.components):
        limits[count] = forest.best[np.uint32(own)]
        if lower_bounds[row] < limits[count]:
            rows[count], count = row, count + 1
    return rows[:count], limits[:count]


@kernel
def _take_answers(
    forest: _Forest,
    lists: Neighbors,
    lower_bounds: Floats,
    rows: Indices,
    limits: Floats,
    found: Neighbors,
) -> None:
    """Offer each answer to its component, and make it the whole of the row's list."""
    for at, i in enumerate(rows):
        own, partner, length = forest.components[i], found.indices[at], found.distances[at]
        forest.partners[i], lower_bounds[i] = partner, length if partner >= 0 else limits[at]
        if partner >= 0:
            lists.distances[i, 0] = length
            for place in range(lists.indices.shape[1]):
                lists.indices[i, place] = partner
            if length < forest.best[own]:
                forest.best[own], forest.sources[own] = length, i


@kernel
def _join(forest: _Forest) -> int:
    """Add each component's edge, renumber the components, and return how many are left.

    Edges that would close a cycle are all equally long, so any one of them may be left out.
    """
    components, partners, sizes, best, sources, (first, second, lengths) = forest
    parents, done = -sizes, len(lengths) + 1 - len(sizes)
    for own, i in enumerate(sources):
        if i >= 0:
            a, b = find_root(parents, own), find_root(parents, np.int64(components[partners[i]]))
            if a != b:
                unite(parents, a, b)
                first[done], second[done], lengths[done], done = i, partners[i], best[own], done + 1
    numbers, count = sources, 0  # the sources have served
    for own, parent in enumerate(parents):
        if parent < 0:
            numbers[own], sizes[count], count = count, -parent, count + 1
    for own in range(len(sizes)):
        numbers[own] = numbers[find_root(parents, own)]
    for i, own in enumerate(components):
        components[i] = numbers[np.uint32(own)]
    best[:count], sources[:count] = np.inf, -1
    return count
