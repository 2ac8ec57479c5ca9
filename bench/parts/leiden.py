"""Leiden on the graph of 15 neighbours. Each contestant returns labels, judged by modularity.

A peer's time leaves out building its own kind of graph. Ours includes checking the matrix.
"""

import functools
import os
from collections.abc import Callable

import numpy as np
import numpy.typing as npt
from scipy import sparse

from bench import data
from bench.job import OURS, Contestant, Job

Call = Callable[[], npt.ArrayLike]
SLACK = 0.002  # of modularity


def neighbor_graph(load: Callable[[], np.ndarray], metric: str = "euclidean") -> sparse.csr_array:
    from gpuclust import kneighbors_graph

    return kneighbors_graph(load(), 15, metric=metric, symmetry="symmetric", recall="auto")


def hubs(n: int = 200_000) -> sparse.csr_array:
    """Degrees with a heavy tail, uneven weights, and 100 groups that keep 70% of their edges."""
    rng = np.random.default_rng(0)
    rows, columns = (n * rng.random((2, 8 * n)) ** 3).astype(np.int32)
    columns = np.where(rng.random(8 * n) < 0.7, columns - columns % 100 + rows % 100, columns)
    edges = sparse.triu(sparse.coo_array((rng.random(8 * n), (rows, columns)), (n, n)), 1)
    return sparse.csr_array(edges + edges.T)


def ours(graph: sparse.csr_array, device: str) -> Call:
    from gpuclust import Leiden

    return lambda: Leiden(affinity="precomputed", random_state=0, device=device).fit_predict(graph)


def networkit(graph: sparse.csr_array) -> Call:
    import networkit as nk

    nk.setNumberOfThreads(int(os.environ["OMP_NUM_THREADS"]))
    edges = sparse.triu(graph).tocoo()
    entries = edges.data, tuple(part.astype(np.uint64) for part in edges.coords)
    own = nk.GraphFromCoo(entries, n=graph.shape[0], weighted=bool(np.ptp(edges.data)))
    return lambda: nk.community.ParallelLeiden(own).run().getPartition().getVector()


def igraph(graph: sparse.csr_array) -> Call:
    from igraph import Graph

    edges = sparse.triu(graph).tocoo()
    own = Graph(graph.shape[0], np.column_stack(edges.coords))
    weights = edges.data.tolist() if np.ptp(edges.data) else None
    return lambda: own.community_leiden("modularity", weights, n_iterations=2).membership


def modularity(graph: sparse.csr_array, labels: npt.ArrayLike) -> float:
    edges, codes = graph.tocoo(), np.unique(labels, return_inverse=True)[1]
    shares = np.bincount(codes, graph.sum(axis=1)) / graph.sum()
    inside = edges.data[codes[edges.row] == codes[edges.col]].sum() / graph.sum()
    return float(inside - shares @ shares)


def embeddings(n: int) -> np.ndarray:
    """200 overlapping topics in 24 hidden dimensions, with noise in all 384, as float16."""
    rng, X = np.random.default_rng(0), np.empty((n, 384), np.float16)
    topics, axes = 1.5 * rng.standard_normal((200, 24), "f4"), rng.standard_normal((24, 384), "f4")
    for part in np.array_split(X, 1 + n // 10_000):
        hidden = rng.choice(topics, len(part)) + rng.standard_normal((len(part), 24), "f4")
        part[:] = hidden @ axes + rng.standard_normal(part.shape, "f4")
    return X


def from_rows(X: np.ndarray, device: str, share: float = 1) -> Callable[[], float]:
    from gpuclust import Leiden

    model = Leiden(metric="cosine", random_state=0, device=device)
    return lambda: model.fit(X[: int(share * len(X))]).modularity_


def _job(
    name: str,
    load: Callable[[], sparse.csr_array],
    contestants: dict[str, Contestant],
    target: float | None,
) -> Job:
    return Job(name, load, contestants, modularity, target, lambda a, b: a >= b - SLACK)


def jobs(device: str) -> list[Job]:
    own: dict[str, Contestant] = {OURS: functools.partial(ours, device=device)}
    fit = functools.partial(from_rows, device=device)
    million = Job(
        "1,000,000 x 384 float16, from the rows",
        functools.partial(embeddings, 1_000_000),
        {OURS: fit, "a tenth of the rows": functools.partial(fit, share=0.1)},
        lambda X, found: found,
        agrees=lambda a, b: a > 0.9,
        memory_target=3,
        growth_target=15,
    )
    if device == "cuda":
        blobs = functools.partial(neighbor_graph, functools.partial(data.blobs, 1_000_000, 8))
        on_cpu = {"our CPU": functools.partial(ours, device="cpu")}
        return [_job("graph of 1,000,000 blobs", blobs, own | on_cpu, 1), million]
    everyone = own | {"NetworKit": networkit, "igraph": igraph}
    graphs = {
        "fashion": functools.partial(neighbor_graph, data.fashion),
        "flights": functools.partial(neighbor_graph, data.flights),
        "sentences": functools.partial(neighbor_graph, data.sentences, "cosine"),
        "noise 30,000 x 16": functools.partial(neighbor_graph, lambda: data.noise(30_000, 16)),
        "200,000 nodes with hubs": hubs,
    }
    return [*(_job(name, load, everyone, 2.5) for name, load in graphs.items()), million]
