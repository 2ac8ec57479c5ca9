"""The CPU's `UmapKernels`. The rows of a group are the lanes of a vector."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import exp, log
from gpuclust.backends.families.umap import (
    CLIP,
    GROUP,
    LEAST_BITS,
    MOST_BITS,
    NEWTON_STEPS,
    SOFTENING,
    TINY,
    Epoch,
    Forces,
    Schedule,
)
from gpuclust.backends.records import Graph
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float32s, Float64s, Int32s

_load = simd.loader(lanes=GROUP)


def memberships(distances: Float64s, total: float) -> Float64s:
    out = np.empty_like(distances)
    parallel_for(_memberships, len(out), 60 * out.shape[1], distances, total, out)
    return out


@kernel
def _memberships(start: int, stop: int, distances: Float64s, total: float, out: Float64s) -> None:
    k = distances.shape[1]
    for row in range(start, stop):
        d = simd.advance(simd.pointer(distances), row * k)
        weights = simd.advance(simd.pointer(out), row * k)
        beta, length, nearest = 0.0, 1e-300, d[0]
        for j in range(k):
            weights[j], length = 1.0, length + d[j]
        for _ in range(NEWTON_STEPS):
            mass = slope = 0.0
            for j in range(k):
                mass, slope = mass + weights[j], slope + weights[j] * (d[j] - nearest)
            if mass <= total or slope == 0:
                break
            beta = simd.minimum(beta + log(mass / total) * mass / slope, 1000 * k / length)
            for j in range(k):
                weights[j] = exp(beta * (nearest - d[j]))


def fill_schedule(
    graph: Graph, rows: Int32s, places: Int32s, spacings: Float64s, out: Schedule
) -> None:
    cost = (20 * len(graph.indices) + 4 * out.partners.size) / len(rows)
    parallel_for(_fill_schedule, len(rows), cost, graph, rows, places, spacings, out)


@kernel
def _fill_schedule(
    start: int,
    stop: int,
    graph: Graph,
    rows: Int32s,
    places: Int32s,
    spacings: Float64s,
    out: Schedule,
) -> None:
    (indptr, indices, weights, _), (starts, partners) = graph, out
    for place in range(start, stop):
        row, group, lane = rows[place], place // GROUP, place % GROUP
        step, phase, position, covered = starts[group], 0, 0.5, 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            partner, covered = places[indices[entry]], covered + weights[entry]
            while position * spacings[place] < covered and step < starts[group + 1]:
                partners[phase, step, lane] = partner
                position, phase = position + 1, phase + 1
                if phase == len(partners):
                    step, phase = step + 1, 0


def run_epoch(
    moving: Float32s, fixed: Float32s, out: Float32s, epoch: Epoch, forces: Forces
) -> None:
    n_groups = len(epoch.starts) - 1
    cost = len(epoch.partners) / n_groups * (2 + forces.n_negatives) * (50 + 20 * len(out))
    parallel_for(_run_epoch, n_groups, cost, moving, fixed, out, epoch, forces, multiple=1)


@kernel
def _run_epoch(
    start: int,
    stop: int,
    moving: Float32s,
    fixed: Float32s,
    out: Float32s,
    epoch: Epoch,
    forces: Forces,
) -> None:
    n_components, width, n = len(out), fixed.shape[1], epoch.n_fixed
    own, gathered = np.empty((2, n_components * GROUP), np.float32)
    y, others, table = simd.pointer(own), simd.pointer(gathered), simd.pointer(fixed)
    for group in range(start, stop):
        first = group * GROUP
        for c in range(n_components):
            simd.store(y, c * GROUP, _load(simd.pointer(moving), c * out.shape[1] + first))
        state = _first_state(epoch.seed, group)
        for step in range(epoch.starts[group], epoch.starts[group + 1]):
            partners = _load(simd.pointer(epoch.partners), step * GROUP)
            rates = simd.where(partners >= 0, simd.fill(_load(y, 0), epoch.learning_rate), 0)
            _gather(table, width, simd.maximum(partners, 0), n_components, others)
            s, q = _separation(y, others, GROUP, n_components, forces)
            _move(y, others, GROUP, n_components, q * -forces.attraction / (s * (q + 1)), rates)
            for _ in range(forces.n_negatives):
                state, shift = _draw(state, n - 1)
                at = first + 1 + shift
                at -= n if at >= n else 0
                source, stride = simd.advance(table, at), width
                if at + GROUP > n:  # the run of random rows wraps round the end
                    source, stride = others, GROUP
                    for i in range(n_components * GROUP):
                        others[i] = table[i // GROUP * width + (at + i % GROUP) % n]
                s, q = _separation(y, source, stride, n_components, forces)
                push = forces.repulsion / ((s + SOFTENING) * (q + 1))
                _move(y, source, stride, n_components, push, rates)
        for c in range(n_components):
            simd.store(simd.pointer(out), c * out.shape[1] + first, _load(y, c * GROUP))


@helper
def _first_state(seed: int, group: int) -> np.uint64:
    state = np.uint64(seed) + np.uint64(group) * np.uint64(0x9E3779B97F4A7C15)
    return (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)


@helper
def _draw(state: np.uint64, count: int) -> tuple[np.uint64, int]:
    """Return a linear congruential generator's next state, and a number below `count`."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.int64((state >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


@helper
def _gather(
    table: simd.Pointer, width: int, places: simd.Vector, n_components: int, out: simd.Pointer
) -> None:
    for c in range(n_components):
        simd.store(out, c * GROUP, simd.gather(simd.advance(table, c * width), places))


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
        position = _load(y, c * GROUP)
        force = push * (position - _load(others, c * stride))
        force = simd.minimum(simd.maximum(force, -CLIP), CLIP)
        simd.store(y, c * GROUP, simd.fma(force, rates, position))
