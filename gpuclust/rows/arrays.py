"""One array as `Data`: in memory, on a card, or mapped from a file."""

from collections.abc import Iterator

import numpy as np

from gpuclust.backends.interchange import gpu_index
from gpuclust.host.types import Numbers
from gpuclust.rows.inputs import as_array, as_matrix, host_array
from gpuclust.rows.source import Data


class ArrayPart:
    def __init__(self, array: Numbers) -> None:
        self.array, self.n_rows = array, len(array)

    def in_place(self) -> np.ndarray | None:
        if gpu_index(self.array) is not None:
            return None
        some = self.array[:2]
        return as_array(self.array) if np.may_share_memory(as_array(some), some) else None

    def batches(self, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        for first in range(start, stop, size):
            yield host_array(self.array[first : min(first + size, stop)])


class ArrayData(Data):
    def __init__(self, X: object) -> None:
        self.mapped = isinstance(X, np.memmap)
        if isinstance(X, np.memmap) and X.ndim == 2 and X.size and ArrayPart(X).in_place() is None:
            self.parts, sample = [ArrayPart(X)], as_matrix(X[:1])  # converted a batch at a time
        else:
            self.matrix = sample = as_matrix(X)
            self.parts = [ArrayPart(sample)]
        self.n_features, self.dtype = sample.shape[1], sample.dtype
        self.header = X if hasattr(X, "columns") else sample
