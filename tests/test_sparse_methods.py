"""The methods that compare rows take sparse ones: as if dense, and without making them so."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import gpuclust
from gpuclust.host.workspace import Workspace
from tests.backends.test_sparse_distances import hard_rows
from tests.promise.properties import SMALL_PIECES, constants

TOPICS = np.arange(60) % 3
NEAREST = {"affinity": "nearest_neighbors", "n_neighbors": 6, "random_state": 0}
MODELS = {
    "spectral": gpuclust.SpectralClustering(3, metric="cosine", **NEAREST),
    "spectral, rbf": gpuclust.SpectralClustering(3, random_state=0),
    "leiden": gpuclust.Leiden(n_neighbors=6, metric="cosine", random_state=0),
    "single": gpuclust.AgglomerativeClustering(3, linkage="single", metric="cosine"),
    "average": gpuclust.AgglomerativeClustering(3, linkage="average", metric="cosine"),
    "ward": gpuclust.AgglomerativeClustering(3),
    "hdbscan": gpuclust.HDBSCAN(metric="cosine"),
    "dbscan": gpuclust.DBSCAN(0.45, metric="cosine"),
    "dbscan, auto": gpuclust.DBSCAN("auto", min_samples=3, metric="manhattan"),
}


def documents(n=60, n_features=90, seed=0):
    """Each row has five of its topic's eight words, and one of any. Two rows are copies."""
    rng, dense = np.random.default_rng(seed), np.zeros((n, 90))
    for i, row in enumerate(dense):
        row[rng.integers(24, 90)] = rng.random()
        row[8 * (i % 3) + rng.permutation(8)[:5]] = 1 + rng.random(5)
    dense[3] = dense[6] = dense[0]
    X = sparse.csr_array(dense)
    return sparse.csr_array((X.data, X.indices * (n_features // 90), X.indptr), (n, n_features))


def untidy(X):
    """The same rows, with entries out of order, repeated and zero, and with 64-bit indices."""
    coo, order = X.tocoo(), np.random.default_rng(0).permutation(3 * X.nnz)
    rows, columns = np.tile(coo.row, 3), np.r_[coo.col, coo.col, coo.col[::-1]]
    values, order = np.r_[coo.data, coo.data, 0 * coo.data] / 2, order[rows[order].argsort()]
    indptr = np.searchsorted(rows[order], np.arange(X.shape[0] + 1))
    return sparse.csr_array((values[order], columns[order].astype(np.int64), indptr), X.shape)


def fitted(name, X, device="cpu"):
    model = MODELS[name]
    return type(model)(**model.get_params() | {"device": device}).fit(X)


@pytest.mark.parametrize("name", MODELS)
def test_labels_are_those_of_dense_rows(backend, name):
    X, new = documents(), documents(9, seed=1)
    model, dense = fitted(name, X, backend.name), fitted(name, X.toarray())
    assert gpuclust.metrics.adjusted_rand_score(model.labels_, dense.labels_) == 1
    assert (model.labels_ == fitted(name, X).labels_).all()
    if hasattr(model, "predict"):
        assert (model.predict(X[:9]) == model.labels_[:9]).all()
        assert (model.predict(new) == model.predict(new.toarray())).all()
        assert (dense.predict(new) == dense.predict(new.toarray())).all()


@pytest.mark.parametrize("name", MODELS)
def test_very_wide_and_untidy_rows_change_nothing(name, tmp_path):
    X, expected = untidy(documents(n_features=2 * 10**9)), fitted(name, documents()).labels_
    before = pickle.dumps((X.data, X.indices))
    with constants(SMALL_PIECES), Workspace(threads=3).active():
        model = fitted(name, X)
    assert (model.labels_ == expected).all()
    assert pickle.dumps((X.data, X.indices)) == before
    gpuclust.save(model, tmp_path / "model")
    if hasattr(model, "predict"):
        assert (gpuclust.load(tmp_path / "model").predict(X) == expected).all()
        with pytest.raises(ValueError, match="features"):
            model.predict(documents())


@pytest.mark.parametrize("form", [sparse.csc_matrix, sparse.coo_array, sparse.lil_array, untidy])
def test_graphs_are_those_of_dense_rows_in_any_format(form):
    X = documents()
    for build, size in (gpuclust.kneighbors_graph, 4), (gpuclust.radius_neighbors_graph, 0.5):
        found, dense = (
            build(A, size, mode="distance", metric="cosine") for A in (form(X), X.toarray())
        )
        assert (found.indices == dense.indices).all()
        np.testing.assert_allclose(found.data, dense.data, 1e-13)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "chebyshev"])
def test_dbscan_finds_the_clusters_of_its_table(backend, metric):
    X = hard_rows(400 if backend.on_host else 60)
    table, weights = gpuclust.pairwise_distances(X, metric=metric), np.arange(X.shape[0]) % 3
    for share, given in (0.3, None), (0.6, weights), (0.98, weights - 0.5):
        eps = np.quantile(np.sort(table)[:, 3], share, method="lower")
        expected = gpuclust.DBSCAN(eps, metric="precomputed").fit_predict(table, None, given)
        model = gpuclust.DBSCAN(eps, metric=metric, device=backend.name)
        assert (model.fit_predict(X, None, given) == expected).all()
    graph = gpuclust.radius_neighbors_graph(
        X, eps, metric=metric, include_self=True, device=backend.name
    )
    assert (graph.toarray() == (table <= eps)).all()


def test_umap_maps_topics_apart():
    X = documents(n_features=10**9)
    model = gpuclust.UMAP(metric="cosine", n_epochs=30, random_state=0).fit(X)
    assert gpuclust.metrics.silhouette_score(model.embedding_, TOPICS) > 0.5
    assert (model.transform(X[:9]) == model.embedding_[:9]).all()


@pytest.mark.parametrize("n_features", [90, 9000])
@pytest.mark.parametrize("method", ["kmeans", "spectral", "single"])
def test_choose_k_finds_the_topics(method, n_features):
    X = documents(n_features=n_features)
    assert gpuclust.choose_k(X, range(1, 6), method=method, metric="cosine").best_k == 3


def test_stability_is_that_of_dense_rows():
    X, model = documents(), MODELS["single"]
    found, dense = (gpuclust.cluster_stability(model, A, n_resamples=3) for A in (X, X.toarray()))
    assert (found == dense).all()


def test_bad_sparse_input_is_named():
    X = documents().tolil()
    X[7] = 0
    with pytest.raises(ValueError, match="row 7 of X is all zero"):
        gpuclust.nearest_neighbors(X, metric="cosine")
    X[41, 3] = np.nan
    with pytest.raises(ValueError, match="Y has NaN at row 41, column 3"):
        gpuclust.pairwise_distances(documents(), X)
    graph = gpuclust.kneighbors_graph(documents(), 5, mode="distance")
    for call in gpuclust.nearest_neighbors, gpuclust.linkage:
        with pytest.raises(TypeError, match="precomputed distances must be dense"):
            call(graph, metric="precomputed")


def test_a_model_that_holds_cupys_matrix_is_pickled_and_saved(emulated, tmp_path):
    X = documents()
    model = fitted("dbscan", X)

    class Matrix:
        __module__ = "cupyx.scipy.sparse"
        data, get = emulated.to_device(model.components_.data), model.components_.copy

    model.components_ = Matrix()
    gpuclust.save(model, tmp_path / "model")
    for restored in gpuclust.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (restored.predict(X) == model.labels_).all()
