"""The CPU's `AssignKernels`, and its fastest route to each row's nearest centre.

Two refinements of Hamerly's one bound pay on a CPU. With many centres, `movers` measures the few
that have moved most. With two centres among many features, `bisector` bounds the distance to the
plane between them. A row meets every centre through the cheapest `scan`: the defining kernel, or
first the `lattice`.
"""

import math

import numpy as np

from gpuclust.backends.cpu import quantise
from gpuclust.backends.cpu.assign import bisector
from gpuclust.backends.cpu.assign.group_kernels import PANEL
from gpuclust.backends.cpu.assign.groups import MOST_GROUPS, GroupAssigner, code_size
from gpuclust.backends.cpu.assign.hamerly import HamerlyAssigner
from gpuclust.backends.cpu.assign.lattice import LatticeScan
from gpuclust.backends.cpu.assign.movers import MoversAssigner
from gpuclust.backends.cpu.assign.neighbourhoods import NeighbourhoodAssigner, neighbours_cost
from gpuclust.backends.cpu.assign.scan import Labelling, Scan
from gpuclust.backends.cpu.nearest import ALL_ROWS, REGISTER
from gpuclust.backends.families.assign import Assigner, GroupFormat, Problem, RowCosts
from gpuclust.backends.records import Points
from gpuclust.host.threads import Chunks, parallel, round_up
from gpuclust.host.types import Floats, Labels

group_assigner = GroupAssigner

WORTH_MOVERS = 40  # cycles for a row's scan: twice what the fewest movers cost
# Between the lattice's chances to give up, a pass takes this many cycles, in runs whose undecided
# rows fill most of their tiles.
RUN_CYCLES, RUN_ROWS = 1_000_000, 2048
GROUPS_SET_UP = 300_000  # cycles for each pass, besides rounding and transposing the centres


def cheapest_scan(points: Points, n_clusters: int) -> type[Scan]:
    screened = LatticeScan.row_cost(points, n_clusters) < Scan.row_cost(points, n_clusters)
    return LatticeScan if screened else Scan


def row_costs(points: Points, n_clusters: int) -> RowCosts:
    """In cycles. Finding a panel's best centre takes as long as 70 features do."""
    d, n_slots = points.n_features, round_up(n_clusters, PANEL)
    feature = code_size(points, n_clusters) / 2
    return RowCosts(
        scan=cheapest_scan(points, n_clusters).row_cost(points, n_clusters),
        neighbours=neighbours_cost(points),
        screen=n_slots * (d * feature + 70) / REGISTER if n_clusters >= PANEL / 2 else math.inf,
        group_bounds=80 + (GROUPS_SET_UP + 8 * n_clusters * d) / max(len(points), 1),
    )


def group_format(points: Points) -> GroupFormat:
    code_bytes = 2 * round_up(points.n_features, 2 * PANEL) + 16
    precision = quantise.precision_of(np.int16)
    return GroupFormat(PANEL, MOST_GROUPS, points.dtype.itemsize, code_bytes, precision)


def hamerly_assigner(problem: Problem, with_neighbours: bool) -> Assigner:
    points, k = problem.points, problem.n_clusters
    if k == 2 and bisector.pays(points):
        return bisector.BisectorAssigner(problem)
    scan = cheapest_scan(points, k)(points, k)
    if with_neighbours:
        return NeighbourhoodAssigner(problem, scan)
    has_movers = k > PANEL and scan.cost >= WORTH_MOVERS
    return (MoversAssigner if has_movers else HamerlyAssigner)(problem, scan)


def nearest(points: Points, centres: Floats) -> Labels:
    scan = cheapest_scan(points, len(centres))(points, len(centres))
    scan.set_centres(centres)
    out = Labelling(np.empty(len(points), np.int32), scan.margins[:0], scan.margins[:0])
    stretch = round_up(math.ceil(RUN_CYCLES / scan.cost), RUN_ROWS)

    def worker(chunks: Chunks) -> None:
        buffer = scan.buffer()
        for start, stop in chunks:
            for first in range(start, stop, stretch):
                scan.run(first, min(first + stretch, stop), ALL_ROWS, buffer, out)

    parallel(worker, len(points), scan.cost)
    return out.labels
