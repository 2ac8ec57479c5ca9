"""Small hard cases that between them launch every CUDA kernel, and vouch for it on a card.

A case states every option that shapes its result, so that a change of defaults leaves it alone,
and digests nothing that LAPACK has rounded. ``python -m tests.backends.test_selfcheck`` pins the
digests; see `backends.cuda.verdicts`.
"""

import functools
import hashlib
import warnings
from collections.abc import Callable, Iterable

import numpy as np
import numpy.typing as npt
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import gpuclust
from gpuclust.backends import select_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.leiden import leiden_kernels
from gpuclust.backends.families.multigrid import multigrid_kernels
from gpuclust.backends.families.pca import pca_kernels
from gpuclust.backends.families.spectral import LINK_SLOTS, Links, spectral_kernels
from gpuclust.backends.neighbors import Merge
from gpuclust.backends.records import Graph, Metric, Points, SumGrid
from gpuclust.community.leiden import as_network, as_partition, singletons
from gpuclust.graphs.sparse import as_graph
from gpuclust.host.types import Float64s, Floats
from gpuclust.neighbors.nndescent import Descent, Stage
from gpuclust.rows.random import row_uniforms
from gpuclust.spectral.operators import sparse_laplacian

Results = Iterable[npt.ArrayLike]
Case = Callable[[Floats, str], Results]  #: from rows and a device


def hard_rows(n: int, d: int, dtype: npt.DTypeLike = np.float32) -> Floats:
    """Five overlapping groups on a coarse lattice, so with ties, and away from the origin.

    They are built from integers, and so are the same on every machine and NumPy version.
    """
    noise = row_uniforms(np, 1, 0, 2 * n * d).reshape(2, n, d)
    centres = row_uniforms(np, 2, 0, 5 * d).reshape(5, d)
    steps = np.floor(300 * centres[np.arange(n) % 5] + 100 * (noise[0] + noise[1]))
    return (steps / 7 + 1000).astype(dtype)


def digest_of(results: Results) -> str:
    return hashlib.sha256(b"".join(np.asarray(r).tobytes() for r in results)).hexdigest()[:16]


def digest(case: str, dtype: str, device: str) -> str:
    n, d, run = CASES[case]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return digest_of(run(hard_rows(n, d, dtype), device))


def _distances(X: Floats, device: str) -> Results:
    for metric in "euclidean", "correlation", "gaussian":
        gamma = 1e-3 if metric == "gaussian" else None
        yield gpuclust.pairwise_distances(X, X[:9], metric, gamma=gamma, device=device)


def _norm(metric: str, X: Floats, device: str) -> Results:
    p = 3 if metric == "minkowski" else None
    yield gpuclust.pairwise_distances(X, X[:9], metric, p=p, device=device)
    yield from gpuclust.nearest_neighbors(X, 7, metric=metric, p=p, device=device)


def _lloyd(k: int, X: Floats, device: str) -> Results:
    model = gpuclust.KMeans(k, init=X[:k], n_init=1, max_iter=4, tol=0, device=device)
    model.fit(X, sample_weight=1 + np.arange(len(X)) % 7 / 3)
    yield from (model.labels_, model.cluster_centers_, model.inertia_)
    yield from map(model.predict, (X[::-2], X[-9:]))


def _seeding(X: Floats, device: str) -> Results:
    model = gpuclust.KMeans(7, init="k-means++", n_init="auto", max_iter=2, tol=0, random_state=0)
    return model.set_params(device=device).fit(X).cluster_centers_, model.labels_


def _sparse_lloyd(X: Floats, device: str) -> Results:
    """One large column beside small ones, of which two thirds are left out."""
    small = np.where(np.rint(7 * X[:, 1:]) % 3 == 0, X[:, 1:] - 1000, 0)
    rows = sparse.csr_array(np.column_stack([X[:, 0], small]))
    for k in 3, 37:
        model = gpuclust.KMeans(k, init=rows[:k], n_init=1, max_iter=2, tol=0, device=device)
        model.fit(rows, sample_weight=1 + np.arange(len(X)) % 7 / 3)
        yield from (model.labels_, model.cluster_centers_, model.inertia_, model.transform(rows))


def _neighbors(X: Floats, device: str) -> Results:
    for queries in None, X[:41] + 1:
        yield from gpuclust.nearest_neighbors(X, 7, queries, metric="euclidean", device=device)


def _sparse_pairs(X: Floats, device: str) -> Results:
    """Most rows keep a few entries, and every tenth keeps half."""
    rows = sparse.csr_array(
        X * (np.rint(7 * X) % np.where(np.arange(len(X)) % 10, 41, 2)[:, None] == 0)
    )
    for metric, p in ("euclidean", None), ("cityblock", None), ("minkowski", 3):
        yield gpuclust.pairwise_distances(rows[:5], rows, metric, p=p, device=device)
    yield from gpuclust.nearest_neighbors(rows, 7, rows[:27], metric="euclidean", device=device)
    graph = gpuclust.radius_neighbors_graph(rows[:27], 1500, mode="distance", device=device)
    yield from (graph.indices, graph.data)


def _descent(X: Floats, device: str) -> Results:
    backend = select_backend(device)
    with backend.active():
        rows = backend.xp.arange(len(X), dtype=np.int32)
        descent = Descent(backend, Points.of(backend.to_device(X)), Metric(), rows)
        descent.plant(Stage(n_trees=2, length=8, leaf_limit=48))
        descent.descend()
        return [backend.to_host(part) for part in descent.nearest(rows, 7)]


def _radius(X: Floats, device: str) -> Results:
    """Many pairs lie within rounding of the smaller radius, and the larger one covers nodes."""
    for eps, least, weights in (5.0, 9, None), (40.0, 200, np.arange(len(X)) % 4):
        model = gpuclust.DBSCAN(eps, min_samples=least, metric="euclidean", device=device)
        yield from (model.fit_predict(X, sample_weight=weights), model.predict(X[:41] + 1))
    graph = gpuclust.radius_neighbors_graph(
        (X[:, :2] - 1035) / 25, 0.2, mode="distance", metric="haversine", device=device
    )
    yield from (graph.indices, graph.data)


def _hdbscan(X: Floats, device: str) -> Results:
    """Its searches have labels, limits and core distances: in the tree, and behind the screen."""
    for rows in X[:, :3], X:
        yield gpuclust.HDBSCAN(9, 7, device=device).fit(rows).single_linkage_tree_


def _linkage(method: str, X: Floats, device: str) -> Results:
    return [gpuclust.linkage(X, method, "euclidean", device=device)]


def _divisive(X: Floats, device: str) -> Results:
    return [
        gpuclust.DivisiveClustering(4, metric="euclidean", device=device).fit(X).linkage_matrix_
    ]


def _silhouette(X: Floats, device: str) -> Results:
    labels = np.arange(len(X)) % 5
    for rows in X, X[:, :4]:  # up to 16 features have a kernel of their own
        yield gpuclust.metrics.silhouette_samples(rows, labels, metric="euclidean", device=device)


def _mixture(kind: str, k: int, X: Floats, device: str) -> Results:
    """One EM step, from a start whose few bits make all algebra on the host exact."""
    d = X.shape[1]
    factor = (np.triu(np.arange(d * d).reshape(d, d) % 3 - 1, 1) + 4 * np.eye(d)) / 128
    precision = factor @ factor.T if kind == "full" else np.diag(factor) ** 2
    start = {"means_init": np.rint(X[:k]), "precisions_init": np.stack([precision] * k)}
    model = gpuclust.GaussianMixture(
        k, covariance_type=kind, weights_init=np.full(k, 1 / k), reg_covar=1.0, max_iter=1, tol=0
    )
    model.set_params(**start, random_state=0, device=device).fit(X)
    shares = model.predict(X) if kind == "full" else model.predict_proba(X)
    return model.weights_, model.means_, model.covariances_, shares


def _principal_axes(X: Floats, device: str) -> Results:
    """The axes are LAPACK's, so they are replaced by rows."""
    model = gpuclust.PCA(3, svd_solver="covariance_eigh", device=device).fit(X)
    model.components_ = X[:3]
    backend, grid = select_backend(device), SumGrid(-40, 50, 2)
    with backend.active():
        rows, origin = backend.to_device(X), backend.to_device(np.append(X[0], X[0, 0]))
        table = backend.to_host(pca_kernels(backend).scatter(Points.of(rows), origin, grid))
    return np.tril(table.transpose(1, 0, 2)), model.transform(X)


def _communities(X: Floats, device: str) -> Results:
    """One level, since a fit leaves so small a graph to the host. Node 0 has a long row."""
    backend, n = select_backend(device), len(X)
    draws = row_uniforms(np, 3, 0, n * n).reshape(n, n)
    table = np.where(draws > 0.98, X[:, 0].astype(np.float64), 0)
    table[0] = draws[0]
    with backend.active():
        network = as_network(backend, as_graph(backend, table + table.T))
        mover = leiden_kernels(backend).mover(network, 1 / int(network.strengths.sum()))
        communities, parts = (as_partition(backend, singletons(backend, network)) for _ in range(2))
        moved = mover.sweep(communities, backend.xp.ones(n, bool), 1)
        mover.refine(parts, communities.labels, 2)
        return [
            moved,
            *(backend.to_host(array) for found in (communities, parts) for array in found),
        ]


def _graphs(X: Floats, device: str) -> Results:
    graph = sparse.csr_array(gpuclust.img_to_graph(X, channel_axis=None, gamma=1e-3, device=device))
    yield graph.data
    backend = select_backend(device)
    with backend.active():
        sparser = as_graph(backend, sparse.triu(graph.multiply(graph > 0.9)))
        merged = backend.symmetrized(sparser, Merge.MEAN)
        for part in merged.indptr, merged.indices, merged.weights, backend.component_roots(sparser):
            yield backend.to_host(part)


def _umap(X: Floats, device: str) -> Results:
    shape = {"a": 1.5, "b": 0.9, "repulsion_strength": 1, "negative_sample_rate": 2}
    for n_components in 2, 3, 5:  # each has a kernel of its own
        model = gpuclust.UMAP(6, n_components, "euclidean", n_epochs=3, learning_rate=1)
        model.set_params(**shape, init="random", recall=None, random_state=0, device=device)
        yield model.fit_transform(X)


def _aggregates(backend: Backend, affinity: Graph) -> tuple[Graph, list[np.ndarray]]:
    """Return the Laplacian, and what is found on the way to its first aggregates."""
    spectral, multigrid = spectral_kernels(backend), multigrid_kernels(backend)
    degrees, loops = spectral.row_sums(affinity)
    nodes = spectral.breadth_first_order(affinity)
    matrix = sparse_laplacian(backend, affinity, loops > 0, nodes, degrees[nodes])
    smooth = backend.xp.sqrt(degrees[nodes])
    smoother = multigrid.smoother(matrix, smooth)
    labels = multigrid.aggregate(matrix, smooth, smoother.heaviest, 0.25)
    return matrix, [nodes, matrix.weights, *smoother, labels]


def _eigensolver(X: Floats, device: str) -> Results:
    """Its primitives one by one, since between them the solver calls LAPACK."""
    backend, n = select_backend(device), len(X)
    draws = row_uniforms(np, 3, 0, n * n).reshape(n, n)
    table = np.where(draws + draws.T > 1.7, draws * draws.T, 0) + np.eye(n)[::-1] / 3
    with backend.active():
        xp = backend.xp
        matrix, results = _aggregates(backend, as_graph(backend, table))
        block: Float64s = backend.to_device(X.astype(np.float64))
        product, update = xp.empty_like(block), xp.empty_like(block)
        backend.sparse_product(matrix, block, product, block)
        gram = backend.block_gram([block, product], product)
        backend.block_update([block, product], gram, [update])
        links = Links(xp.zeros((n, LINK_SLOTS), np.int32), xp.zeros((n, LINK_SLOTS), np.float64))
        keys = backend.to_device(draws[0].view(np.uint64) | np.uint64(1))
        spectral_kernels(backend).sample_links(
            backend.to_device(table), 0, results[-1], keys, links
        )
        square = multigrid_kernels(backend).multiply(matrix, matrix)
        return [backend.to_host(part) for part in (*results, update, *links, *square[:3])]


def _long_path(X: Floats, device: str) -> Results:
    """Aggregation in rounds gives up on it, and one thread finishes."""
    backend, weights = select_backend(device), X[1:, 0].astype(np.float64)
    with backend.active():
        path = as_graph(backend, sparse.diags_array([weights, weights], offsets=[-1, 1]))
        return [backend.to_host(part) for part in _aggregates(backend, path)[1]]


OTHER_NORMS = "cityblock", "chebyshev", "minkowski"
#: By name: the rows, the features, and the calls. A size is about the least that takes its route,
#: and no multiple of a tile. A kernel is checked by the first case that launches it.
CASES: dict[str, tuple[int, int, Case]] = {
    "distances": (131, 19, _distances),
    "k-means, few features": (301, 3, functools.partial(_lloyd, 7)),
    "k-means, many centres": (601, 3, functools.partial(_lloyd, 201)),
    "k-means, many features": (601, 70, functools.partial(_lloyd, 201)),
    "k-means++": (301, 3, _seeding),
    "k-means, sparse rows": (67, 35, _sparse_lloyd),
    "graphs": (23, 19, _graphs),
    "neighbours, few features": (301, 3, _neighbors),
    "neighbours, many features": (701, 127, _neighbors),
    "approximate neighbours": (131, 70, _descent),
    **{name: (131, 3, functools.partial(_norm, name)) for name in OTHER_NORMS},
    "sparse distances": (301, 41, _sparse_pairs),
    "within a radius": (301, 3, _radius),
    "HDBSCAN": (701, 127, _hdbscan),
    "silhouette": (301, 19, _silhouette),
    "Ward linkage": (1101, 3, functools.partial(_linkage, "ward")),
    "average linkage": (1701, 2, functools.partial(_linkage, "average")),
    "divisive": (601, 3, _divisive),
    "diagonal mixture": (301, 5, functools.partial(_mixture, "diag", 4)),
    "full mixture": (301, 5, functools.partial(_mixture, "full", 4)),
    "full mixture, many features": (131, 41, functools.partial(_mixture, "full", 16)),
    "diagonal mixture, many features": (131, 701, functools.partial(_mixture, "diag", 4)),
    "principal axes": (1101, 67, _principal_axes),
    "communities": (151, 1, _communities),
    "eigensolver": (131, 8, _eigensolver),
    "multigrid on a path": (3301, 1, _long_path),
    "UMAP": (131, 3, _umap),
}
