"""Dask input, on a real cluster of two worker processes."""

import gc
import operator
import pickle
import socket
import sys
import time
import uuid

import numpy as np
import pandas as pd
import psutil
import pytest

import gpuclust
from gpuclust import KMeans, estimator
from gpuclust.host.progress import Progress
from gpuclust.kmeans import lloyd
from gpuclust.rows import cluster, job
from gpuclust.rows.budget import Needs
from gpuclust.rows.data import on_cluster, open_data
from gpuclust.rows.files import open_files, with_ids
from tests.data import assert_same_bits, blobs
from tests.rows.support import assert_same_fit

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

X = blobs(13_000, 3, 6, spread=3, dtype=np.float32)[0]
CHUNKS = (0, 1, 4999, 0, 300, 7700)
NAMES = ["a", "b", "c"]


def model(**options):
    return KMeans(6, n_init=1, max_iter=8, random_state=0, **options)


def lazy(array=X):
    return da.from_array(array, chunks=(CHUNKS, (2, 1)))


def frame(parts):
    meta = pd.DataFrame(X[:0], columns=NAMES)
    return dd.from_delayed([dask.delayed(part) for part in parts], meta, verify_meta=False)


def frames(array=X):
    return [pd.DataFrame(part, columns=NAMES) for part in np.split(array, np.cumsum(CHUNKS)[:-1])]


@pytest.fixture(scope="module")
def in_memory():
    return model().fit(X)


@pytest.fixture(scope="module")
def local_cluster(in_memory):
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB", "silence_logs": 50}
    with distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as started:
        yield started


@pytest.fixture
def client(local_cluster):
    with distributed.Client(local_cluster) as connected:
        yield connected


def assert_freed(client):
    """Without a garbage collection, which an idle worker may never make."""

    def held():
        from gpuclust.rows import worker

        return len(worker._actors)

    deadline = time.monotonic() + 10
    while any(client.run(held).values()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_without_a_client_partitions_are_streamed(in_memory):
    assert_same_fit(model(memory_limit="2MB").fit(lazy()), in_memory)


def test_an_array_with_uneven_and_empty_partitions_gives_the_same_bits(client, in_memory):
    fitted = model().fit(lazy().persist())
    assert fitted.device_ == "dask: 2 x cpu"
    assert isinstance(fitted.labels_, da.Array)
    assert_same_fit(fitted, in_memory)
    assert_same_bits(fitted.transform(lazy()).compute(), in_memory.transform(X))
    assert fitted.score(lazy()) == -in_memory.inertia_
    assert not hasattr(pickle.loads(pickle.dumps(fitted)), "labels_")
    assert_freed(client)


def test_a_weighted_data_frame_gives_the_same_bits(client):
    weights = np.where(np.arange(len(X)) < 7000, 0, np.arange(len(X)) % 5)  # none on one worker
    want = model(metric="cosine").fit(X, sample_weight=weights)
    got = model(metric="cosine", memory_limit="2MB")
    got.fit(frame(frames()), sample_weight=da.from_array(weights, chunks=4000))
    assert_same_fit(got, want)
    assert list(got.feature_names_in_) == NAMES
    assert got.score(frame(frames()), sample_weight=weights) == -want.inertia_


def test_workers_that_merge_in_a_tree_give_the_same_bits(client, in_memory, monkeypatch):
    requests, ask = [], cluster.ClusterRows._ask
    monkeypatch.setattr(cluster, "FAN_OUT", 1)
    monkeypatch.setattr(
        cluster.ClusterRows, "_ask", lambda rows, *r: requests.append(r[0]) or ask(rows, *r)
    )
    assert_same_fit(model().fit(lazy()), in_memory)
    assert set(requests) == {"ranges", "take", "device"}


def test_a_fit_may_be_a_task_on_a_worker_with_one_thread(client, in_memory):
    task = client.submit(lambda unfitted: unfitted.fit(da.from_array(X, 5000)).inertia_, model())
    assert task.result(timeout=60) == in_memory.inertia_


def test_workers_of_another_version_are_refused(client, monkeypatch):
    monkeypatch.setattr(gpuclust, "__version__", "0.0")
    with pytest.raises(RuntimeError, match=r"the client has 0\.0;"):
        model().fit(lazy())


def test_lazy_labels_keep_persisted_rows_alive(client, in_memory):
    table = dd.from_pandas(pd.DataFrame(X), npartitions=2)
    results = [in_memory.predict((data + 0).persist()) for data in (lazy(), table)]
    gc.collect()
    client.submit(abs, 1).result()  # the scheduler has now seen what was released
    for labels in results:
        assert_same_bits(labels.compute(), in_memory.labels_)


def test_two_uses_share_no_task_of_ours(in_memory):
    data = open_data(lazy())
    shared = in_memory.predict(data).dask.keys() & in_memory.transform(data).dask.keys()
    assert shared
    assert not any("_as_matrix" in str(key) for key in shared)


def test_predict_computes_nothing_until_it_is_asked_to(client, in_memory):
    failing = da.from_delayed(dask.delayed(operator.truediv)(1, 0), (5, 3), np.float32)
    labels = in_memory.predict(failing)
    assert (labels.shape, labels.dtype) == ((5,), np.int32)
    with pytest.raises(ZeroDivisionError):
        labels.compute()


def test_workers_keep_their_bounds_between_steps(client):
    with job.open_rows(open_data(lazy()), None, job.Place(), Needs()) as rows:
        lloyd.inertia(rows, X[:6])
        assert_same_bits(lloyd.labels(rows, X[:6]), KMeans(6, init=X[:6]).fit(X[:6]).predict(X))
        assert rows.reduce(lloyd._release, operator.add) == 2


def test_files_are_read_by_the_workers_and_their_ids_stream_through(
    local_cluster, tmp_path, in_memory
):
    for number, part in enumerate(frames()):
        part.assign(id=f"file {number}").to_parquet(tmp_path / f"{number}.parquet")
    files = open_files(tmp_path)
    with on_cluster(local_cluster.scheduler_address, files) as data:
        fitted = model().fit(data)
        ids, labels = zip(*with_ids(files, fitted.labels_), strict=True)
    assert_same_bits(fitted.cluster_centers_, in_memory.cluster_centers_)
    assert_same_bits(np.concatenate(labels), in_memory.labels_)
    assert np.concatenate(ids).tolist() == [f"file {i}" for i in np.repeat(range(6), CHUNKS)]


def test_bad_partitions_are_named(client, in_memory):
    bad, renamed, wider = X.copy(), frames(), frames()
    bad[12_345, 2] = np.nan
    renamed[4], wider[4] = renamed[4].rename(columns={"b": "z"}), wider[4].astype(np.float64)
    with pytest.raises(ValueError, match="NaN at row 12345, column 2"):
        model().fit(lazy(bad))
    assert_freed(client)
    with pytest.raises(ValueError, match="NaN at row 12345, column 2"):
        in_memory.predict(lazy(bad)).compute()
    with pytest.raises(ValueError, match=r"partition 4 of X has the columns \['a', 'z', 'c'\]"):
        model().fit(frame(renamed))
    with pytest.raises(ValueError, match="partition 4 of X holds float64"):
        model().fit(frame(wider))
    with pytest.raises(ValueError, match="sample_weight has -1 at row 9000"):
        model().fit(lazy(), sample_weight=np.where(np.arange(len(X)) == 9000, -1, 1))


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's resident pages")
@pytest.mark.parametrize("source", ["partitions", "file"])
def test_a_worker_holds_more_rows_than_its_dask_memory_limit(tmp_path, in_memory, source):
    rows = da.random.default_rng(0).random((10**7, 32), np.float32, chunks=(200_000, 32))
    options = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": "1GB"}
    fit = KMeans(2, init=np.eye(2, 32), max_iter=2).fit
    with distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as started:
        process = started.workers[0].pid
        if source == "file":
            stored = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", rows.dtype, rows.shape)
            rows.store(stored)
            with on_cluster(started.scheduler_address, open_files(tmp_path)) as data:
                fitted = fit(data)
            (tmp_path / "x.npy").unlink()
        else:
            with distributed.Client(started):
                fitted = fit(rows)
        assert started.workers[0].pid == process  # it was never restarted
    assert fitted.inertia_ == pytest.approx(rows.size / 12, rel=0.05)


def test_labels_keep_the_partitions_of_their_rows(in_memory, tmp_path):
    assert model().fit(lazy()).labels_.chunks == (CHUNKS,)
    assert model().fit(frame(frames())).labels_.chunks == (CHUNKS,)
    assert in_memory.transform(lazy()).chunks == (CHUNKS, (6,))
    assert [len(block.compute()) for block in in_memory.predict(lazy()).blocks] == list(CHUNKS)
    wide = pd.DataFrame(np.tile(X, 4), columns=list("abcdefghijkl"))
    dd.from_pandas(wide, npartitions=8).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)  # Dask merges the files of which it reads few columns
    labelled = table.assign(label=model().fit(table[NAMES]).labels_).compute()
    assert_same_bits(labelled["label"].to_numpy(), in_memory.labels_)


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_shuffled_frame_is_computed_once(request, tmp_path, on_workers):
    def logged(part):
        (tmp_path / uuid.uuid4().hex).touch()
        return part

    if on_workers:
        request.getfixturevalue("client")
    table = dd.from_pandas(pd.DataFrame(X, columns=NAMES), npartitions=5)
    shuffled = table.map_partitions(logged, meta=table._meta).shuffle("a")
    fitted = KMeans(6, init=X[:6], max_iter=3).fit(shuffled)
    assert len(list(tmp_path.iterdir())) == 5
    assert_same_bits(
        fitted.cluster_centers_, KMeans(6, init=X[:6], max_iter=3).fit(X).cluster_centers_
    )
    assert len(fitted.labels_.compute()) == len(X)


def test_a_method_that_needs_all_rows_says_so():
    for data in lazy(), frame(frames()):
        with pytest.raises(TypeError, match="needs all rows in one place"):
            gpuclust.pairwise_distances(data)


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("gpuclust.rows.data.CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:  # bound, but not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with (
            pytest.raises(ConnectionError, match=f"no Dask scheduler answers at {address}"),
            on_cluster(address, None),
        ):
            pytest.fail("connected")


@pytest.mark.parametrize("fan_out", [4, 1])
@pytest.mark.large
def test_a_worker_killed_mid_fit_changes_nothing(
    client, local_cluster, in_memory, monkeypatch, fan_out
):
    monkeypatch.setattr(cluster, "FAN_OUT", fan_out)
    client.wait_for_workers(2)
    victims = [psutil.Process(next(iter(local_cluster.workers.values())).pid)]

    class Killing(Progress):
        def __call__(self, stage, done, total, inner=False):
            if (stage, done) == ("iterating", 3):
                victims.pop().kill()

    monkeypatch.setattr(estimator, "Progress", Killing)
    fitted = model().fit(lazy())
    assert not victims
    assert_same_fit(fitted, in_memory)
