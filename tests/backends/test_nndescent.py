"""The kernels of the approximate search, against tables of all coded distances."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust.backends import cpu_backend
from gpuclust.backends.cpu import simd
from gpuclust.backends.families.nndescent import (
    EMPTY,
    NEW,
    REVERSE,
    ROW,
    Groups,
    descent_kernels,
)
from gpuclust.backends.quantised import BYTES, SQUARE, STEP, Quantiser
from gpuclust.backends.records import Points
from gpuclust.neighbors.distances import EUCLIDEAN
from gpuclust.selfcheck import hard_rows
from tests.data import assert_same_bits

N = 90


def encoded(backend, X):
    points = Points.of(backend.to_device(X))
    return descent_kernels(backend).encode(points, Quantiser.around(X[:20], BYTES))


def distance_bits(X):
    codes, terms = encoded(cpu_backend(), X)
    products, steps = codes.astype(int) @ codes.astype(int).T, terms[:, STEP]
    squares = np.diag(products).astype(np.float32) * steps * steps
    scaled = products.astype(np.float32).astype(float) * (steps[:, None] * steps * -2)  # exact
    table = (scaled + (squares[:, None] + squares)).astype(np.float32)
    return np.maximum(table, 0).view(np.int32).astype(np.int64)


def rows_with_copies(d, dtype=np.float32):
    X = hard_rows(N, d, dtype)
    X[5:9], X[40] = X[70], X[40] * 50
    return X


def groups_on(backend, members, starts, sizes, n_new):
    parts = (np.array(part, np.int64) for part in (starts, sizes, n_new))
    return Groups(backend.to_device(np.array(members, np.int32)), *map(backend.to_device, parts))


def lists_on(backend, keys):
    lists = descent_kernels(backend).empty_lists(*keys.shape)
    lists[:] = backend.to_device(keys)
    return lists


@pytest.mark.parametrize(("d", "dtype"), [(1, np.float32), (70, np.float64), (1500, np.float32)])
def test_codes_steps_and_squares_are_the_same_everywhere(backend, d, dtype):
    X = rows_with_copies(d, dtype)[30:50]
    (codes, terms), want = map(backend.to_host, encoded(backend, X)), encoded(cpu_backend(), X)
    assert_array_equal(codes[:, :d], want.codes[:, :d])
    assert_same_bits(terms[:, [STEP, SQUARE]], want.terms[:, [STEP, SQUARE]])


def test_a_member_goes_to_the_first_nearest_pivot_of_its_cell(backend):
    X, rng = rows_with_copies(70), np.random.default_rng(0)
    members, pivots = rng.permutation(N), rng.integers(N, size=(3, 16), dtype=np.int32)
    starts, sizes, want = [0, 20, 53], [1, 33, 32], np.zeros(N, np.int32)
    for start, size, own in zip(starts, sizes, pivots, strict=True):
        table = distance_bits(X)[members[start : start + size]][:, own]
        want[start : start + size] = (table >> 4).argmin(axis=1)
    cells = groups_on(backend, members, starts, sizes, sizes)
    found = descent_kernels(backend).nearest_pivots(
        encoded(backend, X), cells, backend.to_device(pivots)
    )
    assert_array_equal(backend.to_host(found), want)


@pytest.mark.parametrize(("d", "length"), [(3, 8), (70, 24)])
def test_a_join_leaves_each_list_the_least_keys_that_it_was_offered(backend, d, length):
    X, rng = rows_with_copies(d), np.random.default_rng(0)
    keys, sizes, n_new = distance_bits(X) << 32 | np.arange(N) << 1, [1, 17, 50, 33], [1, 17, 19, 0]
    groups = [rng.permutation(N)[:size] for size in sizes]
    held = np.where((rng.random((N, N)) < 0.2) & ~np.eye(N, dtype=bool), keys, EMPTY)
    lists = lists_on(backend, np.sort(held)[:, :length])
    met = np.zeros((N, N), bool)
    for members, count in zip(groups, n_new, strict=True):
        met[np.ix_(members[:count], members)] = True
    met = (met | met.T) & ~np.eye(N, dtype=bool)
    want = np.sort(np.minimum(held, np.where(met, keys | NEW, EMPTY)))[:, :length]
    given = groups_on(backend, np.concatenate(groups), np.cumsum(sizes) - sizes, sizes, n_new)
    descent_kernels(backend).join(encoded(backend, X), given, lists, are_disjoint=False)
    assert_array_equal(backend.to_host(lists), want)


def full_lists(X, length):
    keys = distance_bits(X) << 32 | np.arange(N) << 1
    keys |= np.random.default_rng(0).integers(2, size=(N, N))
    return np.sort(np.where(np.eye(N, dtype=bool), EMPTY, keys))[:, :length].copy()


@pytest.mark.parametrize("length", [8, 40])
def test_a_neighbourhood_is_a_list_and_the_best_of_the_rows_that_list_it(backend, length):
    X = np.random.default_rng(0).standard_normal((N, 70), np.float32)
    X[3] = 0  # a hub
    keys, order = full_lists(X, length), np.arange(N, dtype=np.int32)[::-1].copy()
    lists, listed = lists_on(backend, keys), keys >> 1 & ROW
    found = descent_kernels(backend).neighborhoods(lists, backend.to_device(order))
    members, starts, sizes, n_new = map(backend.to_host, found)
    assert sizes.max() == length + REVERSE
    for row, start, size, count in zip(order, starts, sizes, n_new, strict=True):
        listing = [(i, j) for i, j in np.argwhere(listed == row) if i not in listed[row]]
        reverse = sorted((1 - (keys[i, j] & NEW), j, i) for i, j in listing)[:REVERSE]
        want = [(1 - (key & NEW), key >> 1 & ROW) for key in keys[row]]
        want += [(is_old, i) for is_old, _, i in reverse]
        got = [(place >= count, member) for place, member in enumerate(members[start:][:size])]
        assert sorted(got) == sorted(want)
    assert_array_equal(backend.to_host(lists), keys & ~NEW)


@pytest.mark.parametrize(("dtype", "length", "k"), [(np.float32, 8, 8), (np.float64, 40, 7)])
def test_lists_are_ranked_by_the_defining_distance_and_then_by_row(backend, dtype, length, k):
    X, rows = rows_with_copies(19, dtype), np.array([70, 3, 3, 40, 6, 89, 0], np.int32)
    keys, points = full_lists(X, length), Points.of(backend.to_device(X))
    found = descent_kernels(backend).ranked(
        points, EUCLIDEAN, lists_on(backend, keys), backend.to_device(rows), k
    )
    table = cpu_backend().distances(Points.of(X[rows]), Points.of(X), EUCLIDEAN)
    listed = np.sort(keys[rows] >> 1 & ROW)
    distances = np.take_along_axis(table, listed, axis=1)
    best = np.argsort(distances, kind="stable")[:, :k]
    assert_array_equal(backend.to_host(found.indices), np.take_along_axis(listed, best, axis=1))
    assert_same_bits(backend.to_host(found.distances), np.take_along_axis(distances, best, axis=1))


@pytest.mark.large
@pytest.mark.skipif("+avx2" not in simd.FEATURES, reason="needs a host that can play another")
def test_a_host_without_byte_products_gives_the_same_lists():
    env = {**os.environ, "NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "cpu"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
