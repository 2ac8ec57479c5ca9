"""The three Laplacians of an affinity, as matrices."""

from typing import Any

import numpy as np

from gpuclust.backends import deliver, moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.spectral import spectral_kernels
from gpuclust.backends.records import FLOAT64, Array, Graph, Points
from gpuclust.estimator import check_option
from gpuclust.graphs import sparse as graphs
from gpuclust.host.jit import kernel
from gpuclust.rows.inputs import require_memory
from gpuclust.spectral.affinity import (
    as_square,
    checked_graph,
    checked_table,
    host_arrays,
)
from gpuclust.spectral.eigenpairs import LAPLACIANS

STRIP = 2**16  # divisors that are made at once, and stay in the cache


@moves_to_cpu
def laplacian(
    csgraph: Any,
    kind: str | None = None,
    *,
    normed: bool = False,
    return_diag: bool = False,
    device: str = "auto",
) -> Any:
    """The Laplacian of an affinity A, whose row sums, the diagonal included, make up D.

    A node without edges has a row of zeros, so every kind has one zero eigenvalue for each piece.

    Parameters
    ----------
    csgraph : array or sparse matrix of shape (n_samples, n_samples)
        Not negative. It is used as it is, even if it is not symmetric.
    kind : {"unnormalized", "symmetric", "random_walk"}, default "unnormalized"
        ``D - A``, ``D^-½ (D - A) D^-½`` or ``I - D⁻¹ A``.
    normed : bool, default False
        SciPy's spelling of ``kind="symmetric"``.
    return_diag : bool, default False
        Return the row sums too; as in SciPy, their square roots for the symmetric kind.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    A float64 array, or a CSR matrix for sparse input.

    Examples
    --------
    >>> laplacian([[0, 1, 0], [1, 0, 3], [0, 3, 0]], "random_walk")
    array([[ 1.  , -1.  ,  0.  ],
           [-0.25,  1.  , -0.75],
           [ 0.  , -1.  ,  1.  ]])
    """
    if normed and kind not in (None, "symmetric"):
        raise ValueError(f"normed=True means kind='symmetric', but kind={kind!r}")
    default = "symmetric" if normed else "unnormalized"
    kind = check_option("kind", default if kind is None else kind, LAPLACIANS)
    matrix = as_square(csgraph, "csgraph")
    witness = graphs.device_witness(matrix)
    with use_backend(device, witness) as backend:
        if graphs.is_sparse(matrix):
            graph, sums = _sparse(backend, checked_graph(backend, matrix, "csgraph"), kind)
            result = graphs.to_sparse(backend, graph, witness)
        else:
            table, sums = _dense(backend, checked_table(backend, matrix, "csgraph"), kind)
            result = deliver(backend, table, witness)
        if not return_diag:
            return result
        return result, deliver(
            backend, backend.xp.sqrt(sums) if kind == "symmetric" else sums, witness
        )


def _divisors(xp: Any, sums: Array, kind: str) -> tuple[Array, Array]:
    """An entry of ``D - A`` is divided by the product of its row's and its column's."""
    ones, sums = xp.ones(len(sums)), xp.where(sums > 0, sums, 1.0)
    if kind == "symmetric":
        return (xp.sqrt(sums),) * 2
    return sums if kind == "random_walk" else ones, ones


def _sparse(backend: Backend, graph: Graph, kind: str) -> tuple[Graph, Array]:
    """On the host: one pass, which is bound by memory."""
    degrees, loops = map(backend.to_host, spectral_kernels(backend).row_sums(graph))
    n = graph.n_rows
    room, sums = len(graph.indices) + n, degrees + loops
    out = np.zeros(n + 1, np.int64), np.empty(room, np.int32), np.empty(room)
    _subtract_rows(*host_arrays(backend, graph), degrees, *_divisors(np, sums, kind), *out)
    parts = out[0], out[1][: out[0][-1]], out[2][: out[0][-1]]
    indptr, indices, weights = map(backend.to_device, parts)
    return Graph(indptr, indices, weights, n), backend.to_device(sums)


@kernel
def _subtract_rows(
    starts: Any,
    columns: Any,
    weights: Any,
    degrees: Any,
    of_row: Any,
    of_column: Any,
    indptr: Any,
    indices: Any,
    values: Any,
) -> None:
    """Each entry is written to its place before or after the diagonal, which comes last."""
    for row in range(len(degrees)):
        first, count, before = np.uint64(indptr[row]), np.uint64(0), np.uint64(0)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = np.uint32(columns[entry])
            at = first + count + np.uint64(column > row)
            indices[at] = column
            values[at] = (0.0 - weights[entry]) / (of_row[row] * of_column[column])
            count, before = count + np.uint64(column != row), before + np.uint64(column < row)
        indices[first + before] = row
        values[first + before] = degrees[row] / (of_row[row] * of_column[row])
        indptr[row + 1] = first + count + np.uint64(1)


def _dense(backend: Backend, table: Points, kind: str) -> tuple[Array, Array]:
    xp, n = backend.xp, len(table)
    n_bytes = 8 * n * n * (1 + (table.data.dtype != FLOAT64 or not table.data.flags.c_contiguous))
    require_memory(backend, n_bytes, f"a dense Laplacian of {n:,} nodes", "pass a sparse matrix")
    wide = table.data if table.data.dtype == FLOAT64 else backend.read(Points(table.data, FLOAT64))
    out = xp.ascontiguousarray(0.0 - wide)  # no negative zeros
    del wide
    diagonal = out.reshape(-1)[:: n + 1]
    loops, degrees = 0.0 - diagonal, xp.empty((n, 4), np.float64)
    diagonal[:] = 0
    backend.block_update([out], xp.full((n, 4), -1.0), [degrees])
    diagonal[:] = degrees[:, 0]
    sums = degrees[:, 0] + loops
    of_row, of_column = _divisors(xp, sums, kind)
    if kind == "random_walk":
        out /= of_row[:, None]
    elif kind == "symmetric":
        step = max(1, STRIP // n)
        for first in range(0, n, step):
            out[first : first + step] /= of_row[first : first + step, None] * of_column
    return out, sums
