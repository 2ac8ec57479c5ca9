"""The kernels of `families.nndescent`.

Sixteen rows of codes are transposed into a tile, and a panel of other rows is broadcast against it
from where they lie. Threads share the lists; see `key_lists`.
"""

import numpy as np

from gpuclust.backends.cpu import microkernels, simd
from gpuclust.backends.cpu.key_lists import empty_lists, is_listed, offer_key
from gpuclust.backends.cpu.microkernels import (
    CODE_BIAS,
    add_code_products,
    band_size,
    transpose_band,
)
from gpuclust.backends.cpu.quantise import LANES, quantise
from gpuclust.backends.cpu.read import N_FEATURES, read_listed, source_of
from gpuclust.backends.cpu.search.ranking import REGISTER, finished
from gpuclust.backends.cpu.search.sorted_list import offer
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.families.nndescent import EMPTY, NEW, REVERSE, ROW, Groups
from gpuclust.backends.neighbors import Neighbors
from gpuclust.backends.quantised import ERROR, SQUARE, STEP, Quantised, Quantiser
from gpuclust.backends.records import Metric, Points
from gpuclust.host.jit import allocating_kernel, helper, kernel
from gpuclust.host.threads import Chunks, parallel, parallel_for, round_up, scratch, thread_count
from gpuclust.host.types import Float32s, Floats, Int8s, Int32s, Int64s

TILE, PANEL = 16, 8
BIAS = ERROR  # this column of the terms holds, as an integer, what `CODE_BIAS` adds to a product
_tile_products = microkernels.tile_function(add_code_products, lanes=TILE)
_paired_lanes = simd.lane_counter(2 * REGISTER)
_pair_squares = microkernels.pair_function(2 * REGISTER)


def encode(points: Points, quantiser: Quantiser) -> Quantised:
    coded = quantise(points, quantiser, np.int8, 2 * LANES)
    parallel_for(_set_terms, len(points), points.n_features / 4, *coded)
    return coded


@kernel
def _set_terms(start: int, stop: int, codes: Int8s, terms: Float32s) -> None:
    for row in range(start, stop):
        own = simd.advance(simd.pointer(codes), row * codes.shape[1])
        total = square = simd.lane_numbers(simd.load_sixteen(own, 0)) * 0
        for f in range(0, codes.shape[1], LANES):
            code = simd.convert(simd.load_sixteen(own, f), np.int32)
            total, square = total + code, square + code * code
        terms[row, SQUARE] = np.float32(simd.lane_sum(square)) * terms[row, STEP] * terms[row, STEP]
        terms[row, BIAS] = simd.from_bits(np.int32(simd.lane_sum(total) * CODE_BIAS))


@helper
def _load_tile(codes: Int8s, terms: Float32s, rows: Pointer, tile: Pointer) -> None:
    """Transpose the codes of `TILE` listed rows, after a line of their steps and one of squares."""
    words, n_words = simd.pointer_like(simd.pointer(codes), tile), codes.shape[1] // 4
    for lane in range(TILE):
        own = simd.advance(simd.pointer(terms), 4 * rows[lane])
        tile[lane], tile[TILE + lane] = own[STEP], own[SQUARE]
    for band in range(0, TILE, band_size(tile)):
        to = simd.advance(tile, 2 * TILE + band)
        transpose_band(words, simd.advance(rows, band), n_words, n_words, False, to, TILE)


@helper
def _panel_distances(
    codes: Int8s, terms: Float32s, rows: Pointer, tile: Pointer, out: Pointer
) -> None:
    """Write a line of coded distances to the tile for each of `PANEL` listed rows."""
    n, words = codes.shape[1] // 4, simd.pointer_like(simd.pointer(codes), np.int32)
    at = simd.to_tuple(simd.load_line(rows, 0) * n)
    products = _tile_products(simd.pointer_like(simd.advance(tile, 2 * TILE), words), words, at, n)
    steps, squares = simd.load_sixteen(tile, 0), simd.load_sixteen(tile, TILE)
    for i in range(PANEL):
        own = simd.advance(simd.pointer(terms), 4 * rows[i])
        exact = simd.convert(products[i] - simd.as_bits(own[BIAS]), np.float32)
        distances = simd.fma(exact, steps * own[STEP] * -2, squares + own[SQUARE])
        simd.store(out, i * TILE, simd.maximum(distances, 0))


@helper
def _prefetch(table: Pointer, row: int, length: int) -> None:
    for at in range(row * length, (row + 1) * length, simd.line_lanes(table)):
        simd.prefetch(table, at)


def _tile_memory(coded: Quantised) -> Float32s:
    """Return room for a panel's distances, and then for a tile."""
    return scratch((PANEL + 2 + coded.codes.shape[1] // 4) * TILE, np.float32)


def nearest_pivots(coded: Quantised, cells: Groups, pivots: Int32s) -> Int32s:
    out, ends = np.zeros(len(cells.members), np.int32), np.cumsum(cells.sizes)

    def worker(chunks: Chunks) -> None:
        room = _tile_memory(coded), np.empty(TILE, np.int64)
        for start, stop in chunks:
            first = int(np.searchsorted(ends, start, "right"))
            _nearest_pivots(start, stop, first, ends, coded, cells, pivots, *room, out)

    parallel(worker, int(ends[-1]), 40 + coded.codes.shape[1] / 4)
    return out


@kernel
def _nearest_pivots(
    start: int,
    stop: int,
    cell: int,
    ends: Int64s,
    coded: Quantised,
    cells: Groups,
    pivots: Int32s,
    room: Float32s,
    listed: Int64s,
    out: Int32s,
) -> None:
    """`start` and `stop` count the cells' members, and `cell` holds the first of them."""
    (codes, terms), members, rows = coded, simd.pointer(cells.members), simd.pointer(listed)
    distances, tile = simd.pointer(room), simd.advance(simd.pointer(room), PANEL * TILE)
    while start < stop:
        for lane in range(TILE):
            rows[lane] = pivots[cell, lane]
        _load_tile(codes, terms, rows, tile)
        shift = cells.starts[cell] + cells.sizes[cell] - ends[cell]
        end = min(stop, ends[cell]) + shift
        for first in range(start + shift, end, PANEL):
            for i in range(PANEL):
                rows[i] = members[min(first + i, end - 1)]
                coming = members[min(first + i + PANEL, end - 1)]
                _prefetch(simd.pointer(codes), coming, codes.shape[1])
                simd.prefetch(simd.pointer(terms), 4 * coming)
            _panel_distances(codes, terms, rows, tile, distances)
            for i in range(min(PANEL, end - first)):
                bits = simd.as_bits(simd.load_sixteen(distances, i * TILE))
                out[first + i] = simd.lowest(bits & -TILE | simd.lane_numbers(bits)) & (TILE - 1)
        start, cell = ends[cell], cell + 1


def join(coded: Quantised, groups: Groups, lists: Int64s, are_disjoint: bool) -> None:
    most, is_shared = (
        round_up(int(groups.sizes.max()), TILE),
        thread_count() > 1 and not are_disjoint,
    )

    def worker(chunks: Chunks) -> None:
        room = _tile_memory(coded), np.empty(most, np.float32), np.empty(most, np.int64)
        offers = np.empty((2, 2 * PANEL * TILE + TILE), np.int64)
        for start, stop in chunks:
            _join(start, stop, coded, groups, lists, is_shared, *room, offers)

    pairs = float(groups.sizes @ groups.n_new) / len(groups.sizes)
    parallel(worker, len(groups.sizes), 20 + pairs * (4 + coded.codes.shape[1] / 128), multiple=1)


@kernel
def _join(
    start: int,
    stop: int,
    coded: Quantised,
    groups: Groups,
    lists: Int64s,
    is_shared: bool,
    room: Float32s,
    last_distances: Float32s,
    listed: Int64s,
    offers: Int64s,
) -> None:
    """Each tile of members meets the new members before it, a panel at a time."""
    (codes, terms), width = coded, lists.shape[1]
    distances, tile = simd.pointer(room), simd.advance(simd.pointer(room), PANEL * TILE)
    rows, limits, keys = simd.pointer(listed), simd.pointer(last_distances), simd.pointer(lists)
    places, offered = simd.pointer(offers), simd.advance(simd.pointer(offers), offers.shape[1])
    bits, halves = simd.pointer_like(distances, np.int32), simd.pointer_like(keys, limits)
    for group in range(start, stop):
        size, n_new = groups.sizes[group], groups.n_new[group]
        if not n_new:
            continue
        members = simd.advance(simd.pointer(groups.members), groups.starts[group])
        for i in range((size + TILE - 1) & -TILE):
            rows[i] = members[min(i, size - 1)]
            limits[i] = halves[2 * width * (rows[i] + 1) - 1]
            _prefetch(keys, rows[i], width)
        for column in range(0, size, TILE):
            _load_tile(codes, terms, simd.advance(rows, column), tile)
            present, last = (1 << min(TILE, size - column)) - 1, min(n_new, column + TILE, size - 1)
            for first in range(0, last, PANEL):
                _panel_distances(codes, terms, simd.advance(rows, first), tile, distances)
                # A place is a pair in the panel, plus PANEL · TILE if the offer is to the lane.
                count, theirs = 0, simd.load_sixteen(limits, column)
                for i in range(min(PANEL, last - first)):
                    line = simd.load_sixteen(distances, i * TILE)
                    later = present & (-1 << max(first + i + 1 - column, 0))
                    near = simd.mask_bits(line <= limits[first + i]) & later
                    count += simd.append_lanes(simd.advance(places, count), near, i * TILE, line)
                    near = simd.mask_bits(line <= theirs) & later
                    count += simd.append_lanes(
                        simd.advance(places, count), near, (PANEL + i) * TILE, line
                    )
                # Most offers are listed already. Dropping them without a branch saves a mispredict.
                n_unlisted = 0
                for j in range(count):
                    pair = places[j] & (PANEL * TILE - 1)
                    a, b = first + (pair >> 4), column + (pair & (TILE - 1))
                    to = a if places[j] == pair else b
                    key = np.int64(bits[pair]) << 32 | rows[a + b - to] << 1 | NEW
                    places[n_unlisted], offered[n_unlisted] = to, key
                    n_unlisted += not is_listed(simd.advance(keys, rows[to] * width), width, key)
                for j in range(n_unlisted):
                    row = rows[places[j]]
                    offer_key(simd.advance(keys, row * width), width, offered[j], is_shared)
                    limits[places[j]] = halves[2 * width * (row + 1) - 1]


def neighborhoods(lists: Int64s, order: Int32s) -> Groups:
    n, width, most = len(order), lists.shape[1], lists.shape[1] + REVERSE
    reverse, lasts = empty_lists(len(lists), REVERSE), lists[:, -1] | NEW
    parallel_for(_reverse, n, 20 * width, order, lists, lasts, reverse, thread_count() > 1)
    members = np.empty(n * most, np.int32)
    groups = Groups(members, np.arange(n) * most, np.empty(n, np.int64), np.empty(n, np.int64))
    parallel_for(_gather_members, n, 8 * most, order, lists, reverse, groups)
    return groups


@allocating_kernel
def _reverse(
    start: int,
    stop: int,
    order: Int32s,
    lists: Int64s,
    lasts: Int64s,
    reverse: Int64s,
    is_shared: bool,
) -> None:
    width, places = lists.shape[1], np.empty(lists.shape[1], np.int64)
    for at in range(start, stop):
        row = np.int64(order[at])
        _prefetch(simd.pointer(lists), order[min(at + 4, stop - 1)], width)
        coming, count = order[min(at + 2, stop - 1)], 0
        for j in range(width):  # without a branch, so that the misses of the cache overlap
            simd.prefetch(simd.pointer(lasts), lists[coming, j] >> 1 & ROW)
            key, places[count] = lists[row, j], j
            count += key >> 32 << 32 | row << 1 | NEW > lasts[key >> 1 & ROW]
        for i in range(count):
            _prefetch(simd.pointer(reverse), lists[row, places[i]] >> 1 & ROW, REVERSE)
        for i in range(count):
            key = lists[row, places[i]]
            rank = (~key & NEW) << 30 | places[i]
            theirs = simd.advance(simd.pointer(reverse), (key >> 1 & ROW) * REVERSE)
            offer_key(theirs, REVERSE, rank << 32 | row << 1 | key & NEW, is_shared)


@kernel
def _gather_members(
    start: int, stop: int, order: Int32s, lists: Int64s, reverse: Int64s, groups: Groups
) -> None:
    width, n_reverse = lists.shape[1], reverse.shape[1]
    for group in range(start, stop):
        coming = order[min(group + 4, stop - 1)]
        _prefetch(simd.pointer(lists), coming, width)
        _prefetch(simd.pointer(reverse), coming, n_reverse)
        own = simd.advance(simd.pointer(lists), order[group] * width)
        others = simd.advance(simd.pointer(reverse), order[group] * n_reverse)
        members = simd.advance(simd.pointer(groups.members), groups.starts[group])
        size, n_new = width, 0
        for j in range(n_reverse):
            size += others[j] != EMPTY
        for j in range(size):  # new members fill the group from its start, and old from its end
            key = own[j] if j < width else others[j - width]
            members[n_new if key & NEW else size - 1 - j + n_new] = key >> 1 & ROW
            n_new += key & NEW
        for j in range(width):
            own[j] &= ~NEW
        groups.sizes[group], groups.n_new[group] = size, n_new


def ranked(points: Points, metric: Metric, lists: Int64s, rows: Int32s, k: int) -> Neighbors:
    out = Neighbors(np.empty((len(rows), k), points.dtype), np.empty((len(rows), k), np.int32))
    source, lanes = source_of(points), 2 * REGISTER // points.dtype.itemsize
    d, width = points.n_features, lists.shape[1]

    def worker(chunks: Chunks) -> None:
        room = scratch(2 * lanes * round_up(d, LANES) + lanes, points.dtype)
        listed = np.zeros((3, 2 * lanes), np.int64)
        for start, stop in chunks:
            _rank(start, stop, source, int(metric.finish), lists, rows, room, listed, out)

    parallel(worker, len(rows), width * (30 + d / 2), stage="measuring")
    return out


@kernel
def _rank(
    start: int,
    stop: int,
    source: Int64s,
    finish: int,
    lists: Int64s,
    rows: Int32s,
    room: Floats,
    places: Int64s,
    out: Neighbors,
) -> None:
    """Measure the pairs a vector at a time, and insert each among those of its row."""
    buffer, width, k = simd.pointer(room), lists.shape[1], out.indices.shape[1]
    lanes, length = _paired_lanes(buffer), (source[N_FEATURES] + LANES - 1) & -LANES
    listed, values = simd.pointer(places), simd.advance(buffer, 2 * lanes * length)
    firsts, seconds = simd.advance(listed, 2 * lanes), simd.advance(listed, 4 * lanes)
    for pair in range(start * width, stop * width, lanes):
        count, (top, column) = min(lanes, stop * width - pair), divmod(pair, width)
        n_read, j = count, column
        for lane in range(count):
            if lane == 0 or j == 0:
                listed[n_read], n_read = rows[top + n_read - count], n_read + 1
            listed[lane] = lists[listed[n_read - 1], j] >> 1 & ROW
            firsts[lane], seconds[lane], j = n_read - 1, lane, j + 1 if j + 1 < width else 0
        read_listed(source, listed, n_read, buffer, length, 1)
        simd.store(values, 0, finished(_pair_squares(buffer, firsts, seconds, length), finish))
        for lane in range(count):
            answer = top + firsts[lane] - count
            best = simd.advance(simd.pointer(out.distances), answer * k)
            found = simd.advance(simd.pointer(out.indices), answer * k)
            place = pair + lane - answer * width
            if place < k:
                best[place], found[place] = np.inf, -1
            offer(best, found, min(place + 1, k), values[lane], listed[lane], found, -1)
