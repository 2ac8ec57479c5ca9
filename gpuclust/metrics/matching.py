"""The one-to-one renaming of clusters that agrees with another labelling on the most rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from gpuclust.host import heap
from gpuclust.host.jit import kernel
from gpuclust.metrics.contingency import contingency

WORK_PER_CALL = 2**22  # cells looked at between chances to see Ctrl-C
_FAR = 2**62


class Matching(NamedTuple):
    mapping: dict[Any, Any]  #: from predicted to true label; a cluster without a partner is absent
    n_matched: int  #: rows whose predicted label maps to their true one
    accuracy: float  #: their share


def match_labels(labels_true: Any, labels_pred: Any, *, device: str = "auto") -> Matching:
    """Pair clusters with classes, each at most once, so that the most rows agree.

    A cluster is only paired with a class that it shares a row with.

    Examples
    --------
    >>> match_labels(["oak", "oak", "elm", "elm"], [5, 5, 2, 5])
    Matching(mapping={2: 'elm', 5: 'oak'}, n_matched=3, accuracy=0.75)
    """
    table = contingency(labels_true, labels_pred, device)
    counts, true, pred = table
    if not table.n_rows:
        return Matching({}, 0, 1.0)
    starts = np.searchsorted(true.cells, np.arange(len(true.sizes) + 1))
    owners = _heaviest_matching(starts, pred.cells, counts, len(pred.sizes))
    n_matched, paired = int(counts[owners[pred.cells] == true.cells].sum()), owners >= 0
    names = pred.classes[paired].tolist(), true.classes[owners[paired]].tolist()
    return Matching(dict(zip(*names, strict=True)), n_matched, n_matched / table.n_rows)


class _Duals(NamedTuple):
    """A matching with its proof: no cell exceeds profit plus price, and matched ones equal that."""

    owners: np.ndarray  #: each column's row, or -1
    partners: np.ndarray  #: each row's column, or -1
    profits: np.ndarray  #: of rows; zero for those that have given up
    prices: np.ndarray  #: of columns; zero for those that are free


class _Search(NamedTuple):
    slacks: np.ndarray  #: the shortest path to each column so far
    sources: np.ndarray  #: the row that it came from
    reached: np.ndarray  #: columns, in the order of their offers
    keys: np.ndarray
    items: np.ndarray


def _heaviest_matching(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, n_columns: int
) -> np.ndarray:
    """Each column's row in the heaviest matching of a CSR table, or -1.

    This is the Hungarian method. A search costs only the cells that it reaches, where SciPy's
    solvers take a dense table or clear every column for every row.
    """
    n_rows, duals = len(starts) - 1, _first_duals(starts, columns, weights, n_columns)
    search = _Search(np.full(n_columns, _FAR), _zeros(n_columns), *map(_zeros, [len(columns)] * 3))
    row = 0
    while row < n_rows:
        row = _add_rows(row, starts, columns, weights, tuple(duals), tuple(search))
    return duals.owners


def _first_duals(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, n_columns: int
) -> _Duals:
    """Match as many rows as can be by their heaviest cells, which would be slow one at a time."""
    n_rows, owners = len(starts) - 1, np.full(n_columns, -1)
    heaviest = np.maximum.reduceat(weights, starts[:-1])
    is_heaviest = weights == np.repeat(heaviest, np.diff(starts))
    places = columns.astype(np.int32), starts.astype(np.int32)  # all that SciPy 1.14 matches
    best = sparse.csr_array((is_heaviest, *places), (n_rows, n_columns))
    best.eliminate_zeros()
    partners = maximum_bipartite_matching(best, "column").astype(np.int64)
    owners[partners[partners >= 0]] = np.flatnonzero(partners >= 0)
    return _Duals(owners, partners, np.where(partners >= 0, heaviest, 0), _zeros(n_columns))


def _zeros(size: int) -> np.ndarray:
    return np.zeros(size, np.int64)


@kernel
def _add_rows(root: int, starts: Any, columns: Any, weights: Any, duals: Any, search: Any) -> int:
    """Add the single rows from `root` on, each by its cheapest alternating path; return the next.

    A path ends at a free column, or at a row that gives up its profit and stays single.
    """
    owners, partners, profits, prices = duals
    slacks, sources, reached, keys, items = search
    work = 0
    while root < len(partners) and work < WORK_PER_CALL:
        if partners[root] >= 0:
            root += 1
            continue
        for cell in range(starts[root], starts[root + 1]):
            profits[root] = max(profits[root], weights[cell] - prices[columns[cell]])
        row, length, size, n_reached = root, 0, 0, 0
        shortest, last_row, last_column = _FAR, root, -1
        while length < shortest:
            if length + profits[row] < shortest:
                shortest, last_row, last_column = length + profits[row], row, -1
            for cell in range(starts[row], starts[row + 1]):
                column = columns[cell]
                slack = length + profits[row] + prices[column] - weights[cell]
                if slack >= shortest:
                    continue
                if owners[column] < 0:
                    shortest, last_row, last_column = slack, row, column
                elif slack < slacks[column]:
                    slacks[column], sources[column], reached[n_reached] = slack, row, column
                    size = heap.push(keys, items, size, slack, n_reached)  # ties: breadth first
                    n_reached += 1
            work += starts[row + 1] - starts[row]
            while size and keys[0] > slacks[reached[items[0]]]:
                size = heap.pop(keys, items, size)
            if not size:
                break
            row, length = owners[reached[items[0]]], keys[0]
            size = heap.pop(keys, items, size)
        profits[root] -= shortest
        for at in range(n_reached):
            column = reached[at]
            if slacks[column] < shortest:
                prices[column] += shortest - slacks[column]
                profits[owners[column]] -= shortest - slacks[column]
            slacks[column] = _FAR
        row, column = last_row, last_column
        while True:
            if column >= 0:
                owners[column] = row
            partners[row], column = column, partners[row]
            if row == root:
                break
            row = sources[column]
        root += 1
    return root
