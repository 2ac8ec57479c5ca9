import numpy as np
import pytest
import sklearn.metrics
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles

from gpuclust import GaussianMixture, KMeans, choose_k, kneighbors_graph
from gpuclust.methods import WITH_K
from tests.data import assert_same_bits

KS = range(1, 6)


def separated(n=240, seed=0):
    """Four groups, two of which are much nearer to each other than to the rest."""
    centres = np.array([[0, 0], [6, 0], [20, 3], [4, 25]])
    return centres[np.arange(n) % 4] + np.random.default_rng(seed).normal(0, 0.5, (n, 2))


def unclustered(kind, n=240, d=2, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((n, d)) if kind == "uniform" else rng.standard_normal((n, d))


@pytest.mark.parametrize("method", WITH_K)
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


CLOUDS = {
    "skewed": lambda rng: rng.lognormal(0, 1, (1000, 4)),
    "skewed and correlated": lambda rng: np.exp(
        rng.normal(rng.normal(size=(1000, 1)), 0.7, (1000, 3))
    ),
    "heavy tails": lambda rng: rng.standard_t(3, (1000, 3)),
    "a turned square": lambda rng: rng.random((1000, 2)) @ [[1, 1], [1, -1]],
    "rounded": lambda rng: np.round(rng.normal(size=(1000, 2))),
    "wide": lambda rng: rng.exponential(size=(300, 200)),
}


@pytest.mark.parametrize("method", ["kmeans", "gmm"])
@pytest.mark.parametrize("name", CLOUDS)
def test_one_cloud_of_any_shape_has_no_clusters(name, method):
    sweep = choose_k(CLOUDS[name](np.random.default_rng(0)), range(1, 5), method=method)
    assert (sweep.best_k, sweep.has_clusters) == (1, False)
    assert "one continuous cloud" in sweep.notes[0]


def test_the_upper_limit_moves_no_pick():
    cloud = np.random.default_rng(1).gamma(1, size=(400, 5))
    for X, tops in (cloud, (10, 13)), (separated(), (5, 11)):
        sweeps = [choose_k(X, range(1, top + 1), n_init=1) for top in tops]
        assert sweeps[0].best_k_above_one == sweeps[1].best_k_above_one


def test_groups_are_found_among_many_noisy_features():
    rng = np.random.default_rng(0)
    X = 0.5 * rng.standard_normal((4, 300))[np.arange(400) % 4] + rng.standard_normal((400, 300))
    assert choose_k(X, range(1, 7)).best_k == 4


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_groups_of_one_hot_rows_are_found_although_most_axes_are_noise(form):
    rng = np.random.default_rng(0)
    levels = rng.integers(30, size=(600, 8))
    for groups, expected in (np.arange(600)[:, None] % 3, 3), (0, 1):
        X = np.eye(90, dtype=np.float32)[levels + 30 * groups].reshape(600, -1)
        assert choose_k(form(X), (1, 3), criterion="gap").best_k == expected


def test_halves_of_many_rows_that_hardly_agree_are_not_split_again():
    sweep = choose_k(unclustered("normal", 2000, 100), (4, 5))
    assert sweep["stability"].max() < 0.25
    assert np.isnan(sweep["stability_error"]).all()


def test_a_wide_range_is_searched_coarsely_and_then_finely():
    rng = np.random.default_rng(0)
    X = rng.normal(10 * rng.standard_normal((37, 6))[np.arange(740) % 37], 0.5)
    sweep = choose_k(X, range(1, 121), method="ward")
    assert sweep.best_k == 37
    assert len(sweep.ks) < 35
    assert {36, 38, 120} <= set(sweep.ks)


def test_mixtures_count_streaks_and_rounded_groups_in_any_units():
    rng, groups = np.random.default_rng(0), np.arange(600) % 3
    streaks = rng.normal(np.outer(groups, [0, 4]), [10, 0.4]) @ [[2, 1], [-1, 2]]
    rounded = np.round(rng.normal(np.outer(groups, [9, 9]), 1))
    for X in streaks, rounded:
        assert choose_k(X * [1e-4, 50], range(1, 7), method="gmm").best_k == 3


@pytest.mark.parametrize("criterion", ["stability", "gap"])
@pytest.mark.parametrize("method", ["gmm", "spectral", "average"])
def test_a_stated_criterion_picks(method, criterion):
    sweep = choose_k(separated(), KS, method=method, criterion=criterion)
    assert (sweep.criterion, sweep.best_k) == (criterion, 4)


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


def test_past_the_budget_a_seeded_sample_is_scored_and_named():
    X = separated(3000)
    sweep, again = (choose_k(X, KS, method="bisecting", budget=3e6) for _ in range(2))
    assert sweep.n_scored < sweep.n_fitted < sweep.n_samples == 3000
    assert f"sample of {sweep.n_scored:,} of the 3,000 rows" in str(sweep)
    assert sweep.best_k == 4
    assert str(sweep) == str(again)
    X[-1, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2999"):
        choose_k(X, KS, budget=0)


def test_the_gpu_gives_the_same_bits(gpu):
    X, options = separated(200).astype(np.float32), {"method": "ward"}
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
