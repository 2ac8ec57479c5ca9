"""The input of a sweep, checked and on the back end once, with the scores that it allows."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuclust import metrics
from gpuclust.backends.base import Backend
from gpuclust.backends.records import Array
from gpuclust.metrics.dispersion import scatter
from gpuclust.neighbors.distances import parse_metric
from gpuclust.neighbors.precomputed import check_distances, looks_like_distances
from gpuclust.rows.inputs import check_scale, prepare
from gpuclust.rows.memory import ArrayRows
from gpuclust.selection import gap
from gpuclust.selection.trials import Trial


@dataclass(frozen=True)
class Subject:
    backend: Backend
    data: Any  #: features or distances on the back end, or affinities as they were given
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
        return ArrayRows(self.backend, *prepare(self.backend, self.data, metric))

    def sample(self, count: int, rng: np.random.Generator) -> tuple["Subject", Array | slice]:
        """`count` rows, and where they lie."""
        if count >= self.data.shape[0]:
            return self, slice(None)
        places = self.backend.to_device(np.sort(rng.choice(len(self.data), count, replace=False)))
        data = self.data[places] if self.has_features else self.data[places[:, None], places]
        return replace(self, data=data), places

    def inertia(self, trial: Trial, k: int) -> dict[str, float]:
        if "inertia" in trial.scores:
            return {"inertia": trial.scores["inertia"]}
        if not self.has_features:
            return {}
        return {"inertia": float(scatter(self.rows, trial.labels, k, self.is_unit).inertia)}

    def silhouette(self, labels: Array) -> dict[str, float]:
        if self.metric is None:
            return {}
        if not 1 < len(self.backend.xp.unique(labels)) < len(labels):
            return {"silhouette": math.nan}
        options: dict[str, Any] = {"metric": self.metric, "p": self.p, "device": self.backend.name}
        return {"silhouette": metrics.silhouette_score(self.data, labels, **options)}

    def with_features(self) -> "Subject":
        """Itself, or for a distance matrix, Euclidean coordinates that imitate it."""
        if self.has_features:
            return self
        coordinates = gap.embed(self.backend.to_host(self.data))
        return Subject(self.backend, self.backend.to_device(coordinates), "euclidean", None)


def open_subject(
    backend: Backend, X: Any, metric: str | None, p: float | None, is_affinity: bool
) -> Subject:
    """Every row is checked, so that bad input is refused whichever rows a sample takes."""
    if is_affinity:
        return Subject(backend, X, None, None)
    subject = Subject(backend, backend.to_device(X), metric or "euclidean", p)
    if not subject.has_features:
        check_distances(backend, subject.data)
    elif metric is None and looks_like_distances(backend, subject.data):
        raise ValueError(
            "X is square and symmetric with a zero diagonal, like a distance matrix; pass "
            "metric='precomputed', or metric='euclidean' if its rows are features"
        )
    else:
        check_scale(subject.rows.magnitudes)
    return subject
