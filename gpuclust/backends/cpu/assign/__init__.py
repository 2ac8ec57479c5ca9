"""Lloyd's assignment step, which skips the distances that cannot change a label.

Each row keeps an upper bound on the distance to its centre and lower bounds on the distance to the
others. When centres move, the bounds loosen by as much, and only rows whose bounds now overlap are
looked at again. What pays depends on how much one distance costs:

- `whole`: one lower bound; a row that fails is compared with every centre.
- `movers`: the same, but the few centres that have moved most are measured instead of bounded.
- `nearby`: as `whole`, but with very few features the row tries its centre's neighbours first.
- `grouped`: for long rows, a lower bound per group of centres; only groups that fail are compared.
- `halves`: for two centres and many features, one bound on the distance to the plane between them.

A row is compared with every centre by the cheapest `scan`: the defining kernel, or first the
`lattice` screen.
"""

import math

import numpy as np

from gpuclust.backends.cpu.assign import halves
from gpuclust.backends.cpu.assign.group_kernels import PANEL
from gpuclust.backends.cpu.assign.grouped import GroupedAssigner
from gpuclust.backends.cpu.assign.lattice import LatticeScan
from gpuclust.backends.cpu.assign.movers import MoversAssigner
from gpuclust.backends.cpu.assign.nearby import NearbyAssigner
from gpuclust.backends.cpu.assign.scan import Labelling, Scan
from gpuclust.backends.cpu.assign.whole import WholeAssigner
from gpuclust.backends.cpu.nearest import ALL_ROWS
from gpuclust.backends.families.kmeans import Assigner
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host.threads import Chunks, parallel, round_up

FEW_FEATURES = 4  # beyond this, a centre has too many neighbours to list
WORTH_NEIGHBOURS = 200  # centres
MANY_FEATURES = 128  # from here, reading every row for the movers costs more than group bounds
# Cycles for a whole scan of one row:
WORTH_MOVERS = 40  # twice what the fewest movers cost
WORTH_GROUPS = 600  # enough to pay for a group's bookkeeping
# Between a screen's chances to give up, a pass takes this long, in runs whose undecided rows fill
# most of their tiles.
RUN_CYCLES, RUN_ROWS = 1_000_000, 2048


def cheapest_scan(points: Points, n_clusters: int) -> type[Scan]:
    screened = LatticeScan.row_cost(points, n_clusters) < Scan.row_cost(points, n_clusters)
    return LatticeScan if screened else Scan


def assigner(
    points: Points, weights: np.ndarray | None, n_clusters: int, grid: SumGrid
) -> Assigner:
    d, k = points.n_features, n_clusters
    if k == 2 and halves.pays(points):
        return halves.HalvesAssigner(points, weights, grid)
    scan, route = cheapest_scan(points, k), WholeAssigner
    cost = scan.row_cost(points, k)
    if d <= FEW_FEATURES and k >= WORTH_NEIGHBOURS:
        route = NearbyAssigner
    elif d >= MANY_FEATURES and k >= PANEL / 2 and cost >= WORTH_GROUPS:
        scan, route = Scan, GroupedAssigner
    elif k > PANEL and cost >= WORTH_MOVERS:
        route = MoversAssigner
    return route(scan(points, k), weights, k, grid)


def nearest(points: Points, centres: np.ndarray) -> np.ndarray:
    scan = cheapest_scan(points, len(centres))(points, len(centres))
    scan.aim(centres)
    out = Labelling(np.empty(len(points), np.int32), scan.margins[:0], scan.margins[:0])
    stretch = round_up(math.ceil(RUN_CYCLES / scan.cost), RUN_ROWS)

    def worker(chunks: Chunks) -> None:
        buffers = scan.buffers()
        for start, stop in chunks:
            for first in range(start, stop, stretch):
                scan.run(first, min(first + stretch, stop), ALL_ROWS, buffers, out)

    parallel(worker, len(points), scan.cost)
    return out.labels
