"""Searches against a stable sort of the whole table of distances."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import Points
from gpuclust.graphs.distances import EUCLIDEAN, SQUARED, parse_metric
from tests import oracles
from tests.data import HARD_KINDS, assert_same_bits, hard


def index_of(backend, X, metric=EUCLIDEAN, like=None):
    return backend.search_index(Points.of(backend.to_device(X)), metric, like)


def assert_least(backend, found, table, k):
    want = np.argsort(table, axis=1, kind="stable")[:, :k]
    assert_array_equal(backend.to_host(found.indices), want)
    assert_same_bits(backend.to_host(found.distances), np.take_along_axis(table, want, axis=1))


def without_self(table):
    np.fill_diagonal(table, np.inf)
    return table


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("d", "k", "dtype"), [(2, 10, "f4"), (5, 1, "f8"), (3, 40, "f4")])
def test_the_tree_finds_the_defining_neighbours(backend, kind, d, k, dtype):
    X, queries = np.split(hard(kind, 620, d, np.dtype(dtype)), [550])
    index = index_of(backend, X)
    table = without_self(np.sqrt(oracles.squared_distances(X, X)))
    assert_least(backend, index.neighbors(None, k), table, k)
    found = index.neighbors(Points.of(backend.to_device(queries)), k)
    assert_least(backend, found, np.sqrt(oracles.squared_distances(queries, X)), k)


@pytest.mark.parametrize("n", [2, 16, 17, 33, 65])
def test_a_partly_filled_tile_adds_no_rows(backend, n):
    X = hard("ties", n, 1)
    table = without_self(oracles.squared_distances(X, X))
    assert_least(backend, index_of(backend, X, SQUARED).neighbors(None, n - 1), table, n - 1)


@pytest.mark.parametrize("name", ["manhattan", "chebyshev", "minkowski", "cosine"])
def test_every_norm_agrees_with_its_table(backend, name):
    X, metric = hard("near_ties", 200, 3), parse_metric(name, 2.5)
    table = without_self(cpu_backend().distances(Points.of(X), Points.of(X), metric))
    assert_least(backend, index_of(backend, X, metric).neighbors(None, 4), table, 4)


def check_nearest_other(backend, X, uses, like=None):
    rng, n = np.random.default_rng(len(uses)), len(X)
    table, ranks = without_self(oracles.squared_distances(X, X)), np.tile(np.arange(n), (n, 1))
    rows = rng.permutation(n)[: n * 2 // 3]
    rules = {
        "labels": (X[:, 0] > np.median(X[:, 0])).astype(np.int32) * rng.integers(1, 3, n, "i4"),
        "sizes": rng.choice([0.0, 1, 1, 2, 3, 1000], n),
        "tags": rng.permutation(10 * n)[:n].astype(np.int32),
    }
    if "labels" in uses:
        table[rules["labels"][:, None] == rules["labels"]] = np.inf
    if "sizes" in uses:
        a, b = rules["sizes"][:, None], rules["sizes"]
        with np.errstate(invalid="ignore"):
            table = np.where(a * b > 0, table * (2 * a * b / (a + b)), np.inf)
    if "tags" in uses:
        ranks = rules["tags"][:, None] ^ rules["tags"]
    table, ranks = table[rows], ranks[rows]
    rules["limits"] = np.minimum(table.min(axis=1), 1e30) * rng.choice([0.5, 1, 2], len(rows))
    if "limits" in uses:
        table[table > rules["limits"][:, None]] = np.inf
    least = table.min(axis=1)
    want = np.where(least < np.inf, np.lexsort((ranks, table))[:, 0], -1)
    found = index_of(backend, X, SQUARED, like).nearest_other(
        backend.to_device(rows), **{name: backend.to_device(rules[name]) for name in uses}
    )
    assert_array_equal(backend.to_host(found.indices), want)
    assert_same_bits(backend.to_host(found.distances), least)


RULES = [("labels",), ("sizes", "tags"), ("limits",), ("labels", "sizes", "tags", "limits")]


@pytest.mark.parametrize("kind", ["blobs", "ties"])
@pytest.mark.parametrize("uses", RULES, ids="-".join)
def test_nearest_other_follows_its_rules(backend, kind, uses):
    check_nearest_other(backend, hard(kind, 400, 3, np.float64), uses)


def test_a_borrowed_tiling_is_refitted(backend):
    old = index_of(backend, hard("blobs", 300, 2, np.float64, seed=1), SQUARED)
    old.nearest_other()
    check_nearest_other(backend, hard("blobs", 300, 2, np.float64), ("sizes",), like=old)
