import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from gpuclust import KMeans
from gpuclust.host.threads import limited
from tests import oracles
from tests.data import assert_same_bits, blobs


def fit(X, k, weights=None, **options):
    options = {"init": "two-level", "max_iter": 1, "random_state": 0, **options}
    return KMeans(k, **options).fit(X, sample_weight=weights)


def test_one_iteration_from_it_beats_two_from_random_rows():
    X = blobs(20_000, 8, 40, dtype=np.float32)[0]
    assert fit(X, 200).inertia_ < fit(X, 200, init="random", n_init=1, max_iter=2).inertia_


def test_without_an_iteration_the_labels_are_exact_on_any_number_of_threads():
    X = blobs(6000, 40, 10, dtype=np.float32)[0]
    model = fit(X, 200, max_iter=0)
    assert model.n_iter_ == 0
    nearest = oracles.squared_distances(X[:300], model.cluster_centers_).argmin(axis=1)
    assert (model.labels_[:300] == nearest).all()
    with limited(1):
        assert_same_bits(fit(X, 200, max_iter=0).cluster_centers_, model.cluster_centers_)


def test_a_tight_crowd_leaves_the_centres_to_the_scattered_rows():
    X = np.random.default_rng(0).standard_normal((3000, 4))
    X[:2000] = X[:2000] / 1000 + 50
    assert (fit(X, 100, max_iter=0).cluster_centers_[:, 0] > 25).sum() < 10


@pytest.mark.parametrize("seed", range(3))
def test_one_far_row_does_not_draw_the_centres_away(seed):
    X = np.random.default_rng(seed).standard_normal((20_000, 4))
    plain = fit(X, 500, max_iter=0).inertia_
    X[0] = 1000
    assert fit(X, 500, max_iter=0).inertia_ < 1.2 * plain


@pytest.mark.parametrize("k", [1, 2, 5, 60])
def test_every_centre_is_used_up_to_one_for_each_row(k):
    X = blobs(60, 3, 4)[0]
    for rows in X, sparse.csr_array(X):
        assert len(np.unique(fit(rows, k).labels_)) == k


def test_rows_without_weight_and_copies_get_no_centres():
    X, weights = np.arange(40.0)[:, None] // 2, np.arange(40) < 10
    with pytest.warns(ConvergenceWarning, match="only 5 of n_clusters=16"):
        assert fit(X, 16, weights, max_iter=20).inertia_ == 0


def test_the_gpu_gives_the_same_bits(gpu):
    X = blobs(200, 3, 4, dtype=np.float32)[0]
    want, got = (fit(X, 9, metric="cosine", device=device) for device in ("cpu", "cuda"))
    assert_same_bits(got.cluster_centers_, want.cluster_centers_)
