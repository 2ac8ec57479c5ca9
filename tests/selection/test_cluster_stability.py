import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster as peers

import gpuclust
from gpuclust import cluster_stability
from gpuclust.methods import METHODS

RNG = np.random.default_rng(0)
#: Two tight groups, and far from them a round cloud, which can be halved in any direction.
GROUPS = np.vstack([RNG.normal(centre, 0.1, (60, 6)) for centre in (30, -30)])
X = np.vstack([GROUPS, RNG.normal(size=(180, 6))])


@pytest.mark.parametrize("kind", [gpuclust.KMeans, peers.KMeans])
def test_real_groups_are_stable_and_the_halves_of_a_cloud_are_not(kind):
    model = kind(4, n_init=3, random_state=0).fit(X)
    stability = cluster_stability(model, X)
    assert_array_equal(stability[model.labels_[[0, 60]]], 1)
    assert stability[np.unique(model.labels_[120:])].max() < 0.75


def test_refits_stop_once_every_cluster_is_clearly_unreliable(monkeypatch):
    noise, fit = np.random.default_rng(0).normal(size=(90, 60)), gpuclust.KMeans.fit
    result, fits = gpuclust.tables.cluster(noise, 3), []
    oracle = cluster_stability(result.estimator, noise, result.labels)
    monkeypatch.setattr(gpuclust.KMeans, "fit", lambda *a, **k: fits.append(0) or fit(*a, **k))
    assert abs(result.stability - oracle).max() < 0.15
    assert 0 < len(fits) <= 8


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_every_method_finds_three_clear_groups_stable(method):
    model = method.build(3, {"random_state": 0, "gamma": 0.01, "eps": 8, "resolution": 0.1})
    assert_array_equal(cluster_stability(model, X, n_resamples=2), [1, 1, 1])


def test_the_figure_is_the_jaccard_overlap():
    labels = np.repeat([0, 1, 2, 2], [60, 60, 90, 90])
    labels[:30] = 1  # the refits find 30 of 60 rows for cluster 0, and 60 of 90 for cluster 1
    stability = cluster_stability(gpuclust.KMeans(3), X, labels)
    assert stability == pytest.approx([1 / 2, 2 / 3, 1], abs=0.03)


def test_given_centres_do_not_steer_the_refits():
    model = gpuclust.KMeans(4, init=X[[0, 60, 120, 121]]).fit(X)
    assert cluster_stability(model, X)[2:].max() < 0.75


def test_distances_graphs_and_thresholds_are_resampled_with_the_rows():
    by_height = gpuclust.AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=20
    )
    linked = gpuclust.AgglomerativeClustering(3, connectivity=gpuclust.kneighbors_graph(X, 20))
    assert_array_equal(cluster_stability(by_height, cdist(X, X), n_resamples=2), [1, 1, 1])
    assert_array_equal(cluster_stability(linked, X, n_resamples=2, max_rows=5), [1, 1, 1])


def test_a_cluster_too_small_for_the_subsets_has_no_figure():
    rows = np.vstack([X, np.full((2, 6), 500)])
    model = gpuclust.KMeans(4, random_state=0).fit(rows)
    stability = cluster_stability(model, rows, max_rows=60)
    assert np.isnan(stability).tolist() == (np.arange(4) == model.labels_[-1]).tolist()


def test_a_gpu_gives_the_same_figures(gpu):
    figures = [
        cluster_stability(gpuclust.KMeans(4, n_init=1, device=name), X[::3], labels, n_resamples=2)
        for labels in [np.arange(100) // 25]
        for name in ("cpu", gpu.name)
    ]
    assert_array_equal(*figures)


@pytest.mark.parametrize(("labels", "message"), [([0, 1], "has shape"), (X[:, 0], "whole numbers")])
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        cluster_stability(gpuclust.KMeans(2), X, labels)
