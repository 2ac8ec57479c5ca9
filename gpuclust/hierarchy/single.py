"""Single linkage of features: a minimum spanning tree, by Borůvka's method.

In each round every piece of the forest takes its shortest edge to another piece. A few neighbours
of each row, found once, supply most of those edges. Once a row's neighbours have all joined its
piece, the last one's distance is a floor, and the row searches again only when that floor lies
below the best edge that its piece knows. The back end searches; the forest is on the host.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.clusters import Merges
from gpuclust.backends.records import Metric, Points
from gpuclust.hierarchy.merges import Report, find_root, unite
from gpuclust.jit import kernel

SCOUTS = 64  # if a piece knows no edge, one row in this many searches first, to set a limit
FEW_LOST = 4000  # fewer rows without a limit cost less than a second search


class _Rows(NamedTuple):
    pieces: np.ndarray  #: int32, numbered from 0
    partners: np.ndarray  #: the nearest row that was outside the piece when last seen, or -1
    floors: np.ndarray  #: its distance. No row outside the piece is nearer.
    used: np.ndarray  #: how many listed neighbours have been a partner


def _list_length(n_features: int) -> int:
    """Searches cost more with more features, so longer lists pay."""
    return min(3 + n_features, 16)


def spanning_merges(backend: Backend, points: Points, metric: Metric, progress: Report) -> Merges:
    n, index = len(points), backend.search_index(points, metric)
    progress("linking", 0, n - 1)
    k = min(_list_length(points.n_features), n - 1)
    listed = index.neighbors(None, k)
    lengths, neighbors = map(backend.to_host, listed)
    pieces = np.arange(n, dtype=np.int32)
    rows = _Rows(pieces, neighbors[:, 0].copy(), lengths[:, 0].copy(), np.ones(n, np.int8))
    merges, sizes, doubtful = Merges.empty(n - 1), np.ones(n, np.int32), np.empty(n, np.int64)
    while len(sizes) > 1:
        best, holders = (
            np.full(len(sizes), np.inf, lengths.dtype),
            np.full(len(sizes), -1, np.int32),
        )
        largest = int(sizes.argmax())  # it would search most, and the others will come to it
        asking = doubtful[: _survey(rows, lengths, neighbors, largest, best, holders, doubtful)]
        scouts = asking[::SCOUTS]
        scouts = scouts[np.isinf(best[pieces[scouts]])]
        for some in (scouts, asking) if len(scouts) * SCOUTS > FEW_LOST else (asking,):
            limits = best[pieces[some]]
            is_open = rows.floors[some] < limits
            if len(some := some[is_open]):
                question = map(backend.to_device, (some, pieces, limits[is_open]))
                found = index.nearest_other(next(question), next(question), limits=next(question))
                _record(rows, some, *map(backend.to_host, found), best, holders)
        holders[largest] = -1
        sizes = _join(rows, best, holders, sizes, merges)
        progress("linking", n - len(sizes), n - 1)
    return merges


@kernel
def _survey(
    rows: Any, lengths: Any, neighbors: Any, skipped: int, best: Any, holders: Any, doubtful: Any
) -> int:
    """Find each piece's best known edge, and list the rows that might have a shorter one."""
    pieces, partners, floors, used = rows
    count = 0
    for i in range(len(pieces)):
        piece, partner = np.uint32(pieces[i]), partners[i]
        if piece == skipped or floors[i] >= best[piece]:  # a stale floor is still a floor
            continue
        while partner >= 0 and pieces[np.uint32(partner)] == piece:
            partner, at = -1, used[i]
            if at < neighbors.shape[1]:
                partner, floors[i], used[i] = neighbors[i, at], lengths[i, at], at + 1
        partners[i], doubtful[count], is_shorter = partner, i, floors[i] < best[piece]
        count += (partner < 0) & is_shorter
        if is_shorter & (partner >= 0):
            best[piece], holders[piece] = floors[i], i
    n_left = 0
    for i in doubtful[:count]:
        doubtful[n_left] = i
        n_left += floors[i] < best[pieces[i]]
    return n_left


@kernel
def _record(rows: Any, asked: Any, lengths: Any, partners: Any, best: Any, holders: Any) -> None:
    for at, i in enumerate(asked):
        piece = rows.pieces[i]
        rows.partners[i], rows.floors[i] = partners[at], lengths[at]
        if partners[at] < 0:
            rows.floors[i] = best[piece]  # at most the limit that it searched to
        elif lengths[at] < best[piece]:
            best[piece], holders[piece] = lengths[at], i


@kernel
def _join(rows: Any, best: Any, holders: Any, sizes: Any, merges: Any) -> Any:
    """Add each piece's edge, renumber the pieces, and return their sizes.

    Edges that would close a cycle are all equally long, so any one of them may be left out.
    """
    pieces, parents, done = rows.pieces, np.empty_like(sizes), len(rows.pieces) - len(sizes)
    for piece in range(len(sizes)):
        parents[piece] = -sizes[piece]
    for piece, i in enumerate(holders):
        if i >= 0:
            a, b = find_root(parents, piece), find_root(parents, np.int64(pieces[rows.partners[i]]))
            if a != b:
                unite(parents, a, b)
                merges.kept[done], merges.gone[done] = i, rows.partners[i]
                merges.values[done], done = best[piece], done + 1
    numbers, count = holders, 0
    for piece in range(len(sizes)):
        numbers[piece], sizes[count] = count, -parents[piece]
        count += parents[piece] < 0
    for piece in range(len(sizes)):
        numbers[piece] = numbers[find_root(parents, piece)]
    for i in range(len(pieces)):
        pieces[i] = numbers[np.uint32(pieces[i])]
    return sizes[:count]
