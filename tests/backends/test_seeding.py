"""The kernels that draw and price candidate centres, against their definitions."""

import numpy as np
import pytest

from gpuclust.backends.families.kmeans import (
    RUN_ROWS,
    TERM_LIMIT,
    Candidates,
    Seeds,
    kmeans_kernels,
)
from gpuclust.backends.records import Points
from tests.data import assert_same_bits


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n", [1, RUN_ROWS, 5 * RUN_ROWS + 3])
def test_running_sums_add_each_run_from_zero(backend, n, dtype):
    rng = np.random.default_rng(n)
    values, weights, want = np.exp(rng.normal(0, 5, n)).astype(dtype), rng.random(n), [0.0]
    values[0] = np.finfo(dtype).smallest_subnormal
    for first in range(0, n, RUN_ROWS):
        want += list(want[-1] + np.cumsum((weights * values)[first : first + RUN_ROWS]))
    found = kmeans_kernels(backend).running_sums(*map(backend.to_device, (values, weights)))
    assert_same_bits(backend.to_host(found), np.array(want[1:]))


def test_the_cheapest_candidate_of_each_group_becomes_a_seed(backend):
    rng = np.random.default_rng(4)
    squares, closest = rng.random((2, 5, 1300), np.float32), rng.random(1300, np.float32)
    rows, scales = np.arange(10).reshape(2, 5), rng.random(1300) * TERM_LIMIT * 3
    seeds = Seeds(*map(backend.to_device, (np.zeros(2, np.int64), closest.copy(), np.full(1, 2))))
    candidates = Candidates(*map(backend.to_device, (rows, squares, np.ones(1), scales)))
    kmeans_kernels(backend).choose_seeds(seeds, 0, candidates)
    for seed, own, table in zip(backend.to_host(seeds.chosen), rows, squares, strict=True):
        terms = np.minimum(np.minimum(table, closest) * scales, TERM_LIMIT).astype(np.int64)
        best = terms.sum(axis=1).argmin()
        assert seed == own[best]
        closest = np.minimum(closest, table[best])
    assert_same_bits(backend.to_host(seeds.closest), closest)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "k"), [(1, 1), (128, 4), (203, 7)])
def test_centre_squares_are_the_squared_distances(backend, n, k, dtype):
    X = np.random.default_rng(5).integers(-99, 99, (n + k, 5)).astype(dtype)
    points, centres = Points.of(backend.to_device(X[k:])), backend.to_device(X[:k])
    found = kmeans_kernels(backend).centre_squares(points, centres)
    assert_same_bits(backend.to_host(found), np.square(X[:k, None] - X[k:]).sum(axis=2))
