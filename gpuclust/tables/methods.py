"""The methods by name, and the estimator that each set of options stands for."""

import time
from typing import Any, NamedTuple

import numpy as np

import gpuclust
from gpuclust.estimator import check_integer, check_number, check_option
from gpuclust.neighbors.distances import METRIC_NAMES
from gpuclust.tables.wording import counted

LINKAGES = ("ward", "average", "complete", "single")
ESTIMATORS = {
    "kmeans": "KMeans",
    "minibatch": "MiniBatchKMeans",
    "bisecting": "BisectingKMeans",
    "fuzzy": "FuzzyCMeans",
    "gmm": "GaussianMixture",
    "spectral": "SpectralClustering",
    **dict.fromkeys(LINKAGES, "AgglomerativeClustering"),
    "divisive": "DivisiveClustering",
}
SOFT = ("gmm", "fuzzy")
STREAMED = ("kmeans", *SOFT)
ANY_METRIC = ("spectral", "average", "complete", "single", "divisive")
#: These have no rule of their own that gives every training row its label back.
BY_NEAREST_ROW = ("spectral", *LINKAGES, "divisive")
#: Gaussian similarity is quadratic, so larger tables take the nearest-neighbour graph.
MOST_GAUSSIAN_ROWS = 5000
DEFAULT_NEIGHBORS = 10

_APPLIES_TO = {
    "threshold": (*LINKAGES, "bisecting", "divisive"),
    "neighbors": ("spectral", *LINKAGES),
    "covariance": ("gmm",),
    "fuzziness": ("fuzzy",),
    "memory_limit": STREAMED,
    "checkpoint": STREAMED,
}


class Fitted(NamedTuple):
    estimator: Any
    labels: Any  #: in the estimator's own numbering
    sweep: Any  #: what `choose_k` returned, or None
    seconds: float


class Method(NamedTuple):
    """The options that choose and tune the estimator."""

    name: str = "kmeans"
    k: int | str | None = None
    threshold: float | None = None
    max_k: int = 10
    metric: str | None = None
    p: float | None = None
    neighbors: int | None = None
    covariance: str | None = None
    fuzziness: float | None = None
    seed: int = 0
    device: str = "auto"
    memory_limit: int | str | None = None
    checkpoint: Any = None

    def check(self) -> None:
        """Refuse what can be refused before any data is read."""
        check_option("--method", self.name, ESTIMATORS)
        for option, methods in _APPLIES_TO.items():
            if getattr(self, option) is not None and self.name not in methods:
                raise ValueError(
                    f"--{option.replace('_', '-')} goes with --method {'|'.join(methods)}, "
                    f"not {self.name}"
                )
        if self.k is None and self.threshold is None:
            other = ", or a --threshold" * (self.name in _APPLIES_TO["threshold"])
            raise ValueError(f"say how many clusters: -k N, or -k auto{other}")
        if self.k is not None and self.threshold is not None:
            raise ValueError("give -k or --threshold, not both")
        if self.threshold is not None:
            check_number("--threshold", self.threshold)
        elif self.k != "auto":
            check_integer("-k", self.k)
        check_integer("--max-k", self.max_k, 2)
        check_integer("--seed", self.seed, 0)
        if self.neighbors is not None:
            check_integer("--neighbors", self.neighbors)
        if self.covariance is not None:
            check_option("--covariance", self.covariance, ("full", "tied", "diag", "spherical"))
        if self.fuzziness is not None and not self.fuzziness > 1:
            raise ValueError(f"--fuzziness must be above 1, not {self.fuzziness}")
        self._check_metric()

    def _check_metric(self) -> None:
        metric = check_option("--metric", self.distance, (*METRIC_NAMES, "precomputed"))
        angles = ("cosine", "correlation") * (self.name in ("kmeans", "minibatch", "bisecting"))
        if self.name not in ANY_METRIC and metric not in ("euclidean", *angles):
            raise ValueError(
                f"--metric {metric} goes with --method {'|'.join(ANY_METRIC)}, not {self.name}"
            )
        if self.p is not None and metric != "minkowski":
            raise ValueError("--p goes with --metric minkowski")

    @property
    def distance(self) -> str:
        return self.metric or "euclidean"

    def fit(self, X: Any, sample: np.ndarray, notes: list[str]) -> Fitted:
        """`sample` is `X` itself, or rows that stand for it where it is streamed."""
        start = time.perf_counter()
        k, sweep, parameters = self.k, None, self._parameters(sample, notes)
        if isinstance(k, str):
            sweep = self._choose_k(sample, parameters, notes)
            k = sweep.best_k
        estimator = self._estimator(None if k is None else int(k), parameters)
        labels = estimator.fit_predict(X)
        return Fitted(estimator, labels, sweep, time.perf_counter() - start)

    def check_rows(self, n_rows: int) -> None:
        if not isinstance(self.k, str | None) and self.k > n_rows:
            raise ValueError(f"-k {self.k} is more than the {counted(n_rows, 'row')} to cluster")

    def _parameters(self, X: np.ndarray, notes: list[str]) -> dict[str, Any]:
        """The estimator's parameters that are particular to this method and data."""
        given = {"p": self.p, "covariance_type": self.covariance, "m": self.fuzziness}
        found: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        neighbors = self.neighbors
        if self.name == "spectral":
            if neighbors is None and len(X) > MOST_GAUSSIAN_ROWS:
                neighbors = DEFAULT_NEIGHBORS
                notes.append(f"Linked each row to its {neighbors} nearest, as there are many.")
            if neighbors is None:
                return found | {"affinity": "rbf", "gamma": "auto"}
            return found | {"affinity": "nearest_neighbors", "n_neighbors": neighbors}
        if neighbors is not None:
            found["connectivity"] = gpuclust.kneighbors_graph(
                X, neighbors, metric=self.distance, device=self.device, **found
            )
        return found

    def _estimator(self, k: int | None, parameters: dict[str, Any]) -> Any:
        kind = getattr(gpuclust, ESTIMATORS[self.name])
        shared = {
            "n_clusters": k,
            "n_components": k if self.name == "gmm" else None,
            "distance_threshold": self.threshold,
            "linkage": self.name,
            "metric": self.distance,
            "random_state": self.seed,
            "device": self.device,
            "memory_limit": self.memory_limit,
            "checkpoint": self.checkpoint,
        }
        accepted = kind().get_params()
        return kind(**{name: shared[name] for name in shared if name in accepted}, **parameters)

    def _choose_k(self, X: np.ndarray, parameters: dict[str, Any], notes: list[str]) -> Any:
        """Sweep the number of clusters, and note the outcome."""
        if len(X) < 3:
            raise ValueError("-k auto needs at least three rows")
        ks = range(1, min(self.max_k, len(X) - 1) + 1)
        sweep = gpuclust.choose_k(
            X,
            ks,
            method="kmeans" if self.name == "minibatch" else self.name,
            metric=self.distance,
            random_state=self.seed,
            device=self.device,
            **parameters,
        )
        criterion = {"gap": "gap statistic", "bic": "BIC"}.get(sweep.criterion, sweep.criterion)
        notes.append(f"Chose k = {sweep.best_k} from 1 to {ks[-1]} by the {criterion}.")
        notes.extend(sweep.notes)
        return sweep
