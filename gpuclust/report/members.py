"""The rows that stand for each cluster: the typical ones, and those on its border."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuclust import GaussianMixture
from gpuclust.host.types import Floats, Indices, Numbers
from gpuclust.methods import METHODS
from gpuclust.neighbors.distances import pairwise_distances
from gpuclust.plot.groups import Groups
from gpuclust.tables.result import Clustering
from gpuclust.tables.separation import row_terms

MOST_EXAMPLES = 5
#: Borderline rows are sought among as many as take this many distance terms, or table cells.
SEARCH_TERMS, SEARCH_CELLS = 2e9, 2e7
#: No row is borderline that is twice as far from the next cluster as from its own, or this sure.
FIRM_SHARE, FIRM_CONFIDENCE = 0.5, 0.9


class Examples(NamedTuple):
    """Positions among the clustered rows, the most telling first."""

    typical: Indices
    borderline: Indices
    rivals: Indices  #: for each borderline row, the cluster that it nearly joined


class Doubt(NamedTuple):
    """How firmly some rows belong to their clusters."""

    rows: Indices
    firmness: Floats
    firm: float  #: from here on a row is beyond doubt
    rule: str  #: in words, to follow "Those on the border"


def doubt(result: Clustering) -> Doubt | None:
    """By the measure that suits the method. None where there is no other cluster to join."""
    if result.n_clusters <= 1:
        return None
    if result.confidence is not None:
        rows = np.arange(len(result.labels))
        return Doubt(rows, result.confidence, FIRM_CONFIDENCE, "have the lowest confidence")
    if METHODS[result.method].by_centres:
        return _by_centres(result)
    if (silhouette := result.silhouette) is None:
        return None
    return Doubt(silhouette.rows, silhouette.values, FIRM_SHARE, "have the lowest silhouettes")


def examples(result: Clustering, found: Doubt | None, cluster: int) -> Examples:
    """Typical and borderline rows. A row that would be both is borderline."""
    members = np.flatnonzero(result.labels == cluster)
    count = min(MOST_EXAMPLES, max(len(members) // 3, 1))
    borderline = members[:0]
    if found is not None and len(members) > 1:
        own = np.flatnonzero((result.labels[found.rows] == cluster) & (found.firmness < found.firm))
        borderline = found.rows[own[_lowest(found.firmness[own], count)]]
    nearest = members[_lowest(result.distances[members], 2 * count)]
    typical = nearest[~np.isin(nearest, borderline)][:count]
    if not len(borderline):
        return Examples(typical, borderline, borderline)
    remoteness = _remoteness(result, borderline)
    remoteness[:, cluster] = np.inf
    return Examples(typical, borderline, remoteness.argmin(axis=1))


def _lowest(values: Floats, count: int) -> np.ndarray:
    """The positions of the lowest values, ascending; a tie goes to the earlier one."""
    return pd.Series(values).nsmallest(count).index.to_numpy()


def _to_centres(result: Clustering, rows: Indices) -> np.ndarray:
    """Leaves out the centres without rows, which come last."""
    assert result.centres is not None
    return _table(result, rows, result.centres[: result.n_clusters])


def _table(result: Clustering, rows: Indices, others: Numbers) -> np.ndarray:
    return pairwise_distances(
        result.features[rows], others, result.metric, p=result.p, device="cpu"
    )


def _by_centres(result: Clustering) -> Doubt:
    """Firmness is the share by which a row's own centre is nearer than the next."""
    n_rows, n_clusters = len(result.labels), result.n_clusters
    n_features = row_terms(result.features, result.metric)
    most = int(min(SEARCH_TERMS / n_features, SEARCH_CELLS) / n_clusters) + 1
    rows = Groups.of(result.labels, n_rows).sample(most)
    table, cells = _to_centres(result, rows), (np.arange(len(rows)), result.labels[rows])
    own = table[cells]
    table[cells] = np.inf
    other = table.min(axis=1)
    firmness = 1 - np.divide(own, other, out=np.ones_like(own), where=other > 0)
    return Doubt(rows, firmness, FIRM_SHARE, "lie nearest to midway between two centres")


def _remoteness(result: Clustering, rows: Indices) -> np.ndarray:
    """How far each of a few rows is from each cluster, by the measure of `doubt`."""
    if isinstance(result.estimator, GaussianMixture):
        shares = result.estimator.predict_proba(result.features[rows])
        shares = shares[:, np.argsort(result.numbering)[: result.n_clusters]]
        # Where the other shares underflow to zero, the nearest mean decides.
        return np.lexsort((_to_centres(result, rows), -shares)).argsort(axis=1).astype(float)
    if METHODS[result.method].by_centres or result.silhouette is None:
        return _to_centres(result, rows)
    scored = result.silhouette.rows
    if result.metric == "precomputed":
        table = result.features[np.ix_(rows, scored)]
    else:
        table = _table(result, rows, result.features[scored])
    labels = result.labels[scored]
    counts = np.bincount(labels, minlength=result.n_clusters)
    sums = np.array([np.bincount(labels, line, result.n_clusters) for line in table])
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.inf)
