"""Leaving out the columns that no sparse row stores, since they cost each centre as much as any.

Hashed features are mostly such, and so are those of a sample or of one cluster's rows. They add
nothing to a distance or a mean.
"""

from typing import NamedTuple, TypeVar, cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.types import Floats, Indices
from gpuclust.rows.base import Rows
from gpuclust.rows.memory import ArrayRows, sparse_points

RowsT = TypeVar("RowsT", bound=Rows)

MOST_USED = 0.6  # of the columns; with more in use, a copy of the indices does not pay


class Columns(NamedTuple):
    """Which of `n_features` columns were kept."""

    backend: Backend
    kept: Indices | None  #: None for all
    n_features: int

    @property
    def share(self) -> float:
        return 1.0 if self.kept is None else len(self.kept) / self.n_features

    def restore(self, centres: Floats) -> Floats:
        """Return the centres with zeros in the columns that were left out."""
        if self.kept is None:
            return centres
        wide = self.backend.xp.zeros((len(centres), self.n_features), centres.dtype)
        wide[:, self.kept] = centres
        return wide


def narrowed(rows: RowsT, wanted: bool = True) -> tuple[RowsT | ArrayRows, Columns]:
    """Return the rows without their unused columns, if that is `wanted` and those are many."""
    backend, xp, points = rows.backend, rows.backend.xp, sparse_points(rows)
    if wanted and points is not None and points.n_entries:
        is_used = xp.zeros(points.n_features, bool)
        is_used[points.indices] = True
        if len(kept := xp.flatnonzero(is_used)) <= MOST_USED * points.n_features:
            indices = (xp.cumsum(is_used, dtype=np.int32) - 1)[points.indices]
            points = SparsePoints(points.indptr, indices, points.values, len(kept))
            narrow = ArrayRows(backend, points, rows.magnitudes, cast(ArrayRows, rows).weights)
            return narrow, Columns(backend, kept, rows.n_features)
    return rows, Columns(backend, None, rows.n_features)
