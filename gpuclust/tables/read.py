"""From a file, a data frame or an array to a `Table`."""

import dataclasses
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.backends import cpu_backend
from gpuclust.estimator import check_integer
from gpuclust.rows.inputs import as_array
from gpuclust.rows.parquet import READ_BUFFER, ParquetPart
from gpuclust.tables.layout import numbered_names
from gpuclust.tables.margins import trim_page, without_totals
from gpuclust.tables.table import Reading, Table, distinct_names

#: A streamed file is read this many values at a time.
PIECE_VALUES = 2**20

_DAMAGE = (EOFError, ParseError, lzma.LZMAError, pa.ArrowException, zipfile.BadZipFile, zlib.error)
_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".npz", ".pkl", ".tar")


def open_table(data: Any, reading: Reading, as_text: Callable[[str], bool]) -> Table:
    """`as_text` says which columns of a text file must keep their spelling."""
    if reading.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ',', not {reading.decimal!r}")
    if reading.header_row is not None:
        check_integer("--header-row", reading.header_row, 0)
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        table = _from_file(Path(data), reading, as_text)
    elif isinstance(data, pd.DataFrame | pd.Series | dict):
        table = without_totals(_from_frame(pd.DataFrame(data, copy=False), "the table", reading))
    elif hasattr(data, "__arrow_c_stream__"):
        table = without_totals(_from_arrow(pa.table(data), "the table", reading))
    else:
        table = _from_array(data, "the array", reading)
    if table.frame.empty:
        raise ValueError(f"{table.source} has no rows of data")
    return table


def _from_file(path: Path, reading: Reading, as_text: Callable[[str], bool]) -> Table:
    suffix = path.suffix.lower()
    if str(path) != "-" and not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file in it")
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"cannot read {suffix} files; save {path.name} as CSV, xlsx or Parquet")
    if reading.sheet is not None and suffix not in (".xlsx", ".xlsm"):
        raise ValueError(f"--sheet applies to xlsx files, not to {path.name}")
    try:
        if suffix == ".npy":
            return _from_array(_load_array(path), path.name, reading)
        if suffix in (".parquet", ".pq"):
            import pyarrow.parquet

            with pyarrow.parquet.ParquetFile(path) as file:
                return without_totals(_from_arrow(file.read(), path.name, reading))
        if suffix in (".xlsx", ".xlsm"):
            from gpuclust.tables.workbook import read_workbook

            return trim_page(read_workbook(path, reading))
        from gpuclust.tables.delimited import read_delimited

        return trim_page(read_delimited(path, reading, as_text))
    except (*_DAMAGE, KeyError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(f"{path.name} is damaged, or is no {suffix} file: {error}") from error


def read_pieces(path: Path) -> Generator[Table]:
    """A Parquet or ``.npy`` file a few rows at a time, which errors call by their place in it."""
    if path.suffix.lower() == ".npy":
        array = _load_array(path)
        step = max(1, PIECE_VALUES * len(array) // max(1, array.size))
        parts = (array[start : start + step] for start in range(0, len(array), step))
        tables = (_from_array(part, path.name, Reading()) for part in parts)
    else:
        tables = (_from_arrow(part, path.name, Reading()) for part in _parquet_pieces(path))
    start = 0
    for table in tables:
        if isinstance(table.frame.index, pd.RangeIndex):
            table.frame.index = pd.RangeIndex(start, start + len(table))
        start += len(table)
        yield table


def _parquet_pieces(path: Path) -> Iterator[pa.Table]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=READ_BUFFER, pre_buffer=False) as file:
        n_values = max(1, ParquetPart(path).decoded_bytes() // 8)
        step = max(1, PIECE_VALUES * file.metadata.num_rows // n_values)
        yield from (pa.table(batch) for batch in file.iter_batches(step, use_threads=False))


def _load_array(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except ValueError as error:
        raise ValueError(f"{path.name} is damaged, or holds no plain array: {error}") from error


def _from_array(data: Any, source: str, reading: Reading) -> Table:
    if isinstance(data, np.ndarray) and (data.dtype.names or data.dtype.kind in "UO"):
        return _from_frame(pd.DataFrame(data), source, reading)
    array = cpu_backend().to_device(as_array(data, source))
    if array.ndim not in (1, 2):
        raise ValueError(f"{source} has shape {array.shape}, but a table has rows and columns")
    array = array[:, None] if array.ndim == 1 else array
    frame = pd.DataFrame(array, columns=numbered_names(array.shape[1]), copy=False)
    return Table(frame, source, [], reading, named=False, numeric=True)


def _from_arrow(columns: pa.Table, source: str, reading: Reading) -> Table:
    """A column of equally long lists, as embeddings are stored, becomes that many columns."""
    lists = [field.name for field in columns.schema if _is_number_list(field.type)]
    whole = [field.name for field in columns.schema if pa.types.is_integer(field.type)]
    frame = columns.drop_columns(lists).to_pandas(split_blocks=True)
    for name in whole:  # as floats, long ids with gaps would lose digits
        if columns[name].null_count and name in frame:
            frame[name] = pd.arrays.ArrowExtensionArray(columns[name])
    pieces, unpacked = [frame], {}
    for name in lists if len(columns) else ():
        lengths = pc.list_value_length(columns[name]).fill_null(0).to_numpy()
        if len(odd := np.flatnonzero(lengths != lengths[0])):
            raise ValueError(
                f"row {odd[0]}, column {name!r} holds {lengths[odd[0]]} values, but row 0 holds "
                f"{lengths[0]}"
            )
        matrix = pc.list_flatten(columns[name]).to_numpy().reshape(len(columns), lengths[0])
        names = unpacked[name] = [f"{name}[{j}]" for j in range(lengths[0])]
        pieces.append(pd.DataFrame(matrix, frame.index, names, copy=False))
    table = _from_frame(pd.concat(pieces, axis=1), source, reading)
    return dataclasses.replace(table, lists=unpacked)


def _is_number_list(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    )


def _from_frame(frame: pd.DataFrame, source: str, reading: Reading) -> Table:
    """An index of names becomes the first columns; the index itself stays, to align results."""
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame]
    index, ids = frame.index, []
    if index.nlevels > 1 or index.name is not None or index.dtype.kind not in "iu":
        ids = distinct_names(["id" if name is None else name for name in index.names])
        levels = pd.DataFrame({name: index.get_level_values(n) for n, name in enumerate(ids)})
        if None not in index.names:  # as after set_index(..., drop=False)
            levels = levels[[name for name in ids if name not in names]]
        frame = pd.concat([levels, frame.reset_index(drop=True)], axis=1).set_axis(index)
        names = [*levels, *names]
    frame = frame.set_axis(distinct_names(names), axis=1)
    return Table(frame, source, [], reading, None if ids else index, ids=ids)
