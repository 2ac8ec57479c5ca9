"""The share of true neighbours that a search must find, and the share that it found."""

import math
from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import Neighbors
from gpuclust.host.types import Floats, Indices
from gpuclust.rows.random import row_uniforms

#: What ``recall="auto"`` asks for, and the number of rows up to which it is exact.
AUTO_RECALL, AUTO_EXACT_ROWS = 0.95, 20_000
LEAST_SAMPLE = 512  # rows
MOST_ERROR = 0.003  # the standard error of a reported recall, which is then within 0.01
SAMPLE_SEED = 0x5EED


class MeasuredNeighbors(Neighbors):
    """``distances, indices``, with the share of true neighbours among them as `recall`."""

    recall: float = 1.0

    @classmethod
    def of(cls, found: Neighbors, recall: float = 1.0) -> "MeasuredNeighbors":
        measured = cls(*found)
        measured.recall = recall
        return measured


def recall_of(found: Neighbors) -> float:
    return found.recall if isinstance(found, MeasuredNeighbors) else 1.0


def required_recall(recall: float | str | None, n_rows: int) -> float:
    """Check a user's `recall`, and return the share that it asks for. 1 is the exact search."""
    if recall is None:
        return 1.0
    if isinstance(recall, str) and recall == "auto":
        return 1.0 if n_rows <= AUTO_EXACT_ROWS else AUTO_RECALL
    if isinstance(recall, bool) or not (isinstance(recall, Real) and 0 < float(recall) <= 1):
        raise ValueError(f"recall must be above 0 and at most 1, None or 'auto', not {recall!r}")
    return float(recall)


class Estimate(NamedTuple):
    recall: float
    error: float  #: the standard error

    def settles(self, wanted: float) -> bool:
        """Whether the recall is reached, and known well enough to be reported."""
        return self.recall - 2 * self.error >= wanted and self.error <= MOST_ERROR


def sample_size(wanted: float) -> int:
    """Return the rows that a first sample needs to tell a recall of `wanted` from a perfect one."""
    return max(LEAST_SAMPLE, math.ceil(8 / (1 - wanted)))


class RecallSample:
    """Rows drawn at random, each with the distance to its true k-th neighbour.

    `exact` takes rows and returns those distances. A neighbour is right if it is no farther, so
    that it does not matter which of several tied rows was found.
    """

    def __init__(self, backend: Backend, n: int, exact: Callable[[Indices], Floats]) -> None:
        self._xp, self._n, self._exact = backend.xp, n, exact
        self._rows, self._limits = backend.xp.zeros(0, np.int64), list[Floats]()

    def grow(self, size: int) -> None:
        draws = row_uniforms(self._xp, SAMPLE_SEED, len(self._rows), size)
        more = self._xp.floor(draws * self._n).astype(np.int64)
        self._rows = self._xp.concatenate([self._rows, more])
        self._limits.append(self._exact(more))

    def _estimate(self, distances: Floats) -> Estimate:
        xp, (m, k), bits = self._xp, distances.shape, f"i{distances.itemsize}"
        limits = xp.concatenate(self._limits).view(bits)  # a card would flush subnormal floats
        right = xp.count_nonzero(distances.view(bits) <= limits[:, None], axis=1)
        total, squares = int(xp.sum(right)), int(xp.sum(right * right))
        # The 1 stands for a row without a right neighbour, which the sample may have missed.
        deviations = (m * squares - total * total) / (m * k * k) + 1
        return Estimate(total / (m * k), math.sqrt(deviations) / m)

    def measure(self, search: Callable[[Indices], Floats], wanted: float) -> Estimate:
        """Return the recall of a `search`, which gives the distances to the rows' neighbours.

        The sample grows if that would settle it, but to no more than a quarter of the rows.
        """
        while True:
            estimate = self._estimate(search(self._rows))
            ratio = estimate.error / MOST_ERROR
            size = math.ceil(1.2 * len(self._rows) * ratio * ratio)
            would_settle = estimate._replace(error=MOST_ERROR).settles(wanted)
            if ratio <= 1 or not would_settle or size > self._n // 4:
                return estimate
            self.grow(size)
