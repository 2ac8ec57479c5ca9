import numpy as np
import pytest
from matplotlib.collections import PathCollection
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples

from gpuclust import plot
from gpuclust.plot.groups import Groups
from tests.data import blobs
from tests.plot.drawn import hexes, prose, row_labels

X, LABELS = blobs(24, 3, 3, spread=5)
NAMES = [str(row) for row in range(24)]


def order_shown(ax):
    rows = list(map(int, row_labels(ax)))
    assert sorted(rows) == list(range(24))
    assert (np.diff(LABELS[rows]) >= 0).all()
    return rows


@pytest.mark.parametrize("given", ["rows", "distances", "values"])
def test_each_rows_bar_is_as_long_as_its_silhouette(figure, given):
    want = silhouette_samples(X, LABELS)
    data = {"rows": X, "distances": cdist(X, X), "values": want}[given]
    metric = "precomputed" if given == "distances" else "euclidean"
    ax = plot.silhouettes(data, LABELS, metric=metric, names=NAMES, ax=figure)
    bars = ax.collections[0]
    lengths = np.concatenate([path.vertices[1:-2:2, 0] for path in bars.get_paths()])
    assert_allclose(lengths, want[order_shown(ax)])
    assert hexes(bars.get_facecolors()) == [plot.color(label) for label in range(3)]
    assert f"mean {want.mean():.2f}" in prose(ax)


def test_each_row_has_a_dot_at_its_distance_from_each_centre(figure):
    centres = np.array([X[label == LABELS].mean(axis=0) for label in range(3)])
    ax = plot.distances(X, LABELS, centres, metric="manhattan", names=NAMES, ax=figure)
    rows, shown = order_shown(ax), np.zeros((24, 3))
    others, own = (part for part in ax.collections if isinstance(part, PathCollection))
    palette = [plot.color(label) for label in range(3)]
    for part, colours in (others, others.get_edgecolors()), (own, own.get_facecolors()):
        for (distance, line), colour in zip(part.get_offsets(), hexes(colours), strict=True):
            shown[rows[int(line)], palette.index(colour)] = distance
    assert_allclose(shown, cdist(X, centres, "cityblock"))
    assert hexes(own.get_facecolors()) == [palette[label] for label in LABELS[rows]]


def test_similarity_is_a_gaussian_of_the_distance_between_the_named_rows(figure):
    ax = plot.similarity(X, LABELS, names=NAMES, ax=figure)
    rows = order_shown(ax)
    half = float(prose(ax).split("halves at distance ")[1].split()[0].rstrip("."))
    want = 0.5 ** (cdist(X[rows], X[rows]) / half) ** 2
    assert_allclose(ax.images[0].get_array(), want, atol=0.005)


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_matrix])
def test_an_affinity_is_drawn_as_it_is(figure, form):
    affinity = np.exp(-cdist(X, X) / 9)
    ax = plot.similarity(form(affinity), LABELS, metric="affinity", names=NAMES, ax=figure)
    rows = order_shown(ax)
    assert_allclose(ax.images[0].get_array(), affinity[np.ix_(rows, rows)])


def test_a_large_sparse_affinity_is_averaged_in_blocks(figure):
    n = 20_000  # each row is linked to one other, of its own cluster
    graph = sparse.csr_array((np.ones(n), (np.arange(n), (np.arange(n) + 2 * 777) % n)))
    image = plot.similarity(graph, np.arange(n) % 2, metric="affinity", ax=figure).images[0]
    means = image.get_array()
    assert not means[:250, 250:].any()
    assert_allclose(means.mean(), 1 / n)


def test_a_sample_misses_no_cluster():
    labels = np.zeros(100_000, int)
    labels[[5, 70_000, 70_001]], labels[-40:] = [1, 2, 2], 3
    rows = Groups.of(labels, len(labels)).sample(500)
    assert np.bincount(labels[rows])[1:].tolist() == [1, 2, 5]
    assert 490 < len(rows) < 510
    assert (np.diff(rows) > 0).all()


def test_of_many_clusters_the_largest_are_drawn(figure):
    labels = np.repeat(np.arange(100), np.where(np.arange(100) >= 70, 6, 2))
    centres = np.column_stack([np.arange(100.0), np.zeros(100)])
    ax = plot.distances(centres[labels] + 0.1, labels, centres, ax=figure)
    assert set(hexes(ax.collections[-1].get_facecolors())) == set(map(plot.color, range(70, 100)))
    assert "Only the 30 largest of the 100 clusters" in prose(ax)
