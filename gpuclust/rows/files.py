"""A path, folder or glob of ``.npy`` or Parquet files, as one input."""

import functools
import glob
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuclust.rows.arrays import ArrayPart
from gpuclust.rows.budget import host_room
from gpuclust.rows.inputs import as_array, as_matrix, is_dask
from gpuclust.rows.parquet import ParquetPart, choose_columns
from gpuclust.rows.source import Data

NPY, PARQUET = (".npy",), (".parquet", ".pq")
TABLE_COPIES = 8  # a table that is loaded, cleaned and scaled takes about this many times its size
PIECE_ROWS = 2**16  # labelled at once


class NpyPart:
    """Mapped anew for each use, since a mapping holds a descriptor."""

    def __init__(self, path: Path) -> None:
        self.path, array = path, _mapped(path)
        if array.ndim != 2:
            raise ValueError(f"{path} has shape {array.shape}, but rows of features need two axes")
        self.n_rows, self.n_features = array.shape
        self.dtype = as_array(array[:0], str(path)).dtype
        with path.open("rb") as file:
            file.seek(array.offset + array.nbytes)
            if file.read(8).startswith(np.lib.format.MAGIC_PREFIX):
                raise ValueError(f"{path} holds several arrays; save each to a file of its own")

    def in_place(self) -> np.ndarray | None:
        return self._opened().in_place()

    def batches(self, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        return self._opened().batches(start, stop, size)

    def _opened(self) -> ArrayPart:
        array = _mapped(self.path)
        if (*array.shape, as_array(array[:0]).dtype) != (self.n_rows, self.n_features, self.dtype):
            raise ValueError(f"{self.path} has changed since it was opened")
        return ArrayPart(array)


def _mapped(path: Path) -> np.memmap:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, OSError) as error:
        # Windows calls a map past the end of a file "not enough memory".
        if isinstance(error, OSError) and getattr(error, "winerror", None) != 8:
            raise
        raise ValueError(
            f"{path} is truncated, or is not a .npy file of numbers: {error}"
        ) from None


class Files(Data):
    """The rows of some files, in the order of their paths. Only their headers are read so far."""

    def __init__(
        self, paths: list[Path], columns: Sequence[str] | None, id_column: str | None = None
    ) -> None:
        self.paths, self.columns, self.id_column = paths, None, None
        self._stamps = [_stamp(path) for path in paths]
        self._parts: list[Any]
        if _has_suffix(paths[0], PARQUET):
            self.columns, self.id_column = choose_columns(paths[0], columns, id_column)
            self._parts, first_row = [], 0
            for path in paths:
                self._parts.append(ParquetPart(path, self.columns, self.id_column, first_row))
                first_row += self._parts[-1].n_rows
                if columns is None:
                    _check_same_columns(self._parts[0], self._parts[-1], self.id_column)
        else:
            self._parts = [NpyPart(path) for path in paths]
            _allow_open_files(len(paths))
        filled = [part for part in self._parts if part.n_rows]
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
        if self.columns is not None and not filled[0].has_lists:
            self.header = pd.DataFrame(columns=self.columns)

    @property
    def parts(self) -> list[Any]:
        return self._parts

    def check_unchanged(self) -> None:
        for path, stamp in zip(self.paths, self._stamps, strict=True):
            if _stamp(path) != stamp:
                raise ValueError(f"{path} has changed since it was opened")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _check_same_columns(first: ParquetPart, other: ParquetPart, id_column: str | None) -> None:
    if odd := (set(first.kinds) ^ set(other.kinds)) - {id_column}:
        raise ValueError(
            f"{first.path} and {other.path} have different columns: only one has {min(odd)!r}; "
            "name the columns to use"
        )


def _allow_open_files(count: int) -> None:
    """Raise this process's soft limit, if mapping `count` files would come near it."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < 2 * count:
            wanted = soft + count if hard < 0 else min(soft + count, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.suffix.lower() in suffixes


def _matches(source: Any) -> list[Path]:
    """The files that one path, folder or glob stands for. Numbers in names sort by value."""
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    found = set()
    for match in [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True)):
        if not match.is_dir():
            found.add(match)
        elif match == path or _has_suffix(match, PARQUET):  # as Spark and Dask name their folders
            found.update(_data_files(match, set()))
    return sorted(found, key=_natural_order)


def _data_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, but no folder counts twice. What cannot be read is not passed over."""
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".", "_")):  # what Spark and Dask keep beside the data
            continue
        if not entry.is_dir():
            if _has_suffix(entry, NPY + PARQUET):
                yield entry
        elif entry.resolve() not in seen:
            yield from _data_files(entry, seen)


def _natural_order(path: Path) -> tuple[list[Any], Path]:
    pieces = re.split(r"(\d+)", path.as_posix())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path


def find_files(source: Any) -> list[Path]:
    """Files of one kind, from a path, folder or glob, or from a list of those."""
    paths = []
    for each in [source] if isinstance(source, str | os.PathLike) else source:
        if not (found := _matches(each)):
            raise FileNotFoundError(f"there is no .npy or Parquet file at {each}")
        paths += [path.absolute() for path in found]
    if not paths:
        raise ValueError("the list of files is empty")
    for path in paths:
        if not _has_suffix(path, NPY + PARQUET):
            raise ValueError(
                f"{path} is neither a .npy nor a Parquet file; load it with gpuclust.tables"
            )
        if _has_suffix(path, NPY) != _has_suffix(paths[0], NPY):
            raise ValueError(
                f"{paths[0]} and {path} are of different kinds; choose one with a glob"
            )
    return paths


def open_files(
    source: Any, columns: Sequence[str] | None = None, id_column: str | None = None
) -> Files:
    """Open a path, folder or glob, to pass as `X`.

    Parameters
    ----------
    source : path, or a list of paths
    columns : list of str, optional
        The features of Parquet files. By default the one list column if there is one, or else
        every numeric column but the id.
    id_column : str, optional
        By default a column called ``id``, or the index that pandas stored.
    """
    paths = find_files(source)
    if _has_suffix(paths[0], NPY) and not (columns is None and id_column is None):
        raise ValueError(f"{paths[0]} has no named columns; every column of it is a feature")
    return Files(paths, columns, id_column)


def column_kinds(source: Any) -> dict[str, str]:
    """Each Parquet column's kind: "number", "list" (of numbers) or "other". Empty for ``.npy``."""
    path = find_files(source)[0]
    return {} if _has_suffix(path, NPY) else ParquetPart(path).kinds


def is_large(source: Any, memory_limit: Any = None) -> bool:
    """Whether `source` is for `open_files`: several files, or one too large to load as a table."""
    paths = _matches(source)
    if not paths or not all(_has_suffix(path, NPY + PARQUET) for path in paths):
        return False
    if not Path(source).expanduser().is_file():
        return True
    n_bytes = paths[0].stat().st_size
    if _has_suffix(paths[0], PARQUET):
        n_bytes = max(n_bytes, ParquetPart(paths[0]).decoded_bytes())
    return TABLE_COPIES * n_bytes > host_room(memory_limit)


def with_ids(files: Files, results: Any) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """The ids and the per-row `results` of `files`, a piece at a time.

    `results` may be lazy. Without an id column, rows are numbered from 0.
    """
    if len(results) != files.n_rows:
        raise ValueError(f"there are {len(results):,} results for {files.n_rows:,} rows")
    files.check_unchanged()
    at = 0
    for block in _blocks(results):
        if files.id_column is None:
            starts = range(at, at + len(block), PIECE_ROWS)
            pieces: Any = (pa.array(np.arange(a, min(a + PIECE_ROWS, starts.stop))) for a in starts)
        else:
            pieces = (
                ids
                for index, start, stop in files.overlaps(at, at + len(block))
                for ids in files.parts[index].ids(start, stop, PIECE_ROWS)
            )
        for ids in pieces:
            yield ids, np.asarray(block[: len(ids)])
            block, at = block[len(ids) :], at + len(ids)
    files.check_unchanged()


def _blocks(results: Any) -> Iterator[np.ndarray]:
    if not is_dask(results):
        return iter([results])
    from gpuclust.rows.lazy import computed_blocks

    return computed_blocks(results)
