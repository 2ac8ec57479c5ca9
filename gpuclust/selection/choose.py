"""`choose_k`: sweep a method over numbers of clusters, score each, and pick one."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuclust.backends import moves_to_cpu, use_backend
from gpuclust.estimator import check_cluster_count, check_number, check_option
from gpuclust.graphs.sparse import device_witness, is_sparse
from gpuclust.host.progress import Progress
from gpuclust.methods import METHODS
from gpuclust.rows.inputs import as_matrix
from gpuclust.rows.random import draw_seed, generator
from gpuclust.selection import gap
from gpuclust.selection.pick import conclude
from gpuclust.selection.result import Sweep
from gpuclust.selection.subject import Subject, open_subject
from gpuclust.selection.trials import Setup

CRITERIA = ("auto", "gap", "silhouette", "elbow", "bic", "eigengap")
DEFAULT_MOST = 10  #: the largest k of a default sweep

# The budget counts distance terms, and depends on the shape alone.
PAIR_TERMS = 8  # what a distance costs beyond its features
FIT_PASSES = 10  # over all rows and centres
LEAST_ROWS, ROWS_PER_CLUSTER = 1000, 20  # no sample is smaller
MOST_EMBEDDED = 1500  # rows of a distance matrix whose dense eigensolve takes under a second

#: Shapes such as rings have no gap. They count as clusters if their eigengap is this wide, unless
#: one has less than this share of the mean size, as outliers do.
CLEAR_EIGENGAP, LEAST_SHARE = 0.7, 0.1


@moves_to_cpu
def choose_k(
    X: Any,
    ks: Iterable[int] | None = None,
    *,
    method: str = "kmeans",
    criterion: str = "auto",
    metric: str | None = None,
    random_state: Any = 0,
    budget: float | None = 1e10,
    verbose: bool | int = False,
    device: str = "auto",
    **params: Any,
) -> Sweep:
    """Cluster `X` for each k in `ks`, and pick the best. A pick of 1 means "no clusters".

    Parameters
    ----------
    X : array of shape (n_samples, n_features), or a square matrix if precomputed
    ks : iterable of int, optional
        Defaults to 1 to 10, but to no more than half the rows. The pick is one of them.
    method : str, default "kmeans"
        ``kmeans``, ``gmm``, ``fuzzy``, ``spectral``, ``ward``, ``average``, ``complete``,
        ``single``, ``bisecting`` or ``divisive``.
    criterion : {"auto", "gap", "silhouette", "elbow", "bic", "eigengap"}, default "auto"
        What picks among the k above 1. ``"auto"`` is BIC for mixtures, the eigengap for spectral
        clustering, the silhouette under `connectivity`, and otherwise the gap statistic.
    metric : str, optional
        Any that the method takes. The default is Euclidean, but refuses a distance matrix.
    random_state : int, RandomState, Generator or None, default 0
    budget : float or None, default 1e10
        About how many distance terms the fits may take, and the silhouettes too. Past that they
        use a seeded sample, and the result's `notes` say so. None uses every row.
    verbose : bool, default False
        Show the progress bar at once. Otherwise it appears on a terminal after two seconds.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
    **params
        For the method, such as ``covariance_type``, ``n_neighbors`` or ``connectivity``.

    Returns
    -------
    Sweep
        With `best_k`, `elbow`, and the scores as a `table`.

    Examples
    --------
    >>> noise = np.random.default_rng(0).random((300, 2))
    >>> choose_k(noise, range(1, 6)).best_k
    1
    >>> choose_k(noise + 5 * (np.arange(300) % 3)[:, None], range(1, 6)).best_k
    3
    """
    check_option("method", method, METHODS)
    if metric is not None and (method, metric) != ("ward", "precomputed"):  # as `linkage` allows
        METHODS[method].check(metric)
    is_affinity = method == "spectral" and params.get("affinity") == "precomputed"
    X = X if is_affinity and is_sparse(X) else as_matrix(X)
    n_rows, counts, seed = X.shape[0], _counts(ks, X.shape[0]), _seed(random_state)
    is_auto, criterion = (
        criterion == "auto",
        _criterion(criterion, method, metric, is_affinity, params),
    )
    width = 1 if metric == "precomputed" else X.shape[1]
    n_fitted, n_scored = _sample_sizes(n_rows, width, counts, METHODS[method].is_linear, budget)
    if is_affinity or params.get("connectivity") is not None:  # a graph needs all its nodes
        n_fitted, n_scored = n_rows, n_rows if is_affinity else n_scored
    terms = n_scored**2 * width * len(counts)
    with use_backend(device, device_witness(X), terms) as backend, Progress(verbose) as progress:
        setup, rng = Setup(backend, method, metric or "euclidean", seed, params), generator(seed)
        whole = open_subject(backend, X, metric, params.get("p"), is_affinity)
        fitted, _ = whole.sample(n_fitted, rng)
        scored, places = fitted.sample(n_scored, rng)
        scores, smallest = _score(setup, fitted, scored, places, counts, progress)
        has_clusters = True
        if not is_affinity and (criterion == "gap" or counts[0] == 1):
            known = scores.get("inertia") if scored is fitted else None
            gaps = _gaps(setup, scored, counts, known, rng, progress)
            scores["gap"], scores["gap_error"] = (column[-len(counts) :] for column in gaps[:2])
            has_clusters = gaps.has_clusters
            if has_clusters and method == "single":  # by luck, its chains can halve noise too
                second = _stand_in(setup, scored)
                has_clusters = _gaps(second, scored, counts, None, rng, progress).has_clusters
    has_shapes = X.shape[1] > 1  # on a line, chance spacings make eigengaps
    if "eigengap" in scores and (is_affinity or (has_shapes and not has_clusters)):
        clear = (scores["eigengap"] > CLEAR_EIGENGAP) & (
            smallest * counts >= LEAST_SHARE * n_fitted
        )
        has_clusters = bool(clear.any())
    if criterion == "bic" and counts[0] == 1:
        lowest = int(scores["bic"].argmin())
        fewest = width + 1 if params.get("covariance_type", "full") == "full" else 2
        if not is_auto:
            has_clusters = has_clusters and lowest > 0
        elif has_clusters and (lowest == 0 or smallest[lowest] <= fewest):
            criterion = "gap"  # too few rows for the covariances, so BIC means little
    return conclude(method, criterion, counts, scores, has_clusters, (n_rows, n_fitted, n_scored))


def _counts(ks: Any, n_rows: int) -> list[int]:
    if ks is None:
        return list(range(1, max(1, min(DEFAULT_MOST, n_rows // 2)) + 1))
    if not isinstance(ks, Iterable) or not (listed := list(ks)):
        raise ValueError(f"ks must list numbers of clusters, such as range(1, 11), not {ks!r}")
    return sorted({check_cluster_count("k", k, n_rows) for k in listed})


def _seed(random_state: Any) -> int:
    """One seed serves every k, so that ``KMeans(k, random_state=seed)`` repeats a row."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return draw_seed(generator(random_state))


def _criterion(
    asked: str, method: str, metric: str | None, is_affinity: bool, params: dict[str, Any]
) -> str:
    own = METHODS[method].criterion
    if check_option("criterion", asked, CRITERIA) == "auto":
        return own if params.get("connectivity") is None else "silhouette"
    possible = {own} if is_affinity else {own, "gap", "silhouette"}
    if not is_affinity and metric != "precomputed":
        possible.add("elbow")
    if asked not in possible:
        raise ValueError(
            f"criterion={asked!r} does not apply to method={method!r} on this input; use one of "
            + ", ".join(sorted(possible))
        )
    return asked


def _sample_sizes(
    n_rows: int, n_features: int, counts: list[int], is_linear: bool, budget: float | None
) -> tuple[int, int]:
    """How many rows are clustered, and how many of those are scored."""
    if budget is None:
        return n_rows, n_rows
    pairs = check_number("budget", budget) / (n_features + PAIR_TERMS)
    scored = max(math.isqrt(int(pairs / len(counts))), LEAST_ROWS, ROWS_PER_CLUSTER * counts[-1])
    fitted = max(scored, int(pairs / (FIT_PASSES * sum(counts))) if is_linear else 0)
    return min(fitted, n_rows), min(scored, n_rows)


def _score(
    setup: Setup,
    fitted: Subject,
    scored: Subject,
    places: Any,
    counts: list[int],
    progress: Progress,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The columns of the table, and for each k its smallest cluster's size."""
    columns, smallest = defaultdict(list), []
    for k, trial in zip(counts, setup.trials(fitted.data, counts), strict=True):
        found = fitted.inertia(trial, k) | scored.silhouette(trial.labels[places]) | trial.scores
        for name, value in found.items():
            columns[name].append(value)
        sizes = setup.backend.xp.bincount(trial.labels, minlength=k)
        smallest.append(int(sizes.min()))
        progress("clustering", len(smallest), len(counts))
    return {name: np.array(column) for name, column in columns.items()}, np.array(smallest)


def _stand_in(setup: Setup, subject: Subject) -> Setup:
    metric = setup.metric if subject.is_unit else "euclidean"
    return setup._replace(method="kmeans", metric=metric, params={})


def _gaps(
    setup: Setup,
    subject: Subject,
    counts: list[int],
    known: np.ndarray | None,
    rng: np.random.Generator,
    progress: Progress,
) -> gap.Gaps:
    """For 1 and `counts`. `known` holds the subject's inertias for `counts`, if it has them.

    k-means stands in for methods that do not seek a low inertia or are tied to a graph.
    """
    if not subject.has_features:
        subject = subject.sample(max(MOST_EMBEDDED, 2 * counts[-1]), rng)[0].with_features()
        setup = setup._replace(metric="euclidean")
    if (
        METHODS[setup.method].is_soft
        or setup.method == "spectral"
        or setup.params.get("connectivity") is not None
    ):
        setup, known = _stand_in(setup, subject), None
    backend, ks, done = setup.backend, sorted({1, *counts}), itertools.count()
    rows = backend.to_host(backend.read(subject.rows.points))

    def search(data: np.ndarray) -> np.ndarray:
        progress("comparing with noise", next(done), gap.reference_count(len(rows)) + 1)
        other = dataclasses.replace(subject, data=backend.to_device(data))
        trials = zip(setup.trials(other.data, ks), ks, strict=True)
        return np.array([other.inertia(trial, k)["inertia"] for trial, k in trials])

    inertias = search(rows) if known is None or ks != counts else known
    return gap.gap_statistic(rows, inertias, search, rng, centred=not subject.is_unit)
