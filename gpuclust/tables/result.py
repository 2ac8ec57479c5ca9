"""What `cluster` returns. Figures that describe the clusters are computed on first use."""

import functools
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

import gpuclust
from gpuclust.host.atomic import replacing
from gpuclust.methods import METHODS
from gpuclust.tables.features import blocks
from gpuclust.tables.fit_options import FitOptions, Fitted
from gpuclust.tables.labelled import Labelled, Roster, labelled
from gpuclust.tables.model import TableModel, centre_distances, centres_of, members_of
from gpuclust.tables.plan import Preparation
from gpuclust.tables.table import id_names
from gpuclust.tables.write import format_of, write_frame

#: A silhouette is quadratic. This many distance terms take a few hundredths of a second.
SILHOUETTE_TERMS = 4e8
#: A pair costs about as much as this many features, for its square root and its sum.
PAIR_TERMS = 8
SILHOUETTE_LEAST_ROWS = 1000
#: A cluster's mean sets it apart when it lies this many standard deviations from the overall mean.
TRAIT_DEVIATIONS = 0.5
#: A spread below this share of the mean is the rounding error of a constant column's sum.
ROUNDING = 1e-12


class Silhouette(NamedTuple):
    score: float
    values: np.ndarray  #: one for each of `rows`
    rows: np.ndarray  #: positions in `Clustering.labels`, ascending
    sampled: bool  #: whether `rows` is a sample, scored on its own


class Trait(NamedTuple):
    """A column in which a cluster differs from the table as a whole, in its original units."""

    column: str
    mean: float
    overall: float
    deviations: float  #: (mean - overall) / the column's standard deviation


@dataclass(eq=False, repr=False)
class Clustering:
    """The clusters of a table. Per-row fields cover the rows that were clustered, in order.

    Clusters are numbered from 0 by falling size. `estimator` keeps its own numbering: its label
    ``j`` is cluster ``numbering[j]``.
    """

    labels: np.ndarray
    features: np.ndarray  #: what the estimator saw; a distance matrix if `metric` is precomputed
    values: pd.DataFrame  #: the features in their original units; no columns if precomputed
    ids: pd.DataFrame  #: the id columns, or a column of row numbers
    estimator: Any
    numbering: np.ndarray
    method: str = "kmeans"
    metric: str = "euclidean"
    scale: str = "none"
    notes: list[str] = field(default_factory=list)  #: what was done to the data, as sentences
    source: str = "table"
    seconds: float = 0.0  #: of the fit
    confidence: np.ndarray | None = None  #: the membership of each row in its own cluster
    sweep: Any = None  #: what `choose_k` returned, if it chose the number of clusters
    p: float | None = None  #: of the Minkowski metric
    preparation: Preparation | None = None
    roster: Roster | None = None
    with_distance: bool = False  #: whether `table` has that column
    streamed_sizes: np.ndarray | None = None  #: of all rows, where the rest describes a sample

    @classmethod
    def of(cls, fitted: Fitted, method: FitOptions, plan: Preparation, **fields: Any) -> Self:
        """The other `fields` differ between a table and streamed files."""
        fields |= {"estimator": fitted.estimator, "seconds": fitted.seconds, "sweep": fitted.sweep}
        fields |= {"method": method.name, "metric": method.distance, "p": method.p}
        result = cls(preparation=plan, scale=plan.scale, **fields)
        if method.method.is_soft:
            result.confidence = result.model.assign(result.features, method.device)[1]
        if not isinstance(method.k, str | None) and (count := result.n_clusters) < method.k:
            result.notes.append(f"Found only {count:,} of the {method.k:,} clusters asked for.")
        return result

    def __repr__(self) -> str:
        return f"<Clustering of {len(self.labels):,} rows by {self.method}: {self.sizes.tolist()}>"

    @property
    def n_clusters(self) -> int:
        return len(self.sizes)

    @property
    def device(self) -> str:
        return str(getattr(self.estimator, "device_", "cpu"))

    @property
    def inertia(self) -> float | None:
        return getattr(self.estimator, "inertia_", None)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels)

    @property
    def full_sizes(self) -> np.ndarray:
        """`sizes`, with the streamed rows that are not in the sample."""
        return self.sizes if self.streamed_sizes is None else self.streamed_sizes

    def names(self, rows: Any = slice(None)) -> list[str]:
        """The ids of some rows as text, one string each."""
        return id_names(self.ids.iloc[rows])

    def members(self, cluster: int) -> list[str]:
        return self.names(self.labels == cluster)

    @property
    def table(self) -> pd.DataFrame:
        """What ``--out`` writes, on the index of the input. Dropped rows have no cluster."""
        return self.labelled.table

    @functools.cached_property
    def labelled(self) -> Labelled:
        extras = {} if self.confidence is None else {"confidence": self.confidence}
        if self.with_distance:
            extras["distance"] = self.distances
        roster = self.roster or Roster(self.ids, np.ones(len(self.labels), bool))
        return labelled(roster, self.labels, extras, self.notes)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Save `table` as CSV, xlsx or Parquet, by the ending of `path`."""
        form = format_of(Path(path))
        with replacing(path) as stream:
            write_frame(self.table, self.labelled.untyped, stream, form)

    @functools.cached_property
    def model(self) -> TableModel:
        """What labels new rows, and what `gpuclust.save` takes."""
        assert self.preparation is not None
        model = TableModel(
            self.preparation, self.estimator, self.numbering, self.method, self.metric, self.p
        )
        model.centres = self.centres
        if METHODS[self.method].by_nearest_row:
            model.training_labels = self.labels
            model.training_rows = None if self.metric == "precomputed" else self.features
        return model

    @functools.cached_property
    def profiles(self) -> pd.DataFrame:
        """Each cluster's mean of each column of `values`."""
        means = self._means(self.values.to_numpy())
        return pd.DataFrame(means, columns=self.values.columns).rename_axis("cluster")

    def _means(self, matrix: np.ndarray) -> np.ndarray:
        sums = np.zeros((self.n_clusters, matrix.shape[1]))
        for rows, block in blocks(matrix, len(sums)):
            labels, n_rows = self.labels[rows], len(block)
            members = np.ones(n_rows), labels, np.arange(n_rows + 1, dtype=labels.dtype)
            sums += sparse.csc_array(members, (len(sums), n_rows)) @ block
        return sums / self.sizes[:, None]

    @functools.cached_property
    def overall(self) -> pd.DataFrame:
        """The rows ``mean`` and ``std`` of `values`."""
        matrix = self.values.to_numpy()
        mean, squares = self.sizes @ self.profiles.to_numpy() / len(matrix), 0.0
        for _, block in blocks(matrix):
            block = block - mean
            squares += np.einsum("ij,ij->j", block, block)
        spread = np.sqrt(squares / len(matrix))
        figures = np.array([mean, np.where(spread > ROUNDING * abs(mean), spread, 0)])
        return pd.DataFrame(figures, ["mean", "std"], self.values.columns)

    def traits(self, cluster: int, most: int = 3) -> list[Trait]:
        """What sets a cluster apart, strongest first."""
        means, (overall, spread) = self.profiles.to_numpy()[cluster], self.overall.to_numpy()
        deviations = (means - overall) / np.where(spread > 0, spread, np.inf)
        return [
            Trait(self.values.columns[j], float(means[j]), float(overall[j]), float(deviations[j]))
            for j in np.argsort(-abs(deviations), kind="stable")[:most]
            if abs(deviations[j]) >= TRAIT_DEVIATIONS
        ]

    @functools.cached_property
    def centres(self) -> np.ndarray | None:
        """Centres among `features`: the estimator's, or else the means. None if precomputed."""
        if self.metric == "precomputed":
            return None
        own = centres_of(self.estimator)
        return self._means(self.features) if own is None else own[np.argsort(self.numbering)]

    @functools.cached_property
    def distances(self) -> np.ndarray:
        """Each row's distance to its centre under `metric`; to its medoid if precomputed."""
        if self.centres is not None:
            return centre_distances(self.features, self.labels, self.centres, self.metric, self.p)
        distances = np.empty(len(self.labels))
        for members in members_of(self.labels):
            among = self.features[np.ix_(members, members)]
            distances[members] = among[among.sum(axis=1).argmin()]
        return distances

    @functools.cached_property
    def silhouette(self) -> Silhouette | None:
        """Exact on a small table, of a seeded sample on a large one; None where undefined."""
        n_rows, precomputed = len(self.labels), self.metric == "precomputed"
        terms = PAIR_TERMS + (0 if precomputed else self.features.shape[1])
        most = max(SILHOUETTE_LEAST_ROWS, 100 * int(math.sqrt(SILHOUETTE_TERMS / terms) / 100))
        rows = np.arange(min(n_rows, most))
        if n_rows > most:
            rows = np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))
        labels = self.labels[rows]
        if not 1 < len(np.unique(labels)) < len(rows):
            return None
        X = self.features[np.ix_(rows, rows) if precomputed else rows]
        values = gpuclust.metrics.silhouette_samples(X, labels, metric=self.metric, p=self.p)
        # A row that is the only one sampled of its cluster has no score, and must not count as 0.
        known = (np.bincount(labels)[labels] > 1) | (self.full_sizes[labels] == 1)
        rows, values = rows[known], values[known]
        sampled = bool(len(rows) < self.full_sizes.sum())
        return Silhouette(math.fsum(values) / len(rows), values, rows, sampled)

    def silhouette_of(self, cluster: int) -> float | None:
        if self.silhouette is None:
            return None
        own = self.silhouette.values[self.labels[self.silhouette.rows] == cluster]
        return float(own.mean()) if len(own) else None
