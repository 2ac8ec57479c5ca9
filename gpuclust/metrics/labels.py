"""From labels of any kind to small integers."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.interchange import gpu_index
from gpuclust.host.types import Indices, Int64s, Integers, Labels, Mask
from gpuclust.rows.inputs import as_array

if TYPE_CHECKING:
    import pandas as pd

    Vector: TypeAlias = np.ndarray | pd.Series  #: a label for each row

LEAST_SPAN = 1024  # integers within this range, or that of the row count, index a table directly


class Encoded(NamedTuple):
    codes: Labels  #: on the back end: each row's place in `classes`
    classes: np.ndarray  #: the distinct labels, sorted
    counts: Int64s  #: the rows in each class


class Numbered(NamedTuple):
    """Labels as integers from `low` to ``low + span - 1``, some of which may be unused."""

    values: Integers
    low: int
    span: int
    classes: np.ndarray | None = None  #: what each number stands for, if not for itself

    def offsets(self, start: int = 0, stop: int | None = None) -> Int64s:
        """The numbers of some rows less `low`, in a new int64 array."""
        offsets = self.values[start:stop].astype(np.int64)
        if self.low:
            offsets -= self.low
        return offsets

    def classes_at(self, offsets: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return (offsets + self.low).astype(self.values.dtype)
        return self.classes[offsets]


def as_labels(labels: ArrayLike, name: str = "labels") -> "Vector":
    """A vector: NumPy's, CuPy's, or a pandas column of a type that NumPy lacks."""
    if gpu_index(labels) is not None or hasattr(labels, "detach"):
        vector: Vector = as_array(labels, name)
    elif np.ma.isMaskedArray(labels) and np.ma.is_masked(labels):
        raise ValueError(f"{name} has masked values; label or drop those rows")
    elif hasattr(labels, "factorize") and not isinstance(cast("Vector", labels).dtype, np.dtype):
        vector = labels
    else:
        vector = np.asarray(labels)
        if not hasattr(labels, "shape") and vector.dtype.kind not in "iub":
            vector = np.array(labels, object)  # or 1 and "1" would meet, and large integers round
        vector = vector if vector.dtype.isnative else vector.astype(vector.dtype.newbyteorder("="))
    if vector.ndim == 2 and vector.shape[1] == 1:
        return vector[:, 0]
    if vector.ndim != 1:
        raise ValueError(f"{name} must be 1D, with a label for each row, not shape {vector.shape}")
    return vector


def number(backend: Backend, vector: "Vector", name: str) -> Numbered:
    """Number an `as_labels` vector that is not empty, in the order of its labels."""
    if hasattr(vector, "factorize"):
        return _number_by_hash(backend, vector, name)
    if vector.dtype.kind in "iub":
        values = backend.to_device(vector)
        low, high = int(values.min()), int(values.max())
        if high - low < max(LEAST_SPAN, len(values)) and high < 2**63:
            return Numbered(values, low, high - low + 1)
        if gpu_index(vector) is not None:
            classes, codes = backend.xp.unique(values, return_inverse=True)
            return Numbered(codes, 0, len(classes), backend.to_host(classes))
    return _number_by_hash(backend, cpu_backend().to_device(vector), name)


def _number_by_hash(backend: Backend, vector: "Vector", name: str) -> Numbered:
    import pandas as pd

    def factorize(values: "Vector", sort: bool) -> tuple[Indices, np.ndarray]:
        if not isinstance(values.dtype, np.dtype) or values.dtype.kind not in "OU":
            return pd.factorize(values, sort)
        # Among nothing but strings, pandas 2 reads each only up to its first NUL.
        codes, distinct = pd.factorize(np.append(values, np.array([None])), sort)
        return codes[:-1], distinct

    codes, distinct = factorize(vector, False)
    if codes.min() < 0:
        raise ValueError(f"{name} has a missing value or NaN at row {codes.argmin()}")
    ranks, classes = factorize(np.asarray(distinct), True)
    return Numbered(backend.to_device(ranks.astype(np.int32)[codes]), 0, len(classes), classes)


def encode(
    backend: Backend, labels: ArrayLike, name: str = "labels", n_rows: int | None = None
) -> Encoded:
    """Labels as 0 to k - 1, in sorted order. `n_rows` is the length of the data they label."""
    vector = as_labels(labels, name)
    if n_rows is not None and len(vector) != n_rows:
        raise ValueError(
            f"inconsistent numbers of samples: X has {n_rows} rows, but {name} has length "
            f"{len(vector)}"
        )
    numbered = number(backend, vector, name)
    offsets = numbered.offsets()
    counts = backend.to_host(backend.xp.bincount(offsets)).astype(np.int64)
    used = np.flatnonzero(counts)
    if len(used) < len(counts):
        offsets = backend.to_device((np.cumsum(counts > 0) - 1).astype(np.int32))[offsets]
    return Encoded(offsets.astype(np.int32, copy=False), numbered.classes_at(used), counts[used])


def leave_out(
    backend: Backend, labels: Encoded, ignore_label: Hashable
) -> tuple[Indices | None, Encoded]:
    """Return the rows that lack `ignore_label`, or None if all do, and their labels."""
    if ignore_label is None or not (is_ignored := matches(labels.classes, ignore_label)).any():
        return None, labels
    if is_ignored.all():
        raise ValueError(f"every row has the label {ignore_label!r}, so none is left to score")
    code = int(is_ignored.argmax())
    rows = backend.xp.flatnonzero(labels.codes != code)
    codes = labels.codes[rows]
    codes -= codes > code
    return rows, Encoded(codes, labels.classes[~is_ignored], labels.counts[~is_ignored])


def matches(classes: np.ndarray, ignore_label: Hashable) -> Mask:
    """Return which of the distinct labels equal `ignore_label`."""
    if np.ndim(np.array(ignore_label, object)):
        raise ValueError(f"ignore_label must be one label, such as -1, not {ignore_label!r}")
    return classes.astype(object) == ignore_label


def check_label_count(n_clusters: int, n_rows: int, score: str) -> None:
    """Scores that compare clusters need two of them, and two rows that share one."""
    if not 1 < n_clusters < n_rows:
        cause = "at least 2 clusters" if n_clusters < 2 else "a cluster of at least 2 rows"
        raise ValueError(
            f"Number of labels is {n_clusters}. Valid values are 2 to n_samples - 1 (inclusive): "
            f"{score} needs {cause}"
        )
