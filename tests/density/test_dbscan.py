"""`DBSCAN` against a brute-force oracle and scikit-learn."""

import numpy as np
import pytest
import sklearn.cluster
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import gpuclust
from gpuclust import DBSCAN
from gpuclust.backends.records import Points
from gpuclust.density import dbscan_labels
from gpuclust.neighbors.distances import EUCLIDEAN


def oracle(table, eps, min_samples, weights=None):
    """The definition, from all distances. Return the labels and the core rows."""
    near = table <= eps
    core = np.flatnonzero(
        near @ (np.ones(len(near)) if weights is None else weights) >= min_samples
    )
    clusters = connected_components(near[np.ix_(core, core)])[1] if len(core) else core
    labels = np.where(near[:, core], clusters, len(near)).min(axis=1, initial=len(near))
    return np.where(labels < len(near), labels, -1), core


def lattice(n, d, dtype=np.float64):
    """Whole numbers, with copies and many ties, and denser in some places than in others."""
    rng = np.random.default_rng(d)
    return np.rint(rng.normal(0, 4, (n, d)) + 25 * rng.integers(0, 3, (n, 1))).astype(dtype)


def assert_is_oracles(model, X, table, weights=None):
    labels, core = oracle(table, model.eps_, model.min_samples, weights)
    np.testing.assert_array_equal(model.core_sample_indices_, core)
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_array_equal(model.predict(X), labels)
    assert model.n_clusters_ == labels.max() + 1


@pytest.mark.parametrize(
    ("n", "d", "squared_eps", "min_samples"),
    [(1, 1, 1, 1), (17, 2, 50, 2), (700, 2, 1, 4), (700, 3, 5, 5), (700, 5, 900, 300)],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ties_at_exactly_eps_are_in_reach(backend, n, d, squared_eps, min_samples, dtype):
    X = lattice(n, d, dtype)
    table = np.sqrt(np.square(X[:, None].astype(float) - X).sum(axis=2))
    for eps in np.sqrt(squared_eps), np.nextafter(np.sqrt(squared_eps), 0):
        model = DBSCAN(eps, min_samples=min_samples, device=backend.name).fit(X)
        assert_is_oracles(model, X, table)


@pytest.mark.parametrize(
    "metric",
    ["manhattan", "chebyshev", "minkowski", "cosine", "sqeuclidean", "haversine", "canberra"],
)
def test_every_metric(backend, metric):
    X, p = (lattice(400, 2) + 0.5) / 50, 3 if metric == "minkowski" else None
    table = gpuclust.pairwise_distances(X, metric=metric, p=p, device="cpu")
    eps = np.quantile(table[table > 1e-9], 0.008, method="lower")
    model = DBSCAN(eps, metric=metric, p=p, device=backend.name).fit(X)
    assert_is_oracles(model, X, table)
    assert model.n_clusters_ > 1


@pytest.mark.parametrize(
    ("squared_eps", "min_samples", "weights"),
    [(2, 1, None), (9, 3, None), (5, 8, 1 + np.arange(900) % 3 / 2)],
)
@pytest.mark.parametrize("by_lists", [False, True])
def test_wide_rows(backend, squared_eps, min_samples, weights, by_lists, monkeypatch):
    """Clumps on a plane, which lists of a few neighbours do not link."""
    monkeypatch.setattr(dbscan_labels, "lists_are_cheaper", lambda *_: by_lists)
    rng = np.random.default_rng(0)
    X = np.zeros((900, 70), np.float32)
    X[:, [3, 68]] = rng.integers(0, 45, (225, 2)).repeat(4, axis=0) + rng.integers(0, 2, (900, 2))
    X = rng.permutation(X)
    model = DBSCAN(np.sqrt(squared_eps), min_samples=min_samples, device=backend.name)
    table = gpuclust.pairwise_distances(X.astype(float), device="cpu")
    assert_is_oracles(model.fit(X, sample_weight=weights), X, table, weights)


def test_copies_of_wide_rows_are_searched_once(monkeypatch):
    rng, sizes, search = np.random.default_rng(0), [], dbscan_labels.listed_roots
    X = rng.normal(size=(300, 70))[np.r_[:300, [7] * 300]]

    def counted(backend, points, *rest):
        sizes.append(len(points))
        return search(backend, points, *rest)

    monkeypatch.setattr(dbscan_labels, "listed_roots", counted)
    monkeypatch.setattr(dbscan_labels, "lists_are_cheaper", lambda *_: True)
    assert_is_oracles(DBSCAN(9).fit(X), X, gpuclust.pairwise_distances(X))
    assert sizes == [300]


def test_near_copies_of_wide_rows_list_rows_of_a_sample(backend, monkeypatch):
    """Two of the clumps are within reach, but no list links them."""
    monkeypatch.setattr(dbscan_labels, "lists_are_cheaper", lambda *_: True)
    X = np.random.default_rng(0).normal(size=(700, 40))
    X[::2] *= 1e-4
    X[::2, 0] += np.array([0, 3, 30])[np.arange(350) % 3]
    model = DBSCAN(5, min_samples=3, device=backend.name).fit(X)
    assert_is_oracles(model, X, gpuclust.pairwise_distances(X, device="cpu"))


@pytest.mark.parametrize(
    ("spread", "eps", "k", "expected"),
    [(5, 18, 9, False), (5, 25, 9, False), (1, 20.5, 9, True), (0, 17, 150, True)],
    ids=["far and sparse", "far and dense", "close and dense", "one cloud"],
)
def test_wide_blobs_take_the_tree_only_if_boxes_part_them(cpu, spread, eps, k, expected):
    rng = np.random.default_rng(0)
    points = Points.of(rng.normal(rng.normal(0, spread, (50, 200))[np.arange(4000) % 50]))
    assert dbscan_labels.lists_are_cheaper(cpu, points, points, EUCLIDEAN, eps, k) == expected


def clump_in_shell(n, radius):
    X = np.random.default_rng(0).normal(size=(n, 3))
    X[::2] *= radius / np.linalg.norm(X[::2], axis=1, keepdims=True)
    X[1::2] *= 1e-5
    return X


@pytest.mark.parametrize("radius", [1.00003, 1.001])
def test_a_clump_inside_a_shell_at_about_eps(backend, radius):
    X = clump_in_shell(600, radius)
    model = DBSCAN(1, device=backend.name).fit(X)
    assert_is_oracles(model, X, gpuclust.pairwise_distances(X, device="cpu"))


@pytest.mark.parametrize("least", [0, -1])
@pytest.mark.parametrize(("eps", "min_samples"), [(1.5, 6), (30, 350)])
def test_weights_count_as_rows(backend, least, eps, min_samples):
    X, weights = lattice(700, 2), np.random.default_rng(0).integers(4 * least, 12, 700) / 4
    model = DBSCAN(eps, min_samples=min_samples, device=backend.name)
    table = gpuclust.pairwise_distances(X, device="cpu")
    assert_is_oracles(model.fit(X, sample_weight=weights), X, table, weights)


def test_weights_that_add_up_in_decimals_are_enough():
    for weights in [0.3, 0.7], [1e30, 1e-30], [0.1] * 10:
        X = np.zeros((len(weights), 1))
        assert (DBSCAN(min_samples=1).fit_predict(X, sample_weight=weights) == 0).all()


@pytest.mark.parametrize("eps", [0.02, 0.1, 1])
def test_labels_are_scikit_learns_on_heavy_tails(eps):
    X = np.random.default_rng(0).standard_t(2, (6000, 2)).astype(np.float32)
    ours, theirs = DBSCAN(eps).fit(X), sklearn.cluster.DBSCAN(eps).fit(X)
    for name in "labels_", "core_sample_indices_", "components_":
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_precomputed_tables_dense_and_sparse():
    X = lattice(300, 2)
    table = gpuclust.pairwise_distances(X)
    for given in table, gpuclust.radius_neighbors_graph(X, 3, mode="distance", include_self=True):
        assert_is_oracles(DBSCAN(2, metric="precomputed").fit(given), given, table)
    one_way = sparse.csr_matrix(gpuclust.kneighbors_graph(X, 4, mode="distance"))
    expected = sklearn.cluster.DBSCAN(3, metric="precomputed").fit_predict(one_way)
    np.testing.assert_array_equal(DBSCAN(3, metric="precomputed").fit_predict(one_way), expected)


def test_new_rows_do_not_change_what_scipy_estimates():
    X = lattice(200, 2)
    model = DBSCAN(0.15, metric="mahalanobis").fit(X)
    np.testing.assert_array_equal(model.predict(np.vstack([X, [1e6, 0]]))[:-1], model.labels_)


def test_auto_finds_blobs_in_noise_despite_an_outlier(backend):
    X, truth = make_blobs(600, centers=[[0, 0], [6, 0], [0, 6]], cluster_std=0.4, random_state=0)
    X = np.vstack([X, np.random.default_rng(0).uniform(-10, 15, (60, 2)), [1e9, 0]])
    model = DBSCAN("auto", device=backend.name).fit(X.astype(np.float32))
    assert model.eps_ == DBSCAN("auto", device="cpu").fit(X[::-1].astype(np.float32)).eps_
    assert adjusted_rand_score(truth, model.labels_[:600]) > 0.98
    assert (model.labels_[600:] == -1).mean() > 0.9


def test_auto_keeps_copies_apart():
    assert DBSCAN("auto").fit(np.repeat(np.eye(3), 9, axis=0)).n_clusters_ == 3


def test_a_saved_model_predicts_noise_too(tmp_path):
    model = DBSCAN(1, min_samples=2).fit([[0], [1], [9]])
    gpuclust.save(model, tmp_path / "model.gpuclust")
    assert gpuclust.load(tmp_path / "model.gpuclust").predict([[2], [9]]).tolist() == [0, -1]


def test_rows_on_a_card_give_results_there(gpu):
    X = lattice(200, 2, np.int16)
    for given, metric in (X, "euclidean"), (gpuclust.pairwise_distances(X), "precomputed"):
        model = DBSCAN("auto", metric=metric).fit(resident := gpu.to_device(given))
        expected = DBSCAN("auto", metric=metric, device="cpu").fit(given)
        np.testing.assert_array_equal(gpu.to_host(model.components_), expected.components_)
        np.testing.assert_array_equal(gpu.to_host(model.predict(resident)), expected.labels_)


def test_all_noise_is_a_result():
    model = DBSCAN().fit(np.eye(3))
    assert model.labels_.tolist() == model.predict(np.eye(3)).tolist() == [-1] * 3
    assert (model.n_clusters_, model.components_.shape) == (0, (0, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0}, "eps must be a finite number above 0"),
        ({"eps": np.nan}, "eps must be"),
        ({"eps": "knee"}, "eps must be"),
        ({"min_samples": 0}, "min_samples must be"),
        ({"min_samples": 31}, "min_samples is 31, but X has only 30 rows"),
        ({"metric": "haversine"}, "latitude of .* radians"),
        ({"metric": "precomputed"}, "must be square"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        DBSCAN(**options).fit(lattice(30, 2))


@pytest.mark.parametrize(
    ("X", "eps", "n_clusters"),
    [
        (np.eye(4, dtype=np.float32)[np.arange(300_000) % 4], 1.41421356, 4),
        (np.random.default_rng(0).normal(size=(300_000, 3)), 100, 1),
        (np.indices((550, 550)).reshape(2, -1).T, 1, 1),
        (clump_in_shell(300_000, 1.001), 1, 2),
    ],
    ids=["copies just out of reach", "a huge eps", "a lattice", "a clump in a shell"],
)
def test_inputs_that_would_be_quadratic_pair_by_pair(X, eps, n_clusters):
    assert DBSCAN(eps).fit(X).n_clusters_ == n_clusters


def test_scikit_learns_estimator_checks():
    check_estimator(DBSCAN(), on_skip=None)
