"""The default width, and rows that are only weakly linked to the rest."""

import math

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_sample_image, make_moons

from gpuclust import img_to_graph
from tests.data import assert_same_bits, assert_same_partition
from tests.spectral.test_estimator import default, given, groups, rbf

STRAYS = [[3, 2], [3, 2.02], [-2, -2], [0.5, 1.6]]


def moons_with(strays):
    X, truth = make_moons(200, noise=0.03, random_state=0)
    return np.vstack([X, strays]), truth


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_the_width_is_a_quartile_of_the_distinct_rows_neighbour_distances(unit):
    X, truth = groups([[0, 0], [10, 0], [0, 16]], [41] * 3, 1)
    reach = np.sort(cdist(X, X), axis=1)[:, math.ceil(math.log(len(X)))]
    model = default(3).fit(np.repeat(X, 2, axis=0) * unit)
    assert model.gamma_ == pytest.approx((np.quantile(reach, 0.75, method="lower") * unit) ** -2)
    assert model.affinity_floor_ == 0
    assert_same_partition(model.labels_[::2], truth)


@pytest.mark.parametrize("assign_labels", ["kmeans", "cluster_qr", "discretize"])
def test_stray_rows_take_no_cluster_and_join_their_nearest(assign_labels):
    X, truth = moons_with([*STRAYS, [40, 40]])
    model = default(2, assign_labels=assign_labels).fit(X)
    assert model.affinity_floor_ > 0
    assert_same_partition(model.labels_, truth[cdist(X, X[:200]).argmin(axis=1)])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_stray_rows_of_a_given_affinity_take_no_cluster(form):
    X, truth = groups([[0, 0], [4, 0]], [60, 60], 0.5)
    X = np.vstack([X, [[-6, 0], [-6, 0.1]]])
    labels = given(2).fit_predict(form(np.exp(-(cdist(X, X) ** 2))))
    assert_same_partition(labels, [*truth, 0, 0])


def test_stray_pairs_among_many_features_take_no_cluster():
    rng = np.random.default_rng(0)
    X, truth = groups(1.2 * rng.standard_normal((4, 30)), [60] * 4, 1)
    far = 5 * rng.standard_normal((3, 30))
    labels = default(4).fit_predict(np.vstack([X, far, far + 0.1]))
    assert_same_partition(labels[:240], truth)


def test_a_small_group_that_is_no_stray_keeps_its_cluster():
    X, truth = groups([[0, 0], [9, 0], [0, 12]], [200, 200, 10], 0.8)
    assert_same_partition(default(3).fit_predict(X), truth)


def test_the_gpu_lays_the_same_floor(gpu):
    X = np.vstack([groups([[0, 0], [5, 0]], [25, 25], 0.5)[0], [[-9, 0], [-9, 0.1]]])
    A = np.exp(-(cdist(X, X) ** 2))
    for model, matrix in (default(2), X), (given(2), A), (given(2), sparse.csr_array(A)):
        found = []
        for device in gpu.name, "cpu":
            model.set_params(device=device, n_init=1).fit(matrix)
            found.append(np.column_stack([model.embedding_, model.labels_]))
            assert model.affinity_floor_ > 0
        assert_same_bits(*found)


@pytest.mark.parametrize("seed", range(12))
def test_clusters_on_a_line_are_intervals(seed):
    x, k = np.sort(60 * np.random.default_rng(seed).random(12)), 3 + seed % 3
    labels = rbf(k, gamma=0.1).fit_predict(x[:, None])
    assert np.count_nonzero(np.diff(labels)) == k - 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_odd_pixels_take_no_segment_of_a_photograph(dtype):
    photo = (load_sample_image("china.jpg")[::8, ::8] / 255).astype(dtype)
    model = given(4).fit(img_to_graph(photo, gamma=1000.0))
    assert np.bincount(model.labels_).min() > 50
