"""The input of a sweep, checked and on the back end once, with the scores that it allows."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from gpuclust import metrics
from gpuclust.backends.base import Backend
from gpuclust.backends.records import Points
from gpuclust.host.types import Floats, Indices, Labels
from gpuclust.metrics.dispersion import scatter, scored_rows
from gpuclust.neighbors.distances import parse_metric
from gpuclust.neighbors.precomputed import check_distances, looks_like_distances
from gpuclust.neighbors.search import nearest_neighbors
from gpuclust.rows.features import Features, host_csr, prepare_features
from gpuclust.rows.inputs import is_sparse
from gpuclust.rows.memory import ArrayRows
from gpuclust.selection import gap
from gpuclust.selection.trials import Trial


@dataclass(frozen=True)
class Dataset:
    backend: Backend
    #: On the back end if dense; sparse rows as CSR on the host; affinities as given.
    values: Features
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
        """The features, checked."""
        metric = parse_metric(str(self.metric), self.p)
        points, magnitudes = prepare_features(self.backend, self.values, metric)
        return scored_rows(self.backend, points, metric, magnitudes)

    def sample(self, count: int, rng: np.random.Generator) -> tuple["Dataset", Indices | slice]:
        """Return `count` rows, and where they lie."""
        if count >= self.values.shape[0]:
            return self, slice(None)
        places = np.sort(rng.choice(self.values.shape[0], count, replace=False))
        return self.subset(places), self.backend.to_device(places)

    def subset(self, places: Indices) -> "Dataset":
        at = places if is_sparse(self.values) else self.backend.to_device(places)
        return replace(self, values=self.values[at if self.has_features else (at[:, None], at)])

    def nearest_among(self, places: Indices) -> Labels:
        """Return, for each row, the position in `places` of the nearest of those rows."""
        queries = (
            self.values if self.has_features else self.values[:, self.backend.to_device(places)]
        )
        options: dict[str, Any] = {"metric": self.metric, "p": self.p, "device": self.backend.name}
        found = nearest_neighbors(self.subset(places).values, 1, queries, **options)
        return self.backend.to_device(found.indices[:, 0])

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
        """Return the rows on the host, or else coordinates that imitate their distances."""
        if not self.has_features:
            return gap.embed(self.backend.to_host(self.values))
        backend, points = self.backend, self.rows.points
        if isinstance(points, Points):
            return backend.to_host(backend.read(points))
        entries = map(backend.to_host, (points.values, points.indices, points.indptr))
        return gap.sparse_components(sparse.csr_array(tuple(entries), self.values.shape))


def open_dataset(
    backend: Backend, X: Features, metric: str | None, p: float | None, is_affinity: bool
) -> Dataset:
    """Every row is checked, so that bad input is refused whichever rows a sample takes."""
    if is_affinity:
        return Dataset(backend, X, None, None)
    dataset = Dataset(
        backend, host_csr(X) if is_sparse(X) else backend.to_device(X), metric or "euclidean", p
    )
    if not dataset.has_features:
        check_distances(backend, dataset.values)
    elif metric is None and not is_sparse(X) and looks_like_distances(backend, dataset.values):
        raise ValueError(
            "X is square and symmetric with a zero diagonal, like a distance matrix; pass "
            "metric='precomputed', or metric='euclidean' if its rows are features"
        )
    else:
        _ = dataset.rows
    return dataset
