"""The dendrogram."""

from collections.abc import Mapping, Sequence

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
    first = max(n_leaves - check_integer("max_leaves", max_leaves, least=2), 0)
    # The children of the last merges, by SciPy's numbers of nodes.
    merges = dict(enumerate(Z[first:, :2].astype(int).tolist(), n_leaves + first))
    lines = node_lines(merges, 2 * len(Z))
    leaves = [node for node in lines if node not in merges]
    codes, rows = _leaf_contents(Z, leaves, groups.codes, sizes)

    ax = canvas.open_axes(ax, height=1.1 + canvas.LINE * max(len(leaves), 8))
    colours = (
        np.vstack([groups.colours, UNLABELLED]) if labels is not None else np.full((2, 3), 0.3)
    )
    _draw_branches(ax, Z, merges, lines, dict(zip(leaves, codes, strict=True)), colours)
    texts = [
        f"{count:,} rows" if leaf >= n_leaves else shorten(leaf if names is None else names[leaf])
        for leaf, count in zip(leaves, rows, strict=True)
    ]
    if names is None and len(leaves) < n_leaves:
        texts = [text if text.endswith(" rows") else f"row {text}" for text in texts]
    ax.set_yticks(range(len(texts)), texts, color=INK, **LITERAL)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.spines["left"].set_visible(False)
    reach = 1.03 * max(Z[1 - len(leaves) :, 2].max(), threshold or 0) or 1
    ax.set(xlabel="height of merge", xlim=(0, reach), ylim=(len(texts) - 0.3, -0.7))
    if threshold is not None:
        canvas.mark(ax, threshold, f"cut at {threshold:.4g}")
    if labels is not None and not hasattr(model, "cluster_sizes_"):
        groups.add_legend(ax)
    if len(leaves) < n_leaves:
        canvas.note(ax, f"The last {len(merges):,} of {len(Z):,} merges.")
    return ax


def node_lines(children: Mapping[int, list[int]], root: int) -> dict[int, float]:
    """Return each node's place down the picture: leaves first, then each amid its children."""
    order, waiting = [], [root]
    while waiting:
        order.append(node := waiting.pop())
        waiting += reversed(children.get(node, []))
    leaves = (node for node in order if not children.get(node))
    lines: dict[int, float] = {leaf: line for line, leaf in enumerate(leaves)}
    for node in reversed(order):
        if below := children.get(node):
            lines[node] = (lines[below[0]] + lines[below[-1]]) / 2
    return lines


def _leaf_contents(
    Z: Float64s, leaves: list[int], codes: Integers, sizes: Integers
) -> tuple[list[int], list[int]]:
    """The cluster (or `MIXED`) and the number of rows under each drawn leaf."""
    n_leaves = len(Z) + 1
    branch_of = cut(Z, Stop(len(leaves), None))
    member = np.empty(len(leaves), np.intp)
    member[branch_of] = np.arange(n_leaves)
    code = codes[member]
    code[branch_of[codes != code[branch_of]]] = MIXED
    branches = []
    for node in leaves:
        while node >= n_leaves:  # by the smaller child, which takes log n steps at most
            children = map(int, Z[node - n_leaves, :2])
            node = min(children, key=lambda child: child >= n_leaves and Z[child - n_leaves, 3])
        branches.append(branch_of[node])
    return code[branches].tolist(), np.bincount(branch_of, sizes)[branches].astype(int).tolist()


def _draw_branches(
    ax: Axes,
    Z: Float64s,
    merges: dict[int, list[int]],
    lines: dict[int, float],
    leaf_codes: dict[int, int],
    colours: Floats,
) -> None:
    """A line from each node to its parent, in the node's colour. The last colour is for `MIXED`."""
    code, heights = dict(leaf_codes), dict.fromkeys(leaf_codes, 0.0)
    segments, shown = [], []
    for node, (first, second) in merges.items():
        heights[node] = height = Z[node - len(Z) - 1, 2]
        code[node] = code[first] if code[first] == code[second] else MIXED
        segments.append([(height, lines[first]), (height, lines[second])])
        segments += [[(heights[n], lines[n]), (height, lines[n])] for n in (first, second)]
        shown += [code[node], code[first], code[second]]
    ax.add_collection(
        LineCollection(segments, colors=colours[shown], linewidths=1.5, capstyle="projecting")
    )
    ys, dots = np.arange(len(leaf_codes)), colours[list(leaf_codes.values())]
    ax.scatter(0 * ys, ys, s=16, c=dots, linewidths=0, clip_on=False, zorder=3)
