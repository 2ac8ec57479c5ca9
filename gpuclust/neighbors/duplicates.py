"""The search for equal rows.

One distance for each dense row shows which rows may have copies. Only those are hashed, and all
sparse rows. Rows that share a hash are compared in full, so the answer is exact.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Metric, Norm, Points
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.types import Float64s, Indices, Int64s, Integers, Labels, Mask
from gpuclust.rows.features import AnyPoints, widened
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


def first_equal_rows(backend: Backend, points: AnyPoints) -> Indices:
    """Return, for each row, the first row that equals it, which may be the row itself."""
    firsts, copies = backend.xp.arange(len(points)), find_copies(backend, points)
    firsts[copies.rows] = copies.originals
    return firsts


def number_sets(backend: Backend, firsts: Integers) -> tuple[Indices, Labels]:
    """Given the first row of each row's set, return those rows, and each row's place among them."""
    is_first = firsts == backend.xp.arange(len(firsts), dtype=firsts.dtype)
    places = backend.xp.cumsum(is_first, dtype=np.int32) - 1
    return backend.xp.flatnonzero(is_first), places[firsts]


def distinct_rows(backend: Backend, points: AnyPoints) -> Distinct:
    """Return one row of each set of equal rows, and the set's size."""
    xp, copies = backend.xp, find_copies(backend, points)
    weights = xp.ones(len(points))
    if len(copies.rows):
        weights += xp.bincount(copies.originals, minlength=len(points))
        weights[copies.rows] = 0
    rows = xp.flatnonzero(weights > 0)
    return Distinct(rows, weights[rows], copies)


def find_copies(backend: Backend, points: AnyPoints) -> Copies:
    """Return the rows that equal an earlier one, as kernels read them. Minus zero equals zero."""
    xp, n, wide = backend.xp, len(points), widened(backend, points)
    if isinstance(wide, SparsePoints):
        rows, hashes = xp.arange(n), _sparse_hash(backend, wide)
    elif len(rows := _possible_copies(backend, wide)):
        hashes = xp.concatenate([_hash(backend, wide[rows[some]]) for some in _blocks(wide, rows)])
    else:
        return Copies(rows, rows)
    rows, keys = _sorted_by(backend, hashes, rows, n)
    found = []
    while len(rows):  # rows that share no more than a hash with the first of their run go again
        is_first = xp.concatenate([xp.ones(1, bool), keys[1:] != keys[:-1]])
        firsts = rows[is_first][xp.cumsum(is_first) - 1]
        rows, keys, firsts = rows[~is_first], keys[~is_first], firsts[~is_first]
        is_equal = _are_equal(backend, wide, rows, firsts)
        found.append(Copies(rows[is_equal], firsts[is_equal]))
        rows, keys = rows[~is_equal], keys[~is_equal]
    return Copies(*(xp.concatenate(parts) for parts in zip(*found, strict=True)))


def _blocks(points: Points, rows: Indices) -> list[slice]:
    step = max(BLOCK_CELLS // points.n_features, 1)
    return [slice(at, at + step) for at in range(0, len(rows), step)]


def _are_equal(backend: Backend, points: AnyPoints, rows: Indices, others: Indices) -> Mask:
    if isinstance(points, SparsePoints):
        return backend.paired_distances(points, rows, others, Metric(Norm.CHEBYSHEV)) == 0
    is_equal = backend.xp.empty(len(rows), bool)
    for some in _blocks(points, rows):
        matches = backend.read(points[rows[some]]) == backend.read(points[others[some]])
        is_equal[some] = matches.all(axis=1)
    return is_equal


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
    bits = (xp.ascontiguousarray(backend.read(points).T) + 0.0).view(np.int64)  # no minus zero
    return xp.sum(_mixed(bits, _factors(backend, points)[:, None]), axis=0)


def _sparse_hash(backend: Backend, points: SparsePoints) -> Int64s:
    xp, bits = backend.xp, (points.values + 0.0).view(np.int64)
    sums = xp.cumsum(_mixed(bits, _factors(backend, points)[points.indices]))
    return xp.diff(xp.concatenate([xp.zeros(1, np.int64), sums])[points.indptr])


def _factors(backend: Backend, points: AnyPoints) -> Int64s:
    """Return a random odd number for each feature."""
    draws = (row_uniforms(backend.xp, 0, 0, points.n_features) * 2.0**62).astype(np.int64)
    return (draws | 1) ^ 0x1E3779B97F4A7C00


def _mixed(bits: Int64s, factors: Int64s) -> Int64s:
    for _ in range(2):  # whole numbers differ in their high bits only
        bits ^= bits >> 31
        bits *= factors
    return bits
