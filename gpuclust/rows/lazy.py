"""Dask arrays and data frames as `Data`, and per-row results as Dask arrays."""

import collections
import functools
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias

from gpuclust.backends import cpu_backend
from gpuclust.host import workspace
from gpuclust.host.types import Numbers
from gpuclust.rows.arrays import ArrayData, ArrayPart
from gpuclust.rows.base import Result
from gpuclust.rows.budget import SMALL_BYTES
from gpuclust.rows.inputs import (
    Weights,
    as_array,
    as_matrix,
    check_heaviest,
    checked_weights,
    current_client,
    host_array,
    is_dask,
)
from gpuclust.rows.source import Data, Part

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

    from gpuclust.rows.files import Files

FILE_PARTITION_BYTES = 2**27


class LazyPart:
    """A partition. Only a fit without a cluster reads it here, from `stored` partitions."""

    def __init__(self, stored: Callable[[], Sequence[Numbers]], number: int, n_rows: int) -> None:
        self._stored, self._number, self.n_rows = stored, number, n_rows

    def in_place(self) -> Numbers:
        return of_length(self._stored()[self._number], self.n_rows)

    def batches(self, start: int, stop: int, size: int) -> Iterator[Numbers]:
        return ArrayPart(self.in_place()).batches(start, stop, size)


def _stored(matrices: list[Delayed]) -> Sequence[Numbers]:
    """Compute all partitions in one graph, so that what they share, as a shuffle, runs once.

    They are made one at a time, and copied to temporary files unless they are small.
    """
    space = workspace.Workspace(SMALL_BYTES)

    def store(matrix: Numbers) -> Numbers:
        with space.active():
            return workspace.copy(matrix)

    return dask.compute(*map(dask.delayed(store, pure=False), matrices), scheduler="synchronous")


def of_length(matrix: np.ndarray, n_rows: int) -> np.ndarray:
    if len(matrix) != n_rows:
        raise ValueError(
            f"a partition of X has {len(matrix):,} rows, but was to have {n_rows:,}; if it comes "
            "out differently each time it is computed, persist it first"
        )
    return matrix


class LazyData(Data):
    """Nothing is computed until rows are read, or their number is asked for and is unknown."""

    lazy = True
    files: "Files | None" = None  #: if the rows are those of files, which workers read themselves

    def __init__(self, X: "da.Array | dd.DataFrame") -> None:
        if X.ndim != 2:
            raise ValueError(
                f"Expected 2D array, got {X.ndim}D array instead: X is a Dask {type(X).__name__}"
            )
        names, self._lengths = None, None
        if hasattr(X, "columns"):
            names, self.n_features, self.header = list(X.columns), len(X.columns), X._meta
            blocks = _partitions(X)
        else:
            if math.isnan(X.shape[1]):
                raise ValueError("the width of X is unknown; call X.compute_chunk_sizes() first")
            self.n_features, self.header = X.shape[1], np.empty((0, X.shape[1]))
            # Optimising would drop the futures that keep a persisted array alive.
            wide = X if X.numblocks[1] == 1 else X.rechunk({1: -1})
            blocks = list(wide.to_delayed(optimize_graph=False)[:, 0])
            self._lengths = None if math.isnan(X.shape[0]) else X.chunks[0]
        as_matrix(np.empty((1, self.n_features)))
        self.dtype = as_array(X._meta).dtype
        self._recipes: list[tuple[Any, ...]] = [
            (_as_matrix, block, number, names, self.n_features, self.dtype)
            for number, block in enumerate(blocks)
        ]

    def matrices(self) -> list[Delayed]:
        """Each partition as a checked host array.

        Each use gets new keys. Dask fuses tasks in some graphs and not in others, and may deadlock
        if one key stands for both.
        """
        return [dask.delayed(make, pure=False)(*arguments) for make, *arguments in self._recipes]

    @functools.cached_property
    def parts(self) -> list[LazyPart]:  # type: ignore[override]
        stored = functools.cache(functools.partial(_stored, self.matrices()))
        if self._lengths is None:
            self._lengths = (
                self._lengths_on_cluster() if current_client() else tuple(map(len, stored()))
            )
        if not sum(self._lengths):
            as_matrix(np.empty((0, self.n_features)))
        return [LazyPart(stored, *pair) for pair in enumerate(self._lengths)]

    def _lengths_on_cluster(self) -> tuple[int, ...]:
        """Partitions that share tasks, as after a shuffle, are kept, so that those run once."""
        matrices = self.matrices()
        first, last = (m.dask.cull({m.key}).keys() for m in (matrices[0], matrices[-1]))
        if first & last:
            self._recipes = [(np.asarray, matrix) for matrix in dask.persist(*matrices)]
        return dask.compute(*map(dask.delayed(len), self.matrices()))

    def weight_blocks(self, sample_weight: Weights) -> list[Any]:
        """Checked lazy weights, cut as the rows are."""
        if is_dask(sample_weight):
            weights = sample_weight
            if hasattr(weights, "to_dask_array"):
                weights = weights.to_dask_array(lengths=True)
            elif math.isnan(weights.size):
                weights = weights.copy().compute_chunk_sizes()
        else:
            given = host_array(sample_weight, "sample_weight")
            weights = da.from_array(given) if given.ndim else da.full(self.n_rows, given)
        if weights.shape != (self.n_rows,):
            raise ValueError(
                f"sample_weight has shape {weights.shape}, but X has {self.n_rows} rows"
            )
        lengths = tuple(part.n_rows for part in self.parts)
        blocks = weights.rechunk((lengths,)).to_delayed(optimize_graph=False)
        return list(map(dask.delayed(checked_weights), blocks, self.edges))

    def map_rows(
        self, function: Callable[..., np.ndarray], width: int, dtype: np.dtype[np.number]
    ) -> da.Array:
        """``function(data, name, first_row)`` of each partition, lazily."""
        tail, count = (width,) if width else (), len(self._recipes)
        empty, apply = np.empty((0, *tail), dtype), dask.delayed(_unless_empty)
        shared = dask.delayed(functools.partial(function), traverse=False)  # sent only once
        if self._lengths is None:
            lengths = (math.nan,) * count
            places = [(f"partition {number} of X", 0) for number in range(count)]
        else:
            lengths, places = tuple(self._lengths), [("X", edge) for edge in self.edges[:-1]]
        blocks = [
            apply(shared, empty, matrix, *place)
            for matrix, place in zip(self.matrices(), places, strict=True)
        ]
        # `dask.array.concatenate` would drop the empty blocks.
        name = f"gpuclust-rows-{uuid.uuid4().hex}"
        keys = [(name, number, *(0,) * len(tail)) for number in range(count)]
        layer = {key: Alias(key, block.key) for key, block in zip(keys, blocks, strict=True)}
        graph = HighLevelGraph.from_collections(name, layer, dependencies=blocks)
        return da.Array(graph, name, (lengths, *zip(tail)), meta=empty)

    def sum_rows(self, function: Callable[..., Fraction], sample_weight: Weights) -> Fraction:
        """The sum of ``function(data, weights, first_row)`` over the partitions."""
        weights: list[Any] = [None] * len(self.parts)
        heaviest = []
        if sample_weight is not None:
            weights = self.weight_blocks(sample_weight)
            heaviest = [block.max(initial=0) for block in weights]
        apply = dask.delayed(_unless_empty)
        shared = dask.delayed(functools.partial(function), traverse=False)
        totals = [
            apply(shared, 0, *arguments)
            for arguments in zip(self.matrices(), weights, self.edges, strict=False)
        ]
        totals, heaviest = dask.compute(totals, heaviest)
        check_heaviest(max(heaviest, default=1))
        return sum(totals, Fraction(0))


class LazyFiles(LazyData):
    """Files that every worker can open under the same paths."""

    files: "Files"

    def __init__(self, files: "Files") -> None:
        self.files, self.header = files, files.header
        self.n_features, self.dtype = files.n_features, files.dtype
        size = max(FILE_PARTITION_BYTES // (files.n_features * files.dtype.itemsize), 1)
        spans = [
            (part, start, min(start + size, part.n_rows))
            for part in files.parts
            for start in range(0, part.n_rows, size)
        ]
        self._recipes = [(_read, *span, files.dtype) for span in spans]
        self._lengths = tuple(stop - start for _, start, stop in spans)

    def check_unchanged(self) -> None:
        self.files.check_unchanged()


def _partitions(frame: "dd.DataFrame") -> list[Delayed]:
    """As `to_delayed`, but without the tuning that would merge the partitions of Parquet files.

    `from_delayed` misnames its aliases, which breaks an array built on them.
    """
    with dask.config.set({"optimization.tune.active": False}):
        frame = frame.optimize()
    tasks = {
        key: Alias(key, task.target) if isinstance(task, Alias) else task
        for key, task in frame.__dask_graph__().items()
    }
    layer = f"partitions-{frame._name}"
    graph = HighLevelGraph.from_collections(layer, tasks, dependencies=())
    return [Delayed(key, graph, layer=layer) for key in frame.__dask_keys__()]


def _read(part: Part, start: int, stop: int, dtype: np.dtype[np.number]) -> np.ndarray:
    return np.concatenate(list(part.batches(start, stop, stop - start)), dtype=dtype)


def _as_matrix(
    block: "Numbers | pd.DataFrame",
    number: int,
    names: list[object] | None,
    n_features: int,
    dtype: np.dtype[np.number],
) -> np.ndarray:
    name = f"partition {number} of X"
    if not len(block):
        return np.empty((0, n_features), dtype)
    if hasattr(block, "columns") and names is not None and list(block.columns) != names:
        raise ValueError(f"{name} has the columns {list(block.columns)}, but X has {names}")
    matrix = cpu_backend().to_device(as_matrix(block, name))
    if matrix.shape[1] != n_features:
        raise ValueError(f"{name} has {matrix.shape[1]} columns, but X has {n_features}")
    if not np.can_cast(matrix.dtype, dtype):
        raise ValueError(f"{name} holds {matrix.dtype}, but X is declared as {dtype}; use astype")
    return matrix.astype(dtype, copy=False)


def _unless_empty(
    function: Callable[..., Result], empty: Result, matrix: Numbers, *arguments: object
) -> Result:
    return function(ArrayData(matrix), *arguments) if len(matrix) else empty


def computed_blocks(array: da.Array) -> Iterator[np.ndarray]:
    """An array's blocks in order. A cluster works ahead by as many as it has threads."""
    blocks, client = array.to_delayed().ravel(), current_client()
    if client is None:
        yield from (block.compute() for block in blocks)
        return
    ahead, pending = sum(client.nthreads().values()), collections.deque[Any]()
    for block in blocks:
        pending.append(client.compute(block))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
