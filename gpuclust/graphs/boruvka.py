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
from gpuclust.backends.neighbors import Neighbors, SearchIndex, tree_is_cheaper
from gpuclust.backends.records import Points
from gpuclust.graphs.merges import Merges
from gpuclust.host.disjoint_sets import find_root, unite
from gpuclust.host.jit import kernel
from gpuclust.host.progress import report
from gpuclust.host.threads import gather, parallel_for
from gpuclust.host.types import Float64s, Floats, Indices, Int32s, Labels
from gpuclust.rows.features import AnyPoints

REACH = 2  # times its component's edge: a row that looks so far need not ask in the next round
#: In a tree, near limits are cheap. There a row looks through about twice the volume that it must,
#: and in large components that know no edge, one row in this many first finds a limit for the rest.
SAMPLE_STEP = 64
LIST_CYCLES = 4  # of a pass, for each listed neighbour
ENTRIES_PER_CALL = 20_000_000  # of a table; Ctrl-C is seen between calls


class _Forest(NamedTuple):
    """The components so far, and the shortest edge out of each that is known."""

    components: Labels  #: by row, numbered from 0
    partners: Int32s  #: by row: the nearest row known outside its component, or -1
    sizes: Int32s  #: by component
    best: Float64s  #: by component: the length of its edge
    sources: Int32s  #: by component: the row from which that edge leads, or -1
    tree: Merges

    @classmethod
    def of(cls, n: int, labels: Labels | None) -> "_Forest":
        components = np.arange(n, dtype=np.int32) if labels is None else labels.copy()
        sizes = np.ones(n, np.int32) if labels is None else np.bincount(labels).astype(np.int32)
        m = len(sizes)
        unknown = np.full(m, np.inf), np.full(m, -1, np.int32)
        return cls(components, np.arange(n, dtype=np.int32), sizes, *unknown, Merges.empty(m - 1))

    def joined(self) -> "_Forest":
        """Add each component's edge, and return the forest that is left."""
        targets = gather(self.components, gather(self.partners, self.sources))
        m, n = _join(self, targets, -self.sizes), len(self.components)
        self.components[:] = gather(self.sources, self.components)
        self.best[:m], self.sources[:m] = np.inf, -1
        report("linking", n - m, n - 1)
        return self._replace(sizes=self.sizes[:m], best=self.best[:m], sources=self.sources[:m])


class _Known(NamedTuple):
    """What is known of each row's edges out of its component."""

    lengths: Floats  #: of the edge to its partner, or infinity
    lower_bounds: Floats  #: on the length of any edge that is not in its list


def has_tree(points: AnyPoints) -> bool:
    """Return whether a search of these rows goes straight to a box tree."""
    return isinstance(points, Points) and tree_is_cheaper(len(points), points.n_features)


def list_length(points: AnyPoints) -> int:
    """Return how many neighbours a row should list. Dearer searches repay longer lists."""
    return min(3 + points.n_features, 16, len(points) - 1)


def spanning_tree(
    backend: Backend,
    index: SearchIndex,
    labels: Labels | None = None,
    cores: Floats | None = None,
    lists: Neighbors | None = None,
) -> Merges:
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
    forest, cost = _Forest.of(n, labels), LIST_CYCLES * lists.indices.shape[1]
    known = _Known(np.full(n, np.inf, dtype), lists.distances[:, -1].copy())
    if cores is not None:
        np.maximum(known.lower_bounds, cores, out=known.lower_bounds)
        parallel_for(_raise_to_cores, n, cost, lists, cores)
    resident_cores = None if cores is None else backend.to_device(cores)
    # Which rows search, and how far, decides among equal edges, and single linkage's are pinned.
    is_thrifty = cores is not None and has_tree(index.points)
    reach = 1 + 0.6 / index.points.n_features if is_thrifty else REACH

    def doubtful_rows(forest: _Forest) -> Indices:
        return np.flatnonzero(known.lower_bounds < gather(forest.best, forest.components))

    def search(forest: _Forest, rows: Indices) -> None:
        limits = gather(forest.best, gather(forest.components, rows)).astype(dtype) * reach
        asked, components, farthest = map(backend.to_device, (rows, forest.components, limits))
        found = index.nearest_other(asked, components, limits=farthest, cores=resident_cores)
        found = Neighbors(*map(backend.to_host, found))
        if cores is not None:
            np.maximum(found.distances, gather(cores, rows), out=found.distances)
        _take_answers(forest, known, rows, limits, found)

    while len(forest.sizes) > 1:
        forest.best[forest.sizes.argmax()] = -np.inf  # it would search most; others will come to it
        parallel_for(_find_listed_edges, n, cost, forest, lists, known)
        _offer_edges(forest, known.lengths)
        rows, has_no_edge = doubtful_rows(forest), forest.best == np.inf
        if is_thrifty and forest.sizes[has_no_edge].sum() > n / 16:
            search(forest, rows[has_no_edge[forest.components.take(rows)]][::SAMPLE_STEP])
            rows = doubtful_rows(forest)
        if len(rows):
            search(forest, rows)
        forest = forest.joined()
    return forest.tree


def table_spanning_tree(
    table: Floats, n: int, labels: Labels | None = None, cores: Float64s | None = None
) -> Merges:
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


def graph_spanning_forest(
    first: Int32s, second: Int32s, lengths: Float64s, n: int
) -> tuple[Merges, Labels]:
    """Return the tree of each connected component of some edges, and each row's component.

    The edges are overwritten.
    """
    forest, count = _Forest.of(n, None), len(lengths)
    while count := _take_graph_edges(forest, first, second, lengths[:count]):
        forest = forest.joined()
    return forest.tree.head(n - len(forest.sizes)), forest.components


@kernel
def _take_graph_edges(forest: _Forest, first: Int32s, second: Int32s, lengths: Float64s) -> int:
    """Offer each edge to both its components. Move those between two to the front, and count."""
    components, partners, _, best, sources, _ = forest
    count = 0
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
def _raise_to_cores(start: int, stop: int, lists: Neighbors, cores: Floats) -> None:
    """Turn the distances in some rows' lists into mutual reachabilities."""
    lengths, others = lists
    for i in range(np.uint64(start), np.uint64(stop)):
        for place in range(others.shape[1]):
            lengths[i, place] = max(lengths[i, place], cores[i], cores[np.uint32(others[i, place])])


@kernel
def _find_listed_edges(
    start: int, stop: int, forest: _Forest, lists: Neighbors, known: _Known
) -> None:
    """Give each row whose partner has joined its component the nearest listed row outside it."""
    components, partners, best = forest.components, forest.partners, forest.best
    for i in range(np.uint64(start), np.uint64(stop)):
        own = components[i]
        if partners[i] < 0 or components[np.uint32(partners[i])] != own or best[np.uint32(own)] < 0:
            continue
        least, partner = np.inf, -1
        for place in range(lists.indices.shape[1]):
            other, length = lists.indices[i, place], lists.distances[i, place]
            length = length if components[np.uint32(other)] != own else np.inf
            least, partner = min(least, length), other if length < least else partner
        known.lengths[i], partners[i] = least, partner


@kernel
def _offer_edges(forest: _Forest, lengths: Floats) -> None:
    """Give each component the shortest of its rows' edges, from the first row that has it."""
    for i, length in enumerate(lengths):
        own = np.uint32(forest.components[i])
        if length < forest.best[own]:
            forest.best[own], forest.sources[own] = length, i


@kernel
def _take_answers(
    forest: _Forest, known: _Known, rows: Indices, limits: Floats, found: Neighbors
) -> None:
    """Keep each row's answer as its edge and its lower bound, and offer it to its component."""
    for at, i in enumerate(rows):
        own, partner, length = forest.components[i], found.indices[at], found.distances[at]
        forest.partners[i], known.lengths[i] = partner, length
        known.lower_bounds[i] = min(length, limits[at])
        if length < forest.best[own]:
            forest.best[own], forest.sources[own] = length, i


@kernel
def _join(forest: _Forest, targets: Labels, parents: Int32s) -> int:
    """Add each component's edge, put its new number in `sources`, and return how many are left.

    The edges lead to the components `targets`, and `parents` start as their disjoint sets.
    Edges that would close a cycle are all equally long, so any one of them may be left out.
    """
    _, partners, sizes, best, sources, (first, second, lengths) = forest
    done = len(lengths) + 1 - len(sizes)
    for own, i in enumerate(sources):
        if i >= 0:
            a, b = find_root(parents, own), find_root(parents, np.int64(targets[own]))
            if a != b:
                unite(parents, a, b)
                first[done], second[done], lengths[done], done = i, partners[i], best[own], done + 1
    numbers, count = sources, 0  # the sources have served
    for own, parent in enumerate(parents):
        if parent < 0:
            numbers[own], sizes[count], count = count, -parent, count + 1
    for own in range(len(sizes)):
        numbers[own] = numbers[find_root(parents, own)]
    return count
