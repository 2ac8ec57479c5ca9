import io
import json
import os
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

import gpuclust
from gpuclust import backends, load, save
from gpuclust.host.atomic import replacing
from gpuclust.methods import METHODS
from tests.tables.samples import FEATURES, shops

X = shops(60)[FEATURES] / [1000, 10, 1000]


@pytest.fixture
def path(tmp_path):
    save(gpuclust.KMeans(3, random_state=0).fit(X), tmp_path / "model")
    return tmp_path / "model"


def assert_same(first, second):
    assert type(first) is type(second)
    if sparse.issparse(first):
        assert (first != second).nnz == 0
    elif isinstance(first, dict):
        assert first.keys() == second.keys()
        for key in first:
            assert_same(first[key], second[key])
    elif isinstance(first, list | tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    else:
        assert_array_equal(first, second, strict=True)


@pytest.mark.parametrize("name", sorted({method.estimator for method in METHODS.values()}))
def test_every_estimator_comes_back_whole(tmp_path, name):
    model = getattr(gpuclust, name)(3).fit(X)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert type(loaded) is type(model)
    assert_same(loaded.__getstate__(), model.__getstate__() | {"_restored": True})
    if hasattr(model, "predict"):
        assert_array_equal(loaded.predict(X + 0.1), model.predict(X + 0.1))


@pytest.mark.parametrize(
    "value",
    [
        [np.inf, -np.inf, np.nan, 0.1, 2**70, np.float32(0.1), np.int64(3), (None, True, "é")],
        {1: "a", "array": {"object": 2}},
        sparse.csr_array(np.eye(3)),
        np.array([["a", None]], object),
    ],
)
def test_values_keep_their_types(tmp_path, value):
    model = gpuclust.KMeans(2).fit(X)
    model.extra_ = value
    save(model, tmp_path / "model")
    assert_same(load(tmp_path / "model").extra_, value)


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_a_generator_goes_on_where_it_was(tmp_path, make):
    model = gpuclust.KMeans(2, random_state=make(5), init=pd.DataFrame(X[:2])).fit(X)
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").random_state.random() == model.random_state.random()


def test_code_and_live_objects_are_left_out_with_a_warning(tmp_path):
    models = {
        "init is a function": gpuclust.KMeans(2, init=lambda X, k, random_state: X[:k]),
        "memory is a Memory": gpuclust.AgglomerativeClustering(memory=joblib.Memory()),
    }
    for message, model in models.items():
        with pytest.warns(UserWarning, match=message):
            save(model.fit(X), tmp_path / "model")
        assert_array_equal(load(tmp_path / "model").labels_, model.labels_)


def test_a_write_protected_file_stays(path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # a mode would not stop root
    with pytest.raises(PermissionError, match="write-protected"):
        save(load(path), path)


def test_a_model_from_a_gpu_predicts_without_one(tmp_path, gpu, monkeypatch):
    model = gpuclust.KMeans(3, init=X[:3].to_numpy(), device=gpu.name)
    save(model.fit(gpu.to_device(X.to_numpy())), tmp_path / "model")
    expected = gpu.to_host(model.labels_)
    monkeypatch.setattr(backends, "_probe", lambda process, index: "there is no card")
    assert_array_equal(load(tmp_path / "model").predict(X.to_numpy()), expected)


def test_what_cannot_be_saved_leaves_the_old_file(path):
    before, odd = path.read_bytes(), gpuclust.KMeans(2).fit(X)
    odd.extra_ = object()
    for model, error in (gpuclust.KMeans(), NotFittedError), ({}, TypeError), (odd, TypeError):
        with pytest.raises(error):
            save(model, path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == ["model"]


def rewritten(path, name, change):
    with zipfile.ZipFile(path) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    entries[name] = change(entries[name])
    with zipfile.ZipFile(path, "w") as archive:
        for entry, content in entries.items():
            archive.writestr(entry, content)
    return path


def test_a_newer_file_says_so(path):
    rewritten(path, "model.json", lambda text: json.dumps(json.loads(text) | {"version": 99}))
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        load(path)


@pytest.mark.parametrize(
    "name",
    ["collections.Counter", "save", "gpuclust.host.atomic.Path", "gpuclust.host.progress.Progress"],
)
def test_only_our_models_may_be_named(path, name):
    rewritten(path, "model.json", lambda text: text.replace(b"KMeans", name.encode()))
    with pytest.raises(ValueError, match="which is no gpuclust model"):
        load(path)


def test_a_pickled_array_is_refused(path):
    np.save(buffer := io.BytesIO(), np.array([{}], object))
    with pytest.raises(ValueError, match="damaged"):
        load(rewritten(path, "0.npy", lambda _: buffer.getvalue()))


def test_a_file_that_would_unpack_past_the_limit_is_refused_unread(path):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(70 * 2**20))
    with pytest.raises(ValueError, match=r"model would unpack to 73,4.*past the limit"):
        load(path)
    assert load(path, max_bytes=2**27).n_clusters == 3


def test_an_array_cannot_claim_more_than_its_entry_holds(path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    with pytest.raises(ValueError, match="shorter than its header says"):
        load(rewritten(path, "0.npy", lambda _: buffer.getvalue()))


def test_a_library_that_fails_to_load_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    def broken(name):
        raise OSError("libarrow.so: cannot open shared object file")

    save(gpuclust.tables.cluster(X, 3), tmp_path / "model")
    monkeypatch.setattr("pkgutil.resolve_name", broken)
    with pytest.raises(ImportError, match="libarrow"):
        load(tmp_path / "model")


def test_damage_is_an_error_or_harmless(path):
    whole, expected = path.read_bytes(), vars(load(path))
    for position in range(0, len(whole), 11):
        path.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="damaged"):
            load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x11]) + whole[position + 1 :])
        try:
            outcome = vars(load(path))
        except ValueError as error:
            outcome = str(error)
        if isinstance(outcome, str):
            assert "damaged" in outcome
        else:
            assert_same(outcome, expected)


@pytest.mark.skipif(os.name == "nt", reason="needs links and modes")
def test_replacing_keeps_a_link_and_the_mode(path):
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    with replacing(link) as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
