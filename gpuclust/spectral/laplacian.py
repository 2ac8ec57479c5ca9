"""A graph's Laplacian as a matrix. One pass over memory is all the work, so SciPy makes it."""

import numpy as np
import numpy.typing as npt
from scipy import sparse
from scipy.sparse.csgraph import laplacian as scipy_laplacian

from gpuclust.backends import cpu_backend, deliver, select_backend
from gpuclust.backends.interchange import gpu_index
from gpuclust.estimator import check_option
from gpuclust.graphs.sparse import Matrix, as_graph, checked_graph, to_sparse
from gpuclust.host.types import Float64s, Numbers
from gpuclust.rows.inputs import is_sparse
from gpuclust.spectral.affinity import Input, as_square, checked_table
from gpuclust.spectral.eigenpairs import LAPLACIANS


def laplacian(
    csgraph: Matrix,
    normed: bool | str = False,
    return_diag: bool = False,
    use_out_degree: bool = False,
    *,
    kind: str | None = None,
    copy: bool = True,
    form: str = "array",
    dtype: npt.DTypeLike | None = None,
    symmetrized: bool = False,
    device: str = "auto",
) -> Input | tuple[Input, Numbers]:
    """The Laplacian of a graph: SciPy's, or one of the three kinds that spectral clustering uses.

    Parameters
    ----------
    csgraph : array or sparse matrix of shape (n_samples, n_samples)
        The weights A: finite, and not negative.
    normed, return_diag, use_out_degree, copy, form, dtype, symmetrized
        As in `scipy.sparse.csgraph.laplacian`, whose degrees are the column sums without the
        diagonal. `kind` may stand in the place of `normed`.
    kind : {"unnormalized", "symmetric", "random_walk"}, optional
        ``D - A``, ``D^-½ (D - A) D^-½`` or ``I - D⁻¹ A``, in float64 by default. Here D holds the
        row sums, the diagonal included. A node without edges has a row of zeros.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        The host does the work, and the result goes to where the input lies.

    Returns
    -------
    An array, or a sparse matrix of the input's class. With `return_diag`, also the degrees, or
    their square roots for a symmetric normalisation.

    Examples
    --------
    >>> laplacian([[0, 1, 0], [1, 0, 3], [0, 3, 0]], "random_walk")
    array([[ 1.  , -1.  ,  0.  ],
           [-0.25,  1.  , -0.75],
           [ 0.  , -1.  ,  1.  ]])
    """
    if isinstance(normed, str):
        kind, normed = normed, False
    if kind is not None:
        check_option("kind", kind, LAPLACIANS)
        check_option("with a kind, form", form, ("array",))
        if normed and kind != "symmetric":
            raise ValueError(f"normed=True means kind='symmetric', but kind={kind!r}")
    given = as_square(csgraph, "csgraph")
    select_backend(device, given)
    A = _checked_on_host(given)
    if kind is None:
        options = {"copy": copy, "form": form, "dtype": dtype, "symmetrized": symmetrized}
        result, degrees = scipy_laplacian(A, normed, True, use_out_degree, **options)
    else:
        A = A.astype(np.float64, copy=False)
        parts = _of_kind(A + A.T if symmetrized else A, kind)
        result, degrees = (part.astype(dtype or np.float64, copy=False) for part in parts)
    if sparse.issparse(result) and gpu_index(given) is None:
        result.has_canonical_format = (
            getattr(given, "format", None) != "coo"
        )  # spares the conversion a sort
        result = type(given)(result)
    elif sparse.issparse(result):
        result = to_sparse(cpu_backend(), as_graph(cpu_backend(), result), given)
    elif form == "array":
        result = deliver(cpu_backend(), result, given)
    return (result, deliver(cpu_backend(), degrees, given)) if return_diag else result


def _checked_on_host(given: Input) -> Input:
    """Return the weights as CSR or in C order, so that their sums do not depend on the layout."""
    if is_sparse(given):
        A = sparse.csr_array(given if sparse.issparse(given) else given.get())
        if A.dtype.kind == "c" or not 0 <= A.data.min(initial=0) <= A.data.max(initial=0) < np.inf:
            checked_graph(cpu_backend(), A, "csgraph")  # finds and names the entry
    else:
        A = np.ascontiguousarray(cpu_backend().to_device(given))
        checked_table(cpu_backend(), A, "csgraph")
    return A if A.dtype.kind in "if" else A.astype(np.float64)  # the others cannot be negated


def _of_kind(A: Input, kind: str) -> tuple[Input, Float64s]:
    """Return ``D - A`` scaled as `kind` says, and the degrees as `laplacian` returns them."""
    # SciPy would subtract a sparse diagonal after adding it, which loses a small degree's digits.
    edges = A - sparse.diags_array(A.diagonal()) if is_sparse(A) else A
    result, sums = scipy_laplacian(edges, return_diag=True, use_out_degree=True)
    sums += A.diagonal()
    entries, safe = result.data if is_sparse(A) else result, np.where(sums > 0, sums, 1)
    rows, columns = result.coords if is_sparse(A) else np.ogrid[: len(sums), : len(sums)]
    if kind == "symmetric":
        entries /= np.sqrt(safe)[rows] * np.sqrt(safe)[columns]
    elif kind == "random_walk":
        entries /= safe[rows]
    entries += 0.0  # no negative zeros
    return result, np.sqrt(sums) if kind == "symmetric" else sums
