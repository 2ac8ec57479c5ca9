"""An opened input: its shape, and its rows a batch at a time."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np


class Part(Protocol):
    """Consecutive rows: an array, a file, or a partition."""

    n_rows: int

    def in_place(self) -> np.ndarray | None:
        """The rows, if kernels can read them where they lie."""

    def batches(self, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        """Rows `start` to `stop` of this part, at most `size` at a time."""


class Data:
    """What `open_data` makes of any `X`: an array, files, or a Dask collection."""

    n_features: int
    dtype: np.dtype[Any]  #: as stored
    header: Any  #: something with the width and the column names, for scikit-learn's checks
    matrix: Any = None  #: all rows, if they were given as one array; otherwise None
    mapped = False  #: whether that array is a memory map
    lazy = False  #: whether per-row results are Dask arrays
    parts: Sequence[Part]  #: in row order

    @functools.cached_property
    def edges(self) -> list[int]:
        """The first row of each part, and then the number of rows."""
        return [0, *itertools.accumulate(part.n_rows for part in self.parts)]

    @property
    def n_rows(self) -> int:
        return self.edges[-1]

    @property
    def size(self) -> int:
        return self.n_rows * self.n_features

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.n_rows

    def check_unchanged(self) -> None:
        """Raise if the rows may no longer be those that were opened."""

    def overlaps(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """For each part that has some of these rows: its index, and their range within it."""
        edges = self.edges
        for index in range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)):
            first, last = edges[index], edges[index + 1]
            if first < last:
                yield index, max(start, first) - first, min(stop, last) - first

    def batches(self, start: int, stop: int, n_bytes: int) -> Iterator[np.ndarray]:
        """Rows `start` to `stop` on the host, in `dtype`, about `n_bytes` at a time."""
        size = max(n_bytes // (self.n_features * self.dtype.itemsize), 1)
        for index, first, last in self.overlaps(start, stop):
            for batch in self.parts[index].batches(first, last, size):
                yield batch.astype(self.dtype, copy=False)
