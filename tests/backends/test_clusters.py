"""The primitives of agglomerative clustering, on clusters with many members."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from gpuclust.backends import cpu_backend
from gpuclust.backends.families.linkage import Clusters, Link, Members, Rule, linkage_kernels
from gpuclust.backends.records import Norm
from gpuclust.hierarchy.box_chain import box_chain_merges
from gpuclust.hierarchy.order import spatial_order
from tests.data import assert_same_bits

RULES = [Rule(int(link), int(Norm.SQUARED), 0.0) for link in list(Link)[:4]]
RULES += [Rule(int(Link.COMPLETE), int(Norm.MANHATTAN), 0.0)]


def singletons(backend, points, weights):
    n, rows = len(points), np.arange(len(points), dtype=np.int32)
    clusters = points, weights, np.zeros(n), rows, rows, np.ones(n, np.int32)
    members = points, weights, np.full(n, -1, np.int32)
    clusters, members = ([backend.to_device(a.copy()) for a in x] for x in (clusters, members))
    return Clusters(*clusters), Members(*members)


def value(points, weights, a, b, rule):
    distances = cdist(points[a], points[b], "cityblock" if rule.norm else "sqeuclidean")
    if rule.link == Link.COMPLETE:
        return distances.max()
    if rule.link == Link.WARD:
        gap = np.subtract(*(np.average(points[x], axis=0, weights=weights[x]) for x in (a, b)))
        return gap @ gap * 2 / (1 / weights[a].sum() + 1 / weights[b].sum())
    terms = np.sqrt(distances) if rule.link == Link.AVERAGE else distances
    return np.average(terms, weights=np.outer(weights[a], weights[b]))


def searched_and_tabulated(backend, points, weights, rule, count):
    xp, (clusters, members) = backend.xp, singletons(cpu_backend(), points, weights)
    merges = box_chain_merges(clusters, members, RULES[0], len(points) - count)
    clusters = Clusters(*(backend.to_device(field[clusters.sizes > 0]) for field in clusters))
    members = Members(*map(backend.to_device, members))
    found = linkage_kernels(backend).nearest_clusters(clusters, members, rule, xp.arange(count))
    table = (
        linkage_kernels(backend)
        .cluster_table(clusters, members, rule)
        .rows(np.arange(count)[::-1].copy(), 2)
    )
    return merges, *map(backend.to_host, found), table


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_values_follow_the_definition_with_the_same_bits(backend, cpu, rule):
    rng = np.random.default_rng(0)
    points, weights = rng.random((330, 3)), rng.integers(1, 4, 330).astype(float)
    merges, partners, values, table = searched_and_tabulated(backend, points, weights, rule, 6)
    groups = {i: [i] for i in range(len(points))}
    for kept, gone in zip(merges.kept, merges.gone, strict=True):
        groups[kept] += groups.pop(gone)
    lists = list(groups.values())
    want = np.array([[value(points, weights, a, b, rule) for b in lists] for a in lists])
    assert_allclose(table, want[::-1, 2:], rtol=1e-12)
    np.fill_diagonal(want, np.inf)
    assert_same_bits(partners, want.argmin(axis=1))
    assert_allclose(values, want.min(axis=1), rtol=1e-12)
    _, _, cpu_values, cpu_table = searched_and_tabulated(cpu, points, weights, rule, 6)
    assert_same_bits(values, cpu_values)
    assert_same_bits(table, cpu_table)


def test_a_deep_tree_finds_the_nearest_after_merges(backend, cpu):
    points = np.random.default_rng(1).standard_normal((1100, 2))
    points = points[spatial_order(cpu, points)]
    xp, (clusters, members) = backend.xp, singletons(backend, points, np.ones(1100))
    linkage_kernels(backend).join_clusters(
        clusters, members, xp.arange(0, 600, 2), xp.arange(1, 600, 2)
    )
    partners, _ = linkage_kernels(backend).nearest_clusters(
        clusters, members, RULES[0], xp.arange(0, 1100, 14)
    )
    centres, sizes = backend.to_host(clusters.centres), backend.to_host(clusters.sizes)
    assert_allclose(centres[:600:2], (points[:600:2] + points[1:600:2]) / 2)
    for query in range(0, 1100, 14):
        want = ((centres - centres[query]) ** 2).sum(axis=1) * sizes / (sizes + sizes[query])
        want[sizes == 0] = want[query] = np.inf
        assert int(partners[query // 14]) == want.argmin()


def test_work_cut_into_short_launches_gives_the_same_bits(emulated, cpu, monkeypatch):
    monkeypatch.setattr(emulated, "terms_per_launch", 1)
    job = np.random.default_rng(2).random((800, 2)), np.ones(800), RULES[2], 5
    before = emulated.driver.counts.copy()
    got, want = (searched_and_tabulated(backend, *job)[1:] for backend in (emulated, cpu))
    for ours, theirs in zip(got, want, strict=True):
        assert_same_bits(ours, theirs)
    launches = emulated.driver.counts - before
    assert launches["nearest_clusters"] == 5
    assert launches["member_totals"] > 1
