"""The input of a sweep, checked and on the back end once, with the scores that it allows."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuclust import metrics
from gpuclust.backends.base import Backend
from gpuclust.host.types import Floats, Indices, Labels, Numbers
from gpuclust.metrics.dispersion import scatter
from gpuclust.neighbors.distances import parse_metric
from gpuclust.neighbors.precomputed import check_distances, looks_like_distances
from gpuclust.neighbors.search import nearest_neighbors
from gpuclust.rows.inputs import check_scale, prepare
from gpuclust.rows.memory import ArrayRows
from gpuclust.selection import gap
from gpuclust.selection.trials import Trial


@dataclass(frozen=True)
class Dataset:
    backend: Backend
    values: Numbers  #: features or distances on the back end, or affinities as they were given
    metric: str | None  #: None for affinities
    p: float | None

    @property
    def has_features(self) -> bool:
        return self.metric not in (None, "precomputed")

    @property
    def is_unit(self) -> bool:
        return self.has_features and parse_metric(str(self.metric), self.p).unit

    @functools.cached_property
    def rows(self) -> ArrayRows:
        metric = parse_metric(str(self.metric), self.p)
        return ArrayRows(self.backend, *prepare(self.backend, self.values, metric))

    def sample(self, count: int, rng: np.random.Generator) -> tuple["Dataset", Indices | slice]:
        """Return `count` rows, and where they lie."""
        if count >= self.values.shape[0]:
            return self, slice(None)
        places = np.sort(rng.choice(len(self.values), count, replace=False))
        return self.subset(places), self.backend.to_device(places)

    def subset(self, places: Indices) -> "Dataset":
        at = self.backend.to_device(places)
        return replace(self, values=self.values[at if self.has_features else (at[:, None], at)])

    def nearest_among(self, places: Indices) -> Labels:
        """Return, for each row, the position in `places` of the nearest of those rows."""
        queries = (
            self.values if self.has_features else self.values[:, self.backend.to_device(places)]
        )
        options: dict[str, Any] = {"metric": self.metric, "p": self.p, "device": self.backend.name}
        return nearest_neighbors(self.subset(places).values, 1, queries, **options)[1][:, 0]

    def inertia(self, trial: Trial, k: int) -> dict[str, float]:
        if "inertia" in trial.scores:
            return {"inertia": trial.scores["inertia"]}
        if not self.has_features:
            return {}
        return {"inertia": float(scatter(self.rows, trial.labels, k, self.is_unit).inertia)}

    def silhouette(self, labels: Labels) -> dict[str, float]:
        if self.metric is None:
            return {}
        if not 1 < len(self.backend.xp.unique(labels)) < len(labels):
            return {"silhouette": math.nan}
        options: dict[str, Any] = {"metric": self.metric, "p": self.p, "device": self.backend.name}
        return {"silhouette": metrics.silhouette_score(self.values, labels, **options)}

    def coordinates(self) -> Floats:
        """Return the rows on the host, or for a distance matrix, coordinates that imitate it."""
        if self.has_features:
            return self.backend.to_host(self.backend.read(self.rows.points))
        return gap.embed(self.backend.to_host(self.values))


def open_dataset(
    backend: Backend, X: Numbers, metric: str | None, p: float | None, is_affinity: bool
) -> Dataset:
    """Every row is checked, so that bad input is refused whichever rows a sample takes."""
    if is_affinity:
        return Dataset(backend, X, None, None)
    dataset = Dataset(backend, backend.to_device(X), metric or "euclidean", p)
    if not dataset.has_features:
        check_distances(backend, dataset.values)
    elif metric is None and looks_like_distances(backend, dataset.values):
        raise ValueError(
            "X is square and symmetric with a zero diagonal, like a distance matrix; pass "
            "metric='precomputed', or metric='euclidean' if its rows are features"
        )
    else:
        check_scale(dataset.rows.magnitudes)
    return dataset
