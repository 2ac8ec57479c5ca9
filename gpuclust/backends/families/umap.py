"""The kernels of UMAP: the epochs that lay its graph out.

An epoch reads only the positions that the last one left, so rows can move in any order. In it a row
takes a few *steps*, one after another. A step pulls the row towards one neighbour, and then pushes
it away from some random rows. Rows of about equal degree form a *group*, whose rows take the same
number of steps, and so can share the lanes of a vector.

Pulls must be mutual on average, or clusters propel themselves and sheets tear. A row's last step
counts most, so the order of its steps rotates.
"""

from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float32s, Int32s, Int64s

GROUP = 64  #: rows
PERIOD = 16  #: epochs after which a schedule repeats
CLIP = 4.0  #: the most that one force moves a coordinate, at a learning rate of 1
SOFTENING = 0.001  #: added to a squared distance, so that repulsion stays finite
#: The least squared distance, and the range of ``a · d^2b`` as the bits of a float32: 2^±60.
TINY, LEAST_BITS, MOST_BITS = 2.0**-40, 67 * 2.0**23, 187 * 2.0**23


class Schedule(NamedTuple):
    """The neighbour that pulls each row in each step."""

    starts: Int64s  #: each group's first step, and lastly the number of all steps
    partners: Int32s  #: (`PERIOD`, n_steps, `GROUP`): places, or -1 where a row sits a step out


class Forces(NamedTuple):
    """Rows at a squared distance s are as similar as ``1 / (1 + q)``, where ``q = a · s^b``.

    The bits of a float32 are nearly its logarithm, so the bits of q are taken to be
    ``b · bits(s) + bias``. That is within about 5%, and takes three instructions.
    """

    b: float
    bias: float
    attraction: float  #: a neighbour pulls with this, times ``q / (s · (1 + q))``
    repulsion: float  #: a random row pushes with this, over ``(SOFTENING + s) · (1 + q)``
    n_negatives: int  #: random rows in a step


class Epoch(NamedTuple):
    starts: Int64s  #: of the `Schedule`
    partners: Int32s  #: this epoch's plane of it
    learning_rate: float
    momentum: float  #: the share of a row's last move that it makes again
    seed: int  #: below 2^30
    n_fixed: int  #: the rows from which random ones are drawn


class UmapKernels(Protocol):
    def fill_schedule(
        self, graph: Graph, rows: Int32s, places: Int32s, counts: Int64s, out: Schedule
    ) -> None:
        """Draw ``counts[p]`` of the edges of ``rows[p]``, in proportion to their weights.

        Samples lie evenly along the weights, which are laid end to end. They are dealt out to the
        epochs in turn, as the places of their columns, and each epoch's are rotated by its share
        of the period. ``out.partners`` comes filled with -1.
        """

    def run_epoch(
        self, moving: Float32s, fixed: Float32s, out: Float32s, epoch: Epoch, forces: Forces
    ) -> None:
        """Write to `out` where the rows of `moving` end up, among the rows of `fixed`.

        Positions have a row for each component, and a column for each place of whole groups.
        `out` comes with those of the epoch before. It may be `moving`, unless that is `fixed`.

        A group starts at step ``seed % n_steps``. Place p is pushed by ``(p + 1 + shift) % n``.
        The group's shift is hashed, and then grows by `GROUP` with each push, so that memory is
        read in order. Whenever it reaches n - 1 it is drawn afresh.
        """


def umap_kernels(backend: Backend) -> UmapKernels:
    return cast(UmapKernels, backend.family("umap"))
