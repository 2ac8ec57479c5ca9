"""Rows that are too many for a card or for memory, seen a shard at a time.

On the host they stay where they lie, in files that the system pages in and out. A card keeps as
many as it has room for, with their bounds; the others pass through it on every step.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import card_share
from gpuclust.backends.records import Magnitudes, Points, SumGrid
from gpuclust.host import workspace
from gpuclust.host.memory import free_memory
from gpuclust.host.types import Floats, FloatType, Indices, Numbers
from gpuclust.rows.base import BLOCK_ROWS, Result, Shard
from gpuclust.rows.budget import (
    MODEL_COPIES,
    ROW_BYTES,
    Budget,
    Needs,
    footprint,
    whole_blocks,
)
from gpuclust.rows.inputs import check_scale, natural_dtype, prepare, working_dtype
from gpuclust.rows.source import Data

WORTH_MAPPING = 2**25  # bytes: smaller files are copied together, since each shard has a set cost
LARGEST_CHUNK = 2**28  # bytes sent to a card at once: enough to hide the launches
CHUNKS_IN_FLIGHT = 4  # two lanes, a packed copy, and a step's temporaries
SHORT_BOUND_SHARE = 0.25  # where bounds would push the rows out of the page cache


def gather(data: Data, start: int, stop: int, budget: Budget) -> list[np.ndarray]:
    """Rows `start` to `stop` as host arrays that kernels can read, cut at multiples of a block.

    Large arrays and files are used in place. What lies between them is copied to the workspace.
    """
    arrays, done = [], start

    def copy_up_to(end: int) -> None:
        if done < end:
            out, at = workspace.zeros((end - done, data.n_features), data.dtype), 0
            for batch in data.batches(done, end, budget.batch_bytes):
                out[at : (at := at + len(batch))] = batch
            arrays.append(out)

    for index, first, last in data.overlaps(start, stop):
        offset, n_bytes = data.edges[index], (last - first) * data.n_features * data.dtype.itemsize
        a = offset + first + -(offset + first) % BLOCK_ROWS
        b = stop if offset + last == stop else (offset + last) // BLOCK_ROWS * BLOCK_ROWS
        if a < b and (n_bytes >= WORTH_MAPPING or last - first == stop - start):
            array = data.parts[index].in_place()
            if array is not None and array.dtype == data.dtype:
                copy_up_to(a)
                arrays.append(array[a - offset : b - offset])
                done = b
    copy_up_to(stop)
    return arrays


class Ranges(NamedTuple):
    """The ranges of absolute values among the rows and among their weights."""

    values: Magnitudes
    weights: Magnitudes | None

    def merge(self, other: "Ranges") -> "Ranges":
        weights = self.weights and other.weights and self.weights.merge(other.weights)
        return Ranges(self.values.merge(other.values), weights)

    def arithmetic(self, data: Data, needs: Needs) -> tuple[FloatType, SumGrid]:
        """The working precision and the grid, just as a fit in memory chooses them."""
        check_scale(self.values)
        dtype = natural_dtype(data.dtype)
        if not needs.metric.unit:
            dtype = working_dtype(data.dtype, self.values, data.n_features)
        dtype = max(dtype, needs.least)
        return dtype, SumGrid.for_rows(data.n_rows, self.values, dtype, self.weights)


class StreamedRows:
    """The consecutive rows that one process holds, checked. They are `Rows` once they are placed.

    The budget's workspace must be active in every call.
    """

    def __init__(
        self,
        arrays: list[np.ndarray],
        weights: np.ndarray | None,
        first_row: int,
        needs: Needs,
        budget: Budget,
    ) -> None:
        self._needs, self.budget, cpu = needs, budget, cpu_backend()
        self._stored: list[Shard] = []
        found, at = Magnitudes(np.inf, 0.0), 0
        for array in arrays:
            for start in range(0, len(array), budget.shard_rows):
                rows = array[start : start + budget.shard_rows]
                points, magnitudes = prepare(cpu, rows, needs.metric, first_row=first_row + at)
                if points.norms is not None:
                    points = Points(points.data, points.dtype, workspace.copy(points.norms))
                own = None if weights is None else weights[at : at + len(rows)]
                self._stored.append(Shard(cpu, points, own, first_row + at))
                found, at = found.merge(magnitudes), at + len(rows)
        heaviness = None if weights is None else cpu.magnitudes(Points.of(weights[:, None]))
        self.ranges, self.magnitudes = Ranges(found, heaviness), found
        self.n_rows, self.n_features = at, arrays[0].shape[1]

    def place(self, backend: Backend, dtype: FloatType, grid: SumGrid) -> None:
        """Decide which rows stay on `backend`, within the job's share of its free memory."""
        self.backend, self.dtype, self.grid, self.runs_ahead = backend, dtype, grid, False
        self._resident: list[Shard] = []
        self._streamed: list[Shard] = []
        self._stored = [_cut(shard, 0, len(shard.points), dtype) for shard in self._stored]
        needs, space, n_rows = self._needs, self.budget.workspace, self.n_rows
        n_bytes = sum(shard.points.data.nbytes for shard in self._stored)
        if backend.on_host:
            space.bound_share = 1.0 if 2 * n_bytes < free_memory() else SHORT_BOUND_SHARE
            self._resident = self._stored
            for shard in self._resident:
                shard.kept = len(self._stored) == 1 or shard.points.data.nbytes >= needs.model_bytes
            return
        room = backend.free_memory() * card_share()
        chunk_bytes = int(min(LARGEST_CHUNK, room / 2 / CHUNKS_IN_FLIGHT))
        # Packing rows anew on each pass costs far less than sending them does.
        space.bound_share = float(n_bytes + footprint(n_rows, n_bytes, needs) < room)
        space.bound_extra = chunk_bytes
        room -= CHUNKS_IN_FLIGHT * chunk_bytes + MODEL_COPIES * needs.model_bytes
        per_row = n_bytes / n_rows + ROW_BYTES + needs.row_bytes + 24  # and a norm and a weight
        host_rows = CHUNKS_IN_FLIGHT * self.budget.batch_bytes / per_row  # lanes pin host memory
        chunk_rows = whole_blocks(min(chunk_bytes / per_row, host_rows))
        for shard in self._stored:
            n, fixed = len(shard.points), 2 * needs.model_bytes + chunk_bytes
            fitting = int(max(room - fixed, 0) / per_row)
            kept = n if fitting >= n else fitting // BLOCK_ROWS * BLOCK_ROWS
            if kept:
                self._resident.append(self._uploaded(_cut(shard, 0, kept, dtype), chunk_rows))
            room = room - fixed - kept * per_row if kept == n else 0
            self._streamed += [
                _cut(shard, start, start + chunk_rows, dtype)
                for start in range(kept, n, chunk_rows)
            ]
        self.runs_ahead = not self._streamed

    def _uploaded(self, shard: Shard, chunk_rows: int) -> Shard:
        host, starts = shard.points.data, range(0, len(shard.points), chunk_rows)
        data = self.backend.xp.empty(host.shape, host.dtype)
        chunks = self.backend.stream(host[start : start + chunk_rows] for start in starts)
        for start, chunk in zip(starts, chunks, strict=True):
            data[start : start + chunk_rows] = chunk
        return self._with_data(shard, data, kept=True)

    def _with_data(self, shard: Shard, data: Numbers, kept: bool) -> Shard:
        norms, weights = (
            None if array is None else self.backend.to_device(array)
            for array in (shard.points.norms, shard.weights)
        )
        points = Points(data, shard.points.dtype, norms)
        return Shard(self.backend, points, weights, shard.first_row, kept=kept)

    def reduce(
        self,
        step: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *arguments: object,
    ) -> Result:
        return functools.reduce(merge, self._results(step, *arguments))

    def collect(self, step: Callable[..., Numbers], *arguments: object) -> np.ndarray:
        return joined(map(self.backend.to_host, self._results(step, *arguments)), self.n_rows)

    def _results(self, step: Callable[..., Result], *arguments: object) -> Iterator[Result]:
        for shard in self._resident:
            before = dict(shard.state)
            yield step(shard, *arguments)
            if not shard.kept:
                shard.state.clear()
            for name, value in shard.state.items():
                if isinstance(value, np.ndarray) and value is not before.get(name):
                    shard.state[name] = workspace.copy(value)
        if self._streamed:
            chunks = self.backend.stream(shard.points.data for shard in self._streamed)
            for shard, data in zip(self._streamed, chunks, strict=True):
                yield step(self._with_data(shard, data, kept=False), *arguments)

    def take(self, indices: Indices) -> Floats:
        """Of the rows with these numbers, those that this process holds."""
        first_row = self._stored[0].first_row
        indices = indices[(first_row <= indices) & (indices < first_row + self.n_rows)]
        out = workspace.zeros((len(indices), self.n_features), self.dtype)
        size = max(self.budget.batch_bytes // (8 * self.n_features), 64)
        order = np.argsort(indices, kind="stable")  # so that a file is read forwards
        cuts = indices[order].searchsorted([shard.first_row for shard in self._stored]).tolist()
        for shard, (a, b) in zip(
            self._stored, itertools.pairwise([*cuts, len(order)]), strict=True
        ):
            for start in range(a, b, size):
                places = order[start : min(start + size, b)]
                out[places] = cpu_backend().read(shard.points[indices[places] - shard.first_row])
        return self.backend.to_device(out)


def _cut(shard: Shard, start: int, stop: int, dtype: FloatType) -> Shard:
    points = shard.points[start:stop]
    weights = None if shard.weights is None else shard.weights[start:stop]
    return Shard(
        shard.backend, Points(points.data, dtype, points.norms), weights, shard.first_row + start
    )


def joined(parts: Iterator[np.ndarray], n_rows: int) -> np.ndarray:
    """Per-row host arrays, one after another in the workspace, in the widest of their types."""
    first, at = next(parts), 0
    out = workspace.zeros((n_rows, *first.shape[1:]), first.dtype)
    for part in itertools.chain([first], parts):
        if part.itemsize > out.itemsize:
            narrow, out = out, workspace.zeros(out.shape, part.dtype)
            out[:at] = narrow[:at]
        out[at : (at := at + len(part))] = part
    return out
