"""The silhouette of a table's clusters, within a budget. Noise takes no part in it."""

import math
from typing import NamedTuple

import numpy as np

import gpuclust
from gpuclust.host.types import NOISE, Floats, Indices, Integers, Labels
from gpuclust.tables.sparse_columns import Matrix

#: A silhouette is quadratic. This many distance terms take a few hundredths of a second.
SILHOUETTE_TERMS = 4e8
#: A pair costs about as much as this many features, for its square root and its sum.
PAIR_TERMS = 8
SILHOUETTE_LEAST_ROWS = 1000


class Silhouette(NamedTuple):
    score: float
    values: Floats  #: one for each of `rows`
    rows: Indices  #: positions in `Clustering.labels`, ascending
    sampled: bool  #: whether `rows` is a sample, scored on its own


def row_terms(X: Matrix, metric: str) -> int:
    """Return how many values of a row a distance reads: of a sparse row, those that it stores."""
    return 0 if metric == "precomputed" else math.ceil(X.size / X.shape[0])


def budgeted_silhouette(
    X: Matrix, labels: Labels, full_sizes: Integers, metric: str, p: float | None
) -> Silhouette | None:
    """Return it exactly for a small table, and for a seeded sample of a large one."""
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
