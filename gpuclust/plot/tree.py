"""The dendrogram."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from gpuclust.estimator import check_integer, check_number
from gpuclust.hierarchy.cut import Stop, check_linkage, cut
from gpuclust.host.text import shorten
from gpuclust.host.types import Float64s, Floats, Integers
from gpuclust.plot import canvas
from gpuclust.plot.groups import Groups, fitted, renumbering
from gpuclust.plot.palette import INK, UNLABELLED
from gpuclust.plot.text import LITERAL, MOST_NAMED, row_names

#: A tree too large to name its rows is drawn with this many branches.
TRUNCATED_LEAVES = 30
MIXED = -1


class Top(NamedTuple):
    """The last merges of a tree. Nodes have SciPy's numbers."""

    merges: dict[int, tuple[int, int]]  #: the children of each node, in the order of merging
    leaves: list[int]  #: the nodes at which the picture ends, in the order that they are drawn


def dendrogram(
    tree: ArrayLike | BaseEstimator,
    *,
    names: Sequence[object] | None = None,
    threshold: float | None = None,
    labels: ArrayLike | None = None,
    numbering: ArrayLike | None = None,
    max_leaves: int | None = None,
    ax: canvas.Target = None,
) -> Axes:
    """The tree of merges, with the branches of each cluster in its colour.

    Parameters
    ----------
    tree : linkage matrix, or a fitted model with `linkage_matrix_`
        A model brings its own labels and threshold.
    names : sequence, optional
        One for each row.
    threshold : float, optional
        Drawn as a line. Unless `labels` is given, clusters are those of a cut at this height.
    labels : array, optional
        One for each leaf, to colour by.
    numbering : array, optional
        ``numbering[j]`` is the number, and so the colour, under which a model's label j is shown.
    max_leaves : int, optional
        Draw only the last merges, which leave this many branches. By default a tree of up to 60
        rows is whole, and a larger one has 30 branches.
    """
    model = tree if hasattr(tree, "fit") else None
    Z = check_linkage(
        fitted(model, "linkage_matrix_", "AgglomerativeClustering") if model else tree
    )
    if not len(Z):
        raise ValueError("the tree has no merge to draw")
    n_leaves = len(Z) + 1
    sizes = np.ones(n_leaves, np.int64)
    if threshold is not None:
        stop = Stop(None, check_number("threshold", threshold))
        labels = cut(Z, stop) if labels is None else labels
    if model:
        own = fitted(model, "labels_", "AgglomerativeClustering")
        numbers = renumbering(numbering, int(own.max()) + 1)
        if hasattr(model, "cluster_sizes_"):  # a divisive tree, whose leaves are the clusters
            sizes, own = fitted(model, "cluster_sizes_", "BisectingKMeans"), np.arange(n_leaves)
            names = [f"cluster {j} ({size:,})" for j, size in zip(numbers, sizes, strict=True)]
        if labels is None:
            labels, threshold = numbers[own], getattr(model, "distance_threshold", None)
            threshold = None if threshold == np.inf else threshold
    names = row_names(names, None, n_leaves)
    groups = Groups.of(np.zeros(n_leaves, int) if labels is None else labels, n_leaves)
    if max_leaves is None:
        max_leaves = n_leaves if n_leaves <= MOST_NAMED else TRUNCATED_LEAVES
    top = _top(Z, min(check_integer("max_leaves", max_leaves, least=2), n_leaves))
    codes, rows = _leaf_contents(Z, top, groups.codes, sizes)

    ax = canvas.open_axes(ax, height=1.1 + canvas.LINE * max(len(top.leaves), 8))
    colours = (
        np.vstack([groups.colours, UNLABELLED]) if labels is not None else np.full((2, 3), 0.3)
    )
    _draw_branches(ax, Z, top, codes, colours)
    texts = [
        f"{count:,} rows" if leaf >= n_leaves else shorten(leaf if names is None else names[leaf])
        for leaf, count in zip(top.leaves, rows, strict=True)
    ]
    if names is None and len(top.leaves) < n_leaves:
        texts = [text if text.endswith(" rows") else f"row {text}" for text in texts]
    ax.set_yticks(range(len(texts)), texts, color=INK, **LITERAL)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.spines["left"].set_visible(False)
    reach = 1.03 * max(Z[1 - len(top.leaves) :, 2].max(), threshold or 0) or 1
    ax.set(xlabel="height of merge", xlim=(0, reach), ylim=(len(texts) - 0.3, -0.7))
    if threshold is not None:
        canvas.mark(ax, threshold, f"cut at {threshold:.4g}")
    if labels is not None and not hasattr(model, "cluster_sizes_"):
        groups.add_legend(ax)
    if len(top.leaves) < n_leaves:
        canvas.note(ax, f"The last {len(top.merges):,} of {len(Z):,} merges.")
    return ax


def _top(Z: Float64s, n_shown: int) -> Top:
    n_leaves = len(Z) + 1
    last = range(n_leaves - n_shown, len(Z))
    merges = {n_leaves + step: (int(Z[step, 0]), int(Z[step, 1])) for step in last}
    leaves, waiting = [], [2 * len(Z)]
    while waiting:
        node = waiting.pop()
        if node in merges:
            waiting += reversed(merges[node])
        else:
            leaves.append(node)
    return Top(merges, leaves)


def _leaf_contents(
    Z: Float64s, top: Top, codes: Integers, sizes: Integers
) -> tuple[list[int], list[int]]:
    """The cluster (or `MIXED`) and the number of rows under each drawn leaf."""
    n_leaves = len(Z) + 1
    branch_of = cut(Z, Stop(len(top.leaves), None))
    member = np.empty(len(top.leaves), np.intp)
    member[branch_of] = np.arange(n_leaves)
    code = codes[member]
    code[branch_of[codes != code[branch_of]]] = MIXED
    branches = []
    for node in top.leaves:
        while node >= n_leaves:  # by the smaller child, which takes log n steps at most
            children = map(int, Z[node - n_leaves, :2])
            node = min(children, key=lambda child: child >= n_leaves and Z[child - n_leaves, 3])
        branches.append(branch_of[node])
    return code[branches].tolist(), np.bincount(branch_of, sizes)[branches].astype(int).tolist()


def _draw_branches(ax: Axes, Z: Float64s, top: Top, leaf_codes: list[int], colours: Floats) -> None:
    """A line from each node to its parent, in the node's colour. The last colour is for `MIXED`."""
    place = {leaf: (0.0, float(y)) for y, leaf in enumerate(top.leaves)}
    code = dict(zip(top.leaves, leaf_codes, strict=True))
    lines, line_codes = [], []
    for node, (first, second) in top.merges.items():
        height = float(Z[node - len(Z) - 1, 2])
        place[node] = height, (place[first][1] + place[second][1]) / 2
        code[node] = code[first] if code[first] == code[second] else MIXED
        lines.append([(height, place[first][1]), (height, place[second][1])])
        lines += [[place[child], (height, place[child][1])] for child in (first, second)]
        line_codes += [code[node], code[first], code[second]]
    ax.add_collection(
        LineCollection(lines, colors=colours[line_codes], linewidths=1.5, capstyle="projecting")
    )
    ys = np.arange(len(top.leaves))
    ax.scatter(0 * ys, ys, s=16, c=colours[leaf_codes], linewidths=0, clip_on=False, zorder=3)
