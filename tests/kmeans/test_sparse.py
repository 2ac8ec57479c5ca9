"""The three k-means estimators on sparse rows."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import gpuclust
from gpuclust import BisectingKMeans, KMeans, MiniBatchKMeans
from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import Metric, Points
from gpuclust.kmeans import lloyd
from gpuclust.rows.checkpoint import kept_until_done
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.sparse import prepare_sparse
from tests.data import assert_same_bits, assert_same_partition

ESTIMATORS = KMeans, MiniBatchKMeans, BisectingKMeans


def documents(n, d, k, dtype=np.float64, length=8):
    """Rows of a few terms, most of them from their topic's own share of the columns."""
    rng = np.random.default_rng(0)
    topics, rows = np.arange(n) % k, np.repeat(np.arange(n), length)
    own = topics[rows] * (d // k) + rng.integers(min(d // k, 6), size=len(rows))
    columns = np.where(rng.random(len(rows)) < 0.85, own, rng.integers(d, size=len(rows)))
    values = (0.5 + rng.random(len(rows))).astype(dtype)
    return sparse.csr_array((values, (rows, columns)), (n, d)), topics


X, TOPICS = documents(120, 45, 3)


def results(model, rows, weights=None):
    model.fit(rows, sample_weight=weights)
    fitted = model.labels_, model.cluster_centers_, np.float64(model.inertia_)
    return *fitted, model.predict(rows), model.transform(rows), np.float64(model.score(rows))


def assert_same_results(first, second):
    for one, other in zip(first, second, strict=True):
        assert_same_bits(one, other)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", "f8"), ("cosine", "f4")])
def test_sparse_rows_agree_with_dense_ones_and_across_back_ends(gpu, estimator, metric, dtype):
    rows, weights = X.astype(dtype), 1 + np.arange(120) % 4 / 3
    model = estimator(3, metric=metric, n_init=2, max_iter=4, random_state=0, device="cpu")
    found = results(model, rows, weights)
    assert_array_equal(found[0], found[3])
    for one, other in zip(found, results(model, rows.toarray(), weights), strict=True):
        assert_allclose(one, other, rtol=50 * np.finfo(dtype).eps)
        assert one.dtype == other.dtype
    assert_same_results(results(model.set_params(device=gpu.name), rows, weights), found)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_default_fit_is_the_same_on_any_number_of_threads(estimator):
    rows, topics = documents(13_000, 900, 5, length=20)
    found = []
    for threads in 1, 3:
        with threadpool_limits(threads):
            found.append(results(estimator(5, metric="cosine", random_state=0), rows))
    assert_same_results(*found)
    assert gpuclust.metrics.adjusted_rand_score(topics, found[0][0]) > 0.7


@pytest.mark.parametrize("k", [1, 5, 70, 131])
@pytest.mark.parametrize("kind", ["plain", "ties", "offset", "tiny", "huge", "outlier"])
def test_the_screen_finds_the_defining_nearest_centre(cpu, kind, k):
    rng = np.random.default_rng(k)
    rows = rng.normal(size=(600, 300)) * (rng.random((600, 300)) < 0.03)
    rows = np.sign(rows) if kind == "ties" else rows
    rows[:, 7] += 1e4 * (kind == "offset")
    rows *= {"tiny": 1e-22, "huge": 3e17}.get(kind, 1)
    centres = rows[:k].copy()
    centres[k // 2 :] = centres[: k - k // 2] * (1 + 1e-8 * rng.normal(size=(k - k // 2, 300)))
    centres[-1] *= 1e9 if kind == "outlier" else 1
    points = prepare_sparse(cpu, sparse.csr_array(rows), Metric()).points
    labels, best, _ = cpu.nearest_two(points, centres)
    assert_array_equal(cpu.nearest(points, centres), labels)
    assert_same_bits(cpu.own_distances(points, centres, labels), best)
    squares = np.stack([((rows - centre) ** 2).sum(axis=1) for centre in centres])
    assert_allclose(best, squares.min(axis=0), rtol=1e-13)


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("kind", ["plain", "ties", "amounts", "tiny"])
def test_skipped_rows_and_clusters_change_no_iteration(cpu, kind, unit):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1500, 90)) * (rng.random((1500, 90)) < 0.06) + np.eye(90)[7]
    table = np.sign(table) if kind == "ties" else table * (1e-21 if kind == "tiny" else 1)
    table[:, 3] += rng.lognormal(size=1500) * (kind == "amounts")
    rows = ArrayRows(cpu, *prepare_sparse(cpu, sparse.csr_array(table), Metric(unit=unit)))
    for first in 0, 20:  # the second run starts with the bounds of the first
        centres = rows.take(np.arange(first, first + 20))
        for now in lloyd.iterates(rows, centres, lloyd.Stopping(25, 0), unit):
            assert_same_bits(now.centres, centres)
            labels = cpu.nearest_two(rows.points, centres).labels
            assert_array_equal(lloyd.labels(rows, now.centres), labels)
            sums = cpu.exact_sums(Points.of(rows.points.dense(cpu)), None, labels, 20, rows.grid)
            centres = kmeans_kernels(cpu).exact_means(sums, rows.grid, centres, unit)[0]


@pytest.mark.parametrize(("dtype", "amount"), [("f4", 1e6), ("f8", 1e9)])
def test_one_hot_columns_count_beside_large_amounts(backend, dtype, amount):
    groups = np.arange(30) % 3
    noise = np.random.default_rng(0).random((30, 2)) / 4
    table = np.c_[np.eye(3)[groups], amount + noise, np.eye(5)[np.arange(30) % 5] / 3].astype(dtype)
    model = KMeans(3, n_init=2, random_state=0, device=backend.name).fit(sparse.csr_array(table))
    assert_same_partition(model.labels_, groups)
    exact = np.vectorize(lambda value: Fraction(float(value)))
    squares = ((exact(table)[:, None] - exact(model.cluster_centers_)) ** 2).sum(axis=2)
    found = model.transform(sparse.csr_array(table))
    assert_allclose(found, np.sqrt(squares.astype(float)), rtol=1e-7 if dtype == "f4" else 1e-12)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_columns_that_no_row_stores_change_nothing(backend, estimator):
    hashed = sparse.csr_array((X.data, 3 * X.indices + 1, X.indptr), (120, 135))
    model = estimator(3, n_init=1, max_iter=3, tol=0, random_state=0, device=backend.name)
    found, expected = model.fit(hashed).cluster_centers_, model.fit(X).cluster_centers_
    assert_same_bits(found[:, 1::3].copy(), expected)
    assert np.count_nonzero(found) == np.count_nonzero(expected)


def untidy(rows):
    """The same matrix with each row reversed, each entry in two halves, and a stored zero."""
    entries = [
        (np.r_[row.data / 2, 0, row.data / 2][::-1], np.r_[row.indices, 3, row.indices][::-1])
        for row in (rows[[i]] for i in range(rows.shape[0]))
    ]
    values, columns = map(np.concatenate, zip(*entries, strict=True))
    indptr = np.cumsum([0, *(len(own) for own, _ in entries)])
    return sparse.csr_array((values, columns.astype(np.int64), indptr), rows.shape)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_form_of_the_matrix_changes_nothing_and_is_not_changed(metric):
    model, messy = KMeans(3, n_init=1, metric=metric, random_state=0), untidy(X)
    expected, before = results(model, X), (messy.data.copy(), messy.indices.copy())
    frozen = X.copy()
    for part in frozen.data, frozen.indices, frozen.indptr:
        part.flags.writeable = False
    forms = [X.asformat(name) for name in ("csc", "coo", "bsr", "lil", "dok", "dia")]
    backwards = sparse.csr_array((X.data[::-1], X.indices[::-1], X.nnz - X.indptr[::-1]), X.shape)
    for rows in (
        *forms,
        backwards[::-1],
        sparse.csr_matrix(X),
        frozen,
        messy,
        messy.tocoo(),
        messy.tocsc(),
    ):
        assert_same_results(results(model, rows), expected)
    assert_same_results((messy.data, messy.indices), before)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64])
def test_counts_are_read_as_dense_ones_are(dtype):
    rows, model = (X * 2).astype(dtype), KMeans(3, init=X[:3], tol=0)
    assert_same_bits(model.fit(rows).cluster_centers_, model.fit(rows.toarray()).cluster_centers_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_bad_rows_are_named(estimator):
    table = X.toarray()
    table[41, 7], table[60] = np.nan, 0
    with pytest.raises(ValueError, match="NaN at row 41, column 7"):
        estimator(3).fit(sparse.csc_array(table))
    with pytest.raises(ValueError, match="NaN at row 41, column 7"):
        estimator(3).fit(X).predict(sparse.csr_array(table))
    with pytest.raises(ValueError, match="row 10 of X is all zero"):
        estimator(3, metric="cosine").fit(sparse.csr_array(table[50:]))
    with pytest.raises(ValueError, match="44 features"):
        estimator(3).fit(X).predict(X[:, 1:])


def test_a_column_beyond_the_shape_is_refused():
    broken = X.copy()
    broken.indices[5] = 45
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        KMeans(3).fit(broken)


def test_rows_without_entries_and_too_few_distinct_ones(backend):
    with pytest.warns(ConvergenceWarning, match="only 1 of"):
        model = KMeans(2, n_init=1, device=backend.name).fit(sparse.csr_array((5, 3)))
    assert not model.cluster_centers_.any()
    with pytest.warns(ConvergenceWarning, match="only 3 of"):
        model = KMeans(4, init=np.ones((4, 45)), device=backend.name).fit(X[np.arange(9) % 3])
    assert model.inertia_ == 0


def test_centres_that_cannot_fit_are_refused_at_once():
    wide = sparse.eye_array(10_000, 2 * 10**9, format="csr")
    for fit in (
        *(estimator(5000).fit for estimator in ESTIMATORS),
        MiniBatchKMeans(5000).partial_fit,
    ):
        with pytest.raises(MemoryError, match="5,000 centres of 2,000,000,000 features"):
            fit(wide)
    with pytest.raises(MemoryError, match="centres of"):
        gpuclust.kmeans_plusplus(wide, 5000)
    with pytest.raises(MemoryError, match="centres of"):
        KMeans(100, memory_limit="200MB").fit(wide[:, : 10**6])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_memory_does_not_follow_rows_times_features(estimator):
    rows, model = documents(20_000, 20_000, 4)[0], estimator(4, max_iter=2, random_state=0)
    results(model, X)
    tracemalloc.start()
    results(model, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_cupys_matrices_give_the_same_results_on_the_card(emulated):
    class Matrix:
        """As much of CuPy's CSR matrix as is used. The real one needs cuSPARSE."""

        __module__ = "cupyx.scipy.sparse"
        data, get = emulated.to_device(X.data), X.copy
        shape, dtype, nnz, size = X.shape, X.dtype, X.nnz, X.nnz

    model = KMeans(3, n_init=1, max_iter=2, random_state=0)
    expected = model.fit(X).labels_, model.transform(X)
    found = model.fit(Matrix()).labels_, model.transform(Matrix())
    assert model.device_ == emulated.name
    assert not any(type(array) is np.ndarray for array in found)
    assert_same_results(map(emulated.to_host, found), expected)


def test_a_fit_resumes_and_its_model_is_saved(tmp_path):
    model = KMeans(3, init=X[:3], history=True, checkpoint=tmp_path / "state")
    with kept_until_done():
        first = results(model, X)
        assert_same_results(results(model, X), first)
    gpuclust.save(model, tmp_path / "model")
    assert_same_bits(gpuclust.load(tmp_path / "model").transform(X), model.transform(X))


def test_the_function_forms_chunks_and_a_pipeline():
    centres, rows = gpuclust.kmeans_plusplus(X, 3, random_state=0)
    assert_array_equal(centres, X[rows].toarray())
    assert_same_partition(gpuclust.k_means(X, 3, random_state=0)[1], TOPICS)
    sparsely, densely = (MiniBatchKMeans(3, random_state=0) for _ in range(2))
    for start in 0, 40, 80:
        sparsely.partial_fit(X[start : start + 40])
        densely.partial_fit(X[start : start + 40].toarray())
    assert_allclose(sparsely.cluster_centers_, densely.cluster_centers_)
    model = BisectingKMeans(3, init=lambda rows, k, random_state: rows[:k]).fit(X)
    assert_array_equal(model.predict(X.toarray()), model.labels_)
    pipeline = make_pipeline(OneHotEncoder(), KMeans(3, random_state=0))
    assert_same_partition(pipeline.fit_predict(np.c_[TOPICS, TOPICS]), TOPICS)


@pytest.mark.parametrize(
    "model",
    [
        KMeans(3, metric="correlation", random_state=0),
        gpuclust.GaussianMixture(3, covariance_type="diag", random_state=0),
        gpuclust.FuzzyCMeans(3, random_state=0),
        gpuclust.AgglomerativeClustering(3),
        gpuclust.DivisiveClustering(3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_method_of_dense_rows_converts_few_and_names_the_reduction_for_many(model):
    assert_array_equal(model.fit_predict(X), model.fit_predict(X.toarray()))
    with pytest.raises(TypeError, match=r"80\.0 GB; reduce it first, as in gpuclust\.PCA"):
        model.fit(sparse.eye_array(100_000))


def test_distances_that_a_sparse_matrix_leaves_out_are_not_taken_for_zero():
    graph = gpuclust.kneighbors_graph(X.toarray(), 5, mode="distance", symmetry="symmetric")
    calls = [
        gpuclust.AgglomerativeClustering(3, metric="precomputed", linkage="average").fit,
        gpuclust.DivisiveClustering(3, metric="precomputed").fit,
        lambda rows: gpuclust.linkage(rows, "average", "precomputed"),
        lambda rows: gpuclust.nearest_neighbors(rows, 3, metric="precomputed"),
        lambda rows: gpuclust.kneighbors_graph(rows, 3, metric="precomputed"),
        lambda rows: gpuclust.choose_k(rows, 4, method="average", metric="precomputed"),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="precomputed distances must be dense"):
            call(graph)
