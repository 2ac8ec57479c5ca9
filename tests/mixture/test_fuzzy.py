"""`FuzzyCMeans`, against the textbook iteration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import FuzzyCMeans
from tests.data import assert_same_bits, assert_same_partition, blobs
from tests.mixture.oracles import memberships

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge", "error::RuntimeWarning")

X, Y = blobs(500, 3, 4, spread=2.5)
START = X[:4] + 0.5
UNSUITED_CHECKS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "random starts differ"
    for kind in ("dense", "sparse")
} | {
    f"check_estimator_sparse_{kind}": "it takes whatever has predict_proba for a classifier"
    for kind in ("array", "matrix")
}


def textbook(rows, centres, m, weights, n_iter):
    for _ in range(n_iter):
        pulls = weights[:, None] * memberships(rows, centres, m)[0] ** m
        centres = pulls.T @ rows / pulls.sum(axis=0)[:, None]
    shares, squares = memberships(rows, centres, m)
    return centres, shares, weights @ (shares**m * squares).sum(axis=1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([FuzzyCMeans(3)], expected_failed_checks=lambda _: UNSUITED_CHECKS)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("m", [1.001, 1.4, 2, 3.5, 60])
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 0), ("f4", 1e6), ("f8", 0)])
def test_it_follows_the_textbook(m, dtype, offset):
    rows, weights = (X + offset).astype(dtype), np.random.default_rng(0).random(len(X))
    centred, tolerance = rows.astype(float) - offset, 1e-4 if dtype == "f4" else 1e-9
    model = FuzzyCMeans(4, m=m, init=START + offset, max_iter=3, tol=0)
    model.fit(rows, sample_weight=weights)
    centres, shares, objective = textbook(centred, START, m, weights, 3)
    assert_allclose(model.cluster_centers_ - offset, centres, atol=tolerance)
    assert_allclose(model.predict_proba(rows), shares, atol=tolerance)
    assert_allclose(model.objective_, objective, rtol=tolerance)
    assert model.score(rows, sample_weight=weights) == -model.objective_
    assert_array_equal(model.labels_, shares.argmax(axis=1))
    assert_same_bits(model.labels_, model.predict(rows))


@pytest.mark.parametrize("m", [1.1, 2])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_centre_far_from_every_row_is_still_drawn_in(m, dtype):
    start = START * [[1], [1], [1], [1e4 if m < 2 else 1e10]]
    model = FuzzyCMeans(4, m=m, init=start, max_iter=2).fit(X.astype(dtype))
    assert_allclose(model.cluster_centers_, textbook(X, start, m, np.ones(len(X)), 2)[0], atol=1e-3)


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random"])
def test_it_converges_on_separate_groups(init):
    rows, groups = blobs(400, 2, 4, spread=0.2)
    model = FuzzyCMeans(4, init=init, n_init=3, random_state=0).fit(rows)
    assert model.converged_
    assert_same_partition(model.labels_, groups)
    again = textbook(rows, model.cluster_centers_, 2, np.ones(len(rows)), 1)[0]
    assert_allclose(again, model.cluster_centers_, atol=1e-3)


def test_the_best_restart_is_kept():
    rows = blobs(300, 2, 12, spread=0.3)[0]
    options = {"n_clusters": 12, "m": 2, "init": "random", "max_iter": 3}
    rng = np.random.default_rng(0)
    costs = [FuzzyCMeans(**options, random_state=rng).fit(rows).objective_ for _ in range(6)]
    assert len(set(costs)) == 6
    assert FuzzyCMeans(**options, n_init=6, random_state=0).fit(rows).objective_ == min(costs)


@pytest.mark.parametrize("m", [1.5, 2])
def test_a_row_on_a_centre_belongs_to_it_and_a_remote_one_to_all_alike(m, backend):
    rows = np.float32([[0, 0], [0, 0], [4, 4], [4, 4]])
    model = FuzzyCMeans(2, m=m, init=rows[1:3], device=backend.name).fit(rows)
    assert (model.objective_, model.n_iter_) == (0, 1)
    new = np.float32([[4, 4], [2, 2], [1e35, 0]])
    assert_array_equal(model.predict_proba(new), [[0, 1], [0.5, 0.5], [0.5, 0.5]])
    assert_array_equal(model.predict(new), [1, 0, 0])


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e-30), ("f4", 1e25), ("f8", 1e-130), ("f8", 1e110)]
)
def test_the_unit_of_length_does_not_matter(dtype, scale):
    want, rows = FuzzyCMeans(4, init=START).fit(X), (scale * X).astype(dtype)
    got = FuzzyCMeans(4, init=scale * START).fit(rows)
    assert_allclose(got.cluster_centers_ / scale, want.cluster_centers_, atol=1e-5)
    assert_allclose(got.predict_proba(rows), want.predict_proba(X), atol=1e-5)


def test_fewer_distinct_rows_than_clusters_warns():
    rows = np.repeat(X[:2], 5, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 2 of n_clusters=3"):
        model = FuzzyCMeans(3, random_state=0).fit(rows)
    assert_array_equal(model.cluster_centers_[model.labels_], rows)
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"m": 1}, "m must be above 1"),
        ({"m": 1000}, "at most 256 for 2 clusters"),
        ({"m": "2"}, "m must be a finite number"),
        ({"init": "best"}, "init must be one of"),
        ({"init": START}, r"init has shape \(4, 3\)"),
        ({"init": [[0, 0, 0], [0, np.inf, 0]]}, r"init\[1, 1\] is inf"),
        ({"n_clusters": 501}, "too few rows"),
    ],
)
def test_invalid_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        FuzzyCMeans(**{"n_clusters": 2} | options).fit(X)


def test_an_outlier_does_not_end_the_iterations_early():
    rows = np.vstack([X, [[1e6, 0, 0]]])
    model = FuzzyCMeans(5, random_state=0).fit(rows)
    converged = FuzzyCMeans(5, init=model.cluster_centers_, tol=1e-14).fit(rows)
    assert model.objective_ == pytest.approx(converged.objective_, rel=1e-5)


@pytest.mark.parametrize("init", ["kmeans", "k-means++"])
def test_the_default_fuzziness_keeps_centres_apart_among_many_features(init):
    rng, groups = np.random.default_rng(3), np.arange(240) % 4
    rows = rng.standard_normal((4, 400))[groups] + 2.5 * rng.standard_normal((240, 400))
    model = FuzzyCMeans(4, init=init, n_init=3, random_state=0).fit(rows)
    assert_same_partition(model.labels_, groups)
    assert model.confidence(rows).min() > 0.5
    stated = FuzzyCMeans(4, m=model.m_, init=model.cluster_centers_).fit(rows)
    assert_allclose(stated.predict_proba(rows), model.predict_proba(rows), atol=1e-3)
    assert FuzzyCMeans(4, m=2, random_state=0).fit(rows).confidence(rows).max() < 0.26


def test_the_default_fuzziness_is_two_where_that_works():
    default, stated = (FuzzyCMeans(4, random_state=0, **m).fit(X) for m in ({}, {"m": 2}))
    assert default.m_ == 2
    assert_same_bits(default.cluster_centers_, stated.cluster_centers_)
