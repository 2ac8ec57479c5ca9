"""Jobs with default options, whose results must have the same bits everywhere."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy import sparse

import gpuclust
from gpuclust.selfcheck import digest_of, hard_rows

Check = Callable[[int, str], list[npt.ArrayLike]]  #: from a number of rows and a device to results
CHECK_ROWS = 20_011  # past the size at which fits sample, and no multiple of any tile


def _fit(
    name: str, d: int, kept: str, dtype: type = np.float32, thinning: int = 1, **options: object
) -> Check:
    """`thinning` takes fewer rows, for the methods whose cost grows faster than they do."""

    def run(n: int, device: str) -> list[npt.ArrayLike]:
        X = hard_rows(max(n // thinning, min(n, 300)), d, dtype)
        model = getattr(gpuclust, name)(device=device, **options)
        return [model.fit_predict(X), *(getattr(model, attribute) for attribute in kept.split())]

    return run


def _distances(n: int, device: str) -> list[npt.ArrayLike]:
    X = hard_rows(min(n, 500), 19)
    metrics = "euclidean", "cityblock", "chebyshev", "correlation", "gaussian"
    tables = [gpuclust.pairwise_distances(X, X[:9], metric, device=device) for metric in metrics]
    return [*tables, gpuclust.pairwise_distances(X, X[:9], "minkowski", p=3, device=device)]


def _neighbors(d: int, recall: float | None = None) -> Check:
    return lambda n, device: list(
        gpuclust.nearest_neighbors(hard_rows(n, d), 7, recall=recall, device=device)
    )


def _sparse_rows(n: int) -> sparse.csr_array:
    values = hard_rows(n, 4)
    columns = (7 * values).astype(np.int32).ravel()
    return sparse.csr_array((values.ravel(), columns, np.arange(0, 4 * n + 1, 4, dtype=np.int32)))


def _sparse_centres(n: int, device: str) -> list[npt.ArrayLike]:
    model = gpuclust.KMeans(7, n_init=1, metric="cosine", device=device, **_SEEDED)
    return [model.fit_predict(_sparse_rows(n)), model.cluster_centers_, model.inertia_]


def _sparse_pairs(n: int, device: str) -> list[npt.ArrayLike]:
    X = _sparse_rows(n)
    found = gpuclust.nearest_neighbors(X, 7, X[:30], metric="cosine", device=device)
    scores = gpuclust.metrics.silhouette_samples(X[:500], np.arange(min(n, 500)) % 5, device=device)
    return [*found, scores]


def _principal_axes(n: int, device: str) -> list[npt.ArrayLike]:
    X = hard_rows(n, 19)
    model = gpuclust.PCA(4, device=device).fit(X)
    return [model.mean_, model.components_, model.transform(X)]


def _umap(n: int, device: str) -> list[npt.ArrayLike]:
    X, model = hard_rows(n, 4), gpuclust.UMAP(n_epochs=20, random_state=0, device=device)
    return [model.fit_transform(X), model.transform(X[:9] + 1)]


def _places(n: int, device: str) -> list[npt.ArrayLike]:
    X = (hard_rows(n, 2, np.float64) - 1035) / 25
    model = gpuclust.KMeans(4, init=X[:4], max_iter=3, metric="haversine", device=device).fit(X)
    return [model.labels_, model.cluster_centers_, model.transform(X)]


def _scores(n: int, device: str) -> list[npt.ArrayLike]:
    X, labels, scores = hard_rows(n, 4), np.arange(n) % 5, gpuclust.metrics
    return [
        scores.silhouette_samples(X, labels, device=device),
        scores.davies_bouldin_score(X, labels, device=device),
        scores.v_measure_score(labels, np.arange(n) % 15, device=device),
    ]


_CENTRES = "cluster_centers_ inertia_"
_SEEDED: dict[str, Any] = {"random_state": 0, "max_iter": 6}
_MIXTURE: dict[str, Any] = {"n_components": 5, "random_state": 0, "tol": 0.01}
_NEIGHBORS: dict[str, Any] = {"affinity": "nearest_neighbors", "random_state": 0, "n_init": 1}

#: A fit's first result is its labels. In `USES_LAPACK`, only those are equal between machines.
CHECKS: dict[str, Check] = {
    "pairwise_distances": _distances,
    "KMeans, few features": _fit("KMeans", 3, _CENTRES, n_clusters=7, **_SEEDED),
    "KMeans, many features": _fit("KMeans", 50, _CENTRES, n_clusters=20, n_init=1, **_SEEDED),
    "KMeans, cosine, float64": _fit(
        "KMeans", 5, _CENTRES, np.float64, n_clusters=4, n_init=2, metric="cosine", **_SEEDED
    ),
    "KMeans, sparse": _sparse_centres,
    "MiniBatchKMeans": _fit("MiniBatchKMeans", 3, _CENTRES, n_clusters=4, n_init=1, **_SEEDED),
    "BisectingKMeans": _fit("BisectingKMeans", 3, _CENTRES, n_clusters=4, **_SEEDED),
    "FuzzyCMeans": _fit("FuzzyCMeans", 4, "cluster_centers_", n_clusters=5, random_state=0),
    "GaussianMixture": _fit("GaussianMixture", 4, "means_ covariances_", **_MIXTURE),
    "SpectralClustering": _fit("SpectralClustering", 2, "embedding_", n_clusters=4, **_NEIGHBORS),
    **{
        f"{method} linkage": _fit(
            "AgglomerativeClustering", 3, "linkage_matrix_", n_clusters=5, linkage=method
        )
        for method in ("ward", "single", "average", "complete")
    },
    "DivisiveClustering": _fit(
        "DivisiveClustering", 3, "linkage_matrix_", thinning=8, n_clusters=4
    ),
    "UMAP": _umap,
    "DBSCAN": _fit("DBSCAN", 3, "core_sample_indices_ eps_", eps="auto"),
    "haversine": _places,
    "HDBSCAN": _fit("HDBSCAN", 3, "single_linkage_tree_ probabilities_ outlier_scores_"),
    "neighbours, few features": _neighbors(3),
    "neighbours, many features": _neighbors(70),
    "neighbours, approximate": _neighbors(256, recall=0.6),
    "Leiden": _fit("Leiden", 3, "modularity_", random_state=0),
    "neighbours, sparse": _sparse_pairs,
    "PCA": _principal_axes,
    "scores": _scores,
}
USES_LAPACK = ("GaussianMixture", "PCA", "SpectralClustering")


def fingerprint(name: str, device: str, n_rows: int, portable: bool = False) -> str:
    """A hash of a check's results. A `portable` one is also equal between machines."""
    results = CHECKS[name](n_rows, device)[: 1 if portable and name in USES_LAPACK else None]
    return digest_of(results)
