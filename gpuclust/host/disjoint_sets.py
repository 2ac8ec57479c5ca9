"""Disjoint sets (union-find) of the items 0 to n - 1, in one integer array.

An item's entry is its parent, and a root's entry is minus the size of its set. So
``np.full(n, -1, np.int32)`` puts each item in a set of its own. `find_root`, `attach` and `unite`
are for use inside kernels, and `find_roots` is for Python.
"""

import numpy as np

from gpuclust.host.jit import allocating_kernel, helper
from gpuclust.host.types import Int32s, Integers


@helper
def find_root(parents: Integers, item: int) -> int:
    """Return the root of the item's set, and halve the path that leads there."""
    parent = parents[np.uint64(item)]  # an unsigned index spares Numba's test for a negative one
    while parent >= 0:
        grandparent = parents[np.uint64(parent)]
        if grandparent < 0:
            return parent
        parents[np.uint64(item)] = grandparent
        item, parent = grandparent, parents[np.uint64(grandparent)]
    return item


@helper
def attach(parents: Integers, root: int, other: int) -> None:
    """Join the sets of two different roots. The first stays a root."""
    parents[root] += parents[other]
    parents[other] = root


@helper
def unite(parents: Integers, a: int, b: int) -> int:
    """Join the sets of two different roots, and return the larger one's, which stays a root."""
    root, other = (a, b) if parents[a] <= parents[b] else (b, a)
    attach(parents, root, other)
    return root


@allocating_kernel
def find_roots(parents: Integers) -> Int32s:
    """Return the root of every item."""
    roots = np.empty(len(parents), np.int32)
    for item in range(len(parents)):
        roots[item] = find_root(parents, item)
    return roots
