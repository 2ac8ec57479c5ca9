"""The `BisectingKMeans` estimator."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends import deliver, moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import Points
from gpuclust.backends.sparse_points import AnyPoints
from gpuclust.estimator import check_option
from gpuclust.hierarchy.cut import check_stop
from gpuclust.hierarchy.topdown import divide
from gpuclust.hierarchy.two_means import Bisector
from gpuclust.host.progress import Progress
from gpuclust.host.types import Floats, Labels, Numbers, Seed
from gpuclust.kmeans.model import SEEDINGS, CentreModel, Init, check_centres_fit
from gpuclust.kmeans.sphere import PLACES_LEVEL, takes_places
from gpuclust.rows.features import as_features, as_float64, take_rows
from gpuclust.rows.inputs import Input, Weights, as_weights, check_scale
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.random import generator
from gpuclust.rows.sparse import prepare_rows

STRATEGIES = ("biggest_inertia", "largest_cluster")
CENTRE_COPIES = 6  # two nodes of the tree for each cluster, and three rows of the result
TERMS_PER_VALUE = 100  # a few levels of a few passes over two centres


class BisectingKMeans(CentreModel):
    """Divisive clustering that splits the worst cluster by 2-means, again and again.

    Parameters
    ----------
    n_clusters : int or None, default 8
    distance_threshold : float, optional
        Split until every cluster's inertia is below this. Needs ``n_clusters=None``.
    init : {"k-means++", "random"} or callable, default "k-means++"
        How each split starts. A callable is called as ``init(rows, 2, random_state=...)``.
    n_init : int or "auto", default 1
        Starts for each split; see `KMeans`.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}, default "biggest_inertia"
        Which cluster is split next: the one with the most inertia, or with the most rows.
    max_iter, tol, verbose, random_state, copy_x, algorithm, metric, device
        As in `KMeans`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters_, n_features)
    labels_ : int32 array of shape (n_samples,)
        Equal to ``predict(X)``. Clusters are numbered in the order of their first rows.
    inertia_ : float
        The weighted sum of squared distances from each row to its own cluster's centre.
    n_clusters_ : int
    cluster_sizes_ : array of shape (n_clusters_,)
    linkage_matrix_ : array of shape (n_clusters_ - 1, 4)
        The splits as SciPy's linkage matrix, whose leaves are the clusters and whose heights are
        inertias. ``cut_tree(linkage_matrix_, k)[labels_]`` is the answer for a smaller k.
    split_centers_ : array of shape (n_clusters_ - 1, 2, n_features)
        The centres of the two nodes in each row of `linkage_matrix_`.
    device_ : str

    Examples
    --------
    >>> model = BisectingKMeans(3, random_state=0).fit([[0], [1], [100], [104]])
    >>> model.labels_, model.cluster_centers_.ravel().tolist()
    (array([0, 0, 1, 2], dtype=int32), [0.5, 100.0, 104.0])
    """

    def __init__(
        self,
        n_clusters: int | None = 8,
        *,
        distance_threshold: float | None = None,
        init: Init = "k-means++",
        n_init: int | str = 1,
        random_state: Seed = None,
        max_iter: int = 300,
        verbose: bool | int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bisecting_strategy: str = "biggest_inertia",
        metric: str = "euclidean",
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.distance_threshold = distance_threshold
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.metric = metric
        self.device = device

    @takes_places
    @moves_to_cpu
    def fit(self, X: Input, y: object = None, sample_weight: Weights = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        settings, matrix = self._settings(2), as_features(X, self._metric())
        if not callable(self.init):
            check_option("init", self.init, SEEDINGS)
        stop = check_stop(self.n_clusters, self.distance_threshold, matrix.shape[0])
        check_centres_fit(matrix, stop.n_clusters or 2, CENTRE_COPIES)
        strategy = check_option("bisecting_strategy", self.bisecting_strategy, STRATEGIES)
        weights, terms = as_weights(sample_weight, matrix.shape[0]), TERMS_PER_VALUE * matrix.size
        with use_backend(self.device, matrix, terms) as backend, Progress(self.verbose):
            points, magnitudes = prepare_rows(backend, matrix, self._metric())
            check_scale(magnitudes)
            rows = ArrayRows(backend, points, magnitudes, weights)
            splitter = Bisector(rows, settings, self.init, strategy, generator(self.random_state))
            division = divide(splitter.whole(), splitter.split, stop)
            k, nodes = len(division.leaves), [leaf.centre for leaf in division.leaves]
            nodes += [centre for pair in division.centres for centre in pair]
            stacked = backend.xp.concatenate(nodes).reshape(-1, rows.n_features)
            centres, forks = stacked[:k].copy(), stacked[k:].reshape(k - 1, 2, rows.n_features)
            self.labels_ = deliver(backend, division.labels(backend), matrix)
            self.cluster_centers_ = deliver(backend, centres, matrix)
            self.split_centers_ = deliver(backend, forks, matrix)
        self.inertia_ = math.fsum(leaf.height for leaf in division.leaves)
        self.n_clusters_, self.cluster_sizes_ = len(division.leaves), division.sizes
        self.linkage_matrix_, self.device_ = division.linkage_matrix, backend.name
        self._remember_columns(X, matrix)
        if self.n_clusters_ < (stop.n_clusters or 0):
            message = (
                f"only {self.n_clusters_} of n_clusters={self.n_clusters} were found: "
                "X has fewer distinct rows"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=PLACES_LEVEL)
        return self

    def predict(self, X: Input) -> Labels:
        """The cluster that each row reaches by taking the nearer centre of every split."""
        return self._infer(X, *self._against_centres(self._along_tree(_descend)))

    def score(self, X: Input, y: object = None, sample_weight: Weights = None) -> float:
        """Minus the inertia of `X` under the clusters that `predict` gives."""
        how = self._against_centres(self._along_tree(_squares))
        return -float(self._infer_total(X, *how, sample_weight)[0])

    def _along_tree(self, function: Callable[..., Numbers]) -> Callable[..., Numbers]:
        self._check_fitted()
        return functools.partial(
            function, self.linkage_matrix_, self._fitted_model().split_centers_
        )


def _descend(
    tree: np.ndarray, forks: Floats, backend: Backend, points: AnyPoints, centres: Floats
) -> Labels:
    """Send each row down the tree, to the nearer centre of each split."""
    xp, n_leaves, forks = backend.xp, len(centres), backend.to_device(forks)
    labels, pending = xp.empty(len(points), np.int32), [(2 * n_leaves - 2, xp.arange(len(points)))]
    while pending:
        node, rows = pending.pop()
        if node < n_leaves:
            labels[rows] = node
        elif len(rows):
            pair = backend.read(Points(forks[node - n_leaves], points.dtype))
            own = points if len(rows) == len(points) else take_rows(backend, points, rows)
            sides = backend.nearest(own, pair)
            pending += [(int(tree[node - n_leaves, side]), rows[sides == side]) for side in (0, 1)]
    return labels


def _squares(
    tree: np.ndarray, forks: Floats, backend: Backend, points: AnyPoints, centres: Floats
) -> Numbers:
    found = backend.own_distances(points, centres, _descend(tree, forks, backend, points, centres))
    return as_float64(backend, found)
