"""The `AgglomerativeClustering` estimator, and scikit-learn's function form of it."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from gpuclust.backends import cpu_backend, deliver
from gpuclust.estimator import Estimator, check_cluster_count, check_option
from gpuclust.graphs.sparse import Matrix
from gpuclust.hierarchy.cut import check_stop, cut
from gpuclust.hierarchy.linkage import (
    LINKS,
    Connectivity,
    build_tree,
    check_metric,
    is_distance_table,
    measured,
    open_rows,
)
from gpuclust.host.progress import Progress
from gpuclust.host.types import Float64s, Indices
from gpuclust.neighbors.distances import EUCLIDEAN
from gpuclust.neighbors.scipy_metrics import MetricLike
from gpuclust.rows.inputs import as_array, as_matrix


class AgglomerativeClustering(ClusterMixin, Estimator):
    """Bottom-up hierarchical clustering, exact and without the matrix of distances.

    Parameters
    ----------
    n_clusters : int or None, default 2
        None if `distance_threshold` is set.
    metric : str or callable, default "euclidean"
        A metric of `pairwise_distances`, or ``"precomputed"`` for a square matrix of distances.
    connectivity : sparse matrix, array or callable, optional
        A graph over the rows. Only clusters that it links may merge; its components join last.
    linkage : {"ward", "average", "complete", "single"}
        Ward needs Euclidean features.
    distance_threshold : float, optional
        Clusters at or above this linkage distance are not merged.
    p : float, default 2
        Minkowski's exponent, at least 1.
    memory, compute_full_tree, compute_distances
        Have no effect: the whole tree and its heights are always kept.
    verbose : bool
        Show progress at once, and not only on a terminal after two seconds.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        Clusters are numbered in the order of their first rows.
    linkage_matrix_ : array of shape (n_samples - 1, 4)
        The tree, for `cut_tree` and for SciPy's ``dendrogram``.
    children_, distances_ : arrays of shape (n_samples - 1, 2) and (n_samples - 1,)
        Each merge's two clusters, and its height.
    n_clusters_, n_leaves_, n_connected_components_ : int
    device_ : str

    Examples
    --------
    >>> model = AgglomerativeClustering(n_clusters=None, distance_threshold=3)
    >>> model.fit_predict([[0, 0], [9, 0], [0, 1], [9, 2]])
    array([0, 1, 0, 1], dtype=int32)
    >>> model.distances_.round(1)
    array([ 1. ,  2. , 12.7])
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: MetricLike = "euclidean",
        memory: object = None,
        connectivity: Connectivity = None,
        compute_full_tree: str | bool = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        p: float | None = None,
        verbose: bool = False,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.p = p
        self.verbose = verbose
        self.device = device

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Build the tree over the rows of `X`, and cut it. `y` is ignored."""
        method = check_option("linkage", self.linkage, LINKS)
        metric = check_metric(method, self.metric, self.p)
        matrix = open_rows(X, method, self.metric, metric, self.connectivity is None)
        stop = check_stop(self.n_clusters, self.distance_threshold, matrix.shape[0])
        if method == "ward" and metric is None:
            raise ValueError(
                "Ward can only work with euclidean distances, but metric='precomputed'; choose "
                "average, complete or single linkage, or call linkage() if they are Euclidean"
            )
        if metric is not None and is_distance_table(matrix):
            message = "X looks like a matrix of distances; if it is one, pass metric='precomputed'"
            warnings.warn(message, stacklevel=2)
        graph = self.connectivity(matrix) if callable(self.connectivity) else self.connectivity
        with Progress(self.verbose):
            tree, self.device_, self.n_connected_components_ = build_tree(
                measured(matrix, self.metric), method, metric, graph, self.device
            )
        labels, host = cut(tree, stop), cpu_backend()
        results = labels, tree, tree[:, :2].astype(np.intp), tree[:, 2].copy()
        self.labels_, self.linkage_matrix_, self.children_, self.distances_ = (
            deliver(host, result, matrix) for result in results
        )
        self.n_clusters_, self.n_leaves_ = int(labels.max()) + 1, len(labels)
        self._remember_columns(X, matrix)
        return self


def ward_tree(
    X: ArrayLike,
    *,
    connectivity: Matrix | None = None,
    n_clusters: int | None = None,
    return_distance: bool = False,
    device: str = "auto",
) -> tuple[Indices | Float64s | int | None, ...]:
    """Build Ward's tree, and return it in scikit-learn's form.

    Parameters
    ----------
    X : array of shape (n_samples, n_features) or (n_samples,)
    connectivity : sparse matrix or array, optional
        A graph over the rows. Only clusters that it links may merge; its components join last.
    n_clusters : int, optional
        With `connectivity`, leave out the merges after this many clusters are left.
    return_distance : bool
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    children : array of shape (n_merges, 2)
        Row i holds the two nodes that form node ``n_samples + i``.
    n_connected_components, n_leaves : int
    parents : array of shape (n_samples + n_merges,), or None without `connectivity`
        A node that has not merged is its own parent.
    distances : array of shape (n_merges,)
        The heights, only if `return_distance`.

    Examples
    --------
    >>> ward_tree([[0], [1], [5]])[0].tolist()
    [[0, 1], [2, 3]]
    """
    data = as_array(X)
    matrix = as_matrix(data[:, None] if data.ndim == 1 else data)
    n, host, parents = len(matrix), cpu_backend(), None
    n_left = 1 if n_clusters is None else check_cluster_count("n_clusters", n_clusters, n)
    with Progress():
        tree, _, n_components = build_tree(matrix, "ward", EUCLIDEAN, connectivity, device)
    tree = tree if connectivity is None else tree[: n - n_left]
    children = tree[:, :2].astype(np.intp)
    if connectivity is not None:
        parents = np.arange(n + len(tree))
        parents[children] = n + np.arange(len(tree))[:, None]
        parents = deliver(host, parents, matrix)
    found = deliver(host, children, matrix), n_components, n, parents
    return (*found, deliver(host, tree[:, 2].copy(), matrix)) if return_distance else found
