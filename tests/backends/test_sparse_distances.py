"""Distances and searches among sparse rows, against SciPy and against a sort of the table."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import gpuclust
from gpuclust.neighbors.distances import parse_metric, prepare_pair
from gpuclust.neighbors.duplicates import first_equal_rows

METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev", "minkowski"]


def hard_rows(n, d=400, dtype=np.float64, seed=0):
    """Short rows with signs, ties and copies, rows that share nothing, and a few long ones."""
    rng = np.random.default_rng(seed)
    X = np.zeros((n, d), dtype)
    for i, row in enumerate(X):
        count = d // 2 if i % 50 == 7 else rng.integers(1, 5)
        columns = (d * rng.random(count) ** (1 + i % 3)).astype(int)
        row[columns] = rng.choice([1, 1, 2, -1], count) if i % 2 else rng.normal(1, 1, count)
    X[5::20] = X[5]
    X[6::20] = X[7] * (1 + 1e-4 * rng.random((len(X[6::20]), d)))
    return sparse.csr_array(X)


def options(metric):
    return {"metric": metric, "p": 3 if metric == "minkowski" else None}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_table_is_symmetric_and_agrees_with_scipy_on_every_back_end(backend, metric, dtype):
    X = hard_rows(29, dtype=dtype)
    table = gpuclust.pairwise_distances(X, **options(metric), device=backend.name)
    given = {"p": 3} if metric == "minkowski" else {}
    expected = cdist(X.toarray(), X.toarray(), metric.replace("manhattan", "cityblock"), **given)
    eps = np.finfo(dtype).eps
    assert table.dtype == dtype
    np.testing.assert_allclose(table, expected, 500 * eps, 4 * eps * (metric == "cosine"))
    assert (table == table.T).all()
    assert table[5, 25] == 0
    assert not table.diagonal().any()
    assert (table == gpuclust.pairwise_distances(X, **options(metric), device="cpu")).all()

    parsed = parse_metric(metric, 3)
    with backend.active():
        pairs = map(backend.to_device, np.indices(table.shape).reshape(2, -1))
        paired = backend.paired_distances(prepare_pair(backend, X, None, parsed)[0], *pairs, parsed)
        assert (backend.to_host(paired) == table.ravel()).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_searches_are_the_start_of_a_stable_sort(backend, metric, dtype):
    n, m = 300, 300 if backend.on_host else 9
    X, parsed, rng = hard_rows(n, dtype=dtype), parse_metric(metric, 3), np.random.default_rng(1)
    table = gpuclust.pairwise_distances(X, **options(metric), device="cpu")
    rows, labels = rng.permutation(n)[:m], rng.integers(0, 3, n, np.int32)
    with backend.active():
        points = prepare_pair(backend, X, None, parsed)[0]
        index, asked = backend.search_index(points, parsed), backend.to_device(rows)

        def check(found, table):
            distances, indices = (backend.to_host(part).reshape(m, -1) for part in found)
            order = np.argsort(table, kind="stable")[:, : indices.shape[1]]
            least = np.take_along_axis(table, order, 1)
            assert (distances == least).all()
            assert distances.dtype == dtype
            assert (indices == np.where(least < np.inf, order, -1)).all()

        for k in (7, 270) if metric == "euclidean" else (7,):
            check(index.neighbors(points.take(backend, asked), k), table[rows])
        check(index.nearest_other(asked), np.where(np.eye(n), np.inf, table)[rows])
        cores = np.sort(table)[:, 4]
        outside = np.where(labels[:, None] == labels, np.inf, np.maximum(table, cores))[rows]
        limits = np.where(rows % 2, outside.min(axis=1), np.median(outside.min(axis=1)))
        labels, limited, cores = map(backend.to_device, (labels, limits, cores))
        found = index.nearest_other(asked, labels, limits=limited, cores=cores)
        check(found, np.where(outside <= limits[:, None], outside, np.inf))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("spread", [0, 0.3, 30])
def test_columns_that_all_rows_share_change_no_answer(metric, spread):
    """With a small spread the rare columns settle most queries, and with a large one few."""
    rng, n = np.random.default_rng(0), 1500
    cells = np.arange(n).repeat(3), rng.integers(300, size=3 * n)
    rare = sparse.csr_array((rng.choice([1, 1.5, -1], 3 * n), cells))
    X = sparse.hstack([0.5 + spread * rng.random((n, 2)), rare], format="csr")
    table = gpuclust.pairwise_distances(X, metric=metric, device="cpu")
    found = gpuclust.nearest_neighbors(X, 3, X[:500], metric=metric, device="cpu")
    np.testing.assert_array_equal(found.indices, np.argsort(table[:500], kind="stable")[:, :3])
    radius = np.median(found.distances[:, -1])
    graph = gpuclust.radius_neighbors_graph(X, radius, metric=metric, include_self=True)
    np.testing.assert_array_equal(graph.toarray(), table <= radius)


def test_one_hot_columns_keep_their_digits_beside_large_amounts(backend):
    levels, amounts = np.arange(40) % 7, 1e15 + np.arange(40) % 3
    dense = np.column_stack([np.eye(7)[levels], amounts, 3 * amounts])
    X, device = sparse.csr_array(dense), backend.name
    table = gpuclust.pairwise_distances(X, metric="sqeuclidean", device=device)
    assert (table == cdist(dense, dense, "sqeuclidean")).all()
    found = gpuclust.nearest_neighbors(X, 5, device=device)
    np.testing.assert_array_equal(found, gpuclust.nearest_neighbors(dense, 5, device="cpu"))


def test_equal_rows_are_found(backend):
    X = sparse.vstack([hard_rows(60), sparse.csr_array((2, 400))])
    _, firsts, kinds = np.unique(X.toarray(), axis=0, return_index=True, return_inverse=True)
    with backend.active():
        points = prepare_pair(backend, X, None, parse_metric("l2"))[0]
        assert (backend.to_host(first_equal_rows(backend, points)) == firsts[kinds]).all()
