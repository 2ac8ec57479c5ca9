"""`k_means` and `kmeans_plusplus`."""

import inspect

import numpy as np
import pytest
from sklearn import cluster

import gpuclust
from gpuclust import KMeans, k_means, kmeans_plusplus
from tests.data import assert_same_bits, blobs

X, GROUPS = blobs(300, 3, 6, spread=0.1, dtype=np.float32)


@pytest.mark.parametrize("name", ["k_means", "kmeans_plusplus"])
def test_parameters_and_defaults_are_scikit_learns(name):
    ours, theirs = (
        {key: p.default for key, p in inspect.signature(getattr(home, name)).parameters.items()}
        for home in (gpuclust, cluster)
    )
    assert ours == theirs | {"device": "auto"}


def test_k_means_returns_what_the_estimator_finds():
    options, weights = {"n_init": 2, "init": "random", "random_state": 3}, np.arange(300) % 4
    model = KMeans(5, **options).fit(X, sample_weight=weights)
    found = k_means(X, 5, sample_weight=weights, return_n_iter=True, **options)
    for got, name in zip(
        found, ["cluster_centers_", "labels_", "inertia_", "n_iter_"], strict=True
    ):
        assert_same_bits(got, getattr(model, name))
    assert len(k_means(X, 5)) == 3


def test_seeds_are_rows_of_every_group_that_has_weight(backend):
    options = {"sample_weight": GROUPS != 2, "random_state": 0}
    centres, rows = kmeans_plusplus(X, 5, device=backend.name, **options)
    assert_same_bits(centres, X[rows])
    assert sorted(GROUPS[rows]) == [0, 1, 3, 4, 5]
    assert_same_bits(rows, kmeans_plusplus(X, 5, device="cpu", **options)[1])


def test_one_trial_draws_by_squared_distance():
    line, weights = [[0.0], [1], [3]], [1e12, 1, 1]
    options = {"sample_weight": weights, "n_local_trials": 1}
    second = [kmeans_plusplus(line, 2, random_state=seed, **options)[1][1] for seed in range(600)]
    assert np.mean(np.equal(second, 2)) == pytest.approx(9 / 10, abs=0.04)


@pytest.mark.parametrize(
    "bad", [{"n_clusters": 301}, {"n_local_trials": 0}, {"x_squared_norms": [1]}]
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        kmeans_plusplus(X, **{"n_clusters": 2} | bad)
