"""Searching, merging and tabulating clusters."""

import math
from collections.abc import Callable

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.clusters import Clusters, Link, Members, Merges, Rule, Slack
from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import distances
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.records import Array, Metric, Norm, Points

NORMS = tuple(norm.name for norm in Norm)
INDEX = KernelFile("cluster_index", REAL=("double",), NORM=NORMS)
TABLE = KernelFile("cluster_table", REAL=("double",), NORM=NORMS)
FAN = 32  #: a warp's lanes
BAND = 2**24  # totals held at once: 128 MB


class ClusterTree:
    def __init__(self, gpu: Gpu, clusters: Clusters, members: Members, rule: Rule) -> None:
        m, d = clusters.centres.shape
        self._gpu, self._clusters, self._members, self._rule = gpu, clusters, members, rule
        self._variant = INDEX.variant(8, NORMS[rule.norm])
        self._sizes, count = [], m  # the numbers in each level of boxes
        while count > FAN:
            count = math.ceil(count / FAN)
            self._sizes.append(count * (2 * d + 1))
        self._tree = gpu.xp.empty(max(sum(self._sizes), 1)), m, d, rule.link
        self._slack = Slack.of(rule, len(members.weights), d)

    def nearest(self, queries: Array, partners: Array, values: Array) -> None:
        gpu, shared = self._gpu, (self._tree, self._clusters)
        for level, size in enumerate(self._sizes, 1):
            gpu.launch(self._variant, "enclose", gpu.blocks(size), *shared, level)
        blocks = math.ceil(len(queries) * FAN / THREADS)  # searches are too uneven to stride over
        walk = self._members, self._rule.p, *self._slack, len(self._sizes)
        found = queries, len(queries), partners, values
        gpu.launch(self._variant, "nearest", blocks, *shared, *walk, *found)

    def merge(self, kept: Array, gone: Array) -> None:
        records = self._clusters, self._members, self._clusters.centres.shape[1]
        blocks = self._gpu.blocks(len(kept))
        self._gpu.launch(self._variant, "merge", blocks, *records, kept, gone, len(kept))


def cluster_index(gpu: Gpu, clusters: Clusters, members: Members, rule: Rule) -> ClusterTree:
    return ClusterTree(gpu, clusters, members, rule)


def merge_chains(gpu: Gpu, clusters: Clusters, members: Members, rule: Rule, count: int) -> Merges:
    host_clusters = Clusters(*map(gpu.driver.to_host, clusters))
    host_members = Members(*map(gpu.driver.to_host, members))
    merges = cpu_backend().merge_chains(host_clusters, host_members, rule, count)
    changed = zip(
        (*clusters, members.following), (*host_clusters, host_members.following), strict=True
    )
    for field, host_field in changed:
        field[...] = gpu.driver.to_device(host_field)
    return merges


def cluster_table(
    gpu: Gpu, clusters: Clusters, members: Members, rule: Rule, report: Callable[[float], None]
) -> np.ndarray:
    xp, (m, d), variant = gpu.xp, clusters.centres.shape, TABLE.variant(8, NORMS[rule.norm])
    rows, ends = clusters.centres, xp.arange(1, m + 1)
    has_lists = rule.link >= Link.AVERAGE and len(members.weights) > m
    if has_lists:
        ends, listed = (
            xp.cumsum(clusters.counts.astype(np.int64)),
            xp.empty(len(members.weights), np.int64),
        )
        gpu.launch(variant, "list_members", gpu.blocks(m), clusters, members, ends, m, listed)
        rows = members.points[listed]
        lists = rows, xp.ascontiguousarray(rows.T), members.weights[listed], ends
    n, table = len(rows), np.empty(m * (m - 1) // 2)
    for first in range(0, m - 1, step := max(BAND // n, 1)):
        count = min(step, m - 1 - first)
        start, stop = (i * (2 * m - i - 1) // 2 for i in (first, first + count))
        if has_lists:
            totals, blocks = xp.empty((count, n)), count * math.ceil(n / THREADS)
            gpu.launch(
                variant, "member_totals", blocks, *lists, n, d, first, rule.link, rule.p, totals
            )
        else:
            totals = _lone_totals(gpu, clusters, slice(first, first + count), rule)
        out, band = xp.empty(stop - start), (n, m, first, count, rule.link)
        gpu.launch(
            variant, "pair_values", gpu.blocks(count * m), clusters, totals, ends, *band, out
        )
        table[start:stop] = gpu.driver.to_host(out)
        report(stop / len(table))
    return table


def _lone_totals(gpu: Gpu, clusters: Clusters, band: slice, rule: Rule) -> Array:
    """Where each cluster is one point, the tiled kernel gives what `member_totals` would."""
    points, metric = Points.of(clusters.centres), Metric(Norm(rule.norm), parameter=rule.p)
    norms = distances(gpu, points[band], points, metric)
    if rule.link != Link.AVERAGE:
        return norms
    found = gpu.xp.sqrt(norms) if rule.norm == Norm.SQUARED else norms
    return found * clusters.sizes[band, None] * clusters.sizes
