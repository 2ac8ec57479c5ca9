"""Rows beyond the card's memory or the host's."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from gpuclust import KMeans
from gpuclust.host import workspace
from gpuclust.kmeans import lloyd
from gpuclust.rows import budget, job
from gpuclust.rows.budget import Needs, parse_size
from gpuclust.rows.data import open_data
from tests.data import assert_same_bits, blobs
from tests.emulator import arrays
from tests.rows.support import assert_same_fit

X = blobs(7000, 3, 5, spread=4, dtype=np.float32)[0]


def model(**options):
    return KMeans(5, init=X[:5], max_iter=4, **options)


def test_columns_may_be_named_like_attributes():
    frame = pd.DataFrame(X, columns=["detach", "_meta", "lazy"])
    assert_same_bits(model().fit(frame).predict(frame), model().fit(X).labels_)


def test_one_late_row_sets_the_precision_of_every_shard():
    data = X.copy()
    data[-1] = 1e30
    fitted = model(memory_limit="1MB").fit(data)
    assert fitted.cluster_centers_.dtype == np.float64
    assert_same_fit(fitted, model().fit(data))


def test_per_row_state_past_the_limit_spills():
    data = open_data(np.tile(X, (20, 1)))
    with job.open_rows(data, None, job.Place("cpu", "1MB"), Needs()) as rows:
        lloyd.inertia(rows, rows.take(np.arange(5)))
        assert workspace.current().spilled >= 16 * 20 * len(X) - 10**6


def test_a_workspace_takes_freed_memory_back_and_spills_zeroed_arrays():
    with (space := workspace.Workspace(1000)).active():
        first = workspace.zeros(100, np.float64)
        second, third = workspace.zeros((10, 5), np.float64), workspace.zeros(99, np.int32)
        assert (space.room, space.spilled) == (200, 796)
        second[:] = 1
        assert not third.any()
        assert all(array.ctypes.data % 64 == 0 for array in (first, second, third))
        del first
        assert space.room == 1000


def test_what_fits_nowhere_is_refused_at_once():
    with workspace.Workspace(0).active(), pytest.raises(MemoryError, match="TMPDIR"):
        workspace.zeros(2**60, np.uint8)
    with pytest.raises(MemoryError, match="raise memory_limit"):
        KMeans(2000, memory_limit="10MB").fit(np.broadcast_to(1.0, (2000, 2000)))


@pytest.mark.parametrize("size", ["lots", "4 GBs", -1, 4, True, float("inf"), float("nan")])
def test_a_limit_that_is_no_size_is_refused(size):
    with pytest.raises(ValueError, match="memory_limit must be"):
        model(memory_limit=size).fit(X)


def test_sizes_are_decimal_unless_they_say_otherwise():
    assert [parse_size(s) for s in ("2G", "2 gb", "2GiB", "1e6")] == [2e9, 2e9, 2**31, 1e6]


def test_stream_yields_each_chunk(backend):
    chunks = [X[:5], X[5:900:2].astype(np.float16), X[:1].T, X[7:9]]
    for got, want in zip(backend.stream(chunks), chunks, strict=True):
        np.testing.assert_array_equal(backend.to_host(got), want)
    assert list(backend.stream([])) == []


def test_a_chunk_is_staged_while_the_one_before_it_is_uploaded(emulated):
    emulated.driver.copies.clear()
    with emulated.active():
        assert len(list(emulated.stream(np.split(X, 5)))) == 5
    copies = list(emulated.driver.copies)
    uploads = [at for at, (what, _) in enumerate(copies) if what == "upload"]
    for at, following in itertools.pairwise(uploads):
        assert ("host waits", copies[at][1]) not in copies[at:following]
    for at in uploads:  # its pinned memory is neither reused nor freed before that
        assert (
            next(what for what, lane in copies[at + 1 :] if lane == copies[at][1]) == "host waits"
        )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rows_beyond_the_card_stream_through_it(gpu, monkeypatch, metric):
    monkeypatch.setattr(gpu.driver, "free_memory", lambda: 480_000)
    weights = np.arange(len(X)) % 3
    want = model(device="cpu", metric=metric).fit(X, sample_weight=weights)
    got = model(device=gpu.name, metric=metric, memory_limit="1TB").fit(X, sample_weight=weights)
    assert got.device_ == gpu.name
    assert_same_fit(got, want)
    assert_same_bits(got.predict(X), want.labels_)


def test_what_fits_on_the_card_is_sent_only_once(emulated, monkeypatch):
    monkeypatch.setattr(emulated.driver, "free_memory", lambda: 480_000)

    with job.open_rows(open_data(X), None, job.Place("cuda", "1TB"), Needs()) as rows:
        centres, before = rows.take(np.arange(5)), emulated.driver.counts["streamed bytes"]
        lloyd.inertia(rows, centres)
        assert 0 < emulated.driver.counts["streamed bytes"] - before < X.nbytes


@pytest.fixture
def shortage(emulated, monkeypatch):
    """Makes allocations above a size fail, once a number of them have succeeded."""

    def impose(largest, after=0):
        allocate, made = arrays.allocate, []

        def limited(shape, dtype):
            made.append(shape)
            if len(made) > after and np.prod(shape) * np.dtype(dtype).itemsize > largest:
                raise MemoryError("the emulated card is full")
            return allocate(shape, dtype)

        monkeypatch.setattr(arrays, "allocate", limited)
        monkeypatch.setattr(emulated.driver, "free_memory", lambda: 2_000_000)

    return impose


def test_a_card_that_runs_short_goes_on_with_less(emulated, shortage):
    shortage(20_000)
    got = model(device="cuda").fit(X)
    assert got.device_ == emulated.name
    assert_same_fit(got, model(device="cpu").fit(X))
    assert_same_bits(got.transform(X[:3000]), model(device="cpu").fit(X).transform(X[:3000]))


def test_a_card_that_fills_up_mid_fit_hands_over_to_the_cpu(emulated, shortage, monkeypatch):
    want = KMeans(5, n_init=2, max_iter=4, random_state=0, device="cpu").fit(X[:500])
    monkeypatch.setenv("GPUCLUST_DEVICE", "cuda")
    shortage(0, after=40)
    got = KMeans(5, n_init=2, max_iter=4, random_state=0).fit(X[:500])
    assert got.device_ == "cpu"
    assert_same_fit(got, want)
    with pytest.raises(MemoryError, match="device='auto'"):
        model(device="cuda").fit(X)


def test_the_default_limit_is_what_is_free(monkeypatch):
    monkeypatch.setattr(budget, "free_memory", lambda: 10**7)
    assert 0 < budget.Budget.plan(None, Needs()).workspace.room < 10**7
    assert budget.Budget.plan("1TB", Needs()).workspace.room < 10**7


WATCHED_FIT = """
import itertools
import json, sys, threading, time
from gpuclust import KMeans
from gpuclust.host.memory import anonymous_memory
peak = 0
def watch():
    global peak
    while True:
        peak = max(peak, anonymous_memory())
        time.sleep(0.002)
threading.Thread(target=watch, daemon=True).start()
model = KMeans(100, max_iter=5, random_state=0, memory_limit=int(sys.argv[2])).fit(sys.argv[1])
assert (model.predict(sys.argv[1])[::97] == model.labels_[::97]).all()
print(json.dumps(peak))
"""


@pytest.mark.large
@pytest.mark.parametrize("n_features", [8, 128])
def test_a_file_four_times_the_limit_clusters_within_it(tmp_path, n_features):
    limit, path = 400 * 10**6, tmp_path / "x.npy"
    data = np.lib.format.open_memmap(path, "w+", np.float32, (limit // n_features, n_features))
    for part in np.array_split(data, 100):
        part[:] = np.random.default_rng(len(part)).random(part.shape, np.float32)
    command = [sys.executable, "-c", WATCHED_FIT, str(path), str(limit)]
    peak = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    path.unlink()
    assert peak < limit
