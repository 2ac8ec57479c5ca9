"""`choose_k`: sweep a method over numbers of clusters, score each, and pick one."""

import math
import warnings
from collections.abc import Iterable, Mapping

import numpy as np
import numpy.typing as npt
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends import moves_to_cpu, use_backend
from gpuclust.estimator import check_cluster_count, check_number, check_option
from gpuclust.host.progress import Progress, steps
from gpuclust.host.types import Int64s, Labels, Seed
from gpuclust.methods import METHODS, WITH_K
from gpuclust.neighbors.distances import resolve_metric
from gpuclust.rows.features import PAIR_TERMS, as_features, feature_cost
from gpuclust.rows.inputs import as_matrix, is_sparse
from gpuclust.rows.random import draw_seed, generator
from gpuclust.selection import pick
from gpuclust.selection.dataset import Dataset, open_dataset
from gpuclust.selection.gap import Gap, whitened
from gpuclust.selection.result import Sweep
from gpuclust.selection.stability import Stability
from gpuclust.selection.trials import Clusterer

CRITERIA = ("auto", "stability", "gap", "silhouette", "elbow", "bic", "eigengap")
DEFAULT_MOST = 10  #: the largest k of a default sweep

# The budget counts distance terms, and depends on the shape alone.
FIT_PASSES, SPARSE_FIT_PASSES = 10, 200  # over all rows and centres; bounds spare sparse rows few
LEAST_ROWS, ROWS_PER_CLUSTER = 1000, 20  # no sample is smaller
MOST_EMBEDDED = 1500  # rows of a distance matrix whose dense eigensolve takes under a second

#: Shapes such as rings have no gap. They count as clusters if their eigengap is this wide, unless
#: one has less than this share of the mean size, as outliers do.
CLEAR_EIGENGAP, LEAST_SHARE = 0.7, 0.1


@moves_to_cpu
def choose_k(
    X: npt.ArrayLike,
    ks: Iterable[int] | None = None,
    *,
    method: str = "kmeans",
    criterion: str = "auto",
    metric: str | None = None,
    random_state: Seed = 0,
    budget: float | None = 1e10,
    verbose: bool | int = False,
    device: str = "auto",
    **params: object,
) -> Sweep:
    """Cluster `X` for each k in `ks`, and pick the best. A pick of 1 means "no clusters".

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features); square if precomputed
    ks : iterable of int, optional
        Defaults to 1 to 10, but to no more than half the rows. The pick is one of them. More
        than 30 are searched coarsely, and then finely around the best.
    method : str, default "kmeans"
        ``kmeans``, ``gmm``, ``fuzzy``, ``spectral``, ``ward``, ``average``, ``complete``,
        ``single``, ``bisecting`` or ``divisive``.
    criterion : {"auto", "stability", "gap", "silhouette", "elbow", "bic", "eigengap"}
        What picks among the k above 1. ``"auto"`` is BIC for mixtures, the eigengap for spectral
        clustering, the silhouette under `connectivity`, and otherwise the stability.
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
    check_option("method", method, WITH_K)
    if metric is not None and (method, metric) != ("ward", "precomputed"):  # as `linkage` allows
        METHODS[method].check(metric)
    is_affinity = method == "spectral" and params.get("affinity") == "precomputed"
    if not is_sparse(X):
        X = as_matrix(X)
    elif not is_affinity:
        X = as_features(X, resolve_metric(metric or "euclidean", None))
    n_rows, counts, seed = X.shape[0], _counts(ks, X.shape[0]), _seed(random_state)
    picker = _criterion(criterion, method, metric, is_affinity, params)
    first = counts if picker == "eigengap" else pick.coarse(counts)  # one eigensolve serves all k
    width = 1 if metric == "precomputed" else feature_cost(X)
    passes = METHODS[method].is_linear * (SPARSE_FIT_PASSES if is_sparse(X) else FIT_PASSES)
    n_fitted, n_scored = _sample_sizes(n_rows, width, first, passes, budget)
    if is_affinity or params.get("connectivity") is not None:  # a graph needs all its nodes
        n_fitted, n_scored = n_rows, n_rows if is_affinity else n_scored
    terms = n_scored**2 * width * len(first)
    with use_backend(device, X, terms) as backend, Progress(verbose), warnings.catch_warnings():
        # A sweep passes the number of distinct rows on purpose, and its table shows that.
        warnings.filterwarnings("ignore", ".*distinct rows", ConvergenceWarning)
        clusterer = Clusterer(backend, method, metric or "euclidean", seed, params)
        whole = open_dataset(backend, X, metric, clusterer.params.get("p"), is_affinity)
        search = _Search(clusterer, whole, counts, picker, n_fitted, n_scored)
        untried = first
        while untried:
            search.add(untried)
            untried = pick.finer(counts, picker, *search.table(), n_scored)
        tried, scores = search.table()
        if criterion == "auto" and picker == "bic" and search.bic_misses_clusters(X.shape[1]):
            picker = "gap"
        above_one = pick.best_above_one(picker, tried, scores, n_scored)
        has_clusters = search.has_clusters(picker, above_one or 1, has_shapes=X.shape[1] > 1)
    if has_clusters is False and picker == "stability" and above_one:
        above_one = pick.best_cut(tried, scores, n_scored)
    best = 1 if above_one is None or (counts[0] == 1 and not has_clusters) else above_one
    picks = best, above_one, has_clusters, pick.elbow(tried, scores)
    return Sweep(method, picker, tried, scores, *picks, n_rows, n_fitted, n_scored)


class _Search:
    """The scores of the k that have been tried so far."""

    def __init__(
        self,
        clusterer: Clusterer,
        whole: Dataset,
        counts: list[int],
        criterion: str,
        n_fitted: int,
        n_scored: int,
    ) -> None:
        self._clusterer, rng = clusterer, generator(clusterer.seed)
        self._fitted, _ = whole.sample(n_fitted, rng)
        self._scored, self._scored_at = self._fitted.sample(n_scored, rng)
        self._trial = clusterer.open(self._fitted.values, counts)
        self._rows: dict[int, dict[str, float]] = {}
        self._smallest: dict[int, int] = {}  # each k's smallest cluster
        self._labels: dict[int, Labels] = {}  # of the rows behind the gap, on the host
        self._asks_for_one, self.gap = counts[0] == 1, None
        if whole.metric is not None and (criterion in ("stability", "gap") or self._asks_for_one):
            count = n_scored if whole.has_features else max(MOST_EMBEDDED, 2 * counts[-1])
            compared, self._compared_at = self._scored.sample(count, rng)
            self._coordinates = compared.coordinates()
            self.gap = Gap(self._coordinates, clusterer.seed)
        needs_halves = criterion == "stability"
        self._stability = Stability(clusterer, self._scored, counts, rng) if needs_halves else None

    def add(self, ks: list[int]) -> None:
        backend = self._clusterer.backend
        for k in steps(ks, "trying numbers of clusters"):
            trial = self._trial(k)
            labels = trial.labels[self._scored_at]
            row = self._fitted.inertia(trial, k) | self._scored.silhouette(labels) | trial.scores
            if self.gap:
                self._labels[k] = backend.to_host(labels[self._compared_at])
                row |= self.gap.scores(self._labels[k], k)
            self._rows[k] = row | (self._stability.scores(k) if self._stability else {})
            self._smallest[k] = int(backend.xp.bincount(trial.labels, minlength=k).min())

    def table(self) -> tuple[Int64s, pick.Scores]:
        ks = sorted(self._rows)
        rows = [self._rows[k] for k in ks]
        return np.array(ks), {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def bic_misses_clusters(self, n_features: int) -> bool:
        """Whether there are clusters, but too few rows for their covariances and so for BIC."""
        k = min(self._rows, key=lambda k: self._rows[k]["bic"])
        is_full = self._clusterer.params.get("covariance_type", "full") == "full"
        is_sound = k > 1 and self._smallest[k] > (n_features + 1 if is_full else 2)
        return not is_sound and self.gap is not None and self.gap.has_clusters(k)

    def has_clusters(self, criterion: str, picked: int, has_shapes: bool) -> bool | None:
        """Return None if nothing was compared with noise. On a line, chance makes eigengaps."""
        gap, seed, n_rows = self.gap, self._clusterer.seed, self._fitted.values.shape[0]
        if gap and criterion == "bic":
            if self._asks_for_one and self._rows[1]["bic"] <= self._rows[picked]["bic"]:
                return False
            gap = Gap(whitened(self._coordinates, self._labels[picked], seed), seed)
        found = gap.has_clusters(picked) if gap else None
        is_affinity = self._fitted.metric is None
        if self._clusterer.method == "spectral" and (
            is_affinity or (has_shapes and found is False)
        ):
            return any(
                row["eigengap"] > CLEAR_EIGENGAP and self._smallest[k] * k >= LEAST_SHARE * n_rows
                for k, row in self._rows.items()
            )
        return found


def _counts(ks: Iterable[int] | None, n_rows: int) -> list[int]:
    if ks is None:
        return list(range(1, max(1, min(DEFAULT_MOST, n_rows // 2)) + 1))
    if not isinstance(ks, Iterable) or not (listed := list(ks)):
        raise ValueError(f"ks must list numbers of clusters, such as range(1, 11), not {ks!r}")
    return sorted({check_cluster_count("k", k, n_rows) for k in listed})


def _seed(random_state: Seed) -> int:
    """One seed serves every k, so that ``KMeans(k, random_state=seed)`` repeats a row."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return draw_seed(generator(random_state))


def _criterion(
    asked: str, method: str, metric: str | None, is_affinity: bool, params: Mapping[str, object]
) -> str:
    own = METHODS[method].criterion
    if check_option("criterion", asked, CRITERIA) == "auto":
        return own if params.get("connectivity") is None else "silhouette"
    possible = {own} if is_affinity else {own, "gap", "silhouette"}
    if not is_affinity and metric != "precomputed":
        possible.add("elbow")
    if not is_affinity:
        possible.add("stability")
    if params.get("connectivity") is not None:  # half of a graph is another graph
        possible.discard("stability")
    if asked not in possible:
        raise ValueError(
            f"criterion={asked!r} does not apply to method={method!r} on this input; use one of "
            + ", ".join(sorted(possible))
        )
    return asked


def _sample_sizes(
    n_rows: int, n_features: int, counts: list[int], passes: int, budget: float | None
) -> tuple[int, int]:
    """How many rows are clustered, and how many are scored. A quadratic fit has 0 `passes`."""
    if budget is None:
        return n_rows, n_rows
    pairs = check_number("budget", budget) / (n_features + PAIR_TERMS)
    scored = max(math.isqrt(int(pairs / len(counts))), LEAST_ROWS, ROWS_PER_CLUSTER * counts[-1])
    fitted = max(scored, int(pairs / (passes * sum(counts))) if passes else 0)
    return min(fitted, n_rows), min(scored, n_rows)
