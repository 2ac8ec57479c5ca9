"""`KMeans` as users meet it."""

import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import KMeans, backends
from tests.data import assert_same_bits, assert_same_partition, blobs

X, Y = blobs(90, 3, 3, spread=0.2)
WEIGHT_CHECKS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "random starts differ"
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([KMeans(3)], expected_failed_checks=lambda _: WEIGHT_CHECKS)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 2, 3]}, cv=3).fit(X)
    assert_same_partition(search.predict(X), Y)


def test_data_frames_keep_their_column_names():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).astype({"a": "Float64"})
    model = KMeans(3, random_state=0).set_output(transform="pandas").fit(frame)
    assert_same_partition(model.labels_, Y)
    assert list(model.transform(frame).columns) == ["kmeans0", "kmeans1", "kmeans2"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a", "c"]])


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_gpu_input_gives_gpu_output(gpu, device):
    resident = gpu.to_device(X)
    model = KMeans(3, n_init=1, random_state=0, device=device).fit(
        resident, sample_weight=resident[:, 0] + 20
    )
    assert model.device_ == ("cpu" if device == "cpu" else gpu.name)
    for result in (
        model.labels_,
        model.cluster_centers_,
        model.predict(resident),
        model.transform(resident),
    ):
        assert isinstance(result, type(resident))
    assert_same_bits(model.predict(X), gpu.to_host(model.labels_))


def test_a_gpu_model_unpickles_and_predicts_without_one(gpu, monkeypatch):
    stored = pickle.dumps(KMeans(3, n_init=1, device="cuda").fit(gpu.to_device(X)))
    monkeypatch.setattr(backends, "_probe", lambda *_: "no card")
    model = pickle.loads(stored)
    assert_same_bits(model.predict(X), model.labels_)


def test_layout_and_storage_do_not_matter(tmp_path):
    whole = np.rint(X * 8 + 120)
    np.save(tmp_path / "x.npy", whole.astype("f4"))
    forms = [np.load(tmp_path / "x.npy", mmap_mode="r"), np.asfortranarray(whole, "f4")]
    forms += [np.repeat(whole.astype("f4")[::-1], 2, axis=1)[::-1, ::2]]
    forms += [whole.astype(stored) for stored in ("u1", "i2", "f2", ">f4")]
    for form in forms:
        model = KMeans(3, random_state=0).fit(form)
        assert_same_bits(
            model.cluster_centers_, KMeans(3, random_state=0).fit(forms[0].copy()).cluster_centers_
        )
    assert KMeans(3).fit(whole.astype("i8").tolist()).cluster_centers_.dtype == np.float64


def test_arguments_are_left_alone():
    arrays = X.copy(), X[:3].copy(), np.linspace(0, 1, len(X))
    for array in arrays:
        array.flags.writeable = False
    model = KMeans(3, init=arrays[1], metric="cosine").fit(arrays[0], sample_weight=arrays[2])
    assert not np.shares_memory(model.cluster_centers_, arrays[1])
    assert_same_bits(arrays[0], X)


@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_extreme_float32_works_in_float64(backend, scale):
    extreme = (X * scale).astype(np.float32)
    model = KMeans(3, n_init=1, random_state=0, device=backend.name).fit(extreme)
    assert_same_partition(model.labels_, Y)
    assert_same_bits(model.predict(extreme), model.labels_)
    assert model.inertia_ == pytest.approx(KMeans(3).fit(X).inertia_ * scale**2, rel=1e-4, abs=0)


def test_a_prediction_does_not_depend_on_the_rest_of_its_batch(backend):
    rows = (X * 1e15).astype(np.float32)
    model = KMeans(3, n_init=1, random_state=0, device=backend.name).fit(rows)
    batch = np.vstack([rows, rows[:9] * np.float32(1e6), np.float32([[1e-30, 0, 0]])])
    assert model.transform(batch)[:90].tolist() == model.transform(rows).tolist()
    assert np.isfinite(model.transform(np.full((1, 3), 3e38, np.float32))).all()
    exact = ((batch[:, None].astype(float) - model.cluster_centers_) ** 2).sum(axis=2)
    assert model.predict(batch).tolist() == exact.argmin(axis=1).tolist()


def with_value(value):
    changed = X.copy()
    changed[41, 2] = value
    return changed


@pytest.mark.parametrize(
    ("data", "options", "weights", "message"),
    [
        (with_value(np.nan), {}, None, "NaN at row 41, column 2"),
        (with_value(-np.inf), {}, None, "infinity at row 41, column 2"),
        (with_value(1e200), {}, None, "row 41, column 2, which is too large"),
        (X * 1e-200, {}, None, "squares underflow"),
        (np.ma.masked_greater(X, 5), {}, None, "masked"),
        (X[:0], {}, None, "empty"),
        (X[0], {}, None, "Expected 2D"),
        ([["a", "b"]] * 9, {}, None, "numeric"),
        (pd.DataFrame({"x": X[:, 0], "when": pd.Timestamp(0)}), {}, None, "not numeric: 'when'"),
        (pd.DataFrame({"x": X[:, 0], "town": "Bern"}), {}, None, "not numeric: 'town'"),
        (pd.DataFrame({"x": X[:, 0], "id": "a"}, dtype=object), {}, None, "not numeric: 'id'"),
        (X[:2], {}, None, "n_samples=2 should be >= n_clusters=3"),
        (X, {}, -np.ones(90), "-1 at row 0"),
        (X, {}, np.full(90, 1e90), r"at most 1e\+40"),
        (X, {}, np.zeros(90), "zero for every row"),
        (X, {}, np.ones(5), r"shape \(5,\)"),
        (X * (np.arange(90) != 6)[:, None], {"metric": "cosine"}, None, "row 6 of X is all zero"),
        (np.ones((9, 3)) / 10, {"metric": "correlation"}, None, "row 0 of X is constant"),
        (np.array([[1, np.nan]] * 9), {"metric": "cosine"}, None, "NaN at row 0, column 1"),
        (np.array([[np.inf, 1]] * 9), {"metric": "correlation"}, None, "infinity at row 0"),
        (np.array([[1, 1e200]] * 9), {"metric": "cosine"}, None, "too large to square"),
        (X, {"metric": "manhattan"}, None, "metric must be one of"),
        (X, {"init": X[:2]}, None, "init has shape"),
        (X, {"init": X[:3] * np.nan}, None, "init has NaN"),
        (X, {"n_init": 0}, None, "n_init must be"),
        (X, {"tol": -1}, None, "tol must be"),
        (X, {"device": "gpu"}, None, "device must be"),
    ],
)
def test_bad_input_is_named(data, options, weights, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KMeans(3, **options).fit(data, sample_weight=weights)


def test_the_gpu_names_a_bad_value_too(gpu):
    with pytest.raises(ValueError, match="NaN at row 41, column 2"):
        KMeans(3).fit(gpu.to_device(with_value(np.nan)))


def threaded_fit(_=None):
    return KMeans(20, max_iter=10, random_state=0).fit(blobs(50_000, 4, 5, spread=4)[0]).inertia_


def test_concurrent_fits_agree():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(threaded_fit, range(6))) == {threaded_fit()}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_fit():
    want = threaded_fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(threaded_fit).get(60) == want


def test_ctrl_c_ends_a_fit_and_leaves_it_unfitted():
    noise = np.random.default_rng(0).random((200_000, 32), np.float32)
    model, timer = (
        KMeans(500, n_init=10**6),
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]),
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    KMeans(100, max_iter=2).fit(noise[:2000])  # compile first
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(noise)
    signal.signal(signal.SIGINT, previous)
    assert not hasattr(model, "labels_")


def test_progress_shows_when_asked(capsys):
    KMeans(3).fit(X)
    assert "iterating" not in capsys.readouterr().err
    KMeans(3, verbose=True).fit(X)
    assert "iterating" in capsys.readouterr().err


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_centres_alone_make_a_model(metric):
    rows, model = np.array([[1.0, 0], [0, 3], [5, 4]]), KMeans(2, metric=metric)
    model.cluster_centers_ = [[0, 1], [7, 0]]
    want = cdist(rows, model.cluster_centers_, metric)
    np.testing.assert_allclose(model.transform(rows), want, atol=1e-15)
    assert model.predict(rows).tolist() == want.argmin(axis=1).tolist()
    with pytest.raises(ValueError, match="X has 1 features, but cluster_centers_"):
        model.predict(rows[:, :1] + 1)
    model.cluster_centers_ = [[0, 1], [np.nan, 0]]
    with pytest.raises(ValueError, match="cluster_centers_ has NaN at row 1"):
        model.predict(rows)
