"""The `DivisiveClustering` estimator."""

import functools
import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from gpuclust.backends import cpu_backend, deliver, moves_to_cpu, use_backend
from gpuclust.backends.records import Norm
from gpuclust.estimator import Estimator
from gpuclust.hierarchy import splinter
from gpuclust.hierarchy.cut import check_stop
from gpuclust.hierarchy.linkage import is_distance_table, measured
from gpuclust.hierarchy.matrix import check_matrix
from gpuclust.hierarchy.pairs import pairs_of
from gpuclust.hierarchy.topdown import divide
from gpuclust.host.progress import Progress
from gpuclust.neighbors.distances import metric_or_table, prepare_pair
from gpuclust.neighbors.scipy_metrics import MetricLike, is_scipy_metric
from gpuclust.rows.inputs import as_matrix

#: A split compares all pairs of its rows. Past either limit, one split takes a CPU many minutes.
MOST_ROWS, MOST_TERMS = 200_000, 4e12
POWER_COST = 30  # a term of a general Minkowski distance, in plain terms


class DivisiveClustering(ClusterMixin, Estimator):
    """Kaufman and Rousseeuw's DIANA: split the cluster of largest diameter, again and again.

    A split takes time quadratic in the cluster's rows, but no distance matrix is stored. More than
    200,000 rows, or ``n_samples² · n_features`` above 4e12, are refused.

    Parameters
    ----------
    n_clusters : int or None, default 2
    distance_threshold : float, optional
        Split until every cluster's diameter is below this. Needs ``n_clusters=None``.
    metric : str or callable, default "euclidean"
        Any distance of `pairwise_distances`, or ``"precomputed"`` for a square distance matrix.
    p : float, default 2
        Minkowski's exponent.
    verbose : bool, default False
        Show the progress bar at once. Otherwise it appears on a terminal after two seconds.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        Clusters are numbered in the order of their first rows.
    n_clusters_ : int
    cluster_sizes_ : array of shape (n_clusters_,)
    linkage_matrix_ : array of shape (n_clusters_ - 1, 4)
        The splits as SciPy's linkage matrix, whose leaves are the clusters and whose heights are
        diameters. ``cut_tree(linkage_matrix_, k)[labels_]`` is the answer for a smaller k.
    device_ : str

    Examples
    --------
    >>> model = DivisiveClustering(3).fit([[0], [1], [10], [14]])
    >>> model.labels_, model.linkage_matrix_[:, 2]
    (array([0, 0, 1, 2], dtype=int32), array([ 4., 14.]))
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        distance_threshold: float | None = None,
        metric: MetricLike = "euclidean",
        p: float | None = None,
        verbose: bool | int = 0,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.distance_threshold = distance_threshold
        self.metric = metric
        self.p = p
        self.verbose = verbose
        self.device = device

    @moves_to_cpu
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        matrix = as_matrix(X, metric=self.metric)
        n_rows = len(matrix)
        stop = check_stop(self.n_clusters, self.distance_threshold, n_rows)
        is_scipys = is_scipy_metric(self.metric)
        metric = metric_or_table("precomputed" if is_scipys else str(self.metric), self.p)
        terms = n_rows**2 * (1 if metric is None else matrix.shape[1])
        terms *= POWER_COST if metric and metric.norm == Norm.MINKOWSKI else 1
        if n_rows > MOST_ROWS or terms > MOST_TERMS:
            raise ValueError(
                f"X has shape {matrix.shape}, too large for DivisiveClustering, which compares all "
                f"pairs of rows (its limits are {MOST_ROWS:,} rows and {MOST_TERMS:g} distance "
                "terms); use BisectingKMeans, or cluster a sample"
            )
        if metric is not None and is_distance_table(matrix):
            message = "X looks like a matrix of distances; if it is one, pass metric='precomputed'"
            warnings.warn(message, stacklevel=3)
        with use_backend(self.device, matrix, terms) as backend, Progress(self.verbose):
            if metric is None:
                pairs = pairs_of(
                    backend, check_matrix(backend, measured(matrix, self.metric)), None
                )
            else:
                pairs = pairs_of(backend, prepare_pair(backend, matrix, None, metric)[0], metric)
            root = splinter.measure(pairs, np.arange(n_rows))
            split = functools.partial(splinter.split, pairs)
            division = divide(root, split, stop)
            self.labels_ = deliver(cpu_backend(), division.labels(cpu_backend()), matrix)
        self.n_clusters_, self.cluster_sizes_ = len(division.leaves), division.sizes
        self.linkage_matrix_, self.device_ = division.linkage_matrix, backend.name
        self._remember_columns(X, matrix)
        return self
