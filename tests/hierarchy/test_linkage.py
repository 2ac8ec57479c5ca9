import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from gpuclust import AgglomerativeClustering, DivisiveClustering, cut_tree, linkage
from gpuclust.backends.records import Points
from gpuclust.hierarchy import box_chain, routes
from tests.data import HARD_KINDS, assert_same_bits, assert_same_partition, blobs, hard
from tests.hierarchy.linkage_oracle import (
    METHODS,
    assert_closest_pairs,
    assert_same_tree,
    shrink_thresholds,
)

METRICS = ("sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation", 1.5, 3)
PAIRINGS = [(method, "euclidean") for method in METHODS]
PAIRINGS += itertools.product(METHODS[1:], METRICS)


def spelled(metric):
    return {"metric": metric} if isinstance(metric, str) else {"metric": "minkowski", "p": metric}


@pytest.mark.parametrize(("method", "metric"), PAIRINGS)
def test_features_give_scipys_tree_by_every_route(method, metric, monkeypatch):
    cases = [blobs(n, d, 5, seed=d, spread=3)[0] for n, d in [(2, 4), (1300, 4), (260, 40)]]
    trees = [hierarchy.linkage(pdist(X, **spelled(metric)), method) for X in cases]
    for stall in None, 100, 1:
        if stall:
            shrink_thresholds(monkeypatch, stall)
        for X, want in zip(cases, trees, strict=True):
            assert_same_tree(linkage(X, method, **spelled(metric)), want, rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_square_and_condensed_matrices_give_scipys_tree(method):
    condensed = pdist(blobs(300, 3, 4)[0])
    want, square = hierarchy.linkage(condensed, method), squareform(condensed)
    got = linkage(condensed, method)
    assert_same_tree(got, want)
    square.flags.writeable = False
    for form in square, np.asfortranarray(square), np.repeat(square, 2, axis=1)[:, ::2]:
        assert_same_bits(linkage(form, method, "precomputed"), got)
    assert_array_equal(square, squareform(condensed))


@pytest.mark.parametrize("method", METHODS)
def test_a_matrix_whose_chain_is_as_long_as_the_data(method):
    condensed = pdist(np.cumsum(np.linspace(9, 1, 200) ** 1.1)[:, None])
    assert_same_tree(linkage(condensed, method), hierarchy.linkage(condensed, method))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int64])
def test_narrow_input_is_merged_in_double_precision(dtype):
    X = (np.random.default_rng(0).random((300, 20)) * 200).astype(dtype)
    assert_same_bits(linkage(X, "ward"), linkage(X.astype(float), "ward"))
    table = pdist(X / 4).astype(dtype)
    assert_same_bits(linkage(table, "average"), linkage(table.astype(float), "average"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("stall", [100, 1])
def test_every_merge_joins_a_closest_pair_on_hard_input(method, stall, monkeypatch):
    shrink_thresholds(monkeypatch, stall)
    for seed, (kind, d) in enumerate(itertools.product(HARD_KINDS, (2, 20))):
        X = hard(kind, 60, d, np.float64, seed)
        assert_closest_pairs(linkage(X, method), X, method)
    X = hard("ties", 60, 2, np.float64)
    assert_closest_pairs(linkage(pdist(X), method), X, method)
    if method != "ward":
        assert_closest_pairs(linkage(X, method, "cityblock"), X, method, "cityblock")


def star(n, d, growth):
    """Random directions at growing radii, so that one cluster swallows the others."""
    X = np.random.default_rng(0).standard_normal((n, d))
    return X * (growth ** np.arange(n) / np.linalg.norm(X, axis=1))[:, None]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("patience", [1e9, -1e9])
def test_chains_and_hubs_give_scipys_tree(method, patience, monkeypatch):
    shrink_thresholds(monkeypatch, stall=10)
    monkeypatch.setattr(box_chain, "HEAD_START", patience)  # whether a chain hands over to a table
    monkeypatch.setattr(box_chain, "HUB_RATIO", 4)
    line = np.cumsum(np.arange(1, 500) ** 1.1)[:, None]
    for X in star(900, 6, 1.02), np.vstack([star(300, 3, 1.05) + 1e7, star(500, 3, 1.03)]), line:
        assert_same_tree(linkage(X, method), hierarchy.linkage(X, method), rtol=1e-7)


@pytest.mark.parametrize(("method", "metric"), [("ward", "euclidean"), ("average", "sqeuclidean")])
def test_wide_rows_of_very_different_lengths_give_scipys_tree(method, metric):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2500, 50)) * rng.lognormal(size=(2500, 1))
    assert_same_tree(linkage(X, method, metric), hierarchy.linkage(X, method, metric), rtol=1e-8)


@pytest.mark.parametrize(
    ("method", "metric", "d"), [("complete", "euclidean", 2), ("average", "cosine", 30)]
)
def test_heavy_tails_give_scipys_tree(method, metric, d, monkeypatch):
    shrink_thresholds(monkeypatch, stall=20)
    X = np.random.default_rng(0).standard_cauchy((1500, d))
    assert_same_tree(linkage(X, method, metric), hierarchy.linkage(X, method, metric), rtol=1e-6)


def test_the_gpu_merges_such_rows_with_the_same_bits(gpu, monkeypatch):
    shrink_thresholds(monkeypatch)
    X = star(60, 40, 1.05)
    assert_same_bits(linkage(X, "ward", device="cuda"), linkage(X, "ward", device="cpu"))


def flat_rows(n, d):
    """Rows that lie in three dimensions, turned so that no column shows it."""
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, 3)) @ rng.standard_normal((3, d))


def test_the_route_follows_the_data_and_not_the_columns(backend):
    def features(X):
        return routes.effective_features(backend, Points.of(backend.to_device(X)))

    assert features(flat_rows(8192, 30)) <= 6
    assert features(np.random.default_rng(0).standard_normal((4096, 30))) == 30
    assert features(blobs(8192, 60, 10)[0]) == 60


@pytest.mark.parametrize("method", METHODS[:3])
def test_wide_rows_in_few_dimensions_give_scipys_tree(method, monkeypatch):
    monkeypatch.setattr(routes, "THINNING", 1)
    X = flat_rows(1500, 30)
    assert_same_tree(linkage(X, method), hierarchy.linkage(X, method), rtol=1e-8)


def test_a_negative_zero_is_a_distance_of_zero():
    for method in METHODS:
        heights = linkage([3, -0.0, 3, 3, -0.0, 3], method)[:, 2]
        assert heights[:2].tobytes() == bytes(16)
        assert_allclose(heights[2], 3 * np.sqrt(2) if method == "ward" else 3)


def test_single_linkage_of_float32_has_scipys_heights():
    X = blobs(3000, 3, 30, spread=0.2, dtype=np.float32)[0]
    assert_same_tree(linkage(X), hierarchy.linkage(X))


def test_ward_keeps_its_digits_far_from_the_origin(monkeypatch):
    shrink_thresholds(monkeypatch)
    X = np.random.default_rng(0).random((400, 3)) + np.array([4e9, -3e8, 0])
    assert_same_tree(linkage(X, "ward"), hierarchy.linkage(X, "ward"), rtol=1e-13)


def test_a_quadratic_job_past_the_limit_is_refused_with_an_alternative():
    X = np.random.default_rng(0).integers(0, 256, (320_000, 100), np.uint8)
    for method in "average", "complete":
        with pytest.raises(ValueError, match="316,227 distinct rows, but X has 320,000; use Ward"):
            linkage(X, method)
    X[300:] = X[0]
    assert len(linkage(X, "average")) == len(X) - 1


@pytest.mark.parametrize("method", METHODS)
def test_progress_is_shown_on_request(method, capsys):
    linkage(blobs(2000, 20, 3)[0], method, verbose=True)
    assert ("linking" if method == "single" else "merging") in capsys.readouterr().err


@pytest.mark.large
@pytest.mark.parametrize(
    ("method", "n"), [*zip(METHODS, [10**6, 10**5, 10**6, 10**6], strict=True)]
)
def test_the_top_of_a_large_tree_follows_the_definition(method, n):
    X, groups = blobs(n, 3, 2, spread=0.5)
    Z = linkage(X, method)
    assert_same_partition(cut_tree(Z, 2), groups)
    if method == "ward":  # the squared heights add up to twice the total sum of squares
        assert_allclose((Z[:, 2] ** 2).sum(), 2 * n * X.var(axis=0).sum(), rtol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_equal_rows_merge_at_height_zero(method, monkeypatch):
    shrink_thresholds(monkeypatch)
    assert_array_equal(linkage(np.ones((5, 2)), method)[:, 2], 0)
    X = np.repeat([[0.0, 1], [-0.0, 1], [3, 5]], [2, 1, 3], axis=0)
    top = 5 * np.sqrt(3) if method == "ward" else 5
    assert_allclose(linkage(X, method)[:, 2], [0, 0, 0, 0, top])


@pytest.mark.parametrize(
    ("method", "metric"),
    [*PAIRINGS[:4], ("average", "cosine"), ("complete", "cityblock"), ("average", 3)],
)
def test_the_gpu_gives_the_same_bits(gpu, method, metric, monkeypatch):
    cases = [
        (100, hard("ties", 120, 2) + 1),
        (1, hard("blobs", 70, 3)),
        (100, hard("blobs", 60, 20)),
    ]
    for stall, X in cases:
        shrink_thresholds(monkeypatch, stall)
        want = linkage(X, method, **spelled(metric), device="cpu")
        got = linkage(gpu.to_device(X), method, **spelled(metric))
        assert_same_bits(gpu.to_host(got), want)


def test_a_matrix_on_the_gpu_gives_a_tree_there(gpu):
    condensed = pdist(blobs(20, 2, 2)[0])
    for form in condensed, squareform(condensed):
        got = linkage(gpu.to_device(form), "average", "precomputed")
        assert_same_bits(gpu.to_host(got), linkage(condensed, "average"))


@pytest.mark.parametrize("method", ["weighted", "centroid", "median"])
def test_scipys_other_methods_take_every_form_of_input(method):
    X = blobs(150, 3, 4)[0]
    for form, metric in (X, None), (pdist(X), None), (squareform(pdist(X)), "precomputed"):
        assert_same_tree(linkage(form, method, metric), hierarchy.linkage(X, method))


@pytest.mark.parametrize("metric", ["canberra", lambda x, y: abs(x - y).max()])
def test_scipys_other_metrics_and_callables(metric):
    X = blobs(40, 3, 4)[0]
    for method in "average", "weighted":
        want = hierarchy.linkage(X, method, metric, optimal_ordering=True)
        assert_same_tree(linkage(X, method, metric, optimal_ordering=True), want)
    model = AgglomerativeClustering(linkage="complete", metric=metric).fit(X)
    assert_same_tree(model.linkage_matrix_, hierarchy.linkage(X, "complete", metric))
    divided = DivisiveClustering(3, metric="precomputed").fit(squareform(pdist(X, metric)))
    assert_array_equal(DivisiveClustering(3, metric=metric).fit_predict(X), divided.labels_)


def test_a_condensed_distance_that_rounds_below_zero_is_zero():
    assert linkage([1, -1e-16, 1])[0].tolist() == [0, 2, 0, 2]


def test_scipy_accepts_the_tree():
    X, groups = blobs(40, 2, 3, spread=0.1)
    Z = linkage(X, "ward")
    assert hierarchy.is_valid_linkage(Z)
    assert sorted(hierarchy.dendrogram(Z, no_plot=True)["leaves"]) == list(range(40))
    assert len(set(zip(hierarchy.fcluster(Z, 3, "maxclust"), groups, strict=True))) == 3


def test_optimal_ordering_is_scipys():
    X = blobs(30, 2, 3)[0]
    want = hierarchy.linkage(X, "average", optimal_ordering=True)
    for form, metric in (X, None), (pdist(X), None), (squareform(pdist(X)), "precomputed"):
        assert_same_tree(linkage(form, "average", metric, optimal_ordering=True), want)
    with pytest.raises(ValueError, match="limited to 10,000 rows"):
        linkage(np.zeros((10_001, 1)), optimal_ordering=True)


def test_a_table_of_distances_is_never_silently_read_as_features():
    D = squareform(pdist(blobs(6, 2, 2)[0]))
    assert_same_tree(linkage(D, metric="euclidean"), hierarchy.linkage(pdist(D)))
    rounded = D.copy()
    rounded[0, 1] = rounded[1, 0] = -1e-16
    for table in D, rounded:
        with pytest.raises(ValueError, match="precomputed"):
            linkage(table)


@pytest.mark.parametrize("method", ["single", "average"])
@pytest.mark.parametrize("noise", [0, 1e-15])
def test_a_matrix_in_fortran_order_gives_the_same_tree(method, noise):
    D = squareform(pdist(hard("ties", 40, 2)))
    D *= 1 + noise * np.random.default_rng(0).integers(-3, 4, D.shape)
    trees = [linkage(np.array(D, order=order), method, "precomputed") for order in "CF"]
    assert np.array_equal(*trees)


def test_asymmetry_at_rounding_level_is_accepted():
    D = squareform(pdist(hard("ties", 40, 2)))
    noisy = D * (1 + 1e-15 * np.random.default_rng(0).integers(-3, 4, D.shape))
    assert_closest_pairs(linkage(noisy, "average", "precomputed"), hard("ties", 40, 2), "average")


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(3), {"method": "ward", "metric": "cosine"}, "euclidean.*'cosine'"),
        (np.eye(3), {"method": "mean"}, "method must be one of"),
        (np.eye(3), {"method": "median", "metric": "cityblock"}, "Median.*euclidean"),
        (np.eye(3), {"method": "ward", "metric": "hamming"}, "euclidean.*'hamming'"),
        (np.eye(3), {"method": "weighted", "connectivity": np.eye(3)}, "cannot be combined"),
        (np.zeros((20_001, 1)), {"method": "centroid"}, "up to 20,000 rows"),
        (np.zeros((20_001, 1)), {"metric": "canberra"}, "20,000"),
        ([[0, 1], [np.nan, 2]], {"method": "median"}, "NaN at row 1, column 0"),
        (np.eye(3), {"metric": "humming"}, "metric must be one of.*precomputed"),
        (np.eye(3), {"p": 3}, "p goes with"),
        (np.eye(3)[:1], {}, "at least 2"),
        (np.zeros(0), {}, "at least 2"),
        ([[0, 1], [np.nan, 2]], {}, "NaN at row 1, column 0"),
        ([[1, 1], [0, 0], [1, 2]], {"metric": "cosine"}, "row 1 of X is all zero"),
        ([[0, 1], [2, 0]], {"metric": "precomputed"}, "not symmetric"),
        ([[0, -1], [-1, 0]], {"metric": "precomputed"}, "negative"),
        ([[0, np.nan], [np.nan, 0]], {"metric": "precomputed"}, "NaN"),
        (np.ones((3, 2)), {"metric": "precomputed"}, "square"),
        (np.ones(4), {}, "reshape"),
        ([1, 1, 1, np.nan, 1, 1], {}, "NaN at position 3, between rows 1 and 2"),
        ([1, 1, -2, 1, 1, 1], {}, "-2 at position 2, between rows 0 and 3"),
        ([1, 1, np.inf], {}, "inf at position 2, between rows 1 and 2"),
        (np.float32([1, 1, np.inf]), {}, "inf at position 2"),
        ([1e-200, 2e-200, 3e-200], {"method": "ward"}, "underflow"),
    ],
)
def test_bad_input_is_refused_with_its_cause(X, options, message):
    with pytest.raises(ValueError, match=message):
        linkage(X, **options)
