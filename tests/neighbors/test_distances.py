import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust import pairwise_distances
from tests.data import assert_same_bits

PLAIN = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"]
METRICS = [(name, {}) for name in PLAIN] + [("minkowski", {"p": p}) for p in (1, 1.5, 3, np.inf)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("metric", "options"), [*METRICS, ("gaussian", {"gamma": 0.05})])
def test_every_metric_matches_scipy_with_the_same_bits_everywhere(backend, metric, options, dtype):
    X, Y = np.split(np.random.default_rng(0).standard_normal((136, 19)).astype(dtype), [69])
    Y[3], Y[4, :9] = X[5], X[6, :9]
    found = pairwise_distances(X, Y, metric, device=backend.name, **options)
    want = (
        np.exp(-0.05 * cdist(X, Y) ** 2) if metric == "gaussian" else cdist(X, Y, metric, **options)
    )
    np.testing.assert_allclose(found, want, rtol=20 * np.finfo(dtype).eps, atol=1e-15)
    assert_same_bits(found, pairwise_distances(Y, X, metric, device="cpu", **options).T)


@pytest.mark.parametrize(
    "shape", [(5000, 3, 2), (3, 5000, 2), (700, 300, 150), (1, 1, 1), (70, 90, 5000)]
)
def test_blocks_and_threads_cover_the_table(shape):
    n, m, d = shape
    X, Y = np.split(np.random.default_rng(1).random((n + m, d)), [n])
    np.testing.assert_allclose(pairwise_distances(X, Y), cdist(X, Y), rtol=1e-13)


@pytest.mark.parametrize(("metric", "options"), METRICS)
def test_a_set_with_itself_is_symmetric_with_a_zero_diagonal(metric, options):
    table = pairwise_distances(np.random.default_rng(2).random((70, 5)), metric=metric, **options)
    assert (table == table.T).all()
    assert not table.diagonal().any()


def test_short_launches_cover_the_table(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "terms_per_launch", 1)
    X, Y = np.split(np.random.default_rng(1).random((158, 3)), [150])
    assert_same_bits(pairwise_distances(X, Y, device=gpu.name), pairwise_distances(X, Y))


def test_digits_survive_far_from_the_origin():
    X = np.array([3.9e6, 0.3e6, 5.0e6]) + np.random.default_rng(3).random((40, 3))
    np.testing.assert_allclose(pairwise_distances(X), cdist(X, X), rtol=1e-14)


@pytest.mark.parametrize("scale", [1e30, 1e-30, 1e10])
@pytest.mark.parametrize("p", [2, 40])
def test_powers_neither_overflow_nor_underflow(scale, p):
    X = np.random.default_rng(4).random((20, 3))
    found = pairwise_distances((X * scale).astype(np.float32), metric="minkowski", p=p)
    np.testing.assert_allclose(found / scale, cdist(X, X, "minkowski", p=p), atol=1e-6)


def test_mixed_precision_works_in_the_wider():
    assert pairwise_distances(np.uint8([[200]]), np.float64([[0.1]])).tolist() == [[199.9]]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([[1, 2]], [[1]]), {}, "X has 2 features, but Y has 1"),
        (([[1]], [[np.nan]]), {}, "Y has NaN at row 0"),
        (([[1]],), {"metric": "humming"}, "metric must be one of"),
        (([[1]],), {"metric": "minkowski", "p": 0.5}, "p >= 1"),
        (([[1]],), {"metric": "gaussian", "gamma": -1}, "gamma must be"),
        (([[1]],), {"p": 3}, "p goes with"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(*arguments, **options)


def test_a_table_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="3,000,000 x 3,000,000 distances needs 36,000"):
        pairwise_distances(np.zeros((3_000_000, 1), np.float32))


def test_a_gamma_beyond_float32_still_gives_ones_on_the_diagonal():
    table = pairwise_distances(np.float32([[0], [1]]), metric="gaussian", gamma=1e39)
    assert table.tolist() == [[1, 0], [0, 1]]
