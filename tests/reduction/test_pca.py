"""`PCA` against scikit-learn's full decomposition in float64."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import decomposition
from sklearn.utils.estimator_checks import check_estimator

import gpuclust
from gpuclust import PCA
from gpuclust.reduction import pca_operators, pca_solvers

FITTED = "mean_ components_ explained_variance_ explained_variance_ratio_ singular_values_".split()  # noqa: SIM905


def cloud(n, d, dtype=np.float64, offset=0.0):
    """Rows whose variance falls from one hidden axis to the next."""
    rng = np.random.default_rng(0)
    rank = min(n, d, 40)
    axes = np.linalg.qr(rng.normal(size=(d, rank)))[0].T
    rows = rng.normal(size=(n, rank)) * 0.8 ** np.arange(rank) @ axes
    return (rows + offset * rng.random(d)).astype(dtype)


def assert_like_scikit_learn(model, X, tolerance):
    wide = np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)
    origin = wide[0]  # scikit-learn itself loses digits far from the origin
    peer = decomposition.PCA(model.n_components, whiten=model.whiten, svd_solver="full")
    expected = peer.fit_transform(wide - origin)
    assert model.n_components_ == peer.n_components_
    for name in *FITTED[1:], "noise_variance_":
        np.testing.assert_allclose(getattr(model, name), getattr(peer, name), 0, tolerance * 10)
    slack = tolerance + np.finfo(model.mean_.dtype).eps * np.abs(wide).max()
    np.testing.assert_allclose(model.mean_, peer.mean_ + origin, 0, slack)
    np.testing.assert_allclose(model.transform(X), expected, 0, 30 * slack)


def assert_same_bits(model, other):
    for name in FITTED:
        np.testing.assert_array_equal(getattr(model, name), getattr(other, name), strict=True)


@pytest.mark.parametrize("solver", ["full", "covariance_eigh"])
@pytest.mark.parametrize(
    ("dtype", "offset", "tolerance"),
    [(np.float64, 0, 1e-11), (np.float64, 1e10, 1e-11), (np.float32, 1e4, 1e-5)],
)
def test_every_solver_matches_scikit_learn_wherever_the_rows_lie(solver, dtype, offset, tolerance):
    X = cloud(2100, 70, dtype, offset)
    model = PCA(5, svd_solver=solver).fit(X)
    assert model.components_.dtype == model.transform(X).dtype == dtype
    assert_like_scikit_learn(model, X, tolerance)


@pytest.mark.parametrize("shape", [(300, 7), (20, 90), (50, 1)])
@pytest.mark.parametrize("n_components", [1, 0.9])
def test_whitening_and_shares_match_scikit_learn(shape, n_components):
    X = cloud(*shape)
    assert_like_scikit_learn(PCA(n_components, whiten=True).fit(X), X, 1e-11)


@pytest.mark.parametrize("whiten", [False, True])
def test_all_components_give_the_rows_back(whiten):
    X = cloud(200, 9, offset=5)
    model = PCA(whiten=whiten).fit(X)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, 0, 1e-13)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_card_gives_the_same_bits(gpu, dtype):
    X = cloud(1100, 67, dtype, 3)
    model, expected = (PCA(0.99, whiten=True, device=on).fit(X) for on in (gpu.name, "cpu"))
    assert_same_bits(model, expected)
    scores = expected.transform(X[:70])
    np.testing.assert_array_equal(model.transform(X[:70]), scores)
    np.testing.assert_array_equal(*(m.inverse_transform(scores) for m in (model, expected)))


@pytest.fixture
def iterating(monkeypatch):
    """Send small inputs to the iterations. Under sixty columns are too few for Lanczos."""
    monkeypatch.setattr(pca_operators, "PANEL_COLUMNS", 70)
    monkeypatch.setattr(pca_solvers, "CELL_COST", 1e9)
    monkeypatch.setattr(pca_solvers, "SVD_SIDE", 0)
    monkeypatch.setattr(pca_solvers, "LAPACK_COST", 1e9)


def counts(n, d, offset):
    """Sparse rows, some of them empty, and one column that may lie far from the origin."""
    X = np.maximum(cloud(n, d) - 0.3, 0) * (np.arange(n) % 9 > 0)[:, None]
    X[:, 1] += offset
    return sparse.csr_array(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_few_wide_rows_match_scikit_learn(dtype):
    X = cloud(30, 600, dtype, 1000)
    assert_like_scikit_learn(PCA(4).fit(X), X, 1e-5 if dtype == np.float32 else 1e-11)
    axes = PCA().fit(X).components_
    np.testing.assert_allclose(axes @ axes.T, np.eye(30), atol=1e-5)


@pytest.mark.parametrize("shape", [(300, 50), (200, 170), (60, 301)])
@pytest.mark.parametrize(("form", "offset"), [("dense", 1e9), ("sparse", 0), ("sparse", 1e9)])
@pytest.mark.usefixtures("iterating")
def test_iteration_matches_scikit_learn(shape, form, offset):
    X = counts(*shape, offset) if form == "sparse" else cloud(*shape, offset=offset)
    assert_like_scikit_learn(PCA(4, whiten=True).fit(X), X, 1e-8)


@pytest.mark.parametrize(
    "X",
    [
        np.zeros((90, 190)),
        np.eye(170)[[0, 1, 2] * 30],
        np.eye(190)[[0, 1, 2] * 30],
        np.eye(50)[[0, 1, 2] * 30],
    ],
)
@pytest.mark.usefixtures("iterating")
def test_iteration_finds_axes_beyond_the_rank(X):
    for rows in X, sparse.csr_array(X):
        model = PCA(4).fit(rows)
        np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(4), atol=1e-9)
        np.testing.assert_allclose(model.inverse_transform(model.transform(rows)), X, atol=1e-9)


@pytest.mark.parametrize(
    ("form", "d"), [(np.asarray, 400), (sparse.csr_array, 400), (sparse.csr_array, 450)]
)
@pytest.mark.parametrize("kind", ["noise", "ties", "near ties", "steep"])
@pytest.mark.usefixtures("iterating")
def test_iteration_misses_no_axis_of_a_hard_spectrum(form, d, kind):
    rng = np.random.default_rng(0)
    ties = np.repeat(np.eye(170, d), [3] * 20 + [1] * 150, axis=0)
    X = {
        "noise": rng.normal(size=ties.shape),
        "ties": ties,
        "near ties": ties * (1 + 1e-9 * rng.random(d)),
        "steep": rng.normal(size=ties.shape) * 0.5 ** np.arange(d),
    }[kind]
    model, centred = PCA(24).fit(form(X)), X - X.mean(axis=0)
    squares, axes = np.linalg.svd(centred, compute_uv=False)[:24] ** 2, model.components_
    np.testing.assert_allclose(model.singular_values_**2, squares, 1e-8, 1e-13 * squares[0])
    np.testing.assert_allclose(axes @ axes.T, np.eye(24), 0, 1e-12)
    images = axes @ centred.T @ centred
    np.testing.assert_allclose(images, squares[:, None] * axes, 0, 1e-6 * squares[0])


@pytest.mark.usefixtures("iterating")
def test_a_card_iterates_to_the_same_bits(gpu):
    tall, wide = counts(50, 64, 0).astype(np.float32), counts(44, 90, 0)
    for X in tall, wide, cloud(30, 40), cloud(9, 161):
        model, expected = (PCA(2, tol=0.01, device=on).fit(X) for on in (gpu.name, "cpu"))
        assert_same_bits(model, expected)
        np.testing.assert_array_equal(model.transform(X), expected.transform(X), strict=True)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(300, 50), (300, 200), (30, 600)])
@pytest.mark.parametrize("iterates", [False, True])
def test_a_column_in_large_units_leaves_the_other_axes_right(request, form, shape, iterates):
    if iterates:
        request.getfixturevalue("iterating")
    X = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    X[:, 0] *= 3e4
    expected = decomposition.PCA(4, svd_solver="full").fit(X.astype(np.float64))
    found = PCA(4).fit(form(X))
    np.testing.assert_allclose(found.explained_variance_, expected.explained_variance_, 1e-4)


def test_sparse_rows_of_few_columns_give_the_dense_bits(monkeypatch):
    monkeypatch.setattr(pca_solvers, "DENSE_CELLS", 0)
    X = counts(5000, 12, 0)
    assert_same_bits(PCA(3).fit(X), PCA(3).fit(X.toarray()))


def test_a_huge_value_changes_no_other_sparse_row():
    X = counts(50, 12, 0).astype(np.float32)
    model = PCA(3).fit(X)
    mixed = model.transform(sparse.vstack([X, X * np.float32(1e30)]))
    np.testing.assert_array_equal(mixed[:50], model.transform(X), strict=True)
    assert model.transform(X.astype(np.float64)).dtype == np.float64


def test_all_components_of_a_huge_sparse_matrix_are_refused():
    with pytest.raises(MemoryError, match="few components"):
        PCA().fit(sparse.eye_array(10**6))


def test_files_give_the_same_bits_as_an_array(tmp_path):
    X = cloud(5000, 20, np.float32, 100)
    np.save(tmp_path / "a.npy", X[:1500])
    np.save(tmp_path / "b.npy", X[1500:])
    model, expected = PCA(3, memory_limit="200kB").fit(tmp_path), PCA(3).fit(X)
    assert_same_bits(model, expected)
    np.testing.assert_array_equal(model.transform(tmp_path), expected.transform(X))


@pytest.mark.parametrize("X", [np.full((30, 4), 0.1), np.ones((1, 3)), np.eye(3)[[0, 1] * 9]])
@pytest.mark.parametrize("solver", ["full", "covariance_eigh"])
def test_constant_columns_and_duplicates_give_finite_results(X, solver):
    model = PCA(whiten=True, svd_solver=solver).fit(X)
    assert all(np.isfinite(getattr(model, name)).all() for name in FITTED)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-12)


@pytest.mark.parametrize("n_components", [0, 4, 1.0, True, "mle"])
def test_an_impossible_number_of_components_is_refused(n_components):
    with pytest.raises(ValueError, match="an integer from 1 to 3"):
        PCA(n_components).fit(cloud(9, 3))


def test_a_saved_model_transforms_alike(tmp_path):
    X = cloud(50, 6)
    model = PCA(2, whiten=True).fit(X)
    gpuclust.save(model, tmp_path / "pca.gpuclust")
    loaded = gpuclust.load(tmp_path / "pca.gpuclust")
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X))


def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(PCA(), on_skip=None)
