import numpy as np
import pytest

from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import Points
from gpuclust.rows.memory import ArrayRows
from tests import oracles
from tests.data import assert_same_bits


def wild(rng, shape, dtype, decades):
    return (rng.standard_normal(shape) * 10.0 ** rng.integers(-decades, decades, shape)).astype(
        dtype
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("dtype", "decades", "d", "k"),
    [("f4", 1, 3, 4), ("f4", 15, 40, 5), ("f8", 60, 9, 3), ("f8", 2, 7, 200)],
)
def test_sums_are_exact_and_means_correctly_rounded(backend, dtype, decades, d, k, weighted):
    rng = np.random.default_rng(0)
    X, labels = wild(rng, (301, d), dtype, decades), rng.integers(-1, k - 1, 301).astype(np.int32)
    weights = np.abs(wild(rng, 301, "f8", 5)) if weighted else np.ones(301)
    rows = ArrayRows(
        backend, Points.of(backend.to_device(X)), weights=weights if weighted else None
    )
    sums = backend.exact_sums(rows.points, rows.weights, backend.to_device(labels), k, rows.grid)
    want = np.full((k, d), 7, dtype)
    means, shifts = kmeans_kernels(backend).exact_means(
        sums, rows.grid, backend.to_device(want.copy()), False
    )
    for j in set(labels) - {-1}:
        own, w = X[labels == j], weights[labels == j]
        want[j] = [float(oracles.exact_sum(column, w) / oracles.exact_sum(w)) for column in own.T]
    # The quotient is good to 61 bits, so about one float64 in 200 may round the other way.
    np.testing.assert_array_max_ulp(backend.to_host(means), want, 1 if dtype == "f8" else 0)
    assert (backend.to_host(means) != want).mean() < 0.03
    moved = np.where(np.isin(np.arange(k), labels), ((want.astype(float) - 7) ** 2).sum(axis=1), -1)
    np.testing.assert_allclose(backend.to_host(shifts), moved, rtol=1e-12)


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_means_have_the_same_bits_on_the_gpu(gpu, cpu, dtype, unit):
    rng = np.random.default_rng(1)
    X, labels = wild(rng, (500, 45), dtype, 8), rng.integers(0, 9, 500).astype(np.int32)
    weights, found = rng.random(500), []
    for backend in cpu, gpu:
        rows = ArrayRows(backend, Points.of(backend.to_device(X)), weights=weights)
        sums = backend.exact_sums(
            rows.points, rows.weights, backend.to_device(labels), 10, rows.grid
        )
        means, shifts = kmeans_kernels(backend).exact_means(
            sums, rows.grid, backend.to_device(X[:10]), unit
        )
        found.append((backend.to_host(sums), backend.to_host(means), backend.to_host(shifts)))
    for got, want in zip(*found, strict=True):
        assert_same_bits(got, want)
    if unit:
        np.testing.assert_allclose(np.linalg.norm(found[0][1][:9], axis=1), 1, rtol=1e-6)


def test_the_mean_of_equal_rows_is_that_row(backend):
    rng = np.random.default_rng(2)
    distinct, labels = wild(rng, (40, 5), "f8", 9), rng.integers(0, 40, 999).astype(np.int32)
    rows = ArrayRows(
        backend, Points.of(backend.to_device(distinct[labels])), weights=rng.random(999)
    )
    sums = backend.exact_sums(rows.points, rows.weights, backend.to_device(labels), 40, rows.grid)
    means, _ = kmeans_kernels(backend).exact_means(
        sums, rows.grid, backend.xp.zeros((40, 5)), False
    )
    assert_same_bits(backend.to_host(means), distinct)


@pytest.mark.parametrize(("dtype", "decades"), [("f4", 37), ("f8", 130)])
def test_exact_total_loses_nothing(backend, dtype, decades):
    rng = np.random.default_rng(3)
    values, weights = wild(rng, 3001, dtype, decades), rng.random(3001)
    on_device = backend.to_device(values)
    assert backend.exact_total(on_device, backend.to_device(weights)) == oracles.exact_sum(
        values, weights
    )
    values[:3] = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max, 0
    assert backend.exact_total(backend.to_device(values), None) == oracles.exact_sum(values)


@pytest.mark.parametrize("exponent", [-1074, -1060, -1022, -990, 0, 960, 1000])
def test_exact_total_spans_every_exponent(backend, exponent):
    values = np.ldexp(np.random.default_rng(5).integers(-999, 2**20, 600) / 3, exponent)
    assert backend.exact_total(backend.to_device(values), None) == oracles.exact_sum(values)
