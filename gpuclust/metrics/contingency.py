"""How many rows each pair of labels shares. Only pairs that occur are kept."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, DTypeLike

from gpuclust.backends import cpu_backend, deliver, moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.interchange import gpu_index
from gpuclust.estimator import check_number
from gpuclust.graphs.sparse import Matrix, as_graph, edge_rows
from gpuclust.host.types import Indices, Int64s, Numbers
from gpuclust.metrics.labels import Numbered, as_labels, matches, number
from gpuclust.rows.inputs import require_memory

STRETCH = 2**16  # rows per pass of array operations, so that temporaries stay in cache
MOST_PASSES = 128  # each is a few launches on a GPU


class Side(NamedTuple):
    """One labelling's part in a `Contingency`."""

    cells: Indices  #: each cell's place in `classes`
    classes: np.ndarray  #: the distinct labels, sorted
    sizes: Int64s  #: the rows in each class


class Contingency(NamedTuple):
    """The cells that are not empty, on the host, sorted by true and then by predicted label."""

    counts: Int64s
    true: Side
    pred: Side

    @property
    def n_rows(self) -> int:
        return int(self.true.sizes.sum())


@moves_to_cpu
def count_labels(
    labels_true: ArrayLike, labels_pred: ArrayLike, device: str, ignore_label: Hashable = None
) -> Contingency:
    """Return how many rows each pair of labels shares, less those predicted as `ignore_label`."""
    true, pred = as_labels(labels_true, "labels_true"), as_labels(labels_pred, "labels_pred")
    if len(true) != len(pred):
        raise ValueError(
            f"inconsistent numbers of samples: labels_true has length {len(true)}, but "
            f"labels_pred has length {len(pred)}"
        )
    if not len(true):
        nothing = np.zeros(0, np.int64)
        return Contingency(nothing, *[Side(nothing, nothing, nothing)] * 2)
    with use_backend(device, pred if gpu_index(true) is None else true) as backend:
        first, second = number(backend, true, "labels_true"), number(backend, pred, "labels_pred")
        keys, counts = map(backend.to_host, _count_pairs(backend, first, second))
    rows = keys // second.span
    columns = keys - rows * second.span
    if ignore_label is not None:
        predicted = _side(second, columns, counts)
        is_kept = ~matches(predicted.classes, ignore_label)[predicted.cells]
        if not is_kept.any():
            raise ValueError(f"every row has the label {ignore_label!r}, so none is left to score")
        rows, columns, counts = rows[is_kept], columns[is_kept], counts[is_kept]
    return Contingency(counts, _side(first, rows, counts), _side(second, columns, counts))


def given_contingency(table: Matrix) -> Contingency:
    """Return the cells of a dense or sparse table of counts, as `contingency_matrix` makes one."""
    host = cpu_backend()
    graph = as_graph(host, table, "contingency")
    cells = graph.weights
    if not (np.isfinite(cells) & (cells >= 0) & (cells == np.floor(cells))).all():
        raise ValueError("contingency must hold counts: whole numbers that are not negative")
    counts = cells[cells > 0].astype(np.int64)
    places = np.array([edge_rows(host, graph), graph.indices], np.int64)[:, cells > 0]
    return Contingency(counts, *(_side(Numbered(at, 0, 0), at, counts) for at in places))


def _count_pairs(backend: Backend, first: Numbered, second: Numbered) -> tuple[Int64s, Int64s]:
    """Return each ``first · second.span + second`` that occurs, rising, and how often it does."""
    xp, n_rows, n_cells = backend.xp, len(first.values), first.span * second.span

    def keys(start: int, stop: int) -> Int64s:
        found = first.offsets(start, stop)
        found *= second.span
        found += second.offsets(start, stop)
        return found

    if n_cells > max(STRETCH, n_rows // 2):
        return xp.unique(keys(0, n_rows), return_counts=True)
    table, stretch = xp.zeros(n_cells, np.int64), max(STRETCH, n_rows // MOST_PASSES, 2 * n_cells)
    for start in range(0, n_rows, stretch):
        table += xp.bincount(keys(start, start + stretch), minlength=n_cells)
    used = xp.flatnonzero(table)
    return used, table[used]


def _side(numbered: Numbered, offsets: Int64s, counts: Int64s) -> Side:
    sizes = np.bincount(offsets, counts).astype(np.int64)  # whole numbers add exactly in float64
    used = np.flatnonzero(sizes)
    cells = offsets if len(used) == len(sizes) else (np.cumsum(sizes > 0) - 1)[offsets]
    return Side(cells, numbered.classes_at(used), sizes[used])


def contingency_matrix(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: DTypeLike = np.int64,
    device: str = "auto",
) -> Numbers | scipy.sparse.csr_matrix:
    """The rows in each true class (down) and each predicted cluster (across), in sorted order.

    With ``sparse=True`` the result is a SciPy CSR matrix. `eps` is added to every cell of a
    dense one.

    Examples
    --------
    >>> contingency_matrix(["oak", "elm", "oak"], [7, 7, 9])
    array([[1, 0],
           [1, 1]])
    """
    if eps is not None and sparse:
        raise ValueError("Cannot set 'eps' when sparse=True")
    counts, true, pred = count_labels(labels_true, labels_pred, device)
    shape = len(true.sizes), len(pred.sizes)
    if sparse:
        return scipy.sparse.csr_matrix((counts, (true.cells, pred.cells)), shape, dtype)
    what = f"a table of {shape[0]:,} x {shape[1]:,} counts"
    require_memory(cpu_backend(), 8 * shape[0] * shape[1], what, "pass sparse=True")
    table = np.zeros(shape, dtype)
    table[true.cells, pred.cells] = counts
    if eps is not None:
        table = table + check_number("eps", eps)
    return deliver(cpu_backend(), table, labels_true)
