"""The kernels of k-means: Lloyd's update step, and the pricing of candidate centres."""

from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host.types import Float64s, Floats, Indices, Int64s, Mask

#: A term of a candidate's cost saturates here, which leaves room for 2^26 of them.
TERM_LIMIT = 2.0**36
#: Candidates are stale once the cost has fallen to 0.8 of that from which they were drawn.
STALE_COST = 0.8 * TERM_LIMIT / 2
RUN_ROWS = 256  #: see `running_sums`


class Seeds(NamedTuple):
    """The state of k-means++, which kernels update in place."""

    chosen: Indices  #: each seed's row
    closest: Floats  #: each row's squared distance to its nearest seed
    end: Indices  #: one number: no seed from this one on is chosen


class Candidates(NamedTuple):
    """A group of candidate rows for each of the next few seeds."""

    rows: Indices  #: (n_groups, n_trials)
    squares: Floats  #: (n_groups, n_trials, n_rows): the squared distance to every row
    cost: Float64s  #: one number: the weighted sum of `Seeds.closest` when they were drawn
    scales: Float64s  #: the rows' weights, scaled to bring that sum to half of `TERM_LIMIT`


class KMeansKernels(Protocol):
    def exact_means(
        self, sums: Int64s, grid: SumGrid, previous: Floats, unit: bool, stale: Mask | None = None
    ) -> tuple[Floats, Float64s]:
        """Means from `exact_sums`, in the dtype of `previous`, at unit length if `unit`.

        Also returns each mean's squared distance from `previous` in float64. A
        segment without weight keeps its previous value and reports -1. So that others can be
        skipped, `stale` may mark the only segments of which `previous` is not the mean already.
        """

    def centre_squares(self, points: Points, centres: Floats) -> Floats:
        """The squared distance from each centre to each row: (len(centres), len(points))."""

    def running_sums(self, values: Floats, weights: Float64s) -> Float64s:
        """The cumulative sums of weight times value, in float64.

        Each run of `RUN_ROWS` is summed in order from zero, and added to the sum before the run.
        """

    def choose_seeds(self, seeds: Seeds, first: int, candidates: Candidates) -> None:
        """Take each group's cheapest candidate in turn, as the seeds from number `first` on.

        A candidate's cost is ``Σ floor(min(squares[i], closest[i]) · scales[i])``, whose products
        are in float64 and saturate at `TERM_LIMIT`. The first of equals wins. If a cost below
        `STALE_COST` leaves groups unused, `seeds.end` falls to the first of them. If
        `candidates.cost` is zero, it falls to `first`.
        """


def kmeans_kernels(backend: Backend) -> KMeansKernels:
    return cast(KMeansKernels, backend.family("kmeans"))
