"""The options that choose and tune the estimator, and the fit that they ask for."""

import os
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from scipy import sparse

import gpuclust
from gpuclust.estimator import Estimator, check_integer, check_number, check_option
from gpuclust.host.types import Float64s, Labels, Numbers
from gpuclust.methods import ANGULAR, METHODS, SPECIAL_OPTIONS, Method
from gpuclust.neighbors.distances import METRIC_NAMES
from gpuclust.rows.source import Data
from gpuclust.selection.choose import CRITERIA
from gpuclust.selection.result import Sweep
from gpuclust.tables.wording import counted

#: Gaussian similarity is quadratic, so larger tables take the nearest-neighbour graph.
MOST_GAUSSIAN_ROWS = 5000
DEFAULT_NEIGHBORS = 10
CRITERION_TITLES = {"gap": "the gap statistic", "bic": "the BIC", "stability": "stability"}
ONE_CLOUD = "There are no natural groups: these clusters cut one continuous cloud."


class Fitted(NamedTuple):
    estimator: Estimator
    labels: Labels  #: in the estimator's own numbering
    sweep: Sweep | None  #: what `choose_k` returned
    seconds: float


class FitOptions(NamedTuple):
    """As the user gave them. The command line has an option for each."""

    name: str = "kmeans"
    k: int | str | None = None
    threshold: float | None = None
    max_k: int = 10
    criterion: str | None = None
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
        given = [name for name in SPECIAL_OPTIONS if getattr(self, name, None) is not None]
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
        if self.criterion is not None:
            check_option("--criterion", self.criterion, CRITERIA)
            if self.k != "auto":
                raise ValueError("--criterion goes with -k auto")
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

    def fit(
        self, X: Numbers | Data, sample: Numbers, notes: list[str], weights: Float64s | None = None
    ) -> Fitted:
        """`sample` is `X` itself, or rows that stand for it where it is streamed."""
        if weights is not None:
            self.method.check(self.distance, ["row_weights"], prefix="--")
        start = time.perf_counter()
        k, sweep, parameters = self.k, None, self._parameters(sample, notes)
        if isinstance(k, str):
            sweep = self._choose_k(sample, parameters, notes)
            k = sweep.best_k_above_one
            if weights is not None:
                notes.append("The rows counted equally in the choice of k.")
        estimator = self._estimator(None if k is None else int(k), parameters)
        labels = estimator.fit_predict(X, **({} if weights is None else {"sample_weight": weights}))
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
                return found | {"affinity": "rbf"}
            return found | {"affinity": "nearest_neighbors", "n_neighbors": neighbors}
        if neighbors is not None:
            found["connectivity"] = self.neighbor_graph(X)
        return found

    def neighbor_graph(self, X: Numbers) -> sparse.csr_array:
        """The links of ``--neighbors``, or all links if there are too few rows for them."""
        count = min(self.neighbors or DEFAULT_NEIGHBORS, len(X) - 1)
        return gpuclust.kneighbors_graph(
            X, count, metric=self.distance, p=self.p, device=self.device
        )

    def finds_groups(self, X: Numbers, k: int) -> bool:
        """Whether `choose_k` tells the rows from one continuous cloud, with `k` among its tries."""
        method = "kmeans" if self.distance in ANGULAR else "average"
        options = self._replace(name=method, criterion=None)
        return options._sweep(X, [1, k], {} if self.p is None else {"p": self.p}).best_k > 1

    def _estimator(self, k: int | None, parameters: Mapping[str, object]) -> Estimator:
        shared = {
            "distance_threshold": self.threshold,
            "metric": self.distance,
            "random_state": self.seed,
            "device": self.device,
            "memory_limit": self.memory_limit,
            "checkpoint": self.checkpoint,
        }
        return self.method.build(k, shared, **parameters)

    def _sweep(self, X: Numbers, ks: Iterable[int], parameters: dict[str, Any]) -> Sweep:
        return gpuclust.choose_k(
            X,
            ks,
            method=self.name,
            criterion=self.criterion or "auto",
            metric=self.distance,
            random_state=self.seed,
            device=self.device,
            **parameters,
        )

    def _choose_k(self, X: Numbers, parameters: dict[str, object], notes: list[str]) -> Sweep:
        """Sweep the number of clusters, and note the outcome."""
        if len(X) < 3:
            raise ValueError("-k auto needs at least three rows")
        most = min(self.max_k, len(X) - 1)
        sweep = self._sweep(X, range(1, most + 1), parameters)
        criterion = CRITERION_TITLES.get(sweep.criterion, f"the {sweep.criterion}")
        notes.append(f"Chose k = {sweep.best_k_above_one} from 2 to {most} by {criterion}.")
        notes += sweep.notes[sweep.best_k == 1 :]  # we word the lack of groups ourselves
        if sweep.best_k == 1:
            notes.insert(0, ONE_CLOUD)
        return sweep
