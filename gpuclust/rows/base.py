"""How an iterative fit sees its data, wherever that lives.

A fit runs *steps* on shards and merges what they return. Merges are exact (integer sums, maxima,
concatenation in row order), so the way the rows are cut never shows in a result.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar, cast

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import Magnitudes, SumGrid
from gpuclust.backends.sparse_points import PointsT
from gpuclust.host.types import Float64s, Floats, FloatType, Indices, Numbers

Result = TypeVar("Result")
Columns = TypeVar("Columns", bound=tuple[np.ndarray, ...])

#: Fits that add a block of rows in floating point need shards cut at multiples of this.
BLOCK_ROWS = 1024


@dataclass
class Shard(Generic[PointsT]):
    """Consecutive rows on one back end."""

    backend: Backend
    points: PointsT
    weights: Float64s | None
    first_row: int
    #: What steps keep between calls. It is a cache: a step must rebuild what it does not find.
    state: dict[str, Any] = field(default_factory=dict)
    kept: bool = True  #: if not, `state` is dropped after each step, so none is worth building


class Rows(Protocol):
    backend: Backend  #: holds the arguments and results of steps
    n_rows: int
    n_features: int
    dtype: FloatType  #: the working precision
    magnitudes: Magnitudes
    grid: SumGrid  #: holds the weighted sum of all rows exactly
    runs_ahead: bool  #: whether a card holds all rows, so that steps can be queued without waiting

    def take(self, indices: Indices) -> Floats:
        """A few rows, as kernels read them."""

    def reduce(
        self,
        step: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *arguments: object,
    ) -> Result:
        """``step(shard, *arguments)`` on each shard, merged in row order.

        `step` and `merge` are module-level functions, and `merge` leaves its arguments alone.
        An array among the `arguments` is the back end's. Arrays within a record are the host's.
        """

    def collect(self, step: Callable[..., Numbers], *arguments: object) -> Any:
        """The per-row results of ``step(shard, *arguments)``, joined; on the host if many."""


def on_host(value: object) -> object:
    """Return `value` with its arrays on the host, also those within lists and records."""
    if isinstance(value, tuple | list):
        items = map(on_host, value)
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return cpu_backend().to_device(value) if hasattr(value, "__dlpack_device__") else value


def concatenate_columns(*parts: Columns) -> Columns:
    """Merge the results of a step that returns several host arrays."""
    return cast(Columns, tuple(np.concatenate(column) for column in zip(*parts, strict=True)))
