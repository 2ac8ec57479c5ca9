"""The reader of Parquet files: as Arrow tables, or as a matrix that is decoded a batch at a time.

Features are numeric columns, or vectors: lists of numbers that are all equally long.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuclust.host import workspace
from gpuclust.host.types import Numbers

READ_BUFFER = 2**16  # bytes for each column; without it, a row group is read whole
DECODING_COPIES = 4  # levels and values, in the decoder and in its result
PAGES_BYTES = 3 * 2**20  # that an open column holds: a dictionary, and a page packed and unpacked
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType


@contextlib.contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turn Arrow's complaints about the contents of a file into an error that names it."""
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{path} is truncated or damaged, or is not Parquet: {error}") from None


def is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def is_vector(kind: pa.DataType) -> bool:
    """Whether this is a list of numbers, or an extension of one, such as a tensor."""
    kind = getattr(kind, "storage_type", kind)
    return isinstance(kind, _LISTS) and is_number(kind.value_type)


def _dtype(kind: pa.DataType) -> np.dtype[np.number]:
    kind = getattr(kind, "storage_type", kind)
    kind = getattr(kind, "value_type", kind)
    if pa.types.is_decimal(kind):
        return np.dtype(np.float64)
    return np.dtype(np.uint8 if pa.types.is_boolean(kind) else kind.to_pandas_dtype())


def matrix_of(column: pa.Array, place: Callable[[int], str], width: int | None = None) -> Numbers:
    """A column of numbers or of vectors as a matrix, with NaN for missing values.

    Vectors have `width` values, or as many as the first. `place` describes a row for errors.
    """
    column = getattr(column, "storage", column)
    if column.null_count:
        rows = np.flatnonzero(column.is_valid())
        present = matrix_of(column.drop_null(), lambda row: place(rows[row]), width)
        matrix = np.full((len(column), present.shape[1]), np.nan, np.result_type(present, "f4"))
        matrix[rows] = present
        return matrix
    if not is_vector(column.type):
        return column.to_numpy(False).astype(_dtype(column.type), copy=False)[:, None]
    lengths = pc.list_value_length(column).to_numpy()
    width = int(lengths[:1].sum()) if width is None else width
    if len(odd := np.flatnonzero(lengths != width)):
        raise ValueError(
            f"there is a list of {lengths[odd[0]]} values {place(odd[0])}, "
            f"but the first has {width}"
        )
    values = matrix_of(column.flatten(), place)
    return values.reshape(len(column), width)


class ParquetTable:
    """One file, with the columns that it has without storing them.

    Those are its Hive `partition`, and a named index that pandas saved as a range.
    """

    def __init__(self, path: Path, partition: Mapping[str, pa.Scalar]) -> None:
        self.path = path
        with self.opened() as file:
            self.schema: pa.Schema = file.schema_arrow
            groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        self._edges = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
        self.n_rows: int = self._edges[-1]
        self.partition = {k: v for k, v in partition.items() if k not in self.schema.names}
        self.index: list[str] = []  #: the levels of pandas' index
        self._ranges: dict[str, range] = {}
        for level in (self.schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(level, str):
                self.index += [level] * (level in self.schema.names)
                continue
            name, values = level["name"], range(level["start"], level["stop"], level["step"])
            if name and str(name) not in self.schema.names and len(values) == self.n_rows:
                self.index.append(str(name))
                self._ranges[str(name)] = values
        self.schema = self._completed(pa.Table.from_batches([], self.schema), 0).schema

    def n_values(self) -> int:
        """In all stored columns. Each place in a list counts."""
        with self.opened() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            return sum(g.column(i).num_values for g in groups for i in range(g.num_columns))

    @contextlib.contextmanager
    def opened(self) -> Iterator[pq.ParquetFile]:
        with (
            naming_damage(self.path),
            pq.ParquetFile(
                self.path,
                buffer_size=READ_BUFFER,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # nanoseconds would overflow in 2262
            ) as file,
        ):
            yield file

    def _completed(self, table: pa.Table, start: int) -> pa.Table:
        """Rows from `start` on, with the columns that are not stored."""
        for name, value in self.partition.items():
            table = table.append_column(name, pa.repeat(value, len(table)))
        for name, values in self._ranges.items():
            table = table.append_column(name, pa.array(values[start:][: len(table)], pa.int64()))
        return table.replace_schema_metadata()

    def read(self) -> pa.Table:
        with self.opened() as file:
            return self._completed(file.read(), 0)

    def groups(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """For each row group that has some of these rows: its number, and their range."""
        for number, (first, last) in enumerate(itertools.pairwise(self._edges)):
            if max(first, start) < min(last, stop):
                yield number, max(first, start), min(last, stop)

    def chunks(self, names: Sequence[str], start: int, stop: int, size: int) -> Iterator[pa.Table]:
        """Some columns of rows `start` to `stop`, at most `size` rows at a time."""
        with self.opened() as file:
            yield from self.chunks_of(file, names, start, stop, size)

    def chunks_of(
        self, file: pq.ParquetFile, names: Sequence[str], start: int, stop: int, size: int
    ) -> Iterator[pa.Table]:
        """`chunks`, from a file that is open already."""
        if file.metadata.num_rows != self.n_rows:
            raise ValueError(f"{self.path} has changed since it was opened")
        for number, first, last in self.groups(start, stop):
            at = self._edges[number]
            for batch in file.iter_batches(size, [number], names, use_threads=False):
                if at + len(batch) > first:
                    chunk = self._completed(pa.Table.from_batches([batch]), at)
                    yield chunk[max(first - at, 0) : last - at].select(names)
                if (at := at + len(batch)) >= last:
                    break
            else:
                raise pa.ArrowInvalid(f"a row group ends early, at row {at}")

    def type_of(self, name: str) -> pa.DataType:
        if not (places := self.schema.get_all_field_indices(name)):
            raise ValueError(f"{self.path} has no column {name!r}; it has {self.schema.names}")
        if len(places) > 1:
            raise ValueError(f"{self.path} has several columns called {name!r}")
        return self.schema.field(name).type


class ParquetPart:
    """Some columns of a file as a matrix. `first_row` is its place among all files, for errors."""

    def __init__(self, table: ParquetTable, columns: Sequence[str], first_row: int) -> None:
        self.table, self.path, self.n_rows = table, table.path, table.n_rows
        self._first_row = first_row
        kinds = {name: table.type_of(name) for name in columns}
        self.has_vectors = any(map(is_vector, kinds.values()))
        self._widths = dict.fromkeys(columns, 1)
        for name, kind in kinds.items() if self.n_rows else ():
            if is_vector(kind):
                (first,) = table.chunks([name], 0, 1, 1)
                self._widths[name] = len(first[name][0].as_py() or ())
                self._values(first, name, 0)  # refuses a first vector that is missing
            elif not is_number(kind):
                raise ValueError(
                    f"column {name!r} of {self.path} holds {kind}, which is not numeric"
                )
        self.n_features = sum(self._widths.values())
        if self.n_rows:
            self.dtype = functools.reduce(np.promote_types, map(_dtype, kinds.values()))

    def in_place(self) -> None:
        return None

    def batches(self, start: int, stop: int, size: int) -> Iterator[Numbers]:
        if len(names := list(self._widths)) == 1:
            for chunk in self.table.chunks(names, start, stop, size // DECODING_COPIES + 1):
                yield self._values(chunk, names[0], start)
                start += len(chunk)
        else:
            with self.table.opened() as file:
                for _, first, last in self.table.groups(start, stop):
                    rows = self._by_columns(file, first, last, size)
                    yield from (rows[at : at + size] for at in range(0, len(rows), size))
        pa.default_memory_pool().release_unused()

    def _by_columns(self, file: pq.ParquetFile, start: int, stop: int, size: int) -> Numbers:
        """Rows of one row group in Fortran order, decoded within the memory of `size` rows.

        That is a few columns at a time, since each open column holds its pages.
        """
        names = list(self._widths)
        # Padded, since columns a power of two apart would evict each other from the cache.
        out = workspace.zeros((self.n_features, stop - start + 80), self.dtype).T[: stop - start]
        n_bytes = size * out[0].nbytes
        firsts = dict(zip(names, np.cumsum([0, *self._widths.values()]).tolist(), strict=False))
        count = max(n_bytes // min(8 * DECODING_COPIES * len(out), PAGES_BYTES), 1)
        for some in (names[at : at + count] for at in range(0, len(names), count)):
            row_bytes, row = 8 * DECODING_COPIES * sum(self._widths[name] for name in some), 0
            for chunk in self.table.chunks_of(
                file, some, start, stop, max(n_bytes // row_bytes, 1)
            ):
                for name in some:
                    columns = slice(firsts[name], firsts[name] + self._widths[name])
                    out[row : row + len(chunk), columns] = self._values(chunk, name, start + row)
                row += len(chunk)
        return out

    def _values(self, chunk: pa.Table, name: str, start: int) -> Numbers:
        def place(row: int) -> str:
            overall = f" (row {self._first_row + start + row} of all files)" * bool(self._first_row)
            return f"at row {start + row}{overall}, column {name!r} of {self.path}"

        (column,) = chunk[name].chunks
        matrix = matrix_of(column, place, self._widths[name])
        # The fit finds NaN among floats. It could not once they are cast back to integers.
        if column.null_count or matrix.dtype != _dtype(column.type):
            row = int(np.isnan(matrix).any(axis=1).argmax())
            raise ValueError(f"there is NaN or a missing value {place(row)}; fill or drop it")
        return matrix
