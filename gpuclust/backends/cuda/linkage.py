"""The card's `LinkageKernels`."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import distances
from gpuclust.backends.cuda.elementary import elementary
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.cuda.tree import LEAF, Tree, query_terms
from gpuclust.backends.families.linkage import ARCS, Clusters, Link, Members, Rule, Slack
from gpuclust.backends.records import Metric, Norm, Points
from gpuclust.host.types import Float64s, Floats, Indices

__all__ = ["cluster_table", "first_upset", "fold_rows", "join_clusters", "nearest_clusters"]

NORMS = tuple(norm.name for norm in Norm)
SEARCH = KernelFile("cluster_search", REAL=("double",), NORM=NORMS)
TABLE = KernelFile("cluster_table", REAL=("double",), NORM=NORMS)
COLUMNS = KernelFile("columns")
BAND = 2**24  # totals held at once: 128 MB
ROOT_TERMS = 8  # what a square root costs


def nearest_clusters(
    gpu: Gpu, clusters: Clusters, members: Members, rule: Rule, queries: Indices
) -> tuple[Indices, Float64s]:
    xp, n, (m, d) = gpu.xp, len(members.weights), clusters.centres.shape
    tree = Tree.fit(gpu, Points.of(clusters.centres), xp.arange(m, dtype=np.int32))
    weights = clusters.sizes if rule.link == Link.WARD else clusters.spreads
    least_weights = tree.summary(gpu, None, clusters.sizes, weights).least_weights
    partners, values = xp.empty(len(queries), np.int64), xp.empty(len(queries))
    terms = query_terms(m, d, rule.norm) * ((n / m) ** 2 if rule.link >= Link.AVERAGE else 1)
    variant, slack = SEARCH.variant(8, NORMS[rule.norm]), Slack.of(rule, n, d)
    for span in gpu.spans(len(queries), terms, 8):
        count, out = span.stop - span.start, (partners[span], values[span])
        blocks = math.ceil(count * LEAF / THREADS)  # searches are too uneven to stride over
        search = tree, clusters, members, (queries[span], weights, least_weights, count, rule.link)
        gpu.launch(variant, "nearest_clusters", blocks, *search, rule.p, *slack, out)
    return partners, values


def join_clusters(
    gpu: Gpu, clusters: Clusters, members: Members, kept: Indices, gone: Indices
) -> None:
    records, variant = (clusters, members, clusters.centres.shape[1]), SEARCH.variant(8, NORMS[0])
    gpu.launch(variant, "join_clusters", gpu.blocks(len(kept)), *records, kept, gone, len(kept))


class DeviceTable:
    def __init__(self, gpu: Gpu, clusters: Clusters, members: Members, rule: Rule) -> None:
        xp, m, (n, d) = gpu.xp, len(clusters.sizes), members.points.shape
        self._gpu, self._clusters, self._rule = gpu, clusters, rule
        self._variant, self._ends = TABLE.variant(8, NORMS[rule.norm]), xp.arange(1, m + 1)
        self._listed = None
        if rule.link >= Link.AVERAGE and n > m:
            self._ends, order = xp.cumsum(clusters.counts.astype(np.int64)), xp.empty(n, np.int64)
            lists = clusters, members, self._ends, m, order
            gpu.launch(self._variant, "list_members", gpu.blocks(m), *lists)
            rows, weights = members.points[order], members.weights[order]
            self._listed = rows, xp.ascontiguousarray(rows.T), weights, self._ends, n, d
        self._starts = np.concatenate([[0], gpu.driver.to_host(self._ends)])

    def rows(self, listed: Indices, first_column: int = 0) -> Float64s:
        gpu, m = self._gpu, len(self._clusters.sizes)
        out, step = gpu.xp.empty((len(listed), m - first_column)), max(BAND // self._starts[-1], 1)
        on_device, counts = gpu.driver.to_device(listed), np.diff(self._starts)[listed]
        for at in range(0, len(listed), step):
            chosen, band = on_device[at : at + step], out[at : at + step]
            if self._listed:
                totals = self._member_totals(chosen, counts[at : at + step].sum(), first_column)
            else:
                totals = self._lone_totals(chosen, first_column)
            given = self._clusters, totals, self._ends, m
            wanted = chosen, len(chosen), first_column, self._rule.link, band
            gpu.launch(self._variant, "pair_values", gpu.blocks(band.size), *given, *wanted)
        return gpu.driver.to_host(out)

    def _member_totals(self, chosen: Indices, n_members: int, first_column: int) -> Floats:
        """Return each chosen cluster's sum or maximum against each member of the columns."""
        gpu, rule, d = self._gpu, self._rule, self._clusters.centres.shape[1]
        skipped = int(self._starts[first_column])
        totals = gpu.xp.empty((len(chosen), int(self._starts[-1]) - skipped))
        terms = n_members * (30 * d if rule.norm == Norm.MINKOWSKI else d + ROOT_TERMS)
        for span in gpu.spans(totals.shape[1], terms, 8, THREADS):
            blocks = len(chosen) * math.ceil((span.stop - span.start) / THREADS)
            columns = skipped, skipped + span.start, skipped + span.stop
            arguments = self._listed, chosen, *columns, rule.link, rule.p, totals
            gpu.launch(self._variant, "member_totals", blocks, *arguments)
        return totals

    def _lone_totals(self, chosen: Indices, first_column: int) -> Floats:
        """Where each cluster is one point, the tiled kernel gives what `member_totals` would."""
        rule, sizes, points = self._rule, self._clusters.sizes, Points.of(self._clusters.centres)
        metric = Metric(Norm(rule.norm), parameter=rule.p)
        norms = distances(self._gpu, points[chosen], points[first_column:], metric)
        if rule.link != Link.AVERAGE:
            return norms
        if rule.p == ARCS:
            found = elementary(self._gpu, "arc", norms)
        else:
            found = self._gpu.xp.sqrt(norms) if rule.norm == Norm.SQUARED else norms
        return found * sizes[chosen][:, None] * sizes[first_column:]


cluster_table = DeviceTable


def fold_rows(gpu: Gpu, table: Floats, sums: Float64s, largest: Float64s) -> None:
    arguments = table, *table.shape, sums, largest
    gpu.launch(COLUMNS.variant(table.itemsize), "fold_rows", gpu.blocks(len(sums)), *arguments)


def first_upset(gpu: Gpu, table: Floats, sums: Float64s, totals: Float64s, plan: Float64s) -> int:
    spoilt = gpu.xp.zeros(1, np.int64)
    arguments = table, *table.shape, sums, totals, plan, spoilt
    gpu.launch(COLUMNS.variant(table.itemsize), "first_upset", gpu.blocks(len(sums)), *arguments)
    return len(table) - int(spoilt[0])
