"""The host runs ahead of the card, seldom waits for it, and still gets the CPU's result."""

import numpy as np
import pytest

from gpuclust import KMeans
from gpuclust.backends.records import Points
from gpuclust.kmeans.seeding import Sample, greedy_seeds
from tests.data import assert_same_bits, hard
from tests.emulator.arrays import traffic
from tests.rows.support import assert_same_fit

# With fewer features, listing the neighbours of a thousand centres takes the emulator minutes.
X = np.random.default_rng(0).random((1200, 5), np.float32)


def waits_of_fit(data, **options):
    """Also checks the result against the CPU's."""
    traffic.clear()
    fitted = KMeans(**options, random_state=0, device="cuda").fit(data)
    waits = traffic["waits"]
    assert_same_fit(fitted, KMeans(**options, random_state=0, device="cpu").fit(data))
    return waits, fitted.n_iter_


@pytest.mark.large
def test_a_default_fit_of_a_thousand_clusters_waits_at_most_150_times(emulated):
    assert waits_of_fit(X, n_clusters=1000)[0] <= 150


def test_drawing_the_sample_waits_no_more_for_more_rows(emulated):
    rows = np.random.default_rng(0).random((140_000, 1), np.float32)
    counts = [waits_of_fit(rows[:n], n_clusters=2, n_init=1, max_iter=1)[0] for n in (13_000, None)]
    assert counts[1] <= counts[0]


@pytest.mark.parametrize("tol", [0, 1e-5])
def test_lloyd_waits_at_most_once_in_eight_iterations(emulated, tol):
    line = np.linspace(0, 1, 400)[:, None]  # centres spread out from one end of it only slowly
    counts = [
        waits_of_fit(line, n_clusters=8, init=line[:8], tol=tol, max_iter=n) for n in (1, 300)
    ]
    (fixed, _), (waits, n_iter) = counts
    assert 40 < n_iter < 300
    assert waits - fixed <= n_iter // 8


SEEDED = {
    "no batch is cut short": X[:200],
    "candidates go stale": np.geomspace(1, 1e12, 200)[:, None],
    "the distinct rows run out": X[np.arange(200) % 30],
}


@pytest.mark.parametrize("name", SEEDED)
def test_seeds_and_later_draws_are_the_cpus(gpu, cpu, name):
    found = []
    for backend in gpu, cpu:
        with backend.active():
            rng, data = np.random.default_rng(1), backend.to_device(SEEDED[name])
            seeds = greedy_seeds(Sample(backend, Points.of(data), np.arange(1.0, 201)), 50, rng, 3)
            found.append(np.append(backend.to_host(seeds), rng.integers(2**60)))
    assert_same_bits(*found)
    distinct = [
        len(np.unique(rows, axis=0)) for rows in (SEEDED[name], SEEDED[name][found[0][:-1]])
    ]
    assert distinct[1] == min(distinct[0], 50)


@pytest.mark.filterwarnings("ignore:.*fewer distinct rows")
@pytest.mark.parametrize(("kind", "metric"), [("ties", "euclidean"), ("outliers", "cosine")])
def test_many_exchanges_at_once_give_the_cpus_result(gpu, kind, metric):
    rows, weights = hard(kind, 400, 5, "f4") + np.float32(0.5), np.arange(400) % 7
    options = {"n_clusters": 256, "metric": metric, "max_iter": 2, "random_state": 0}
    fits = (
        KMeans(**options, device=name).fit(rows, sample_weight=weights)
        for name in (gpu.name, "cpu")
    )
    assert_same_fit(*fits)
