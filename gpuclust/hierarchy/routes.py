"""Which route linkage of features takes, from the estimate of what a search costs.

A route depends on the shape of the data alone, so that all back ends round and break ties alike.
"""

from typing import NamedTuple

from gpuclust.backends.families.linkage import Link
from gpuclust.backends.neighbors import screen_cycles, tree_cycles, tree_is_cheaper, tree_rows

#: What searching costs each row of a small input, beyond the distances: set-up and rounds.
ROW_CYCLES = {Link.SINGLE: 1500, Link.WARD: 2500, Link.AVERAGE: 5500, Link.COMPLETE: 5500}
CHAINED = 1024  # rounds cost more than they save on fewer clusters than this
TABULATED = 8192  #: the most clusters whose whole table is built: 270 MB, and its pool
ROWS_PER_CLUSTER = 10  # from this size on, searching members costs more than a table
POOLED_PASSES = 4  # over all pairs, by a table that is too large to be built whole
MEMBER_SEARCHES = 64  # complete linkage by searches alone meets this many times `tree_rows`


class Route(NamedTuple):
    uses_boxes: bool  #: rounds search a box tree of centres, and not the neighbour index
    n_last: int  #: how many clusters the rounds leave
    ends_by_table: bool  #: a table of their pairs finishes those, and not a chain in the boxes


def is_small(n: int, d: int, link: Link) -> bool:
    """Whether the square table of all rows is merged sooner than they are searched."""
    by_search = ROW_CYCLES[link] + min(tree_cycles(n, d), screen_cycles(n, d))
    return n * (4 + d / 8) < by_search


def choose_route(n: int, d: int, link: int) -> Route:
    """Return the route for `n` clusters that are not `is_small`."""
    if link < Link.AVERAGE:
        is_cheaper = tree_is_cheaper(n, d)
        return Route(True, CHAINED, False) if is_cheaper else Route(False, CHAINED, True)
    if tree_rows(d) > POOLED_PASSES * n:  # and no screen can compare members
        return Route(False, n, True)
    if link == Link.COMPLETE and n >= MEMBER_SEARCHES * tree_rows(d):
        return Route(True, CHAINED, False)
    return Route(True, min(max(n // ROWS_PER_CLUSTER, CHAINED), TABULATED), True)


def is_quadratic(n: int, d: int, link: int) -> bool:
    """Whether the job may have to compare every pair of rows without a screen."""
    return link == Link.AVERAGE or (link != Link.WARD and not choose_route(n, d, link).uses_boxes)
