"""Tables whose columns have types: arrays, data frames, and Parquet and ``.npy`` files.

No row of them is dropped, and no number or date in them passes through text.
"""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

from gpuclust.rows.files import Files, map_npy
from gpuclust.rows.inputs import host_array
from gpuclust.rows.paths import find_files, is_npy, parquet_tables
from gpuclust.tables.table import (
    JUDGED_ROWS,
    Origin,
    Reading,
    Table,
    distinct_names,
    numbered_names,
)
from gpuclust.tables.vectors import with_vectors
from gpuclust.tables.wording import listed

#: Streamed files are read this many values at a time.
CHUNK_VALUES = 2**20
#: Arrow cannot take rows of views, in which polars hands text over. These are their plain forms.
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def from_array(data: npt.ArrayLike, source: str, reading: Reading) -> Table:
    if isinstance(data, np.ndarray) and (data.dtype.names or data.dtype.kind in "UO"):
        return from_frame(pd.DataFrame(data), source, reading)
    array = host_array(data, source)
    if array.ndim not in (1, 2):
        raise ValueError(f"{source} has shape {array.shape}, but a table has rows and columns")
    array = array[:, None] if array.ndim == 1 else array
    frame = pd.DataFrame(array, columns=numbered_names(array.shape[1]), copy=False)
    return Table(frame, source, [], reading, Origin.MATRIX, named=False)


def from_frame(frame: pd.DataFrame, source: str, reading: Reading) -> Table:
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
    row_ids = index if not ids and index.is_unique else None  # `pd.concat` repeats the numbers
    return Table(frame, source, [], reading, Origin.FRAME, row_ids, ids=ids)


def arrow_frame(columns: pa.Table) -> pd.DataFrame:
    """A frame in which every column that NumPy could not hold as it is keeps its Arrow type."""
    plain = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_dictionary
    schema = pa.schema(map(_without_views, columns.schema), columns.schema.metadata)
    if schema != columns.schema:
        columns = columns.cast(schema)
    frame = columns.to_pandas(
        split_blocks=True,
        types_mapper=lambda kind: None if any(is_(kind) for is_ in plain) else pd.ArrowDtype(kind),
    )
    for position, column in enumerate(columns.columns):
        if column.null_count and pa.types.is_integer(column.type):  # floats would lose digits
            frame.isetitem(position, pd.arrays.ArrowExtensionArray(column))
    return frame


def _without_views(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_dictionary(kind) and kind.value_type in _VIEWS:
        return field.with_type(pa.dictionary(pa.int32(), _VIEWS[kind.value_type], kind.ordered))
    return field.with_type(_VIEWS[kind]) if kind in _VIEWS else field


class StoredTable:
    """A file, folder or glob of Parquet or ``.npy``, as one table or a chunk at a time.

    The columns are those that all files have.
    """

    def __init__(self, source: str, reading: Reading) -> None:
        self.paths, self.reading = find_files(source), reading
        self.source = Path(source).name or source
        files = [] if is_npy(self.paths[0]) else parquet_tables(self.paths)
        self._files = [file for file in files if file.n_rows] or files[:1]
        self.paths = [file.path for file in self._files] or self.paths
        names = [file.schema.names for file in self._files] or [[]]
        self._odd = set().union(*names) - set(names[0]).intersection(*names)
        self._index = [name for file in self._files[:1] for name in file.index]
        #: Each column's name in the files, and in a `Table`.
        self._columns = [name for name in names[0] if name not in self._odd]
        self._shown = distinct_names(list(map(self._shown_name, self._columns)))
        self.stored_names = dict(zip(self._shown, self._columns, strict=True))
        #: An index of integers that has no name only numbers the rows.
        self._numbering = [
            name
            for name in self._index
            if len(self._index) == 1 and name.startswith("__") and name not in self._odd
            if pa.types.is_integer(self._files[0].type_of(name))
        ]

    def _shown_name(self, name: str) -> str:
        """Undo what pandas makes of an index without a name, and of names in several levels."""
        if name in self._index and name.startswith("__"):
            return "id"
        levels = re.fullmatch(r"\('(.*', '.*)'\)", name)
        return levels[1].replace("', '", " ") if levels else name

    def decoded_bytes(self) -> int:
        """About the size in memory. A Parquet value counts as eight bytes."""
        on_disk = sum(path.stat().st_size for path in self.paths)
        return max(on_disk, 8 * sum(file.n_values() for file in self._files))

    def load(self) -> Table:
        if not self._files:
            if len(self.paths) == 1:
                return from_array(map_npy(self.paths[0]), self.source, self.reading)
            files = Files(self.paths, None)
            rows = np.concatenate(list(files.batches(0, len(files), files.nbytes)))
            return from_array(rows, self.source, self.reading)
        parts = [file.read() for file in self._files]
        return self._noted(
            self._joined([p.select(self._columns) if self._odd else p for p in parts])
        )

    def head(self) -> Table:
        """The first chunk, which fetches more rows of a column where it takes them to judge it."""
        if (head := next(self.chunks(), None)) is None:
            raise ValueError(f"{self.source} has no rows of data")
        return self._noted(dataclasses.replace(head, source=self.source, fetch=self._leading))

    def _leading(self, name: str) -> Table:
        parts: list[pa.Table] = []
        wanted = JUDGED_ROWS
        for file in self._files:
            parts += file.chunks([self.stored_names[name]], 0, wanted, JUDGED_ROWS)
            if (wanted := wanted - file.n_rows) <= 0:
                break
        return self._joined(parts)

    def chunks(self) -> Iterator[Table]:
        """Every row. Errors call a row by its place in its own file."""
        overall = 0
        for path, start, table in self._parquet_chunks() if self._files else self._npy_chunks():
            table.source, table.partial = path.name, True
            table.frame.index = pd.RangeIndex(start, start + len(table))
            if not self._numbering:
                table.row_ids = pd.RangeIndex(overall, overall + len(table))
            overall += len(table)
            yield table

    def _npy_chunks(self) -> Iterator[tuple[Path, int, Table]]:
        for path in self.paths:
            array = map_npy(path)
            size = max(1, CHUNK_VALUES * len(array) // max(1, array.size))
            for start in range(0, len(array), size):
                yield path, start, from_array(array[start : start + size], path.name, self.reading)

    def _parquet_chunks(self) -> Iterator[tuple[Path, int, Table]]:
        for file in self._files:
            size, start = max(1, CHUNK_VALUES * file.n_rows // max(1, file.n_values())), 0
            for chunk in file.chunks(self._columns, 0, file.n_rows, size):
                yield file.path, start, with_vectors(self.table_of(chunk))
                start += len(chunk)

    def id_columns(self, ids: Sequence[str]) -> list[str]:
        """What to read from the files in order to write these ids."""
        return [self.stored_names[n] for n in ids if n in self.stored_names] + self._numbering

    def _joined(self, parts: list[pa.Table]) -> Table:
        try:
            if len(parts) > 1:
                parts = [pa.concat_tables(parts, promote_options="permissive")]
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise ValueError(f"the files of {self.source} do not make one table: {error}") from None
        return self.table_of(parts[0])

    def table_of(self, columns: pa.Table, first_row: int = 0) -> Table:
        """Some columns of the rows from `first_row` on, which counts over all files."""
        shown = dict(zip(self._columns, self._shown, strict=True))
        is_whole = columns.column_names == self._columns  # in which a name may occur twice
        names = self._shown if is_whole else [shown[name] for name in columns.column_names]
        frame = (
            arrow_frame(columns.rename_columns(names))
            if names
            else pd.DataFrame(index=range(len(columns)))
        )
        table = Table(frame, self.source, [], self.reading, Origin.PARQUET)
        table.row_ids += first_row
        table.ids = [shown[n] for n in self._index if n in shown and n not in self._numbering]
        table.partitions = [name for file in self._files[:1] for name in file.partition]
        for name in {*self._numbering} & {*columns.column_names}:
            table.row_ids = pd.Index(frame.pop(shown[name]).rename(None))
        return table

    def _noted(self, table: Table) -> Table:
        if odd := sorted(name for name in self._odd if not name.startswith("__")):
            table.notes.append(f"Left out {listed(odd)}, which only some of the files have.")
        return table
