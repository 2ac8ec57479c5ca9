"""Searching by integer products with every row, and measuring only the pairs that they leave open.

A candidate y can enter the list of a query x only within a distance R, which the k-th best K sets.
With Ward's weights, R² = K·(1/2a + 1/2b); without, it is K. So by bound (1) of `quantised`, with M
the greatest R over all sizes b, a pair is discarded if

    |x̂|² + |ŷ|² - 2 x̂·ŷ  >  R² + 2 M (ρx + ρy) + (ρx + ρy)².

Both sides are linear in a few numbers per candidate. Each term is moved by a share of its size in
the pair's favour, which pays for evaluating it in float32. An overflow leaves the pair open.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import FLOOR, GROW, margins
from gpuclust.backends.cpu import microkernels, simd
from gpuclust.backends.cpu.quantise import LANES, precision_of, quantise
from gpuclust.backends.cpu.read import N_FEATURES, read, read_listed, read_rows, source_of
from gpuclust.backends.cpu.search.ranking import REGISTER, finished, given, norm_reach, ward_weight
from gpuclust.backends.cpu.search.sorted_list import offer
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.cpu.tiles import PANEL, panel_offsets
from gpuclust.backends.neighbors import LONG_LIST, Neighbors, Query, SearchIndex, scattering_stride
from gpuclust.backends.quantised import ERROR, SQUARE, STEP, Quantiser, example_rows
from gpuclust.backends.records import Points
from gpuclust.host.heap import comes_before
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, limited, parallel, round_up, scratch
from gpuclust.host.types import Float32s, Float64s, Floats, Indices, Int32s, Int64s, Labels

# A 32-bit word holds four codes where the host multiplies bytes, two on other x86, and else one.
CODE: np.dtype[np.signedinteger]
if microkernels.HAS_BYTE_PRODUCTS:
    CODE, _add_products = np.dtype("i1"), microkernels.add_byte_products
elif microkernels.HAS_PAIR_PRODUCTS:
    CODE, _add_products = np.dtype("i2"), microkernels.add_pair_products
else:
    CODE, _add_products = np.dtype("i4"), microkernels.add_product
CODE_BYTES = CODE.itemsize
BIAS = 128 * (CODE.itemsize == 1)  # added to a tile's codes: one factor of a byte is unsigned
TERMS_PER_CYCLE = 1.6 * REGISTER / CODE.itemsize
TILE = simd.WIDE // 4  # rows in lanes
BLOCK = 256  # queries that share one pass over the tiles
LISTED_AT_ONCE = 2**15  # places in their lists, which then stay in the second-level cache
PACKED_AT_ONCE = 1024  # rows
PAIRED = 2 * REGISTER  # bytes of distances measured at once: one register would wait for its FMAs
_paired_lanes = simd.lane_counter(PAIRED)
_pair_squares = microkernels.pair_function(PAIRED)
_tile_products = microkernels.tile_function(_add_products, lanes=TILE)

# The float32 terms of the test. For a candidate: its step, |ŷ|² - ρy², ρy and 1/2b.
# For a query: their factors -2·step, 1 (whose place the limit takes), -2(M + ρx) and -K.
_STEP, _BASE, _ERROR, _SHARE = range(4)
_LIMIT = _BASE
_WHOLE_TILE = -1 if TILE == 64 else (1 << TILE) - 1  # a bit for each row


class Screen(NamedTuple):
    quantiser: Quantiser
    tiles: Int32s  #: the rows' codes, of shape (n_tiles, n_words, TILE)
    terms: Float32s  #: of shape (n_tiles, 4, TILE)

    @classmethod
    def of(cls, points: Points) -> "Screen":
        (n, d), n_tiles = points.data.shape, math.ceil(len(points) / TILE)
        quantiser = Quantiser.around(read(points[example_rows(n)]), precision_of(CODE))
        n_words, slack = round_up(d, LANES) * CODE.itemsize // 4, quantiser.slack_factors[1]
        tiles = scratch(n_tiles * n_words * TILE, np.int32).reshape(n_tiles, n_words, TILE)
        terms = scratch(n_tiles * 4 * TILE, np.float32).reshape(n_tiles, 4, TILE)

        def worker(chunks: Chunks) -> None:
            for start, stop in chunks:
                for first in range(start, stop, PACKED_AT_ONCE):
                    rows = np.arange(first, min(first + PACKED_AT_ONCE, stop))
                    with limited(1):  # the other threads are busy with rows of their own
                        codes, own = quantise(points[np.minimum(rows, n - 1)], quantiser, CODE)
                    codes.view(np.uint8)[...] ^= BIAS
                    part = slice(first // TILE, rows[-1] // TILE + 1)
                    tiles[part] = codes.view(np.int32).reshape(-1, TILE, n_words).transpose(0, 2, 1)
                    step, square, error = own.T[[STEP, SQUARE, ERROR]].reshape(3, -1, TILE)
                    terms[part, _STEP], terms[part, _ERROR] = step, error
                    terms[part, _BASE] = square * (1 - slack) - error * error * (1 + slack)

        parallel(worker, n_tiles * TILE, 60 + 2 * d, multiple=TILE)
        return cls(quantiser, tiles, terms)


class _Columns(NamedTuple):
    """The indexed rows, as the kernel takes them."""

    source: Int64s
    n_rows: int
    tiles: Int32s
    terms: Float32s
    stride: int  #: from one tile to the next that is visited


class _Block(NamedTuple):
    """Up to `BLOCK` queries."""

    source: Int64s
    rows: Indices
    are_columns: bool  #: then none is its own neighbour
    words: Int32s  #: their codes
    terms: Float32s  #: as `quantise` gives them
    biases: Int32s  #: what `BIAS` adds to each of a query's products


class _Margins(NamedTuple):
    """What turns a query's k-th best value into its side of the test."""

    finish: int
    grow: float  #: this and the floor are those of `margins`, in scaled units
    floor: float
    slack: float  #: the share of each term that pays for float32
    most_share: float  #: the greatest 1/2b
    most_rechecks: int  #: after which a query is given up


class _Scratch(NamedTuple):
    rows: Floats  #: the queries, then the rows of a tile, then some distances between them
    terms: Float32s  #: each query's side of the test
    pairs: Int64s  #: the places in `rows` of the open pairs that wait to be measured
    n_measured: Int64s  #: by each query
    n_found: Int64s


def _usual_rechecks(n_rows: int, k: int) -> float:
    return TILE + 1.5 * (k + min(k, LONG_LIST) * math.log(1 + n_rows / TILE))


def _recheck_cost(n_features: int) -> float:
    return 60 + n_features / 2


def query_cost(n_rows: int, n_features: int, k: int, rechecks: float | None = None) -> float:
    """Estimate a query's cycles. By default it measures the usual number of candidates."""
    rechecks = _usual_rechecks(n_rows, k) if rechecks is None else rechecks
    products = n_rows * (10 / REGISTER + n_features / TERMS_PER_CYCLE)
    return products + rechecks * _recheck_cost(n_features)


class ScreenedSearch:
    """One `Query` put to a screen.

    Some queries are about equally far from many rows, which codes cannot tell apart. Such a query
    is given up once its surplus candidates have cost `patience` cycles.
    """

    def __init__(
        self, index: SearchIndex, screen: Screen, query: Query, out: Neighbors, patience: float
    ) -> None:
        self._index, self._screen, self._query, self._out = index, screen, query, out
        self._asking = index.asking(query)
        listed = np.arange(len(self._asking)) if query.rows is None else query.rows
        self._listed = given(listed, np.int64)
        n, d = index.points.data.shape
        self._most_rechecks = int(_usual_rechecks(n, query.k) + patience / _recheck_cost(d))
        self._is_given_up = np.zeros(len(listed), bool)
        self._limits = given(query.limits, index.points.dtype)
        labels, tags = given(query.labels, np.int32), given(query.tags, np.int32)
        sizes = given(query.sizes, np.float64)
        labels = np.append(labels, np.zeros(-len(labels) % TILE, np.int32))  # for whole tiles
        self._rules = labels, tags, sizes, given(query.cores, index.points.dtype)
        self._terms, self._most_share = screen.terms, 0.0
        if query.sizes is not None:
            sizes, self._terms = np.zeros((len(screen.terms), TILE)), screen.terms.copy()
            sizes.reshape(-1)[: len(query.sizes)] = query.sizes
            self._terms[:, _SHARE] = shares = 0.5 / np.where(sizes > 0, sizes, np.inf)
            self._terms[:, _BASE][sizes == 0] = np.inf
            self._most_share = float(shares.max())

    def run(self, cost: float) -> Indices:
        """Fill in the result, and return the answers that were given up."""
        parallel(self._work, len(self._listed), cost, multiple=BLOCK // 2, stage="searching")
        return np.flatnonzero(self._is_given_up)

    def probe(self, n_panels: int) -> float:
        """Estimate a query's cycles by answering a few, which are spread over all."""
        n = len(self._listed)
        starts = range(0, n, max(PANEL, n // n_panels))
        rechecks = self._work((start, min(start + PANEL, n)) for start in starts)
        n_rows, d = self._index.points.data.shape
        return query_cost(n_rows, d, self._query.k, rechecks / (PANEL * len(starts)))

    def _work(self, chunks: Chunks) -> int:
        points, (quantiser, tiles, _), rechecks = self._index.points, self._screen, 0
        (n, d), lanes = points.data.shape, PAIRED // points.dtype.itemsize
        columns = _Columns(source_of(points), n, tiles, self._terms, scattering_stride(len(tiles)))
        grow, floor = margins(points.dtype, d)[[GROW, FLOOR]].astype(np.float64) * quantiser.scale
        finish, slack = int(self._index.metric.finish), quantiser.slack_factors[1]
        how = _Margins(finish, grow, floor, slack, self._most_share, self._most_rechecks)
        room = _Scratch(
            scratch((BLOCK + TILE) * round_up(d, LANES) + lanes, points.dtype),
            np.empty((BLOCK, 4), np.float32),
            np.zeros((2, PANEL * TILE + 2 * lanes), np.int64),
            *np.empty((2, BLOCK), np.int64),
        )
        source, are_columns = source_of(self._asking), self._query.queries is None
        size = min(BLOCK, round_up(LISTED_AT_ONCE // self._query.k + 1, 8 * PANEL))
        for start, stop in chunks:
            for first in range(start, stop, size):
                part = slice(first, min(first + size, stop))
                rows, out = self._listed[part], Neighbors._make(array[part] for array in self._out)
                out.distances[:] = self._limits[part, None] if len(self._limits) else np.inf
                out.indices[:] = -1
                codes, terms = quantise(self._asking[rows], quantiser, CODE)
                biases = codes.sum(axis=1, dtype=np.int32) * BIAS
                block = _Block(source, rows, are_columns, codes.view(np.int32), terms, biases)
                _search_block(columns, block, how, *self._rules, room, out)
                rechecks += int(room.n_measured[: len(rows)].sum())
                self._is_given_up[part] = room.n_measured[: len(rows)] > self._most_rechecks
                out.distances[out.indices < 0] = np.inf
        return rechecks


@helper
def _set_terms(terms: Pointer, own: Pointer, worst: float, share: float, how: _Margins) -> None:
    """Write a query's side of the test, from its k-th best and its 1/2a (1 without weights)."""
    reach = np.float64(norm_reach(worst, how.finish)) * how.grow * how.grow * (1 + how.slack)
    most, error = np.sqrt(reach * (share + how.most_share)), own[ERROR] + how.floor
    terms[_STEP], terms[_SHARE] = -2 * own[STEP], -reach
    terms[_ERROR] = -2 * (most + error) * (1 + how.slack)
    limit = (reach * share + (2 * most + error) * error) * (1 + how.slack)
    terms[_LIMIT] = limit - own[SQUARE] * (1 - how.slack)


@helper
def _discard_all(terms: Pointer) -> None:
    terms[_ERROR], terms[_SHARE], terms[_LIMIT] = 0, 0, -np.inf


@helper
def _discarded(products: Vector, bias: int, own: Pointer, theirs: Pointer) -> int:
    """Return a bit for each row of a tile that cannot enter the query's list."""
    exact = simd.convert(products - bias if BIAS else products, np.float32)
    score = simd.fma(
        simd.load_wide(theirs, _ERROR * TILE), own[_ERROR], simd.load_wide(theirs, _BASE * TILE)
    )
    score = simd.fma(simd.load_wide(theirs, _SHARE * TILE), own[_SHARE], score)
    score = simd.fma(exact * simd.load_wide(theirs, _STEP * TILE), own[_STEP], score)
    return simd.mask_bits(score > own[_LIMIT])


@kernel
def _search_block(
    columns: _Columns,
    block: _Block,
    how: _Margins,
    labels: Labels,
    tags: Int32s,
    sizes: Float64s,
    cores: Floats,
    room: _Scratch,
    out: Neighbors,
) -> None:
    """Take a block of queries through all tiles."""
    source, n, tiles, tile_terms, stride = columns
    (count, k), n_words, listed = out.indices.shape, block.words.shape[1], block.rows
    queries, terms = simd.pointer(room.rows), simd.pointer(room.terms)
    quantised, biases = simd.pointer(block.terms), simd.pointer(block.biases)
    lanes, length = _paired_lanes(queries), (source[N_FEATURES] + LANES - 1) // LANES * LANES
    values, squares = simd.pointer(out.distances), simd.advance(queries, (BLOCK + TILE) * length)
    n_measured, n_found = simd.pointer(room.n_measured), simd.pointer(room.n_found)
    askers, winners = simd.pointer(room.pairs), simd.pointer(out.indices)
    has_cores = len(cores) > 0 and not len(tags)  # a core alone may then rule a row out
    used_words = (source[N_FEATURES] * CODE_BYTES + 3) // 4
    candidates = simd.advance(askers, room.pairs.shape[1])
    read_listed(block.source, simd.pointer(listed), count, queries, length, 1)
    for i in range(count):
        share = 0.5 / sizes[listed[i]] if len(sizes) else 1.0
        _set_terms(
            simd.advance(terms, 4 * i), simd.advance(quantised, 4 * i), values[i * k], share, how
        )
        n_measured[i] = n_found[i] = 0
        if share == np.inf or values[i * k] < 0:  # it takes no part
            _discard_all(simd.advance(terms, 4 * i))

    waiting = 0
    for visit in range(len(tiles)):
        number = visit * stride % len(tiles)
        tile = simd.advance(simd.pointer(tiles), number * n_words * TILE)
        theirs, first_row = simd.advance(simd.pointer(tile_terms), number * 4 * TILE), number * TILE
        present = (1 << (n - first_row)) - 1 if n - first_row < TILE else _WHOLE_TILE
        unread = present
        for first in range(0, count, PANEL):
            at = panel_offsets(first, count, 4)
            a, b, c, e = _tile_products(
                tile, simd.pointer(block.words), panel_offsets(first, count, n_words), used_words
            )
            discarded = (
                _discarded(a, biases[at[0] >> 2], simd.advance(terms, at[0]), theirs),
                _discarded(b, biases[at[1] >> 2], simd.advance(terms, at[1]), theirs),
                _discarded(c, biases[at[2] >> 2], simd.advance(terms, at[2]), theirs),
                _discarded(e, biases[at[3] >> 2], simd.advance(terms, at[3]), theirs),
            )
            is_last = first + PANEL >= count
            if (
                discarded[0] & discarded[1] & discarded[2] & discarded[3] == _WHOLE_TILE
                and not is_last
            ):
                continue
            for i in range(first, min(first + PANEL, count)):
                left = ~discarded[i - first] & present
                if len(labels):  # in a far cluster, all of the query's own label are left
                    tile_labels = simd.load_wide(simd.pointer(labels), first_row)
                    left &= simd.mask_bits(tile_labels != labels[listed[i]])
                while left:
                    lane = simd.first_bit(left)
                    row, left = first_row + lane, left & (left - 1)
                    may_lose = has_cores and n_found[i] > 0
                    if may_lose and comes_before(values[i], winners[i], cores[row], row):
                        continue
                    if unread >> lane & 1:
                        place = simd.advance(queries, (BLOCK + lane) * length)
                        read_rows(source, row, 1, place, length, 1)
                        unread ^= 1 << lane
                    askers[waiting], candidates[waiting] = i, BLOCK + lane
                    is_own = block.are_columns and row == listed[i]
                    waiting += not (is_own or (len(sizes) > 0 and sizes[row] == 0))

            while waiting >= lanes or (is_last and waiting):
                size = min(waiting, lanes)
                waiting -= size
                pairs = simd.advance(askers, waiting), simd.advance(candidates, waiting)
                norms = _pair_squares(queries, pairs[0], pairs[1], length)
                simd.store(squares, 0, finished(norms, how.finish))
                for j in range(size):
                    i, row, share = pairs[0][j], first_row + pairs[1][j] - BLOCK, 1.0
                    if len(cores):
                        squares[j] = max(squares[j], cores[row])
                    if len(sizes):
                        squares[j] *= ward_weight(sizes[listed[i]], sizes[row])
                        share = 0.5 / sizes[listed[i]]
                    best, tag = simd.advance(values, i * k), tags[listed[i]] if len(tags) else -1
                    found = simd.advance(simd.pointer(out.indices), i * k)
                    length_now = min(n_found[i] + 1, k)
                    if offer(best, found, length_now, squares[j], row, simd.pointer(tags), tag):
                        n_found[i] = length_now
                        mine = simd.advance(terms, 4 * i), simd.advance(quantised, 4 * i)
                        if length_now == k:
                            _set_terms(mine[0], mine[1], best[k - 1], share, how)
                    n_measured[i] += 1
                    if n_measured[i] > how.most_rechecks:
                        _discard_all(simd.advance(terms, 4 * i))
