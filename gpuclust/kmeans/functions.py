"""k-means and its seeding as functions, with scikit-learn's signatures."""

import numpy as np
import numpy.typing as npt

from gpuclust.backends import deliver, moves_to_cpu, use_backend
from gpuclust.backends.records import Metric
from gpuclust.estimator import check_cluster_count, check_integer
from gpuclust.host.progress import Progress
from gpuclust.host.types import Floats, Indices, Labels, Seed
from gpuclust.kmeans.estimator import KMeans
from gpuclust.kmeans.model import Init, check_centres_fit
from gpuclust.kmeans.seeding import Sample, greedy_seeds, trial_count
from gpuclust.rows.features import as_features, take_rows
from gpuclust.rows.inputs import Input, Weights, as_weights, check_scale
from gpuclust.rows.random import generator
from gpuclust.rows.sparse import prepare_rows


def k_means(
    X: Input,
    n_clusters: int,
    *,
    sample_weight: Weights = None,
    init: Init = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    verbose: bool | int = False,
    tol: float = 1e-4,
    random_state: Seed = None,
    copy_x: bool = True,
    algorithm: str = "lloyd",
    return_n_iter: bool = False,
    device: str = "auto",
) -> tuple[Floats, Labels, float] | tuple[Floats, Labels, float, int]:
    """Fit `KMeans` with these parameters, and return its results.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
    labels : int32 array of shape (n_samples,)
    inertia : float
    n_iter : int
        Only with `return_n_iter`.

    Examples
    --------
    >>> centers, labels, inertia = k_means([[0], [2], [10], [12]], 2, init=[[0], [9]])
    >>> centers.ravel(), labels, inertia
    (array([ 1., 11.]), array([0, 0, 1, 1], dtype=int32), 4.0)
    """
    model = KMeans(
        n_clusters,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        verbose=verbose,
        random_state=random_state,
        copy_x=copy_x,
        algorithm=algorithm,
        device=device,
    ).fit(X, sample_weight=sample_weight)
    results = model.cluster_centers_, model.labels_, model.inertia_
    return (*results, model.n_iter_) if return_n_iter else results


@moves_to_cpu
def kmeans_plusplus(
    X: npt.ArrayLike,
    n_clusters: int,
    *,
    sample_weight: Weights = None,
    x_squared_norms: npt.ArrayLike | None = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
    device: str = "auto",
) -> tuple[Floats, Indices]:
    """Choose first centres among all rows of `X`, by greedy k-means++.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array of shape (n_samples,), optional
        A row of weight zero is never chosen.
    x_squared_norms : array of shape (n_samples,), optional
        Accepted for scikit-learn's sake, with no effect.
    random_state : int, RandomState, Generator or None
    n_local_trials : int, optional
        Candidates for each centre, of which the best is taken. By default about 2 + ln k.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
    indices : int64 array of shape (n_clusters,)
        Their rows in `X`. Where distinct rows run out, the first is repeated.

    Examples
    --------
    >>> centers, indices = kmeans_plusplus([[0], [0], [10]], 2, random_state=0)
    >>> sorted(centers.ravel().tolist())
    [0.0, 10.0]
    """
    matrix = as_features(X, Metric())
    n_rows = matrix.shape[0]
    k = check_cluster_count("n_clusters", n_clusters, n_rows)
    check_centres_fit(matrix, k, 1)
    trials = (
        trial_count(k)
        if n_local_trials is None
        else check_integer("n_local_trials", n_local_trials)
    )
    if x_squared_norms is not None and np.shape(x_squared_norms) != (n_rows,):
        raise ValueError(
            f"x_squared_norms has shape {np.shape(x_squared_norms)}, but X has {n_rows} rows"
        )
    given = as_weights(sample_weight, n_rows)
    weights = np.ones(n_rows) if given is None else given
    with use_backend(device, matrix, matrix.size * k * trials) as backend, Progress():
        points, magnitudes = prepare_rows(backend, matrix, Metric())
        check_scale(magnitudes)
        numbers = backend.to_device(np.flatnonzero(weights))
        kept = points if len(numbers) == n_rows else take_rows(backend, points, numbers)
        sample = Sample(backend, kept, weights[weights > 0])
        seeds = greedy_seeds(sample, k, generator(random_state), trials)
        centres, indices = sample.take(seeds), numbers[seeds]
        return deliver(backend, centres, matrix), deliver(backend, indices, matrix)
