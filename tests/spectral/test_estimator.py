import csv
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_circles, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import SpectralClustering, backends, spectral_clustering
from gpuclust.backends.interchange import gpu_index
from gpuclust.spectral import estimator, slabs
from gpuclust.spectral.eigengap import eigengap_scores
from gpuclust.spectral.estimator import labels_for_each
from tests import emulator
from tests.data import assert_same_bits, assert_same_partition, blobs
from tests.spectral import oracles

SIZES = [1000, pytest.param(10**6, marks=pytest.mark.large)]


def knn(k, **options):
    return SpectralClustering(k, affinity="nearest_neighbors", random_state=0, **options)


def rbf(k, **options):
    return SpectralClustering(k, random_state=0, **{"gamma": 1.0, **options})


def default(k, **options):
    return SpectralClustering(k, random_state=0, **options)


def given(k, **options):
    return SpectralClustering(k, affinity="precomputed", random_state=0, **options)


def groups(centres, sizes, spread, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = np.array(centres, float)[truth]
    return X + spread * rng.standard_normal(X.shape), truth


CORNERS = [[5, 5], [5, -5], [-5, 5], [-5, -5]]


@pytest.mark.parametrize("n", SIZES)
def test_moons_and_circles_are_recovered(n):
    for X, truth in (
        make_moons(n, noise=0.04, random_state=0),
        make_circles(n, noise=0.04, factor=0.5, random_state=0),
    ):
        assert adjusted_rand_score(truth, knn(2).fit_predict(X)) > 0.9999


@pytest.mark.parametrize(
    ("n", "noise"), [(5000, 0.07), pytest.param(10**6, 0.05, marks=pytest.mark.large)]
)
def test_circles_that_touch_are_recovered(n, noise):
    X, truth = make_circles(n, noise=noise, factor=0.5, random_state=0)
    model = knn(2).fit(X)
    assert model.n_connected_components_ == 1
    assert adjusted_rand_score(truth, model.labels_) > 0.995
    assert model.residuals_[1] <= 1e-4 * model.eigenvalues_[1]


@pytest.mark.parametrize("kind", oracles.KINDS)
@pytest.mark.parametrize("assign_labels", ["kmeans", "cluster_qr", "discretize"])
def test_every_laplacian_and_labelling_finds_four_blobs(kind, assign_labels):
    X, truth = groups(CORNERS, [100] * 4, 0.5)
    model = rbf(4, gamma=0.05, laplacian=kind, assign_labels=assign_labels).fit(X)
    assert_same_partition(model.labels_, truth)
    want = oracles.eigenvalues(np.exp(-0.05 * cdist(X, X) ** 2), kind, 4)
    np.testing.assert_allclose(model.eigenvalues_, want, rtol=1e-7, atol=1e-12)
    assert model.embedding_.shape == (400, 4)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
def test_features_and_their_distance_matrix_give_the_defined_affinity(metric):
    X = np.random.default_rng(0).standard_normal((150, 3))
    D, links = cdist(X, X, metric), oracles.neighbor_affinity(X, 10, metric)
    for make, want in (knn, links), (rbf, np.exp(-(D**2))):
        for model in make(3, metric=metric).fit(X), make(3, metric="precomputed").fit(D):
            got = sparse.csr_array(model.affinity_matrix_).toarray()
            np.testing.assert_allclose(got, want, atol=1e-12)
            assert_same_partition(model.labels_, given(3).fit_predict(want))
    for form in D, sparse.csr_array(D * (np.quantile(D, 0.6, axis=1)[:, None] > D)):
        model = SpectralClustering(3, affinity="precomputed_nearest_neighbors").fit(form)
        np.testing.assert_array_equal(model.affinity_matrix_.toarray(), links)


@pytest.mark.parametrize(
    "model",
    [
        knn(3),
        knn(2, n_neighbors=3),
        rbf(3, gamma="auto", assign_labels="cluster_qr"),
        rbf(3, laplacian="symmetric", assign_labels="discretize"),
    ],
)
def test_the_gpu_gives_the_same_bits(gpu, model):
    X = np.random.default_rng(0).random((270, 2), np.float32)
    found = []
    for device in gpu.name, "cpu":
        model.set_params(device=device, n_init=1, eigen_tol=1e-2).fit(X)
        found.append(
            [model.labels_, model.eigenvalues_, model.embedding_, model.predict(X[:9] / 2)]
        )
        assert model.device_ == device
    for got, want in zip(*found, strict=True):
        assert_same_bits(got, want)


def test_gpu_input_gives_gpu_output_and_pickles_without_one(gpu):
    X, truth = groups(CORNERS, [12] * 4, 0.5)
    for model, matrix in (knn(4), X), (given(4), np.exp(-cdist(X, X))):
        model.set_params(n_init=1).fit(gpu.to_device(matrix))
        assert_same_partition(gpu.to_host(model.labels_), truth)
        assert_same_partition(gpu.to_host(model.predict(gpu.to_device(matrix))), truth)
        restored = pickle.loads(pickle.dumps(model))
        assert isinstance(restored.embedding_, np.ndarray)
        assert_same_partition(restored.predict(matrix), truth)


def test_as_many_components_as_clusters_are_the_clusters():
    X, truth = groups(100 * np.eye(6), [20, 25, 30, 40, 60, 90], 1)
    model = knn(6).fit(X)
    assert_same_partition(model.labels_, truth)
    assert not model.eigenvalues_.any()
    X, truth = groups([[0, 0], [60, 0], [0, 500]], [200, 200, 1], 0.7)
    assert_same_partition(rbf(3).fit_predict(X), truth)


@pytest.mark.parametrize("size", [40, 200])
def test_a_faintly_linked_outlier_takes_no_cluster(size):
    X, truth = groups([[0, 0], [4, 0], [14, 0]], [size, size, 1], 0.5)
    for model, matrix in (rbf(2), X), (given(2), sparse.csr_array(np.exp(-(cdist(X, X) ** 2)))):
        assert_same_partition(model.fit_predict(matrix), truth > 0)


def test_with_fewer_components_the_weakest_link_is_cut():
    X, truth = groups([[0, 0], [7, 0], [900, 0], [0, 900]], [150, 150, 200, 1], 0.7)
    model = rbf(4, gamma=0.3).fit(X)
    assert model.n_connected_components_ == 3
    assert_same_partition(model.labels_, truth)


@pytest.mark.parametrize("seed", range(4))
def test_with_more_components_the_smallest_joins_its_nearest(seed):
    X = np.random.default_rng(seed).random((300, 2)) ** 2
    D, k = cdist(X, X), 2 + 3 * seed
    components = connected_components(oracles.neighbor_affinity(X, 2))[1]
    want = oracles.joined_components(D, components, k)
    assert_same_partition(knn(k, n_neighbors=2).fit_predict(X), want)
    assert_same_partition(knn(k, n_neighbors=2, metric="precomputed").fit_predict(D), want)


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array])
def test_the_smallest_components_of_a_given_affinity_share_a_cluster(form):
    components = np.repeat([0, 1, 2, 3, 4], [2, 9, 1, 7, 3])
    A = (components[:, None] == components) * (1 - np.eye(len(components)))
    with pytest.warns(UserWarning, match="5 components.*3 smallest share"):
        labels = given(3).fit_predict(form(A))
    assert_same_partition(labels, np.array([0, 1, 0, 2, 0])[components])


def test_a_stored_zero_is_no_edge_and_one_faint_entry_is():
    A = sparse.csr_array(np.ones((4, 4)))
    A.data[[2, 3, 6, 7, 8, 9, 12, 13]] = 0
    assert given(2).fit(A).n_connected_components_ == 2
    A = np.kron(np.eye(3), np.ones((100, 100)))
    A[5, 150] = 1e-200
    assert_same_partition(given(2).fit_predict(A), np.arange(300) < 200)


def test_predict_follows_the_shapes():
    X, truth = make_moons(700, noise=0.04, random_state=1)
    D = cdist(X, X[:500])
    A = np.exp(-80 * D**2)
    cases = (knn(2), X), (rbf(2, gamma=80), X), (knn(2, metric="precomputed"), D), (given(2), A)
    for model, matrix in (*cases, (given(2), sparse.csr_array(A))):
        labels = model.fit(matrix[:500]).predict(matrix)
        assert_same_bits(labels[:500], model.labels_)
        assert_same_partition(labels, truth)
    with pytest.raises(ValueError, match="row 0 of X has no affinity"):
        model.predict(np.zeros((1, 500)))


def test_editing_the_input_after_a_fit_changes_no_prediction():
    X, _ = groups(CORNERS, [12] * 4, 0.5)
    model, before = knn(4).fit(X), X.copy()
    X[:] = X[::-1]
    assert_same_bits(model.predict(before), model.labels_)


@pytest.mark.parametrize("make", [knn, rbf])
def test_the_eigengap_finds_the_number_of_clusters(make):
    for X, truth in (
        groups(CORNERS, [150] * 4, 0.5),
        groups([[0, 0], [6, 0], [60, 0]], [200] * 3, 1),
        make_moons(600, noise=0.04, random_state=0),
    ):
        model = make("auto", gamma="auto").fit(X)
        assert model.n_clusters_ == model.embedding_.shape[1] == truth.max() + 1
        assert len(model.eigenvalues_) == 21
        assert adjusted_rand_score(truth, model.labels_) > 0.97


def test_one_component_does_not_hide_groups_that_barely_touch():
    eigenvalues = np.array([0, 0, 0.0006, 0.002, 0.0097, 0.012, 0.016, 0.02, 0.03, 0.034])
    assert eigengap_scores(eigenvalues).argmax() + 1 == 4


def test_automatic_gamma_follows_the_scale_even_with_duplicates():
    X, truth = make_circles(400, noise=0.04, factor=0.5, random_state=0)
    small, large = (rbf(2, gamma="auto").fit(X * scale) for scale in (1, 1024))
    assert small.gamma_ == large.gamma_ * 1024**2
    assert_same_partition(large.labels_, truth)
    X, truth = groups([[0], [1], [2], [50], [51], [52]], [30] * 6, 0)
    assert_same_partition(rbf(2, gamma="auto").fit_predict(X * 1e6), truth < 3)


def test_several_counts_at_once_agree_with_single_fits():
    X = groups([[0, 0], [4, 0], [9, 0], [90, 0]], [100] * 4, 0.8)[0]
    eigenvalues, each = labels_for_each(knn(8), X, [1, 2, 3, 4])
    want = oracles.eigenvalues(oracles.neighbor_affinity(X, 10), "symmetric", 5)
    np.testing.assert_allclose(eigenvalues, want, atol=1e-9)
    for k, labels in enumerate(each, 1):
        assert_same_partition(labels, knn(k).fit_predict(X))


def test_rbf_needs_no_square_array(monkeypatch):
    X, truth = groups([[0, 0], [9, 0]], [1200] * 2, 0.5)
    monkeypatch.setattr(slabs, "WORKSPACE", 2**20)
    rbf(2, gamma=0.1).fit(X)  # by the same route, so that no compilation is counted
    tracemalloc.start()
    labels = rbf(2, gamma=0.1).fit_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same_partition(labels, truth)
    assert peak < 8 * len(X) ** 2 / 3


@pytest.mark.parametrize("seed", range(3))
def test_no_cut_parts_equal_rows(seed):
    X = np.random.default_rng(seed).integers(0, 6, (400, 2))
    model = SpectralClustering(20, affinity="nearest_neighbors", n_neighbors=16, random_state=0)
    labels = model.fit_predict(X)
    assert len(np.unique(np.column_stack([X, labels]), axis=0)) == len(np.unique(X, axis=0))
    assert len(np.unique(labels)) == 20


@pytest.mark.parametrize("seed", [1, 6, 23])
def test_discretizing_leaves_no_cluster_empty(seed):
    X = np.random.default_rng(seed).normal(size=(30, 2))
    model = SpectralClustering(12, assign_labels="discretize", gamma=0.1, random_state=0)
    assert len(np.unique(model.fit_predict(X))) == 12


@pytest.mark.parametrize(("make", "n"), [(knn, 30_000), (rbf, 500)])
def test_equal_rows_stay_together(make, n):
    with pytest.warns(ConvergenceWarning, match="fewer distinct rows"):
        assert not make(3, gamma="auto").fit_predict(np.ones((n, 2))).any()
    X, truth = groups([[0, 0], [1, 0], [0, 3]], [n // 3] * 3, 0)
    with pytest.warns(ConvergenceWarning, match="only 3 of n_clusters=5"):
        assert_same_partition(make(5).fit_predict(X), truth)


def test_rows_of_one_direction_are_equal_under_cosine():
    X = np.kron(2.0 ** np.arange(5)[:, None], [[1, 0], [0, 1], [1, 1]])
    with pytest.warns(ConvergenceWarning, match="only 3 of n_clusters=4.*fewer distinct rows"):
        labels = SpectralClustering(4, metric="cosine", random_state=0).fit_predict(X)
    assert_same_partition(labels, np.arange(15) % 3)


def test_a_chain_of_barely_linked_groups_is_called_arbitrary():
    links = np.where(np.arange(1, 300) % 15, 1, 5e-13)
    A = sparse.diags_array([links, links], offsets=[1, -1]).tocsr()
    with pytest.warns(UserWarning, match="more than 2 groups.*arbitrary"):
        SpectralClustering(2, affinity="precomputed", random_state=0).fit(A)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_bad_affinity_is_named(form):
    for value, cause in (-1, "-1"), (np.nan, "NaN"), (np.inf, "infinity"):
        A = np.ones((5, 5))
        A[3, 1] = value
        with pytest.raises(ValueError, match=f"{cause} at row 3, column 1"):
            given(2).fit(form(A))
    with pytest.raises(ValueError, match="square"):
        given(2).fit(form(np.ones((5, 4))))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (knn(2, n_neighbors=31), "more neighbours than there are rows"),
        (rbf(2, gamma=1e9), "every similarity between two rows underflows"),
        (rbf(2, gamma=-1), "gamma must be"),
        (rbf(31), "too few rows"),
        (rbf("many"), "n_clusters must be"),
        (rbf(2, laplacian="signless"), "laplacian must be"),
        (rbf(2, assign_labels="cluster_qr", n_components=3), "n_components must be"),
        (SpectralClustering(2, affinity="gaussian"), "affinity must be"),
    ],
)
def test_bad_parameters_are_named(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(blobs(30, 2, 2)[0])


def test_rbf_of_many_rows_keeps_the_similarities_of_neighbours(backend, monkeypatch):
    monkeypatch.setattr(estimator, "RBF_MOST_ROWS", 100)
    X, truth = make_moons(240, noise=0.05, random_state=0)
    X = np.vstack([X, [50, 50]])
    with pytest.warns(UserWarning, match="30 nearest"):
        model = default(2, device=backend.name).fit(X)
    assert_same_partition(model.labels_[:-1], truth)
    squares = cdist(X, X, "sqeuclidean")
    is_near = np.isin(squares.argsort().argsort(), range(1, 31))
    expected = np.where(is_near | is_near.T, np.exp(-model.gamma_ * squares), 0)
    np.testing.assert_allclose(model.affinity_matrix_.toarray(), expected, 1e-12, 1e-29)


def test_scikit_learns_checks_pass():
    results = check_estimator(SpectralClustering(2, n_init=1), on_skip=None)
    assert len(results) > 30


def test_public_benchmark_sets_score_as_well_as_scikit_learn(data_folder):
    suite, gains = data_folder / "suite", []
    with (suite / "reference.csv").open() as file:
        references = list(csv.DictReader(file))
    for reference in references:
        stem = suite / reference["battery"] / reference["dataset"]
        X, truth = (np.loadtxt(f"{stem}.{part}.gz") for part in ("data", "labels0"))
        model = knn(int(reference["k"])).fit(X)
        score = adjusted_rand_score(truth[truth > 0], model.labels_[truth > 0])
        gains.append(score - float(reference["ari_spectral"]))
    assert np.mean(gains) >= -0.005


def test_a_fit_on_the_second_card_leaves_nothing_on_the_first(emulated, monkeypatch):
    second = emulator.backend(index=1)
    monkeypatch.setattr(backends, "_probe", lambda _, index: (emulated, second)[index])
    X = second.to_device(groups(CORNERS, [12] * 4, 0.5)[0])
    for device in "auto", "cpu":
        model = knn(5, n_init=1, device=device).fit(X)
        assert {gpu_index(value) for value in vars(model).values()} == {None, 1}


def test_the_function_form_gives_the_estimators_labels():
    A = np.exp(-cdist(*[groups(CORNERS, [12] * 4, 2)[0]] * 2))
    labels = spectral_clustering(A, n_clusters=5, random_state=0, assign_labels="discretize")
    assert_same_bits(labels, given(5, assign_labels="discretize").fit_predict(A))


@pytest.mark.parametrize(
    "kernel", ["laplacian", "poly", lambda x, y, scale: np.exp(-abs(x - y).sum() / scale)]
)
def test_other_kernels_are_scikit_learns(kernel):
    X, truth = groups([[4, 0.5], [0.5, 4]], [20, 20], 0.2)
    options = {"affinity": kernel, "degree": 4, "kernel_params": {"scale": 2}}
    ours, theirs = default(2, **options).fit(X), cluster.SpectralClustering(2, **options).fit(X)
    np.testing.assert_allclose(ours.affinity_matrix_, theirs.affinity_matrix_)
    assert_same_partition(ours.predict(X), truth)


@pytest.mark.parametrize("make", [knn, default])
def test_scipys_metrics_equal_their_tables(make):
    X = groups([[4, 1], [1, 4], [4, 4]], [20] * 3, 0.3)[0]
    model, table = make(4, metric="canberra").fit(X), cdist(X, X, "canberra")
    assert_same_bits(model.labels_, make(4, metric="precomputed").fit_predict(table))
    assert_same_bits(model.predict(X), model.labels_)
