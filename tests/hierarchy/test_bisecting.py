import pickle

import numpy as np
import pytest
import sklearn.cluster
from scipy.cluster import hierarchy
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import BisectingKMeans, cut_tree, metrics
from gpuclust.hierarchy import two_means
from tests.data import assert_same_bits, assert_same_partition, blobs

X = blobs(500, 3, 7, spread=2)[0]


def ends(rows, n_clusters, random_state):
    return rows[[rows[:, 0].argmin(), rows[:, 0].argmax()]]


@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
def test_from_the_same_starts_it_is_scikit_learns(strategy):
    pytest.importorskip("sklearn", "1.9", "an older scikit-learn cannot bisect from a callable")
    options = {"init": ends, "tol": 0, "bisecting_strategy": strategy}
    weights, new = np.arange(500) % 3 + 0.5, blobs(300, 3, 9, seed=1)[0]
    ours = BisectingKMeans(9, **options).fit(X, sample_weight=weights)
    peer = sklearn.cluster.BisectingKMeans(9, **options).fit(X, sample_weight=weights)
    assert_same_partition(ours.labels_, peer.labels_)
    assert_same_partition(ours.predict(new), peer.predict(new))
    assert ours.inertia_ == pytest.approx(peer.inertia_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_labels_centres_and_inertia_belong_together(metric):
    model = BisectingKMeans(12, metric=metric, tol=0, random_state=0).fit(X)
    assert_same_bits(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)
    assert model.inertia_ == pytest.approx(metrics.inertia(X, model.labels_, metric=metric))
    assert model.inertia_ == pytest.approx(-model.score(X), 1e-14)
    assert model.cluster_sizes_.tolist() == np.bincount(model.labels_).tolist()


def test_the_tree_holds_every_coarser_answer():
    fine = BisectingKMeans(15, random_state=0).fit(X)
    Z = fine.linkage_matrix_
    assert hierarchy.is_valid_linkage(Z)
    assert hierarchy.is_monotonic(Z)
    assert Z[-1, 2] == pytest.approx(X.var(axis=0).sum() * len(X))
    for k in 1, 2, 6:
        model = BisectingKMeans(k, random_state=0).fit(X)
        assert_same_bits(cut_tree(Z, k)[fine.labels_], model.predict(X))
    by_height = BisectingKMeans(None, distance_threshold=Z[-5, 2], random_state=0).fit(X)
    assert_same_bits(by_height.labels_, model.labels_)


def test_four_blobs_are_found_from_any_start():
    for seed in range(30):
        groups = np.arange(1000) % 4
        noise = np.random.default_rng(seed).normal(0, 0.5, (1000, 2))
        corners = np.array([[5, 5], [5, -5], [-5, 5], [-5, -5]])[groups] + noise
        assert_same_partition(BisectingKMeans(4, random_state=seed).fit_predict(corners), groups)


@pytest.mark.parametrize("options", [{}, {"n_init": 3}, {"n_init": "auto"}])
def test_a_sampled_start_finds_a_few_far_rows_unless_they_weigh_nothing(options):
    rows = np.random.default_rng(0).normal(size=(20_000, 2))
    rows[:10_000, 0] += 20
    rows[[7, 12_345], 1] = 1e5
    weights = np.where(rows[:, 1] == 1e5, 0, 1.5)
    for seed in range(5):
        model = BisectingKMeans(2, random_state=seed, **options)
        assert model.fit(rows).cluster_sizes_.tolist() == [19_998, 2]
        assert np.abs(model.fit(rows, sample_weight=weights).cluster_centers_).max() < 21


def test_fewer_distinct_rows_than_clusters_end_the_fit():
    copies = np.repeat([[0.1], [0.7], [9.0]], 5, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 of"):
        model = BisectingKMeans(6, bisecting_strategy="largest_cluster").fit(copies)
    assert_same_bits(model.cluster_centers_[model.labels_], copies)


def test_weightless_rows_get_no_cluster():
    model = BisectingKMeans(2).fit([[0], [1], [1000]], sample_weight=[1, 1, 0])
    assert model.cluster_centers_.ravel().tolist() == [0, 1]


def test_the_gpu_gives_the_same_bits(gpu, monkeypatch):
    monkeypatch.setattr(two_means, "SAMPLE_ROWS", 50)
    narrow = X[:150].astype(np.float32)
    want = BisectingKMeans(4, random_state=0, device="cpu").fit(narrow)
    got = BisectingKMeans(4, random_state=0).fit(gpu.to_device(narrow))
    assert_same_bits(gpu.to_host(got.cluster_centers_), want.cluster_centers_)
    assert_same_bits(gpu.to_host(got.predict(gpu.to_device(narrow))), want.labels_)
    assert_same_bits(got.linkage_matrix_, want.linkage_matrix_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distance_threshold": 1}, "both"),
        ({"n_clusters": None}, "neither"),
        ({"bisecting_strategy": "worst"}, "biggest_inertia"),
        ({"init": X[:2]}, "init must be"),
        ({"init": lambda rows, k, random_state: rows[:3]}, "init has shape"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        BisectingKMeans(**options).fit(X)


@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learns_checks():
    random_starts = {
        f"check_sample_weight_equivalence_on_{kind}_data": "starts are drawn by row"
        for kind in ("dense", "sparse")
    }
    check_estimator(BisectingKMeans(3), expected_failed_checks=random_starts)
