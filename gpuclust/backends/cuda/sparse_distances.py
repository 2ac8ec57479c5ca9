"""Distances and searches among sparse rows, by the arithmetic of `backends.sparse_distances`."""

import itertools
from collections.abc import Iterator

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.edges import transposed
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.cuda.read import read
from gpuclust.backends.neighbors import Neighbors, Query
from gpuclust.backends.records import FLOAT64, Graph, Metric, Norm, Points
from gpuclust.backends.sparse_distances import SizedRows, SparseIndex, SparseMeasure, Tally
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host import progress
from gpuclust.host.types import Float64s, Floats, FloatType, Indices

VARIANT = KernelFile("sparse_distances", REAL=("double",)).variant(8)
OVERLAP_BYTES = 2**29  # for the vectors of all blocks, unless that leaves processors idle
NO_TALLY = (None,) * len(Tally._fields)
ENTRY_TERMS = 200  # what a scattered access costs, in float32 terms


def _converted(gpu: Gpu, values: Floats, dtype: FloatType) -> np.ndarray:
    """Change the precision, without flushing subnormals as CuPy would."""
    if values.dtype == dtype or not values.size:
        return values.astype(dtype, copy=False)
    return read(gpu, Points(values.reshape(-1, 1), dtype)).reshape(values.shape)


def _measure(metric: Metric, points: SparsePoints) -> tuple[int, ...]:
    """Return the `SparseMeasure` as a struct, whose real numbers travel as their bits."""
    fields = SparseMeasure.of(metric, points)
    return tuple(int(np.float64(v).view(np.int64) if isinstance(v, float) else v) for v in fields)


def _sized(gpu: Gpu, points: SparsePoints, metric: Metric) -> SizedRows:
    n, values = len(points), _converted(gpu, points.values, FLOAT64)
    rows = SizedRows(points.indptr, points.indices, values, gpu.xp.ones(n, np.float64))
    if not metric.unit:
        how = _measure(metric, points)
        gpu.launch(VARIANT, "sparse_sizes", gpu.blocks(n), rows, n, how, rows.sizes)
    return rows


def _postings(gpu: Gpu, rows: SizedRows, n_features: int) -> Graph:
    return transposed(gpu, Graph(rows.indptr, rows.indices, rows.values, n_features))


def _overlaps(gpu: Gpu, n_queries: int, n_rows: int) -> Float64s:
    """Return a vector of zeros for each block."""
    fitting = max(OVERLAP_BYTES // (8 * n_rows + 8), gpu.driver.card.processors)
    return gpu.xp.zeros((gpu.blocks(min(n_queries, fitting), 1), n_rows), np.float64)


def _spans(
    gpu: Gpu, rows: SizedRows, listed: Indices, others: SparsePoints, metric: Metric
) -> Iterator[tuple[int, int]]:
    """Cut the `listed` rows into launches. At worst, each passes all entries of every pair."""
    entries = (rows.indptr[listed + 1] - rows.indptr[listed] + 1) * len(others) + others.n_entries
    share = gpu.terms_per_launch / ENTRY_TERMS / (4 if metric.norm == Norm.MINKOWSKI else 1)
    launches = gpu.xp.cumsum(entries // len(others)) // max(int(share / len(others)), 1)
    cuts = (gpu.xp.flatnonzero(gpu.xp.diff(launches)) + 1).tolist()
    spans = list(itertools.pairwise([0, *cuts, len(listed)]))
    return progress.steps(spans, "distances", inner=True)


def distances(gpu: Gpu, rows: SparsePoints, columns: SparsePoints, metric: Metric) -> Floats:
    out = gpu.xp.empty((len(rows), len(columns)), rows.dtype)
    if not out.size:
        return out
    xs, ys = _sized(gpu, rows, metric), _sized(gpu, columns, metric)
    overlaps = _overlaps(gpu, *out.shape)
    rest = ys, _postings(gpu, ys, columns.n_features), _measure(metric, rows), overlaps, out
    for span in _spans(gpu, xs, gpu.xp.arange(len(rows)), columns, metric):
        gpu.launch(VARIANT, "sparse_distances", len(overlaps), xs, *span, *rest)
    return out


def paired_distances(
    gpu: Gpu, points: SparsePoints, first: Indices, second: Indices, metric: Metric
) -> Floats:
    out, rows = gpu.xp.empty(len(first), np.float64), _sized(gpu, points, metric)
    longest, how = int(gpu.xp.diff(points.indptr).max()), _measure(metric, points)
    for span in gpu.spans(len(out), 2 * longest * ENTRY_TERMS):
        pairs = first[span], second[span], span.stop - span.start
        gpu.launch(
            VARIANT, "sparse_paired_distances", gpu.blocks(pairs[2]), rows, *pairs, how, out[span]
        )
    return _converted(gpu, out, points.dtype)


class InvertedIndex(SparseIndex):
    def __init__(self, gpu: Gpu, points: SparsePoints, metric: Metric) -> None:
        super().__init__(points, metric)
        xp, rows = gpu.xp, _sized(gpu, points, metric)
        by_size = xp.argsort(rows.sizes, kind="stable")
        run_ends = xp.searchsorted(rows.sizes[by_size], rows.sizes[by_size], side="right")
        self._gpu, self._rows = gpu, rows
        self._index = rows, _postings(gpu, rows, points.n_features), (by_size, run_ends)

    def search(self, query: Query, tally: Tally | None = None) -> Neighbors:
        gpu, xp, m, k = self._gpu, self._gpu.xp, self.n_answers(query), query.k
        out = Neighbors(xp.empty((m, k), np.float64), xp.empty((m, k), np.int32))
        asking = (
            self._rows if query.queries is None else _sized(gpu, self.asking(query), self.metric)
        )
        listed = xp.arange(m) if query.rows is None else query.rows
        limits = xp.full(m, np.inf) if query.limits is None else query.limits
        labels = None if query.labels is None else query.labels.astype(np.int32)
        cores = None if query.cores is None else _converted(gpu, query.cores, FLOAT64)
        rules = _converted(gpu, limits, FLOAT64), labels, cores, int(query.queries is None)
        queries = listed, *rules, k
        overlaps, how = _overlaps(gpu, m, len(self.points)), _measure(self.metric, self.points)
        for span in _spans(gpu, asking, listed, self.points, self.metric) if m else ():
            job = *self._index, asking, queries, tally or NO_TALLY, *span, how, overlaps, out
            gpu.launch(VARIANT, "sparse_search", len(overlaps), *job)
        return out._replace(distances=_converted(gpu, out.distances, self.points.dtype))
