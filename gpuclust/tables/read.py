"""From a file, a data frame or an array to a `Table`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from scipy import sparse

from gpuclust.estimator import check_integer
from gpuclust.rows.paths import is_data_file, matches
from gpuclust.tables.delimited import read_delimited
from gpuclust.tables.margins import trim_page
from gpuclust.tables.sparse_columns import from_sparse, read_npz
from gpuclust.tables.table import Reading, Table
from gpuclust.tables.typed import StoredTable, arrow_frame, from_array, from_frame
from gpuclust.tables.vectors import with_vectors
from gpuclust.tables.workbook import WORKBOOKS, read_workbook

_OTHER_FORMATS = (".numbers", ".json", ".jsonl", ".pkl", ".tar")


def open_table(
    data: object, reading: Reading, as_text: Callable[[str], bool], prose: str | None = None
) -> Table:
    """`as_text` says which columns of a text file must keep their spelling. `prose` names one."""
    if reading.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ',', not {reading.decimal!r}")
    if reading.header_row is not None:
        check_integer("--header-row", reading.header_row, 0)
    if isinstance(data, Table):
        return data
    given: Any = data
    if isinstance(data, str | os.PathLike):
        table = _from_path(Path(data), reading, as_text, prose)
    elif sparse.issparse(data):
        table = from_sparse(given, "the matrix", reading)
    elif isinstance(data, pd.DataFrame | pd.Series | dict):
        table = from_frame(pd.DataFrame(data, copy=False), "the table", reading)
    elif hasattr(data, "__arrow_c_stream__"):
        columns = pa.table(data.to_arrow() if hasattr(data, "to_arrow") else data)  # as polars has
        table = from_frame(arrow_frame(columns), "the table", reading)
    else:
        table = from_array(given, "the array", reading)
    if 0 in (table.frame if table.matrix is None else table.matrix).shape:
        raise ValueError(f"{table.source} has no rows of data")
    return with_vectors(table)


def is_stored(path: Path) -> bool:
    """Whether a path, folder or glob stands for Parquet or ``.npy`` files."""
    return str(path) != "-" and any(map(is_data_file, matches(path)))


def _from_path(
    path: Path, reading: Reading, as_text: Callable[[str], bool], prose: str | None
) -> Table:
    suffix = path.suffix.lower()
    if reading.sheet is not None and suffix not in WORKBOOKS:
        raise ValueError(f"--sheet applies to workbooks, not to {path.name}")
    if is_stored(path):
        return StoredTable(str(path), reading).load()
    if str(path) != "-" and not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder with no Parquet or .npy file; name a file")
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"cannot read {suffix} files; save {path.name} as CSV, xlsx or Parquet")
    if suffix == ".npz":
        return read_npz(path, reading)
    if suffix in WORKBOOKS:
        return trim_page(read_workbook(path, reading), prose)
    return trim_page(read_delimited(path, reading, as_text, prose), prose)
