"""The scores of sparse rows are those of the same rows made dense."""

import numpy as np
import pytest
from scipy import sparse

from gpuclust import metrics
from gpuclust.metrics import separation, sparse_means
from tests.backends.test_sparse_distances import hard_rows, options

LABELS = np.minimum(np.arange(45) % 7, 4) + (np.arange(45) == 44)


@pytest.fixture(autouse=True, params=[2**23, 0], ids=["dense means", "sparse means"])
def _kind_of_means(request, monkeypatch):
    monkeypatch.setattr(sparse_means, "DENSE_CELLS", request.param)


def beside_amounts():
    noise = np.random.default_rng(0).random(45)
    return sparse.csr_array(np.column_stack([np.eye(9)[np.arange(45) % 9], 1e9 + LABELS + noise]))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("rows", [hard_rows(45), beside_amounts()], ids=["words", "amounts"])
def test_silhouettes(backend, metric, rows, monkeypatch):
    whole = metrics.silhouette_samples(rows, LABELS, **options(metric), device="cpu")
    expected = metrics.silhouette_samples(rows.toarray(), LABELS, **options(metric), device="cpu")
    np.testing.assert_allclose(whole, expected, atol=1e-10)
    monkeypatch.setattr(separation, "TILE", (17, 26))
    monkeypatch.setattr(sparse_means, "CELLS_AT_ONCE", 150)
    found = metrics.silhouette_samples(rows, LABELS, **options(metric), device=backend.name)
    assert (found == whole).all()


@pytest.mark.parametrize("rows", [hard_rows(45), beside_amounts()], ids=["words", "amounts"])
@pytest.mark.parametrize(
    ("score", "given"),
    [
        (metrics.inertia, {"sample_weight": (LABELS != 2) * np.arange(45) / 7}),
        (metrics.quantization_error, {"metric": "cosine", "ignore_label": 1}),
        (metrics.calinski_harabasz_score, {}),
        (metrics.davies_bouldin_score, {"ignore_label": 0}),
        (metrics.silhouette_score, {"metric": "cosine", "sample_size": 30, "random_state": 0}),
    ],
)
def test_scores(backend, score, given, rows):
    found = score(rows, LABELS, **given, device=backend.name)
    assert found == pytest.approx(score(rows.toarray(), LABELS, **given, device="cpu"), 1e-9)
    assert found == score(rows, LABELS, **given, device="cpu")


def test_rows_that_are_mostly_stored_get_the_silhouettes_of_dense_ones():
    X = np.random.default_rng(0).random((45, 6), np.float32).round(1)
    found, dense = (metrics.silhouette_samples(A, LABELS) for A in (sparse.csr_array(X), X))
    assert (found == dense).all()


def test_degenerate_rows_score_as_dense_ones(backend):
    parallel = np.outer(np.arange(1, 7) / 7, [0, 0.3, 0.7, 0.1])
    cancelling = np.array([[0, 1.0], [0, -1], [2, 0], [-2, 0], [1, 1], [1, 1]])
    for X, metric in (parallel, "cosine"), (cancelling, "cosine"), (np.zeros((6, 3)), "euclidean"):
        for score in metrics.silhouette_score, metrics.inertia:
            given = {"labels": np.arange(6) // 2, "metric": metric, "device": backend.name}
            assert score(sparse.csr_array(X), **given) == pytest.approx(score(X, **given))


def test_many_clusters_of_very_wide_rows_need_no_dense_means():
    n, labels = 3000, np.arange(3000) // 2
    X = sparse.csr_array((np.ones(n), (np.arange(n), labels * 1_000_000)), (n, 2 * 10**9))
    assert metrics.silhouette_score(X, labels, metric="cosine") == 1
    assert metrics.inertia(X, labels) == 0
