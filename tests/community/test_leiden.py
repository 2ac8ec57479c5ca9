"""`Leiden` against the definition of modularity, and graphs whose communities are known."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import gpuclust
from gpuclust import Leiden
from gpuclust.community import leiden
from gpuclust.host import threads


def modularity(A, labels, resolution=1.0):
    A = sparse.coo_array(A)
    shares = np.bincount(labels, A.sum(axis=1)) / A.sum()
    return A.data[labels[A.row] == labels[A.col]].sum() / A.sum() - resolution * shares @ shares


def on_graph(A, **options):
    return Leiden(affinity="precomputed", **{"random_state": 0, **options}).fit(A)


def random_graph(n, degree=4, seed=0):
    """Uneven weights, some loops, isolated nodes, and a hub."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(n - 3, size=(2, n * degree // 2))
    rows[: n * 2 // 3] = 0
    A = sparse.csr_array((rng.choice([0.1, 1, 1, 3.7], len(rows)), (rows, columns)), (n, n))
    return A + A.T


def ring_of_cliques(count, size):
    A = sparse.lil_array(np.kron(np.eye(count), 1 - np.eye(size)))
    A[np.arange(count) * size, np.arange(count) * size - 1] = 1
    return sparse.csr_array(A + A.T > 0)


def test_cliques_in_a_ring_are_the_communities():
    labels = on_graph(ring_of_cliques(12, 6)).labels_
    np.testing.assert_array_equal(labels, np.repeat(np.arange(12), 6).astype(np.int32), strict=True)


@pytest.mark.parametrize("resolution", [0, 0.3, 1, 4, 1e6])
@pytest.mark.parametrize("seed", range(3))
def test_communities_are_connected_and_have_the_stated_modularity(resolution, seed):
    A = random_graph(900, seed=seed)
    model = on_graph(A, resolution=resolution, random_state=seed)
    labels, edges = model.labels_, A.tocoo()
    inside = labels[edges.row] == labels[edges.col]
    cut = sparse.coo_array((edges.data[inside], (edges.row[inside], edges.col[inside])), A.shape)
    assert connected_components(cut)[0] == model.n_clusters_ == labels.max() + 1
    assert model.modularity_ == pytest.approx(modularity(A, labels, resolution), rel=1e-9)
    assert (np.diff(np.bincount(labels)) <= 0).all()


@pytest.mark.parametrize("seed", range(3))
def test_no_two_communities_would_gain_by_merging(seed):
    A = random_graph(400, seed=seed)
    members = sparse.eye_array(400).tocsr()[on_graph(A, n_iterations=-1).labels_]
    links = (members.T @ A @ members).toarray()
    gains = links - np.outer(links.sum(axis=0), links.sum(axis=0)) / links.sum()
    assert np.triu(gains, 1).max() < 1e-9


def test_more_iterations_never_lose_modularity():
    found = [on_graph(random_graph(900), n_iterations=n).modularity_ for n in (1, 2, 3)]
    assert found[0] < found[1] <= found[2]


@pytest.mark.parametrize("launch_size", [0, 700])
def test_a_card_gives_the_same_bits(gpu, monkeypatch, launch_size):
    monkeypatch.setattr(leiden, "LAUNCH_SIZE", launch_size)
    monkeypatch.setattr(leiden, "RESTARTS", 0)
    A = random_graph(301)
    model, expected = (on_graph(A, resolution=2, device=on) for on in (gpu.name, "cpu"))
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.modularity_ == expected.modularity_
    np.testing.assert_array_equal(model.predict(A[:9]), expected.predict(A[:9]))


def test_features_give_the_communities_of_their_neighbour_graph():
    X, truth = make_blobs(400, 8, centers=5, random_state=0)
    model = Leiden(random_state=0).fit(X[:300])
    graph = gpuclust.kneighbors_graph(X[:300], 15, symmetry="symmetric")
    assert (model.affinity_matrix_ != graph).nnz == 0
    assert model.recall_ == 1
    np.testing.assert_array_equal(model.labels_, on_graph(graph).labels_)
    assert adjusted_rand_score(truth, model.predict(X)) == 1


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_predict_is_the_vote_of_the_neighbours_and_keeps_fitted_labels(metric):
    X = np.random.default_rng(0).random((260, 2))
    table = gpuclust.pairwise_distances(X, X[:200])
    given = table if metric == "precomputed" else X
    model = Leiden(n_neighbors=6, metric=metric, random_state=0).fit(given[:200])
    votes = model.labels_[np.argsort(table[200:], axis=1)[:, :6]]
    expected = [*model.labels_, *(np.bincount(row).argmax() for row in votes)]
    np.testing.assert_array_equal(model.predict(given), expected)


def test_equal_rows_share_a_community(backend, monkeypatch, tmp_path):
    monkeypatch.setattr(leiden, "LAUNCH_SIZE", 0)
    monkeypatch.setattr(leiden, "RESTARTS", 0)
    X = np.random.default_rng(0).integers(9, size=(150, 2))
    model = Leiden(4, n_neighbors=7, random_state=0, device=backend.name).fit(X)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.modularity_ == pytest.approx(modularity(model.affinity_matrix_, model.labels_, 4))
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    gpuclust.save(model.set_params(device="cpu"), tmp_path / "model")
    same, finest = gpuclust.load(tmp_path / "model").sweep([4, 1e6])
    np.testing.assert_array_equal(same.labels_, model.labels_)
    assert finest.n_clusters_ == len(np.unique(X, axis=0))


def test_given_weights_vote_by_their_sums():
    model = on_graph(ring_of_cliques(3, 4))
    new = sparse.csr_array(([3.0, 2, 2], ([0, 0, 0], [0, 5, 6])), (2, 12))
    assert model.predict(new[:1]).tolist() == model.predict(new[:1].toarray()).tolist() == [1]
    with pytest.raises(ValueError, match="row 1 of X has no affinity"):
        model.predict(new)


def test_a_sweep_equals_separate_fits():
    X = np.random.default_rng(0).random((300, 2))
    model = Leiden(random_state=0).fit(X)
    low, high = model.sweep([0.2, 3])
    assert low.n_clusters_ < model.n_clusters_ < high.n_clusters_
    assert high.affinity_matrix_ is model.affinity_matrix_
    assert model.resolution == 1
    np.testing.assert_array_equal(high.labels_, Leiden(3, random_state=0).fit_predict(X))


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**300])
def test_neither_the_scale_nor_the_direction_of_edges_matters(scale):
    A = random_graph(200)
    one_way = (sparse.triu(A) + sparse.triu(A, 1)) * scale
    np.testing.assert_array_equal(on_graph(one_way).labels_, on_graph(A).labels_)


@pytest.mark.parametrize(
    ("A", "labels"),
    [
        (sparse.csr_array((3, 3)), [0, 1, 2]),
        (np.eye(2), [0, 1]),
        (np.ones((1, 1)), [0]),
        (sparse.coo_array(([1, 0, 1e-30], ([1, 0, 3], [2, 1, 4])), (5, 5)), [2, 0, 0, 1, 1]),
    ],
)
def test_isolated_nodes_and_pieces_stay_apart(backend, A, labels):
    model = on_graph(A, device=backend.name)
    assert model.labels_.tolist() == labels
    assert np.isfinite(model.modularity_)


@pytest.mark.parametrize("X", [np.ones((1, 2)), np.eye(4), np.ones((40, 3))])
def test_few_rows_and_equal_rows_give_one_community(X):
    model = Leiden(random_state=0).fit(X)
    assert np.isfinite(model.modularity_)
    assert not model.labels_.any()
    assert not model.predict(X).any()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("A", "message"),
    [
        (np.ones((2, 3)), r"square matrix.*\(2, 3\)"),
        ([[0, 1], [-1, 0]], "-1 at row 1, column 0"),
        ([[0, np.nan], [1, 0]], "NaN at row 0, column 1"),
    ],
)
def test_a_bad_graph_is_refused(form, A, message):
    with pytest.raises(ValueError, match=message):
        on_graph(form(A))


@pytest.mark.parametrize(
    "option", [{"resolution": -1}, {"n_neighbors": 0}, {"n_iterations": 0}, {"recall": 2}]
)
def test_a_bad_parameter_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        Leiden(**option).fit(np.eye(3))


def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(Leiden(), on_skip=None)


def test_documents_that_share_no_word_are_not_linked(backend):
    topics = np.repeat(np.arange(4), [30, 4, 4, 4])
    X = sparse.csr_array(np.hstack([np.eye(4)[topics], np.eye(len(topics))]))
    model = Leiden(metric="cosine", random_state=0, device=backend.name).fit(X)
    first, second = model.affinity_matrix_.nonzero()
    assert (topics[first] == topics[second]).all()
    new = sparse.csr_array(np.eye(X.shape[1])[1:4])
    assert (model.predict(new) == model.labels_[[30, 34, 38]]).all()


def test_threads_that_share_every_sweep_find_the_same_communities(monkeypatch):
    A = random_graph(20_000)
    with threads.limited(1):
        expected = on_graph(A).labels_
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 20_000)
    np.testing.assert_array_equal(on_graph(A).labels_, expected)
