"""What `GaussianMixture` does when the user states nothing but the number of components."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture

from gpuclust import GaussianMixture
from tests.data import assert_same_partition, blobs

pytestmark = pytest.mark.filterwarnings("error")


def fitted(X, k, kind="full", **options):
    return GaussianMixture(k, covariance_type=kind, random_state=0, **options).fit(X)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("n", [400, 5000])
def test_the_columns_units_do_not_matter(kind, n):
    X = blobs(n, 3, 4, spread=2.5)[0]
    units = np.array([3e-7] * 3 if kind == "spherical" else [3e-7, 1, 7e5])
    want, got = fitted(X, 4, kind), fitted((X + 20) * units, 4, kind)
    assert_array_equal(got.predict((X + 20) * units), want.predict(X))
    assert_allclose(got.means_ / units - 20, want.means_, atol=1e-6)


@pytest.mark.parametrize(("k", "d"), [(2, 2), (4, 2), (7, 2), (3, 5)])
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_long_parallel_groups_are_found(kind, k, d):
    rng, groups = np.random.default_rng(k), np.arange(250 * k) % k
    X = rng.standard_normal((len(groups), d)) * [30 if d == 2 else 10, 0.25, 1, 1, 1][:d]
    X[:, 1] += 3 * groups
    if kind != "diag":
        X = X @ np.linalg.qr(rng.standard_normal((d, d)))[0]
    assert_same_partition(fitted(X, k, kind).predict(X), groups)


def test_a_slow_climb_is_followed_to_its_end():
    rng = np.random.default_rng(1)
    X = np.vstack([rng.normal(0, 1, (8500, 2)), rng.normal(1.4, 0.8, (1500, 2))])
    model = fitted(X, 2)
    start = {"weights_init": [0.85, 0.15], "means_init": [[0, 0], [1.4, 1.4]]}
    best = mixture.GaussianMixture(2, tol=1e-7, max_iter=999, random_state=0, **start).fit(X)
    assert model.converged_
    assert model.score(X) > best.score(X) - 5e-5
    assert_allclose(np.sort(model.weights_), np.sort(best.weights_), atol=0.02)
    assert (np.diff(model.lower_bounds_) >= 0).all()


@pytest.mark.parametrize(
    ("n", "step", "kind"), [(500, 1, "full"), (500, 2, "diag"), (8000, 1.5, "full")]
)
def test_rounding_adds_no_components_by_bic(n, step, kind):
    X = np.random.default_rng(0).normal(9 * (np.arange(n) % 2)[:, None], 1, (n, 2))
    X = np.round(X / step) * step * [1, 0.01]
    models = [fitted(X, k, kind) for k in range(1, 8)]
    assert np.argmin([model.bic(X) for model in models]) + 1 == 2
    assert_allclose(models[0].rounding_, [step, step / 100])


def test_no_component_is_narrower_than_the_rounding_in_any_direction():
    x = np.random.default_rng(0).integers(0, 20, 300)
    covariance = fitted(np.column_stack([x, x]), 1).covariances_[0]
    assert_allclose(np.linalg.eigvalsh(covariance), [1 / 12, 2 * x.var()], rtol=1e-4)


def test_copies_of_a_few_rows_are_fitted_exactly():
    means = fitted(np.repeat([[0.0], [10]], 30, axis=0), 2).means_
    assert_array_equal(np.sort(means.ravel()), [0, 10])


def test_tight_groups_far_apart_keep_their_own_variance():
    X = np.random.default_rng(0).normal(1e7 * (np.arange(3000) % 3)[:, None], 1, (3000, 2))
    assert_allclose(fitted(X, 3, "diag").covariances_, 1, rtol=0.15)


@pytest.mark.parametrize("distance", [500, 1e100])
def test_a_tiny_remote_group_is_not_lost_to_sampling(distance):
    X, groups = blobs(60_000, 2, 3, spread=0.3)
    X[:4], groups[:4] = X[:4] + distance, 3
    assert_same_partition(fitted(X, 4, "diag").predict(X), groups)


def test_weights_count_as_repeats():
    X = np.round(blobs(300, 2, 3, spread=2)[0])
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    want = GaussianMixture(3, means_init=X[:3]).fit(X.repeat(counts, axis=0))
    got = GaussianMixture(3, means_init=X[:3]).fit(X, sample_weight=counts)
    assert_allclose(got.covariances_, want.covariances_, rtol=1e-8)
