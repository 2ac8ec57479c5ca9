"""How new rows differ from the training rows: in their values, and in the clusters' shares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuclust.host.text import numbers, percent
from gpuclust.host.types import Float64s, Integers, Numbers

#: A share has shifted if it moved by this much, and by this many standard errors.
LEAST_SHIFT, LEAST_ERRORS = 0.1, 4
MOST_NAMED = 3  #: columns or clusters
NOISE_NAME = "noise"


class TrainingSummary(NamedTuple):
    low: Float64s  #: each column's least value, in its original units
    high: Float64s
    sizes: Integers  #: of the clusters
    n_noise: int = 0


def ends(values: Numbers) -> tuple[Float64s, Float64s]:
    """Each column's least and greatest value."""
    return np.fmin.reduce(values).astype(float), np.fmax.reduce(values).astype(float)


class Drift:
    """Counts over new rows, which may come in chunks. Without `training`, it finds nothing.

    A value is far outside if it lies beyond the training range by more than that range's width.
    Under a method that `has_noise`, the noise has the last name, size and share, where -1 points.
    """

    def __init__(
        self,
        training: TrainingSummary | None,
        columns: Sequence[str],
        names: Sequence[str],
        has_noise: bool,
    ) -> None:
        self._training, self._columns, self.has_noise = training, columns, has_noise
        self.n_clusters, self.names = len(names), [*names, *[NOISE_NAME] * has_noise]
        self.sizes = np.zeros(len(self.names), int)
        self._n_checked, self._n_far = 0, np.zeros(len(columns), int)
        self._examples = np.zeros(len(columns))  # a typical far value of each column

    def add_labels(self, labels: Integers) -> None:
        self.sizes += np.bincount(labels % len(self.sizes), minlength=len(self.sizes))

    def add_values(self, values: Numbers) -> None:
        """`values` are in the original units, with NaN in the gaps."""
        if self._training is None or not len(self._training.low) or not len(values):
            return
        low, high = self._training.low, self._training.high
        floor, ceiling = low - (high - low), high + (high - low)
        least, most = ends(values)
        self._n_checked += len(values)
        for j in np.flatnonzero((least < floor) | (most > ceiling)):
            far = values[(values[:, j] < floor[j]) | (values[:, j] > ceiling[j]), j]
            self._n_far[j] += len(far)
            self._examples[j] = np.quantile(far, 0.5, method="lower")

    @property
    def shares(self) -> Float64s:
        return self.sizes / max(self.sizes.sum(), 1)

    @property
    def training_shares(self) -> Float64s | None:
        if self._training is None:
            return None
        sizes = np.pad(self._training.sizes, (0, len(self.sizes) - len(self._training.sizes)))
        sizes[-1] += self._training.n_noise
        return sizes / sizes.sum()

    def far_columns(self) -> list[str]:
        """A sentence for each of the columns with the most values far outside."""
        if self._training is None:
            return []
        sentences, far = [], np.flatnonzero(self._n_far)
        for j in far[np.argsort(-self._n_far[far], kind="stable")][:MOST_NAMED]:
            figures = self._examples[j], self._training.low[j], self._training.high[j]
            example, low, high = numbers(figures)
            share = self._n_far[j] / self._n_checked
            sentences.append(
                f"{self._columns[j]} lies far outside the training data in {self._n_far[j]:,} of "
                f"{self._n_checked:,} rows: such as {example}, against {low} to {high}."
                + " Are its units the same?"
                * bool(share >= LEAST_SHIFT)
            )
        if len(far) > MOST_NAMED:
            sentences[-1] += f" So do values of {len(far) - MOST_NAMED:,} more of the columns."
        return sentences

    def shifted_shares(self) -> list[str]:
        """A sentence for each of the clusters whose shares moved most, and beyond chance."""
        if self._training is None or (old := self.training_shares) is None or not self.sizes.any():
            return []
        new, n_new = self.shares, self.sizes.sum()
        n_old = self._training.sizes.sum() + self._training.n_noise
        error = 0.5 * np.sqrt(1 / n_new + 1 / n_old)  # the most that a share's can be
        shifts = abs(new - old)
        return [
            (f"Cluster {n} ({self.names[n]})" if n < self.n_clusters else "Noise")
            + f" holds {percent(new[n])} of these rows, against {percent(old[n])} in training."
            for n in np.argsort(-shifts, kind="stable")[:MOST_NAMED]
            if shifts[n] >= max(LEAST_SHIFT, LEAST_ERRORS * error)
        ]
