"""The kernel behind the silhouette: mean distances from rows to clusters."""

from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Metric, Points
from gpuclust.host.types import Float64s, Indices, Labels

#: A cluster's distances are added in member order, in runs of `RUN`. Within a run, and in the
#: working precision, each four in a row are added, the sum of four number j is added to slot
#: ``j % SLOTS``, and the upper half of the slots is added to the lower until one is left. The runs
#: are added in float64.
RUN, SLOTS = 512, 16


class Membership(NamedTuple):
    members: Indices  #: the rows, cluster by cluster
    starts: Indices  #: where each cluster starts in `members`, and the end; none is empty


class Visits(NamedTuple):
    """Rows to compare with groups of clusters. Group g is the `span` clusters from ``g · span``."""

    rows: Indices  #: group by group
    starts: Indices  #: where each group starts in `rows`, and the end
    span: int = 1
    skipped: Labels | None = None  #: for each entry of `rows`, a cluster to leave out


class MeanDistanceKernels(Protocol):
    def least_mean_distances(
        self, points: Points, metric: Metric, clusters: Membership, visits: Visits
    ) -> Float64s:
        """Return, for each visit, the row's least mean distance to a cluster of its group.

        The metric finishes with a root or not at all.
        """


def mean_distance_kernels(backend: Backend) -> MeanDistanceKernels:
    return cast(MeanDistanceKernels, backend.family("mean_distances"))
