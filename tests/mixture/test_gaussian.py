"""`GaussianMixture`, against scikit-learn in float64 and against textbook formulas."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import GaussianMixture
from tests.data import assert_same_bits, assert_same_partition, blobs
from tests.mixture.oracles import KINDS, as_matrices, posterior, random_start

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge", "error::RuntimeWarning")
each_kind = pytest.mark.parametrize("kind", KINDS)
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])

FITTED = "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"
X, Y = blobs(600, 4, 3, spread=3)
APART, GROUPS = blobs(300, 3, 3, spread=0.3)


def assert_same_model(got, want, tolerance):
    for name in FITTED:
        size = np.abs(getattr(want, name)).max()
        assert_allclose(getattr(got, name), getattr(want, name), 0, tolerance * size, err_msg=name)


def assert_finite(model, rows):
    for name in *FITTED, "lower_bounds_":
        assert np.isfinite(getattr(model, name)).all(), name
    assert np.isfinite(model.score_samples(rows)).all()
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1, rtol=1e-5)
    assert_allclose(model.weights_.sum(), 1)


UNSUITED_CHECKS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "random starts differ"
    for kind in ("dense", "sparse")
} | {
    f"check_estimator_sparse_{kind}": "it takes whatever has predict_proba for a classifier"
    for kind in ("array", "matrix")
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([GaussianMixture(2)], expected_failed_checks=lambda _: UNSUITED_CHECKS)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@each_kind
@each_dtype
def test_it_follows_scikit_learns_float64_iterations(kind, dtype):
    rows, start = X.astype(dtype), random_start(X, 4, kind)
    tolerance = 1e-4 if dtype == np.float32 else 1e-10
    ours = GaussianMixture(**start).fit(rows)
    theirs = mixture.GaussianMixture(**start).fit(wide := rows.astype(float))
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)
    assert_same_model(ours, theirs, tolerance)
    assert_allclose(ours.lower_bound_, theirs.lower_bound_, tolerance)
    assert_array_equal(ours.predict(rows), theirs.predict(wide))
    assert ours.predict_proba(rows).dtype == dtype
    for method in "predict_proba", "score_samples", "score", "bic", "aic":
        got, want = getattr(ours, method)(rows), getattr(theirs, method)(wide)
        assert_allclose(got, want, tolerance, tolerance, err_msg=method)
    assert_same_bits(ours.confidence(rows), ours.predict_proba(rows).max(axis=1))


@each_kind
@each_dtype
def test_the_likelihood_never_falls(kind, dtype):
    rng = np.random.default_rng(0)
    for seed in range(3):
        d = int(rng.integers(1, 12))
        rows = rng.standard_t(3, (400, d)) @ rng.standard_normal((d, d)) + 50
        model = GaussianMixture(4, covariance_type=kind, tol=0, max_iter=25, random_state=seed)
        bounds = np.array(model.fit(rows.astype(dtype)).lower_bounds_)
        assert len(bounds) == 25
        assert np.diff(bounds).min() >= -(1e-5 if dtype == np.float32 else 1e-9)


@each_kind
def test_float32_far_from_the_origin_fits_as_centred_data_does(kind):
    offset = np.array([450_000, 5_400_000, -20_000, 0])
    far = (X + offset).astype(np.float32)
    start = random_start(X, 3, kind) | {"tol": 0, "max_iter": 10}
    want = mixture.GaussianMixture(**start).fit(far - offset)
    got = GaussianMixture(**start | {"means_init": start["means_init"] + offset}).fit(far)
    assert_allclose(got.score_samples(far), want.score_samples(far - offset), rtol=1e-5)
    got.means_ = got.means_ - offset
    assert_same_model(got, want, 1e-5)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_float32_with_nearly_dependent_columns_keeps_their_small_variance(kind):
    noise = 1e-3 * np.random.default_rng(0).standard_normal(len(X))
    rows = np.column_stack([X, X[:, 0] - X[:, 1] + noise]).astype(np.float32)
    start = random_start(rows, 3, kind) | {"tol": 0, "max_iter": 5}
    want = mixture.GaussianMixture(**start).fit(rows.astype(float))
    assert_same_model(GaussianMixture(**start).fit(rows), want, 1e-4)


@each_kind
@each_dtype
def test_a_start_far_from_the_rows_loses_no_digits_of_the_variance(kind, dtype):
    rows = X.astype(dtype)
    start = random_start(X, 1, kind) | {"means_init": np.full((1, 4), 1e9), "max_iter": 1}
    want = mixture.GaussianMixture(**start).fit(rows.astype(float))
    assert_same_model(GaussianMixture(**start).fit(rows), want, 1e-5)


@each_dtype
def test_a_faint_share_of_a_remote_row_counts_in_a_variance_that_collapses(dtype):
    rows = np.array([[-1], [0], [1], [1e13]], dtype)
    start = {"means_init": [[0], [1e13]], "precisions_init": [[[1e-24]], [[1e-12]]], "max_iter": 1}
    start["reg_covar"] = 1e-6
    want = mixture.GaussianMixture(2, weights_init=[0.9999, 0.0001], **start).fit(
        rows.astype(float)
    )
    got = GaussianMixture(2, weights_init=[0.9999, 0.0001], **start).fit(rows)
    assert want.covariances_[0] > 10  # the first three rows alone have variance 2 / 3
    assert_allclose(got.covariances_[0], want.covariances_[0], rtol=1e-6)


@each_kind
@pytest.mark.parametrize("scale", [1e-90, 1.0, 1e30])
def test_weights_count_as_repeats_in_any_unit(kind, scale):
    counts, start = np.random.default_rng(0).integers(0, 4, len(X)), random_start(X, 3, kind)
    repeated = X.repeat(counts, axis=0)
    want = mixture.GaussianMixture(**start).fit(repeated)
    got = GaussianMixture(**start).fit(X, sample_weight=scale * counts)
    assert_same_model(got, want, 1e-10)
    assert_allclose(got.score(X, sample_weight=scale * counts), want.score(repeated))
    assert_allclose(got.bic(X, sample_weight=counts), want.bic(repeated))


def test_very_light_rows_keep_their_own_component():
    rows, weights = APART.astype(np.float32), np.where(GROUPS == 0, 1e-50, 1)
    means = [rows[j == GROUPS].mean(axis=0, dtype=float) for j in range(3)]
    model = GaussianMixture(3, means_init=means).fit(rows, sample_weight=weights)
    assert_allclose(model.weights_, [0.5e-50, 0.5, 0.5])
    assert_allclose(model.covariances_[0], np.cov(rows[GROUPS == 0].T, ddof=0), atol=1e-5)


@each_kind
@pytest.mark.parametrize("init", ["auto", "kmeans", "k-means++", "random", "random_from_data"])
def test_every_start_finds_separate_groups(kind, init):
    model = GaussianMixture(3, covariance_type=kind, init_params=init, random_state=0)
    if init.startswith("random"):
        model.set_params(n_init=4, tol=1e-9, max_iter=300)
    if (kind, init) == ("tied", "random"):  # every mean starts at a saddle point, as in the peer
        assert_finite(model.set_params(max_iter=5).fit(APART), APART)
    else:
        assert_same_partition(model.fit_predict(APART), GROUPS)


def test_the_best_restart_is_kept_with_its_own_labels():
    rows = np.random.default_rng(11).standard_normal((200, 3))
    models = [GaussianMixture(4, n_init=n, random_state=0) for n in (1, 3, 8)]
    labels = [model.fit_predict(rows) for model in models][-1]
    bounds = [model.lower_bound_ for model in models]
    assert bounds == sorted(bounds)
    assert bounds[0] < bounds[-1]
    parameters = (getattr(models[-1], name) for name in FITTED[:3])
    assert_array_equal(labels, posterior(rows, "full", *parameters)[1].argmax(axis=1))


def test_given_means_alone_keep_their_order_and_their_own_rows():
    means = [APART[j == GROUPS][0] for j in range(3)]
    sizes = np.array([100, 60, 20])
    kept = np.concatenate([np.flatnonzero(j == GROUPS)[: sizes[j]] for j in range(3)])
    model = GaussianMixture(3, means_init=means, max_iter=0).fit(APART[kept])
    assert (model.n_iter_, model.converged_, model.lower_bound_) == (0, False, -np.inf)
    assert_array_equal(model.means_, means)
    assert_allclose(model.weights_, sizes / sizes.sum())


def test_a_warm_start_continues_to_the_same_bits():
    whole = GaussianMixture(4, tol=0, max_iter=6, random_state=0).fit(X)
    model = GaussianMixture(4, tol=0, max_iter=3, random_state=0, warm_start=True).fit(X).fit(X)
    assert_same_bits(model.covariances_, whole.covariances_)
    with pytest.raises(ValueError, match="warm_start needs"):
        model.set_params(n_components=5).fit(X)


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not GaussianMixture(3, max_iter=1).fit(X).converged_


DEGENERATE = {
    "constant column": np.column_stack([APART, np.full(len(APART), 7.1)]),
    "large dependent columns": 1e9 * np.column_stack([X, X[:, 0], X[:, 1] + X[:, 2]]),
    "duplicates": np.repeat(APART[:2], 20, axis=0),
    "zeros": np.zeros((10, 2)),
    "one row each": APART[:4],
    "more features than rows": blobs(12, 30, 2)[0],
    "outlier": np.vstack([APART, [1e30, 0, -1e30]]),
    "tiny": 1e-30 * APART,
    "huge": 1e30 * APART,
}


@pytest.mark.filterwarnings("ignore:only")
@each_kind
@each_dtype
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_data_gives_a_finite_model(name, kind, dtype):
    rows = DEGENERATE[name].astype(dtype)
    for reg_covar in "auto", 1e-6, 0:
        model = GaussianMixture(4, covariance_type=kind, reg_covar=reg_covar, random_state=0)
        assert_finite(model.set_params(max_iter=8).fit(rows), rows)


@each_kind
@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e-30), ("f4", 1e25), ("f8", 1e-130), ("f8", 1e110)]
)
def test_the_unit_of_length_does_not_matter(kind, dtype, scale):
    options = {"covariance_type": kind, "reg_covar": 0, "max_iter": 4, "tol": 0}
    want = GaussianMixture(3, means_init=X[:3], **options).fit(X)
    rows = (scale * X).astype(dtype)
    got = GaussianMixture(3, means_init=scale * X[:3], **options).fit(rows)
    assert_allclose(got.covariances_ / scale**2, want.covariances_, rtol=1e-4, atol=1e-4)
    assert_allclose(got.predict_proba(rows), want.predict_proba(X), atol=1e-4)


@each_kind
def test_one_remote_row_does_not_blur_the_other_components(kind):
    rows = DEGENERATE["outlier"].astype(np.float32)
    model = GaussianMixture(4, covariance_type=kind, random_state=0)
    labels = model.fit_predict(rows)
    assert_same_partition(labels, [*GROUPS, 3])
    assert_allclose(model.means_[labels[0]], APART[GROUPS[0] == GROUPS].mean(axis=0), rtol=1e-6)
    spread = as_matrices(kind, model.covariances_, 4, 3)[labels[0]].diagonal()
    assert_allclose(spread, 0.09, rtol=0.35)


def test_unused_components_get_no_weight_and_a_warning():
    with pytest.warns(ConvergenceWarning, match="only 2 of n_components=3"):
        model = GaussianMixture(3, random_state=0).fit(DEGENERATE["duplicates"])
    assert sorted(model.weights_) == [0, 0.5, 0.5]


@each_kind
def test_outliers_rank_by_score_and_sway_no_other_row(kind, backend):
    model = GaussianMixture(3, covariance_type=kind, random_state=0, device="cpu").fit(X)
    model.set_params(device=backend.name)
    remote = np.outer([1e2, 1e10, 1e20, 1e37], [1, -1, 2, 0])
    rows = np.vstack([X[:20], remote]).astype(np.float32)
    scores, shares = posterior(rows, kind, model.weights_, model.means_, model.covariances_)
    assert_allclose(model.score_samples(rows), scores, rtol=1e-5)
    assert_allclose(model.predict_proba(rows)[:21], shares[:21], atol=1e-5)
    assert_same_bits(model.score_samples(rows)[:20], model.score_samples(rows[:20]))


@each_kind
def test_samples_have_the_moments_of_their_components(kind):
    model = GaussianMixture(**random_start(X, 3, kind), max_iter=0, random_state=0).fit(X)
    rows, labels = model.sample(60_000)
    assert_allclose(np.bincount(labels) / len(rows), model.weights_, atol=0.01)
    for j, covariance in enumerate(as_matrices(kind, model.covariances_, 3, 4)):
        assert_allclose(rows[labels == j].mean(axis=0), model.means_[j], atol=0.3)
        assert_allclose(np.cov(rows[labels == j].T), covariance, atol=0.04 * covariance.max())
    assert_same_bits(model.sample(60_000)[0], rows)


def test_a_model_built_by_hand_may_have_lower_triangular_factors():
    want, model = GaussianMixture(3, random_state=0).fit(X), GaussianMixture(3)
    model.weights_, model.means_, model.covariances_ = want.weights_, want.means_, want.covariances_
    model.precisions_cholesky_ = np.linalg.cholesky(want.precisions_)
    assert_allclose(model.score_samples(X), want.score_samples(X))


def test_any_layout_and_narrow_type_fits_alike_and_is_left_alone():
    whole = np.rint(X * 4).astype(np.int8)
    start = random_start(whole, 3, "full")
    before = pickle.dumps((whole, start))
    want = GaussianMixture(**start).fit(whole.astype(np.float32))
    backwards = np.repeat(whole[::-1], 2, axis=1)[::-1, ::2]
    for form in whole, backwards, np.asfortranarray(whole, np.float32):
        assert_same_bits(GaussianMixture(**start).fit(form).covariances_, want.covariances_)
    assert pickle.dumps((whole, start)) == before


INDEFINITE = np.array([np.eye(4), np.eye(4) + 2 * np.eye(4)[::-1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 601}, "too few rows"),
        ({"covariance_type": "round"}, "covariance_type must be one of"),
        ({"init_params": "none"}, "init_params must be one of"),
        ({"tol": "small"}, "tol must be"),
        ({"reg_covar": -1}, "reg_covar must be"),
        ({"reg_covar": 1e308}, "reg_covar must be at most"),
        ({"weights_init": [0.5, 0.6]}, "sum is 1.1"),
        ({"weights_init": [1.5, -0.5]}, "least is -0.5"),
        ({"weights_init": [1]}, r"weights_init has shape \(1,\)"),
        ({"means_init": np.zeros((2, 3))}, r"should have shape \(2, 4\)"),
        ({"means_init": [[0, 0, 0, 0], [0, 0, np.nan, 0]]}, r"means_init\[1, 2\] is nan"),
        ({"precisions_init": INDEFINITE}, r"precisions_init\[1\] is not positive definite"),
        ({"precisions_init": np.triu(INDEFINITE)}, r"precisions_init\[1\] is not symmetric"),
        ({"precisions_init": INDEFINITE, "covariance_type": "tied"}, r"shape \(4, 4\)"),
        ({"precisions_init": [1, 0], "covariance_type": "spherical"}, r"\[1\] must be positive"),
    ],
)
def test_invalid_parameters_are_named(options, message):
    model = GaussianMixture(**{"n_components": 2} | options)
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_nan_is_refused_by_its_place():
    with pytest.raises(ValueError, match="NaN at row 600, column 1"):
        GaussianMixture(2).fit(np.vstack([X, [0, np.nan, 0, 0]]))


def test_a_model_too_large_for_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match="covariance_type='diag'"):
        GaussianMixture(2).fit(np.zeros((2, 1_000_000), np.float32))


def test_a_tied_fit_holds_no_matrix_for_each_component():
    k, d = 200, 100
    rows = np.random.default_rng(0).standard_normal((2 * k, d))
    model = GaussianMixture(k, covariance_type="tied", means_init=rows[:k], max_iter=1).fit(rows)
    tracemalloc.start()
    try:
        model.fit(rows)
        assert tracemalloc.get_traced_memory()[1] < 8 * k * d * d / 2
    finally:
        tracemalloc.stop()
