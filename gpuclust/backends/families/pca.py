"""The two dense products behind principal components. Both centre the rows as they read them."""

from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host.types import Floats, Int64s

BLOCK = 1024  #: rows whose products are added in the working precision; shards are cut at these


class AffineMap(NamedTuple):
    """``(x - origin) @ matrix + offset``. All three are in the working precision."""

    origin: Floats  #: (n_features,)
    matrix: Floats  #: (n_features, n_outputs)
    offset: Floats  #: (n_outputs,)


class PcaKernels(Protocol):
    def scatter(self, points: Points, origin: Floats, grid: SumGrid) -> Int64s:
        """Return the sums of ``t[f] * t[g]`` over the rows, as a table of `grid` with a segment f.

        t is the row, followed by one zero, less `origin`. The last segment therefore holds the
        sums of the columns, times ``-origin[-1]``. Only the entries with ``g <= f`` count.
        A `BLOCK` of rows is one chain of FMAs, whose result is rounded to the grid.
        """

    def project(self, points: Points, mapping: AffineMap) -> Floats:
        """Return each row's image: a chain of FMAs in feature order, and then the offset."""


def pca_kernels(backend: Backend) -> PcaKernels:
    return cast(PcaKernels, backend.family("pca"))
