"""Every function beside its peers, on untuned inputs. The target is to be no slower."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.inputs import INPUTS, SMALL, bands
from bench.job import OURS, Contestant, Job
from bench.peers import find

Call = Callable[[], Any]
K = 15


def _named(who: str, name: str, pick: Any = None, **options: Any) -> Contestant:
    """The function of that name on the job's arguments; `pick` takes the result from its answer."""

    def contestant(arguments: tuple[Any, ...]) -> Call:
        call = functools.partial(find(who, name), *arguments, **options)
        return (lambda: pick(call())) if pick else call

    return contestant


def _total(_: Any, result: Any) -> float:
    return float(abs(result).sum(dtype=float) if np.ndim(result) else result)


def _job(title: str, arguments: Call, contestants: Any, quality: Any = _total) -> Job:
    return Job(title, arguments, contestants, quality, 1)


def _alike(
    name: str, label: str, arguments: Call, peer: str = "scikit-learn", **options: Any
) -> Job:
    contestants = {who: _named(who, name, **options) for who in (OURS, peer)}
    return _job(", ".join([name, label, *map(str, options.values())]), arguments, contestants)


def distances(shape: str, metric: str = "euclidean", **options: Any) -> Job:
    job = _alike(
        "pairwise_distances", shape, lambda: (INPUTS[shape](),) * 2, metric=metric, **options
    )
    job.contestants["SciPy"] = _named("SciPy", "cdist", metric=metric, **options)
    return job


def graph(shape: str, **options: Any) -> Job:
    arguments = lambda: (INPUTS[shape](), K)  # noqa: E731
    return _alike("kneighbors_graph", shape, arguments, mode="distance", **options)


def _searched(who: str, arguments: tuple[Any, ...]) -> Call:
    (X, k, queries), search = arguments, find(who, "NearestNeighbors")
    return lambda: search(n_neighbors=k, n_jobs=-1).fit(X).kneighbors(queries)[0]


def _faiss(arguments: tuple[Any, ...]) -> Call:
    (X, k, queries), search = arguments, find("faiss", "knn")
    return lambda: np.sqrt(search(queries, X, k)[0].clip(0))


def queries(shape: str, count: int, k: int, *peers: str) -> Job:
    def arguments() -> tuple[Any, ...]:
        X = INPUTS[shape]()
        return X, k, X[np.random.default_rng(1).integers(len(X), size=count)] * 0.9

    everyone = {
        OURS: _named(OURS, "nearest_neighbors", lambda found: found.distances),
        "scikit-learn": functools.partial(_searched, "scikit-learn"),
        "intelex": functools.partial(_searched, "intelex"),
        "faiss": _faiss,
        "quitefastmst": _named("quitefastmst", "knn_euclid", lambda found: found[0]),
    }
    contestants = {who: everyone[who] for who in (OURS, "scikit-learn", *peers)}
    return _job(f"nearest_neighbors, {shape}, {count:,} queries, k={k}", arguments, contestants)


def score(name: str, shape: str, **options: Any) -> Job:
    return _alike(name, shape, lambda: (X := INPUTS[shape](), bands(X)), **options)


def agreement(name: str, n: int, kind: type = int) -> Job:
    def labellings() -> tuple[Any, ...]:
        true, other = np.random.default_rng(0).integers(12, size=(2, n))
        return true.astype(kind), np.where(np.arange(n) % 3, true, other).astype(kind)

    return _alike(name, f"{n:,} {kind.__name__} labels", labellings)


def linkage(shape: str, method: str, metric: str = "euclidean") -> Job:
    contestants = {
        who: _named(who, "linkage", lambda tree: tree[:, 2], method=method, metric=metric)
        for who in (OURS, "fastcluster", "SciPy")
    }
    return _job(f"linkage, {shape}, {method}, {metric}", lambda: (INPUTS[shape](),), contestants)


def cut(shape: str) -> Job:
    tree = lambda: (find("fastcluster", "linkage_vector")(INPUTS[shape](), "single"),)  # noqa: E731
    contestants = {
        OURS: _named(OURS, "cut_tree", n_clusters=K),
        "SciPy": _named("SciPy", "fcluster", t=K, criterion="maxclust"),
    }
    pairs = lambda _, labels: float(np.square(np.bincount(labels.ravel())).sum())  # noqa: E731
    return _job(f"cut_tree, {shape}", tree, contestants, pairs)


def _affinity(n: int) -> tuple[Any]:
    links = find("scikit-learn", "kneighbors_graph")(data.noise(n, 2) * [1, 0.7], K)
    return (links.maximum(links.T),)


def _roughness(arguments: tuple[Any, ...], vectors: np.ndarray) -> float:
    """The sum of the Rayleigh quotients, which converged eigenvectors make least."""
    degrees = np.asarray(arguments[0].sum(axis=1))
    weighted = (degrees * vectors**2).sum(axis=0)
    return float((1 - (vectors * (arguments[0] @ vectors)).sum(axis=0) / weighted).sum())


def embedding(n: int) -> Job:
    call = functools.partial(_named, name="spectral_embedding", n_components=6, random_state=0)
    contestants = {
        OURS: call(OURS),
        "scikit-learn": call("scikit-learn"),
        "scikit-learn amg": call("scikit-learn", eigen_solver="amg"),
    }
    arguments = functools.partial(_affinity, n)
    return _job(f"spectral_embedding, {n:,} nodes", arguments, contestants, _roughness)


def _silhouette_sweep(arguments: tuple[Any, ...]) -> Call:
    X, ks = arguments
    model, judge = find("scikit-learn", "KMeans"), find("scikit-learn", "silhouette_score")
    return lambda: max(ks, key=lambda k: judge(X, model(k, random_state=0).fit_predict(X)))


def sweep(shape: str) -> Job:
    contestants = {
        OURS: _named(OURS, "choose_k", lambda found: found.best_k, criterion="silhouette"),
        "scikit-learn": _silhouette_sweep,
    }
    return _job(f"choose_k, {shape}", lambda: (INPUTS[shape](), range(2, 9)), contestants)


def jobs(device: str) -> list[Job]:
    if device == "cuda":
        return []
    metrics = "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"
    wide = "2,000 x 1,536"
    return [
        *(distances("1,000 x 30", metric) for metric in metrics),
        distances("1,000 x 30", "minkowski", p=3),
        *(distances(shape) for shape in ("100 x 2", wide)),
        *(graph(shape) for shape in (*SMALL, wide, "25,000 x 5", "sorted 200,000 x 3")),
        *(graph("4,000 x 6", metric=metric) for metric in ("cosine", "manhattan")),
        queries("100,000 x 128", 10, 5, "faiss", "intelex"),
        queries("100,000 x 128", 2000, 100, "faiss", "intelex"),
        queries("sorted 200,000 x 3", 100, 5, "quitefastmst", "faiss"),
        queries("4,000 x 6", 200_000, 1, "quitefastmst", "faiss"),
        *(score("silhouette_score", shape) for shape in (*SMALL, wide)),
        score("silhouette_samples", "4,000 x 6", metric="manhattan"),
        *(
            score(name, shape)
            for name in ("davies_bouldin_score", "calinski_harabasz_score")
            for shape in ("100 x 2", "100,000 x 128")
        ),
        agreement("adjusted_rand_score", 100),
        agreement("rand_score", 300_000, str),
        agreement("normalized_mutual_info_score", 5000),
        agreement("v_measure_score", 300_000, float),
        agreement("contingency_matrix", 100),
        agreement("pair_confusion_matrix", 300_000),
        linkage("100 x 2", "ward"),
        linkage("1,000 x 30", "complete", "cityblock"),
        linkage("4,000 x 6", "average", "cosine"),
        linkage("4,000 x 6", "single", "chebyshev"),
        *(cut(shape) for shape in ("1,000 x 30", "25,000 x 5")),
        *(
            _alike(
                "laplacian", f"{n:,} nodes", functools.partial(_affinity, n), "SciPy", normed=True
            )
            for n in (300, 100_000)
        ),
        *(embedding(n) for n in (300, 30_000)),
        _alike("grid_to_graph", "700 x 500", lambda: (700, 500)),
        _alike("img_to_graph", "700 x 500", lambda: (data.noise(700, 500, np.float64),)),
        *(sweep(shape) for shape in ("1,000 x 30", "4,000 x 6")),
    ]
