"""The kernels of Lloyd's assignment step. `gpuclust.kmeans.assignment` chooses among them."""

from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.quantised import Precision, Quantiser
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host.types import Float64s, Floats, Int32s, Int64s, Labels


class Problem(NamedTuple):
    """The rows to assign, and how to add them up."""

    points: Points
    weights: Float64s | None
    n_clusters: int
    grid: SumGrid


class RowCosts(NamedTuple):
    """What one row costs, in any one unit of time. What cannot serve costs infinity."""

    scan: float  #: to compare it with every centre, by the cheapest kernel that keeps one bound
    neighbours: float  #: to compare it with its centre's neighbours
    screen: float  #: to screen it against every group of centres
    group_bounds: float  #: to test a bound for each group


class GroupFormat(NamedTuple):
    """What a back end's kernels need of the groups."""

    panel: int  #: the centres that are screened at once; a group is one or more panels
    most_groups: int
    bound_bytes: int  #: for each row and group
    code_bytes: int  #: for each row that is kept quantised
    precision: Precision


class GroupPlan(NamedTuple):
    span: int  #: the panels in a group
    n_groups: int
    quantiser: Quantiser
    keeps_codes: bool  #: whether memory allows all rows to stay quantised


class Assigner(Protocol):
    """Keeps each row at its nearest centre as the centres move. Its bounds are private."""

    @property
    def labels(self) -> Labels:
        """Each row's nearest centre by the defining distance; ties go to the lower index."""

    @property
    def sums(self) -> Int64s:
        """`Backend.exact_sums` of the rows under `labels`."""

    def assign(self, centres: Floats) -> None:
        """Bring `labels` and `sums` up to date, in place."""


class GroupAssigner(Assigner, Protocol):
    def set_groups(self, members: Int32s) -> None:
        """Group the centres in this order, which is on the host, and forget all bounds.

        Members rise within each panel.
        """


class AssignKernels(Protocol):
    """No assigner that these return waits for a card."""

    def row_costs(self, points: Points, n_clusters: int) -> RowCosts: ...

    def group_format(self, points: Points) -> GroupFormat: ...

    def hamerly_assigner(self, problem: Problem, with_neighbours: bool) -> Assigner: ...

    def group_assigner(self, problem: Problem, plan: GroupPlan) -> GroupAssigner: ...


def assign_kernels(backend: Backend) -> AssignKernels:
    return cast(AssignKernels, backend.family("assign"))
