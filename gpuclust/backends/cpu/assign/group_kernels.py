"""The loops of `groups`. Centres are in lanes and rows are broadcast: lists need no packing."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import DOWN, UP
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import (
    add_code_products,
    add_pair_products,
    code_products,
    pair_products,
    tile_function,
)
from gpuclust.backends.cpu.read import N_FEATURES, read_listed
from gpuclust.backends.cpu.simd import Pointer, Vector, advance, load_sixteen, pointer
from gpuclust.backends.cpu.tiles import lower_bound, sixteen_squares, upper_bound
from gpuclust.backends.quantised import SLACK, SQUARE, STEP, UNCLAMPED
from gpuclust.host.jit import helper, kernel
from gpuclust.host.types import Float32s, Floats, Indices, Int32s, Int64s, Labels

PANEL = 16
ROWS = 8 if simd.AVX512 else 4  # broadcast against a panel at once: as many as registers hold
STRIP = 8  # panels of one group that rows meet before their least value is looked for
NO_LABEL = np.iinfo(np.int32).max
_NO_OFFSETS = (0,) * ROWS
_AHEAD = 4  # rows whose codes are fetched early
_panel_pairs = tile_function(add_pair_products, lanes=PANEL)
_panel_bytes = tile_function(add_code_products, lanes=PANEL)


class Bounds(NamedTuple):
    margins: Floats
    labels: Labels
    upper: Floats
    lower: Floats  #: the least over all groups
    stored: Floats  #: by row and group
    travelled: Floats  #: each group's total drift; minus infinity pads it to whole vectors


class Groups(NamedTuple):
    span: int  #: panels in a group
    members: Int32s  #: the centre in each lane of each panel
    slot_of: Int32s  #: where each centre stands in `members`
    panels: Floats
    centres: Floats  #: padded with zeros to whole vectors


class Screen(NamedTuple):
    """Quantised rows and centres. Each int32 word holds two codes, or four."""

    has_bytes: bool
    n_words: int  #: in a vector, without its padding
    unscale: float  #: from the quantiser's units to the rows'
    tolerance: float
    words: Int32s
    terms: Float32s
    centre_words: Int32s
    centre_terms: Float32s
    panels: Int32s
    panel_lows: Floats  #: each slot's square less its slack
    panel_steps: Floats


class Block(NamedTuple):
    """One thread's scratch, by row of the block."""

    rows: Floats
    least: Floats  #: each group's least square, the winner apart; -1 if the group is skipped
    products: Int32s  #: of `ROWS` rows with a strip
    results: Floats  #: the same as squared distances, or as lower bounds on them
    offsets: Int64s  #: of the row in `rows`, or in the screen's words
    biases: Int32s  #: what each of its products has too much
    best: Floats
    best_group: Int32s  #: -1 if the row is settled
    lists: Int32s  #: by group: a length, then rows of the block


@kernel
def transpose_panels(
    vectors: Floats | Int32s, length: int, members: Int32s, all_panels: Floats | Int32s
) -> None:
    for i in range(len(members)):
        vector = advance(pointer(vectors), pointer(members)[i] * vectors.shape[1])
        lane = advance(pointer(all_panels), i // PANEL * PANEL * length + i % PANEL)
        for f in range(length):
            lane[f * PANEL] = vector[f]


@helper
def _least_bound(bounds: Bounds, row: int) -> float:
    width, travelled = len(bounds.travelled), pointer(bounds.travelled)
    stored = advance(pointer(bounds.stored), row * width)
    least = load_sixteen(stored, 0) - load_sixteen(travelled, 0)
    for at in range(PANEL, width, PANEL):
        least = simd.minimum(least, load_sixteen(stored, at) - load_sixteen(travelled, at))
    return simd.lowest(simd.maximum(least, 0)) * pointer(bounds.margins)[DOWN]


@kernel
def list_doubtful(
    start: int,
    stop: int,
    has_bounds: bool,
    drifts: Floats,
    largest: float,
    bounds: Bounds,
    listed: Indices,
) -> int:
    """Loosen the rows' bounds, and list the rows whose label they no longer prove."""
    uppers, lowers, count = pointer(bounds.upper), pointer(bounds.lower), 0
    up, down = bounds.margins[UP], bounds.margins[DOWN]
    for row in range(start, stop):
        upper = (uppers[row] + pointer(drifts)[pointer(bounds.labels)[row]]) * up
        lower = (lowers[row] - simd.fill(down, largest)) * down
        if has_bounds and upper >= lower:
            lower = _least_bound(bounds, row)
        uppers[row], lowers[row], pointer(listed)[count] = upper, lower, row
        count += (upper >= lower) | (not has_bounds)
    return count


@helper
def _screened_lower(
    screen: Screen, row: int, products: Vector, lows: Vector, steps: Vector
) -> Vector:
    """Return the left side of the quantiser's bound (2): lower bounds on squared distances."""
    terms = advance(pointer(screen.terms), 4 * row)
    square = simd.fma(products * steps, -2 * terms[STEP], lows + (terms[SQUARE] - terms[SLACK]))
    return simd.maximum(square, 0) * screen.unscale * (screen.unscale * (1 - screen.tolerance))


@helper
def _screened_upper(screen: Screen, row: int, centre: int, lower: float) -> float:
    """Return the right side of that bound, given its left side."""
    x, c = (
        advance(pointer(screen.terms), 4 * row),
        advance(pointer(screen.centre_terms), 4 * centre),
    )
    gap = 2 * np.float64(x[SLACK] + c[SLACK]) * screen.unscale * screen.unscale
    square = (1 + screen.tolerance) * (lower / (1 - screen.tolerance) + gap)
    return simd.fill(lower, square if max(x[SQUARE], c[SQUARE]) < UNCLAMPED else np.inf)


@helper
def _product_and_bias(screen: Screen, row: int, centre: int) -> tuple[int, int]:
    """Return the product of a row's and a centre's codes, and what a panel's would add to it."""
    stride = screen.words.shape[1]
    x = advance(pointer(screen.words), row * stride)
    c = advance(pointer(screen.centre_words), centre * stride)
    total = bias = zero = simd.fill(load_sixteen(x, 0), 0)
    for at in range(0, stride, PANEL):
        if screen.has_bytes:
            total = code_products(total, load_sixteen(c, at), load_sixteen(x, at))
            bias = code_products(bias, zero, load_sixteen(x, at))
        else:
            total = pair_products(total, load_sixteen(c, at), load_sixteen(x, at))
    return simd.lane_sum(total - bias), simd.lane_sum(bias)


@helper
def _own_square(x: Pointer, centre: Pointer, stride: int) -> float:
    total = simd.fill(load_sixteen(x, 0), 0)
    for f in range(0, stride, PANEL):
        step = load_sixteen(x, f) - load_sixteen(centre, f)
        total = simd.fma(step, step, total)
    return simd.lane_sum(total)


@helper
def _list_groups(
    listed: Indices,
    has_bounds: bool,
    screened: bool,
    source: Int64s,
    groups: Groups,
    screen: Screen,
    bounds: Bounds,
    block: Block,
) -> None:
    """Tighten each row's upper bound, and add the row to its own group and those that it fails."""
    x, margins, labels = pointer(block.rows), pointer(bounds.margins), pointer(bounds.labels)
    width, stride, rows = len(bounds.travelled), block.rows.shape[1], pointer(listed)
    lists, (n_groups, list_size) = pointer(block.lists), block.lists.shape
    n_words = screen.words.shape[1]
    if not screened:
        read_listed(source, rows, len(listed), x, stride, 1)
    for group in range(n_groups):
        lists[group * list_size] = 0
    for i in range(len(listed)):
        row, reach = rows[i], simd.fill(x[0], np.inf)
        own, slot = labels[row], pointer(groups.slot_of)[labels[row]]
        pointer(block.best_group)[i] = -1
        pointer(block.offsets)[i] = row * n_words if screened else i * stride
        if screened:
            ahead = rows[min(i + _AHEAD, len(listed) - 1)] * n_words
            for at in range(ahead, ahead + n_words, PANEL):
                simd.prefetch(pointer(screen.words), at)
            product, pointer(block.biases)[i] = _product_and_bias(screen, row, own)
            low, step = pointer(screen.panel_lows)[slot], pointer(screen.panel_steps)[slot]
            low = _screened_lower(screen, row, simd.fill(low, product), low, step)
            square = _screened_upper(screen, row, own, simd.fill(reach, low))
        else:
            centre = advance(pointer(groups.centres), own * stride)
            square = _own_square(advance(x, i * stride), centre, stride)
        if has_bounds:
            reach = pointer(bounds.upper)[row] = upper_bound(square, margins)
            if reach < pointer(bounds.lower)[row]:
                continue
        labels[row], pointer(block.best)[i] = NO_LABEL, reach * reach * margins[UP]
        pointer(block.best_group)[i] = width  # a spare column
        own_group = np.uint32(slot) // np.uint32(PANEL * groups.span)
        for at in range(0, width, PANEL):
            lower = load_sixteen(pointer(bounds.stored), row * width + at)
            lower = (lower - load_sixteen(pointer(bounds.travelled), at)) * margins[DOWN]
            numbers = simd.lane_numbers(lower) + at
            failed = ((lower <= reach) | (numbers == own_group)) & (numbers < n_groups)
            marks = simd.where(failed, simd.fill(lower, np.inf), -1)
            simd.store(pointer(block.least), i * (width + PANEL) + at, marks)
            bits = simd.mask_bits(failed)
            while bits:
                head, bits = (at + simd.first_bit(bits)) * list_size, bits & (bits - 1)
                lists[head] += 1
                lists[head + lists[head]] = i


@helper
def _measure_strip(
    first: int,
    n_slots: int,
    offsets: tuple[int, ...],
    screened: bool,
    d: int,
    groups: Groups,
    screen: Screen,
    block: Block,
) -> None:
    """Store the products, or else the squared distances, of `ROWS` rows with some slots' centres."""
    for slot in range(first, first + n_slots, PANEL):
        results = advance(pointer(block.results), slot - first)
        if screened:
            panel = advance(pointer(screen.panels), slot * screen.n_words)
            if screen.has_bytes:
                products = _panel_bytes(panel, pointer(screen.words), offsets, screen.n_words)
            else:
                products = _panel_pairs(panel, pointer(screen.words), offsets, screen.n_words)
            for j in range(ROWS):
                simd.store(pointer(block.products), slot - first + j * STRIP * PANEL, products[j])
        else:
            panel = advance(pointer(groups.panels), slot * d)
            squares = sixteen_squares(panel, pointer(block.rows), offsets, d)
            for j in range(ROWS):
                simd.store(results, j * STRIP * PANEL, squares[j])


@helper
def _scan_strip(
    first: int,
    n_slots: int,
    rows: Pointer,
    screened: bool,
    d: int,
    groups: Groups,
    screen: Screen,
    labels: Pointer,
    block: Block,
) -> None:
    """Run a group's list against some of its slots, and keep each row's best and least values."""
    group = first // (PANEL * groups.span)
    entries = advance(pointer(block.lists), group * block.lists.shape[1] + 1)
    best, best_group = pointer(block.best), pointer(block.best_group)
    lows, steps = pointer(screen.panel_lows), pointer(screen.panel_steps)
    for start in range(0, entries[-1], ROWS):
        count, offsets = min(ROWS, entries[-1] - start), _NO_OFFSETS
        for j in range(ROWS):
            offset = pointer(block.offsets)[entries[start + min(j, count - 1)]]
            offsets = simd.tuple_setitem(offsets, j, offset)
        _measure_strip(first, n_slots, offsets, screened, d, groups, screen, block)
        for j in range(count):
            i, results = entries[start + j], advance(pointer(block.results), j * STRIP * PANEL)
            own = advance(pointer(block.least), i * block.least.shape[1])
            lowest = simd.fill(load_sixteen(results, 0), np.inf)
            for at in range(0, n_slots, PANEL):
                if screened:
                    products = load_sixteen(pointer(block.products), j * STRIP * PANEL + at)
                    values = simd.convert(products - pointer(block.biases)[i], results)
                    low, step = load_sixteen(lows, first + at), load_sixteen(steps, first + at)
                    simd.store(results, at, _screened_lower(screen, rows[i], values, low, step))
                lowest = simd.minimum(lowest, load_sixteen(results, at))
            least = simd.lowest(lowest)
            if least <= best[i]:
                least = simd.fill(least, np.inf)
                for at in range(0, n_slots, PANEL):
                    values = load_sixteen(results, at)
                    value = simd.lowest(values)
                    lane = simd.first_bit(simd.mask_bits(values == value))
                    centre = pointer(groups.members)[first + at + lane]
                    if value < best[i] or (value == best[i] and centre < labels[rows[i]]):
                        own[best_group[i]] = simd.minimum(own[best_group[i]], best[i])
                        best[i], best_group[i], labels[rows[i]] = value, group, centre
                        others = simd.where(simd.lane_numbers(values) == lane, np.inf, values)
                        value = simd.lowest(others)
                    least = simd.minimum(least, value)
            own[group] = simd.minimum(own[group], least)


@helper
def _renew_bounds(
    listed: Indices, screened: bool, screen: Screen, bounds: Bounds, block: Block
) -> None:
    margins, width = pointer(bounds.margins), len(bounds.travelled)
    for i in range(len(listed)):
        if pointer(block.best_group)[i] < 0:
            continue
        row, square = pointer(listed)[i], pointer(block.best)[i]
        stored = advance(pointer(bounds.stored), row * width)
        for at in range(0, width, PANEL):
            values = load_sixteen(pointer(block.least), i * (width + PANEL) + at)
            fresh = lower_bound(values, margins) + load_sixteen(pointer(bounds.travelled), at)
            kept = load_sixteen(stored, at)
            simd.store(stored, at, simd.where(values >= 0, fresh * margins[DOWN], kept))
        if screened:
            square = _screened_upper(screen, row, pointer(bounds.labels)[row], square)
        pointer(bounds.upper)[row] = upper_bound(square, margins)
        pointer(bounds.lower)[row] = _least_bound(bounds, row)


@kernel
def settle(
    listed: Indices,
    has_bounds: bool,
    screened: bool,
    source: Int64s,
    groups: Groups,
    screen: Screen,
    bounds: Bounds,
    block: Block,
) -> int:
    """Relabel the listed rows, a block at a time, and count the panels that they have met.

    If `screened`, their bounds may still overlap.
    """
    d, labels, n_met = source[N_FEATURES], pointer(bounds.labels), 0
    n_slots, size = len(groups.members), PANEL * groups.span
    for start in range(0, len(listed), len(block.best)):
        some, first = listed[start : start + len(block.best)], np.int64(0)
        _list_groups(some, has_bounds, screened, source, groups, screen, bounds, block)
        while first < n_slots:
            count = min(STRIP * PANEL, size - first % size, n_slots - first)
            _scan_strip(first, count, pointer(some), screened, d, groups, screen, labels, block)
            n_met += block.lists[first // size, 0] * count // PANEL
            first += count
        _renew_bounds(some, screened, screen, bounds, block)
    return n_met
