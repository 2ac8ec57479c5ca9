"""How many clusters? Those of the right k come out the same from either half of the rows."""

import functools
import math
from collections.abc import Callable

import numpy as np

from gpuclust import metrics
from gpuclust.backends import cpu_backend
from gpuclust.host.types import Indices, Labels
from gpuclust.selection.dataset import Dataset
from gpuclust.selection.gap import FEW
from gpuclust.selection.trials import Clusterer

#: A k whose mean falls this far below the best so far cannot be picked, and gets no more splits.
#: Above `FEW`, many clusters average out each other's luck, so a smaller shortfall settles it.
HOPELESS, HOPELESS_IF_MANY = 0.25, 0.05
#: Nor does a k whose halves hardly agree, where they have too many rows for that to be bad luck.
UNSTABLE, MANY_ROWS = 0.25, 2000


class Stability:
    """Fits two halves of the rows, labels all rows by each fit, and scores their agreement."""

    def __init__(
        self, clusterer: Clusterer, data: Dataset, ks: list[int], rng: np.random.Generator
    ) -> None:
        n_rows = data.values.shape[0]
        self._clusterer, self._data, self._best = clusterer, data, -1.0
        self._ks = [k for k in ks if 1 < k <= n_rows // 2]
        n_splits = 10 if n_rows < 200 else 4  # few rows make halves differ, and are cheap to fit
        orders = [rng.permutation(n_rows) for _ in range(n_splits * bool(self._ks))]
        self._halves = [np.sort(order[half::2]) for order in orders for half in (0, 1)]
        self._labeller = functools.cache(lambda number: self._open(self._halves[number]))

    def scores(self, k: int) -> dict[str, float]:
        """Return the mean adjusted Rand index over the splits, and its standard error."""
        if k not in self._ks:
            return {"stability": math.nan, "stability_error": math.nan}
        found: list[float] = []
        least = self._best - (HOPELESS if k <= FEW else HOPELESS_IF_MANY)
        for number in range(0, len(self._halves), 2):
            first, second = (self._labeller(number + half)(k) for half in (0, 1))
            found.append(metrics.adjusted_rand_score(first, second, device="cpu"))
            is_unstable = len(first) >= MANY_ROWS and np.mean(found) < UNSTABLE
            if is_unstable or (len(found) > 1 and np.mean(found) < least):
                break
        self._best = max(self._best, mean := float(np.mean(found)))
        error = float(np.std(found)) / math.sqrt(len(found) - 1 or math.nan)
        return {"stability": mean, "stability_error": error}

    def _open(self, half: Indices) -> Callable[[int], Labels]:
        """Return the function that labels all rows, on the host, by k clusters of `half`."""
        data = self._data
        trial_of = self._clusterer.open(data.subset(half).values, self._ks)
        nearest = functools.cache(lambda: data.nearest_among(half))

        def labels(k: int) -> Labels:
            trial = trial_of(k)
            found = trial.predict(data.values) if trial.predict else trial.labels[nearest()]
            return cpu_backend().to_device(found)

        return labels
