"""Which route linkage of features takes, from the estimate of what a search costs.

A route depends on the data alone, so that all back ends round and break ties alike.
"""

from typing import NamedTuple

from gpuclust.backends.base import Backend
from gpuclust.backends.families.linkage import Link
from gpuclust.backends.neighbors import (
    LOOSEST,
    screen_cycles,
    tree_cycles,
    tree_is_cheaper,
    tree_rows,
)
from gpuclust.backends.records import Points
from gpuclust.hierarchy.order import SMALLEST_RUN, spatial_order
from gpuclust.neighbors.distances import EUCLIDEAN

#: What searching costs each row of a small input, beyond the distances: set-up and rounds.
ROW_CYCLES = {Link.SINGLE: 1500, Link.WARD: 2500, Link.AVERAGE: 5500, Link.COMPLETE: 5500}
CHAINED = 1024  # rounds cost more than they save on fewer clusters than this
TABULATED = 8192  #: the most clusters whose whole table is built: 270 MB, and its pool
SCREENED = 300  # a screen beats the table from features² / this many clusters on
ROWS_PER_CLUSTER = 10  # from this size on, searching members costs more than a table
POOLED_PASSES = 4  # over all pairs, by a table that is too large to be built whole
MEMBER_SEARCHES = 64  # complete linkage by searches alone meets this many times `tree_rows`
THINNING, PROBES = 8, 16  # one row in so many is put in boxes, which so many rows then search
LEAST_BOXES = 32  # fewer show nothing, and their rows are merged quickly by any route
PRUNED = 1 / 4  # a probe that meets more of the boxes may meet any number among all rows


class Route(NamedTuple):
    uses_boxes: bool  #: rounds search a box tree of centres, and not the neighbour index
    n_last: int  #: how many clusters the rounds leave
    ends_by_table: bool  #: a table of their pairs finishes those, and not the box tree

    def is_quadratic(self, link: int) -> bool:
        """Whether the job may have to compare every pair of rows without a screen."""
        return link == Link.AVERAGE or (link == Link.COMPLETE and not self.uses_boxes)


def is_small(n: int, d: int, link: Link) -> bool:
    """Whether the square table of all rows is merged sooner than they are searched."""
    by_search = ROW_CYCLES[link] + min(tree_cycles(n, d), screen_cycles(n, d))
    return n * (4 + d / 8) < by_search


def choose_route(n: int, d: int, link: int) -> Route:
    """Return the route for `n` clusters that are not `is_small`."""
    if link < Link.AVERAGE:
        if tree_is_cheaper(n, d):
            return Route(True, CHAINED, False)
        return Route(False, min(max(d * d // SCREENED, CHAINED), TABULATED), True)
    if tree_rows(d) > POOLED_PASSES * n:  # and no screen can compare members
        return Route(False, n, True)
    if link == Link.COMPLETE and n >= MEMBER_SEARCHES * tree_rows(d):
        return Route(True, CHAINED, False)
    return Route(True, min(max(n // ROWS_PER_CLUSTER, CHAINED), TABULATED), True)


def effective_features(backend: Backend, points: Points) -> int:
    """Return how many features of noise would make a box tree meet as many rows as these do.

    That is far fewer than the columns where those are correlated, constant or of mixed scales.
    """
    xp, d, n_boxes = backend.xp, points.n_features, len(points) // (THINNING * SMALLEST_RUN)
    if n_boxes < LEAST_BOXES or tree_is_cheaper(len(points), d + 1):
        return d
    rows = backend.read(points[: n_boxes * THINNING * SMALLEST_RUN : THINNING])
    boxes = rows[spatial_order(backend, rows)].reshape(n_boxes, SMALLEST_RUN, d)
    probes, origin = rows[:: len(rows) // PROBES], Points.of(xp.zeros((1, d)))
    nearest = xp.sort(backend.distances(Points.of(probes), Points.of(rows), EUCLIDEAN), axis=1)
    outside = xp.maximum(boxes.min(axis=1) - probes[:, None], probes[:, None] - boxes.max(axis=1))
    gaps = backend.distances(Points.of(xp.maximum(outside, 0).reshape(-1, d)), origin, EUCLIDEAN)
    n_met = int(xp.count_nonzero(gaps.reshape(PROBES, n_boxes) <= nearest[:, 2:3])) / PROBES
    second, sixteenth = backend.to_host(nearest[:, 2]), backend.to_host(nearest[:, 16])
    for f in range(1, d if n_met <= PRUNED * n_boxes else 0):
        # Boxes may only have told groups apart. Within those, distances must grow as in f features.
        is_flat = 2 * (sixteenth > second * 8 ** (1 / f)).sum() > PROBES
        if is_flat and LOOSEST * n_met * SMALLEST_RUN <= tree_rows(f) <= len(points):
            return f
    return d
