import itertools

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier

from gpuclust import plot, tables
from gpuclust.plot import atlas
from gpuclust.report.pictures import _overview
from tests.plot.drawn import hexes, prose

LABELS = np.arange(600) % 12
WIDE = 6 * np.eye(12, 40)[LABELS] + np.random.default_rng(0).normal(size=(600, 40))
NAMES = [f"topic ${chr(97 + label)}$" for label in range(12)]


def purity(ax):
    """How often a dot has the colour of its neighbours."""
    points, colours = ax.collections[0].get_offsets(), hexes(ax.collections[0].get_facecolors())
    return KNeighborsClassifier().fit(points, colours).score(points, colours)


@pytest.mark.parametrize("X", [WIDE, sparse.coo_array(WIDE * (WIDE > 1))], ids=["dense", "sparse"])
def test_clusters_that_overlap_in_every_plane_lie_apart_on_a_map(figure, X):
    ax = plot.clusters(X, LABELS, ax=figure)
    assert "UMAP" in prose(ax)
    assert purity(ax) > 0.97
    assert purity(plot.clusters(X, LABELS, projection="pca", ax=Figure())) < 0.9


@pytest.mark.parametrize("X", [WIDE[:99], WIDE[:, :6], WIDE * np.r_[9, np.ones(39)], 0 * WIDE])
def test_few_rows_few_columns_and_a_telling_plane_keep_their_principal_components(figure, X):
    assert "principal" in plot.clusters(X, LABELS[: len(X)], ax=figure).get_xlabel()


@pytest.mark.parametrize("names", [NAMES, dict(enumerate(NAMES))], ids=["list", "dict"])
def test_each_name_marks_its_cluster_and_none_overlap(figure, names):
    ax = plot.clusters(WIDE, np.where(LABELS == 3, -1, LABELS), cluster_names=names, ax=figure)
    figure.draw_without_rendering()
    tags = [text for text in ax.texts if "topic" in text.get_text() and text.get_visible()]
    assert {tag.get_text() for tag in tags} == {f"{j}: {NAMES[j]}" for j in range(12) if j != 3}
    points, colours = ax.collections[0].get_offsets(), hexes(ax.collections[0].get_facecolors())
    for tag in tags:
        nearest = np.hypot(*(points - tag.xy).T).argmin()
        assert colours[nearest] == plot.color(int(tag.get_text().split(":")[0]))
    boxes = [tag.get_window_extent().padded(-0.5) for tag in tags]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_missing_name_is_an_error(figure):
    with pytest.raises(ValueError, match="no name for cluster 5"):
        plot.clusters(WIDE, LABELS, cluster_names=NAMES[:5], ax=figure)


def test_a_sample_says_so_and_its_key_counts_all_rows(figure, monkeypatch):
    monkeypatch.setattr(atlas, "MOST_MAPPED", 200)
    ax = plot.clusters(WIDE, LABELS, ax=figure)
    assert "A sample of 200 of the 600 rows" in prose(ax)
    assert ax.get_legend().texts[0].get_text() == "0  (50)"


@pytest.mark.parametrize("X", [WIDE[:1], WIDE[:2], np.ones((9, 3)), sparse.csr_array((9, 99))])
@pytest.mark.parametrize("label", [0, -1])
def test_odd_rows_can_be_mapped(figure, X, label):
    labels = np.full(X.shape[0], label)
    plot.clusters(X, labels, cluster_names=["all"], projection="umap", ax=figure)
    figure.draw_without_rendering()


@pytest.mark.parametrize("reduce", [None, "umap:2", "umap:5"])
def test_the_report_names_the_clusters_on_its_map(figure, monkeypatch, reduce):
    result = tables.cluster(WIDE, k=12, scale="none", reduce=reduce)
    monkeypatch.setattr("gpuclust.report.pictures.Figure", lambda: figure)
    next(_overview(result, None))
    (ax,) = figure.axes
    assert purity(ax) > 0.97
    assert f"0: {result.cluster_names[0][:8]}" in prose(ax)
