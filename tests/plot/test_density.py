"""The condensed tree, and the curve of neighbour distances."""

import numpy as np
import pytest
from matplotlib.colors import to_hex

from gpuclust import HDBSCAN, plot
from tests.plot.drawn import written

pytestmark = pytest.mark.filterwarnings("error")
LINE = np.array([[0.0], [1], [3], [11], [13], [33]])


def test_chosen_branches_have_their_colours_names_and_heights(figure):
    ax = plot.condensed_tree(HDBSCAN(2, 1).fit(LINE), numbering=[5, 3], radius=10, ax=figure)
    assert {"cluster 5 (3)", "cluster 3 (2)"} <= set(written(ax))
    branches = zip(ax.collections[0].get_facecolors(), ax.collections[0].get_paths(), strict=True)
    spans = {to_hex(colour): path.get_extents().intervalx.round(6) for colour, path in branches}
    assert spans[plot.color(5)].tolist() == [10, 80]
    assert spans[plot.color(3)].tolist() == [20, 80]
    assert spans[plot.color(-1)][0] == 80


def test_of_hundreds_of_clusters_the_largest_are_named(figure):
    model = HDBSCAN(5, 2, cluster_selection_method="leaf")
    model.fit(np.random.default_rng(0).random((4000, 2)))
    ax, sizes = plot.condensed_tree(model, ax=figure), np.bincount(model.labels_ + 1)[1:]
    assert len(ax.get_yticks()) == 30
    assert f"cluster {sizes.argmax()} ({sizes.max()})" in written(ax)
    assert f"The 30 largest of {len(sizes)} clusters." in " ".join(written(ax))


@pytest.mark.parametrize("X", [np.ones((9, 2)), LINE.repeat(6, axis=0), LINE * 1e100])
def test_degenerate_rows_still_give_pictures(figure, X):
    left, right = figure.subplots(1, 2)
    plot.condensed_tree(HDBSCAN().fit(X), ax=left)
    plot.neighbor_distances(X, ax=right)
    assert written(left)
    assert np.isfinite([left.get_xlim(), right.get_ylim()]).all()


def test_the_curve_counts_the_row_itself_and_marks_eps(figure):
    ax = plot.neighbor_distances(LINE, 2, eps=2, radius=10, ax=figure)
    assert ax.lines[0].get_ydata().tolist() == [10, 10, 20, 20, 20, 200]
    assert "eps = 20: 83.3% of rows are core" in written(ax)
    with pytest.raises(ValueError, match="pass a fitted model"):
        plot.condensed_tree(HDBSCAN())
