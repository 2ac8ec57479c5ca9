"""The card's `AssignKernels`, and its fastest route to each row's nearest centre."""

import math

import numpy as np

from gpuclust.backends.cuda.assign.groups import MOST_GROUPS, GroupAssigner, GroupScreen
from gpuclust.backends.cuda.assign.hamerly import LISTED_WIDTH, NEIGHBOURS, WIDTHS, HamerlyAssigner
from gpuclust.backends.cuda.distances import nearest_two
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.cuda.quantise import CHUNK, COLUMNS, MOST_FEATURES, TWO_PLANES
from gpuclust.backends.families.assign import GroupFormat, GroupPlan, RowCosts
from gpuclust.backends.quantised import Quantiser, example_rows
from gpuclust.backends.records import Points
from gpuclust.host.types import Floats, Labels

__all__ = ["group_assigner", "group_format", "hamerly_assigner", "row_costs"]

hamerly_assigner, group_assigner = HamerlyAssigner, GroupAssigner

# Costs are in terms of the defining kernel in float32, from the rates of `bench.model`.
BYTE, PRODUCT = 3, 1 / 35  # a byte of the card's memory, and a multiply-add on tensor cores
SET_UP = 2**24  # on each processor: the wait, and the launches that prepare a screen


def row_costs(gpu: Gpu, points: Points, n_clusters: int) -> RowCosts:
    d, code_bytes = points.n_features, group_format(gpu, points).code_bytes
    term = 1 if points.dtype.itemsize == 4 else gpu.driver.card.float64_slowdown
    n_panels = math.ceil(n_clusters / COLUMNS)
    panel = max(COLUMNS * (1.5 * code_bytes * PRODUCT + 4), (code_bytes + 24) * BYTE)
    return RowCosts(
        scan=n_clusters * (d + 2) * term if d <= WIDTHS[-1] or d > MOST_FEATURES else math.inf,
        # Each row reads its own list, where a scan's rows all read the same centre.
        neighbours=6 * NEIGHBOURS * (d + 2) * term if d <= LISTED_WIDTH else math.inf,
        screen=n_panels * panel if d <= MOST_FEATURES else math.inf,
        group_bounds=(64 + 4 * min(n_panels, MOST_GROUPS)) * BYTE,
    )


def group_format(gpu: Gpu, points: Points) -> GroupFormat:
    code_bytes = math.ceil(2 * points.n_features / CHUNK) * CHUNK + 16
    return GroupFormat(COLUMNS, MOST_GROUPS, 4, code_bytes, TWO_PLANES)


def nearest(gpu: Gpu, points: Points, centres: Floats) -> Labels:
    """Return each row's nearest centre. One pass needs no bounds, so all centres are one group."""
    n, (k, d) = len(points), centres.shape
    costs, quantising = row_costs(gpu, points, k), d * (points.data.itemsize + 2) * BYTE
    saving = min(costs.scan, k * d) - (costs.screen + costs.group_bounds + quantising)
    if n * saving <= SET_UP * gpu.driver.card.processors:
        return nearest_two(gpu, points, centres).labels
    quantiser = Quantiser.around(gpu.driver.to_host(centres[example_rows(k)]), TWO_PLANES)
    screen = GroupScreen(gpu, points, k, GroupPlan(math.ceil(k / COLUMNS), 1, quantiser, False))
    screen.set_groups(np.arange(k, dtype=np.int32))
    screen.assign(centres)
    return screen.labels
