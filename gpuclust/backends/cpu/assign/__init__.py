"""Lloyd's assignment step, which skips the distances that cannot change a label.

Each row keeps an upper bound on the distance to its centre and lower bounds on the distance to the
others. When centres move, the bounds loosen by as much, and only rows whose bounds now overlap are
looked at again. What pays depends on how much one distance costs:

- `whole`: one lower bound; a row that fails is compared with every centre.
- `nearby`: the same, but with very few features the row tries its centre's neighbours first.
- `grouped`: one lower bound per group of centres; only the groups that fail are compared.
"""

import operator

import numpy as np

from gpuclust.backends.base import Assigner
from gpuclust.backends.cpu.assign import screen
from gpuclust.backends.cpu.assign.group_kernels import PANEL
from gpuclust.backends.cpu.assign.grouped import GroupedAssigner
from gpuclust.backends.cpu.assign.nearby import NearbyAssigner
from gpuclust.backends.cpu.assign.whole import WholeAssigner
from gpuclust.backends.cpu.nearest import nearest_two, row_cost
from gpuclust.backends.records import Points, SumGrid

FEW_FEATURES = 4  # beyond this, a centre has too many neighbours to list
WORTH_NEIGHBOURS = 128  # centres
WORTH_GROUPS = 250  # cycles for a whole scan of one row: about what group bookkeeping costs
WORTH_PACKING = 256, 128, 16  # features, centres, and rows per centre, for a single screened pass


def assigner(
    points: Points, weights: np.ndarray | None, n_clusters: int, grid: SumGrid
) -> Assigner:
    route: type[WholeAssigner] = WholeAssigner
    if points.n_features <= FEW_FEATURES:
        if n_clusters >= WORTH_NEIGHBOURS:
            route = NearbyAssigner
    elif (
        n_clusters > PANEL
        and row_cost(points.n_features, n_clusters) * points.dtype.itemsize / 4 > WORTH_GROUPS
    ):
        route = GroupedAssigner
    return route(points, weights, n_clusters, grid)


def nearest(points: Points, centres: np.ndarray) -> np.ndarray:
    sizes = points.n_features, len(centres), len(points) / len(centres)
    if screen.AVAILABLE and all(map(operator.ge, sizes, WORTH_PACKING)):
        once = GroupedAssigner(points, None, len(centres), None)
        if once.screening:
            once.assign(centres)
            return once.labels
    return nearest_two(points, centres).labels
