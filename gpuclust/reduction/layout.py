"""UMAP's layout of a graph: stochastic gradient descent, in synchronous epochs."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.umap import GROUP, Epoch, Forces, Schedule, umap_kernels
from gpuclust.backends.records import Graph
from gpuclust.host import progress
from gpuclust.host.threads import round_up
from gpuclust.host.types import Float32s, Float64s, Int32s, Int64s
from gpuclust.rows.random import draw_seed

PERIOD = 16  # epochs in a schedule, which so rounds weights to sixteenths
PHASE_STRIDE = 7  # spreads an edge's consecutive samples over the period
MOST_STEPS = 64  # in an epoch; a hub samples its edges more thinly, and holds nothing up
ATTRACTION = 2
#: How a new row is drawn towards its neighbours.
SETTLING_EPOCHS, SETTLING_STEPS, SETTLING_RATE = 64, 4, 0.25


class Descent(NamedTuple):
    a: float
    b: float
    repulsion_strength: float
    n_negatives: int
    n_epochs: int
    learning_rate: float

    def forces(self, ends: int) -> Forces:
        """`ends` is how many of an edge's two directions pull a row."""
        mantissa, exponent = math.frexp(self.a)  # so that no library's logarithm is needed
        log_a = exponent + 2 * mantissa - 2
        bias = (log_a + 127 * (1 - self.b)) * 2**23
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
    xp, n, sums = backend.xp, graph.n_rows, degrees(backend, graph)
    rows = xp.argsort(-sums, kind="stable").astype(np.int32)  # a group's rows need equal steps
    places, sums = xp.empty_like(rows), sums[rows]
    places[rows] = xp.arange(n, dtype=np.int32)
    steps = xp.minimum(-xp.floor(-sums[::GROUP]), MOST_STEPS).astype(np.int64)
    schedule = _empty_schedule(backend, steps)
    spacings = xp.maximum(sums / MOST_STEPS, 1.0) / PERIOD
    kernels, forces = umap_kernels(backend), descent.forces(ends=ATTRACTION)
    kernels.fill_schedule(graph, rows, places, spacings, schedule)
    positions = _by_component(backend, start[rows])
    moved = xp.empty_like(positions)
    for partners, rate in _epochs(schedule, descent):
        epoch = Epoch(schedule.starts, partners, rate, draw_seed(rng), n)
        kernels.run_epoch(positions, positions, moved, epoch, forces)
        positions, moved = moved, positions
    return xp.ascontiguousarray(positions[:, places].T)


def settle(
    backend: Backend, graph: Graph, start: Float32s, embedding: Float32s, a: float, b: float
) -> Float32s:
    """Return where new rows come to rest, from `start`, among the `embedding` that they link to.

    Nothing pushes them, which would drive them to the rims of the clusters. So nothing is random
    either, and a row's position does not depend on the other new rows.
    """
    xp, m, n = backend.xp, graph.n_rows, graph.n_columns
    schedule = _empty_schedule(backend, xp.full(math.ceil(m / GROUP), SETTLING_STEPS, np.int64))
    spacings = degrees(backend, graph) / (SETTLING_STEPS * PERIOD)
    kernels, descent = umap_kernels(backend), Descent(a, b, 0.0, 0, SETTLING_EPOCHS, SETTLING_RATE)
    rows, places = xp.arange(m, dtype=np.int32), xp.arange(n, dtype=np.int32)
    kernels.fill_schedule(graph, rows, places, spacings, schedule)
    positions, fixed = _by_component(backend, start), _by_component(backend, embedding)
    for partners, rate in _epochs(schedule, descent):
        epoch = Epoch(schedule.starts, partners, rate, 0, n)
        kernels.run_epoch(positions, fixed, positions, epoch, descent.forces(ends=1))
    return xp.ascontiguousarray(positions[:, :m].T)


def _empty_schedule(backend: Backend, steps: Int64s) -> Schedule:
    xp = backend.xp
    starts = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(steps)])
    return Schedule(starts, xp.full((PERIOD, int(starts[-1]), GROUP), -1, np.int32))


def _epochs(schedule: Schedule, descent: Descent) -> Iterator[tuple[Int32s, float]]:
    """Yield each epoch's partners, and its learning rate, which falls evenly to zero."""
    for number in progress.steps(range(descent.n_epochs), "laying out"):
        rate = descent.learning_rate * (1 - number / descent.n_epochs)
        yield schedule.partners[number * PHASE_STRIDE % PERIOD], rate


def _by_component(backend: Backend, positions: Float32s) -> Float32s:
    """Return the transpose, padded to whole groups."""
    n, n_components = positions.shape
    columns = backend.xp.zeros((n_components, round_up(n, GROUP)), np.float32)
    columns[:, :n] = positions.T
    return columns
