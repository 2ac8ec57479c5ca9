"""A fit that is cut short resumes to the same bits."""

import errno
import multiprocessing
import os
import sys

import numpy as np
import pytest

from gpuclust import KMeans, estimator
from gpuclust.host.progress import Progress
from gpuclust.kmeans import fit
from gpuclust.rows import checkpoint
from tests.data import assert_same_bits, blobs
from tests.rows.support import assert_same_fit

X = blobs(3000, 2, 3, spread=6, dtype=np.float32)[0]


def model(**options):
    return KMeans(**{"n_clusters": 9, "n_init": 2, "random_state": 0, "history": True} | options)


@pytest.fixture
def watch(monkeypatch):
    """Lists the iterations that fits report, and calls `end` at one of them."""
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "COST_SHARE", np.inf)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def install(at=None, end=None):
        seen = []

        class Watching(Progress):
            def __call__(self, stage, done, total, inner=False):
                if stage == "iterating":
                    seen.append(done)
                    if len(seen) == at:
                        raise KeyboardInterrupt if end is None else end()

        monkeypatch.setattr(estimator, "Progress", Watching)
        return seen

    return install


def interrupted(watch, at, path, data=X, **options):
    watch(at)
    with pytest.raises(KeyboardInterrupt):
        model(checkpoint=path, **options).fit(data)
    return watch()


def test_a_fit_resumes_from_any_iteration(tmp_path, watch, monkeypatch):
    whole, path = watch(), tmp_path / "fit.checkpoint"
    want = model().fit(X)
    second_run = whole.index(0, 1)
    for at in 1, 4, second_run, second_run + 1, second_run + 3, len(whole):
        rest = interrupted(watch, at, path)
        with monkeypatch.context() as patch:
            patch.delattr(fit, "_starts")  # seeding is not repeated
            got = model(checkpoint=path, memory_limit="1MB").fit(X)
        assert_same_fit(got, want)
        assert_same_bits(got.inertia_history_, want.inertia_history_)
        assert len(rest) <= len(whole) - at + 2
        assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fit_resumes_after_a_kill(tmp_path, watch):
    want, path = model().fit(X), tmp_path / "fit.checkpoint"
    watch(5, lambda: os.kill(os.getpid(), 9))
    child = multiprocessing.get_context("fork").Process(
        target=model(checkpoint=path).fit, args=(X,)
    )
    child.start()
    child.join()
    assert child.exitcode == -9
    rest = watch()
    assert_same_fit(model(checkpoint=path).fit(X), want)
    assert rest[0] == 4


def test_a_fit_resumes_on_another_device(tmp_path, watch, gpu):
    options = {"data": X[:300], "n_init": 1, "device": gpu.name}
    interrupted(watch, 3, path := tmp_path / "fit", **options)
    got = model(checkpoint=path, n_init=1, device="cpu").fit(X[:300])
    assert_same_fit(got, model(n_init=1, device="cpu").fit(X[:300]))


def test_an_unseeded_fit_resumes_too(tmp_path, watch):
    rest = interrupted(watch, 3, path := tmp_path / "fit", random_state=None)
    model(checkpoint=path, random_state=None).fit(X)
    assert rest[0] == 2


def test_another_fit_leaves_a_checkpoint_alone(tmp_path, watch):
    interrupted(watch, 3, path := tmp_path / "fit")
    before, nudged = path.read_bytes(), X.copy()
    nudged[1234, 1] = np.nextafter(nudged[1234, 1], 99)
    others = [
        ({}, nudged, None),
        ({}, np.r_[X[56:112], X[:56], X[112:]], None),
        ({}, X, np.arange(len(X))),
    ]
    others += [({"random_state": 1}, X, None), ({"tol": 0}, X, None), ({"init": X[:9]}, X, None)]
    for options, data, weights in others:
        with pytest.raises(ValueError, match="other data or parameters"):
            model(checkpoint=path, **options).fit(data, sample_weight=weights)
    assert path.read_bytes() == before


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("precious")
    np.savez(tmp_path / "data.npz", X=X)
    for path in tmp_path.iterdir():
        before = path.read_bytes()
        with pytest.raises(ValueError, match="not a gpuclust checkpoint"):
            model(checkpoint=path).fit(X)
        assert path.read_bytes() == before


def test_damage_is_an_error_or_harmless(tmp_path, watch):
    interrupted(watch, 3, path := tmp_path / "fit", X[:99])
    whole, want, refusals = path.read_bytes(), model().fit(X[:99]), set()
    for at in range(len(whole) - 300, len(whole), 3):  # the archive's directory has no checksum
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :])
        try:
            assert_same_fit(model(checkpoint=path).fit(X[:99]), want)
        except ValueError as error:
            refusals.add(str(error).partition(",")[0])
    assert refusals == {f"{path} is damaged"}


def test_a_fit_that_fails_before_it_has_anything_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "_starts", None)
    with pytest.raises(TypeError):
        model(checkpoint=tmp_path / "fit").fit(X)
    assert list(tmp_path.iterdir()) == []


def test_a_path_that_cannot_be_written_fails_before_the_work(tmp_path, watch):
    seen = watch()
    with pytest.raises(FileNotFoundError):
        model(checkpoint=tmp_path / "absent" / "fit").fit(X)
    assert seen == []


def test_a_finished_fit_is_kept_until_its_results_are_safe(tmp_path, watch):
    def fit_and_write(out):
        with checkpoint.kept_until_done():
            fitted = model(checkpoint=tmp_path / "fit").fit(X)
            np.save(out, fitted.labels_)
        return fitted

    with pytest.raises(FileNotFoundError):
        fit_and_write(tmp_path / "absent" / "labels.npy")
    iterations = watch()
    resumed = fit_and_write(tmp_path / "labels.npy")
    assert iterations == []
    assert [path.name for path in tmp_path.iterdir()] == ["labels.npy"]
    assert_same_fit(resumed, model().fit(X))


def test_a_full_disk_names_the_checkpoint(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"checkpoint: No space left.*fit\.checkpoint"):
        model(checkpoint=tmp_path / "fit.checkpoint").fit(X)
