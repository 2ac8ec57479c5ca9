import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import metrics as peer

from gpuclust import metrics
from gpuclust.metrics import separation
from tests.data import HARD_KINDS, assert_same_bits, blobs, hard

X, GROUPS = blobs(150, 3, 4, spread=3)


def by_definition(table, labels):
    scores = np.zeros(len(labels))
    for i, own in enumerate(labels):
        if (size := np.count_nonzero(labels == own)) > 1:
            a = table[i, labels == own].sum() / (size - 1)
            b = min(table[i, labels == other].mean() for other in set(labels) - {own})
            scores[i] = (b - a) / (max(a, b) or 1)
    return scores


@pytest.mark.parametrize(
    "metric",
    ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "minkowski", "cosine", "correlation"],
)
def test_every_metric_follows_the_definition(backend, metric):
    labels = np.array(["oak", "elm", "ash", "fir"])[GROUPS]
    labels[7] = "yew"
    options = {"metric": metric, **({"p": 3} if metric == "minkowski" else {})}
    scores = metrics.silhouette_samples(X, labels, device=backend.name, **options)
    assert_allclose(scores, by_definition(cdist(X, X, **options), labels), atol=1e-12)
    assert_same_bits(scores, metrics.silhouette_samples(X, labels, device="cpu", **options))
    assert scores[7] == 0


def test_a_table_scores_as_its_features_do(backend):
    table = cdist(X, X)
    scores = metrics.silhouette_samples(table, GROUPS, metric="precomputed", device=backend.name)
    assert_allclose(scores, by_definition(table, GROUPS), atol=1e-14)


@pytest.mark.parametrize("kind", HARD_KINDS)
def test_hard_rows_follow_the_definition_in_blocks_of_any_size(backend, kind, monkeypatch):
    rows = hard(kind, 700, 2)
    labels = np.searchsorted(np.sort(rows[:, 0])[[20, 23, 70, 120]], rows[:, 0])  # one long cluster
    want = metrics.silhouette_samples(rows, labels)
    assert_allclose(want, by_definition(cdist(rows, rows), labels), atol=1e-6)
    monkeypatch.setattr(separation, "MOST_ROWS", 300)
    assert_same_bits(metrics.silhouette_samples(rows, labels, device=backend.name), want)


def test_a_cluster_whose_mean_is_nearest_need_not_be_the_nearest():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 12
    rows = (
        rng.standard_normal((12, 2))[labels] + rng.standard_cauchy((600, 2)) * labels[:, None] / 20
    )
    for metric in "euclidean", "cityblock":
        want = peer.silhouette_samples(cdist(rows, rows, metric), labels, metric="precomputed")
        assert_allclose(metrics.silhouette_samples(rows, labels, metric=metric), want, atol=1e-12)


def test_clusters_that_are_equally_promising(backend):
    grid = np.indices((60, 50)).reshape(2, -1).T
    labels = grid[:, 0] // 3 * 99 + grid[:, 1] // 3
    found = metrics.silhouette_samples(grid, labels, device=backend.name)
    assert_allclose(found, peer.silhouette_samples(grid, labels), atol=1e-12)


@pytest.mark.parametrize(("n", "d"), [(1300, 1), (560, 17)])
def test_short_launches_change_no_bit(gpu, monkeypatch, n, d):
    monkeypatch.setattr(gpu, "terms_per_launch", 1)
    rows, labels = hard("blobs", n, d), np.searchsorted([0, 20], np.arange(n))
    want = metrics.silhouette_estimate(rows, labels, sample_size=70, device="cpu")
    assert metrics.silhouette_estimate(rows, labels, sample_size=70, device=gpu.name) == want


def test_wide_narrow_rows_agree_between_back_ends(gpu):
    rows, labels = hard("ties", 150, 300).astype(np.uint8), GROUPS % 2
    scores = metrics.silhouette_samples(gpu.to_device(rows), gpu.to_device(labels))
    assert_same_bits(gpu.to_host(scores), metrics.silhouette_samples(rows, labels))
    assert_allclose(gpu.to_host(scores), by_definition(cdist(rows, rows), labels), atol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_equal_rows_score_zero(metric):
    assert not metrics.silhouette_samples(
        np.full((9, 2), 0.1), np.arange(9) % 3, metric=metric
    ).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("d", [3, 700])
def test_parallel_rows_score_zero(backend, metric, dtype, d):
    rng, labels = np.random.default_rng(0), np.arange(40) % 4
    directions = rng.standard_normal((2, d))[labels // 3]  # three clusters share one direction
    shifts = 1e3 * rng.random((40, 1)) * (metric == "correlation")
    rows = (directions * rng.uniform(1, 50, (40, 1)) + shifts).astype(dtype)
    scores = metrics.silhouette_samples(rows, labels, metric=metric, device=backend.name)
    assert_array_equal(scores, labels == 3)


@pytest.mark.parametrize(("dtype", "angle"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_small_angles_are_not_taken_for_rounding(dtype, angle):
    rows = np.array([[1, 0], [2, 0], [1, angle], [2, 2 * angle]], dtype)
    assert metrics.silhouette_score(rows, [0, 0, 1, 1], metric="cosine") == 1


def test_scores_are_scikit_learns_with_or_without_a_sample(backend):
    for data, metric in (X, "euclidean"), (cdist(X, X), "precomputed"):
        for size in None, 60:
            options = {"metric": metric, "sample_size": size, "random_state": 3}
            score = metrics.silhouette_score(data, GROUPS, device=backend.name, **options)
            assert score == pytest.approx(peer.silhouette_score(data, GROUPS, **options))


def test_clusters_are_listed_by_label(backend):
    labels = np.array([7, -1, 40, 3])[GROUPS]
    found = metrics.silhouette_by_cluster(X, labels, device=backend.name)
    scores = peer.silhouette_samples(X, labels)
    assert_array_equal((found.labels, found.sizes), np.unique(labels, return_counts=True))
    assert_allclose(found.means, [scores[labels == label].mean() for label in found.labels])


def test_the_interval_covers_the_score_as_often_as_it_says():
    rows, labels = blobs(1000, 2, 5, spread=2)
    exact = metrics.silhouette_score(rows, labels)
    options = {"sample_size": 300, "confidence": 0.8}
    found = [
        metrics.silhouette_estimate(rows, labels, random_state=i, **options) for i in range(300)
    ]
    assert np.mean([each.low <= exact <= each.high for each in found]) == pytest.approx(
        0.8, abs=0.06
    )
    assert metrics.silhouette_estimate(rows, labels) == (exact, exact, exact, 1000)


def test_an_estimate_is_the_same_on_a_gpu(gpu):
    want = metrics.silhouette_estimate(X, GROUPS, sample_size=40)
    assert metrics.silhouette_estimate(X, GROUPS, sample_size=40, device=gpu.name) == want


def test_bad_input_is_named():
    for message, call in {
        "at least 2 clusters": lambda: metrics.silhouette_score(X, GROUPS * 0),
        "at least 2 rows": lambda: metrics.silhouette_score(X, np.arange(len(X))),
        "150 rows, but labels has length 3": lambda: metrics.silhouette_score(X, [0, 1, 1]),
        "must be square": lambda: metrics.silhouette_score(X, GROUPS, metric="precomputed"),
        "sample_size": lambda: metrics.silhouette_score(X, GROUPS, sample_size=0.5),
        "confidence": lambda: metrics.silhouette_estimate(X, GROUPS, confidence=95),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.large
def test_a_million_rows_fit_the_memory_rule():
    rows, labels = blobs(1_000_000, 8, 100, dtype=np.float32)
    tracemalloc.start()
    scores = metrics.silhouette_samples(rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes + 40 * len(rows) + 512e6
    means = np.bincount(labels, cdist(rows[:1], rows)[0]) / 10_000
    a, b = means[labels[0]] * 10_000 / 9_999, np.delete(means, labels[0]).min()
    assert scores[0] == pytest.approx((b - a) / max(a, b), abs=1e-6)


def test_squared_distances_keep_their_digits_far_from_the_origin(backend):
    labels = np.arange(90) % 3
    X = np.random.default_rng(0).normal(size=(90, 3)) + 1e11 * (labels[:, None] > 0)
    found = metrics.silhouette_samples(X, labels, metric="sqeuclidean", device=backend.name)
    want = metrics.silhouette_samples(cdist(X, X, "sqeuclidean"), labels, metric="precomputed")
    np.testing.assert_allclose(found, want, rtol=0, atol=1e-14)
