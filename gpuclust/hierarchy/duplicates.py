"""Equal rows merge first, at height zero, and then count as one row of greater weight."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.clusters import Merges
from gpuclust.backends.records import Array, Points
from gpuclust.rows.random import row_uniforms

BLOCK = 2**20  # values read at once


class Distinct(NamedTuple):
    rows: Array  #: the first of each set of equal rows, rising
    weights: Array  #: float64: how many there are
    merges: Merges  #: on the host


def distinct_rows(backend: Backend, points: Points) -> Distinct:
    """Sort by a hash and compare neighbours.

    A collision can keep equal rows apart. They then merge at height zero a little later.
    """
    xp, n = backend.xp, len(points)
    step, low_bits = max(BLOCK // points.n_features, 1), (1 << n.bit_length()) - 1
    hashes = xp.concatenate([_hash(backend, points[at : at + step]) for at in range(0, n, step)])
    keys = xp.sort(hashes & ~low_bits | xp.arange(n))
    order, keys = keys & low_bits, keys & ~low_bits
    suspects = xp.flatnonzero(keys[1:] == keys[:-1]) + 1
    is_first = xp.ones(n, bool)
    for at in range(0, len(suspects), step):
        some = suspects[at : at + step]
        differs = backend.read(points[order[some]]) != backend.read(points[order[some - 1]])
        is_first[some] = differs.any(axis=1)
    starts, copies = xp.flatnonzero(is_first), xp.flatnonzero(~is_first)
    originals = order[starts[xp.searchsorted(starts, copies) - 1]]
    weights = xp.bincount(xp.concatenate([order[starts], originals]))
    rows = xp.flatnonzero(weights)
    kept, gone = (backend.to_host(side).astype(np.int32) for side in (originals, order[copies]))
    return Distinct(rows, weights[rows].astype(np.float64), Merges(kept, gone, np.zeros(len(gone))))


def _hash(backend: Backend, points: Points) -> Array:
    xp = backend.xp
    factors = (row_uniforms(xp, 0, 0, points.n_features) * 2.0**62).astype(np.int64) | 1
    bits = (xp.ascontiguousarray(backend.read(points).T) + 0.0).view(np.int64)  # no minus zero
    for _ in range(2):  # whole numbers differ in their high bits only
        bits ^= bits >> 31
        bits *= factors[:, None] ^ 0x1E3779B97F4A7C00
    return xp.sum(bits, axis=0)
