"""UMAP's layout of a graph: stochastic gradient descent, in synchronous epochs."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.umap import GROUP, PERIOD, Epoch, Forces, Schedule, umap_kernels
from gpuclust.backends.records import Graph
from gpuclust.host import progress
from gpuclust.host.threads import round_up
from gpuclust.host.types import Float32s, Float64s, Int32s, Int64s
from gpuclust.rows.random import draw_seed, generator, row_uniforms

PHASE_STRIDE = 7  # spreads an edge's consecutive samples over the period
MOST_STEPS = 64  # in an epoch; a hub samples its edges more thinly, and holds nothing up
#: A row cannot hand a push on to its neighbours before the next epoch, so clusters drift apart more
#: slowly than in serial descent. Short steps with momentum reach the same cross-entropy as it does.
MOMENTUM, STEP_SHARE = 0.8, 1 / 8
BITS_OF_ONE = 127 - 0.057  #: on average, a float32's bits over 2^23 are its log2 plus this
#: How a new row is drawn towards its neighbours.
SETTLING_EPOCHS, SETTLING_STEPS, SETTLING_RATE = 64, 4, 8.0


class Descent(NamedTuple):
    a: float
    b: float
    repulsion_strength: float
    n_negatives: int
    n_epochs: int
    learning_rate: float

    def forces(self, ends: int) -> Forces:
        """`ends` is how many of an edge's two directions pull a row."""
        log_a = round(math.log2(self.a), 4)  # libraries differ in its last digit
        bias = (log_a + BITS_OF_ONE * (1 - self.b)) * 2**23
        repulsion = 2 * self.b * self.repulsion_strength
        return Forces(self.b, bias, 2 * self.b * ends, repulsion, self.n_negatives)


@functools.cache
def fit_curve(spread: float, min_dist: float) -> tuple[float, float]:
    """Return a and b, for which ``1 / (1 + a · d^2b)`` is flat up to `min_dist` and then decays.

    They are rounded, since the last digits of a fit differ between machines.
    """
    from scipy.optimize import curve_fit

    d = np.linspace(0, 3, 300)[1:]  # in units of the spread
    wanted = np.minimum(np.exp(min_dist / spread - d), 1)
    (a, b), _ = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), d, wanted)
    return float(f"{a / spread ** (2 * b):.4g}"), float(f"{b:.4g}")


def degrees(backend: Backend, graph: Graph) -> Float64s:
    sums = backend.block_memory(graph.n_rows, 4)
    backend.sparse_product(graph, backend.xp.ones((graph.n_columns, 4)), sums)
    return backend.xp.ascontiguousarray(sums[:, 0])


def lay_out(
    backend: Backend, graph: Graph, start: Float32s, descent: Descent, rng: np.random.Generator
) -> Float32s:
    """Return the positions that the rows of a symmetric graph reach from `start`."""
    xp, n, graph = backend.xp, graph.n_rows, _rounded(backend, graph)
    counts = xp.minimum(degrees(backend, graph), MOST_STEPS * PERIOD).astype(np.int64)
    rows = _by_falling_count(backend, counts, draw_seed(rng))  # a group's rows need equal steps
    places = xp.empty_like(rows)
    places[rows] = xp.arange(n, dtype=np.int32)
    schedule = _schedule(backend, graph, rows, places, counts[rows])
    del graph
    kernels, forces = umap_kernels(backend), descent.forces(ends=2)
    positions = _by_component(backend, start[rows])
    moved = positions.copy()
    for epoch in _epochs(schedule, descent, n, rng):
        kernels.run_epoch(positions, positions, moved, epoch, forces)
        positions, moved = moved, positions
    return xp.ascontiguousarray(positions[:, places].T)


def settle(
    backend: Backend, graph: Graph, start: Float32s, embedding: Float32s, a: float, b: float
) -> Float32s:
    """Return where new rows come to rest, from `start`, among the `embedding` that they link to.

    Nothing pushes them, which would drive them to the rims of the clusters. So a row's position
    does not depend on the other new rows either.
    """
    xp, m, n = backend.xp, graph.n_rows, graph.n_columns
    rows, places = xp.arange(m, dtype=np.int32), xp.arange(n, dtype=np.int32)
    counts = xp.full(m, SETTLING_STEPS * PERIOD, np.int64)
    schedule = _schedule(backend, graph, rows, places, counts)
    kernels, descent = umap_kernels(backend), Descent(a, b, 0.0, 0, SETTLING_EPOCHS, SETTLING_RATE)
    positions, fixed = _by_component(backend, start), _by_component(backend, embedding)
    for epoch in _epochs(schedule, descent, n, generator(0)):  # in place, so without momentum
        kernels.run_epoch(positions, fixed, positions, epoch, descent.forces(ends=1))
    return xp.ascontiguousarray(positions[:, :m].T)


def _rounded(backend: Backend, graph: Graph) -> Graph:
    """Return how often each edge pulls in a period.

    A weight's own low bits round it at random, and so alike in both directions.
    """
    counts = graph.weights * 2.0**20
    counts -= backend.xp.floor(counts)
    counts += graph.weights * PERIOD
    return graph._replace(weights=backend.xp.floor(counts))


def _by_falling_count(backend: Backend, counts: Int64s, seed: int) -> Int32s:
    """Return the rows in that order. Ties are shuffled, since runs of them serve as random rows."""
    xp, n = backend.xp, len(counts)
    keys = (row_uniforms(xp, seed, 0, n) * 2**20).astype(np.int64) - counts * 2**20
    return (xp.sort(keys * 2**32 + xp.arange(n)) & (2**32 - 1)).astype(np.int32)


def _schedule(
    backend: Backend, graph: Graph, rows: Int32s, places: Int32s, counts: Int64s
) -> Schedule:
    """Return a schedule with these `counts` of samples, which must not rise."""
    xp, steps = backend.xp, (counts[::GROUP] + (PERIOD - 1)) // PERIOD
    starts = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(steps)])
    schedule = Schedule(starts, xp.full((PERIOD, int(starts[-1]), GROUP), -1, np.int32))
    umap_kernels(backend).fill_schedule(graph, rows, places, counts, schedule)
    return schedule


def _epochs(
    schedule: Schedule, descent: Descent, n_fixed: int, rng: np.random.Generator
) -> Iterator[Epoch]:
    """Yield the epochs, over which the learning rate and the momentum fall to zero."""
    for number in progress.steps(range(descent.n_epochs), "laying out"):
        done, seed = number / descent.n_epochs, int(rng.random() * 2**30)
        partners = schedule.partners[number * PHASE_STRIDE % PERIOD]
        rate = STEP_SHARE * descent.learning_rate * (1 - done)
        yield Epoch(schedule.starts, partners, rate, MOMENTUM * (1 - done * done), seed, n_fixed)


def _by_component(backend: Backend, positions: Float32s) -> Float32s:
    """Return the transpose, padded to whole groups."""
    n, n_components = positions.shape
    columns = backend.xp.zeros((n_components, round_up(n, GROUP)), np.float32)
    columns[:, :n] = positions.T
    return columns
