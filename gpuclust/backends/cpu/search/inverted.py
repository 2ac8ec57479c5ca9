"""Exact searches among sparse rows. The two passes over a query's postings are the limit.

A column that most rows share would make every query meet them all. But a norm over the other, rare
columns is a lower bound, so a query first searches by that, and measures only the rows that it
leaves open. If those are many, it starts again with all columns.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.search.ranking import finished, given, norm_reach
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.cpu.sparse_distances import (
    LANES,
    POSTING_CYCLES,
    add_overlaps,
    mean_postings,
    pair_norm,
    pair_overlap,
    postings_of,
    sized,
)
from gpuclust.backends.neighbors import Neighbors, Query
from gpuclust.backends.records import Graph, Metric, Norm
from gpuclust.backends.sparse_distances import (
    CANCELS,
    SizedRows,
    SparseIndex,
    SparseMeasure,
    Tally,
    Tallying,
)
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.heap import comes_before
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, scratch
from gpuclust.host.types import Float64s, Indices, Labels

NO_ROW = 2**31 - 1  # in an empty place of a list
SCAN_SHARE = 4  # a posting costs as much as this many rows of a scan
COMMON = 8  # a column is common if more than one row in this many has it
PAIR_SHARE = 256  # measuring a pair costs as much as this many rows of a scan


class _Index(NamedTuple):
    rows: SizedRows
    postings: Graph


class _Part(NamedTuple):
    """The rows and the queries in all columns, or with zeros in the common ones."""

    rows: SizedRows
    by_size: Indices  #: the rows, by size and then by number
    run_ends: Indices  #: for each place in `by_size`, the first place of a greater size
    queries: SizedRows
    shrink: float  #: as in `SparseMeasure`

    @classmethod
    def of(cls, rows: SizedRows, shrink: float) -> "_Part":
        by_size = np.argsort(rows.sizes[:-LANES], kind="stable")
        run_ends = np.searchsorted(rows.sizes[by_size], rows.sizes[by_size], side="right")
        return cls(rows, by_size, run_ends, rows, shrink)


class _Queries(NamedTuple):
    rows: SizedRows
    listed: Indices
    limits: Float64s  #: one for each listed row
    labels: Labels  #: empty if there are none
    cores: Float64s  #: likewise
    skips_self: bool
    tally: Tally


class _List(NamedTuple):
    """One query's nearest rows so far, in order."""

    query: int
    answer: int
    distances: Pointer
    rows: Pointer
    last: int
    is_whole: bool  #: whether overlaps are those of all columns
    allowance: Pointer  #: if not, how many more pairs it may measure


class InvertedIndex(SparseIndex):
    def __init__(self, points: SparsePoints, metric: Metric) -> None:
        super().__init__(points, metric)
        rows, self._how = sized(points, metric), SparseMeasure.of(metric, points)
        self._index = _Index(rows, postings_of(rows, points.n_features))
        self._is_rare = COMMON * np.diff(self._index.postings.indptr) <= len(points)
        self._whole = self._rare = _Part.of(rows, self._how.shrink)
        if metric.norm <= Norm.MANHATTAN and not self._is_rare.all():
            # A whole norm strays by 1 / CANCELS times the sizes' error, and is at most twice them.
            shrink = 1 - (1 - self._how.shrink) * (2 + 2 / CANCELS)
            self._rare = _Part.of(self._in_rare_columns(points), shrink)

    def _in_rare_columns(self, points: SparsePoints) -> SizedRows:
        values = points.values * self._is_rare[points.indices]
        return sized(dataclasses.replace(points, values=values), Metric(self.metric.norm))

    def search(self, query: Query, tally: Tally | None = None) -> Neighbors:
        tally = tally or Tally(Tallying.NONE, np.empty(0, np.int64), 0, np.empty(0, np.int64))
        index, m, asking = self._index, self.n_answers(query), self.asking(query)
        rare, whole, has_rare = self._rare, self._whole, self._rare is not self._whole
        first = 0 if has_rare else 1  # of the two parts
        if asking is not self.points:
            whole = whole._replace(queries=sized(asking, self.metric))
            rare = rare._replace(queries=self._in_rare_columns(asking)) if has_rare else whole
        queries = _Queries(
            whole.queries,
            np.arange(m) if query.rows is None else given(query.rows, np.int64),
            np.full(m, np.inf) if query.limits is None else given(query.limits, np.float64),
            given(query.labels, np.int32),
            given(query.cores, np.float64),
            query.queries is None,
            tally._replace(how=int(tally.how), columns=given(tally.columns, np.int32)),
        )
        out = Neighbors(np.empty((m, query.k)), np.empty((m, query.k), np.int32))

        def worker(chunks: Chunks) -> None:
            overlaps = scratch(len(self.points) + LANES + 1, np.float64)
            for start, stop in chunks:
                _search(start, stop, index, (rare, whole), first, queries, self._how, overlaps, out)

        cost = 2 * POSTING_CYCLES * mean_postings(asking, index.postings) + 200 * query.k
        parallel(worker, m, cost, multiple=1, stage="searching")
        return out._replace(distances=out.distances.astype(self.points.dtype, copy=False))


@kernel
def _search(
    start: int,
    stop: int,
    index: _Index,
    parts: tuple[_Part, _Part],
    first: int,
    queries: _Queries,
    how: SparseMeasure,
    buffer: Float64s,
    out: Neighbors,
) -> None:
    """Try the `parts` from the `first` on. The overlaps in `buffer` are zero between queries."""
    overlaps, k, n = simd.pointer(buffer), out.indices.shape[1], index.postings.n_columns
    allowance, tally = simd.advance(overlaps, n + LANES), queries.tally
    resume, pause = start, 0  # each attempt in vain lengthens the wait for the next
    for answer in range(start, stop):
        distances = simd.advance(simd.pointer(out.distances), answer * k)
        rows = simd.advance(simd.pointer(out.indices), answer * k)
        total = tally.totals[answer] if len(tally.totals) else 0
        for attempt in range(first if answer >= resume else 1, 2):
            for place in range(k):
                distances[place], rows[place] = queries.limits[answer], NO_ROW
            part, allowance[0] = parts[attempt], n / PAIR_SHARE
            query = queries.listed[answer]
            best = _List(query, answer, distances, rows, k - 1, attempt == 1, allowance)
            met = add_overlaps(part.queries, query, index.postings, how.norm, overlaps)
            if SCAN_SHARE * met > n:
                _offer_all(index, part, queries, how, overlaps, best)
            else:
                _offer_met(index, part, queries, how, overlaps, best)
                _offer_others(index, part, queries, how, best)
            if allowance[0] >= 0:
                pause = pause if best.is_whole else 0
                break
            resume, pause = answer + pause, 8 * pause + 1
            if len(tally.totals):
                tally.totals[answer] = total
        for place in range(k):
            if rows[place] == NO_ROW:
                distances[place], rows[place] = np.inf, -1


@helper
def _offer_all(
    index: _Index,
    part: _Part,
    queries: _Queries,
    how: SparseMeasure,
    overlaps: Pointer,
    best: _List,
) -> None:
    n, sizes = len(part.by_size), simd.pointer(part.rows.sizes)
    size, reach = part.queries.sizes[best.query], _reach(best, how)
    for first in range(0, n, LANES):
        some = simd.load_line(overlaps, first)
        bounds = (simd.load_line(sizes, first) + size) * part.shrink - some * 2.0
        hopeful = simd.mask_bits(bounds <= reach)
        while hopeful:
            row, hopeful = first + simd.first_bit(hopeful), hopeful & (hopeful - 1)
            if row < n and _counts(queries, best, row):
                _offer(index, queries, how, best, row, overlaps[row])
                reach = _reach(best, how)
        simd.store(overlaps, first, simd.fill(some, 0))


@helper
def _offer_met(
    index: _Index,
    part: _Part,
    queries: _Queries,
    how: SparseMeasure,
    overlaps: Pointer,
    best: _List,
) -> None:
    """Offer each row whose overlap is not zero. Most fail on that alone, whatever their size."""
    holders, sizes = simd.pointer(index.postings.indices), simd.pointer(part.rows.sizes)
    size, smallest = part.queries.sizes[best.query], sizes[part.by_size[0]]
    reach, is_unit = _reach(best, how), how.is_unit and best.is_whole
    needed = ((size + smallest) * part.shrink - reach) * 0.5
    for entry in range(part.queries.indptr[best.query], part.queries.indptr[best.query + 1]):
        if part.queries.values[entry] == 0:
            continue
        column = np.int64(part.queries.indices[entry])
        for at in range(index.postings.indptr[column], index.postings.indptr[column + 1]):
            row = np.int64(holders[at])
            overlap, overlaps[row] = overlaps[row], 0
            if overlap < needed or overlap == 0:
                continue
            bound = (size + (1.0 if is_unit else sizes[row])) * part.shrink - overlap * 2.0
            if bound <= reach and _counts(queries, best, row):
                _offer(index, queries, how, best, row, overlap)
                reach = _reach(best, how)
                needed = ((size + smallest) * part.shrink - reach) * 0.5


@helper
def _offer_others(
    index: _Index, part: _Part, queries: _Queries, how: SparseMeasure, best: _List
) -> None:
    """Offer the rows whose overlap is zero, for as long as one could count."""
    size, place = part.queries.sizes[best.query], 0
    while place < len(part.by_size):
        row, worst = part.by_size[place], best.distances[best.last]
        other = part.rows.sizes[row]
        norm = max(size, other) if how.norm > Norm.MANHATTAN else size + other
        least = _value(norm if best.is_whole else norm * part.shrink, how)
        if least > worst:
            break
        if least == worst and row > best.rows[best.last]:  # so is every later row of this size
            place = part.run_ends[place]
            continue
        place += 1
        if not _counts(queries, best, row):
            continue
        if pair_overlap(part.queries, best.query, part.rows, row, how.norm) == 0:
            _offer(index, queries, how, best, row, 0.0)


@helper
def _counts(queries: _Queries, best: _List, row: int) -> bool:
    if (queries.cores[row] if len(queries.cores) else 0.0) > best.distances[best.last]:
        return False
    if len(queries.labels):
        return queries.labels[row] != queries.labels[best.query]
    return row != best.query or not queries.skips_self


@helper
def _offer(
    index: _Index, queries: _Queries, how: SparseMeasure, best: _List, row: int, overlap: float
) -> None:
    if not best.is_whole:
        best.allowance[0] -= 1
        if best.allowance[0] < 0:
            best.distances[best.last] = -1  # which no further row can reach
            return
        overlap = pair_overlap(queries.rows, best.query, index.rows, row, how.norm)
    value = _value(pair_norm(queries.rows, best.query, index.rows, row, overlap, how), how)
    if len(queries.cores):
        value = max(value, queries.cores[row])
    distances, rows, at = best.distances, best.rows, best.last
    if not comes_before(value, row, distances[at], rows[at]):
        return
    if queries.tally.how != Tallying.NONE:
        _add_to_tally(queries.tally, best, row)
        return
    while at and comes_before(value, row, distances[at - 1], rows[at - 1]):
        distances[at], rows[at], at = distances[at - 1], rows[at - 1], at - 1
    distances[at], rows[at] = value, row


@helper
def _add_to_tally(tally: Tally, best: _List, row: int) -> None:
    total, value = tally.totals[best.answer], tally.values[row]
    if tally.how == Tallying.LIST:
        simd.pointer(tally.columns)[total] = row
    tally.totals[best.answer] = (
        max(total, value) if tally.how == Tallying.GREATEST else total + value
    )
    if tally.totals[best.answer] >= tally.enough:
        best.distances[0] = -1  # which no further row can reach


@helper
def _value(norm: float, how: SparseMeasure) -> float:
    value = finished(norm, how.finish)
    return np.float64(np.float32(value)) if how.is_narrow else value


@helper
def _reach(best: _List, how: SparseMeasure) -> float:
    """Return a norm above which none, once finished and rounded, can enter the list."""
    return norm_reach(best.distances[best.last] * 1.000001 + how.tiny, how.finish)
