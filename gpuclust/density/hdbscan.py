"""The `HDBSCAN` estimator."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from gpuclust.backends import cpu_backend, deliver
from gpuclust.density import hdbscan_input
from gpuclust.density.centres import centroids, medoids
from gpuclust.density.condensed import CondensedTree, Selection, condense, flatten
from gpuclust.density.hdbscan_input import Measure
from gpuclust.density.reachability import Density, scaled
from gpuclust.estimator import Estimator, check_integer, check_number, check_option
from gpuclust.graphs.merges import linkage_matrix
from gpuclust.graphs.sparse import Matrix, as_features_or_graph
from gpuclust.hierarchy.cut import cut_tree
from gpuclust.host import threads
from gpuclust.host.progress import Progress
from gpuclust.host.types import Float64s, Labels
from gpuclust.neighbors.recall import required_recall
from gpuclust.neighbors.scipy_metrics import MetricLike

#: The parameters that `recut` can change, since they do not shape the tree.
CUT_PARAMETERS = (
    *("min_cluster_size", "max_cluster_size", "allow_single_cluster", "store_centers"),
    *("cluster_selection_epsilon", "cluster_selection_method"),
)


class HDBSCAN(ClusterMixin, Estimator):
    """Clusters of any shape and of varying density, with noise left alone. It needs no k.

    It is exact, and the partition does not depend on the order of the rows.

    Parameters
    ----------
    min_cluster_size : int, default 5
    min_samples : int, optional
        A row's core distance reaches this many rows, itself included. More makes more noise. The
        default is `min_cluster_size`.
    cluster_selection_epsilon : float, default 0
        Clusters that part below this distance stay together.
    max_cluster_size : int, optional
        Under ``"eom"``, a larger cluster gives way to its parts.
    metric : str or callable, default "euclidean"
        A metric of `pairwise_distances`, or ``"precomputed"`` for a dense or sparse matrix.
    metric_params : dict, optional
        Such as Minkowski's ``p``, or the ``max_distance`` that a sparse matrix's gaps stand for.
    alpha : float, default 1
        Divides the distances, but not the core distances.
    algorithm, leaf_size, copy
        Have no effect: the search is chosen by its cost, and `X` is never modified.
    n_jobs : int, optional
        The most threads to use.
    cluster_selection_method : {"eom", "leaf"}
        The clusters of greatest excess of mass, or the smallest ones.
    allow_single_cluster : bool
    store_centers : {"centroid", "medoid", "both"}, optional
    recall : float or "auto", optional
        Lets wide rows use an approximate neighbour graph, and so an approximate tree.
    verbose : bool
        Show progress at once, and not only on a terminal after two seconds.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        Clusters are numbered in the order of their first rows. Noise is -1. As in scikit-learn, a
        row with an infinity is -2, and one with NaN is -3.
    probabilities_, outlier_scores_ : arrays of shape (n_samples,)
        From 0 to 1: how firmly a row belongs to its cluster, and how far it lies out (GLOSH).
    cluster_persistence_ : array of shape (n_clusters,)
        From 0 to 1: over how wide a range of density a cluster lasts.
    centroids_, medoids_ : arrays of shape (n_clusters, n_features)
        Weighted by `probabilities_`, if `store_centers` asks for them.
    core_distances_ : array of shape (n_samples,)
    single_linkage_tree_ : array of shape (n_samples - 1, 4)
        For `cut_tree` and for SciPy's ``dendrogram``.
    condensed_tree_ : record array of ``parent, child, lambda_val, child_size``
        Rows are the nodes below n_samples, and node n_samples is the root.
    cluster_nodes_ : array of shape (n_clusters,)
        Each cluster's node in the condensed tree.
    n_clusters_, min_samples_ : int
    recall_ : float
        Of the neighbour search: 1 if it was exact.
    device_ : str

    Examples
    --------
    >>> X = [[0], [1], [2], [20], [21], [22], [90]]
    >>> model = HDBSCAN(min_cluster_size=3).fit(X)
    >>> model.labels_.tolist(), model.predict([[19], [-50]]).tolist()
    ([0, 0, 0, 1, 1, 1, -1], [1, -1])
    """

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: MetricLike = "euclidean",
        metric_params: Mapping[str, object] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
        *,
        recall: float | str | None = None,
        verbose: bool = False,
        device: str = "auto",
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.recall = recall
        self.verbose = verbose
        self.device = device

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Build the tree over the rows of `X`, and choose its clusters. `y` is ignored."""
        measure = Measure.of(self.metric, self.metric_params)
        hdbscan_input.check_algorithm(self.algorithm, self.metric, X)
        matrix = as_features_or_graph(X, measure.metric)
        selection = self._selection(matrix.shape[0])
        density = self._density(selection.min_cluster_size, matrix.shape[0])
        with Progress(self.verbose), threads.limited(self.n_jobs):
            found = hdbscan_input.search(matrix, measure, density, self.device)
            edges = found.reachability.edges
            tree = linkage_matrix(edges._replace(values=edges.values / density.alpha))
            self._fit_X, self._flaws = found.rows, found.flaws
            self._metric_params = found.parameters
            self.single_linkage_tree_, self.core_distances_ = (
                deliver(cpu_backend(), part, matrix) for part in (tree, found.reachability.cores)
            )
            self._cut(tree, selection)
        self.min_samples_, self._alpha = density.min_samples, density.alpha
        self.recall_, self.device_ = found.reachability.recall, found.device
        self._remember_columns(X, matrix)
        return self

    def _density(self, min_cluster_size: int, n_rows: int) -> Density:
        min_samples = min_cluster_size if self.min_samples is None else self.min_samples
        if not 1e-6 <= (alpha := check_number("alpha", self.alpha)) <= 1e6:
            raise ValueError(f"alpha must be positive, from 1e-6 to 1e6, not {self.alpha!r}")
        recall = required_recall(self.recall, n_rows)
        return Density(check_integer("min_samples", min_samples), alpha, recall)

    def _selection(self, n_rows: int) -> Selection:
        """Check `CUT_PARAMETERS`."""
        method, most = self.cluster_selection_method, self.max_cluster_size
        if self.store_centers is not None:
            check_option("store_centers", self.store_centers, ("centroid", "medoid", "both"))
            if self.metric == "precomputed":
                raise ValueError("Cannot store centers when using a precomputed distance matrix.")
        if not isinstance(single := self.allow_single_cluster, bool | np.bool_):
            raise ValueError(f"allow_single_cluster must be True or False, not {single!r}")
        return Selection(
            min(check_integer("min_cluster_size", self.min_cluster_size, 2), 2**62),
            check_option("cluster_selection_method", method, ("eom", "leaf")) == "leaf",
            check_number("cluster_selection_epsilon", self.cluster_selection_epsilon),
            n_rows if most is None else min(check_integer("max_cluster_size", most), n_rows),
            bool(single),
        )

    def _cut(self, tree: Float64s, selection: Selection) -> None:
        """Set the attributes that follow from the single-linkage tree."""
        flat = flatten(condense(tree, selection.min_cluster_size), selection)
        rows, kinds = self._flaws
        flat.labels[rows] = kinds
        flat.probabilities[rows] = np.where(kinds == hdbscan_input.MISSING, np.nan, 0)
        flat.outlier_scores[rows] = 1 - flat.probabilities[rows]
        results: dict[str, np.ndarray] = {
            "labels_": flat.labels,
            "probabilities_": flat.probabilities,
            "outlier_scores_": flat.outlier_scores,
            "cluster_persistence_": flat.persistence,
            "cluster_nodes_": flat.nodes + len(flat.labels),
        }
        for kind, find in ("centroid", centroids), ("medoid", medoids):
            self.__dict__.pop(f"{kind}s_", None)
            if self.store_centers in (kind, "both"):
                members = np.delete(flat.labels, rows), np.delete(flat.probabilities, rows)
                metric, device = self._measure().metric, self._inference_device()
                assert metric is not None  # `_selection` has refused centres of distances
                results[f"{kind}s_"] = find(self._fit_X, metric, *members, device)
        for name, result in results.items():
            setattr(self, name, deliver(cpu_backend(), result, self.single_linkage_tree_))
        self.n_clusters_, self._reaches = len(flat.nodes), flat.reaches
        self._min_cluster_size = selection.min_cluster_size

    def _measure(self) -> Measure:
        return Measure.of(self.metric, self._metric_params)

    def recut(self, min_cluster_size: int | None = None, **parameters: object) -> Self:
        """Return a new model with other clusters from the same tree, without a new search.

        `parameters` may be ``cluster_selection_method``, ``cluster_selection_epsilon``,
        ``max_cluster_size``, ``allow_single_cluster`` and ``store_centers``. The result equals a
        new fit with them, and with this model's `min_samples_`.
        """
        self._check_fitted()
        for name in sorted(parameters.keys() - set(CUT_PARAMETERS)):
            raise ValueError(f"recut takes {', '.join(CUT_PARAMETERS)}; {name} needs a new fit")
        if min_cluster_size is not None:
            parameters["min_cluster_size"] = min_cluster_size
        model = object.__new__(type(self))
        model.__dict__.update(self.__dict__)
        model.set_params(min_samples=self.min_samples_, **parameters)
        tree = cpu_backend().to_device(self.single_linkage_tree_)
        with Progress(self.verbose), threads.limited(self.n_jobs):
            model._cut(tree, model._selection(len(tree) + 1))
        return model

    def condensed(self) -> CondensedTree:
        """Return the condensed tree as arrays by node and by row, with heights for densities."""
        self._check_fitted()
        return condense(cpu_backend().to_device(self.single_linkage_tree_), self._min_cluster_size)

    @property
    def condensed_tree_(self) -> np.ndarray:
        return self.condensed().as_table()

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Labels:
        """Return the clusters that hold together below `cut_distance`, with the rest as noise.

        They are those of DBSCAN at that `eps`, without its border rows.
        """
        self._check_fitted()
        height, host = check_number("cut_distance", cut_distance), cpu_backend()
        parts = cut_tree(host.to_device(self.single_linkage_tree_), height=height)
        is_large = np.bincount(parts) >= check_integer("min_cluster_size", min_cluster_size)
        is_large[parts[self._flaws[0]]] = False
        labels = np.where(is_large, np.cumsum(is_large) - 1, -1).astype(np.int32)[parts]
        labels[self._flaws[0]] = self._flaws[1]
        return deliver(host, labels, self.single_linkage_tree_)

    def predict(self, X: Matrix) -> Labels:
        """Return the cluster that each new row falls in, or -1. The clusters stay as they are.

        Of its `min_samples` nearest fitted rows, a row follows the one that is nearest by mutual
        reachability, if that distance is within the cluster's reach. A fitted row gets its label.
        With ``metric="precomputed"``, `X` holds the distances to the fitted rows.
        """
        self._check_fitted()
        matrix, host = as_features_or_graph(X, self._measure().metric), cpu_backend()
        self._check_columns(X, matrix)
        with Progress(self.verbose), threads.limited(self.n_jobs):
            (distances, rows), (flawed, kinds) = hdbscan_input.fitted_neighbors(
                matrix, self._fit_X, self._measure(), self.min_samples_, self._inference_device()
            )
        fitted_labels, cores = (
            np.delete(host.to_device(part), self._flaws[0])
            for part in (self.labels_, self.core_distances_)
        )
        cores = scaled(np.maximum(cores[rows], distances[:, -1:]), self._alpha)
        lengths = np.where(rows >= 0, np.maximum(distances, cores), np.inf)
        is_fitted_row = distances[:, 0] == 0
        nearest = np.arange(len(rows)), np.where(is_fitted_row, 0, lengths.argmin(axis=1))
        labels, heights = fitted_labels[rows[nearest]], lengths[nearest].astype(float) / self._alpha
        labels[~is_fitted_row & ~(heights <= np.append(self._reaches, -1)[labels])] = -1
        return deliver(host, np.insert(labels, flawed - np.arange(len(flawed)), kinds), matrix)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = not self._is_square(), True
        return tags
