"""Searching by integer products with every row, and measuring only the pairs that they leave open.

A candidate y can enter the list of a query x only within a distance R, which the k-th best sets.
With Ward's weights, R² = K·(1/2a + 1/2b); without, it is K. So by the bound of `codes`, with M
the greatest R over all sizes b, a pair is discarded if

    |x̂|² + |ŷ|² - 2 x̂·ŷ  >  R² + 2 M (ρx + ρy) + (ρx + ρy)².

Both sides are linear in a few numbers per candidate. Each term is moved by `SLACK` of its size
in the pair's favour, which pays for evaluating it in float32. An overflow leaves the pair open.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.bounds import FLOOR, GROW, margins
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import pair_function
from gpuclust.backends.cpu.read import N_FEATURES, read_listed, read_rows, source_of
from gpuclust.backends.cpu.search import codes
from gpuclust.backends.cpu.search.codes import BIAS, ERROR, SQUARE, STEP, TILE, TOTAL, Frame
from gpuclust.backends.cpu.search.ranking import (
    REGISTER,
    finished,
    given,
    norm_reach,
    rules_of,
    ward_weight,
)
from gpuclust.backends.cpu.tiles import PANEL, panel_offsets
from gpuclust.backends.neighbors import Neighbors, Query, SearchIndex, scattering_stride
from gpuclust.backends.records import Points
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, scratch

SLACK = 2.0**-19
BLOCK = 256  # queries that share one pass over the tiles
PACKED_AT_ONCE = 16 * TILE
PAIRED = 2 * REGISTER  # bytes of distances measured at once: one register would wait for its FMAs
_paired_lanes = simd.lane_counter(PAIRED)
_pair_squares = pair_function(PAIRED)

# The float32 terms of the test. For a candidate: its step, |ŷ|² - ρy², ρy and 1/2b.
# For a query: their factors -2·step, 1 (whose place the limit takes), -2(M + ρx) and -K.
_STEP, _BASE, _ERROR, _SHARE = range(4)
_LIMIT = _BASE
_WHOLE_TILE = -1 if TILE == 64 else (1 << TILE) - 1  # a bit for each row


class Screen(NamedTuple):
    frame: Frame
    tiles: np.ndarray  #: int32 (n_tiles, n_words, TILE)
    terms: np.ndarray  #: float32 (n_tiles, 4, TILE)

    @classmethod
    def of(cls, points: Points) -> "Screen":
        frame, n_tiles = Frame.around(points), math.ceil(len(points) / TILE)
        n_words = len(frame.origin) * codes.CODE.itemsize // 4
        tiles = scratch(n_tiles * n_words * TILE, np.int32).reshape(n_tiles, n_words, TILE)
        terms = scratch(n_tiles * 4 * TILE, np.float32).reshape(n_tiles, 4, TILE)

        def worker(chunks: Chunks) -> None:
            for start, stop in chunks:
                for first in range(start, stop, PACKED_AT_ONCE):
                    rows = np.arange(first, min(first + PACKED_AT_ONCE, stop), dtype=np.int64)
                    words, facts = frame.code(points, np.minimum(rows, len(points) - 1))
                    words.view(np.uint8)[...] ^= BIAS
                    part, facts = (
                        slice(first // TILE, rows[-1] // TILE + 1),
                        facts.reshape(-1, TILE, 4),
                    )
                    tiles[part] = words.reshape(-1, TILE, n_words).transpose(0, 2, 1)
                    step, square, error = (facts[..., fact] for fact in (STEP, SQUARE, ERROR))
                    terms[part, _STEP], terms[part, _ERROR] = step, error
                    terms[part, _BASE] = square * (1 - SLACK) - error * error * (1 + SLACK)

        parallel(worker, n_tiles * TILE, 60 + 2 * points.n_features, multiple=TILE)
        return cls(frame, tiles, terms)


def query_cost(n_rows: int, n_features: int, k: int, rechecks: float | None = None) -> float:
    """Cycles, with the usual number of `rechecks` unless that is known."""
    if rechecks is None:
        rechecks = TILE + 2 * k * math.log(1 + n_rows / TILE)
    return n_rows * (10 / REGISTER + n_features / codes.TERMS_PER_CYCLE) + rechecks * (
        60 + n_features / 2
    )


class Sweep:
    """One query put to a screen."""

    def __init__(self, index: SearchIndex, screen: Screen, query: Query, out: Neighbors) -> None:
        self._index, self._screen, self._query, self._out = index, screen, query, out
        self._asking = index.asking(query)
        listed = np.arange(len(self._asking)) if query.rows is None else query.rows
        self._listed = given(listed, np.int64)
        self._limits = given(query.limits, index.points.dtype)
        self._rules = rules_of(query)
        self._terms, self._most_share = screen.terms, 0.0
        if query.sizes is not None:
            sizes, self._terms = np.zeros((len(screen.terms), TILE)), screen.terms.copy()
            sizes.reshape(-1)[: len(query.sizes)] = query.sizes
            self._terms[:, _SHARE] = shares = 0.5 / np.where(sizes > 0, sizes, np.inf)
            self._terms[:, _BASE][sizes == 0] = np.inf
            self._most_share = float(shares.max())

    def run(self, cost: float) -> None:
        parallel(self._work, len(self._listed), cost, multiple=BLOCK // 2)

    def probe(self, n_panels: int) -> float:
        """The cycles that a query takes, from a few that are spread over all."""
        n = len(self._listed)
        starts = range(0, n, max(PANEL, n // n_panels))
        rechecks = self._work((start, min(start + PANEL, n)) for start in starts)
        n_rows, d = self._index.points.data.shape
        return query_cost(n_rows, d, self._query.k, rechecks / (PANEL * len(starts)))

    def _work(self, chunks: Chunks) -> int:
        points, (frame, tiles, _), rechecks = self._index.points, self._screen, 0
        length, lanes = len(frame.origin), PAIRED // points.dtype.itemsize
        bounds = margins(points.dtype, points.n_features).astype(np.float64) * frame.scale
        screen = source_of(points), len(points), tiles, self._terms, scattering_stride(len(tiles))
        how = int(self._index.metric.finish), bounds[GROW], bounds[FLOOR], self._most_share
        buffers = (
            scratch((BLOCK + TILE) * length + lanes, points.dtype),
            np.empty((BLOCK, 4), np.float32),
            np.zeros((2, PANEL * TILE + 2 * lanes), np.int64),
        )
        for start, stop in chunks:
            for first in range(start, stop, BLOCK):
                part = slice(first, min(first + BLOCK, stop))
                rows, out = self._listed[part], [array[part] for array in self._out]
                out[0][:], out[1][:] = self._limits[part, None] if len(self._limits) else np.inf, -1
                asked = source_of(self._asking), rows, self._query.queries is None
                coded = frame.code(self._asking, rows)
                rechecks += _sweep(*screen, *how, *asked, *coded, *self._rules, *buffers, *out)
                out[0][out[1] < 0] = np.inf
        return rechecks


@helper
def _set_terms(terms: Any, facts: Any, worst: Any, share: float, how: Any) -> None:
    """A query's side of the test, from its k-th best and its 1/2a (1 without weights)."""
    finish, grow, floor, most_share = how
    reach = np.float64(norm_reach(worst, finish)) * grow * grow * (1 + SLACK)
    most, error = np.sqrt(reach * (share + most_share)), facts[ERROR] + floor
    terms[_STEP], terms[_SHARE] = -2 * facts[STEP], -reach
    terms[_ERROR] = -2 * (most + error) * (1 + SLACK)
    limit = (reach * share + (2 * most + error) * error) * (1 + SLACK)
    terms[_LIMIT] = limit - facts[SQUARE] * (1 - SLACK)


@helper
def _discarded(products: Any, total: float, own: Any, theirs: Any) -> int:
    """A bit for each row of a tile that cannot enter the query's list."""
    exact = simd.convert(products - BIAS * np.int64(total), np.float32)
    score = simd.fma(
        simd.load_wide(theirs, _ERROR * TILE), own[_ERROR], simd.load_wide(theirs, _BASE * TILE)
    )
    score = simd.fma(simd.load_wide(theirs, _SHARE * TILE), own[_SHARE], score)
    score = simd.fma(exact * simd.load_wide(theirs, _STEP * TILE), own[_STEP], score)
    return simd.mask_bits(score > own[_LIMIT])


@helper
def _offer(values: Any, rows: Any, k: int, value: Any, row: int, tags: Any, tag: int) -> bool:
    """Insert into one sorted list. `tag` is negative if ties go by row."""
    at = k
    while at and value <= values[at - 1]:
        held = rows[at - 1]
        is_tie = value == values[at - 1] and held >= 0
        if is_tie and (row > held if tag < 0 else tags[row] ^ tag > tags[held] ^ tag):
            break
        if at < k:
            values[at], rows[at] = values[at - 1], held
        at -= 1
    if at < k:
        values[at], rows[at] = value, row
    return at < k


@kernel
def _sweep(
    source: Any,
    n: int,
    tiles: Any,
    tile_terms: Any,
    stride: int,
    finish: int,
    grow: float,
    floor: float,
    most_share: float,
    query_source: Any,
    listed: Any,
    own: bool,
    words: Any,
    all_facts: Any,
    labels: Any,
    tags: Any,
    sizes: Any,
    buffer: Any,
    query_terms: Any,
    pending: Any,
    out_values: Any,
    out_rows: Any,
) -> int:
    """Take a block of queries through all tiles, and return how many pairs were measured."""
    (count, k), n_words, d = out_rows.shape, words.shape[1], source[N_FEATURES]
    queries, terms, facts = simd.pointer(buffer), simd.pointer(query_terms), simd.pointer(all_facts)
    lanes, length, how = (
        _paired_lanes(queries),
        (d + 15) // 16 * 16,
        (finish, grow, floor, most_share),
    )
    # The buffer holds the queries, and then those rows of the tile that some open pair needs.
    values = simd.pointer(out_values)
    squares = simd.advance(queries, (BLOCK + TILE) * length)
    askers, candidates = (
        simd.pointer(pending),
        simd.advance(simd.pointer(pending), pending.shape[1]),
    )
    read_listed(query_source, simd.pointer(listed), count, queries, length, 1)
    for i in range(count):
        share = 0.5 / sizes[listed[i]] if len(sizes) else 1.0
        _set_terms(
            simd.advance(terms, 4 * i), simd.advance(facts, 4 * i), values[i * k], share, how
        )
        if share == np.inf or values[i * k] < 0:  # it takes no part
            terms[4 * i + _ERROR] = terms[4 * i + _SHARE] = 0
            terms[4 * i + _LIMIT] = -np.inf

    waiting = rechecks = 0
    for visit in range(len(tiles)):
        number = visit * stride % len(tiles)
        tile = simd.advance(simd.pointer(tiles), number * n_words * TILE)
        theirs, first_row = simd.advance(simd.pointer(tile_terms), number * 4 * TILE), number * TILE
        present = (1 << (n - first_row)) - 1 if n - first_row < TILE else _WHOLE_TILE
        unread = present
        for first in range(0, count, PANEL):
            at = panel_offsets(first, count, 4)
            a, b, c, e = codes.tile_products(
                tile, simd.pointer(words), panel_offsets(first, count, n_words), n_words
            )
            discarded = (
                _discarded(a, facts[at[0] + TOTAL], simd.advance(terms, at[0]), theirs),
                _discarded(b, facts[at[1] + TOTAL], simd.advance(terms, at[1]), theirs),
                _discarded(c, facts[at[2] + TOTAL], simd.advance(terms, at[2]), theirs),
                _discarded(e, facts[at[3] + TOTAL], simd.advance(terms, at[3]), theirs),
            )
            is_last = first + PANEL >= count
            if (
                discarded[0] & discarded[1] & discarded[2] & discarded[3] == _WHOLE_TILE
                and not is_last
            ):
                continue
            for i in range(first, min(first + PANEL, count)):
                left = ~discarded[i - first] & present
                while left:
                    lane = simd.first_bit(left)
                    row, left = first_row + lane, left & (left - 1)
                    if unread >> lane & 1:
                        place = simd.advance(queries, (BLOCK + lane) * length)
                        read_rows(source, row, 1, place, length, 1)
                        unread ^= 1 << lane
                    askers[waiting], candidates[waiting] = i, BLOCK + lane
                    is_own = (
                        labels[row] == labels[listed[i]]
                        if len(labels)
                        else own and row == listed[i]
                    )
                    waiting += not (is_own or (len(sizes) > 0 and sizes[row] == 0))

            while waiting >= lanes or (is_last and waiting):
                size = min(waiting, lanes)
                waiting, rechecks = waiting - size, rechecks + size
                pairs = simd.advance(askers, waiting), simd.advance(candidates, waiting)
                norms = _pair_squares(queries, pairs[0], pairs[1], length)
                simd.store(squares, 0, finished(norms, finish))
                for j in range(size):
                    i, row, share = pairs[0][j], first_row + pairs[1][j] - BLOCK, 1.0
                    if len(sizes):
                        squares[j] *= ward_weight(sizes[listed[i]], sizes[row])
                        share = 0.5 / sizes[listed[i]]
                    best, tag = simd.advance(values, i * k), tags[listed[i]] if len(tags) else -1
                    found = simd.advance(simd.pointer(out_rows), i * k)
                    if _offer(best, found, k, squares[j], row, simd.pointer(tags), tag):
                        mine = simd.advance(terms, 4 * i), simd.advance(facts, 4 * i)
                        _set_terms(mine[0], mine[1], best[k - 1], share, how)
    return rechecks
