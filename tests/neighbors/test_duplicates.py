import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust.backends.records import Points
from gpuclust.neighbors import duplicates
from tests.data import hard


def assert_finds_first_equal_rows(backend, X):
    want = (X[:, None] == X).all(axis=2).argmax(axis=1)
    points = Points.of(backend.to_device(X))
    assert_array_equal(backend.to_host(duplicates.first_equal_rows(backend, points)), want)
    found = duplicates.distinct_rows(backend, points)
    assert_array_equal(
        [backend.to_host(found.rows), backend.to_host(found.weights)],
        np.unique(want, return_counts=True),
    )


@pytest.mark.parametrize("kind", ["blobs", "ties", "near_ties"])
@pytest.mark.parametrize("n", [1, 200])
def test_each_row_finds_the_first_that_equals_it(backend, kind, n):
    X = hard(kind, 200, 3)[:n]
    if kind == "ties":
        X[5::20], X[6::20] = 0.0, -0.0
    assert_finds_first_equal_rows(backend, X)


def test_colliding_hashes_change_nothing(cpu, monkeypatch):
    monkeypatch.setattr(duplicates, "_hash", lambda _, points: np.zeros(len(points), np.int64))
    assert_finds_first_equal_rows(cpu, hard("ties", 200, 2))
