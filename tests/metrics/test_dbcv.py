"""DBCV against its definition on whole tables."""

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons

from gpuclust.metrics import dbcv_score


def plain_dbcv(X, labels, metric):
    table, cores, inner, within = cdist(X, X, metric), np.zeros(len(X)), {}, {}
    for label in set(labels) - {-1}:
        rows = np.flatnonzero(labels == label)
        own = table[np.ix_(rows, rows)] + np.diag(np.full(len(rows), np.inf))
        mine = ((own ** -X.shape[1]).sum(axis=1) / (len(rows) - 1)) ** (-1 / X.shape[1])
        reach = np.maximum(own, np.maximum(mine, mine[:, None]))
        # Among equal edges, the one to the denser row comes first.
        order = np.lexsort((np.minimum(mine, mine[:, None]).ravel(), reach.ravel()))
        ranks = np.argsort(order).reshape(reach.shape) + 1
        first, second = minimum_spanning_tree(np.triu(ranks, 1)).nonzero()
        is_inner = np.bincount(np.r_[first, second]) > 1
        within[label] = reach[first, second][is_inner[first] & is_inner[second]].max()
        cores[rows], inner[label] = mine, rows[is_inner]
    reach, total = np.maximum(table, np.maximum(cores, cores[:, None])), 0
    for label, rows in inner.items():
        apart = min(reach[np.ix_(rows, inner[other])].min() for other in inner if other != label)
        total += (labels == label).sum() * (apart - within[label]) / max(apart, within[label])
    return total / len(X)


@pytest.mark.parametrize(("d", "metric"), [(2, "euclidean"), (5, "cityblock")])
def test_it_is_the_defining_score_in_any_order_of_rows(backend, d, metric):
    X, labels = make_blobs(250, d, cluster_std=1.5, random_state=0)
    labels[::9] = -1
    score = dbcv_score(X, labels, metric=metric, device=backend.name)
    assert score == pytest.approx(plain_dbcv(X, labels, metric), rel=1e-6)
    assert score == dbcv_score(X[::-1], labels[::-1], metric=metric, device="cpu")


def test_it_prefers_the_moons_to_a_straight_cut():
    X, labels = make_moons(400, noise=0.05, random_state=0)
    assert dbcv_score(X, labels) > 0.4 > 0 > dbcv_score(X, X[:, 0] > 0.5)


def test_equal_rows_single_rows_and_many_features():
    assert dbcv_score([[0], [0], [0], [5], [5], [9]], [0, 0, 0, 1, 1, 2]) == 5 / 6
    X, labels = make_blobs(60, 2000, random_state=0)
    assert dbcv_score(X * 1e-30, labels) == pytest.approx(dbcv_score(X, labels))
    with pytest.raises(ValueError, match="needs 2 clusters"):
        dbcv_score(X, np.minimum(labels - 1, 0))
