"""The CPU's `UmapKernels`. The rows of a group are the lanes of a vector."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.families.umap import (
    CLIP,
    GROUP,
    LEAST_BITS,
    MOST_BITS,
    PERIOD,
    SOFTENING,
    TINY,
    Epoch,
    Forces,
    Schedule,
)
from gpuclust.backends.records import Graph
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, parallel_for, scratch
from gpuclust.host.types import Float32s, Int32s, Int64s

_load = simd.loader(lanes=GROUP)


def fill_schedule(
    graph: Graph, rows: Int32s, places: Int32s, counts: Int64s, out: Schedule
) -> None:
    cost = (20 * len(graph.indices) + 4 * out.partners.size) / len(rows)
    parallel_for(_fill_schedule, len(rows), cost, graph, rows, places, counts, out)


@kernel
def _fill_schedule(
    start: int,
    stop: int,
    graph: Graph,
    rows: Int32s,
    places: Int32s,
    counts: Int64s,
    out: Schedule,
) -> None:
    (indptr, indices, weights, _), (starts, partners) = graph, out
    for place in range(start, stop):
        begin, end, count = indptr[rows[place]], indptr[rows[place] + 1], counts[place]
        first_step, sample, total, covered = starts[place // GROUP], 0, 0.0, 0.0
        for entry in range(begin, end):
            total += weights[entry]
        for entry in range(begin, end):
            partner, covered = places[indices[entry]], covered + weights[entry]
            while (sample + 0.5) * total < covered * count:
                phase = sample % PERIOD
                n_steps = (count - phase + PERIOD - 1) // PERIOD
                step = sample // PERIOD + phase * n_steps // PERIOD
                step -= n_steps if step >= n_steps else 0
                partners[phase, first_step + step, place % GROUP] = partner
                sample += 1


def run_epoch(
    moving: Float32s, fixed: Float32s, out: Float32s, epoch: Epoch, forces: Forces
) -> None:
    n_groups = len(epoch.starts) - 1
    cost = len(epoch.partners) / n_groups * (2 + forces.n_negatives) * (50 + 20 * len(out))

    def worker(chunks: Chunks) -> None:
        room = scratch(2 * len(out) * GROUP, np.float32)
        for start, stop in chunks:
            _run_epoch(start, stop, moving, fixed, out, epoch, forces, room)

    parallel(worker, n_groups, cost, multiple=1)


@kernel
def _run_epoch(
    start: int,
    stop: int,
    moving: Float32s,
    fixed: Float32s,
    out: Float32s,
    epoch: Epoch,
    forces: Forces,
    room: Float32s,
) -> None:
    n_components, n_places, width, n = len(out), out.shape[1], fixed.shape[1], epoch.n_fixed
    y, table = simd.pointer(room), simd.pointer(fixed)  # y holds a group's positions as they move
    others = simd.advance(y, n_components * GROUP)
    for group in range(start, stop):
        first, state, shift = group * GROUP, _first_state(epoch.seed, group), n
        old, new = simd.advance(simd.pointer(moving), first), simd.advance(simd.pointer(out), first)
        for c in range(n_components):
            simd.store(y, c * GROUP, _load(old, c * n_places))
        first_step, n_steps = epoch.starts[group], epoch.starts[group + 1] - epoch.starts[group]
        for turn in range(n_steps):
            step = first_step + (epoch.seed + turn) % n_steps
            partners = _load(simd.pointer(epoch.partners), step * GROUP)
            rates = simd.where(partners >= 0, simd.fill(_load(y, 0), epoch.learning_rate), 0)
            for c in range(n_components):
                column = simd.advance(table, c * width)
                simd.store(others, c * GROUP, simd.gather(column, simd.maximum(partners, 0)))
            s, q = _separation(y, others, GROUP, n_components, forces)
            pull = q * -forces.attraction / (s * (q + 1))
            _move(y, others, GROUP, n_components, pull, rates)
            for _ in range(forces.n_negatives):
                if (shift := shift + GROUP) >= n - 1:
                    state, shift = _draw(state, n - 1)
                at = first + 1 + shift
                at -= n if at >= n else 0
                source, stride = simd.advance(table, at), width
                if at + GROUP > n:  # the run of random rows wraps round the end
                    source, stride = others, GROUP
                    _copy_wrapped(table, width, at, n, n_components, others)
                s, q = _separation(y, source, stride, n_components, forces)
                push = forces.repulsion / ((s + SOFTENING) * (q + 1))
                _move(y, source, stride, n_components, push, rates)
        for c in range(n_components):
            velocity = _load(old, c * n_places) - _load(new, c * n_places)
            position = simd.fma(velocity, epoch.momentum, _load(y, c * GROUP))
            simd.store(new, c * n_places, position)


@helper
def _first_state(seed: int, group: int) -> np.uint64:
    state = np.uint64(seed) + np.uint64(group) * np.uint64(0x9E3779B97F4A7C15)
    return (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)


@helper
def _draw(state: np.uint64, count: int) -> tuple[np.uint64, np.int64]:
    """Return a linear congruential generator's next state, and a number below `count`."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.int64((state >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


@helper
def _copy_wrapped(
    table: simd.Pointer, width: int, at: int, n: int, n_components: int, out: simd.Pointer
) -> None:
    for lane in range(GROUP):
        for c in range(n_components):
            out[c * GROUP + lane] = table[c * width + at]
        at = at + 1 if at + 1 < n else 0


@helper
def _separation(
    y: simd.Pointer, others: simd.Pointer, stride: int, n_components: int, forces: Forces
) -> tuple[simd.Vector, simd.Vector]:
    """Return the squared distances s, and q of `Forces`."""
    s = simd.fill(_load(y, 0), TINY)
    for c in range(n_components):
        difference = _load(y, c * GROUP) - _load(others, c * stride)
        s = simd.fma(difference, difference, s)
    bits = simd.fma(simd.convert(simd.as_bits(s), np.float32), forces.b, forces.bias)
    bits = simd.minimum(simd.maximum(bits, LEAST_BITS), MOST_BITS)
    return s, simd.from_bits(simd.convert(bits, np.int32))


@helper
def _move(
    y: simd.Pointer,
    others: simd.Pointer,
    stride: int,
    n_components: int,
    push: simd.Vector,
    rates: simd.Vector,
) -> None:
    for c in range(n_components):
        force = push * (_load(y, c * GROUP) - _load(others, c * stride))
        force = simd.minimum(simd.maximum(force, -CLIP), CLIP)
        simd.store(y, c * GROUP, simd.fma(force, rates, _load(y, c * GROUP)))
