"""The loops of `groups`. Centres are in lanes and rows are broadcast: lists need no packing."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import DOWN, UP
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import (
    add_code_products,
    add_pair_products,
    code_products,
    minima_function,
    pair_products,
    tile_function,
)
from gpuclust.backends.cpu.read import N_FEATURES, read_listed
from gpuclust.backends.cpu.simd import Pointer, Vector, advance, load_sixteen, pointer
from gpuclust.backends.cpu.tiles import lower_bound, sixteen_squares, upper_bound
from gpuclust.backends.quantised import SLACK, SQUARE, STEP, UNCLAMPED, Quantised
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float32s, Floats, Indices, Int32s, Int64s, Labels, Numbers

PANEL = 16
ROWS = 8 if simd.AVX512 else 4  # broadcast against a panel at once: as many as registers hold
STRIP = 16  # panels of one group that rows meet before their least score is looked for
NO_LABEL = np.iinfo(np.int32).max
_NO_OFFSETS = (0,) * ROWS
_AHEAD = 4  # rows whose codes are fetched early
_panel_pairs = tile_function(add_pair_products, lanes=PANEL)
_panel_bytes = tile_function(add_code_products, lanes=PANEL)
_row_minima = minima_function(ROWS, PANEL)


class Bounds(NamedTuple):
    margins: Floats
    labels: Labels
    upper: Floats
    lower: Floats  #: the least over all groups
    stored: Floats  #: by row and group
    travelled: Floats  #: each group's total drift; minus infinity pads it to whole vectors

    def of(self, rows: slice) -> "Bounds":
        margins, labels, upper, lower, stored, travelled = self
        return Bounds(margins, labels[rows], upper[rows], lower[rows], stored[rows], travelled)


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

    def for_rows(self, rows: Quantised) -> "Screen":
        return self._replace(words=rows.codes.view(np.int32), terms=rows.terms)


class Block(NamedTuple):
    """One thread's scratch, by row of the block.

    A *score* is a squared distance. On the screen it is ``A² - sy`` of the quantiser's bound (2),
    less the row's own square.
    """

    rows: Floats
    least: Floats  #: each group's least score, the winner apart; minus infinity if it is skipped
    scores: Floats  #: by panel of a strip, then for each of `ROWS` rows
    lowest: Floats  #: the least of those: at first in each lane, and in the end for each row
    offsets: Int64s  #: of the row in `rows`, or in the screen's words
    biases: Int32s  #: what each product of its codes has too much
    factors: Floats  #: minus twice its step
    best: Floats
    best_group: Int32s  #: -1 if the row is settled
    failures: Int32s  #: by sixteen groups and then by row: a bit for each group that it must meet
    visitors: Indices  #: the rows that must meet one group


def transpose_panels(vectors: Numbers, length: int, members: Int32s, panels: Numbers) -> None:
    """Store the first `length` entries of each member in its lane of the panels."""
    parallel_for(_transpose, len(members), 2 * length, vectors, length, members, panels)


@kernel
def _transpose(
    start: int, stop: int, vectors: Numbers, length: int, members: Int32s, all_panels: Numbers
) -> None:
    for i in range(start, stop):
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
    start: int, stop: int, drifts: Floats, largest: float, bounds: Bounds, listed: Indices
) -> int:
    """Loosen the rows' bounds, and list the rows whose label they no longer prove."""
    uppers, lowers, count = pointer(bounds.upper), pointer(bounds.lower), 0
    up, down = bounds.margins[UP], bounds.margins[DOWN]
    for row in range(start, stop):
        upper = (uppers[row] + pointer(drifts)[pointer(bounds.labels)[row]]) * up
        lower = (lowers[row] - simd.fill(down, largest)) * down
        if upper >= lower:
            lower = _least_bound(bounds, row)
        uppers[row], lowers[row], pointer(listed)[count] = upper, lower, row
        count += upper >= lower
    return count


@helper
def _screened_upper(screen: Screen, row: int, centre: int, score: float) -> float:
    """Return the right side of the quantiser's bound (2): at least the squared distance."""
    x = advance(pointer(screen.terms), 4 * row)
    c = advance(pointer(screen.centre_terms), 4 * centre)
    square = np.float64(score) + x[SQUARE] + x[SLACK] + 2 * c[SLACK]
    square = square * (1 + screen.tolerance) * screen.unscale * screen.unscale
    is_bound = (x[SQUARE] < UNCLAMPED) & (c[SQUARE] < UNCLAMPED)
    return simd.fill(score, square if is_bound else np.inf)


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
def _panel_products(screen: Screen, slot: int, offsets: tuple[int, ...]) -> tuple[Vector, ...]:
    """Return the biased products of a panel with the rows at these offsets in the words."""
    panel = advance(pointer(screen.panels), slot * screen.n_words)
    if screen.has_bytes:
        return _panel_bytes(panel, pointer(screen.words), offsets, screen.n_words)
    return _panel_pairs(panel, pointer(screen.words), offsets, screen.n_words)


@kernel
def multiply(screen: Screen, out: Int32s) -> None:
    """Store each row's biased product with each slot. `out` has room for a multiple of `ROWS`."""
    (n_rows, stride), n_slots, offsets = screen.words.shape, out.shape[1], _NO_OFFSETS
    for first in range(0, n_rows, ROWS):
        for j in range(ROWS):
            offsets = simd.tuple_setitem(offsets, j, min(first + j, n_rows - 1) * stride)
        for slot in range(0, n_slots, PANEL):
            products = _panel_products(screen, slot, offsets)
            for j in range(ROWS):
                simd.store(pointer(out), (first + j) * n_slots + slot, products[j])


@helper
def _own_square(x: Pointer, centre: Pointer, stride: int) -> float:
    total = simd.fill(load_sixteen(x, 0), 0)
    for f in range(0, stride, PANEL):
        step = load_sixteen(x, f) - load_sixteen(centre, f)
        total = simd.fma(step, step, total)
    return simd.lane_sum(total)


@helper
def _mark_groups(
    rows: Pointer,
    n_rows: int,
    has_bounds: bool,
    screened: bool,
    groups: Groups,
    screen: Screen,
    bounds: Bounds,
    block: Block,
) -> None:
    """Tighten each row's upper bound, and mark its own group and those that it fails."""
    x, margins, labels = pointer(block.rows), pointer(bounds.margins), pointer(bounds.labels)
    width, stride = len(bounds.travelled), block.rows.shape[1]
    n_words, failures, size = screen.words.shape[1], pointer(block.failures), len(block.best)
    n_groups = (len(groups.members) - 1) // (PANEL * groups.span) + 1
    for i in range(n_rows):
        row = rows[i]
        own, slot = labels[row], pointer(groups.slot_of)[labels[row]]
        if screened:
            ahead = rows[min(i + _AHEAD, n_rows - 1)] * n_words
            for at in range(ahead, ahead + n_words, PANEL):
                simd.prefetch(pointer(screen.words), at)
            product, pointer(block.biases)[i] = _product_and_bias(screen, row, own)
            pointer(block.factors)[i] = -2 * pointer(screen.terms)[4 * row + STEP]
            step = simd.fill(x[0], product) * pointer(screen.panel_steps)[slot]
            score = simd.fma(step, pointer(block.factors)[i], pointer(screen.panel_lows)[slot])
            reach = upper_bound(_screened_upper(screen, row, own, score), margins)
        else:
            centre = advance(pointer(groups.centres), own * stride)
            reach = upper_bound(_own_square(advance(x, i * stride), centre, stride), margins)
            score = reach * reach * margins[UP]
        pointer(block.offsets)[i] = row * n_words if screened else i * stride
        pointer(block.best)[i], pointer(bounds.upper)[row] = score, reach
        if has_bounds and reach < pointer(bounds.lower)[row]:
            pointer(block.best_group)[i] = -1
            for at in range(width // PANEL):
                failures[at * size + i] = 0
            continue
        labels[row], pointer(block.best_group)[i] = NO_LABEL, width  # a spare column
        limit = reach if has_bounds else simd.fill(reach, np.inf)
        own_group = np.uint32(slot) // np.uint32(PANEL * groups.span)
        for at in range(0, width, PANEL):
            lower = load_sixteen(pointer(bounds.stored), row * width + at)
            lower = (lower - load_sixteen(pointer(bounds.travelled), at)) * margins[DOWN]
            numbers = simd.lane_numbers(lower) + at
            failed = ((lower <= limit) | (numbers == own_group)) & (numbers < n_groups)
            marks = simd.where(failed, simd.fill(lower, np.inf), -np.inf)
            simd.store(pointer(block.least), i * (width + PANEL) + at, marks)
            failures[at // PANEL * size + i] = simd.mask_bits(failed)


@helper
def _list_visitors(group: int, n_rows: int, block: Block) -> int:
    """List the rows that have marked a group, and count them. The last fills up its `ROWS`."""
    failures = advance(pointer(block.failures), group // PANEL * len(block.best))
    visitors, count = pointer(block.visitors), 0
    for first in range(0, n_rows, PANEL):
        marks = load_sixteen(failures, first) & (1 << group % PANEL)
        bits = simd.mask_bits((marks != 0) & (simd.lane_numbers(marks) < n_rows - first))
        count += simd.append_lanes(advance(visitors, count), bits, first, marks)
    simd.store(visitors, count, simd.fill(simd.load_line(visitors, 0), visitors[max(count - 1, 0)]))
    return count


@helper
def _score_strip(
    slots: tuple[int, int],
    visitors: Pointer,
    screened: bool,
    d: int,
    groups: Groups,
    screen: Screen,
    block: Block,
) -> None:
    """Fill in `block.scores` and `block.lowest`, for `ROWS` rows and a range of slots."""
    lowest, scores, offsets = pointer(block.lowest), pointer(block.scores), _NO_OFFSETS
    for j in range(ROWS):
        offsets = simd.tuple_setitem(offsets, j, pointer(block.offsets)[visitors[j]])
        simd.store(lowest, j * PANEL, simd.fill(load_sixteen(lowest, 0), np.inf))
    for slot in range(slots[0], slots[1], PANEL):
        if screened:
            products = _panel_products(screen, slot, offsets)
            lows = load_sixteen(pointer(screen.panel_lows), slot)
            steps = load_sixteen(pointer(screen.panel_steps), slot)
            for j in range(ROWS):
                values = simd.convert(products[j] - pointer(block.biases)[visitors[j]], scores)
                values = simd.fma(values * steps, pointer(block.factors)[visitors[j]], lows)
                simd.store(scores, j * PANEL, values)
                simd.store(lowest, j * PANEL, simd.minimum(load_sixteen(lowest, j * PANEL), values))
        else:
            panel = advance(pointer(groups.panels), slot * d)
            squares = sixteen_squares(panel, pointer(block.rows), offsets, d)
            for j in range(ROWS):
                values = squares[j]
                simd.store(scores, j * PANEL, values)
                simd.store(lowest, j * PANEL, simd.minimum(load_sixteen(lowest, j * PANEL), values))
        scores = advance(scores, ROWS * PANEL)
    simd.store(lowest, 0, _row_minima(lowest))


@helper
def _keep_best(
    slots: tuple[int, int],
    visitors: Pointer,
    count: int,
    rows: Pointer,
    groups: Groups,
    labels: Pointer,
    block: Block,
) -> None:
    """Update each row's best centre, and its least score in the group, after `_score_strip`."""
    best, best_group = pointer(block.best), pointer(block.best_group)
    group = np.uint32(slots[0]) // np.uint32(PANEL * groups.span)
    for j in range(count):
        i, least = visitors[j], pointer(block.lowest)[j]
        own = advance(pointer(block.least), i * block.least.shape[1])
        if least > best[i]:
            own[group] = simd.minimum(own[group], least)
            continue
        others = simd.fill(load_sixteen(own, 0), np.inf)
        for slot in range(slots[0], slots[1], PANEL):
            values = load_sixteen(pointer(block.scores), (slot - slots[0]) * ROWS + j * PANEL)
            bits, winner = simd.mask_bits(values == least), -1
            if bits:
                centre = pointer(groups.members)[slot + simd.first_bit(bits)]
                if least < best[i] or centre < labels[rows[i]]:
                    own[best_group[i]] = simd.minimum(own[best_group[i]], best[i])
                    best[i], best_group[i], labels[rows[i]] = least, group, centre
                    winner = simd.first_bit(bits)
            is_winner = simd.lane_numbers(values) == winner
            others = simd.minimum(others, simd.where(is_winner, np.inf, values))
        own[group] = simd.minimum(own[group], simd.least(others))


@helper
def _renew_bounds(
    rows: Pointer, n_rows: int, screened: bool, screen: Screen, bounds: Bounds, block: Block
) -> None:
    margins, width = pointer(bounds.margins), len(bounds.travelled)
    for i in range(n_rows):
        if pointer(block.best_group)[i] < 0:
            continue
        row, square = rows[i], pointer(block.best)[i]
        stored = advance(pointer(bounds.stored), row * width)
        terms = advance(pointer(screen.terms), 4 * row)
        for at in range(0, width, PANEL):
            squares = scores = load_sixteen(pointer(block.least), i * (width + PANEL) + at)
            if screened:  # the left side of the quantiser's bound (2)
                squares = simd.maximum(scores + (terms[SQUARE] - terms[SLACK]), 0)
                squares = squares * screen.unscale * (screen.unscale * (1 - screen.tolerance))
            fresh = lower_bound(squares, margins) + load_sixteen(pointer(bounds.travelled), at)
            kept = load_sixteen(stored, at)
            simd.store(stored, at, simd.where(scores > -np.inf, fresh * margins[DOWN], kept))
        if screened:
            square = _screened_upper(screen, row, pointer(bounds.labels)[row], square)
        pointer(bounds.upper)[row] = upper_bound(square, margins)
        pointer(bounds.lower)[row] = _least_bound(bounds, row)


@kernel
def settle(
    listed: Indices,
    has_bounds: bool,
    screened: bool,
    screen: Screen,
    source: Int64s,
    groups: Groups,
    bounds: Bounds,
    block: Block,
) -> int:
    """Relabel the listed rows, a block at a time, and count the panels that they have met.

    If `screened`, their bounds may still overlap.
    """
    d, labels, n_met = source[N_FEATURES], pointer(bounds.labels), 0
    n_slots, size = len(groups.members), PANEL * groups.span
    for start in range(0, len(listed), len(block.best)):
        rows, n_rows = advance(pointer(listed), start), min(len(block.best), len(listed) - start)
        if not screened:
            read_listed(source, rows, n_rows, pointer(block.rows), block.rows.shape[1], 1)
        _mark_groups(rows, n_rows, has_bounds, screened, groups, screen, bounds, block)
        for start_slot in range(0, n_slots, size):
            count = _list_visitors(start_slot // size, n_rows, block)
            stop_slot = min(start_slot + size, n_slots)
            n_met += count * (stop_slot - start_slot) // PANEL
            for first in range(start_slot, stop_slot, STRIP * PANEL):
                slots = first, min(first + STRIP * PANEL, stop_slot)
                for at in range(0, count, ROWS):
                    visitors = advance(pointer(block.visitors), at)
                    _score_strip(slots, visitors, screened, d, groups, screen, block)
                    _keep_best(slots, visitors, min(ROWS, count - at), rows, groups, labels, block)
        _renew_bounds(rows, n_rows, screened, screen, bounds, block)
    return n_met
