"""A path, folder or glob of ``.npy`` or Parquet files, as one input."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuclust.host.memory import file_backed
from gpuclust.host.types import Numbers
from gpuclust.rows.arrays import ArrayPart
from gpuclust.rows.inputs import as_array, as_matrix, is_dask
from gpuclust.rows.parquet import ParquetPart, ParquetTable, is_number, is_vector
from gpuclust.rows.paths import Source, find_files, is_npy, parquet_tables
from gpuclust.rows.source import Data

CHUNK_ROWS = 2**16  # labelled at once


def map_npy(path: Path) -> np.ndarray:
    """The array in a file, read only. Arrow's map, unlike NumPy's, holds no file descriptor."""
    try:
        header = np.lib.format.open_memmap(path, "r")
    except (ValueError, OSError) as error:
        # Windows calls a map past the end of a file "not enough memory".
        if isinstance(error, OSError) and getattr(error, "winerror", None) != 8:
            raise
        raise ValueError(
            f"{path} is truncated or damaged, or is not a .npy file of numbers: {error}"
        ) from None
    with pa.memory_map(str(path)) as file:
        content = file.read_buffer()
    if content[header.offset + header.nbytes :][:6].to_pybytes() == np.lib.format.MAGIC_PREFIX:
        raise ValueError(f"{path} holds several arrays; save each to a file of its own")
    return file_backed(
        np.ndarray(header.shape, header.dtype, content, header.offset, header.strides)
    )


class NpyPart:
    """Mapped anew for each use, so that it can be sent to a worker."""

    def __init__(self, path: Path) -> None:
        self.path, array = path, map_npy(path)
        if array.ndim != 2:
            raise ValueError(f"{path} has shape {array.shape}, but rows of features need two axes")
        self.n_rows, self.n_features = array.shape
        self.dtype = as_array(array[:0], str(path)).dtype

    def in_place(self) -> Numbers | None:
        return self._opened().in_place()

    def batches(self, start: int, stop: int, size: int) -> Iterator[Numbers]:
        return self._opened().batches(start, stop, size)

    def _opened(self) -> ArrayPart:
        array = map_npy(self.path)
        if (*array.shape, as_array(array[:0]).dtype) != (self.n_rows, self.n_features, self.dtype):
            raise ValueError(f"{self.path} has changed since it was opened")
        return ArrayPart(array)


class Files(Data):
    """The rows of some files, in the order of their paths. Only their headers are read so far."""

    parts: list[NpyPart | ParquetPart]

    def __init__(
        self, paths: list[Path], columns: Sequence[str] | None, id_column: str | None = None
    ) -> None:
        self.paths, self.columns, self.id_column = paths, None, None
        self._stamps = [_stamp(path) for path in paths]
        self.tables = [] if is_npy(paths[0]) else parquet_tables(paths)
        if self.tables:
            self.columns, self.id_column = _choose_columns(self.tables[0], columns, id_column)
            self.parts, first_row = [], 0
            for table in self.tables:
                self.parts.append(ParquetPart(table, self.columns, first_row))
                first_row += table.n_rows
                if self.id_column is not None:
                    table.type_of(self.id_column)
                if columns is None:
                    _check_same_columns(self.tables[0], table)
        else:
            self.parts = [NpyPart(path) for path in paths]
        filled = [part for part in self.parts if part.n_rows]
        if not filled:
            raise ValueError(f"{paths[0]} has no rows, and nor has any other of the files")
        self.n_features = filled[0].n_features
        self.dtype = functools.reduce(np.promote_types, (part.dtype for part in filled))
        for part in filled:
            if part.n_features != self.n_features:
                raise ValueError(
                    f"{part.path} has {part.n_features} features, but {filled[0].path} has "
                    f"{self.n_features}"
                )
        self.header = as_matrix(np.zeros((1, self.n_features)), str(paths[0]))
        if isinstance(filled[0], ParquetPart) and not filled[0].has_vectors:
            self.header = pd.DataFrame(columns=self.columns)

    def check_unchanged(self) -> None:
        for path, stamp in zip(self.paths, self._stamps, strict=True):
            if _stamp(path) != stamp:
                raise ValueError(f"{path} has changed since it was opened")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _choose_columns(
    table: ParquetTable, columns: Sequence[str] | None, id_column: str | None
) -> tuple[list[str], str | None]:
    """The features and the id, with the defaults of `open_files` filled in."""
    if columns is not None:
        columns = [columns] if isinstance(columns, str) else list(columns)
        if not columns or len(set(columns)) < len(columns):
            raise ValueError(f"columns must name at least one column, each once, not {columns}")
    if id_column is None:
        candidates = [*(name for name in table.schema.names if name.lower() == "id"), *table.index]
        id_column = next((name for name in candidates if name not in (columns or ())), None)
    if columns is not None:
        return columns, id_column
    fields = [f for f in table.schema if f.name not in (id_column, *table.index, *table.partition)]
    vectors = [field.name for field in fields if is_vector(field.type)]
    if len(vectors) > 1:
        raise ValueError(f"{table.path} has several list columns, {vectors}; name the one to use")
    if not (chosen := vectors or [field.name for field in fields if is_number(field.type)]):
        raise ValueError(f"{table.path} has no numeric column to cluster")
    return chosen, id_column


def _check_same_columns(first: ParquetTable, other: ParquetTable) -> None:
    if odd := {*first.schema.names} ^ {*other.schema.names}:
        raise ValueError(
            f"{first.path} and {other.path} have different columns: only one has {min(odd)!r}; "
            "name the columns to use"
        )


def open_files(
    source: Source, columns: Sequence[str] | None = None, id_column: str | None = None
) -> Files:
    """Open a path, folder or glob, to pass as `X`.

    Parameters
    ----------
    source : path, or a list of paths
    columns : list of str, optional
        The features of Parquet files. By default the one list column if there is one, or else
        every numeric column but the id and the Hive partitions.
    id_column : str, optional
        By default a column called ``id``, or the index that pandas stored.
    """
    paths = find_files(source)
    if is_npy(paths[0]) and not (columns is None and id_column is None):
        raise ValueError(f"{paths[0]} has no named columns; every column of it is a feature")
    return Files(paths, columns, id_column)


def with_ids(files: Files, results: np.ndarray) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """The ids and the per-row `results` of `files`, a chunk at a time.

    `results` may be a Dask array. Without an id column, rows are numbered from 0.
    """
    names = [] if files.id_column is None else [files.id_column]
    for start, columns, found in with_columns(files, names, results):
        numbers = np.arange(start, start + len(found))
        yield columns[0].combine_chunks() if names else pa.array(numbers), found


def with_columns(
    files: Files, names: list[str], results: np.ndarray
) -> Iterator[tuple[int, pa.Table, np.ndarray]]:
    """For each chunk of rows: the number of its first, some columns, and its `results`."""
    if len(results) != files.n_rows:
        raise ValueError(f"there are {len(results):,} results for {files.n_rows:,} rows")
    files.check_unchanged()
    blocks: Iterable[np.ndarray] = [results]
    if is_dask(results):
        from gpuclust.rows.lazy import computed_blocks

        blocks = computed_blocks(results)
    at = 0
    for block in blocks:
        if names:
            chunks: Iterable[pa.Table] = itertools.chain.from_iterable(
                files.tables[index].chunks(names, start, stop, CHUNK_ROWS)
                for index, start, stop in files.overlaps(at, at + len(block))
            )
        else:
            blank = pa.table({"": pa.nulls(len(block))})
            chunks = (blank[n : n + CHUNK_ROWS] for n in range(0, len(block), CHUNK_ROWS))
        for chunk in chunks:
            yield at, chunk.select(names), np.asarray(block[: len(chunk)])
            block, at = block[len(chunk) :], at + len(chunk)
    files.check_unchanged()
