"""The one-to-one renaming of clusters that agrees with another labelling on the most rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from gpuclust.host.types import Float64s, Indices, Int64s
from gpuclust.metrics.contingency import count_labels


class Matching(NamedTuple):
    mapping: dict[Any, Any]  #: from predicted to true label; a cluster without a partner is absent
    n_matched: int  #: rows whose predicted label maps to their true one
    accuracy: float  #: their share


def match_labels(
    labels_true: ArrayLike, labels_pred: ArrayLike, *, device: str = "auto"
) -> Matching:
    """Pair clusters with classes, each at most once, so that the most rows agree.

    A cluster is only paired with a class that it shares a row with.

    Examples
    --------
    >>> match_labels(["oak", "oak", "elm", "elm"], [5, 5, 2, 5])
    Matching(mapping={2: 'elm', 5: 'oak'}, n_matched=3, accuracy=0.75)
    """
    table = count_labels(labels_true, labels_pred, device)
    counts, true, pred = table
    if not table.n_rows:
        return Matching({}, 0, 1.0)
    cells = _heaviest_matching(true.cells, pred.cells, counts)
    cells = cells[np.argsort(pred.cells[cells])]
    names = pred.classes[pred.cells[cells]].tolist(), true.classes[true.cells[cells]].tolist()
    n_matched = int(counts[cells].sum())
    return Matching(dict(zip(*names, strict=True)), n_matched, n_matched / table.n_rows)


def _heaviest_matching(rows: Indices, columns: Indices, counts: Int64s) -> Indices:
    """Return the cells of the heaviest matching, for cells sorted by row and then by column.

    SciPy's time grows with the square of the number of labels, so the obvious pairs are taken
    first: a cell that weighs as much as the two that it could displace is in a best matching.
    """
    cells, chosen = np.arange(len(counts)), []
    while len(cells):
        row, column, count = rows[cells], columns[cells], counts[cells]
        is_obvious = count >= _runner_up(row, count) + _runner_up(column, count)
        chosen.append(cells[is_obvious])
        cells = cells[~np.isin(row, row[is_obvious]) & ~np.isin(column, column[is_obvious])]
        if len(cells) > 0.9 * len(count):
            chosen.append(cells[_match_by_scipy(rows[cells], columns[cells], counts[cells])])
            break
    return np.concatenate(chosen)


def _runner_up(groups: Indices, counts: Int64s) -> Float64s:
    """Return the next count in its group for each group's heaviest cell, and else infinity."""
    keys = counts * len(counts) + np.arange(len(counts))  # distinct, so each group has one winner
    best, second = np.zeros((2, groups.max() + 1), np.int64)
    np.maximum.at(best, groups, keys)
    is_best = keys == best[groups]
    np.maximum.at(second, groups, counts * ~is_best)
    return np.where(is_best, second[groups], np.inf)


def _match_by_scipy(rows: Indices, columns: Indices, counts: Int64s) -> Indices:
    """SciPy matches every row, so each gets a spare column. Adding 1 keeps those cells stored."""
    rows, columns = (np.unique(each, return_inverse=True)[1] for each in (rows, columns))
    width = columns.max() + 1
    table = sparse.csr_array((counts + 1.0, (rows.astype(np.int32), columns.astype(np.int32))))
    table = sparse.hstack([table, sparse.eye_array(table.shape[0])], format="csr")
    row, column = min_weight_full_bipartite_matching(table, maximize=True)
    wanted = (row.astype(np.int64) * width + column)[column < width]
    return np.searchsorted(rows * width + columns, wanted)
