"""Approximate nearest neighbours: random trees, then NN-descent (Dong, Charikar and Li, 2011).

Each row keeps a list of the nearest rows that it has met. It first meets those that share a leaf
with it. Then, in each round, the rows around any one row meet each other, since a neighbour's
neighbour is a likely neighbour. A round takes its neighbourhoods from the lists as they were when
it began, so the result depends on nothing but the rows.

When the rounds stall short of the wanted recall, another *stage* starts, with longer lists, and
more trees with larger leaves. Costs are in the cycles of `backends.neighbors` on any back end.
"""

import itertools
import math
from collections.abc import Callable
from decimal import Context, Decimal
from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.nndescent import (
    LIST_MULTIPLE,
    MOST_FEATURES,
    NEW,
    Groups,
    descent_kernels,
)
from gpuclust.backends.neighbors import (
    SCREEN_LIST_CYCLES,
    Neighbors,
    screen_cycles,
    tree_cycles,
    tree_list_cycles,
)
from gpuclust.backends.quantised import BYTES, Quantiser, example_rows
from gpuclust.backends.records import Metric, Norm, Points
from gpuclust.host import progress
from gpuclust.host.threads import round_up
from gpuclust.host.types import Int32s
from gpuclust.neighbors.duplicates import Copies
from gpuclust.neighbors.random_trees import random_leaves
from gpuclust.neighbors.recall import (
    Estimate,
    MeasuredNeighbors,
    RecallSample,
    sample_size,
)

SHORTEST_LIST, MOST_GROWTH = 16, 4  # the latter bounds the memory
ROW_PAIRS = 60  # pairs that cost as much as sorting a row into a leaf or a neighbourhood
STALLED = 1.2  # a round that multiplies the odds of a right neighbour by less is a stage's last
STAGE_COST, STAGE_GAIN = 2.3, 2.0  # a stage's usual factors on the last one's cost and coverage
MARGIN = 3  # the exact search must cost this many first stages, since one may not be enough


class Stage(NamedTuple):
    n_trees: int
    length: int  #: of a list
    leaf_limit: int

    @classmethod
    def first(cls, n: int, k: int) -> "Stage":
        """A list is longer than `k`, since the coded distance may misjudge the last places.

        Leaves of under 512 rows would cost more to find than to search. A tree costs a quarter of
        a round, and the more rows there are, the more trees repay that.
        """
        length = max(round_up(k + 1 + k // 16, LIST_MULTIPLE), SHORTEST_LIST)
        return cls(max(n.bit_length() - 11, 4), length, max(512, 16 * length))

    def grown(self, longest: int) -> "Stage":
        length = round_up(min(self.length * 3 // 2, longest), LIST_MULTIPLE)
        return Stage(self.n_trees * 3 // 2, length, 2 * self.leaf_limit)

    def cycles(self, n_features: int) -> float:
        """Estimate what the trees and two rounds cost for each row."""
        tree = _join_cycles(self.leaf_limit / 4, self.length, n_features)
        return self.n_trees * tree + 2 * _join_cycles(self.length**2, self.length, n_features)


def _join_cycles(pairs: float, length: int, n_features: int) -> float:
    """Estimate what a row costs in a tree or a round. Its first pairs bring gathers and offers."""
    dear_pairs = ROW_PAIRS + min(pairs, length * length)
    return pairs * (2 + n_features / 32) + dear_pairs * (19 + n_features / 32)


def _exact_cycles(n: int, n_features: int, k: int) -> float:
    """Estimate what the exact search costs for each row."""
    tree = tree_cycles(n, n_features) + tree_list_cycles(n_features, k)
    return min(tree, screen_cycles(n, n_features) + SCREEN_LIST_CYCLES * k)


def descent_is_cheaper(points: Points, metric: Metric, k: int, wanted: float) -> bool:
    """Whether `approximate_neighbors` is possible, and likely to beat the exact search."""
    n, d = points.data.shape
    if wanted == 1 or not k or metric.norm != Norm.SQUARED or d > MOST_FEATURES:
        return False
    exact = _exact_cycles(n, d, k)
    return MARGIN * Stage.first(n, k).cycles(d) + exact * sample_size(wanted) / n < exact


class Descent:
    """The lists of some `rows`, which are kept in an order that has neighbours close together."""

    def __init__(self, backend: Backend, points: Points, metric: Metric, rows: Int32s) -> None:
        self._backend, self._kernels = backend, descent_kernels(backend)
        self._points, self._metric, self.rows = points, metric, rows
        examples = backend.to_host(backend.read(points[example_rows(len(points))]))
        self._coded = self._kernels.encode(points, Quantiser.around(examples, BYTES))
        self._lists, self._seeds = self._kernels.empty_lists(len(points), 0), itertools.count()
        self.cycles = 0.0  #: spent for each row

    def plant(self, stage: Stage) -> None:
        """Lengthen the lists, make all their entries new, and search the leaves of more trees."""
        n_trees, length, leaf_limit = stage
        shorter, self._lists = self._lists, self._kernels.empty_lists(len(self._points), length)
        shorter |= NEW
        self._lists[:, : shorter.shape[1]] = shorter
        del shorter
        rows = self._backend.xp.sort(self.rows)
        for seed in itertools.islice(self._seeds, n_trees):
            leaves = random_leaves(self._backend, self._coded, rows, length, leaf_limit, seed)
            self._join(leaves, are_disjoint=True)
            self.rows = leaves.members

    def descend(self) -> None:
        """Run one round."""
        self._join(self._kernels.neighborhoods(self._lists, self.rows), are_disjoint=False)

    def nearest(self, rows: Int32s, k: int) -> Neighbors:
        """Return the `k` nearest in each of these rows' lists, by the defining distance."""
        return self._kernels.ranked(self._points, self._metric, self._lists, rows, k)

    def _join(self, groups: Groups, are_disjoint: bool) -> None:
        self._kernels.join(self._coded, groups, self._lists, are_disjoint)
        pairs = int(self._backend.xp.sum(groups.n_new * (2 * groups.sizes - groups.n_new - 1))) // 2
        length, d = self._lists.shape[1], self._points.n_features
        self.cycles += _join_cycles(pairs / len(self.rows), length, d)


def approximate_neighbors(
    backend: Backend,
    points: Points,
    metric: Metric,
    k: int,
    wanted: float,
    sample: RecallSample,
    surplus: Copies,
) -> MeasuredNeighbors | None:
    """Return neighbours of the `wanted` recall, or None once the exact search looks cheaper.

    The `surplus` copies of rows take no part, and get the neighbours of their originals.
    """
    xp, sources = backend.xp, backend.xp.arange(len(points), dtype=np.int32)
    sources[surplus.rows] = surplus.originals.astype(np.int32)
    rows = xp.flatnonzero(sources == xp.arange(len(points))).astype(np.int32)
    if len(surplus.rows) and not descent_is_cheaper(points[: len(rows)], metric, k, wanted):
        return None
    sample.grow(sample_size(wanted))  # first, so that its index and the codes are not held at once
    descent = Descent(backend, points, metric, rows)

    def measure() -> Estimate:
        estimate = sample.measure(lambda some: descent.nearest(sources[some], k).distances, wanted)
        progress.report("finding neighbours", int(100 * estimate.recall), int(100 * wanted))
        return estimate

    exact = _exact_cycles(len(rows), points.n_features, k)
    estimate = _run_stages(descent, measure, k, wanted, exact)
    if not estimate.settles(wanted):
        return None
    places = xp.empty(len(points), np.int32)
    places[descent.rows] = xp.arange(len(rows), dtype=np.int32)
    found = (xp.take(part, places[sources], axis=0) for part in descent.nearest(descent.rows, k))
    return MeasuredNeighbors.of(Neighbors(*found), estimate.recall)


def _run_stages(
    descent: Descent, measure: Callable[[], Estimate], k: int, wanted: float, exact: float
) -> Estimate:
    """Return the last estimate, once that settles it or more stages look dearer than `exact`."""
    stage, coverage = Stage.first(len(descent.rows), k), 0.0
    longest = min(MOST_GROWTH * stage.length, len(descent.rows) // 2)
    while True:
        spent, before = descent.cycles, 0.0
        descent.plant(stage)
        while not (estimate := measure()).settles(wanted):
            if _odds(estimate.recall) < STALLED * before:
                break
            before = _odds(estimate.recall)
            descent.descend()
        previous, coverage = coverage, _coverage(estimate.recall)
        gain = coverage / previous if previous else STAGE_GAIN
        left = _cycles_left(descent.cycles - spent, gain, _coverage(wanted) / coverage)
        if estimate.settles(wanted) or left > exact:
            return estimate
        stage = stage.grown(longest)


def _odds(recall: float) -> float:
    return (recall + 1e-6) / (1 + 1e-6 - recall)


def _coverage(recall: float) -> float:
    """Return ``-ln(1 - recall)``, to which independent searches add. It rounds alike everywhere."""
    return float(Decimal(1 + _odds(recall)).ln(Context(prec=17)))


def _cycles_left(last_stage: float, gain: float, wanted_gain: float) -> float:
    """Estimate the cost of further stages, if each multiplies the coverage by `gain`."""
    stage = total = STAGE_COST * last_stage
    while (wanted_gain := wanted_gain / gain) > 1 and total < math.inf:
        stage *= STAGE_COST
        total += stage
    return total
