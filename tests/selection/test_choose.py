import numpy as np
import pytest
import sklearn.metrics
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles

from gpuclust import GaussianMixture, KMeans, choose_k, kneighbors_graph
from gpuclust.methods import METHODS
from gpuclust.selection import choose
from tests.data import assert_same_bits

KS = range(1, 6)


def separated(n=240, seed=0):
    """Four groups, two of which are much nearer to each other than to the rest."""
    centres = np.array([[0, 0], [6, 0], [20, 3], [4, 25]])
    return centres[np.arange(n) % 4] + np.random.default_rng(seed).normal(0, 0.5, (n, 2))


def unclustered(kind, n=240, d=2, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((n, d)) if kind == "uniform" else rng.standard_normal((n, d))


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_the_groups_and_none_in_noise(method):
    assert choose_k(separated(), KS, method=method).best_k == 4
    for kind in "uniform", "gaussian":
        sweep = choose_k(unclustered(kind), KS, method=method)
        assert sweep.best_k == 1
        assert f"best k above 1 is {sweep.best_k_above_one}" in str(sweep)


@pytest.mark.parametrize(("n", "d"), [(25, 2), (150, 1), (100, 30)])
def test_small_or_stretched_noise_has_no_clusters(n, d):
    for kind in "uniform", "gaussian":
        X = unclustered(kind, n, d) * np.geomspace(1, 20, d) + 1e6
        assert choose_k(X, range(1, 5)).best_k == 1


def test_a_mixture_with_too_few_rows_for_its_covariances_goes_by_the_gap():
    wide = unclustered("gaussian", 90, 30) + 20 * np.eye(30)[np.arange(90) % 3]
    assert choose_k(wide, range(1, 5), method="gmm").best_k == 3
    assert choose_k(separated(20), method="gmm").best_k == 4


def test_the_table_holds_the_scores_of_plain_fits():
    X = separated()
    sweep = choose_k(X, [5, 2, 3, 4], criterion="silhouette", random_state=7)
    assert sweep.table.index.tolist() == [2, 3, 4, 5]
    for k, row in sweep.table.iterrows():
        model = KMeans(k, random_state=7).fit(X)
        assert row["inertia"] == model.inertia_
        assert row["silhouette"] == pytest.approx(
            sklearn.metrics.silhouette_score(X, model.labels_)
        )
    assert (sweep.best_k, sweep.elbow) == (sweep.table["silhouette"].idxmax(), 4)
    bic = choose_k(X, [3], method="gmm", covariance_type="diag")["bic"]
    assert bic == GaussianMixture(3, covariance_type="diag", random_state=0).fit(X).bic(X)


def test_the_pick_is_one_of_ks_and_its_limits_are_noted():
    noise = choose_k(unclustered("uniform"), [2, 3, 4], method="ward")
    assert noise.best_k > 1
    assert "No clusters" in noise.notes[0]
    assert "largest k tried" in choose_k(separated(), [1, 2, 3], method="ward").notes[0]
    assert choose_k(separated(), [1]).best_k_above_one is None


def test_rings_are_clusters_to_the_spectral_method():
    X = make_circles(600, noise=0.03, factor=0.5, random_state=0)[0]
    assert choose_k(X, KS, method="spectral", affinity="nearest_neighbors").best_k == 2
    graph = kneighbors_graph(X, 10)
    assert choose_k(graph + graph.T, KS, method="spectral", affinity="precomputed").best_k == 2


def test_chance_spacings_on_a_line_are_no_clusters():
    assert choose_k(unclustered("uniform", 400, 1), KS, method="spectral").best_k == 1


def test_distances_other_metrics_and_graphs_are_taken():
    for X, want in (separated(), 4), (unclustered("uniform"), 1):
        assert choose_k(cdist(X, X), KS, method="average", metric="precomputed").best_k == want
        assert choose_k(X, KS, method="divisive", metric="minkowski", p=3).best_k == want
        graph = kneighbors_graph(X, 8)
        assert (choose_k(X, KS, method="ward", connectivity=graph).best_k > 1) == (want > 1)
    lengths = np.random.default_rng(0).uniform(1, 50, (240, 1))
    rays = (np.eye(3)[np.arange(240) % 3] + 0.05 * unclustered("gaussian", d=3)) * lengths
    assert choose_k(rays, KS, method="bisecting", metric="cosine").best_k == 3


@pytest.mark.parametrize("method", ["kmeans", "ward", "bisecting"])
def test_copies_of_a_few_rows_are_that_many_clusters(method):
    X = np.repeat([[0.1, 0], [3, 1], [1, 7]], 20, axis=0)
    assert choose_k(X, KS, method=method).best_k == 3
    assert choose_k(X[:20], KS, method=method).best_k == 1
    assert choose_k(X[:2], method=method).best_k == 1


def test_past_the_budget_a_seeded_sample_is_scored_and_named(monkeypatch):
    monkeypatch.setattr(choose, "LEAST_ROWS", 100)
    X = separated(3000)
    sweep, again = (choose_k(X, KS, method="bisecting", budget=2e6) for _ in range(2))
    assert sweep.n_scored < sweep.n_fitted < sweep.n_samples == 3000
    assert f"sample of {sweep.n_scored} of the 3,000 rows" in str(sweep)
    assert sweep.best_k == 4
    assert str(sweep) == str(again)
    X[-1, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2999"):
        choose_k(X, KS, budget=0)


def test_the_gpu_gives_the_same_bits(gpu, monkeypatch):
    monkeypatch.setattr("gpuclust.selection.gap.reference_count", lambda n_rows: 2)
    X, options = separated(60).astype(np.float32), {"method": "divisive"}
    got, want = choose_k(gpu.to_device(X), KS, **options), choose_k(X, KS, **options)
    assert_same_bits(got.table.to_numpy(), want.table.to_numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ks": []}, "must list"),
        ({"ks": 5}, "must list"),
        ({"ks": [0, 1]}, "at least 1"),
        ({"ks": [241]}, "too few rows"),
        ({"method": "dbscan"}, "method must be"),
        ({"criterion": "bic"}, "does not apply"),
        ({"method": "gmm", "metric": "cosine"}, "metric cosine goes with method"),
        ({"budget": -1}, "budget"),
        ({"X": 1 - np.eye(4)}, "precomputed"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        choose_k(**{"X": separated(), **options})
