import numpy as np
import pytest
import sklearn.metrics

from gpuclust import KMeans, metrics
from tests.data import blobs

X, LABELS = blobs(300, 5, 6, spread=3)
RATIOS = ["calinski_harabasz_score", "davies_bouldin_score"]


@pytest.mark.parametrize("name", RATIOS)
def test_ratios_are_scikit_learns(name):
    ours, peer = getattr(metrics, name), getattr(sklearn.metrics, name)
    assert ours(X, LABELS.astype(str)) == pytest.approx(peer(X, LABELS), 1e-7)
    assert ours(X * 1e-30, LABELS) == pytest.approx(ours(X, LABELS), 1e-12)
    many, pairs = blobs(2200, 2, 3)[0], np.arange(2200) // 2  # more means than one block takes
    assert ours(many, pairs) == pytest.approx(peer(many, pairs), 1e-6)
    for flat in np.ones((6, 2)), np.repeat([[0.0], [1]], 3, axis=0):
        assert ours(flat, [0, 0, 0, 1, 1, 1]) == peer(flat, [0, 0, 0, 1, 1, 1])


def test_float32_far_from_the_origin_keeps_its_digits():
    far = (X + 5e6).astype(np.float32)
    groups = [far[label == LABELS].astype(float) for label in range(6)]
    want = sum(((group - group.mean(axis=0)) ** 2).sum() for group in groups)
    assert metrics.inertia(far, LABELS) == pytest.approx(want, 1e-9)


def test_weights_count_as_repeated_rows():
    weights = np.arange(300) % 4 * (LABELS > 0)
    repeated = np.repeat(X, weights, axis=0), np.repeat(LABELS, weights)
    for score in metrics.inertia, metrics.quantization_error:
        assert score(X, LABELS, sample_weight=weights) == score(*repeated)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_inertia_is_what_kmeans_reports(metric):
    model = KMeans(4, metric=metric, tol=0, n_init=1, random_state=0).fit(X)
    assert metrics.inertia(X, model.labels_, metric=metric) == pytest.approx(model.inertia_)


@pytest.mark.parametrize("name", RATIOS)
def test_bad_labellings_are_named(name):
    cases = {"at least 2 clusters": 0 * LABELS, "2 rows": np.arange(300), "length 9": LABELS[:9]}
    for message, labels in cases.items():
        with pytest.raises(ValueError, match=message):
            getattr(metrics, name)(X, labels)


@pytest.mark.parametrize("score", [metrics.calinski_harabasz_score, metrics.davies_bouldin_score])
def test_means_keep_their_digits_far_from_the_origin(backend, score):
    X, labels = np.random.default_rng(0).normal(size=(900, 3)) + 1e11, np.arange(900) % 3
    assert score(X, labels, device=backend.name) == pytest.approx(score(X - 1e11, labels), 1e-6)


@pytest.mark.parametrize("sentinel", [1e13, 1e20])
def test_a_far_cluster_leaves_the_others_their_distances(backend, sentinel):
    X, labels = [[sentinel], [0.1], [2.1], [10.2], [12.2]], [0, 1, 1, 2, 2]
    score = metrics.davies_bouldin_score(X, labels, device=backend.name)
    assert score == pytest.approx(2 / 3 * 2 / 10.1, 1e-9)
