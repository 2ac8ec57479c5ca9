"""Searches against a stable sort of the whole table of distances."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust.backends import cpu_backend
from gpuclust.backends.cpu import search, simd
from gpuclust.backends.cuda import screened_search
from gpuclust.backends.cuda import search as cuda_search
from gpuclust.backends.neighbors import Query
from gpuclust.backends.records import Points
from gpuclust.neighbors.distances import EUCLIDEAN, SQUARED, parse_metric
from tests import oracles
from tests.data import HARD_KINDS, assert_same_bits, hard


def index_of(backend, X, metric=EUCLIDEAN):
    return backend.search_index(Points.of(backend.to_device(X)), metric)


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


@pytest.mark.parametrize("k", [32, 64, 65, 191])
def test_the_cpus_tree_merges_long_lists(cpu, k):
    X = hard("ties", 700, 2)
    index, out = (
        index_of(cpu, X),
        search.Neighbors(np.empty((700, k), "f4"), np.empty((700, k), "i4")),
    )
    search.Walk(index, index._tree, Query(k), out).run(1)
    assert_least(cpu, out, without_self(np.sqrt(oracles.squared_distances(X, X))), k)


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


def check_nearest_other(backend, X, uses):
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
    if "cores" in uses:
        rules["cores"] = np.sort(table, axis=1)[:, 6].clip(max=1e30) * rng.choice([0, 1, 1, 3], n)
        table = np.maximum(table, rules["cores"])
    if "tags" in uses:
        ranks = rules["tags"][:, None] ^ rules["tags"]
    table, ranks = table[rows], ranks[rows]
    rules["limits"] = np.minimum(table.min(axis=1), 1e30) * rng.choice([0.5, 1, 2], len(rows))
    if "limits" in uses:
        table[table > rules["limits"][:, None]] = np.inf
    least = table.min(axis=1)
    want = np.where(least < np.inf, np.lexsort((ranks, table))[:, 0], -1)
    found = index_of(backend, X, SQUARED).nearest_other(
        backend.to_device(rows), **{name: backend.to_device(rules[name]) for name in uses}
    )
    assert_array_equal(backend.to_host(found.indices), want)
    assert_same_bits(backend.to_host(found.distances), least)


RULES = [("labels",), ("sizes", "tags"), ("limits",), ("labels", "sizes", "tags", "limits")]
RULES += [("labels", "cores", "limits")]


@pytest.mark.parametrize("kind", ["blobs", "ties"])
@pytest.mark.parametrize("uses", RULES, ids="-".join)
def test_nearest_other_follows_its_rules(backend, kind, uses):
    check_nearest_other(backend, hard(kind, 400, 3, np.float64), uses)


@pytest.mark.parametrize("kind", ["blobs", "ties"])
def test_a_tree_of_many_levels_finds_the_defining_neighbours(backend, kind):
    X, queries = np.split(hard(kind, 9070, 2), [9000])
    found = index_of(backend, X, SQUARED).neighbors(Points.of(backend.to_device(queries)), 3)
    assert_least(backend, found, oracles.squared_distances(queries, X), 3)


def test_a_long_walk_is_cut_into_launches(emulated, monkeypatch):
    monkeypatch.setattr(emulated, "terms_per_launch", 1)
    walks = emulated.driver.counts["walk"]
    check_nearest_other(emulated, hard("blobs", 150, 3, np.float64), ("labels", "limits"))
    assert emulated.driver.counts["walk"] == walks + 4


@pytest.fixture
def screened(monkeypatch):
    """Make each back end use its screen, which small inputs do not repay."""

    def route(index, query, out, may_screen):
        return search.ScreenedSearch(index, index._screen, query, out, patience=1e12), 1

    monkeypatch.setattr(search.CpuIndex, "_route", route)
    monkeypatch.setattr(cuda_search, "tree_is_cheaper", lambda n, d, k: False)


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("d", "k", "dtype"), [(20, 5, "f4"), (37, 34, "f8")])
def test_the_screen_discards_no_neighbour(backend, screened, kind, d, k, dtype):
    X, queries = np.split(hard(kind, 330, d, np.dtype(dtype)), [300])
    index = index_of(backend, X)
    if k < 10:
        table = without_self(np.sqrt(oracles.squared_distances(X, X)))
        assert_least(backend, index.neighbors(None, k), table, k)
    queries[0] *= 1e4
    found = index.neighbors(Points.of(backend.to_device(queries)), k)
    assert_least(backend, found, np.sqrt(oracles.squared_distances(queries, X)), k)


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_the_screen_holds_at_any_scale(backend, screened, scale):
    X = hard("outliers", 260, 16, np.float64) * scale
    table = without_self(cpu_backend().distances(Points.of(X), Points.of(X), EUCLIDEAN))
    assert_least(backend, index_of(backend, X).neighbors(None, 2), table, 2)


@pytest.mark.parametrize("kind", ["blobs", "ties"])
@pytest.mark.parametrize("uses", RULES, ids="-".join)
def test_the_screen_follows_the_rules(backend, screened, kind, uses):
    check_nearest_other(backend, hard(kind, 280, 14, np.float64), uses)


def test_rows_that_the_screen_cannot_tell_apart_go_to_the_tree(emulated, screened):
    X = hard("blobs", 900, 14, np.float64)
    X[::2] += 1e7
    walks = emulated.driver.counts["walk"]
    check_nearest_other(emulated, hard("blobs", 400, 14, np.float64), ("limits",))
    assert emulated.driver.counts["walk"] == walks
    check_nearest_other(emulated, X, ("limits",))
    assert emulated.driver.counts["walk"] == walks + 1


@pytest.mark.parametrize("d", [64, 100, 190, 256, 300])
def test_the_screen_takes_rows_of_any_length(backend, screened, d):
    X = hard("blobs", 75, d)
    table = without_self(np.sqrt(oracles.squared_distances(X, X)))
    assert_least(backend, index_of(backend, X).neighbors(None, 3), table, 3)


@pytest.mark.parametrize("n_asking", [300, 800])
def test_a_search_in_many_launches_misses_no_pair(gpu, screened, monkeypatch, n_asking):
    monkeypatch.setattr(screened_search, "CANDIDATE_BYTES", 1)
    X = hard("blobs", 801, 14)
    rows = np.random.default_rng(0).permutation(801)[:n_asking]
    found = index_of(gpu, X, SQUARED).search(Query(2, rows=gpu.to_device(rows)))
    assert_least(gpu, found, without_self(oracles.squared_distances(X, X))[rows], 2)


def test_a_few_queries_that_overflow_get_longer_lists(emulated, screened, monkeypatch):
    monkeypatch.setattr(screened_search, "GATHER_COST", 1)
    monkeypatch.setattr(screened_search, "CANDIDATE_BYTES", 2**20)
    X = hard("blobs", 900, 14)
    X[[3, 500]] *= 1e4  # their own rounding is larger than the data
    walks = emulated.driver.counts["walk"]
    table = without_self(oracles.squared_distances(X, X))
    assert_least(emulated, index_of(emulated, X, SQUARED).neighbors(None, 1), table, 1)
    assert emulated.driver.counts["walk"] == walks


def test_rows_at_the_centre_of_a_sphere_leave_the_others_to_the_screen(monkeypatch):
    X = np.random.default_rng(0).standard_normal((6000, 100), np.float32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[:3] *= 1e-4  # every row is about equally far from these
    walked, run = [], search.Walk.run
    monkeypatch.setattr(search.Walk, "run", lambda w, cost: walked.append(w) or run(w, cost))
    found = index_of(cpu_backend(), X, SQUARED).neighbors(None, 5)
    assert [len(walk._out.indices) for walk in walked] == [3]
    table = without_self(cpu_backend().distances(Points.of(X[:9]), Points.of(X), SQUARED))
    assert_least(cpu_backend(), search.Neighbors(*(part[:9] for part in found)), table, 5)


def test_the_cpu_takes_the_route_that_prunes():
    rng = np.random.default_rng(0)
    noise = rng.random((8000, 64), np.float32)
    apart = noise + 1e4 * noise[np.arange(8000) % 4]  # far beyond what short integers resolve
    for X, wanted in (noise, search.ScreenedSearch), (apart, search.Walk):
        out = search.Neighbors(np.empty((8000, 5), np.float32), np.empty((8000, 5), np.int32))
        assert type(index_of(cpu_backend(), X)._route(search.Query(5), out, True)[0]) is wanted


@pytest.mark.large
@pytest.mark.skipif("+avx2" not in simd.FEATURES, reason="needs a host that can play the others")
@pytest.mark.parametrize("features", ["+avx2,+fma", "+sse4.2"])
def test_narrower_hosts_search_alike(features):
    env = {**os.environ, "NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "cpu and not prunes"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
