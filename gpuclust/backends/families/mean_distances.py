"""The kernel behind the silhouette: mean distances from rows to clusters."""

from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Metric, Points
from gpuclust.host.types import Float64s, Indices

#: A cluster's distances are added in member order, in runs of `RUN`. Within a run, and in the
#: working precision, each four in a row are added, the sum of four number j is added to slot
#: ``j % SLOTS``, and the upper half of the slots is added to the lower until one is left. The runs
#: are added in float64.
RUN, SLOTS = 512, 16


class RowsByCluster(NamedTuple):
    rows: Indices  #: cluster by cluster
    starts: Indices  #: where each cluster starts in `rows`, and the end


class MeanDistanceKernels(Protocol):
    def mean_distances(
        self, points: Points, metric: Metric, members: RowsByCluster, visitors: RowsByCluster
    ) -> Float64s:
        """Return each visiting row's mean distance to the members of the cluster that it visits.

        Every cluster has members. The metric finishes with a root, an arc or not at all.
        """


def mean_distance_kernels(backend: Backend) -> MeanDistanceKernels:
    return cast(MeanDistanceKernels, backend.family("mean_distances"))
