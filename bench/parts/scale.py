"""Data beyond memory and beyond one process, and `MiniBatchKMeans`.

The last column is the inertia, except where a job's name says otherwise.
"""

import functools
import importlib
import operator
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import gpuclust
from bench import data
from bench.job import OURS, Job
from bench.parts.lloyd import inertia

_clients: list[Any] = []  # kept open until the process ends
LIMIT = 400_000_000  # bytes; the interpreter and its libraries take a good part of it
Call = Callable[[], Any]


def _on_disk(n: int, d: int, dtype: type = np.float32) -> np.ndarray:
    """Blobs, mapped from a nameless file that is in the page cache."""
    with tempfile.TemporaryFile() as file:
        data.blobs(n, d).astype(dtype, copy=False).tofile(file)
        file.flush()
        return np.memmap(file, dtype, "r", shape=(n, d))


def from_file(X: np.ndarray, k: int, in_memory: bool, **options: Any) -> Call:
    X = np.array(X) if in_memory else X
    model = gpuclust.KMeans(k, max_iter=10, tol=0, random_state=0, **options)
    model.fit(X[:50_000])  # a slow contestant gets no other warm-up
    return lambda: model.fit(X).cluster_centers_


def from_folder(X: np.ndarray, k: int, parquet: bool, device: str) -> Call:
    """One file, of separate columns if it is Parquet. Decoding it is part of the fit."""
    folder = tempfile.TemporaryDirectory()
    if parquet:
        pd.DataFrame(X).add_prefix("x").to_parquet(Path(folder.name, "X.parquet"))
    else:
        np.save(Path(folder.name, "X.npy"), X)
    model = gpuclust.KMeans(k, max_iter=10, tol=0, random_state=0, device=device)
    return lambda: model.fit(folder.name).cluster_centers_


def peak_share(X: np.ndarray, k: int, device: str) -> Call:
    """The peak of anonymous memory during a fit, over the limit."""
    from gpuclust.host.memory import anonymous_memory

    fit = from_file(X, k, False, memory_limit=LIMIT, device=device)

    def call() -> float:
        thread, peak = threading.Thread(target=fit), 0
        thread.start()
        while thread.is_alive():
            peak = max(peak, anonymous_memory())
            time.sleep(0.005)
        return peak / LIMIT

    return call


def seeding_share(X: np.ndarray, k: int, device: str) -> Call:
    """The share of a default fit that goes on sampling, seeding and the search."""
    from gpuclust.kmeans import fit

    starts, spent = fit._starts, []

    def timed(*arguments: Any) -> list[Any]:
        began, found = time.perf_counter(), list(starts(*arguments))
        spent.append(time.perf_counter() - began)
        return found

    def call() -> float:
        began = time.perf_counter()
        gpuclust.KMeans(k, random_state=0, memory_limit="1GB", device=device).fit(X)
        return spent[-1] / (time.perf_counter() - began)

    fit._starts = timed
    return call


def _cluster(X: np.ndarray, n_workers: int) -> Any:
    """`X` spread over one-thread worker processes."""
    import dask.array as da
    from distributed import Client, wait

    client = Client(
        n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    _clients.append(client)
    parts = np.array_split(X, 8)
    futures = client.scatter(parts)
    blocks = [da.from_delayed(f, p.shape, p.dtype) for f, p in zip(futures, parts, strict=True)]
    wait(spread := da.concatenate(blocks).persist())
    return spread


def on_workers(X: np.ndarray, k: int, n_workers: int, module: str = "gpuclust") -> Call:
    spread = _cluster(X, n_workers)
    model = importlib.import_module(module).KMeans(k, init=X[:k].copy(), max_iter=30, tol=0)
    clone(model).set_params(max_iter=1).fit(spread)  # workers import and load their code
    return lambda: model.fit(spread).cluster_centers_


def round_milliseconds(X: np.ndarray, k: int) -> Call:
    """What one iteration costs on two workers that have next to no rows."""
    from gpuclust.kmeans import lloyd
    from gpuclust.rows.budget import Needs
    from gpuclust.rows.data import open_data
    from gpuclust.rows.job import Place, open_rows

    spread = open_data(_cluster(X, 2))

    def median_round() -> float:
        times, centres = [], X[:k].copy()
        with open_rows(spread, None, Place("cpu"), Needs()) as rows:
            for _ in range(40):
                began = time.perf_counter()
                rows.reduce(lloyd._sums, operator.add, centres, rows.grid)
                times.append(1000 * (time.perf_counter() - began))
        return statistics.median(times)

    return median_round


def minibatch(X: np.ndarray, module: str, k: int, **options: Any) -> Call:
    kind = importlib.import_module(module).MiniBatchKMeans
    return lambda: [kind(k, random_state=s, **options).fit(X).cluster_centers_ for s in range(3)]


def jobs(device: str) -> list[Job]:
    partial = functools.partial

    def figure(name: str, load: Any, contestant: Any) -> Job:
        return Job(name, load, {OURS: contestant}, lambda _, found: found)

    def streamed(d: int, k: int) -> list[Job]:
        load, shape = partial(_on_disk, LIMIT // d, d), f"{LIMIT // d:,} x {d}, k={k}"
        contestants = {
            OURS: partial(from_file, k=k, in_memory=False, memory_limit=LIMIT, device=device),
            "gpuclust in memory": partial(from_file, k=k, in_memory=True, device=device),
        }
        peak = partial(peak_share, k=k, device=device)
        return [
            Job(f"file of 4x the limit: {shape}", load, contestants, inertia, 0.5, operator.eq),
            figure(f"peak memory over the limit, at most 1: {shape}", load, peak),
        ]

    def mini(name: str, load: Any, k: int) -> Job:
        contestants = {
            OURS: partial(minibatch, module="gpuclust", k=k, device=device),
            "scikit-learn": partial(minibatch, module="sklearn.cluster", k=k),
        }
        mean = lambda X, found: statistics.mean(inertia(X, each) for each in found)  # noqa: E731
        return Job(f"mini-batch: {name}, k={k}", load, contestants, mean, 2, operator.le)

    def workers(name: str, target: float, peer: Any) -> Job:
        contestants = {OURS: partial(on_workers, k=256, n_workers=2), name: partial(peer, k=256)}
        title = f"two workers against {name}: noise 1M x 32, k=256"
        return Job(title, partial(data.noise, 1_000_000, 32), contestants, inertia, target)

    found = [
        *streamed(32, 100),
        *streamed(256, 100),
        Job(
            "Parquet of separate columns: 1M x 32, k=100",
            partial(data.blobs, 1_000_000, 32),
            {
                name: partial(from_folder, k=100, parquet=name == OURS, device=device)
                for name in (OURS, "gpuclust from .npy")
            },
            inertia,
            0.5,
            operator.eq,
        ),
        figure(
            "seeding's share of the time, at most 0.33: 500,000 x 768 float16, k=1024",
            partial(_on_disk, 500_000, 768, np.float16),
            partial(seeding_share, k=1024, device=device),
        ),
    ]
    if device == "cuda":
        return found
    return [
        *found,
        workers("one worker", 1.6, partial(on_workers, n_workers=1)),
        workers("dask-ml", 3, partial(on_workers, n_workers=2, module="dask_ml.cluster")),
        *(
            figure(
                f"round trip in milliseconds: {d} features, k={k}",
                partial(data.noise, 4096, d),
                partial(round_milliseconds, k=k),
            )
            for d, k in [(8, 8), (128, 1024)]
        ),
        mini("places", data.places, 100),
        mini("flights", data.flights, 50),
        mini("pixels", data.pixels, 16),
        mini("fashion", data.fashion, 20),
        mini("tokens", data.tokens, 256),
        mini("blobs 3,000 x 4", partial(data.blobs, 3000, 4, 5), 5),
    ]
