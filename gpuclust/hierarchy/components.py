"""Joining the components of a connectivity graph, by the same linkage without the graph."""

from typing import cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.linkage import Link
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.graphs.merges import Merges, clamp, joined, renamed
from gpuclust.hierarchy.features import link_for, reducible_merges, single_merges
from gpuclust.hierarchy.matrix import matrix_merges
from gpuclust.hierarchy.pairs import Pairs, pairs_of
from gpuclust.hierarchy.table_chain import table_chain_merges
from gpuclust.host.progress import steps
from gpuclust.host.types import Float64s, Indices, Labels, Numbers
from gpuclust.neighbors.distances import EUCLIDEAN
from gpuclust.neighbors.duplicates import first_equal_rows

MOST_TERMS = 4e11  #: between the members of different components: about 20 s of one core
PAIR_TERMS = 8  # what a pair costs beyond its features
LEAST_SAMPLE = 64  #: a component is never represented by fewer of its rows than this
TABLE_SIZE = 2**22  # entries of a matrix that are read at once


def ward_joins(backend: Backend, means: Float64s, sizes: Indices) -> Merges:
    """Return the merges of components, which are named by their places in `means`."""
    points, labels = Points.of(backend.to_device(means)), np.arange(len(means), dtype=np.int32)
    return _reducible_joins(backend, points, sizes.astype(float), labels, Link.WARD, EUCLIDEAN)


def member_joins(
    backend: Backend, data: Points | Numbers, labels: Labels, link: Link, metric: Metric | None
) -> Merges:
    """Return the merges of components under another linkage. They are named by their labels."""
    if not isinstance(data, Points) or metric is None:
        if link == Link.SINGLE:
            return renamed(
                matrix_merges(backend.to_host(cast(Numbers, data)), link, labels), labels
            )
        return _matrix_joins(pairs_of(backend, data, None), labels, link)
    if link == Link.SINGLE:
        return renamed(single_merges(backend, data, metric, labels), labels)
    rows, weights = np.arange(len(labels)), np.ones(len(labels))
    if link_for(link, metric) != Link.MEAN_SQUARE:
        rows, weights = _sample(labels, data.n_features)
    points = Points(data.data, FLOAT64, data.norms)[backend.to_device(rows)]
    return _reducible_joins(backend, points, weights, labels[rows], link, metric)


def _reducible_joins(
    backend: Backend, points: Points, weights: Float64s, labels: Labels, link: Link, metric: Metric
) -> Merges:
    """Components that hold only copies of one row merge first, since no bound tells them apart."""
    originals = backend.to_host(first_equal_rows(backend, points))
    keys = originals[np.unique(labels, return_index=True)[1]]
    varied = labels[originals != keys[labels]]
    keys[varied] = -1 - varied
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    leaders = firsts[inverse].astype(np.int32)
    copies = np.flatnonzero(leaders != np.arange(len(keys))).astype(np.int32)
    groups = leaders[labels]
    rest = reducible_merges(backend, points, backend.to_device(weights), link, metric, groups)
    return joined([Merges(leaders[copies], copies, np.zeros(len(copies))), renamed(rest, groups)])


def _sample(labels: Labels, n_features: int) -> tuple[Indices, Float64s]:
    """Return the rows to compare, and their weights: all, or past `MOST_TERMS` spaced ones."""
    counts = sizes = np.bincount(labels)
    while counts.max() > LEAST_SAMPLE:
        n_pairs = int(counts @ (counts.sum() - counts)) // 2
        if n_pairs * (n_features + PAIR_TERMS) <= MOST_TERMS:
            break
        counts = np.minimum(counts, max(counts.max() * 3 // 4, LEAST_SAMPLE))
    owners = np.repeat(np.arange(len(sizes)), counts)
    ranks = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    places = (np.cumsum(sizes) - sizes)[owners] + ranks * sizes[owners] // counts[owners]
    return np.argsort(labels, kind="stable")[places], (sizes / counts)[owners]


def _matrix_joins(pairs: Pairs, labels: Labels, link: Link) -> Merges:
    """Fold the matrix into the condensed table of the components, and merge that."""
    pairs, sizes = pairs.among(np.argsort(labels, kind="stable")), np.bincount(labels)
    m, stops, step = len(sizes), np.cumsum(sizes), TABLE_SIZE // len(labels) + 1
    fold: np.ufunc = np.add if link == Link.AVERAGE else np.maximum
    table, filled = np.empty(m * (m - 1) // 2), 0
    for i in steps(range(m - 1), "comparing"):
        totals = np.zeros(len(labels) - stops[i])
        for first in range(stops[i] - sizes[i], stops[i], step):
            block = pairs.table(slice(first, min(first + step, stops[i])), slice(stops[i], None))
            fold(totals, fold.reduce(pairs.backend.to_host(block), dtype=np.float64), out=totals)
        row = fold.reduceat(totals, stops[i:-1] - stops[i])
        row /= sizes[i] * sizes[i + 1 :] if link == Link.AVERAGE else 1
        table[filled : filled + len(row)], filled = row, filled + len(row)
    merges = table_chain_merges(table, sizes.astype(float), link)
    clamp(merges, m)
    return merges
