"""What `cluster` returns. Figures that describe the clusters are computed on first use."""

import functools
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

import gpuclust
from gpuclust.estimator import Estimator
from gpuclust.host.atomic import replacing
from gpuclust.host.text import shorten
from gpuclust.host.types import Float64s, Floats, Indices, Integers, Labels, Numbers
from gpuclust.methods import METHODS
from gpuclust.selection.cluster_stability import budgeted_stability
from gpuclust.selection.result import Sweep
from gpuclust.tables.drift import TrainingSummary
from gpuclust.tables.extremes import extreme_clusters
from gpuclust.tables.fit_options import FitOptions, Fitted
from gpuclust.tables.labelled import AllRows, Labelled, labelled
from gpuclust.tables.model import NAME_COLUMN, TableModel, centre_distances, centres_of, members_of
from gpuclust.tables.naming import name_clusters
from gpuclust.tables.plan import Preparation
from gpuclust.tables.profiles import Profiles, Trait, column_figures
from gpuclust.tables.table import id_names
from gpuclust.tables.write import format_of, write_frame

#: A silhouette is quadratic. This many distance terms take a few hundredths of a second.
SILHOUETTE_TERMS = 4e8
#: A pair costs about as much as this many features, for its square root and its sum.
PAIR_TERMS = 8
SILHOUETTE_LEAST_ROWS = 1000
#: With fewer rows to a cluster than this, groups cannot be told from a cloud.
ROWS_PER_CLUSTER = 10


class Silhouette(NamedTuple):
    score: float
    values: Floats  #: one for each of `rows`
    rows: Indices  #: positions in `Clustering.labels`, ascending
    sampled: bool  #: whether `rows` is a sample, scored on its own


class Added(NamedTuple):
    """Which optional columns the labelled table has."""

    distance: bool = False
    names: bool = False


@dataclass(eq=False, repr=False)
class Clustering:
    """The clusters of a table. Per-row fields cover the rows that were clustered, in order.

    Clusters are numbered from 0 by falling size. `estimator` keeps its own numbering: its label
    ``j`` is cluster ``numbering[j]``.
    """

    labels: Labels
    features: Numbers  #: what the estimator saw; a distance matrix if `metric` is precomputed
    values: pd.DataFrame  #: the features in their original units; no columns if precomputed
    ids: pd.DataFrame  #: the id columns, or a column of row numbers
    estimator: Estimator
    numbering: Labels
    options: FitOptions
    preparation: Preparation
    observed_values: pd.DataFrame  #: `values`, with NaN where a gap was filled
    others: pd.DataFrame | None = None  #: amounts and categories that were not clustered
    weights: Float64s | None = None
    notes: list[str] = field(default_factory=list)  #: what was done to the data, as sentences
    cautions: list[str] = field(default_factory=list)  #: those of `notes` that doubt the result
    source: str = "table"
    seconds: float = 0.0  #: of the fit
    confidence: Floats | None = None  #: the membership of each row in its own cluster
    sweep: Sweep | None = None  #: what `choose_k` returned, if it chose the number of clusters
    all_rows: AllRows | None = None
    added: Added = field(default_factory=Added)  #: the optional columns of `table`
    streamed_sizes: Integers | None = None  #: of all rows, where the rest describes a sample

    @classmethod
    def of(cls, fitted: Fitted, options: FitOptions, plan: Preparation, **fields: Any) -> Self:
        """The other `fields` differ between a table and streamed files."""
        fields |= {"estimator": fitted.estimator, "seconds": fitted.seconds, "sweep": fitted.sweep}
        result = cls(
            options=options, preparation=plan, **{"observed_values": fields["values"]} | fields
        )
        if options.method.is_soft:
            result.confidence = result._bare_model().assign(result.features, options.device)[1]
        if not isinstance(options.k, str | None) and (count := result.n_clusters) < options.k:
            result.notes.append(f"Found only {count:,} of the {options.k:,} clusters asked for.")
        result.cautions = extreme_clusters(
            result.observed_values, result.labels, result.full_sizes, result.names
        )
        result.notes += result.cautions
        return result

    def __repr__(self) -> str:
        return f"<Clustering of {len(self.labels):,} rows by {self.method}: {self.sizes.tolist()}>"

    @property
    def method(self) -> str:
        return self.options.name

    @property
    def metric(self) -> str:
        return self.options.distance

    @property
    def p(self) -> float | None:
        return self.options.p

    @property
    def scale(self) -> str:
        return self.preparation.scale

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

    def names(self, rows: ArrayLike | slice = slice(None)) -> list[str]:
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
        if self.added.distance:
            extras["distance"] = self.distances
        if self.added.names:
            extras[NAME_COLUMN] = np.array(self.cluster_names, object)[self.labels]
        all_rows = self.all_rows or AllRows(self.ids, np.ones(len(self.labels), bool))
        return labelled(all_rows, self.labels, extras, self.notes)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Save `table` as CSV, xlsx or Parquet, by the ending of `path`."""
        form = format_of(Path(path))
        with replacing(path) as stream:
            write_frame(self.table, self.labelled.untyped, stream, form)

    @functools.cached_property
    def model(self) -> TableModel:
        """What labels new rows, and what `gpuclust.save` takes."""
        model = self._bare_model()
        model.names = self.cluster_names  # the same list, so that `rename` serves both
        model.training = TrainingSummary.of(self.observed_values.to_numpy(), self.full_sizes)
        return model

    def _bare_model(self) -> TableModel:
        model = TableModel(
            self.preparation, self.estimator, self.numbering, self.method, self.metric, self.p
        )
        model.centres = self.centres
        if METHODS[self.method].by_nearest_row:
            model.training_labels = self.labels
            model.training_rows = None if self.metric == "precomputed" else self.features
        return model

    @functools.cached_property
    def clustered(self) -> Profiles:
        """The figures of the features."""
        features = self.preparation.features
        levels = {name: f.column for f in features if f.categories for name in f.names}
        return Profiles(self.observed_values, self.labels, self.weights, levels)

    @functools.cached_property
    def unclustered(self) -> Profiles:
        """The figures of `others`."""
        others = pd.DataFrame(index=range(len(self.labels))) if self.others is None else self.others
        return Profiles(others, self.labels, self.weights)

    @functools.cached_property
    def profiles(self) -> pd.DataFrame:
        """Each cluster's mean of the observed values of each feature; NaN if it has none."""
        return self.clustered.frame(self.clustered.means)

    @property
    def observed(self) -> pd.DataFrame:
        """How many values lie behind each mean of `profiles`."""
        return self.clustered.frame(self.clustered.counts.astype(int))

    @property
    def overall(self) -> pd.DataFrame:
        """The rows ``mean`` and ``std`` of the observed values of all clusters."""
        figures = np.array([self.clustered.overall, self.clustered.spreads])
        return pd.DataFrame(figures, ["mean", "std"], self.values.columns)

    @property
    def other_profiles(self) -> pd.DataFrame:
        """`profiles` of the columns that were not clustered: means, and categories' shares."""
        return self.unclustered.frame(self.unclustered.means)

    @property
    def shares_of_total(self) -> pd.DataFrame:
        """Each cluster's share of the total of each amount that was not clustered."""
        return self.unclustered.shares_of_total

    def traits(self, cluster: int, most: int = 3) -> list[Trait]:
        """The features that set a cluster apart, strongest first."""
        return self.clustered.traits(cluster)[:most]

    def other_traits(self, cluster: int, most: int = 3) -> list[Trait]:
        """The columns that were not clustered in which it differs by more than chance."""
        return self.unclustered.leanings(cluster)[:most]

    @functools.cached_property
    def cluster_names(self) -> list[str]:
        """A short name for each cluster, from its traits."""
        if self.metric == "precomputed":
            medoids = [rows[self.distances[rows].argmin()] for rows in members_of(self.labels)]
            return [f"around {shorten(name)}" for name in self.names(medoids)]
        traits = [self.clustered.traits(cluster) for cluster in range(self.n_clusters)]
        return name_clusters(traits, self.sizes)

    def rename(self, names: Mapping[int, str]) -> Self:
        """Replace some clusters' names, here and in `model`: ``rename({0: "Regulars"})``."""
        self.model.rename(names)
        vars(self).pop("labelled", None)
        return self

    @functools.cached_property
    def stability(self) -> Float64s:
        """Each cluster's `gpuclust.cluster_stability`, within a budget of rows."""
        estimator = clone(self.estimator)
        if self.options.neighbors and hasattr(estimator, "connectivity"):
            estimator.set_params(connectivity=self.options.neighbor_graph)  # one for each resample
        seed, width = self.options.seed, 0 if self.metric == "precomputed" else self.values.shape[1]
        return budgeted_stability(estimator, self.features, self.labels, self.weights, width, seed)

    @property
    def follows_shapes(self) -> bool:
        """Whether the method links neighbours, so that its clusters need not be compact."""
        return self.options.neighbors is not None or METHODS[self.method].follows_shapes

    @functools.cached_property
    def has_natural_groups(self) -> bool | None:
        """False if the rows form one continuous cloud, by `choose_k`. None if that is unknown."""
        if self.sweep is not None:
            return self.sweep.best_k > 1
        if self.follows_shapes or not 1 < self.n_clusters <= len(self.labels) / ROWS_PER_CLUSTER:
            return None
        return self.options.finds_groups(self.features, self.n_clusters)

    def _repr_html_(self) -> str:
        return gpuclust.report.summary(self)

    @functools.cached_property
    def centres(self) -> np.ndarray | None:
        """Centres among `features`: the estimator's, or else the means. None if precomputed."""
        if self.metric == "precomputed":
            return None
        own = centres_of(self.estimator)
        if own is not None:
            return own[np.argsort(self.numbering)]
        return column_figures(self.features, self.labels).sums / self.sizes[:, None]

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
