"""The loops of `groups`. Centres are in lanes and rows are broadcast: lists need no packing."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import DOWN, UP
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import add_pair_products, pair_products, tile_function
from gpuclust.backends.cpu.read import N_FEATURES, read_listed
from gpuclust.backends.cpu.simd import Pointer, Vector, advance, load_sixteen, pointer
from gpuclust.backends.cpu.tiles import lower_bound, sixteen_squares, upper_bound
from gpuclust.backends.quantised import SLACK, SQUARE, STEP, UNCLAMPED
from gpuclust.host.jit import helper, kernel
from gpuclust.host.types import Float32s, Floats, Indices, Int32s, Int64s, Labels

PANEL = 16
ROWS = 8 if simd.AVX512 else 4  # broadcast against a panel at once: as many as registers hold
NO_LABEL = np.iinfo(np.int32).max
_NO_OFFSETS = (0,) * ROWS
_AHEAD = 4  # rows whose codes are fetched early
_panel_products = tile_function(add_pair_products, lanes=PANEL)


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
    """Quantised rows and centres. Each int32 holds a pair of codes."""

    unscale: float  #: from the quantiser's units to the rows'
    tolerance: float
    pairs: Int32s
    terms: Float32s
    centre_pairs: Int32s
    centre_terms: Float32s
    panels: Int32s
    panel_lows: Floats  #: each slot's square less its slack
    panel_steps: Floats


class Block(NamedTuple):
    """One thread's scratch, by row of the block."""

    rows: Floats
    least: Floats  #: each group's least square, the winner apart; -1 if the group is skipped
    results: Floats
    offsets: Int64s  #: of the row in `rows`, or in the screen's pairs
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
def _screened_own(screen: Screen, row: int, own: int, slot: int) -> float:
    """Return an upper bound on the squared distance to the row's centre."""
    stride = screen.pairs.shape[1]
    x, c = (
        advance(pointer(screen.pairs), row * stride),
        advance(pointer(screen.centre_pairs), own * stride),
    )
    total = simd.fill(load_sixteen(x, 0), 0)
    for at in range(0, stride, PANEL):
        total = pair_products(total, load_sixteen(x, at), load_sixteen(c, at))
    low, step = pointer(screen.panel_lows)[slot], pointer(screen.panel_steps)[slot]
    lower = _screened_lower(screen, row, simd.fill(low, simd.lane_sum(total)), low, step)
    return _screened_upper(screen, row, own, simd.fill(low, lower))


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
    if not screened:
        read_listed(source, rows, len(listed), x, stride, 1)
    for group in range(n_groups):
        lists[group * list_size] = 0
    for i in range(len(listed)):
        row, reach = rows[i], simd.fill(x[0], np.inf)
        own, slot = labels[row], pointer(groups.slot_of)[labels[row]]
        pointer(block.best_group)[i] = -1
        pointer(block.offsets)[i] = row * screen.pairs.shape[1] if screened else i * stride
        if has_bounds:
            if screened:
                ahead = rows[min(i + _AHEAD, len(listed) - 1)] * screen.pairs.shape[1]
                for at in range(ahead, ahead + screen.pairs.shape[1], PANEL):
                    simd.prefetch(pointer(screen.pairs), at)
                square = _screened_own(screen, row, own, slot)
            else:
                centre = advance(pointer(groups.centres), own * stride)
                square = _own_square(advance(x, i * stride), centre, stride)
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
def _scan_groups(
    listed: Indices,
    screened: bool,
    source: Int64s,
    groups: Groups,
    screen: Screen,
    bounds: Bounds,
    block: Block,
) -> None:
    """Run each list against its group's panels, and then renew the rows' labels and bounds."""
    margins, labels, rows = pointer(bounds.margins), pointer(bounds.labels), pointer(listed)
    best, best_group, results = (
        pointer(block.best),
        pointer(block.best_group),
        pointer(block.results),
    )
    d, width = source[N_FEATURES], len(bounds.travelled)
    n_pairs = (d + 1) // 2
    for slot in range(0, len(groups.members), PANEL):
        group = slot // (PANEL * groups.span)
        entries = advance(pointer(block.lists), group * block.lists.shape[1] + 1)
        lows = load_sixteen(pointer(screen.panel_lows), slot)
        steps = load_sixteen(pointer(screen.panel_steps), slot)
        for first in range(0, entries[-1], ROWS):
            count, offsets = min(ROWS, entries[-1] - first), _NO_OFFSETS
            for j in range(ROWS):
                offset = pointer(block.offsets)[entries[first + min(j, count - 1)]]
                offsets = simd.tuple_setitem(offsets, j, offset)
            if screened:
                panel = advance(pointer(screen.panels), slot * n_pairs)
                products = _panel_products(panel, pointer(screen.pairs), offsets, n_pairs)
                for j in range(ROWS):
                    simd.store(results, j * PANEL, simd.convert(products[j], results))
            else:
                panel = advance(pointer(groups.panels), slot * d)
                squares = sixteen_squares(panel, pointer(block.rows), offsets, d)
                for j in range(ROWS):
                    simd.store(results, j * PANEL, squares[j])
            for j in range(count):
                i, values = entries[first + j], load_sixteen(results, j * PANEL)
                if screened:
                    values = _screened_lower(screen, rows[i], values, lows, steps)
                least, own = simd.lowest(values), advance(pointer(block.least), i * (width + PANEL))
                if least <= best[i]:
                    lane = simd.first_bit(simd.mask_bits(values == least))
                    centre = pointer(groups.members)[slot + lane]
                    if least < best[i] or centre < labels[rows[i]]:
                        own[best_group[i]] = simd.minimum(own[best_group[i]], best[i])
                        best[i], best_group[i], labels[rows[i]] = least, group, centre
                        others = simd.where(simd.lane_numbers(values) == lane, np.inf, values)
                        least = simd.lowest(others)
                own[group] = simd.minimum(own[group], least)
    for i in range(len(listed)):
        if best_group[i] < 0:
            continue
        row, stored = rows[i], advance(pointer(bounds.stored), rows[i] * width)
        for at in range(0, width, PANEL):
            values = load_sixteen(pointer(block.least), i * (width + PANEL) + at)
            fresh = lower_bound(values, margins) + load_sixteen(pointer(bounds.travelled), at)
            kept = load_sixteen(stored, at)
            simd.store(stored, at, simd.where(values >= 0, fresh * margins[DOWN], kept))
        square = _screened_upper(screen, row, labels[row], best[i]) if screened else best[i]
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
) -> None:
    """Relabel the listed rows, a block at a time. If `screened`, their bounds may still overlap."""
    for first in range(0, len(listed), len(block.best)):
        some = listed[first : first + len(block.best)]
        _list_groups(some, has_bounds, screened, source, groups, screen, bounds, block)
        _scan_groups(some, screened, source, groups, screen, bounds, block)
