"""What `cluster` returns. Figures that describe the clusters are computed on first use."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import clone

import gpuclust
from gpuclust.estimator import Estimator
from gpuclust.host.atomic import replacing
from gpuclust.host.text import percent
from gpuclust.host.types import NOISE, Float64s, Floats, Integers, Labels
from gpuclust.methods import METHODS
from gpuclust.selection.cluster_stability import budgeted_stability
from gpuclust.selection.result import Sweep
from gpuclust.tables.centres import centre_distances, cluster_means, medoid_distances
from gpuclust.tables.drift import TrainingSummary, ends
from gpuclust.tables.extremes import extreme_clusters
from gpuclust.tables.fit_options import FitOptions, Fitted
from gpuclust.tables.labelled import AllRows, Labelled, labelled
from gpuclust.tables.model import NAME_COLUMN, TableModel, centres_of
from gpuclust.tables.naming import cluster_names
from gpuclust.tables.plan import Preparation
from gpuclust.tables.profiles import Profiles, Trait, noise_last
from gpuclust.tables.separation import Silhouette, budgeted_silhouette, row_terms
from gpuclust.tables.sparse_columns import Matrix
from gpuclust.tables.table import id_names
from gpuclust.tables.topics import (
    MOST_WORDS,
    Excerpt,
    Word,
    distinctive_words,
    nearest_texts,
    words_of_texts,
)
from gpuclust.tables.wording import listed
from gpuclust.tables.words import Terms
from gpuclust.tables.write import format_of, write_frames

#: With fewer rows to a cluster than this, groups cannot be told from a cloud.
ROWS_PER_CLUSTER = 10
#: With more than this share of noise, the result says what to change.
MUCH_NOISE = 0.5


class Added(NamedTuple):
    """Which optional columns the labelled table has."""

    keep_columns: bool = False
    distance: bool = False
    names: bool = False


@dataclass(eq=False, repr=False)
class Clustering:
    """The clusters of a table. Per-row fields cover the rows that were clustered, in order.

    Clusters are numbered from 0 by falling size. `estimator` keeps its own numbering: its label
    ``j`` is cluster ``numbering[j]``. Noise has the label -1, and is no cluster.
    """

    labels: Labels
    features: Matrix  #: what the estimator saw; a distance matrix if `metric` is precomputed
    values: pd.DataFrame  #: the dense features in their original units; none if precomputed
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
    reducer: Estimator | None = None  #: what made `features` of the table's own
    categories: dict[str, pd.Categorical] | None = None  #: the features that have very many
    texts: pa.Array | None = None  #: each row's, if a column of them describes the clusters
    terms: Terms | None = None  #: the words that were clustered, or a sparse matrix's entries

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
            result.telling_values, result.labels, result.full_sizes, result.names
        )
        if (share := result.n_noise / len(result.labels)) > MUCH_NOISE:
            opening = f"{percent(share)} of the rows are noise. For fewer"
            opening = opening if result.n_clusters else "Every row is noise. To find clusters"
            result.cautions.insert(0, f"{opening}, {options.method.less_noise}.")
        result.notes += result.cautions
        return result

    def __repr__(self) -> str:
        sizes = f"[{listed(self.sizes, most=24)}]" + f" and {self.n_noise:,} of noise" * bool(
            self.n_noise
        )
        return f"<Clustering of {len(self.labels):,} rows by {self.method}: {sizes}>"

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
        inertia = getattr(self.estimator, "inertia_", None)
        return None if self.preparation.is_spherical else inertia

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels - NOISE)[1:]

    @functools.cached_property
    def n_noise(self) -> int:
        return len(self.labels) - int(self.sizes.sum())

    @property
    def n_rows(self) -> int:
        """How many were clustered: the noise, and streamed rows beyond the sample, too."""
        return int(self.full_sizes.sum()) + self.n_noise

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
            extras[NAME_COLUMN] = self.model.names_of(self.labels)
        all_rows = self.all_rows or AllRows(self.ids, np.ones(len(self.labels), bool))
        return labelled(all_rows, self.labels, extras, self.notes)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Save `table` as CSV, xlsx or Parquet, by the ending of `path`."""
        form = format_of(Path(path))
        with replacing(path) as stream:
            write_frames([self.table], self.labelled.untyped, stream, form)

    @functools.cached_property
    def model(self) -> TableModel:
        """What labels new rows, and what `gpuclust.save` takes."""
        model = self._bare_model()
        model.names = self.cluster_names  # the same list, so that `rename` serves both
        values = self.observed_values.to_numpy()
        model.training = TrainingSummary(*ends(values), self.full_sizes, self.n_noise)
        return model

    def _bare_model(self) -> TableModel:
        model = TableModel(
            self.preparation, self.estimator, self.numbering, self.method, self.metric, self.p
        )
        model.centres, model.reducer = self.centres, self.reducer
        if METHODS[self.method].by_nearest_row:
            model.training_labels = self.labels
            model.training_rows = None if self.metric == "precomputed" else self.features
        return model

    def _profiles_of(self, values: pd.DataFrame) -> Profiles:
        features = self.preparation.features
        levels = {name: f.column for f in features if f.categories for name in f.names}
        if self.categories:
            values = pd.concat([values, pd.DataFrame(self.categories)], axis=1)
        return Profiles(values, self.labels, self.weights, levels)

    @functools.cached_property
    def telling_values(self) -> pd.DataFrame:
        """`observed_values` without the places of an embedding, or a latitude and a longitude."""
        names, values = self.preparation.telling_names, self.observed_values
        return values if len(names) >= values.shape[1] else values[names]

    @functools.cached_property
    def clustered(self) -> Profiles:
        """The figures of the features that can describe a cluster."""
        return self._profiles_of(self.telling_values)

    @functools.cached_property
    def _figures(self) -> Profiles:
        is_whole = self.telling_values is self.observed_values
        return self.clustered if is_whole else self._profiles_of(self.observed_values)

    @functools.cached_property
    def unclustered(self) -> Profiles:
        """The figures of `others`."""
        others = pd.DataFrame(index=range(len(self.labels))) if self.others is None else self.others
        return Profiles(others, self.labels, self.weights)

    @functools.cached_property
    def profiles(self) -> pd.DataFrame:
        """Each cluster's mean of the observed values of each feature; NaN if it has none.

        Noise has a last row, -1. The mean of places is their centre on the sphere.
        """
        means = self._figures.means
        if self.preparation.is_spherical:
            means = np.degrees(cluster_means(self.features, noise_last(self.labels), self.metric))
        return self._figures.frame(means)

    @functools.cached_property
    def observed(self) -> pd.DataFrame:
        """How many values lie behind each mean of `profiles`."""
        return self._figures.frame(self._figures.counts.astype(int))

    @property
    def overall(self) -> pd.DataFrame:
        """The rows ``mean`` and ``std`` of the observed values of all rows."""
        figures = np.array([self._figures.overall, self._figures.spreads])
        return pd.DataFrame(figures, ["mean", "std"], self._figures.names)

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
    def _words(self) -> list[list[Word]]:
        groups = noise_last(self.labels)
        if self.terms is not None:
            return distinctive_words(self.terms, groups, np.bincount(groups))
        return [] if self.texts is None else words_of_texts(self.texts, groups)

    @property
    def has_words(self) -> bool:
        return self.terms is not None or self.texts is not None

    def words(self, cluster: int, most: int = MOST_WORDS) -> list[Word]:
        """The words that set a cluster's texts apart, most telling first; or a matrix's columns."""
        return self._words[cluster][:most] if self.has_words else []

    @property
    def terms_title(self) -> str:
        return "columns" if self.preparation.matrix_width else "words"

    def typical_texts(self, cluster: int, most: int = 3) -> list[Excerpt]:
        """The different texts that lie nearest to a cluster's centre, each with its row's id."""
        if self.texts is None:
            return []
        rows = np.flatnonzero(self.labels == cluster)
        texts = nearest_texts(self.texts, rows, self.distances[rows])[:most]
        return list(map(Excerpt, self.names(texts.index), texts))

    @functools.cached_property
    def cluster_names(self) -> list[str]:
        """A short name for each cluster: from its place, its words, its traits or its middle."""
        return cluster_names(self)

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
        seed, width = self.options.seed, row_terms(self.features, self.metric)
        return budgeted_stability(estimator, self.features, self.labels, self.weights, width, seed)

    @property
    def follows_shapes(self) -> bool:
        """Whether the method links neighbours, so that its clusters need not be compact."""
        options = self.options
        return options.neighbors is not None or options.method.follows_shapes or options.is_mapped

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
    def centres(self) -> Matrix | None:
        """Centres among `features`: the estimator's, or else the means. None if precomputed."""
        if self.metric == "precomputed":
            return None
        own = centres_of(self.estimator)
        if own is not None:
            return own[np.argsort(self.numbering)]
        return cluster_means(self.features, self.labels, self.metric)

    @functools.cached_property
    def distances(self) -> Float64s:
        """Each row's distance to its centre, or to its medoid if precomputed. NaN for noise."""
        if self.centres is None:
            return medoid_distances(self.features, self.labels)
        return centre_distances(self.features, self.labels, self.centres, self.metric, self.p)

    @functools.cached_property
    def silhouette(self) -> Silhouette | None:
        """Exact on a small table, of a seeded sample on a large one; None where undefined."""
        return budgeted_silhouette(self.features, self.labels, self.full_sizes, self.metric, self.p)

    def silhouette_of(self, cluster: int) -> float | None:
        if self.silhouette is None:
            return None
        own = self.silhouette.values[self.labels[self.silhouette.rows] == cluster]
        return float(own.mean()) if len(own) else None
