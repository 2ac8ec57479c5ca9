"""The three Laplacians of an affinity, as matrices."""

from typing import Any

import numpy as np

from gpuclust.backends import deliver, moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Array, Graph, Points
from gpuclust.estimator import check_option
from gpuclust.graphs import sparse as graphs
from gpuclust.rows.inputs import require_memory
from gpuclust.spectral.affinity import as_square, checked_graph, checked_table, row_sums
from gpuclust.spectral.eigenpairs import LAPLACIANS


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


def _normalised(xp: Any, entries: Array, of_row: Array, of_column: Array, kind: str) -> Array:
    """Entries of ``D - A`` as those of `kind`, given the sums of their rows' and columns' nodes."""
    if kind != "unnormalized":
        of_row, of_column = (xp.where(sums > 0, sums, 1.0) for sums in (of_row, of_column))
        entries /= of_row if kind == "random_walk" else xp.sqrt(of_row) * xp.sqrt(of_column)
    return entries


def _sparse(backend: Backend, graph: Graph, kind: str) -> tuple[Graph, Array]:
    xp, n = backend.xp, graph.n_rows
    degrees, loops = map(backend.to_device, row_sums(backend, graph))
    sums, nodes = degrees + loops, xp.arange(n, dtype=np.int32)
    graph = graphs.keep_edges(backend, graph, graphs.edge_rows(backend, graph) != graph.indices)
    rows = xp.concatenate([graphs.edge_rows(backend, graph), nodes])
    columns = xp.concatenate([graph.indices, nodes])
    entries = xp.concatenate([0.0 - graph.weights, degrees])
    entries = _normalised(xp, entries, sums[rows], sums[columns], kind)
    return graphs.from_edges(backend, rows, columns, entries, (n, n)), sums


def _dense(backend: Backend, table: Points, kind: str) -> tuple[Array, Array]:
    xp, n = backend.xp, len(table)
    n_bytes = 8 * n * n * (1 + (kind == "symmetric"))
    require_memory(backend, n_bytes, f"a dense Laplacian of {n:,} nodes", "pass a sparse matrix")
    out = backend.read(Points(table.data, FLOAT64))
    diagonal = out.reshape(-1)[:: n + 1]
    loops, degrees = diagonal.copy(), xp.empty((n, 4), np.float64)
    diagonal[:] = 0
    backend.block_update([out], xp.ones((n, 4), np.float64), [degrees])
    out *= -1.0
    out += 0.0  # no negative zeros
    diagonal[:] = degrees[:, 0]
    sums = degrees[:, 0] + loops
    return _normalised(xp, out, sums[:, None], sums[None, :], kind), sums
