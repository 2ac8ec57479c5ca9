"""UMAP at 15 neighbours, alone and in the pipelines that end in labels."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from bench import data
from bench.job import OURS, Job

K, N_PROBES = 15, 1000
WARM_ROWS = 4200  # on which umap-learn compiles its approximate search too, before it is timed
Labelled = tuple[np.ndarray, np.ndarray]

SETS: dict[str, tuple[Callable[[], Labelled], str]] = {
    "fashion": (lambda: (data.fashion(), data.fashion_classes()), "euclidean"),
    "sentences": (lambda: (data.sentences(), data.sentence_corpus().topics), "cosine"),
    "cells": (lambda: (data.cells(), data.cell_types()), "euclidean"),
}


def _peer(module: str) -> Any:
    threads = os.environ["OMP_NUM_THREADS"]
    os.environ["RAYON_NUM_THREADS"] = threads
    importlib.import_module("numba").set_num_threads(int(threads))
    return importlib.import_module(module)


def _warmed(call: Callable[[np.ndarray], Any], X: np.ndarray) -> Callable[[], Any]:
    call(X[:WARM_ROWS])
    return lambda: call(X)


def ours(rows: Labelled, metric: str, device: str = "cpu", **options: Any) -> Callable[[], Any]:
    from gpuclust import UMAP

    X = importlib.import_module("cupy").asarray(rows[0]) if device == "cuda" else rows[0]
    model = UMAP(metric=metric, random_state=0, device=device, **options)
    return lambda: Y.get() if hasattr(Y := model.fit_transform(X), "get") else Y


def umap_learn(rows: Labelled, metric: str, **options: Any) -> Callable[[], Any]:
    """Without a seed, which would turn its threads off."""
    kind = _peer("umap").UMAP
    return _warmed(lambda X: kind(metric=metric, **options).fit_transform(X), rows[0])


def fastumap(rows: Labelled, metric: str) -> Callable[[], Any]:
    return functools.partial(_peer("fastumap").umap_project, rows[0], 2, metric=metric)


def umapers(rows: Labelled, metric: str) -> Callable[[], Any]:
    return functools.partial(_peer("umapers").Umap(metric=metric).fit_transform, rows[0])


def manifolds(rows: Labelled, metric: str) -> Callable[[], Any]:
    n_epochs = 500 if len(rows[0]) <= 10_000 else 200
    options = {"metric": metric, "min_dist": 0.1, "n_epochs": n_epochs, "ann": "nndescent"}
    return functools.partial(_peer("manifolds_rs").UMAP(**options).fit_transform, rows[0])


def trustworthiness(rows: Labelled, Y: np.ndarray) -> float:
    """Of a sample's neighbours on the map, ranked among all rows. Unit rows rank as by cosine."""
    X, n = rows[0], len(Y)
    probes = np.random.default_rng(0).permutation(n)[:N_PROBES]
    near = NearestNeighbors(n_neighbors=K + 1).fit(Y).kneighbors(Y[probes])[1][:, 1:]
    squares, excess = np.einsum("ij,ij->i", X, X), 0
    for some in np.array_split(np.arange(len(probes)), 20):
        for row, listed in zip(squares - 2 * X[probes[some]] @ X.T, near[some], strict=True):
            excess += np.maximum(np.searchsorted(np.sort(row), row[listed]) - K, 0).sum()
    return 1 - 2 * excess / (len(probes) * K * (2 * n - 3 * K - 1))


def accuracy(rows: Labelled, Y: np.ndarray) -> float:
    """Of a vote of each row's neighbours on the map."""
    return float(np.mean(KNeighborsClassifier(K).fit(Y, rows[1]).predict(None) == rows[1]))


def agreement(rows: Labelled, labels: np.ndarray) -> float:
    return adjusted_mutual_info_score(rows[1], labels)


def our_density(rows: Labelled, metric: str, size: int) -> Callable[[], Any]:
    from gpuclust import HDBSCAN

    reduce = ours(rows, metric, n_components=5, min_dist=0)
    return lambda: HDBSCAN(size, 10, device="cpu").fit_predict(reduce())


def their_density(rows: Labelled, metric: str, size: int) -> Callable[[], Any]:
    from hdbscan import HDBSCAN

    reduce = umap_learn(rows, metric, n_components=5, min_dist=0)
    return lambda: HDBSCAN(size, 9).fit_predict(reduce())  # it does not count the row itself


def our_pipeline(rows: Labelled) -> Callable[[], Any]:
    from gpuclust import PCA, UMAP, Leiden

    def run() -> np.ndarray:
        reduced = PCA(50, device="cpu").fit_transform(rows[0])
        UMAP(random_state=0, device="cpu").fit(reduced)
        return Leiden(random_state=0, device="cpu").fit_predict(reduced)

    return run


def their_pipeline(rows: Labelled) -> Callable[[], Any]:
    """One search by pynndescent serves both the labels and the map."""
    import igraph
    from scipy import sparse
    from sklearn.decomposition import PCA

    umap = _peer("umap")

    def run(X: np.ndarray) -> np.ndarray:
        links = sparse.triu(umap.UMAP().fit(PCA(50).fit_transform(X)).graph_).tocoo()
        graph = igraph.Graph(len(X), np.c_[links.row, links.col])
        return np.array(graph.community_leiden("modularity", links.data).membership)

    return _warmed(run, rows[0])


def _within(margin: float) -> Callable[[float, float], bool]:
    return lambda ours, theirs: ours >= theirs - margin


def _blobs(n: int, d: int) -> Labelled:
    return data.blobs(n, d), np.zeros(n, int)


def _map_job(name: str, title: str, quality: Any, margin: float, target: Any, **peers: Any) -> Job:
    load, metric = SETS[name]
    calls = {OURS: ours} | {who.replace("_", "-"): peer for who, peer in peers.items()}
    contestants = {who: functools.partial(call, metric=metric) for who, call in calls.items()}
    return Job(f"{name}, {title}", load, contestants, quality, target, _within(margin))


def _density_job(name: str, size: int) -> Job:
    load, metric = SETS[name]
    calls = {OURS: our_density, "umap-learn, hdbscan": their_density}
    contestants = {
        who: functools.partial(call, metric=metric, size=size) for who, call in calls.items()
    }
    return Job(f"{name}, UMAP to 5 and HDBSCAN", load, contestants, agreement, None, _within(0.02))


def jobs(device: str) -> list[Job]:
    def blobs(n: int, d: int, **others: Any) -> dict[str, Any]:
        call = functools.partial(ours, metric="euclidean", device=device)
        return {"data": functools.partial(_blobs, n, d), "contestants": {OURS: call, **others}}

    if device == "cuda":
        return [Job("blobs 1M x 32", **blobs(1_000_000, 32), quality=trustworthiness)]
    adam = functools.partial(umap_learn, optimizer="adam")
    newer = {"umap_learn_adam": adam, "fastumap": fastumap, "umapers": umapers}
    newer["manifolds_rs"] = manifolds
    found = []
    for name in "fashion", "sentences":
        found += [
            _map_job(name, "trustworthiness", trustworthiness, 0.005, 8, umap_learn=umap_learn),
            _map_job(name, "accuracy", accuracy, 0.01, 8, umap_learn=umap_learn),
            _map_job(name, "newer peers", trustworthiness, 0.005, 2, **newer),
        ]
    found += map(_density_job, ("fashion", "sentences", "cells"), (500, 15, 15))
    pipelines = {OURS: our_pipeline, "scikit-learn, umap-learn, igraph": their_pipeline}
    name, load = "fashion, from pixels to labels and a map", SETS["fashion"][0]
    return [*found, Job(name, load, pipelines, agreement, 8, _within(0.02))]
