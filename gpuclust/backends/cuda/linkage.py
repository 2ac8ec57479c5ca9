"""Searching, merging and tabulating clusters."""

import math

import numpy as np

from gpuclust.backends.clusters import Clusters, Link, Members, Rule, Slack
from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import distances
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.records import Array, Metric, Norm, Points

NORMS = tuple(norm.name for norm in Norm)
SEARCH = KernelFile("cluster_search", REAL=("double",), NORM=NORMS)
TABLE = KernelFile("cluster_table", REAL=("double",), NORM=NORMS)
FAN = 32  #: a warp's lanes
BAND = 2**24  # totals held at once: 128 MB


def nearest_clusters(
    gpu: Gpu, clusters: Clusters, members: Members, rule: Rule, queries: Array
) -> tuple[Array, Array]:
    (m, d), variant = clusters.centres.shape, SEARCH.variant(8, NORMS[rule.norm])
    sizes, count = [], m  # how many numbers each level of boxes holds
    while count > FAN:
        count = math.ceil(count / FAN)
        sizes.append(count * (2 * d + 1))
    tree = gpu.xp.empty(max(sum(sizes), 1)), m, d, rule.link
    for level, size in enumerate(sizes, 1):
        gpu.launch(variant, "enclose", gpu.blocks(size), tree, clusters, level)
    found = gpu.xp.empty(len(queries), np.int64), gpu.xp.empty(len(queries))
    blocks = math.ceil(len(queries) * FAN / THREADS)  # searches are too uneven to stride over
    walk = tree, clusters, members, rule.p, *Slack.of(rule, len(members.weights), d), len(sizes)
    gpu.launch(variant, "nearest_clusters", blocks, *walk, queries, len(queries), *found)
    return found


def join_clusters(gpu: Gpu, clusters: Clusters, members: Members, kept: Array, gone: Array) -> None:
    records, variant = (clusters, members, clusters.centres.shape[1]), SEARCH.variant(8, NORMS[0])
    gpu.launch(variant, "join_clusters", gpu.blocks(len(kept)), *records, kept, gone, len(kept))


class DeviceTable:
    def __init__(self, gpu: Gpu, clusters: Clusters, members: Members, rule: Rule) -> None:
        xp, m, n = gpu.xp, len(clusters.sizes), len(members.weights)
        self._gpu, self._clusters, self._rule = gpu, clusters, rule
        self._variant, self._ends = TABLE.variant(8, NORMS[rule.norm]), xp.arange(1, m + 1)
        self._members: tuple[Array, ...] = ()
        if rule.link >= Link.AVERAGE and n > m:
            self._ends, listed = xp.cumsum(clusters.counts.astype(np.int64)), xp.empty(n, np.int64)
            gpu.launch(
                self._variant,
                "list_members",
                gpu.blocks(m),
                clusters,
                members,
                self._ends,
                m,
                listed,
            )
            rows = members.points[listed]
            self._members = rows, xp.ascontiguousarray(rows.T), members.weights[listed]
        self._starts = np.concatenate([[0], gpu.driver.to_host(self._ends)])

    def rows(self, listed: np.ndarray, first_column: int = 0) -> np.ndarray:
        gpu, m = self._gpu, len(self._clusters.sizes)
        out, step = gpu.xp.empty((len(listed), m - first_column)), max(BAND // self._starts[-1], 1)
        on_device, totals_of = (
            gpu.driver.to_device(listed),
            self._member_totals if self._members else self._lone_totals,
        )
        for at in range(0, len(listed), step):
            chosen, band = on_device[at : at + step], out[at : at + step]
            given = self._clusters, totals_of(chosen, first_column), self._ends, m
            wanted = chosen, len(chosen), first_column, self._rule.link, band
            gpu.launch(self._variant, "pair_values", gpu.blocks(band.size), *given, *wanted)
        return gpu.driver.to_host(out)

    def _member_totals(self, chosen: Array, first_column: int) -> Array:
        (n, d), skipped = self._members[0].shape, int(self._starts[first_column])
        totals = self._gpu.xp.empty((len(chosen), n - skipped))
        blocks = len(chosen) * math.ceil((n - skipped) / THREADS)
        given = *self._members, self._ends, n, d, chosen, skipped, self._rule.link, self._rule.p
        self._gpu.launch(self._variant, "member_totals", blocks, *given, totals)
        return totals

    def _lone_totals(self, chosen: Array, first_column: int) -> Array:
        """Where each cluster is one point, the tiled kernel gives what `member_totals` would."""
        rule, sizes, points = self._rule, self._clusters.sizes, Points.of(self._clusters.centres)
        metric = Metric(Norm(rule.norm), parameter=rule.p)
        norms = distances(self._gpu, points[chosen], points[first_column:], metric)
        if rule.link != Link.AVERAGE:
            return norms
        found = self._gpu.xp.sqrt(norms) if rule.norm == Norm.SQUARED else norms
        return found * sizes[chosen][:, None] * sizes[first_column:]


def cluster_table(gpu: Gpu, clusters: Clusters, members: Members, rule: Rule) -> DeviceTable:
    return DeviceTable(gpu, clusters, members, rule)
