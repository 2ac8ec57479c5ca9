"""MiniBatchKMeans, against running means worked out by hand and against scikit-learn."""

import pickle

import numpy as np
import pytest
from sklearn import cluster
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import MiniBatchKMeans
from tests.data import assert_same_bits, assert_same_partition, blobs
from tests.rows.support import assert_same_fit

X, GROUPS = blobs(6000, 3, 5, spread=0.5, dtype=np.float32)


def squares(rows, centres):
    return ((rows[:, None].astype(np.float64) - centres) ** 2).sum(axis=2)


def test_fit_finds_the_groups_and_reports_their_inertia():
    weights = np.arange(len(X)) % 3
    model = MiniBatchKMeans(5, batch_size=256, random_state=0).fit(X, sample_weight=weights)
    assert_same_partition(model.labels_, GROUPS)
    assert_same_bits(model.labels_, model.predict(X))
    want = weights @ squares(X, model.cluster_centers_).min(axis=1)
    assert model.inertia_ == pytest.approx(want, rel=1e-6)


@pytest.mark.large
def test_inertia_is_no_higher_than_scikit_learns():
    data = blobs(20_000, 4, 30, spread=2, dtype=np.float32)[0]
    ours, theirs = (
        sum(kind(20, random_state=seed).fit(data).inertia_ for seed in range(3))
        for kind in (MiniBatchKMeans, cluster.MiniBatchKMeans)
    )
    assert ours <= theirs


def test_each_centre_is_the_weighted_mean_of_the_rows_it_has_won():
    rng, data = np.random.default_rng(0), blobs(600, 3, 4, spread=5)[0]
    model = MiniBatchKMeans(4, init=data[:4], reassignment_ratio=0)
    centres, sums, counts = data[:4], np.zeros((4, 3)), np.zeros(4)
    for piece in np.split(data, [100, 101, 350]):
        weights = rng.uniform(0, 3, len(piece))
        labels = squares(piece, centres).argmin(axis=1)
        np.add.at(sums, labels, weights[:, None] * piece)
        counts += np.bincount(labels, weights, 4)
        centres = sums / counts[:, None]
        model = pickle.loads(pickle.dumps(model.partial_fit(piece, sample_weight=weights)))
        np.testing.assert_allclose(model.cluster_centers_, centres, rtol=1e-12)
        assert_same_bits(model.labels_, model.predict(piece))
    assert model.n_steps_ == 4


def test_every_device_gives_the_same_bits(gpu):
    def run(device):
        start = np.r_[X[:3], np.float32([[99, 99, 99]])]  # the last centre starves
        model = MiniBatchKMeans(4, init=start, batch_size=50, max_iter=1, random_state=0)
        model.set_params(device=device).fit(X[:300])
        return model.partial_fit(X[300:400], sample_weight=np.arange(100) / 7)

    got = run(gpu.name)
    assert got.device_ == gpu.name
    assert_same_fit(got, run("cpu"))


def test_a_file_under_a_memory_limit_gives_the_same_bits(tmp_path):
    np.save(tmp_path / "x.npy", X)
    options = {"n_clusters": 7, "metric": "cosine", "random_state": 0, "tol": 1e-5}
    got = MiniBatchKMeans(**options, memory_limit="1MB").fit(tmp_path / "x.npy")
    assert_same_fit(got, MiniBatchKMeans(**options).fit(X))
    np.testing.assert_allclose(np.linalg.norm(got.cluster_centers_, axis=1), 1, rtol=1e-6)


def test_weightless_rows_attract_no_centre():
    data, weights = np.r_[X[:200], X[:5000] + 1000], np.r_[np.ones(200), np.zeros(5000)]
    for fit in MiniBatchKMeans.fit, MiniBatchKMeans.partial_fit:
        model = fit(MiniBatchKMeans(5, random_state=0), data, sample_weight=weights)
        assert_same_partition(model.labels_[:200], GROUPS[:200])


def test_a_starved_centre_moves_but_a_small_far_cluster_keeps_its_own():
    rng = np.random.default_rng(0)
    model = MiniBatchKMeans(3, init=[[5], [1000], [-500]])
    model.partial_fit([[0], [10], [1000]])
    for _ in range(4):
        model.partial_fit(rng.choice([0.0, 10.0], (500, 1)))
    assert_same_partition(model.predict([[0], [10], [1000]]), [0, 1, 2])
    assert model.cluster_centers_[1] == 1000


def test_late_small_corrections_count_far_from_the_origin():
    model = MiniBatchKMeans(1).partial_fit(np.full((100, 1), 2.0**23, np.float32))
    for _ in range(100):
        model.partial_fit(np.float32([[2.0**23 + 8]]))
    assert model.cluster_centers_[0, 0] == 2.0**23 + 4


def test_the_stopping_rules_and_compute_labels():
    options = {"n_clusters": 5, "batch_size": 500, "max_iter": 3, "random_state": 0}
    full = MiniBatchKMeans(**options, max_no_improvement=None).fit(X)
    assert (full.n_steps_, full.n_iter_) == (36, 3)
    assert MiniBatchKMeans(**options, tol=1e-3, max_no_improvement=None).fit(X).n_steps_ < 10
    quick = MiniBatchKMeans(**options, compute_labels=False).fit(X)
    assert not hasattr(quick, "labels_")
    assert quick.inertia_ == pytest.approx(full.inertia_, rel=0.1)
    assert_same_partition(quick.fit_predict(X), GROUPS)


def test_a_bad_piece_leaves_the_model_as_it_was():
    model = MiniBatchKMeans(5, random_state=0).partial_fit(X[:100])
    before = pickle.dumps(model)
    for piece, message in (X[:9, :2], "features"), (X[:9] * np.nan, "NaN at row 0"):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(piece)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "name", ["n_clusters", "batch_size", "init_size", "n_init", "tol", "max_no_improvement", "init"]
)
def test_a_bad_parameter_is_named(name):
    with pytest.raises(ValueError, match=name):
        MiniBatchKMeans(**{name: "many"}).fit(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    random = {
        f"check_sample_weight_equivalence_on_{kind}_data": "repeating rows changes the draws"
        for kind in ("dense", "sparse")
    }
    check_estimator(MiniBatchKMeans(max_iter=5), expected_failed_checks=random)


@pytest.mark.large
def test_a_stated_tolerance_stops_about_where_scikit_learns_does():
    options = {"init": X[np.unique(GROUPS, return_index=True)[1]], "n_init": 1, "batch_size": 50}
    options |= {"tol": 1e-6, "max_no_improvement": None}
    ours, theirs = (
        sum(kind(5, random_state=seed, **options).fit(X).n_steps_ for seed in range(5))
        for kind in (MiniBatchKMeans, cluster.MiniBatchKMeans)
    )
    assert 0.7 * theirs < ours < 1.4 * theirs
