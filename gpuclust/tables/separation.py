"""How well a table's clusters stand apart, by their silhouette and by DBCV, within a budget."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

import gpuclust
from gpuclust.host.types import NOISE, Floats, Indices, Integers, Labels
from gpuclust.rows.features import PAIR_TERMS
from gpuclust.tables.fit_options import FitOptions
from gpuclust.tables.sparse_columns import Matrix

#: A silhouette is quadratic. This many distance terms take a few hundredths of a second.
SILHOUETTE_TERMS = 4e8
SILHOUETTE_LEAST_ROWS = 1000
#: DBCV takes a power of each distance within a cluster, which costs as much as this many features.
DBCV_PAIR_TERMS = 400


class Silhouette(NamedTuple):
    score: float
    values: Floats  #: one for each of `rows`
    rows: Indices  #: positions in `Clustering.labels`, ascending
    sampled: bool  #: whether `rows` is a sample, scored on its own


class Dbcv(NamedTuple):
    score: float
    n_sampled: int  #: 0 if every row was scored


def row_terms(X: Matrix, metric: str) -> int:
    """Return how many values of a row a distance reads: of a sparse row, those that it stores."""
    return 0 if metric == "precomputed" else math.ceil(X.size / X.shape[0])


def budgeted_silhouette(
    X: Matrix, labels: Labels, full_sizes: Integers, metric: str, p: float | None
) -> Silhouette | None:
    """Return it for the rows that are not noise, or for a seeded sample if they are many."""
    terms = PAIR_TERMS + row_terms(X, metric)
    most = max(SILHOUETTE_LEAST_ROWS, 100 * int(math.sqrt(SILHOUETTE_TERMS / terms) / 100))
    rows = np.flatnonzero(labels != NOISE)
    if len(rows) > most:
        rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]
    labels = labels[rows]
    if not 1 < len(np.unique(labels)) < len(rows):
        return None
    X = X[np.ix_(rows, rows) if metric == "precomputed" else rows]
    values = gpuclust.metrics.silhouette_samples(X, labels, metric=metric, p=p)
    # A row that is the only one sampled of its cluster has no score, and must not count as 0.
    known = (np.bincount(labels)[labels] > 1) | (full_sizes[labels] == 1)
    rows, values = rows[known], values[known]
    sampled = bool(len(rows) < full_sizes.sum())
    return Silhouette(math.fsum(values) / len(rows), values, rows, sampled)


def budgeted_dbcv(X: Matrix, labels: Integers, budget: float, options: FitOptions) -> Dbcv | None:
    """Return DBCV, in which noise scores 0. It needs dense features, and two clusters of two rows.

    Beyond `budget` distance terms it takes a seeded sample, but only labels with noise are worth
    that.
    """
    rows = np.flatnonzero(labels != NOISE)
    if options.metric == "precomputed" or sparse.issparse(X) or not len(rows):
        return None
    pairs = np.square(np.bincount(labels[rows]), dtype=float).sum()
    share = math.sqrt(budget / pairs / (X.shape[1] + DBCV_PAIR_TERMS))
    clustered = len(rows) / len(labels)
    rows = rows[np.random.default_rng(0).random(len(rows)) < share]
    if (share < 1 and clustered == 1) or (np.bincount(labels[rows]) > 1).sum() < 2:
        return None
    score = gpuclust.metrics.dbcv_score(X[rows], labels[rows], **options.measure)
    return Dbcv(score * clustered, len(rows) if share < 1 else 0)
