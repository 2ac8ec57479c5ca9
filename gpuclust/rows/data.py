"""Opening whatever a user passes as `X`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuclust.rows.arrays import ArrayData
from gpuclust.rows.inputs import is_dask, is_path
from gpuclust.rows.source import Data


def open_data(X: Any, columns: Sequence[str] | None = None) -> Data:
    """An array, a data frame, a path, folder or glob, or a Dask collection. No file is loaded.

    `columns` chooses the features of Parquet files.
    """
    if isinstance(X, np.ndarray):
        return ArrayData(X)
    if isinstance(X, Data):
        return X
    if is_path(X):
        from gpuclust.rows.files import Files, find_files

        return Files(find_files(X), columns)
    if is_dask(X):
        from gpuclust.rows.lazy import LazyData

        return LazyData(X)
    return ArrayData(X)
