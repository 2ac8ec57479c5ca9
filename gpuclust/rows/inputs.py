"""From what users pass to `Points`, with every check made before the work starts."""

import contextlib
import math
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeGuard, cast

import numpy as np
import numpy.typing as npt
from scipy import sparse

from gpuclust.backends import cpu_backend, cuda_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.interchange import gpu_index, is_cupy_sparse, natural_dtype
from gpuclust.backends.records import FLOAT64, Finish, Magnitudes, Metric, Points
from gpuclust.backends.sparse_points import PointsT
from gpuclust.host import workspace
from gpuclust.host.types import FloatType, Numbers
from gpuclust.rows.source import Data
from gpuclust.rows.sphere import unit_vectors

if TYPE_CHECKING:
    import dask.array
    import distributed
    import pandas as pd

#: Magnitudes beyond these cannot be squared, summed over features and weighted in float64.
LARGEST, SMALLEST = 1e120, 1e-140
HEAVIEST, LIGHTEST = 1e40, 1e-100  # for the heaviest weight
#: A sparse matrix of up to this many cells, or this many for each entry, may be made dense.
SMALL_CELLS, CELLS_PER_ENTRY = 2**25, 4
MOST_NODES = 2**31 - 2  #: of a graph, whose columns are int32


#: What an estimator takes as `X`: an array or frame (Dask's too), files by name, or opened files.
Input: TypeAlias = npt.ArrayLike | str | os.PathLike[str] | Sequence[os.PathLike[str]] | Data
Sparse: TypeAlias = sparse.sparray | sparse.spmatrix  #: or one of CuPy's
Weights: TypeAlias = npt.ArrayLike | None  #: a user's `sample_weight`


class Prepared(NamedTuple, Generic[PointsT]):
    points: PointsT
    magnitudes: Magnitudes  #: of the rows as kernels read them


def is_sparse(X: object) -> TypeGuard[Sparse]:
    return sparse.issparse(X) or is_cupy_sparse(X)


def is_dask(X: object) -> "TypeGuard[dask.array.Array]":
    return type(X).__module__.partition(".")[0] in ("dask", "dask_cudf")


def current_client() -> "distributed.Client | None":
    """The Dask client in use, or None."""
    if "distributed" in sys.modules:
        with contextlib.suppress(ValueError):
            return sys.modules["distributed"].get_client()
    return None


def is_path(X: object) -> TypeGuard[str | os.PathLike[str] | Sequence[os.PathLike[str]]]:
    """A path, folder or glob, or a list of `Path` objects or of the names of data files."""
    if isinstance(X, list | tuple) and X:
        return isinstance(X[0], os.PathLike) or (
            isinstance(X[0], str) and X[0].lower().endswith((".npy", ".parquet", ".pq"))
        )
    return isinstance(X, str | os.PathLike)


def as_array(X: object, name: str = "X") -> np.ndarray:
    """A real NumPy or CuPy array. One that is already such an array is not copied."""
    array = X if type(X) is np.ndarray else _unwrapped(X, name)
    kind = array.dtype.kind
    if kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers")
    if kind in "USMmV":
        raise ValueError(f"{name} must be numeric, but holds {array.dtype}; see gpuclust.tables")
    if kind == "O" or array.itemsize > 8:
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name} must be numeric: {error}") from error
    if isinstance(array, np.ndarray) and not _is_addressable(array):
        return array.astype(array.dtype.newbyteorder("="))
    return array.view(np.uint8) if kind == "b" else array


def host_array(X: object, name: str = "X") -> np.ndarray:
    """`as_array`, on the host."""
    return cpu_backend().to_device(as_array(X, name))


def _is_addressable(array: np.ndarray) -> bool:
    """Whether a kernel can step through it in whole elements."""
    whole_steps = math.gcd(*array.strides) % array.itemsize == 0
    return whole_steps and array.dtype.isnative and array.flags.aligned


def _unwrapped(X: object, name: str) -> np.ndarray:
    """The NumPy or CuPy array behind a frame, a tensor, a list or the like."""
    if is_dask(X) or is_path(X) or isinstance(X, Data):
        what, advice = (
            ("is a Dask collection", f"pass {name}.compute() if it fits in memory")
            if is_dask(X)
            else ("names files", "load them first if they fit in memory")
        )
        raise TypeError(
            f"{name} {what}, but this needs all rows in one place; {advice}. KMeans, "
            "MiniBatchKMeans, GaussianMixture and FuzzyCMeans fit data where it lies"
        )
    if hasattr(X, "select_dtypes"):
        return _frame_values(X, name)
    if is_sparse(X):
        raise TypeError(f"{name} is sparse, but dense data is required; pass {name}.toarray()")
    if hasattr(type(X), "detach"):  # a torch tensor
        tensor = cast(Any, X).detach()
        X = tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor
    if (index := gpu_index(X)) is not None:
        return cuda_backend(index).to_device(X)
    if hasattr(X, "__dlpack__") and not hasattr(X, "__array__"):
        return np.from_dlpack(X)
    if np.ma.is_masked(X):
        raise ValueError(f"{name} has masked values; fill or drop them")
    return np.asarray(X)


def _frame_values(frame: "pd.DataFrame", name: str) -> np.ndarray:
    """Of a pandas data frame."""
    dtypes = set(frame.dtypes.tolist())
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in dtypes):
        return frame.to_numpy()
    for label, column in frame.items():
        if not _is_numeric(column):
            raise ValueError(
                f"{name} has a column that is not numeric: {label!r}; see gpuclust.tables"
            )
    return frame.to_numpy(np.float64, na_value=np.nan)


def _is_numeric(column: "pd.Series") -> bool:
    from pandas.api.types import is_numeric_dtype

    if column.dtype != object:
        return is_numeric_dtype(column.dtype) and column.dtype.kind != "c"
    try:
        column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        return False
    return True


def as_matrix(X: object, name: str = "X", metric: object = None) -> np.ndarray:
    """`as_array`, with at least one row and one column.

    A sparse matrix is made dense if that is cheap, unless the user's `metric` says that it holds
    distances.
    """
    array = as_array(_small_as_dense(X, name, metric) if is_sparse(X) else X, name)
    check_shape(array.shape, name)
    return array


def _small_as_dense(X: Sparse, name: str, metric: object) -> np.ndarray:
    if isinstance(metric, str) and metric == "precomputed":
        raise TypeError(
            f"{name} is sparse, but precomputed distances must be dense here: those that it leaves "
            "out are unknown, not zero"
        )
    if (cells := math.prod(X.shape)) > max(SMALL_CELLS, CELLS_PER_ENTRY * X.nnz):
        raise TypeError(
            f"{name} is sparse, but this needs dense rows, which would take "
            f"{cells * X.dtype.itemsize / 1e9:,.1f} GB; reduce it first, as in "
            f"gpuclust.PCA(50).fit_transform({name}), which takes sparse rows"
        )
    return to_dense(X)


def valid_csr(X: Sparse, name: str) -> sparse.csr_array:
    """Return one of SciPy's matrices as CSR, once its indices are in range: kernels trust them."""
    csr = sparse.csr_array(X)
    try:
        csr.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    return csr


def to_dense(X: Sparse) -> np.ndarray:
    """Return a sparse matrix as an array, where it lies. The host adds up repeated entries."""
    if (index := gpu_index(X)) is None:
        return X.toarray(order="C")
    return cuda_backend(index).to_device(X.get().toarray(order="C"))


def check_shape(shape: tuple[int, ...], name: str) -> None:
    """Refuse what is not a matrix with at least one row and one column."""
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array instead: {name} has shape {shape}. "
            "Reshape your data with reshape(-1, 1) if it has a single feature, or reshape(1, -1) "
            "if it is a single sample."
        )
    if 0 in shape:
        raise ValueError(
            f"{name} is empty: 0 {'feature' if shape[0] else 'sample'}(s) (shape={shape}) "
            "while a minimum of 1 is required."
        )


def float32_limit(n_features: int) -> float:
    """The magnitude up to which a float32 squared distance cannot overflow."""
    return 2.0**62 / math.sqrt(n_features)


def working_dtype(stored: np.dtype[np.number], found: Magnitudes, n_features: int) -> FloatType:
    """The natural precision, unless squares would overflow or underflow in it."""
    too_small = found.smallest < 2.0**-63 or 0 < found.largest < 2.0**-40
    return (
        FLOAT64 if too_small or found.largest > float32_limit(n_features) else natural_dtype(stored)
    )


def prepare(
    backend: Backend, matrix: Numbers, metric: Metric, name: str = "X", first_row: int = 0
) -> Prepared[Points]:
    """Put an `as_matrix` array on the back end, check its values and choose its precision.

    `first_row` is the number by which errors call the first row.
    """
    data = backend.to_device(matrix)
    points = Points(data, natural_dtype(data.dtype))
    if metric.finish == Finish.ARC:
        _checked_magnitudes(backend, points, name, first_row)
        data = unit_vectors(backend, data, name, first_row)
        points = Points.of(data)
    if metric.unit:
        return _unit_rows(backend, points, metric.centred, name, first_row)
    found = _checked_magnitudes(backend, points, name, first_row)
    return Prepared(Points(data, working_dtype(data.dtype, found, data.shape[1])), found)


def _checked_magnitudes(backend: Backend, points: Points, name: str, first_row: int) -> Magnitudes:
    found = backend.magnitudes(points)
    if not found.largest <= LARGEST:
        raise ValueError(_find_bad_value(backend, points, name, first_row))
    return found


def check_scale(found: Magnitudes, name: str = "X") -> None:
    """Refuse a whole data set that is too small to square. One row or batch may be."""
    if 0 < found.largest < SMALLEST:
        raise ValueError(
            f"{name} has no value above {SMALLEST:g}, so squares underflow; rescale it"
        )


def _find_bad_value(backend: Backend, points: Points, name: str, first_row: int) -> str:
    while len(points) > 1:
        half = len(points) // 2
        if backend.magnitudes(points[:half]).largest <= LARGEST:
            points, first_row = points[half:], first_row + half
        else:
            points = points[:half]
    row = backend.to_host(backend.read(points))[0].astype(np.float64)
    column = int(np.argmin(np.abs(row) <= LARGEST))
    return describe_bad_value(row[column], name, first_row, column)


def describe_bad_value(value: float, name: str, row: int, column: int) -> str:
    place = f"at row {row}, column {column}"
    if np.isfinite(value):
        return f"{name} has {value:g} {place}, which is too large to square; rescale it"
    what = "NaN" if np.isnan(value) else "infinity"
    return f"{name} has {what} {place}; fill or drop it (see gpuclust.tables)"


def _unit_rows(
    backend: Backend, points: Points, centred: bool, name: str, first_row: int
) -> Prepared[Points]:
    """A bad value shows in its row's scale or unit row, so good rows need no pass of their own."""
    norms = backend.row_norms(points.data, centred)
    unit = Points(points.data, points.dtype, norms)
    found = backend.magnitudes(unit)
    if not (found.largest < 2 and float(backend.xp.min(norms[:, 1])) > 1 / math.sqrt(LARGEST)):
        _checked_magnitudes(backend, points, name, first_row)
        if len(undefined := backend.xp.flatnonzero(norms[:, 1] == 0)):
            what = "constant, so its correlation" if centred else "all zero, so its cosine"
            row = first_row + int(undefined[0])
            raise ValueError(f"row {row} of {name} is {what} distance is undefined; drop it")
    return Prepared(unit, found)


def as_weights(sample_weight: Weights, n_rows: int) -> np.ndarray | None:
    """Checked float64 weights on the host, or None if every row weighs 1."""
    if sample_weight is None:
        return None
    weights = host_array(sample_weight, "sample_weight")
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows")
    weights = checked_weights(np.broadcast_to(weights, n_rows))
    check_heaviest(weights.max())
    return None if weights.min() == weights.max() == 1 else weights


def checked_weights(given: Weights, first_row: int = 0) -> np.ndarray:
    """A float64 copy on the host of some rows' weights, all of which may be zero."""
    stored = host_array(given, "sample_weight")
    weights = workspace.zeros(len(stored), np.float64)
    weights[:] = stored
    if not (weights.min(initial=0) >= 0 and weights.max(initial=0) <= HEAVIEST):
        row = int(np.argmin((weights >= 0) & (weights <= HEAVIEST)))
        raise ValueError(
            f"sample_weight has {weights[row]:g} at row {first_row + row}; weights must be "
            f"finite, not negative and at most {HEAVIEST:g}"
        )
    return weights


def check_heaviest(weight: float) -> None:
    if weight < LIGHTEST:
        raise ValueError(
            "sample_weight is zero for every row; at least one weight must be above zero"
        )


def check_node_count(n_nodes: int, name: str = "X") -> None:
    if n_nodes > MOST_NODES:
        raise ValueError(f"{name} makes {n_nodes:,} nodes, but the limit is {MOST_NODES:,}")


def require_memory(backend: Backend, n_bytes: int, what: str, advice: str) -> None:
    """Refuse at once a result that cannot fit."""
    if n_bytes > 2**26 and n_bytes > (free := backend.free_memory()):
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, but {backend.name} has {free / 1e9:,.1f} GB "
            f"free; {advice}"
        )
