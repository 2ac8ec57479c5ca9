import numpy as np
import pytest

from gpuclust.backends.records import FLOAT32, FLOAT64, Points
from gpuclust.rows.inputs import natural_dtype
from tests import oracles
from tests.data import assert_same_bits


@pytest.mark.parametrize("stored", "f2 f4 f8 u1 i1 u2 i2 u4 i4 u8 i8".split())  # noqa: SIM905
def test_read_widens_every_type_in_every_layout(backend, stored):
    rng = np.random.default_rng(0)
    if stored[0] == "f":
        X = (rng.standard_normal((37, 40)) * 10.0 ** rng.integers(-7, 4, (37, 40))).astype(stored)
    else:
        X = rng.integers(np.iinfo(stored).min, np.iinfo(stored).max, (37, 40), stored)
    dtype, data = natural_dtype(X.dtype), backend.to_device(X)
    for view in (lambda a: a, lambda a: a.T, lambda a: a[::-2, 1::3], lambda a: a[:, :20]):
        found = backend.to_host(backend.read(Points(view(data), dtype)))
        assert_same_bits(found, np.ascontiguousarray(view(X), dtype))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_magnitudes_find_the_extremes_and_any_nan(backend, dtype):
    X = np.random.default_rng(1).uniform(1, 2, (3001, 3)).astype(dtype)
    X[5], X[77, 1], X[-1, -1] = 0, -np.finfo(dtype).smallest_subnormal, -9

    def found():
        return backend.magnitudes(Points(backend.to_device(X), natural_dtype(X.dtype)))

    assert found() == (np.finfo(dtype).smallest_subnormal, 9)
    X[1000, 0] = -np.inf
    assert found().largest == np.inf
    X[2000, 2] = -np.nan
    assert np.isnan(found().largest)
    X[:] = 0
    assert found() == (np.inf, 0)


@pytest.mark.parametrize("centred", [False, True])
def test_row_norms_make_unit_rows_at_any_scale(backend, cpu, centred):
    plain = np.random.default_rng(2).standard_normal((43, 19))
    X = plain * 10.0 ** np.linspace(-200, 100, 43)[:, None]
    X[7] = 0.1 * centred
    norms = backend.row_norms(backend.to_device(X), centred)
    assert_same_bits(backend.to_host(norms), cpu.row_norms(X, centred))
    want = plain - centred * plain.mean(axis=1, keepdims=True)
    want /= np.linalg.norm(want, axis=1, keepdims=True)
    want[7] = 0
    for dtype in FLOAT32, FLOAT64:
        found = backend.to_host(backend.read(Points(backend.to_device(X), dtype, norms)))
        np.testing.assert_allclose(found, want, atol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("stored", ["f2", "f4", "f8", "u1"])
@pytest.mark.parametrize("d", [1, 3, 8, 21])
def test_tiles_are_read_alike_from_every_layout(cpu, stored, d):
    X = np.random.default_rng(3).uniform(1, 200, (75, d)).astype(stored)
    layouts = (
        X,
        np.asfortranarray(X),
        np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
        X[::-1].copy()[::-1],
    )
    for norms in None, cpu.row_norms(X, False):
        want = (X if norms is None else X * norms[:, 1:]).astype(np.float32)
        for data in layouts:
            found = cpu.nearest_two(Points(data, FLOAT32, norms), want[:1]).best
            assert_same_bits(found, oracles.squared_distances(want, want[:1])[:, 0])


@pytest.mark.parametrize("rows", [slice(None, None, 7), slice(None, None, -1), slice(3, 40, 2)])
def test_a_slice_with_a_step_keeps_each_rows_own_norm(backend, rows):
    X = np.random.default_rng(4).standard_normal((50, 5)) * np.arange(1, 51)[:, None]
    data = backend.to_device(X)
    found = backend.read(Points(data, FLOAT64, backend.row_norms(data, False))[rows])
    want = X[rows] / np.linalg.norm(X[rows], axis=1, keepdims=True)
    np.testing.assert_allclose(backend.to_host(found), want, rtol=1e-14)
