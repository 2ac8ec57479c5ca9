"""Every estimator and method beside its peers, on untuned inputs. The target is to be no slower."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.inputs import INPUTS, SMALL
from bench.job import OURS, Job
from bench.peers import find

Call = Callable[[], Any]
FUZZY_ITERATIONS = 20


def _model(who: str, name: str, k: int, method: str, options: Any, X: Any) -> Call:
    model = find(who, name)(k, **options)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    if who != OURS and name == "KMeans" and len(X) <= 5000:  # our default searches as hard
        model.set_params(n_init=10)
    if method == "weighted fit":
        weights = np.random.default_rng(0).exponential(size=len(X))
        return lambda: model.fit_predict(X, sample_weight=weights)
    if method == "fit":
        return lambda: model.fit_predict(X)
    model.fit(X[:: max(1, len(X) // max(20_000, 2 * k))])
    if method == "predict_proba":
        return lambda: [model.predict_proba(X)]
    return lambda: getattr(model, method)(X)


def _faiss_predict(k: int, X: Any) -> Call:
    model = find("scikit-learn", "KMeans")(k, random_state=0).fit(X[:: max(1, len(X) // 20_000)])
    search = find("faiss", "knn")
    return lambda: search(X, model.cluster_centers_, 1)[1].ravel()


def _fastcluster(k: int, method: str, X: Any) -> Call:
    by_vectors = method in ("ward", "single") and X.shape[1] <= 16  # else the matrix is faster
    link = find("fastcluster", "linkage_vector" if by_vectors else "linkage")
    cut = find("SciPy", "fcluster")
    return lambda: cut(link(X, method), k, "maxclust")


def _scikit_fuzzy(k: int, X: Any) -> Call:
    cmeans, columns = find("scikit-fuzzy", "cmeans"), np.asarray(X).T
    return lambda: cmeans(columns, k, 2, error=0, maxiter=FUZZY_ITERATIONS, seed=0)[1].argmax(0)


def _spread(X: Any, result: Any) -> float:
    """The inertia of labels or of listed memberships, or the mean nearest distance of a table."""
    if isinstance(result, list):
        result = result[0].argmax(axis=1)
    if result.ndim == 2:
        return float(np.square(result.min(axis=1), dtype=float).mean())
    X, counts = np.asarray(X, float), np.maximum(np.bincount(result), 1)
    sums = np.stack([np.bincount(result, column) for column in X.T], axis=1)
    return float(np.square(X - (sums / counts[:, None])[result]).sum())


def job(name: str, shape: str, k: int, method: str = "fit", **options: Any) -> Job:
    title = ", ".join([f"{name} {method}", shape, f"k={k}", *map(str, options.values())])
    alike = [OURS, *["scikit-learn"] * (name != "FuzzyCMeans"), *["intelex"] * (name == "KMeans")]
    contestants = {who: functools.partial(_model, who, name, k, method, options) for who in alike}
    if (name, method, shape) == ("KMeans", "predict", "100,000 x 128"):
        contestants["faiss"] = functools.partial(_faiss_predict, k)
    if name == "AgglomerativeClustering":
        contestants["fastcluster"] = functools.partial(_fastcluster, k, options["linkage"])
    if name == "FuzzyCMeans":
        contestants["scikit-fuzzy"] = functools.partial(_scikit_fuzzy, k)
    # Seeded searches reach different optima, and not all of them minimise the inertia.
    return Job(title, INPUTS[shape], contestants, _spread, 1, lambda a, b: a <= 1.25 * b + 1e-6)


def jobs(device: str) -> list[Job]:
    if device == "cuda":
        return []
    sizes = [3, 5, 7, 10, 10, 6, 30, 4, 2, 30, 20, 9, 20, 12]
    graph, frame = {"affinity": "nearest_neighbors"}, "frame 150,000 x 11"
    return [
        *(job("KMeans", shape, k) for shape, k in zip(INPUTS, sizes, strict=True)),
        job("KMeans", "40,000 x 12", 16_384, max_iter=5, init="random", n_init=1),
        job("KMeans", "9,000 x 20", 10, n_init=1),
        job("KMeans", frame, 9, "weighted fit"),
        job("KMeans", "100 x 2", 3, "predict"),
        job("KMeans", "sorted 200,000 x 3", 12, "predict"),
        job("KMeans", "100,000 x 128", 4, "predict"),
        job("KMeans", "100,000 x 128", 500, "predict"),
        job("KMeans", "Fortran 60,000 x 40", 20, "transform"),
        *(
            job(name, shape, 5)
            for name in ("MiniBatchKMeans", "BisectingKMeans", "GaussianMixture")
            for shape in (*SMALL, frame, "uint8 60,000 x 64")
        ),
        job("MiniBatchKMeans", "40,000 x 12", 30, "transform"),
        job("BisectingKMeans", "100,000 x 128", 16, "predict"),
        job("GaussianMixture", "100 x 2", 3, "predict"),
        job("GaussianMixture", frame, 9, "predict"),
        job("GaussianMixture", "40,000 x 12", 30, "predict_proba", covariance_type="diag"),
        *(
            job("FuzzyCMeans", shape, 5, m=2, init="random", max_iter=FUZZY_ITERATIONS, tol=0)
            for shape in (*SMALL, "25,000 x 5")
        ),
        *(job("SpectralClustering", shape, 5, **graph) for shape in (*SMALL, "4,000 x 6")),
        job("SpectralClustering", "100 x 2", 3),
        job("SpectralClustering", "4,000 x 6", 7, gamma=0.1),
        *(
            job("AgglomerativeClustering", shape, 5, linkage=linkage)
            for linkage in ("ward", "average", "single")
            for shape in (*SMALL, "4,000 x 6", "2,000 x 1,536")
        ),
    ]
