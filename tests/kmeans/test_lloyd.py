"""The fit itself: its definition, and the same bits by every route."""

import numpy as np
import pytest
from sklearn.cluster import KMeans as Peer
from sklearn.exceptions import ConvergenceWarning

from gpuclust import KMeans
from gpuclust.backends.records import Points
from gpuclust.kmeans import lloyd, sample, search
from gpuclust.kmeans.fit import Settings, fit_kmeans
from tests import oracles
from tests.data import HARD_KINDS, assert_same_bits, blobs, hard
from tests.rows.support import CutRows


def assert_same_model(got, want):
    assert_same_bits(got.cluster_centers_, want.cluster_centers_)
    assert_same_bits(got.labels_, want.labels_)
    assert (got.inertia_, got.n_iter_) == (want.inertia_, want.n_iter_)


@pytest.mark.parametrize(("n", "d", "k"), [(1500, 3, 7), (3000, 2, 130), (400, 40, 35)])
def test_pruned_fit_equals_plain_lloyd_bit_for_bit(backend, n, d, k):
    X = blobs(n, d, 5, spread=4, dtype=np.float32)[0]
    model = KMeans(k, init=X[:k], max_iter=5, tol=0, device=backend.name).fit(X)
    centres, labels = oracles.lloyd(X, X[:k], 5)
    assert_same_bits(model.cluster_centers_, centres)
    assert_same_bits(model.labels_, labels.astype(np.int32))
    squares = oracles.squared_distances(X, centres).min(axis=1)
    assert model.inertia_ == float(oracles.exact_sum(squares))


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_iterations_follow_scikit_learn(tol):
    X, weights = blobs(3000, 6, 5, spread=5)[0], np.random.default_rng(0).random(3000)
    for w in (None, weights)[: 1 + (tol == 0)]:  # scikit-learn's tolerance ignores weights
        ours, peer = (
            kind(9, init=X[:9], n_init=1, tol=tol).fit(X, sample_weight=w)
            for kind in (KMeans, Peer)
        )
        np.testing.assert_allclose(ours.cluster_centers_, peer.cluster_centers_, atol=1e-10)
        np.testing.assert_allclose(ours.inertia_, peer.inertia_, rtol=1e-12)
        assert ours.n_iter_ == peer.n_iter_


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(
    ("d", "dtype", "options"),
    [
        (3, "f4", {}),
        (3, "f8", {"init": "random", "n_init": 2}),
        (19, "f4", {"metric": "correlation"}),
    ],
)
def test_whole_fits_agree_between_back_ends(gpu, monkeypatch, kind, d, dtype, options):
    monkeypatch.setattr(search, "SMALL_BUDGET", 2e6)
    monkeypatch.setattr(sample, "LEAST_ROWS", 60)
    X, weights = hard(kind, 270, d, dtype), np.random.default_rng(0).integers(0, 4, 270) / 3
    fits = [
        KMeans(4, max_iter=3, random_state=0, device=device, **options).fit(
            X, sample_weight=weights
        )
        for device in (gpu.name, "cpu")
    ]
    assert_same_model(*fits)
    assert_same_bits(fits[0].predict(X), fits[0].labels_)
    assert_same_bits(fits[0].transform(X), fits[1].transform(X))
    assert fits[0].score(X, sample_weight=weights) == -fits[0].inertia_


@pytest.mark.parametrize("kind", HARD_KINDS)
def test_uneven_shards_give_the_same_bits(backend, cpu, monkeypatch, kind):
    monkeypatch.setattr(search, "SMALL_BUDGET", 2e6)
    monkeypatch.setattr(sample, "LEAST_ROWS", 100)
    X, weights = hard(kind, 600, 3), np.random.default_rng(1).random(600)
    for init in "k-means++", X[[0] * 5]:  # equal centres leave clusters empty
        found = []
        for b, cuts in (backend, [1, 70, 71, 433]), (cpu, []):
            rows = CutRows(b, Points.of(b.to_device(X)), weights=weights, cuts=cuts)
            settings = Settings(5, init if isinstance(init, str) else b.to_device(init), max_iter=4)
            fit = fit_kmeans(rows, settings, np.random.default_rng(0))
            found.append(
                (b.to_host(fit.centres), b.to_host(lloyd.labels(rows, fit.centres)), *fit[1:3])
            )
        for got, want in zip(*found, strict=True):
            assert_same_bits(got, want)


@pytest.mark.parametrize(("d", "k"), [(2, 150), (5, 6), (40, 40)])
def test_thread_count_does_not_matter(monkeypatch, d, k):
    X, fits = blobs(40_000, d, 9, spread=6, dtype=np.float32)[0], []
    for threads in "1", "3":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        fits.append(KMeans(k, max_iter=15, random_state=0).fit(X))
    assert_same_model(*fits)


def test_an_empty_cluster_takes_the_farthest_row(backend):
    X = np.array([[0.0], [1], [2], [10], [50]])
    model = KMeans(2, init=[[0], [1000]], device=backend.name)
    assert model.fit(X).cluster_centers_.tolist() == [[3.25], [50]]
    assert model.fit(X, sample_weight=[1, 1, 1, 1, 0]).cluster_centers_.tolist() == [[1], [10]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("n", [30, 30_000])
def test_too_few_distinct_rows_end_the_fit_at_once(n, metric):
    X = np.random.default_rng(0).standard_normal((3, 5))[np.arange(n) % 3] * 1e8
    with pytest.warns(ConvergenceWarning, match="only 3 of n_clusters=7.*fewer distinct rows"):
        model = KMeans(7, metric=metric, random_state=0).fit(X)
    assert (model.n_iter_, model.inertia_) == (1, 0)


def test_one_huge_row_does_not_blur_the_other_centres():
    X, y = blobs(3000, 3, 2, spread=0.1, dtype=np.float32)
    model = KMeans(3, random_state=0).fit(np.vstack([X, np.float32([[1e30, 0, 0]])]))
    for j in range(2):
        centre = model.cluster_centers_[model.labels_[np.argmax(y == j)]]
        np.testing.assert_allclose(centre, X[y == j].astype(float).mean(axis=0), rtol=1e-13)


def test_history_falls_to_the_final_inertia():
    X = blobs(2000, 4, 3, spread=6)[0]
    model = KMeans(8, n_init=2, history=True, random_state=0).fit(X)
    assert len(model.inertia_history_) == model.n_iter_ + 1 > 3
    assert (np.diff(model.inertia_history_) <= 0).all()
    assert model.inertia_history_[-1] == model.inertia_
    assert not hasattr(model.set_params(history=False).fit(X), "inertia_history_")


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angular_metrics_ignore_the_size_of_rows(metric):
    from scipy.spatial.distance import cdist

    X, y = blobs(300, 6, 3, spread=0.3)
    X = X * np.random.default_rng(0).uniform(0.01, 100, (300, 1))
    model = KMeans(3, metric=metric, random_state=0).fit(X)
    assert len(set(zip(y, model.labels_, strict=True))) == 3
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    np.testing.assert_allclose(
        model.transform(X), cdist(X, model.cluster_centers_, metric), atol=1e-12
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_empty", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_empty_clusters_are_refilled_as_in_scikit_learn(backend, n_empty, seed):
    X, weights = blobs(200, 3, 4, seed, spread=3)[0], np.random.default_rng(seed).random(200)
    start = np.r_[X[:4], 1000 + X[:n_empty]]
    for max_iter in 1, 300:
        options = {"init": start, "n_init": 1, "tol": 0, "max_iter": max_iter}
        ours = KMeans(len(start), device=backend.name, **options).fit(X, sample_weight=weights)
        peer = Peer(len(start), **options).fit(X, sample_weight=weights)
        centres = (np.unique(model.cluster_centers_, axis=0) for model in (ours, peer))
        np.testing.assert_allclose(*centres, atol=1e-10)
        assert ours.n_iter_ == peer.n_iter_


def test_a_refill_treats_a_weight_as_so_many_copies():
    X, counts = blobs(60, 2, 2, spread=3)[0], np.arange(60) % 3 + 2
    model = KMeans(4, init=np.r_[X[:2], 1000 + X[:2]], max_iter=1)
    want = model.fit(X, sample_weight=counts).cluster_centers_
    assert_same_bits(model.fit(X.repeat(counts, axis=0)).cluster_centers_, want)
