"""HDBSCAN against its definition, and against scikit-learn where no heights tie."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster.hierarchy import is_valid_linkage
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuclust
from gpuclust import HDBSCAN, pairwise_distances
from gpuclust.density import reachability
from gpuclust.metrics import adjusted_rand_score
from gpuclust.neighbors.recall import MeasuredNeighbors
from gpuclust.neighbors.search import find_neighbors
from tests.data import HARD_KINDS, assert_same_bits, hard
from tests.density import hdbscan_oracle as oracle

BLOBS = make_blobs(300, centers=5, cluster_std=[0.3, 0.6, 1, 1, 2], random_state=1)[0]
RESULTS = "labels_", "probabilities_", "outlier_scores_", "cluster_persistence_"


def assert_defining(model, table, leaves=False):
    reach = oracle.mutual_reachability(table, model.min_samples_)
    assert is_valid_linkage(model.single_linkage_tree_)
    assert_same_bits(model.single_linkage_tree_[:, 2], oracle.heights(reach))
    assert_array_equal(model.labels_, oracle.labels(reach, model.min_cluster_size, leaves))


def assert_same_partition(labels, others):
    assert_array_equal(labels < 0, others < 0)
    assert adjusted_rand_score(labels, others) == 1


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("d", "min_samples", "dtype"), [(2, 4, "f4"), (30, 19, "f8")])
def test_heights_and_labels_are_the_defining_ones(kind, d, min_samples, dtype):
    X = hard(kind, 150, d, np.dtype(dtype))
    model, table = HDBSCAN(6, min_samples).fit(X), pairwise_distances(X)
    assert_defining(model, table)
    assert_defining(model.recut(3, cluster_selection_method="leaf"), table, leaves=True)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("metric", ["manhattan", "cosine", "minkowski", "canberra", "precomputed"])
def test_every_metric_follows_its_table(metric):
    X, parameters = BLOBS[:120].round(1) + 20, {"p": 3} if metric == "minkowski" else {}
    table = pairwise_distances(X, metric=metric.replace("precomputed", "l2"), **parameters)
    X = table if metric == "precomputed" else X
    model = HDBSCAN(metric=metric, metric_params=parameters).fit(X)
    assert_defining(model, table)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize(("n", "d", "min_samples"), [(500, 2, 5), (300, 40, 20)])
def test_every_back_end_gives_the_same_bits(gpu, n, d, min_samples):
    X = hard("blobs", n, d).round(1)[np.arange(n) % (n - 50)]
    ours, theirs = (
        HDBSCAN(8, min_samples, store_centers="both", device=device).fit(X)
        for device in ("cpu", gpu.name)
    )
    for name in (*RESULTS, "single_linkage_tree_", "centroids_", "medoids_"):
        assert_same_bits(getattr(theirs, name), getattr(ours, name))
    assert_array_equal(theirs.predict(X[:40] + 0.3), ours.predict(X[:40] + 0.3))


def test_the_order_of_the_rows_changes_nothing():
    rng = np.random.default_rng(0)
    X, order = (rng.standard_t(3, (6000, 2)) * 30).round(), rng.permutation(6000)
    model, shuffled = HDBSCAN(10, 3).fit(X), HDBSCAN(10, 3).fit(X[order])
    assert model.n_clusters_ > 20
    assert_same_partition(model.labels_[order], shuffled.labels_)
    assert_same_bits(model.probabilities_[order], shuffled.probabilities_)
    assert_same_bits(model.outlier_scores_[order], shuffled.outlier_scores_)


def test_many_rows_are_sorted_and_searched_a_block_at_a_time(backend, monkeypatch):
    monkeypatch.setattr(reachability, "LISTED_CELLS", 2000)
    monkeypatch.setattr(reachability, "SORTED_ROWS", 0)
    model = HDBSCAN(35, device=backend.name).fit(BLOBS)
    assert_defining(model, pairwise_distances(BLOBS, device="cpu"))
    assert_array_equal(model.core_distances_, np.sort(pairwise_distances(BLOBS))[:, 34])


@pytest.mark.large
def test_a_million_rows_in_any_order():
    X = make_blobs(1_000_000, 3, centers=40, random_state=0)[0].astype(np.float32)
    model, reversed_model = HDBSCAN(500, 10).fit(X), HDBSCAN(500, 10).fit(X[::-1])
    assert_same_bits(model.single_linkage_tree_[:, 2], reversed_model.single_linkage_tree_[:, 2])
    assert_same_partition(model.labels_, reversed_model.labels_[::-1])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"min_cluster_size": 140, "allow_single_cluster": True},
        {"max_cluster_size": 40},
    ],
)
def test_without_ties_the_results_are_scikit_learns(options):
    options = {"min_cluster_size": 8, "min_samples": 1, "store_centers": "both", **options}
    ours, theirs = HDBSCAN(**options).fit(BLOBS), cluster.HDBSCAN(copy=True, **options).fit(BLOBS)
    assert_same_partition(ours.labels_, theirs.labels_)
    assert_allclose(ours.probabilities_, theirs.probabilities_)
    order = [theirs.labels_[ours.labels_ == label][0] for label in range(ours.n_clusters_)]
    assert_allclose(ours.centroids_, theirs.centroids_[order])
    assert_allclose(ours.medoids_, theirs.medoids_[order])


@pytest.mark.parametrize(
    ("epsilon", "single", "expected"),
    [
        (2, False, [0, 0, 1, 1, 2, 2, -1]),
        (4, False, [0, 0, 0, 0, 1, 1, -1]),
        (30, False, [0, 0, 0, 0, 1, 1, -1]),
        (30, True, [0, 0, 0, 0, 0, 0, -1]),
    ],
)
def test_clusters_that_part_below_epsilon_stay_together(epsilon, single, expected):
    model = HDBSCAN(2, 1, epsilon, cluster_selection_method="leaf", allow_single_cluster=single)
    assert model.fit_predict([[0], [1], [4], [5], [20], [21], [99]]).tolist() == expected


def test_clusters_that_part_at_exactly_epsilon_stay_apart():
    """The first two groups are 32 apart, and each has halves that excess of mass does not take."""
    X = np.add.outer([0, 83, 1000], [0, 10, 20, 31, 41, 51]).reshape(-1, 1)
    assert [HDBSCAN(3, 1, epsilon).fit(X).n_clusters_ for epsilon in (31, 32, 33)] == [3, 3, 2]


@pytest.mark.parametrize("alpha", [0.6, 1.7])
def test_alpha_divides_distances_but_not_cores(alpha):
    theirs = cluster.HDBSCAN(alpha=alpha, copy=True).fit(BLOBS)._single_linkage_tree_["value"]
    assert_allclose(HDBSCAN(alpha=alpha).fit(BLOBS).single_linkage_tree_[:, 2], theirs)


def test_scores_and_the_condensed_tree_by_hand():
    model = HDBSCAN(2, 1).fit([[0], [1], [3], [11], [13], [33]])
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, -1]
    assert_allclose(model.probabilities_, [1, 1, 1 / 2, 1, 1, 0])
    assert_allclose(model.outlier_scores_, [0, 0, 1 / 2, 0, 0, 19 / 20])
    assert_allclose(model.cluster_persistence_, [2.5 / 3 - 1 / 8, 1 / 2 - 1 / 8])
    a, b = model.cluster_nodes_
    splits = {(6, 5, 1 / 20, 1), (6, a, 1 / 8, 3), (6, b, 1 / 8, 2)}
    rows = {(a, 2, 1 / 2, 1), (a, 0, 1, 1), (a, 1, 1, 1), (b, 3, 1 / 2, 1), (b, 4, 1 / 2, 1)}
    assert set(model.condensed_tree_.tolist()) == splits | rows
    assert model.predict([[-7], [-8], [40], [12]]).tolist() == [0, -1, -1, 1]
    assert model.dbscan_clustering(2, 2).tolist() == [0, 0, -1, -1, -1, -1]


@pytest.mark.parametrize("d", [2, 40])
def test_equal_rows_leave_every_score_finite_and_useful(d):
    X = hard("blobs", 200, d)[np.r_[:200, [7] * 3000]]
    model = HDBSCAN(10).fit(X)
    assert all(np.isfinite(getattr(model, name)).all() for name in RESULTS)
    assert (model.probabilities_[model.labels_ >= 0] > 0).all()
    assert (HDBSCAN().fit_predict(X[200:]) == -1).all()
    assert (HDBSCAN(allow_single_cluster=True).fit_predict(X[200:]) == 0).all()


def test_a_recut_of_a_saved_model_equals_a_new_fit(tmp_path):
    first = HDBSCAN(store_centers="centroid").fit(BLOBS)
    gpuclust.save(first, tmp_path / "model")
    options = {"cluster_selection_method": "leaf", "store_centers": "medoid"}
    again = gpuclust.load(tmp_path / "model").recut(20, **options)
    fresh = HDBSCAN(20, 5, **options).fit(BLOBS)
    assert again.get_params() == fresh.get_params()
    for name in (*RESULTS, "condensed_tree_", "medoids_"):
        assert_array_equal(getattr(again, name), getattr(fresh, name))
    assert_array_equal(again.predict(BLOBS + 0.5), fresh.predict(BLOBS + 0.5))
    assert not hasattr(again, "centroids_")
    assert first.recut(40).n_clusters_ < first.n_clusters_ == first.labels_.max() + 1
    with pytest.raises(ValueError, match="min_samples needs a new fit"):
        first.recut(min_samples=3)


def test_rows_that_are_not_finite_are_marked_and_left_out():
    X = np.insert(BLOBS, [0, 9], [[np.nan, 0], [1, -np.inf]], axis=0)
    model, clean = (HDBSCAN(store_centers="both").fit(rows) for rows in (X, BLOBS))
    assert_array_equal(model.labels_, np.insert(clean.labels_, [0, 9], [-3, -2]))
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.medoids_, clean.medoids_)
    assert model.predict(X[:1]).tolist() == [-3]


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_an_error_counts_the_rows_that_are_left_out(form):
    X = BLOBS.copy()
    X[2, 0], X[7] = np.nan, 0
    for call in HDBSCAN(metric="cosine").fit, HDBSCAN(metric="cosine").fit(BLOBS).predict:
        with pytest.raises(ValueError, match="row 7 of"):
            call(form(X))


def test_a_fit_on_the_cpu_ignores_the_default_device(monkeypatch):
    monkeypatch.setenv("GPUCLUST_DEVICE", "cuda:99")
    assert HDBSCAN(device="cpu").fit(BLOBS).device_ == "cpu"


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_sparse_rows_give_the_dense_results(backend, metric):
    X = np.abs(hard("blobs", 150, 12)).round()[np.arange(170) % 150] + 1
    X *= (X % 3 > 0) | (np.arange(12) == 0)
    X[5, 2] = np.nan
    options = {"metric": metric, "store_centers": "both", "min_samples": 2}
    dense = HDBSCAN(**options, device="cpu").fit(X)
    model = HDBSCAN(**options, device=backend.name).fit(sparse.coo_array(X))
    assert model.n_clusters_ > 1
    for name in (*RESULTS, "medoids_", "centroids_"):
        assert_allclose(getattr(model, name), getattr(dense, name), rtol=1e-5, atol=1e-5)
    assert_array_equal(model.predict(sparse.csr_array(X)), dense.labels_)


def test_places_cluster_across_the_date_line():
    degrees = np.random.default_rng(0).normal([[10, 180], [-40, 20]] * 40, 0.5)
    degrees[:, 1] = (degrees[:, 1] + 180) % 360 - 180
    X = np.radians(degrees)
    model = HDBSCAN(15, metric="haversine", store_centers="centroid").fit(X)
    assert_defining(model, pairwise_distances(X, metric="haversine"))
    assert_allclose(np.abs(np.degrees(model.centroids_)), [[10, 180], [40, 20]], atol=0.3)
    with pytest.raises(ValueError, match="radians"):
        model.fit(degrees)


@pytest.mark.parametrize("d", [2, 6])
def test_islands_are_joined_by_their_shortest_edges(d):
    X = make_blobs(900, d, centers=7, cluster_std=0.2, random_state=0)[0]
    reach = oracle.mutual_reachability(pairwise_distances(X), 5)
    assert_same_bits(HDBSCAN().fit(X).single_linkage_tree_[:, 2], oracle.heights(reach))


def test_an_approximate_graph_gives_nearly_the_exact_tree(monkeypatch):
    def flawed(backend, points, metric, k, recall):
        distances, rows = find_neighbors(backend, points, metric, k + 1)
        kept = np.delete(np.arange(k + 1), k - 1)
        return MeasuredNeighbors.of((distances[:, kept], rows[:, kept]), 1 - 1 / k)

    X = make_blobs(400, 30, centers=5, random_state=0)[0]
    exact = HDBSCAN(recall=0.9).fit(X)
    monkeypatch.setattr(reachability, "neighbors_at_recall", flawed)
    rough = HDBSCAN(recall=0.9).fit(X)
    assert rough.recall_ < exact.recall_ == 1
    assert_array_equal(rough.labels_, exact.labels_)
    assert_allclose(rough.single_linkage_tree_[:, 2], exact.single_linkage_tree_[:, 2], rtol=0.05)


def test_missing_distances():
    table = pairwise_distances(BLOBS)
    full = HDBSCAN(metric="precomputed").fit(sparse.csr_array(table))
    assert_defining(full, table)
    near = sparse.csr_array(table * (table < 1))
    capped = HDBSCAN(metric="precomputed", metric_params={"max_distance": 1}).fit(near)
    assert_defining(capped, np.minimum(table, 1))
    assert_array_equal(capped.predict(sparse.csr_array(BLOBS[:1, :1] * np.zeros(300))), [-1])
    apart = HDBSCAN(metric="precomputed").fit(np.where(table < 1, table, np.inf))
    assert np.isinf(apart.single_linkage_tree_[-1, 2])
    assert apart.n_clusters_ >= 4
    with pytest.raises(ValueError, match="fewer than 4 neighbors"):
        HDBSCAN(metric="precomputed").fit(near)
    with pytest.raises(ValueError, match="disconnected"):
        HDBSCAN(metric="precomputed", min_samples=1).fit(near)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"min_samples": 301}, BLOBS, "must be at most the number of samples"),
        ({"min_cluster_size": 1}, BLOBS, "min_cluster_size must be an integer of at least 2"),
        ({"alpha": 0}, BLOBS, "alpha must be positive"),
        ({"recall": 2}, BLOBS, "recall must be"),
        ({}, np.full((9, 2), np.nan), "free of NaN"),
        ({"metric": "precomputed"}, BLOBS**2, "must be square"),
        ({"metric": "precomputed"}, np.exp(-pairwise_distances(BLOBS)), "similarities"),
        ({"metric": "precomputed"}, sparse.csr_array(-np.ones((9, 9))), "not negative"),
    ],
)
def test_bad_input_is_named(options, X, message):
    with pytest.raises(ValueError, match=message):
        HDBSCAN(**options).fit(X)


@parametrize_with_checks([HDBSCAN()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
