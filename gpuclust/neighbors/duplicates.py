"""Equal rows, which no bound or screen can tell apart.

One distance for each row shows which rows may have copies. Those are sorted by a hash, and
neighbours in that order are compared. A collision can keep equal rows apart, which only costs time.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.clusters import Merges
from gpuclust.backends.records import FLOAT64, Array, Metric, Points
from gpuclust.rows.random import row_uniforms

BLOCK_CELLS = 2**20  # values read at once
EXAMPLES = 16  # rows that give the scale of the data


class Distinct(NamedTuple):
    rows: Array  #: the first of each set of equal rows, rising
    weights: Array  #: float64: how many there are
    merges: Merges  #: on the host: each copy joins its first, at height zero


def distinct_rows(backend: Backend, points: Points) -> Distinct:
    xp, n = backend.xp, len(points)
    if (runs := _equal_runs(backend, points, 1)) is None:
        return Distinct(xp.arange(n), xp.ones(n), Merges.empty(0))
    order, starts = runs
    copies = xp.flatnonzero(starts != xp.arange(len(order)))
    weights = xp.ones(n)
    weights[order] = xp.bincount(starts, minlength=len(order))
    rows = xp.flatnonzero(weights > 0)
    kept, gone = (backend.to_host(order[at]).astype(np.int32) for at in (starts[copies], copies))
    return Distinct(rows, weights[rows], Merges(kept, gone, np.zeros(len(gone))))


def stand_ins(backend: Backend, points: Points, copies: int) -> Array | None:
    """For each row itself, or, past the first `copies` of equal rows, the last of those.

    Ties go to the lower index, so only those can be anyone's neighbours. Returns None if it is
    plain that no row has more copies.
    """
    if (runs := _equal_runs(backend, points, copies)) is None:
        return None
    xp, (order, starts) = backend.xp, runs
    chosen = xp.arange(len(points))
    chosen[order] = order[xp.minimum(xp.arange(len(order)), starts + (copies - 1))]
    return chosen


def _equal_runs(backend: Backend, points: Points, copies: int) -> tuple[Array, Array] | None:
    """Rows in an order in which equal ones rise side by side, and where each one's run starts.

    Rows without a copy may be left out, and the answer may be None if no run exceeds `copies`.
    """
    xp, n, wide = backend.xp, len(points), Points(points.data, FLOAT64, points.norms)
    order, keys = _sorted_by(backend, _marks(backend, wide).view(np.int64), xp.arange(n), n)
    if not (keys[copies:] == keys[: max(n - copies, 0)]).any():
        return None
    is_suspect, repeats = xp.zeros(n, bool), xp.flatnonzero(keys[1:] == keys[:-1])
    is_suspect[order[repeats]] = is_suspect[order[repeats + 1]] = True
    rows, step = xp.flatnonzero(is_suspect), max(BLOCK_CELLS // points.n_features, 1)
    hashes = [_hash(backend, wide[rows[at : at + step]]) for at in range(0, len(rows), step)]
    order, keys = _sorted_by(backend, xp.concatenate(hashes), rows, n)
    is_first, repeats = xp.ones(len(rows), bool), xp.flatnonzero(keys[1:] == keys[:-1]) + 1
    for at in range(0, len(repeats), step):
        some = repeats[at : at + step]
        differs = backend.read(wide[order[some]]) != backend.read(wide[order[some - 1]])
        is_first[some] = differs.any(axis=1)
    return order, xp.flatnonzero(is_first)[xp.cumsum(is_first) - 1]


def _sorted_by(backend: Backend, keys: Array, rows: Array, n: int) -> tuple[Array, Array]:
    """Row numbers below `n` take the place of their keys' last bits, so one sort moves both."""
    low_bits = (1 << n.bit_length()) - 1
    both = backend.xp.sort(keys & ~low_bits | rows)
    return both & low_bits, both & ~low_bits


def _marks(backend: Backend, points: Points) -> Array:
    """The squared distances from a point near the data that no symmetry of theirs singles out."""
    examples = backend.to_host(backend.read(points[:: max(1, len(points) // EXAMPLES)]))
    spread = np.sort(np.abs(examples - examples[0]).max(axis=1))[len(examples) // 2] or 1.0
    probe = examples[:1] + spread * row_uniforms(np, 0, 0, points.n_features)
    return backend.distances(points, Points.of(backend.to_device(probe)), Metric()).reshape(-1)


def _hash(backend: Backend, points: Points) -> Array:
    xp = backend.xp
    factors = (row_uniforms(xp, 0, 0, points.n_features) * 2.0**62).astype(np.int64) | 1
    bits = (xp.ascontiguousarray(backend.read(points).T) + 0.0).view(np.int64)  # no minus zero
    for _ in range(2):  # whole numbers differ in their high bits only
        bits ^= bits >> 31
        bits *= factors[:, None] ^ 0x1E3779B97F4A7C00
    return xp.sum(bits, axis=0)
