"""The default fit finds the good optimum."""

import csv

import numpy as np
import pytest

from gpuclust import KMeans
from gpuclust.backends.records import Metric, Points
from gpuclust.kmeans.sample import draw_sample
from gpuclust.kmeans.search import Exchanges
from gpuclust.kmeans.seeding import Sample
from gpuclust.rows.memory import ArrayRows
from tests.data import assert_same_partition, blobs


def test_default_fits_are_near_the_best_known_inertia(data_folder):
    excess = []
    with (data_folder / "suite" / "reference.csv").open() as table:
        for entry in csv.DictReader(table):
            X = np.loadtxt(data_folder / "suite" / entry["battery"] / f"{entry['dataset']}.data.gz")
            fits = (KMeans(int(entry["k"]), random_state=seed).fit(X) for seed in range(5))
            excess += [fit.inertia_ / float(entry["inertia_best"]) - 1 for fit in fits]
    assert np.mean(np.array(excess) > 0.01) <= 0.03


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n", [3000, 60_000])
def test_every_one_of_many_blobs_gets_a_centre(n, seed):
    X, y = blobs(n, 8, 60, seed, spread=0.5)
    assert_same_partition(KMeans(60, random_state=seed).fit_predict(X), y)


@pytest.mark.parametrize("n", [200_000, pytest.param(5_000_000, marks=pytest.mark.large)])
@pytest.mark.parametrize("seed", range(3))
def test_twenty_far_rows_get_their_own_centre(n, seed):
    X, y = blobs(n, 4, 9, seed, spread=0.3, dtype=np.float32)
    far = np.random.default_rng(seed).choice(n, 20, replace=False)
    X[far], y[far] = X[far] / 10 + 300, 9
    assert_same_partition(KMeans(10, random_state=seed).fit_predict(X), y)


def test_the_sample_estimates_the_inertia_of_any_centres(cpu):
    rng = np.random.default_rng(0)
    X, weights = rng.standard_t(3, (100_000, 3)), rng.exponential(size=100_000)
    sample = draw_sample(ArrayRows(cpu, Points.of(X), weights=weights), 5, rng)
    assert len(sample.points.data) < 10_000

    def cost(rows, w):
        return cpu.distances(Points.of(rows), Points.of(X[:5]), Metric()).min(axis=1) @ w

    assert cost(sample.points.data, sample.weights) == pytest.approx(cost(X, weights), rel=0.05)


@pytest.mark.parametrize("far_weight", [0, 1e-14])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_weightless_rows_attract_no_centre(far_weight, init):
    X, y = blobs(60, 2, 3, spread=0.1)
    X[y == 2] += 900
    model = KMeans(2, init=init, random_state=0).fit(
        X, sample_weight=np.where(y == 2, far_weight, 1)
    )
    assert np.abs(model.cluster_centers_).max() < 11


def test_more_restarts_are_never_worse():
    X = blobs(1000, 2, 30, spread=0.5)[0]
    costs = [
        KMeans(30, init="random", n_init=n, random_state=0).fit(X).inertia_ for n in (1, 3, 12)
    ]
    assert costs[0] >= costs[1] >= costs[2] < costs[0]


def test_an_outlier_does_not_end_the_iterations_early():
    X = np.vstack([np.random.default_rng(0).random((50_000, 2)), [[1e9, 0]]])
    model = KMeans(9, random_state=0).fit(X)
    converged = KMeans(9, init=model.cluster_centers_, tol=0).fit(X)
    assert model.inertia_ < 1.001 * converged.inertia_


@pytest.mark.parametrize("seed", range(6))
def test_merged_groups_are_split_when_noise_outweighs_their_gaps(seed):
    X, y = blobs(4000, 128, 30, seed, spread=6, dtype=np.float32)
    assert_same_partition(KMeans(30, random_state=seed).fit_predict(X), y)


@pytest.mark.parametrize("seed", range(8))
def test_groups_with_fewer_rows_than_features_are_split(seed):
    rng, y = np.random.default_rng(seed), np.arange(300) % 6
    X = rng.standard_normal((6, 1000))[y] / 2 + rng.standard_normal((300, 1000))
    assert_same_partition(KMeans(6, random_state=seed).fit_predict(X), y)


def test_the_search_ends_at_once_where_no_centre_can_be_spared(cpu):
    X, y = blobs(600, 8, 6, spread=0.1)
    means = np.stack([X[y == label].mean(axis=0) for label in range(6)])
    exchanges = Exchanges(Sample(cpu, Points.of(X), np.ones(600)), means, np.random.default_rng(0))
    assert exchanges.single() is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weight", [1e-30, 1e30])
def test_the_scale_of_the_weights_does_not_matter(weight):
    X, y = blobs(300, 2, 3, spread=0.1)
    model = KMeans(3, random_state=0).fit(X, sample_weight=np.full(300, weight))
    assert_same_partition(model.labels_, y)
    assert model.inertia_ / weight == pytest.approx(KMeans(3).fit(X).inertia_)


def test_far_rows_stay_in_the_sample_when_the_rough_solution_finds_them(cpu):
    X = np.random.default_rng(1).standard_normal((500_000, 2))
    first_of_pilot = int(np.random.default_rng(0).random() * len(X))
    X[first_of_pilot : first_of_pilot + 3] += 1000
    sample = draw_sample(ArrayRows(cpu, Points.of(X)), 4, np.random.default_rng(0))
    assert sample.weights[sample.points.data[:, 0] > 500].tolist() == [1, 1, 1]


@pytest.mark.parametrize("seed", range(2))
def test_every_one_of_hundreds_of_blobs_gets_a_centre(seed):
    X, y = blobs(6000, 8, 400, seed, spread=0.5)
    assert_same_partition(KMeans(400, random_state=seed).fit_predict(X), y)
