from types import SimpleNamespace

import numpy as np
import pytest
from scipy.cluster import hierarchy

from gpuclust import BisectingKMeans, plot
from tests.data import assert_same_partition, blobs
from tests.plot.drawn import hexes, prose, row_labels


def leaf_colours(ax):
    return hexes(ax.collections[1].get_facecolors())


def joins(ax):
    """The height and the two ends of each merge."""
    upright = ax.collections[0].get_segments()[::3]
    return sorted((line[0, 0], *sorted(line[:, 1])) for line in upright)


def scipys_joins(drawn):
    pairs = zip(drawn["dcoord"], drawn["icoord"], strict=True)
    return sorted((heights[1], (ys[0] - 5) / 10, (ys[3] - 5) / 10) for heights, ys in pairs)


def test_the_tree_is_scipys_and_a_threshold_colours_its_clusters(figure):
    Z = hierarchy.linkage(blobs(30, 2, 4)[0], "complete")
    names, want = [f"row {i}" for i in range(30)], hierarchy.dendrogram(Z, no_plot=True)
    ax = plot.dendrogram(Z, names=names, threshold=6, ax=figure)
    assert row_labels(ax) == [names[leaf] for leaf in want["leaves"]]
    np.testing.assert_allclose(joins(ax), scipys_joins(want))
    assert_same_partition(leaf_colours(ax), hierarchy.fcluster(Z, 6, "distance")[want["leaves"]])
    assert "cut at 6" in prose(ax)


def test_a_large_tree_shows_its_last_merges_with_their_sizes(figure):
    X, labels = blobs(500, 2, 3)
    Z = hierarchy.linkage(X, "ward")
    want = hierarchy.dendrogram(Z, 30, "lastp", no_plot=True)
    ax = plot.dendrogram(Z, labels=labels, ax=figure)
    assert row_labels(ax) == [
        f"{text[1:-1]} rows" if text.startswith("(") else f"row {text}" for text in want["ivl"]
    ]
    np.testing.assert_allclose(joins(ax), scipys_joins(want))
    assert set(leaf_colours(ax)) == {plot.color(label) for label in range(3)}
    assert "The last 29 of 499 merges" in prose(ax)


def test_a_branch_that_holds_several_clusters_is_grey(figure):
    Z = hierarchy.linkage([[0], [1], [10], [12]])
    ax = plot.dendrogram(Z, labels=[0, 1, 2, 2], max_leaves=2, ax=figure)
    assert leaf_colours(ax) == [plot.color(-1), plot.color(2)]


def test_a_chain_too_deep_for_recursion_is_drawn(figure):
    n = 50_000
    steps = np.arange(n - 1)
    Z = np.column_stack([steps + 1, np.r_[0, n + steps[:-1]], steps + 1.0, steps + 2])
    assert row_labels(plot.dendrogram(Z, max_leaves=3, ax=figure)) == [
        "row 49999",
        "row 49998",
        "49,998 rows",
    ]


def test_a_model_brings_its_labels_and_threshold_under_a_numbering(figure):
    model = SimpleNamespace(
        fit=None,
        linkage_matrix_=hierarchy.linkage([[0], [1], [10]]),
        labels_=np.array([0, 0, 1]),
        distance_threshold=4,
    )
    ax = plot.dendrogram(model, names="abc", numbering=[5, 3], ax=figure)
    shown = dict(zip(row_labels(ax), leaf_colours(ax), strict=True))
    assert shown == {"a": plot.color(5), "b": plot.color(5), "c": plot.color(3)}
    assert "cut at 4" in prose(ax)


def test_the_leaves_of_a_divisive_tree_are_its_clusters(figure):
    model = BisectingKMeans(3, random_state=0).fit(blobs(90, 2, 3)[0])
    ax = plot.dendrogram(model, numbering=[2, 0, 1], ax=figure)
    sizes = np.bincount(model.labels_)
    want = {f"cluster {n} ({sizes[j]})": plot.color(n) for j, n in enumerate([2, 0, 1])}
    assert dict(zip(row_labels(ax), leaf_colours(ax), strict=True)) == want


@pytest.mark.parametrize(
    ("tree", "options", "message"),
    [
        (np.ones((5, 2)), {}, "linkage matrix"),
        (np.empty((0, 4)), {}, "no merge"),
        ([[0, 1, 1, 2]], {"names": ["a"]}, "1 names for 2 rows"),
        ([[0, 1, 1, 2]], {"threshold": -1}, "threshold"),
    ],
)
def test_a_bad_tree_is_refused(figure, tree, options, message):
    with pytest.raises(ValueError, match=message):
        plot.dendrogram(tree, ax=figure, **options)
