"""``gpuclust warm``: compile every kernel ahead, by small jobs that take each route."""

import itertools
import logging
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import sparse

import gpuclust
from gpuclust.backends import DeviceError, cuda_backend
from gpuclust.host.progress import Progress, report
from gpuclust.host.threads import thread_count
from gpuclust.host.types import Floats
from gpuclust.selfcheck import hard_rows

Job = Callable[[Floats], None]  #: takes 20,000 rows of 256 features, and uses what it needs
NORMS = {"euclidean": None, "cityblock": None, "chebyshev": None, "minkowski": 3}  #: with their p


def _kmeans(X: Floats) -> None:
    for d, k in (2, 3), (2, 300), (16, 64), (256, 2), (256, 100):
        gpuclust.KMeans(k, max_iter=3).fit(X[:, :d]).transform(X[:9, :d])
    gpuclust.KMeans(512, init="two-level", max_iter=0).fit(np.tile(X[:4000, :8], 32))
    for kind in gpuclust.KMeans, gpuclust.MiniBatchKMeans, gpuclust.BisectingKMeans:
        kind(4, metric="cosine").fit(X[:2000, :3]).predict(X[:9, :3])
        kind(4, init="random").fit(X[:2000, :3], sample_weight=X[:2000, 0])


def _mixtures(X: Floats) -> None:
    gpuclust.GaussianMixture(3).fit(X[:2000, :3]).predict(X[:9, :3])
    gpuclust.FuzzyCMeans(3).fit(X[:2000, :3])


def _neighbors(X: Floats) -> None:
    for metric, p in NORMS.items():
        gpuclust.nearest_neighbors(X[:2000, :3], 5, metric=metric, p=p)
    gpuclust.nearest_neighbors(X[:2000], 5, X[:500])
    gpuclust.nearest_neighbors(X, 5, recall=0.6)
    gpuclust.pairwise_distances(X[:200])


def _linkage(X: Floats) -> None:
    for method in "ward", "average", "complete", "single":
        for rows in X[:100, :2], X[:8000, :2], X[:3000, :64]:
            gpuclust.AgglomerativeClustering(linkage=method).fit(rows)
        gpuclust.linkage(X[:100, :2], method, connectivity=gpuclust.grid_to_graph(10, 10))
        gpuclust.linkage(gpuclust.pairwise_distances(X[:100]), method, "precomputed")
    gpuclust.linkage(X[:, :2], "complete")
    gpuclust.DivisiveClustering(3).fit(X[:1000, :2])


def _density(X: Floats) -> None:
    for metric, p in NORMS.items():
        for rows in X[:3000, :3], X[:1000]:
            gpuclust.DBSCAN("auto", metric=metric, p=p).fit(rows).predict(rows[:9])
            gpuclust.radius_neighbors_graph(rows, 1, metric=metric, p=p)
    gpuclust.DBSCAN("auto").fit(X[:3000, :128])
    for rows in X[:3000, :3], X[:3000], X.reshape(-1, 2)[: 2**17]:
        gpuclust.HDBSCAN().fit(rows).predict(rows[:9])
    gpuclust.HDBSCAN(40).fit(X[:3000, :3])
    for kind in gpuclust.DBSCAN, gpuclust.HDBSCAN:
        kind(metric="precomputed").fit(gpuclust.pairwise_distances(X[:100]))


def _graphs(X: Floats) -> None:
    for affinity, d in ("nearest_neighbors", 2), ("nearest_neighbors", 20), ("rbf", 2):
        gpuclust.SpectralClustering(7, affinity=affinity).fit(X[:3000, :d])
    gpuclust.laplacian(gpuclust.img_to_graph(X[:20, :20], gamma=1e-3), normed=True)
    gpuclust.SpectralClustering(2, affinity="nearest_neighbors").fit(X[:3000, :20])
    gpuclust.Leiden().fit(X[:, :3]).predict(X[:9, :3])
    gpuclust.Leiden(affinity="precomputed").fit(gpuclust.grid_to_graph(20, 20))


def _reductions(X: Floats) -> None:
    gpuclust.PCA(2).fit_transform(X[:1000])
    for n_components in 2, 5:
        gpuclust.UMAP(n_components=n_components, n_epochs=11).fit(X[:500]).transform(X[:9])


def _sparse(X: Floats) -> None:
    rows = sparse.csr_array(X[:2000] * (X[:2000] * 7 % 11 < 0.5) + X[:2000] * (X[0] == X[0, 0]))
    labels = gpuclust.KMeans(20, metric="cosine").fit_predict(rows)
    for kind in gpuclust.MiniBatchKMeans, gpuclust.BisectingKMeans, gpuclust.PCA:
        kind(2).fit_transform(rows)
    for metric in "cosine", "euclidean":
        gpuclust.metrics.silhouette_score(rows, labels, metric=metric)
        gpuclust.HDBSCAN(metric=metric).fit(rows)
    gpuclust.DBSCAN().fit(rows)
    gpuclust.pairwise_distances(rows[:100, ::-1])  # whose columns are out of order


def _scores(X: Floats) -> None:
    labels, scores = np.arange(2000) % 5, gpuclust.metrics
    for d, metric in itertools.product((3, 64), ("euclidean", "cosine")):
        scores.silhouette_score(X[:2000, :d], labels, metric=metric)
    for by_data in scores.davies_bouldin_score, scores.dbcv_score:
        by_data(X[:2000, :3], labels)
    for by_labels in scores.adjusted_rand_score, scores.adjusted_mutual_info_score:
        by_labels(labels, labels // 2)
    gpuclust.choose_k(X[:200, :3], (1, 2, 3))


JOBS: tuple[Job, ...] = (
    *(_kmeans, _neighbors, _mixtures, _linkage, _density, _graphs, _sparse, _reductions, _scores),
)
DTYPES = "float32", "float64"


def run_job(job: Job, dtype: str) -> None:
    logging.getLogger("gpuclust").setLevel(logging.ERROR)  # this is no surprise here
    with warnings.catch_warnings(action="ignore"):
        job(hard_rows(20_000, 256, dtype))


def run() -> None:
    """Fill the CPU's cache on all cores, and then let the first card compile and check its own."""
    began, tasks = time.monotonic(), [(job, dtype) for dtype in DTYPES for job in JOBS]
    n_processes, context = min(thread_count(), len(tasks)), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(n_processes, context, _use_the_cpu) as pool, Progress():
        for done, _ in enumerate(pool.map(run_job, *zip(*tasks, strict=True)), 1):
            report("compiling", done, len(tasks))
    print(f"cpu     compiled in {time.monotonic() - began:.0f} s")
    try:
        card = cuda_backend()
    except DeviceError:
        return
    failed = [name for name, passed in card.self_checks() if not passed]
    if failed:
        raise DeviceError(f"{card.name} failed the self-checks {', '.join(failed)}")
    print(f"{card.name:7} compiled and checked")


def _use_the_cpu() -> None:
    os.environ["GPUCLUST_DEVICE"] = "cpu"
