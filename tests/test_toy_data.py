"""What each method is known to find, and to miss, on the textbook's toy sets."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

import gpuclust
from tests.data import assert_same_partition

N_ROWS, N_NEIGHBORS = 1000, 10
LINKAGES = ("ward", "average", "complete", "single")


def neighbours(X):
    return gpuclust.kneighbors_graph(X, N_NEIGHBORS)


def agglomerative(linkage, connectivity=None):
    return lambda k, seed: gpuclust.AgglomerativeClustering(
        k, linkage=linkage, connectivity=connectivity
    )


def seeded(name, **parameters):
    return lambda k, seed: getattr(gpuclust, name)(k, random_state=seed, **parameters)


METHODS = {
    "k-means": seeded("KMeans"),
    "mini-batch": seeded("MiniBatchKMeans"),
    "bisecting": seeded("BisectingKMeans"),
    "fuzzy": seeded("FuzzyCMeans"),
    "mixture": seeded("GaussianMixture"),
    "spectral": seeded("SpectralClustering", affinity="nearest_neighbors", n_neighbors=N_NEIGHBORS),
    "spectral rbf": seeded("SpectralClustering"),
    "divisive": lambda k, seed: gpuclust.DivisiveClustering(k),
    **{linkage: agglomerative(linkage) for linkage in LINKAGES},
    **{f"connected {linkage}": agglomerative(linkage, neighbours) for linkage in LINKAGES},
}
SHAPES = {
    "moons": lambda seed: make_moons(N_ROWS, noise=0.04, random_state=seed),
    "circles": lambda seed: make_circles(N_ROWS, noise=0.04, factor=0.5, random_state=seed),
}
SEEDS = range(5)


def fit(method, X, k, seed):
    return METHODS[method](k, seed).fit_predict(X)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_four_blobs(method):
    corners = [(-5, -5), (-5, 5), (5, -5), (5, 5)]
    # By its definition, DIANA's first splinter takes the nearest rows of wider blobs with it.
    deviation = 0.25 if method == "divisive" else 0.5
    for seed in SEEDS:
        X, blobs = make_blobs(N_ROWS, centers=corners, cluster_std=deviation, random_state=seed)
        assert_same_partition(fit(method, X, 4, seed), blobs)


def test_k_means_and_spectral_cut_a_square_more_evenly_than_linkage():
    def unevenness(method):
        squares = {seed: np.random.default_rng(seed).random((N_ROWS, 2)) for seed in range(9)}
        return np.median([np.bincount(fit(method, X, 4, s)).std() for s, X in squares.items()])

    even, uneven = map(unevenness, ["k-means", "spectral"]), map(unevenness, ["ward", "average"])
    assert max(even) < min(uneven)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("method", ["spectral", "connected average", "single"])
def test_methods_that_follow_neighbours_find_curved_shapes(method, shape):
    for seed in SEEDS:
        X, curves = SHAPES[shape](seed)
        assert_same_partition(fit(method, X, 2, seed), curves)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("method", ["k-means", "ward", "mixture"])
def test_methods_that_seek_compact_groups_cut_through_them(method, shape):
    for seed in SEEDS:
        X, curves = SHAPES[shape](seed)
        assert adjusted_rand_score(curves, fit(method, X, 2, seed)) < 0.8
