"""Parquet files, decoded a batch at a time. Features are numeric columns, or lists of numbers."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuclust.host import workspace

READ_BUFFER = 2**16  # bytes for each column; without it, a row group is read whole
DECODING_COPIES = 4  # levels and values, in the decoder and in its result
PAGES_BYTES = 3 * 2**20  # that an open column holds: a dictionary, and a page packed and unpacked
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType


class _Group(NamedTuple):
    """A row group, which begins at row `first`, and the rows that are wanted of it."""

    number: int
    first: int
    start: int
    stop: int


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            path, buffer_size=READ_BUFFER, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{path} is truncated or damaged, or is not Parquet: {error}") from None


def _is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _kind(kind: pa.DataType) -> str:
    """A tensor, or any other extension of a list, is a list."""
    if _is_number(kind):
        return "number"
    kind = getattr(kind, "storage_type", kind)
    return "list" if isinstance(kind, _LISTS) and _is_number(kind.value_type) else "other"


def _dtype(kind: pa.DataType) -> np.dtype[Any]:
    kind = getattr(kind, "storage_type", kind)
    kind = getattr(kind, "value_type", kind)
    if pa.types.is_decimal(kind):
        return np.dtype(np.float64)
    return np.dtype(np.uint8 if pa.types.is_boolean(kind) else kind.to_pandas_dtype())


def _stored_index(schema: pa.Schema) -> dict[str, range | None]:
    """The levels of pandas' index. One of evenly spaced integers is a range, and no column."""
    levels: dict[str, range | None] = {}
    for level in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, str):
            levels[level] = None
        elif isinstance(level["name"], str) and level["name"] not in schema.names:
            levels[level["name"]] = range(level["start"], level["stop"], level["step"])
    return levels


def choose_columns(
    path: Path, columns: Sequence[str] | None, id_column: str | None
) -> tuple[list[str], str | None]:
    """The features and the id, with the defaults of `open_files` filled in."""
    with _opened(path) as file:
        schema = file.schema_arrow
    index = _stored_index(schema)
    if columns is not None:
        columns = [columns] if isinstance(columns, str) else list(columns)
        if not columns or len(set(columns)) < len(columns):
            raise ValueError(f"columns must name at least one column, each once, not {columns}")
    if id_column is None:
        candidates = [*(name for name in schema.names if name.lower() == "id"), *index]
        id_column = next((name for name in candidates if name not in (columns or ())), None)
    if columns is not None:
        return columns, id_column
    kinds = {f.name: _kind(f.type) for f in schema if f.name not in (id_column, *index)}
    lists = [name for name, kind in kinds.items() if kind == "list"]
    if len(lists) > 1:
        raise ValueError(f"{path} has several list columns, {lists}; name the one to use")
    chosen = lists or [name for name, kind in kinds.items() if kind == "number"]
    if not chosen:
        raise ValueError(f"{path} has no numeric column to cluster")
    return chosen, id_column


class ParquetPart:
    def __init__(
        self,
        path: Path,
        columns: Sequence[str] = (),
        id_column: str | None = None,
        first_row: int = 0,
    ) -> None:
        self.path, self._id_column, self._first_row = path, id_column, first_row
        with _opened(path) as file:
            schema, self.n_rows = file.schema_arrow, file.metadata.num_rows
        self.kinds = {field.name: _kind(field.type) for field in schema}
        self._id_range = None if id_column is None else _stored_index(schema).get(id_column)
        is_column = id_column is not None and self._id_range is None
        for name in [*columns, id_column] if is_column else columns:
            if name not in self.kinds:
                raise ValueError(f"{path} has no column {name!r}; it has {list(self.kinds)}")
            if len(schema.get_all_field_indices(name)) > 1:
                raise ValueError(f"{path} has several columns called {name!r}")
        for name in columns:
            if self.kinds[name] == "other" and self.n_rows:
                kind = schema.field(name).type
                raise ValueError(f"column {name!r} of {path} holds {kind}, which is not numeric")
        self._widths = dict.fromkeys(columns, 1)
        self.has_lists = any(self.kinds[name] == "list" for name in columns)
        if columns and self.n_rows:
            dtypes = (_dtype(schema.field(name).type) for name in columns)
            self.dtype = functools.reduce(np.promote_types, dtypes)
            if lists := [name for name in columns if self.kinds[name] == "list"]:
                with _opened(path) as file:
                    ((_, first),) = self._read(file, next(self._groups(file, 0, 1)), lists, 1)
                for name in lists:
                    self._widths[name] = len(first[name][0].as_py() or ())
                    self._values(first[name], name, 0)  # refuses a first list that is missing
        self.n_features = sum(self._widths.values())

    def decoded_bytes(self) -> int:
        """At eight bytes a value."""
        with _opened(self.path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            return 8 * sum(g.column(i).num_values for g in groups for i in range(g.num_columns))

    def in_place(self) -> None:
        return None

    def batches(self, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        names = list(self._widths)
        with _opened(self.path) as file:
            for group in self._groups(file, start, stop):
                if len(names) == 1:
                    for row, batch in self._read(file, group, names, size // DECODING_COPIES + 1):
                        yield self._values(batch[names[0]], names[0], row)
                else:
                    rows = self._by_columns(file, group, size)
                    yield from (rows[at : at + size] for at in range(0, len(rows), size))
        pa.default_memory_pool().release_unused()

    def _by_columns(self, file: pq.ParquetFile, group: _Group, size: int) -> np.ndarray:
        """A row group in Fortran order, decoded within the memory of `size` rows.

        That is a few columns at a time, since each open column holds its pages.
        """
        names, n_rows = list(self._widths), group.stop - group.start
        # Padded, since columns a power of two apart would evict each other from the cache.
        out = workspace.zeros((self.n_features, n_rows + 80), self.dtype).T[:n_rows]
        n_bytes = size * out[0].nbytes
        firsts = dict(zip(names, np.cumsum([0, *self._widths.values()]).tolist(), strict=False))
        held = min(
            8 * DECODING_COPIES * file.metadata.row_group(group.number).num_rows, PAGES_BYTES
        )
        count = max(n_bytes // held, 1)
        for some in (names[at : at + count] for at in range(0, len(names), count)):
            step = max(
                n_bytes // (8 * DECODING_COPIES * sum(map(self._widths.__getitem__, some))), 1
            )
            for row, batch in self._read(file, group, some, step):
                places = slice(row - group.start, row - group.start + len(batch))
                for name in some:
                    columns = slice(firsts[name], firsts[name] + self._widths[name])
                    out[places, columns] = self._values(batch[name], name, row)
        return out

    def ids(self, start: int, stop: int, size: int) -> Iterator[pa.Array]:
        if self._id_range is not None:
            if len(self._id_range) != self.n_rows:
                raise ValueError(f"the index {self._id_column!r} of {self.path} is of other rows")
            for at in range(start, stop, size):
                yield pa.array(self._id_range[at : min(at + size, stop)])
            return
        with _opened(self.path) as file:
            for group in self._groups(file, start, stop):
                for _, batch in self._read(file, group, [self._id_column], size):
                    yield batch[self._id_column]

    def _groups(self, file: pq.ParquetFile, start: int, stop: int) -> Iterator[_Group]:
        if file.metadata.num_rows != self.n_rows:
            raise ValueError(f"{self.path} has changed since it was opened")
        first = 0
        for number in range(file.num_row_groups):
            last = first + file.metadata.row_group(number).num_rows
            if max(first, start) < min(last, stop):
                yield _Group(number, first, max(first, start), min(last, stop))
            first = last

    def _read(
        self, file: pq.ParquetFile, group: _Group, names: list[Any], size: int
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The wanted rows of `group` in batches, each with the number of its first row."""
        at = group.first
        for batch in file.iter_batches(size, [group.number], names, use_threads=False):
            if at + len(batch) > group.start:
                yield max(at, group.start), batch[max(group.start - at, 0) : group.stop - at]
            if (at := at + len(batch)) >= group.stop:
                return
        raise ValueError(f"{self.path} is damaged: a row group ends early, at row {at}")

    def _values(self, column: pa.Array, name: str, start: int) -> np.ndarray:
        column = getattr(column, "storage", column)
        width, n_rows = self._widths[name], len(column)

        def place(row: int) -> str:
            row += start
            overall = f" (row {self._first_row + row} of all files)" * bool(self._first_row)
            return f"at row {row}{overall}, column {name!r}"

        def check_complete(values: pa.Array, per_row: int) -> None:
            if values.null_count:
                row = pc.index(values.is_null(), True).as_py() // per_row
                raise ValueError(
                    f"{self.path} has NaN or a missing value {place(row)}; fill or drop it"
                )

        check_complete(column, 1)
        if self.kinds[name] == "list":
            lengths = pc.list_value_length(column).to_numpy()
            if (lengths != width).any():
                row = int((lengths != width).argmax())
                raise ValueError(
                    f"{self.path} has a list of {lengths[row]} values {place(row)}, but its first "
                    f"has {width}"
                )
            column = column.flatten()
            check_complete(column, width)
        values = column.to_numpy(zero_copy_only=False)
        return values.astype(_dtype(column.type), copy=False).reshape(n_rows, width)
