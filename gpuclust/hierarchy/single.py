"""Single linkage: a minimum spanning tree, by Borůvka's method.

In each round every piece of the forest takes its shortest edge to another piece. Among features, a
few neighbours of each row, found once, supply most of those edges. Once a row's neighbours have all
joined its piece, the last one's distance is a floor, and the row searches again only when that
floor lies below the best edge that its piece knows. The back end searches; the forest is on the
host.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpuclust.backends.base import Backend
from gpuclust.backends.clusters import Merges
from gpuclust.backends.records import Metric, Points
from gpuclust.hierarchy.merges import ENTRIES_PER_CALL, Report
from gpuclust.host.disjoint_sets import find_root, unite
from gpuclust.host.jit import kernel

SCOUTS = 64  # if a piece knows no edge, one row in this many searches first, to set a limit
FEW_LOST = 4000  # fewer rows without a limit cost less than a second search
REACH = 2  # times its piece's edge: a row that looks so far need not ask again in the next round
NO_LENGTH = 2**63 - 1  # above the bits of any length


class _Forest:
    """The pieces so far, and the shortest edge that each of them knows of."""

    def __init__(self, n: int) -> None:
        self.pieces = np.arange(n, dtype=np.int32)  #: each row's, numbered from 0
        self.partners = np.zeros(n, np.int32)  #: the nearest row known outside that piece, or -1
        self.sizes, self.merges = np.ones(n, np.int32), Merges.empty(n - 1)
        self.best, self.holders = np.full(n, np.inf), np.full(n, -1, np.int32)

    @property
    def state(self) -> tuple[np.ndarray, ...]:
        """A piece's edge is as long as `best`, and leads from the row in `holders`."""
        return self.pieces, self.partners, self.best, self.holders

    def join(self) -> None:
        count = _join(*self.state, self.sizes, *self.merges)
        self.sizes, self.best = self.sizes[:count], self.best[:count]
        self.holders = self.holders[:count]


def _list_length(n_features: int) -> int:
    """Searches cost more with more features, so longer lists pay."""
    return min(3 + n_features, 16)


def spanning_merges(backend: Backend, points: Points, metric: Metric, progress: Report) -> Merges:
    n, index = len(points), backend.search_index(points, metric)
    progress("linking", 0, n - 1)
    listed = index.neighbors(None, min(_list_length(points.n_features), n - 1))
    lengths, neighbors = map(backend.to_host, listed)
    lists, forest = (lengths, neighbors, lengths[:, -1].copy()), _Forest(n)
    room = np.empty(n, np.int64), np.empty(n, lengths.dtype)

    def search(rows: np.ndarray, limits: np.ndarray) -> None:
        limits *= REACH
        query = map(backend.to_device, (rows, forest.pieces, limits))
        found = index.nearest_other(next(query), next(query), limits=next(query))
        _record(*forest.state, *lists, rows, limits, *map(backend.to_host, found))

    def doubtful() -> tuple[np.ndarray, np.ndarray]:
        count = _list_doubtful(forest.pieces, forest.best, lists[2], *room)
        return room[0][:count], room[1][:count]

    while len(forest.sizes) > 1:
        forest.best[forest.sizes.argmax()] = -np.inf  # it would search most; others will come to it
        _survey(*forest.state, lengths, neighbors, room[0])
        rows, limits = doubtful()
        if len(rows) > FEW_LOST:
            scouts = rows[::SCOUTS][np.isinf(limits[::SCOUTS])]
            if len(scouts) * SCOUTS > FEW_LOST:
                search(scouts, np.full(len(scouts), np.inf, limits.dtype))
                rows, limits = doubtful()
        if len(rows):
            search(rows, limits)
        forest.join()
        progress("linking", n - len(forest.sizes), n - 1)
    return forest.merges


def table_merges(table: np.ndarray, n: int, progress: Report) -> Merges:
    """For a square or condensed table, whose upper triangle each round reads from end to end."""
    forest, flat = _Forest(n), table.reshape(-1).view()
    flat.flags.writeable = False  # so that one compilation serves both kinds of array
    step = ENTRIES_PER_CALL // n + 1
    while len(forest.sizes) > 1:
        nearest = np.full(n, np.inf)
        for start in range(0, n, step):
            _sweep(*forest.state, flat, table.ndim == 2, nearest, start, min(start + step, n))
        forest.join()
        progress("linking", n - len(forest.sizes), n - 1)
    return forest.merges


@kernel
def _sweep(
    pieces: Any,
    partners: Any,
    best: Any,
    holders: Any,
    table: Any,
    is_square: bool,
    nearest: Any,
    start: int,
    stop: int,
) -> None:
    """Rows pass their entries on to later rows, so a row has met all earlier ones by its turn."""
    n = len(pieces)
    for i in range(start, stop):
        before = i * n if is_square else i * (2 * n - i - 3) // 2 - 1
        piece, least = pieces[i], np.float64(np.inf).view(np.int64)
        for j in range(np.uint64(i + 1), np.uint64(n)):
            value: Any = abs(np.float64(table[np.uint64(before) + j]))
            value = value if pieces[j] != piece else np.inf
            partners[j] = np.int32(i) if value < nearest[j] else partners[j]
            nearest[j] = value if value < nearest[j] else nearest[j]
            least = min(least, np.float64(value).view(np.int64))  # as bits, which vectorise
        length = np.int64(least).view(np.float64)
        if min(length, nearest[i]) < best[piece]:
            best[piece], holders[piece] = min(length, nearest[i]), i
            if length < nearest[i]:
                at = i + 1
                while table[np.uint64(before + at)] != length or pieces[np.uint64(at)] == piece:
                    at += 1
                partners[i] = at


@kernel
def _survey(
    pieces: Any, partners: Any, best: Any, holders: Any, lengths: Any, neighbors: Any, listed: Any
) -> None:
    """Find each piece's best listed edge. Nothing here can be predicted, so nothing branches."""
    k, count = neighbors.shape[1], np.uint64(0)
    for row in range(len(pieces)):
        listed[count] = row
        count += np.uint64((partners[row] >= 0) & (best[np.uint32(pieces[row])] >= 0))
    for at in range(count):
        i = np.uint64(listed[at])
        piece, outside = np.uint32(pieces[i]), 0
        for place in range(k - 1, -1, -1):
            other = np.uint32(neighbors[i, np.uint64(place)])
            outside = 2 * outside + (np.uint32(pieces[other]) != piece)
        first = np.uint64(trailing_zeros(outside | 1 << k - 1))
        partners[i] = neighbors[i, first] | -np.int32(outside == 0)
        length = np.float64(lengths[i, first]).view(np.int64) | (outside == 0) * NO_LENGTH
        least = np.float64(best[piece]).view(np.int64)
        holders[piece] += (np.int64(i) - holders[piece]) * (length < least)
        best[piece] = np.int64(min(length, least)).view(np.float64)


@kernel
def _list_doubtful(pieces: Any, best: Any, floors: Any, listed: Any, limits: Any) -> Any:
    """The rows that may have a shorter edge than their piece knows, and that edge's length."""
    count = np.uint64(0)
    for row in range(len(pieces)):
        listed[count], limits[count] = row, best[np.uint32(pieces[row])]
        count += np.uint64(floors[row] < limits[count])
    return count


@kernel
def _record(
    pieces: Any,
    partners: Any,
    best: Any,
    holders: Any,
    lengths: Any,
    neighbors: Any,
    floors: Any,
    asked: Any,
    limits: Any,
    found_lengths: Any,
    found: Any,
) -> None:
    """A row that asks has used up its list, whose last place the answer takes."""
    for at, i in enumerate(asked):
        piece, partners[i] = pieces[i], found[at]
        if found[at] < 0:
            floors[i] = limits[at]
            continue
        neighbors[i, -1], lengths[i, -1], floors[i] = (
            found[at],
            found_lengths[at],
            found_lengths[at],
        )
        if floors[i] < best[piece]:
            best[piece], holders[piece] = floors[i], i


@kernel
def _join(
    pieces: Any,
    partners: Any,
    best: Any,
    holders: Any,
    sizes: Any,
    kept: Any,
    gone: Any,
    values: Any,
) -> int:
    """Add each piece's edge, renumber the pieces, and return how many are left.

    Edges that would close a cycle are all equally long, so any one of them may be left out.
    """
    parents, done = np.empty_like(sizes), len(pieces) - len(sizes)
    for piece in range(len(sizes)):
        parents[piece] = -sizes[piece]
    for piece, i in enumerate(holders):
        if i >= 0:
            a, b = find_root(parents, piece), find_root(parents, np.int64(pieces[partners[i]]))
            if a != b:
                unite(parents, a, b)
                kept[done], gone[done], values[done], done = i, partners[i], best[piece], done + 1
    numbers, count = holders, 0
    for piece in range(len(sizes)):
        numbers[piece], sizes[count] = count, -parents[piece]
        count += parents[piece] < 0
    for piece in range(len(sizes)):
        numbers[piece] = numbers[find_root(parents, piece)]
    for i in range(len(pieces)):
        pieces[i] = numbers[np.uint32(pieces[i])]
    for piece in range(count):
        best[piece], holders[piece] = np.inf, -1
    return count
