"""The kernels that draw and price candidate centres, against their definitions."""

import numpy as np
import pytest

from gpuclust.backends.families.kmeans import RUN_ROWS, TERM_LIMIT, kmeans_kernels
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


@pytest.mark.parametrize("n_segments", [1, 6])
def test_capped_sums_match_their_definition(backend, n_segments):
    rng = np.random.default_rng(4)
    table, caps = rng.random((5, 1300), np.float32), rng.random(1300, np.float32)
    scales, labels = rng.random(1300) * TERM_LIMIT * 3, rng.integers(0, n_segments, 1300, np.int32)
    terms = np.minimum(np.minimum(table, caps) * scales, TERM_LIMIT).astype(np.int64)
    want = np.stack([terms[:, labels == j].sum(axis=1) for j in range(n_segments)], axis=1)
    arrays = map(backend.to_device, (table, caps, scales, labels))
    assert_same_bits(
        backend.to_host(kmeans_kernels(backend).capped_sums(*arrays, n_segments)), want
    )
