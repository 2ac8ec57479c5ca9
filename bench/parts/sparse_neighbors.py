"""Sparse rows against each other: their ten nearest by cosine, and their silhouette."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from bench import data
from bench.job import OURS, Job

K = 10
Labelled = tuple[sparse.csr_array, np.ndarray]


def random_documents(n: int, length: int = 8) -> sparse.csr_array:
    """Short documents whose words are about as uneven as those of the glosses."""
    rng = np.random.default_rng(0)
    words = (n / 3 * rng.random(n * length) ** 2.5).astype(np.int32)
    indptr = np.arange(0, n * length + 1, length, dtype=np.int32)
    X = sparse.csr_array((1 + rng.random(n * length), words, indptr))
    X.sum_duplicates()
    return X


def with_shared_column(X: sparse.csr_array) -> sparse.csr_array:
    return sparse.hstack([np.ones((X.shape[0], 1)), X], format="csr")


def ours(X: sparse.csr_array, device: str) -> Callable[[], Any]:
    from gpuclust import nearest_neighbors

    return lambda: nearest_neighbors(X, K, metric="cosine", device=device).distances[:, -1]


def sparse_dot_topn(X: sparse.csr_array) -> Callable[[], Any]:
    """It lists the row itself too, and nothing for the rows that share no column."""
    from sparse_dot_topn import sp_matmul_topn

    count = int(os.environ["OMP_NUM_THREADS"])

    def search() -> np.ndarray:
        unit = sparse.csr_matrix(normalize(X))
        top = sp_matmul_topn(unit, unit.T, K + 1, sort=True, n_threads=count if count > 1 else None)
        return 1 - top.data[top.indptr[1:] - 1] * (np.diff(top.indptr) > K)

    return search


def scikit_learn(X: sparse.csr_array) -> Callable[[], Any]:
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(n_neighbors=K, metric="cosine")
    return lambda: model.fit(X).kneighbors()[0][:, -1]


def our_silhouette(problem: Labelled, metric: str) -> Callable[[], Any]:
    from gpuclust.metrics import silhouette_score

    return lambda: silhouette_score(*problem, metric=metric, device="cpu")


def their_silhouette(problem: Labelled, metric: str) -> Callable[[], Any]:
    from sklearn.metrics import silhouette_score

    return lambda: silhouette_score(*problem, metric=metric)


def _search(name: str, load: Callable[[], Any], target: float | None = None, **peers: Any) -> Job:
    contestants = {OURS: functools.partial(ours, device="cpu"), "sparse_dot_topn": sparse_dot_topn}
    return Job(name, load, contestants | peers, lambda _, last: float(last.mean()), target)


def _silhouette(step: int, metric: str, **goals: Any) -> Job:
    contestants = {OURS: functools.partial(our_silhouette, metric=metric)}
    if "target" in goals:
        contestants["scikit-learn"] = functools.partial(their_silhouette, metric=metric)
    return Job(
        f"silhouette of {'every sixth of the' if step > 1 else 'all'} glosses, {metric}",
        lambda: (data.glosses()[::step], data.gloss_topics()[::step]),
        contestants,
        lambda _, score: float(score),
        **goals,
    )


def jobs(device: str) -> list[Job]:
    if device == "cuda":
        job = _search("500,000 short documents, host input", lambda: random_documents(500_000))
        return [job._replace(contestants={OURS: functools.partial(ours, device=device)})]
    slow = {"scikit-learn": scikit_learn}  # it takes minutes for all the glosses
    return [
        _search("neighbours of all glosses", data.glosses, target=2),
        _search("neighbours of every sixth", lambda: data.glosses()[::6], **slow),
        _search("neighbours of long documents", lambda: data.long_documents()[:5000]),
        _search("neighbours of one-hot flights", lambda: data.one_hot_flights()[::12]),
        _search(
            "hard: a column in every row", lambda: with_shared_column(random_documents(50_000))
        ),
        _silhouette(6, "cosine", target=10),
        _silhouette(6, "euclidean", target=3),
        _silhouette(1, "cosine", seconds_target=1),
    ]
