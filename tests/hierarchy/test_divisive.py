import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import DivisiveClustering, cut_tree, pairwise_distances
from gpuclust.hierarchy import splinter
from tests.data import assert_same_bits, assert_same_partition, blobs, hard


def diana(D, n_clusters):
    """The textbook method: labels, and the diameters that were split."""
    clusters, heights = [list(range(len(D)))], []
    while len(clusters) < n_clusters:
        diameters = [D[np.ix_(rows, rows)].max() for rows in clusters]
        heights.append(max(diameters))
        rest = clusters.pop(np.argmax(diameters))
        group = [rest.pop(D[np.ix_(rest, rest)].sum(axis=1).argmax())]
        while len(rest) > 1:
            to_rest = D[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1)
            gains = to_rest - D[np.ix_(rest, group)].mean(axis=1)
            if gains.max() <= 0:
                break
            group.append(rest.pop(gains.argmax()))
        clusters += [rest, sorted(group)]
    labels = np.empty(len(D), int)
    for label, rows in enumerate(clusters):
        labels[rows] = label
    return labels, heights[::-1]


@pytest.fixture
def small_pool(monkeypatch):
    """Plans then fail often, and tables come in several blocks."""
    for name, value in ("POOL", 8), ("TABLE_SIZE", 1), ("LEAST_STEPS", 16):
        monkeypatch.setattr(splinter, name, value)


@pytest.mark.usefixtures("small_pool")
@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "minkowski"]
)
def test_splits_are_the_textbooks(metric):
    X, options = blobs(150, 4, 5, spread=5)[0], {"p": 3} if metric == "minkowski" else {}
    D = cdist(X, X, metric, **options)
    labels, heights = diana(D, 12)
    for data, name, given in (X, metric, options), (D, "precomputed", {}):
        model = DivisiveClustering(12, metric=name, **given).fit(data)
        assert_same_partition(model.labels_, labels)
        np.testing.assert_allclose(model.linkage_matrix_[:, 2], heights)


@pytest.mark.parametrize("kind", ["blobs", "ties", "near_ties", "outliers"])
def test_planning_ahead_changes_nothing(kind, monkeypatch):
    X = hard(kind, 1500, 2)
    planned = DivisiveClustering(8).fit(X)
    monkeypatch.setattr(splinter, "POOL", len(X))
    assert_same_bits(planned.labels_, DivisiveClustering(8).fit(X).labels_)


def test_the_tree_holds_every_coarser_answer():
    X = blobs(40, 3, 4)[0]
    whole = DivisiveClustering(40).fit(X)
    Z = whole.linkage_matrix_
    assert hierarchy.is_valid_linkage(Z)
    assert hierarchy.is_monotonic(Z)
    assert hierarchy.to_tree(Z).count == 40
    for k in 1, 2, 7:
        model = DivisiveClustering(k).fit(X)
        assert_same_bits(cut_tree(Z, k)[whole.labels_], model.labels_)
        assert model.cluster_sizes_.tolist() == np.bincount(model.labels_).tolist()
    by_height = DivisiveClustering(None, distance_threshold=Z[-6, 2]).fit(X)
    assert_same_bits(by_height.labels_, model.labels_)
    assert by_height.n_clusters_ == 7


def test_copies_of_a_row_are_split_last():
    X = np.repeat([[0.0], [5]], 600, axis=0)
    model = DivisiveClustering(4).fit(X)
    assert model.n_clusters_ == 4
    assert model.linkage_matrix_[:, 2].tolist() == [0, 0, 5]


@pytest.mark.usefixtures("small_pool")
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_the_gpu_gives_the_same_bits(gpu, metric):
    X = hard("near_ties", 70, 2)
    X = X if metric == "euclidean" else pairwise_distances(X)
    want = DivisiveClustering(4, metric=metric, device="cpu").fit(X)
    got = DivisiveClustering(4, metric=metric).fit(gpu.to_device(X))
    assert got.device_ == gpu.name
    assert_same_bits(gpu.to_host(got.labels_), want.labels_)
    assert_same_bits(got.linkage_matrix_, want.linkage_matrix_)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(3), {"distance_threshold": 1}, "both"),
        (np.eye(3), {"n_clusters": None}, "neither"),
        (np.tri(3, k=-1), {"metric": "precomputed"}, "not symmetric"),
        (np.eye(3) - 1, {"metric": "precomputed"}, "negative"),
        (np.zeros((200_001, 1)), {}, "BisectingKMeans"),
        (np.broadcast_to(0.0, (100_000, 784)), {}, "BisectingKMeans"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        DivisiveClustering(**options).fit(X)


def test_a_distance_matrix_is_not_silently_read_as_features():
    with pytest.warns(UserWarning, match="precomputed"):
        DivisiveClustering().fit(1 - np.eye(4))


@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learns_checks():
    check_estimator(DivisiveClustering())
