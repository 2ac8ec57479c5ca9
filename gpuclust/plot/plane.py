"""The flat view of rows that have any number of features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd, svd_flip

from gpuclust.host.places import coordinates
from gpuclust.host.text import wrap
from gpuclust.host.types import Floats, Numbers
from gpuclust.plot.groups import sample_rows

#: The principal components of a sample with this many values are close enough for a picture.
SAMPLE_VALUES = 2**21
#: Rows are centred in float64 this many values at a time.
BLOCK_VALUES = 2**17
#: The bulk of the rows lies between this quantile and its mirror image.
BULK_QUANTILE = 0.005
#: A row this many widths of the bulk away from it would squash the rest, and is left out of view.
FENCE = 4


class Plane(NamedTuple):
    origin: Floats
    directions: Floats  #: two rows, each of unit length or zero
    titles: tuple[str, str]
    is_geographic: bool = False  #: it shows longitude across and latitude up, in degrees
    share: float = 1.0  #: of the variance

    @classmethod
    def of(cls, X: Numbers, feature_names: Sequence[str]) -> "Plane":
        """The features themselves if there are two at most, or else two principal components."""
        n_rows, n_features = X.shape
        if n_features == 2 and (pair := coordinates(pd.DataFrame(X, columns=feature_names))):
            order = [feature_names.index(name) for name in pair]
            return cls(np.zeros(2), np.eye(2)[order], (pair[0], pair[1]), is_geographic=True)
        if n_features <= 2:
            first, second = (wrap(name, 56) for name in [*feature_names, ""][:2])
            return cls(np.zeros(n_features), np.eye(2, n_features), (first, second))
        sample = X[sample_rows(n_rows, max(SAMPLE_VALUES // n_features, 500))].astype(np.float64)
        radii = np.abs(sample - np.median(sample[:1000], axis=0)).max(axis=1)
        if (bulk := np.quantile(radii, 1 - BULK_QUANTILE, method="higher")) == 0:
            bulk = radii.max()
        sample = sample[radii <= 2 * FENCE * bulk]
        origin, directions, shares = sample.mean(axis=0), np.eye(2, n_features), np.zeros(2)
        if np.ptp(sample, axis=0).any():
            centred = (sample - origin) / bulk
            left, lengths, directions = randomized_svd(centred, 2, random_state=0)
            directions = svd_flip(left, directions, u_based_decision=False)[1]
            shares = lengths**2 / np.vdot(centred, centred)
        first, second = (
            f"principal component {j + 1} ({share:.0%} of variance)"
            for j, share in enumerate(shares)
        )
        return cls(origin, directions, (first, second), share=shares.sum() or 1.0)

    @property
    def n_features(self) -> int:
        return len(self.origin)

    def project(self, X: Numbers) -> np.ndarray:
        points = np.empty((len(X), 2))
        step = max(BLOCK_VALUES // self.n_features, 1)
        for start in range(0, len(X), step):
            points[start : start + step] = (
                X[start : start + step] - self.origin
            ) @ self.directions.T
        return points

    def lift(self, points: Floats) -> np.ndarray:
        """The rows that lie in the plane at `points`."""
        return self.origin + points @ self.directions


def limits(values: Floats, margin: float = 0.05) -> tuple[float, float]:
    """The range in which to show `values`: all but far outliers, and a margin."""
    sample = values[sample_rows(len(values), 20_000)]
    low = np.quantile(sample, BULK_QUANTILE, method="lower")
    high = np.quantile(sample, 1 - BULK_QUANTILE, method="higher")
    if high > low:
        reach = FENCE * (high - low)
        values = values[(values >= low - reach) & (values <= high + reach)]
    low, high = float(values.min()), float(values.max())
    pad = max(margin * (high - low), 1e-11 * abs(high)) if high > low else abs(high) / 2 or 1
    return low - pad, high + pad
