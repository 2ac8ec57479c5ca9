"""Opening whatever a user passes as `X`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gpuclust.rows.arrays import ArrayData
from gpuclust.rows.inputs import Input, is_dask, is_path, is_sparse
from gpuclust.rows.source import Data
from gpuclust.rows.sparse import SparseData

if TYPE_CHECKING:
    from gpuclust.rows.files import Files

CONNECT_SECONDS = 10


def open_data(X: Input, columns: Sequence[str] | None = None, keep_sparse: bool = False) -> Data:
    """An array, a data frame, a path, folder or glob, or a Dask collection. No file is loaded.

    `columns` chooses the features of Parquet files. Without `keep_sparse`, `as_matrix` decides
    about a sparse matrix.
    """
    if isinstance(X, Data):
        return X
    if keep_sparse and is_sparse(X):
        return SparseData(X)
    if is_path(X):
        from gpuclust.rows.files import Files
        from gpuclust.rows.paths import find_files

        return Files(find_files(X), columns)
    if is_dask(X):
        from gpuclust.rows.lazy import LazyData

        return LazyData(X)
    return ArrayData(X)


@contextlib.contextmanager
def on_cluster(address: str, files: "Files") -> Iterator[Data]:
    """Connect to a scheduler, and yield the `Files` as an `X` that its workers read themselves."""
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError('a cluster needs Dask; pip install "gpuclust[dask]"') from error
    from gpuclust.rows.lazy import LazyFiles

    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"no Dask scheduler answers at {address} ({error}); check the address, and that "
            "'dask scheduler' runs there"
        ) from None
    with client:
        yield LazyFiles(files)
