"""Nearest neighbours by integer products. ``screened_search.cu`` has the test that they apply.

The columns are the indexed rows in a scattered order, and the queries meet them in rounds. A round
is as wide as all before it, so it holds about k columns that beat a query's k-th best so far.

When the rows search among themselves, a round is a band beside the diagonal of their table of
distances. Each product in it serves both of its rows, so only half the table is computed.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from gpuclust.backends.bounds import FLOOR, GROW, margins
from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import GATHER_COST, distances
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.cuda.quantise import ONE_PLANE, Codes, Rule, quantise
from gpuclust.backends.cuda.read import read
from gpuclust.backends.neighbors import Neighbors, Query, SearchIndex, scattering_stride
from gpuclust.backends.quantised import Quantiser, example_rows
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.host import progress
from gpuclust.host.threads import round_up
from gpuclust.host.types import Float32s, Float64s, Floats, Indices, Int32s

RESIDENT_CHUNKS = 4  #: rows of up to this many chunks of codes stay in registers
SCREENED_SEARCH = KernelFile("screened_search", CHUNKS=tuple(range(RESIDENT_CHUNKS + 1)))
WARP_SIDE, WORD = 32, 16  #: as in ``screened_search.cu``
COPIED_CELLS = 2**24  # at once
CANDIDATE_BYTES = 256 * 2**20
MIRRORED_SHARE = 0.6  # of the rows must ask, to repay the longer test of a mirrored launch
BLOCKS_PER_PROCESSOR = 32  # in a launch, so that its last wave of blocks is a small part of it
SAMPLED_COLUMNS = 2**13  # show how near the neighbours are


class Screen(NamedTuple):
    quantiser: Quantiser
    rule: Rule
    codes: Codes
    rows: Indices  #: the row behind each column
    data: Floats  #: the rows, as `_in_words` gives them

    @classmethod
    def of(cls, gpu: Gpu, points: Points) -> "Screen":
        n, wide = len(points), Points(points.data, FLOAT64, points.norms)
        examples = gpu.driver.to_host(read(gpu, points[example_rows(n)]))
        sample = wide[:: math.ceil(n / SAMPLED_COLUMNS)]
        squares = distances(gpu, wide[example_rows(n)], sample, Metric())
        nearest = gpu.xp.min(gpu.xp.where(squares > 0, squares, math.inf), axis=1)
        quantiser = neighbor_quantiser(examples, gpu.driver.to_host(nearest))
        rule, rows = Rule.of(gpu, quantiser), gpu.xp.arange(n) * scattering_stride(n) % n
        codes = quantise(gpu, points, rule, Codes.for_columns(gpu, n, rule), rows)
        return cls(quantiser, rule, codes, rows, _in_words(gpu, points))


def _in_words(gpu: Gpu, points: Points) -> Floats:
    """Return the rows as kernels read them, in aligned words. Rows that are so are not copied."""
    data, (n, d) = cast(Any, points.data), points.data.shape  # CuPy's, which has no types
    length = round_up(d, WORD // points.dtype.itemsize)
    if points.is_plain and length == d and data.data.ptr % WORD == 0:
        return data
    out, step = gpu.xp.zeros((n, length), points.dtype), max(COPIED_CELLS // d, 1)
    for start in range(0, n, step):
        out[start : start + step, :d] = read(gpu, points[start : start + step])
    return out


def neighbor_quantiser(examples: Floats, nearest_squares: Float64s) -> Quantiser:
    """Return a rule whose bound is tightest at the examples' distance from their neighbours."""
    quantiser = Quantiser.around(examples, ONE_PLANE)
    squares = np.square(examples - quantiser.origin, dtype=np.float64).sum(axis=1)
    nearness = math.sqrt(float(np.median(squares)) / float(np.median(nearest_squares)))
    return quantiser._replace(tolerance=min(quantiser.tolerance * max(nearness, 1), 1 / 8))


class Side(NamedTuple):
    """The queries or the columns: the struct of ``screened_search.cu``."""

    tests: Float32s
    rows: Indices
    answers: Indices | None
    n_vectors: int


class Lists(NamedTuple):
    """Room for candidates: the struct of ``screened_search.cu``. The default is none."""

    counts: Int32s | None = None
    candidates: Int32s | None = None
    first: int = 0
    stop: int = 0
    capacity: int = 0


def list_capacity(n_queries: int, n_columns: int, k: int) -> int:
    """Return how many candidates a query may have in one round. Few queries can afford more."""
    return max(128 + 4 * k, min(CANDIDATE_BYTES // (12 * n_queries), n_columns // GATHER_COST))


class ScreenedSearch:
    """Answers a `Query` from a screen, into `out`. The rows that it lists must be distinct."""

    def __init__(
        self, gpu: Gpu, index: SearchIndex, screen: Screen, query: Query, out: Neighbors
    ) -> None:
        xp, points, (m, k), n = gpu.xp, index.points, out.indices.shape, len(index.points)
        self._gpu, self._points, self._out = gpu, points, out
        self._own = query.queries is None
        self._rules = query.labels, query.tags, query.sizes, query.cores
        self._mirrored = self._own and m > MIRRORED_SHARE * n
        asking = screen.data if query.queries is None else _in_words(gpu, query.queries)
        self._data = asking, screen.data, asking.shape[1] * asking.itemsize // WORD
        chunks = screen.codes.n_chunks
        self._variant = SCREENED_SEARCH.variant(
            points.dtype.itemsize, chunks if chunks <= RESIDENT_CHUNKS else 0
        )
        out.indices.fill(-1)
        out.distances[:] = math.inf if query.limits is None else query.limits[:, None]
        self._overflowed, self._crowded = xp.zeros(m, bool), xp.zeros(1, np.int64)
        self._results = *out, self._overflowed, k, index.metric.finish

        # A true distance is at most a + b, with a = sqrt(computed square) · grow and b = floor,
        # and (a + b)² <= 1.00001 a² + 100,001 b². The rest pays for float32 in the test.
        bounds = margins(points.dtype, points.n_features).astype(float) * screen.quantiser.scale
        widening = 1.00002 / (1 - screen.quantiser.tolerance)
        self._factor, self._floor = widening * bounds[GROW] ** 2, 1e5 * bounds[FLOOR] ** 2

        rows = xp.arange(m) if query.rows is None else query.rows
        if self._mirrored:
            answers = xp.full(n, -1, np.int64)
            answers[rows] = xp.arange(m)
            self._queries = self._side(screen.codes, screen.rows, answers[screen.rows])
            self._columns = self._queries
        else:
            codes = Codes.for_columns(gpu, m, screen.rule)
            order = rows[xp.minimum(xp.arange(codes.n_vectors), m - 1)]
            codes = quantise(gpu, index.asking(query), screen.rule, codes, order)
            self._queries = self._side(codes, rows, xp.arange(m))
            self._columns = self._side(screen.codes, screen.rows, None)

        # A batch of queries has lists, and so have the columns that a mirrored launch reaches.
        self._n_queries, capacity = n if self._mirrored else m, list_capacity(m, n, k)
        self._batch = round_up(max(CANDIDATE_BYTES // (12 * capacity), 1), THREADS)
        self._lists = self._room(min(self._batch, self._n_queries), capacity)
        self._mirror = self._room(min(2 * self._batch, n), capacity) if self._mirrored else Lists()

    def _side(self, codes: Codes, rows: Indices, answers: Indices | None) -> tuple[Codes, Side]:
        gpu = self._gpu
        side = Side(gpu.xp.empty((codes.n_vectors, 4), np.float32), rows, answers, len(rows))
        arguments = codes, side, self._rules, self._results, self._factor, self._floor
        gpu.launch(self._variant, "start_tests", gpu.blocks(codes.n_vectors), *arguments)
        return codes, side

    def _room(self, n_lists: int, capacity: int) -> Lists:
        counts = self._gpu.xp.zeros(n_lists, np.int32)
        return Lists(counts, self._gpu.xp.empty((n_lists, capacity), np.int32), capacity=capacity)

    def run(self) -> Indices:
        """Fill in the result, and return the answers that it lacks because a list overflowed."""
        n, start, width = len(self._points), 0, WARP_SIDE
        widest = self._batch if self._mirrored else round_up(max(n // 16, 2**17), WARP_SIDE)
        while start < n:
            self._round(start, min(start + width, round_up(n, WARP_SIDE)))
            start += width
            if start < n and not self._is_crowded(width):
                width = min(2 * width, start, widest)
            left = max(n - start, 0)
            progress.report(
                "searching", n - (left * left // n if self._mirrored else left), n, True
            )
        if self._out.indices.shape[1] == 1:
            self._out.distances[self._out.indices < 0] = math.inf
        return self._gpu.xp.flatnonzero(self._overflowed)

    def _is_crowded(self, width: int) -> bool:
        """Whether a wider round would overflow many lists.

        A narrow round is widened regardless: a query that overflows it is cheaper in the tree.
        """
        if width < GATHER_COST * self._lists.capacity:
            return False
        return int(self._crowded[0]) > self._n_queries // 1000

    def _round(self, start: int, stop: int) -> None:
        """Offer the queries these columns, which in a mirrored search count from the diagonal."""
        gpu, (n, d), width = self._gpu, self._points.data.shape, stop - start
        n_queries = min(round_up(n - start, WARP_SIDE), n) if self._mirrored else self._n_queries
        terms = d * (width / 8 + GATHER_COST * min(width, self._lists.capacity))
        size = min(self._batch, gpu.spans(self._n_queries, terms, multiple=THREADS)[0].stop)
        self._crowded.fill(0)
        for first in range(0, n_queries, size):
            lists, mirror = (
                self._lists._replace(first=first, stop=min(first + size, n_queries)),
                Lists(),
            )
            if self._mirrored and start:  # the tiles on the diagonal hold both orders of a pair
                mirror = self._mirror._replace(
                    first=first + start, stop=min(first + size + stop, n)
                )
            down = math.ceil((lists.stop - first) / THREADS)
            across = math.ceil(BLOCKS_PER_PROCESSOR * gpu.driver.card.processors / down)
            segment = round_up(math.ceil(width / across), 8 * WARP_SIDE)
            columns = start, stop, segment, self._mirrored, self._own
            listing = *self._queries, *self._columns, columns, self._rules, lists, mirror
            gpu.launch(
                self._variant, "list_candidates", down * math.ceil(width / segment), *listing
            )
            for filled in lists, mirror:
                blocks = gpu.blocks(32 * (filled.stop - filled.first))
                ranking = (
                    self._data,
                    self._queries[1],
                    self._rules,
                    filled,
                    self._results,
                    self._factor,
                )
                gpu.launch(self._variant, "rank_candidates", blocks, *ranking, self._crowded)
