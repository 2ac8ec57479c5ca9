"""The options that choose and tune the estimator, and the fit that they ask for."""

import os
import time
from typing import Any, NamedTuple

import gpuclust
from gpuclust.estimator import Estimator, check_integer, check_number, check_option
from gpuclust.host.types import Labels, Numbers
from gpuclust.methods import METHODS, SPECIAL_OPTIONS, Method
from gpuclust.neighbors.distances import METRIC_NAMES
from gpuclust.selection.result import Sweep
from gpuclust.tables.wording import counted

#: Gaussian similarity is quadratic, so larger tables take the nearest-neighbour graph.
MOST_GAUSSIAN_ROWS = 5000
DEFAULT_NEIGHBORS = 10


class Fitted(NamedTuple):
    estimator: Any
    labels: Labels  #: in the estimator's own numbering
    sweep: Sweep | None  #: what `choose_k` returned
    seconds: float


class FitOptions(NamedTuple):
    """As the user gave them. The command line has an option for each."""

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
    checkpoint: str | os.PathLike[str] | None = None

    def check(self) -> None:
        """Refuse what can be refused before any data is read."""
        check_option("--method", self.name, METHODS)
        check_option("--metric", self.distance, (*METRIC_NAMES, "precomputed"))
        given = [name for name in SPECIAL_OPTIONS if getattr(self, name) is not None]
        self.method.check(self.distance, given, prefix="--")
        if self.k is None and self.threshold is None:
            other = ", or a --threshold" * ("threshold" in self.method.options)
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
        if self.p is not None and self.metric != "minkowski":
            raise ValueError("--p goes with --metric minkowski")

    @property
    def method(self) -> Method:
        return METHODS[self.name]

    @property
    def distance(self) -> str:
        return self.metric or "euclidean"

    def fit(self, X: Any, sample: Numbers, notes: list[str]) -> Fitted:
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

    def _parameters(self, X: Numbers, notes: list[str]) -> dict[str, Any]:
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

    def _estimator(self, k: int | None, parameters: dict[str, Any]) -> Estimator:
        shared = {
            "distance_threshold": self.threshold,
            "metric": self.distance,
            "random_state": self.seed,
            "device": self.device,
            "memory_limit": self.memory_limit,
            "checkpoint": self.checkpoint,
        }
        return self.method.build(k, shared, **parameters)

    def _choose_k(self, X: Numbers, parameters: dict[str, Any], notes: list[str]) -> Sweep:
        """Sweep the number of clusters, and note the outcome."""
        if len(X) < 3:
            raise ValueError("-k auto needs at least three rows")
        ks = range(1, min(self.max_k, len(X) - 1) + 1)
        sweep = gpuclust.choose_k(
            X,
            ks,
            method=self.name,
            metric=self.distance,
            random_state=self.seed,
            device=self.device,
            **parameters,
        )
        criterion = {"gap": "gap statistic", "bic": "BIC"}.get(sweep.criterion, sweep.criterion)
        notes.append(f"Chose k = {sweep.best_k} from 1 to {ks[-1]} by the {criterion}.")
        notes.extend(sweep.notes)
        return sweep
