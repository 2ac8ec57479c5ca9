"""k-means on sparse rows: short and long documents, a one-hot table, and a million documents."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bench import data
from bench.job import OURS, Job
from bench.peers import find

SETS = {
    "glosses": (data.glosses, 12),
    "long documents": (data.long_documents, 4),
    "one-hot flights": (data.one_hot_flights, 4),
}


def million_documents() -> sparse.csr_array:
    """1,000,000 x 100,000, with 50 terms a row: 0.6 GB. Half of them follow one of 100 topics."""
    n, length, rng = 1_000_000, 50, np.random.default_rng(0)
    columns = np.empty((n, length), np.int32)
    for part in np.array_split(columns, 200):
        ranks = (2000 ** rng.random(part.shape)).astype(np.int32)
        ranks[:, ::2] += 20 * rng.integers(100, size=(len(part), 1), dtype=np.int32)
        part[:] = ranks % 2000 * length + np.arange(length)  # distinct, and in no order
    indptr = np.arange(0, columns.size + 1, length, dtype=np.int32)
    return sparse.csr_array((rng.random(columns.size), columns.ravel(), indptr), (n, 100_000))


def start(X: sparse.csr_array, k: int) -> np.ndarray:
    """Random rows, at lengths that differ a little, so that rounding settles no tie."""
    rng = np.random.default_rng(1)
    return X[rng.choice(X.shape[0], k, replace=False)].toarray() * (1 - rng.random((k, 1)) / 100)


def inertia(X: sparse.csr_array, centres: Any) -> float:
    """Over at most 200,000 evenly spaced rows."""
    rows = X[:: -(-X.shape[0] // 200_000)]
    scores = (centres**2).sum(axis=1) - 2 * (rows @ centres.T)
    return float(scores.min(axis=1).sum() + (rows.data**2).sum())


def fit(
    X: sparse.csr_array, who: str, name: str, k: int, given: bool = False, **options: Any
) -> Callable[[], Any]:
    if given:
        options |= {"init": start(X, k), "n_init": 1, "max_iter": 30, "tol": 0}
    model = find(who, name)(k, random_state=0, **options)
    return lambda: model.fit(X).cluster_centers_


def jobs(device: str) -> list[Job]:
    def job(title: str, load: Any, target: float | None, name: str = "KMeans", **how: Any) -> Job:
        call = functools.partial(fit, name=name, **how)
        contestants = {
            OURS: functools.partial(call, who=OURS, device=device),
            "scikit-learn": functools.partial(call, who="scikit-learn"),
        }
        # One seed is fitted, and the inertias of two seeds differ by about 0.2%.
        as_low = lambda ours, theirs: ours <= (1.002 if target else 1.01) * theirs  # noqa: E731
        return Job(title, load, contestants, inertia, target, as_low)

    found = [
        job(
            f"{title}, k={k}, {kind}",
            load,
            target if k == 100 else None,
            k=k,
            given=kind != "default",
        )
        for title, (load, target) in SETS.items()
        for k in (100, 10)
        for kind in ("30 iterations", "default")
    ]
    found += [
        job(f"glosses, k=100, {name}", data.glosses, None, name, k=100)
        for name in ("MiniBatchKMeans", "BisectingKMeans")
    ]
    large = functools.partial(fit, who=OURS, name="KMeans", k=100, metric="cosine", device=device)
    # The target is 2 GB beyond the input and the 0.3 GB of the libraries.
    title = "memory: 1M documents x 100,000 terms (0.6 GB), k=100, cosine"
    return [*found, Job(title, million_documents, {OURS: large}, inertia, memory_target=2.9)]
