"""The search for equal rows.

One distance for each row shows which rows may have copies. Only those are hashed, and rows that
share a hash are compared in full, so the answer is exact.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.host.types import Float64s, Indices, Int64s
from gpuclust.rows.random import row_uniforms

BLOCK_CELLS = 2**20  # values read at once
EXAMPLES = 16  # rows that give the scale of the data


class Copies(NamedTuple):
    """The rows that equal an earlier row. Those of one original lie side by side, rising."""

    rows: Indices
    originals: Indices  #: for each, the first row that equals it


class Distinct(NamedTuple):
    rows: Indices  #: the first of each set of equal rows, rising
    weights: Float64s  #: how many rows each stands for
    copies: Copies  #: all the other rows


def first_equal_rows(backend: Backend, points: Points) -> Indices:
    """Return, for each row, the first row that equals it, which may be the row itself."""
    firsts, copies = backend.xp.arange(len(points)), find_copies(backend, points)
    firsts[copies.rows] = copies.originals
    return firsts


def distinct_rows(backend: Backend, points: Points) -> Distinct:
    """Return one row of each set of equal rows, and the set's size."""
    xp, copies = backend.xp, find_copies(backend, points)
    weights = xp.ones(len(points))
    if len(copies.rows):
        weights += xp.bincount(copies.originals, minlength=len(points))
        weights[copies.rows] = 0
    rows = xp.flatnonzero(weights > 0)
    return Distinct(rows, weights[rows], copies)


def find_copies(backend: Backend, points: Points) -> Copies:
    """Return the rows that equal an earlier one, as kernels read them. Minus zero equals zero."""
    xp, n, wide = backend.xp, len(points), Points(points.data, FLOAT64, points.norms)
    rows, step = _possible_copies(backend, wide), max(BLOCK_CELLS // points.n_features, 1)
    if not len(rows):
        return Copies(rows, rows)
    hashes = [_hash(backend, wide[rows[at : at + step]]) for at in range(0, len(rows), step)]
    rows, keys = _sorted_by(backend, xp.concatenate(hashes), rows, n)
    found = []
    while len(rows):  # rows that share no more than a hash with the first of their run go again
        is_first = xp.concatenate([xp.ones(1, bool), keys[1:] != keys[:-1]])
        firsts = rows[is_first][xp.cumsum(is_first) - 1]
        rows, keys, firsts = rows[~is_first], keys[~is_first], firsts[~is_first]
        is_equal = xp.empty(len(rows), bool)
        for at in range(0, len(rows), step):
            some = slice(at, at + step)
            matches = backend.read(wide[rows[some]]) == backend.read(wide[firsts[some]])
            is_equal[some] = matches.all(axis=1)
        found.append(Copies(rows[is_equal], firsts[is_equal]))
        rows, keys = rows[~is_equal], keys[~is_equal]
    return Copies(*(xp.concatenate(parts) for parts in zip(*found, strict=True)))


def _possible_copies(backend: Backend, points: Points) -> Indices:
    """Return the rows that lie as far as another from a probe. Equal rows must.

    The probe is a point near the data that no symmetry of theirs singles out.
    """
    xp, n = backend.xp, len(points)
    examples = backend.to_host(backend.read(points[:: max(1, n // EXAMPLES)]))
    spread = np.sort(np.abs(examples - examples[0]).max(axis=1))[len(examples) // 2] or 1.0
    probe = examples[:1] + spread * row_uniforms(np, 0, 0, points.n_features)
    squares = backend.distances(points, Points.of(backend.to_device(probe)), Metric())
    order, keys = _sorted_by(backend, squares.reshape(-1).view(np.int64), xp.arange(n), n)
    is_tied, repeats = xp.zeros(n, bool), xp.flatnonzero(keys[1:] == keys[:-1])
    is_tied[order[repeats]] = is_tied[order[repeats + 1]] = True
    return xp.flatnonzero(is_tied)


def _sorted_by(backend: Backend, keys: Int64s, rows: Indices, n: int) -> tuple[Indices, Int64s]:
    """Sort rows below `n` by key. A row replaces its key's last bits, so one sort moves both."""
    low_bits = (1 << n.bit_length()) - 1
    both = backend.xp.sort(keys & ~low_bits | rows)
    return both & low_bits, both & ~low_bits


def _hash(backend: Backend, points: Points) -> Int64s:
    xp = backend.xp
    factors = (row_uniforms(xp, 0, 0, points.n_features) * 2.0**62).astype(np.int64) | 1
    bits = (xp.ascontiguousarray(backend.read(points).T) + 0.0).view(np.int64)  # no minus zero
    for _ in range(2):  # whole numbers differ in their high bits only
        bits ^= bits >> 31
        bits *= factors[:, None] ^ 0x1E3779B97F4A7C00
    return xp.sum(bits, axis=0)
