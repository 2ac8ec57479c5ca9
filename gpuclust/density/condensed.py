"""From the single-linkage tree to the condensed tree, and from that to flat clusters. On the host.

Going down the tree, a cluster sheds whatever has fewer than `min_cluster_size` rows, and ends where
it falls into two or more larger parts. All merges of one height are undone at once, as one many-way
split, so nothing here depends on the order of the rows or on the choice among equal edges.

Levels are kept as heights. The papers' density λ is one over a height.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.host import heap
from gpuclust.host.jit import helper, kernel
from gpuclust.host.types import Float64s, Indices, Int32s, Labels, Mask

ROOT = 0
STAYS = -1.0  # in place of a height, for a node that has not been shed
LEAST_HEIGHT = 1e-280  # the density of a lower one could overflow in a sum
TABLE_TYPE = np.dtype(
    [("parent", "i8"), ("child", "i8"), ("lambda_val", "f8"), ("child_size", "i8")]
)


class Nodes(NamedTuple):
    """The clusters of a condensed tree. Each comes after its parent."""

    parents: Int32s
    sizes: Int32s
    births: Float64s  #: the height at which it parts from its siblings
    peaks: Float64s  #: the least height above zero at which it sheds rows or splits
    masses: Float64s  #: its size integrated over density, from its birth to its peak
    copies: Int32s  #: the rows that stay down to height zero, which make its true mass infinite


class CondensedTree(NamedTuple):
    nodes: Nodes
    homes: Int32s  #: by row: the last node that holds it
    exits: Float64s  #: by row: the height at which that node sheds it

    def as_table(self) -> np.ndarray:
        """Return the edges as the hdbscan package lists them. Node i is ``n_rows + i`` there."""
        n, nodes = len(self.homes), self.nodes
        table = np.empty(n + len(nodes.parents) - 1, TABLE_TYPE)
        table["parent"] = np.concatenate([self.homes, nodes.parents[1:]], dtype=np.int64) + n
        table["child"] = np.delete(np.arange(len(table) + 1), n)
        with np.errstate(divide="ignore", over="ignore"):
            table["lambda_val"] = 1 / np.concatenate([self.exits, nodes.births[1:]])
        table["child_size"][:n], table["child_size"][n:] = 1, nodes.sizes[1:]
        return table[np.lexsort((table["lambda_val"], table["parent"]))]


class Selection(NamedTuple):
    """How flat clusters are chosen from a tree."""

    min_cluster_size: int
    leaves: bool  #: take the leaves, and not the clusters of greatest excess of mass
    epsilon: float  #: a cluster born below this height gives way to its parent
    max_cluster_size: int
    allow_root: bool


class Flat(NamedTuple):
    """Flat clusters, numbered in the order of their first rows."""

    labels: Labels
    probabilities: Float64s
    outlier_scores: Float64s
    nodes: Indices  #: by cluster: its node
    reaches: Float64s  #: by cluster: the greatest height at which a row belongs to it
    persistence: Float64s


def condense(linkage: Float64s, min_cluster_size: int) -> CondensedTree:
    """Return the condensed tree of a linkage matrix whose heights do not fall."""
    n = len(linkage) + 1
    most = 2 * (n // min_cluster_size) + 1
    kinds = np.int32, np.int32, float, float, float, np.int32
    nodes = Nodes(*(np.zeros(most, kind) for kind in kinds))
    tree = CondensedTree(nodes, np.empty(2 * n - 1, np.int32), np.empty(2 * n - 1))
    count = _condense(linkage, min_cluster_size, np.empty(n - 1, np.int32), tree)
    kept: tuple[np.ndarray, ...] = nodes
    return CondensedTree(Nodes._make(part[:count] for part in kept), tree.homes[:n], tree.exits[:n])


@helper
def _density(height: float) -> float:
    return 1 / max(height, LEAST_HEIGHT)


@helper
def _descend(nodes: Nodes, node: int, size: int, height: float) -> None:
    """Take a node, which now has `size` rows, down to its next split."""
    if height > 0:
        nodes.masses[node] += size * (_density(height) - _density(nodes.peaks[node]))
        nodes.peaks[node] = height
    else:
        nodes.copies[node] = size


@kernel
def _condense(linkage: Float64s, least: int, n_large: Int32s, tree: CondensedTree) -> int:
    """Fill in a tree whose `homes` and `exits` have room for merges too, and count its nodes.

    `n_large` gets, for each merge, how many parts of its many-way split have `least` rows.
    """
    (nodes, homes, exits), n = tree, len(linkage) + 1
    for merge in range(n - 1):
        n_large[merge] = 0
        for side in range(2 if linkage[merge, 3] >= least else 0):
            below = np.int64(linkage[merge, side]) - n
            if below >= 0 and linkage[below, 3] >= least:
                n_large[merge] += n_large[below] if linkage[below, 2] == linkage[merge, 2] else 1

    homes[-1], exits[-1], count = ROOT, STAYS, 1
    nodes.parents[ROOT], nodes.sizes[ROOT] = -1, n
    nodes.births[ROOT] = nodes.peaks[ROOT] = np.inf
    _descend(nodes, np.int64(ROOT), n, linkage[-1, 2])
    for merge in range(n - 2, -1, -1):
        home, shed_at, height = np.int64(homes[n + merge]), exits[n + merge], linkage[merge, 2]
        for side in range(2):
            child = np.int64(linkage[merge, side])
            homes[child], exits[child] = home, height if shed_at == STAYS else shed_at
            if shed_at != STAYS or child < n or linkage[child - n, 3] < least:
                continue
            exits[child], size, lower = (
                STAYS,
                np.int64(linkage[child - n, 3]),
                linkage[child - n, 2],
            )
            if lower == height:
                n_large[child - n] = n_large[merge]
                continue
            if n_large[merge] > 1:
                nodes.parents[count], nodes.sizes[count] = home, size
                nodes.births[count] = nodes.peaks[count] = height
                homes[child], count = count, count + 1
            _descend(nodes, np.int64(homes[child]), size, lower)
    return count


def flatten(tree: CondensedTree, how: Selection) -> Flat:
    """Choose clusters from a condensed tree, and label and score the rows."""
    nodes, (n, m) = tree.nodes, (len(tree.homes), len(tree.nodes.parents))
    if how.leaves:
        is_chosen = np.bincount(nodes.parents[1:], minlength=m) == 0
    else:
        is_chosen, links = np.empty(m, bool), np.full((3, m + 1), -1, np.int32)
        _excess_of_mass(nodes, how.max_cluster_size, *links, *np.empty((2, m + 1)), is_chosen)
    is_chosen[ROOT] &= how.allow_root
    owners, heirs = np.empty((2, m), np.int32)
    _find_owners(nodes, is_chosen, how.epsilon, how.allow_root, heirs, owners)
    reaches = np.nextafter(nodes.births, 0)
    # The root holds every row, so as in scikit-learn only its densest ones count as members.
    reaches[ROOT] = how.epsilon or (0 if nodes.copies[ROOT] else nodes.peaks[ROOT])
    rows = np.empty(n, np.int32), np.empty(n), np.empty(n)
    flat = Flat(*rows, np.empty(m, np.int64), reaches, reaches)
    count = _label_rows(tree, owners, np.full(m, -1, np.int32), nodes.peaks.copy(), flat)
    chosen = flat.nodes[:count]
    return flat._replace(
        nodes=chosen, reaches=reaches[chosen], persistence=_persistence(nodes)[chosen]
    )


def _persistence(nodes: Nodes) -> Float64s:
    """Return each node's mass per row, as a share of the greatest finite density in the tree."""
    densities = 1 / np.maximum(nodes.peaks, LEAST_HEIGHT)
    if not (top := densities.max()):
        return np.ones(len(densities))
    return (nodes.masses + nodes.copies * (top - densities)) / (nodes.sizes * top)


@kernel
def _excess_of_mass(
    nodes: Nodes,
    max_size: int,
    first_child: Int32s,
    next_sibling: Int32s,
    items: Int32s,
    keys: Float64s,
    best: Float64s,
    is_chosen: Mask,
) -> None:
    """Mark the nodes that have at least the mass of the best choice among their descendants.

    The other arrays are scratch: lists of children, a heap, and each node's best mass.
    """
    for node in range(len(is_chosen) - 1, -1, -1):
        child, waiting, below, held = np.int64(first_child[node]), np.int64(0), 0.0, 0
        while child >= 0:
            waiting = heap.push(keys, items, waiting, best[child], child)
            held, child = held + nodes.sizes[child], np.int64(next_sibling[child])
        while waiting:  # in rising order, so that the sum rounds alike however they are numbered
            below += keys[0]
            waiting = heap.pop(keys, items, waiting)
        own = np.inf if nodes.copies[node] else nodes.masses[node]
        is_chosen[node] = own >= below and (held if node == ROOT else nodes.sizes[node]) <= max_size
        best[node] = own if is_chosen[node] else below
        if node != ROOT:
            parent = nodes.parents[node]
            next_sibling[node], first_child[parent] = first_child[parent], node


@helper
def _highest_chosen(parents: Int32s, is_chosen: Mask, owners: Int32s) -> None:
    for node in range(len(is_chosen)):
        above = -1 if node == ROOT else owners[parents[node]]
        owners[node] = node if above < 0 and is_chosen[node] else above


@kernel
def _find_owners(
    nodes: Nodes, is_chosen: Mask, epsilon: float, allow_root: bool, heirs: Int32s, owners: Int32s
) -> None:
    """Find for each node the highest chosen node at or above it, or -1.

    An owner born below `epsilon` passes the choice to its heir: the nearest ancestor born above.
    """
    parents, births, m = nodes.parents, nodes.births, len(is_chosen)
    _highest_chosen(parents, is_chosen, owners)
    for node in range(1, m):
        parent = parents[node]
        if parent == ROOT:
            heirs[node] = ROOT if allow_root else node
        else:
            heirs[node] = parent if births[parent] > epsilon else heirs[parent]
        if owners[node] == node and births[node] < epsilon:
            is_chosen[heirs[node]] = True
    _highest_chosen(parents, is_chosen, owners)


@kernel
def _label_rows(
    tree: CondensedTree, owners: Int32s, numbers: Int32s, summits: Float64s, flat: Flat
) -> int:
    """Fill in the rows' results and the clusters' nodes, given `reaches` by node. Count those.

    A probability compares a row's density with its cluster's peak. An outlier score (GLOSH)
    compares it with the highest peak under the row's own node, which its `summits` become.
    """
    (nodes, homes, exits), count = tree, 0
    for node in range(len(owners) - 1, 0, -1):
        summits[nodes.parents[node]] = min(summits[nodes.parents[node]], summits[node])
    for row in range(len(exits)):
        height, owner, summit = exits[row], owners[homes[row]], summits[homes[row]]
        flat.outlier_scores[row] = 1 - summit / height if height > summit else 0.0
        flat.labels[row], flat.probabilities[row] = -1, 0.0
        if owner >= 0 and height <= flat.reaches[owner]:
            if numbers[owner] < 0:
                numbers[owner], flat.nodes[count], count = count, owner, count + 1
            flat.labels[row], peak = numbers[owner], nodes.peaks[owner]
            flat.probabilities[row] = peak / height if height > peak else 1.0
    return count
