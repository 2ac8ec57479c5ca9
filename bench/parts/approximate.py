"""Fifteen neighbours of every row, to a stated recall. Each contestant returns their indices.

A peer cannot aim for a recall, so it gets the cheapest settings that were found to reach it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job

K = 15


def ours(X: np.ndarray, recall: float | None, device: str = "cpu") -> Callable[[], Any]:
    from gpuclust import nearest_neighbors

    return lambda: nearest_neighbors(X, K, recall=recall, device=device).indices


def faiss(X: np.ndarray, n_trees: int, n_rounds: int) -> Callable[[], Any]:
    import faiss

    def search() -> Any:
        rows, graph = faiss.IndexFlatL2(X.shape[1]), faiss.DeterministicNNDescent()
        rows.add(X)
        graph.K, graph.ntrees, graph.max_rounds = K, n_trees, n_rounds
        graph.build(rows)
        return faiss.vector_to_array(graph.ids).reshape(-1, K)

    return search


def true_recall(X: np.ndarray, indices: np.ndarray) -> float:
    """Of 2,000 rows, by products in float64."""
    rows = np.random.default_rng(0).choice(len(X), 2000, replace=False)
    own, nearest = X[rows].astype(float), np.empty((len(rows), 0))
    for part in np.array_split(X, 1 + len(X) // 8192):
        others = part.astype(float)
        table = np.hstack([nearest, np.square(others).sum(axis=1) - 2 * own @ others.T])
        nearest = np.partition(table, K, axis=1)[:, : K + 1].copy()  # the row itself is one of them
    found = X[indices[rows]].astype(float)
    scores = np.einsum("ijk,ijk->ij", found, found - 2 * own[:, None])
    return float(np.mean(scores <= nearest[:, K:] + 1e-9 * np.abs(nearest[:, K:])))


def _job(name: str, load: Any, recall: float, peers: Any, device: str = "cpu", **goals: Any) -> Job:
    contestants = {OURS: functools.partial(ours, recall=recall, device=device), **peers}
    name = f"{name}, recall {recall}"
    return Job(name, load, contestants, true_recall, agrees=lambda a, _: a >= recall, **goals)


def _tenth(X: np.ndarray) -> Callable[[], Any]:
    """Only its time counts: its result has the full shape, but no recall."""
    search = ours(X[: len(X) // 10], 0.95)
    return lambda: np.broadcast_to(search()[:1], (len(X), K))


def jobs(device: str) -> list[Job]:
    million = "embeddings 1,000,000 x 384, float16", functools.partial(data.embeddings, 1_000_000)
    if device == "cuda":
        exact = {"our exact search": functools.partial(ours, recall=None, device=device)}
        return [_job(*million, 0.95, exact, device)]
    return [
        *(
            _job(
                "fashion",
                data.fashion,
                recall,
                {"faiss": functools.partial(faiss, **how)},
                target=2,
            )
            for recall, how in [
                (0.95, {"n_trees": 4, "n_rounds": 1}),
                (0.99, {"n_trees": 8, "n_rounds": 1}),
            ]
        ),
        _job(
            "tokens", data.tokens, 0.95, {"our exact search": functools.partial(ours, recall=None)}
        ),
        _job(*million, 0.95, {"a tenth": _tenth}, growth_target=15, memory_target=2.5),
    ]
