"""The options that choose and tune the estimator, and the fit that they ask for."""

import math
import os
import time
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple, Self

from scipy import sparse

import gpuclust
from gpuclust.estimator import Estimator, check_integer, check_number, check_option
from gpuclust.host.types import Float64s, Labels
from gpuclust.methods import ANGULAR, METHODS, SPECIAL_OPTIONS, Method
from gpuclust.neighbors.distances import METRIC_NAMES
from gpuclust.rows.source import Data
from gpuclust.selection.choose import CRITERIA
from gpuclust.selection.result import Sweep
from gpuclust.tables.centres import radius_of
from gpuclust.tables.problems import flag_of
from gpuclust.tables.reduction import Reduction
from gpuclust.tables.sparse_columns import Matrix
from gpuclust.tables.wording import counted, listed

#: Gaussian similarity is quadratic, so larger tables take the nearest-neighbour graph.
MOST_GAUSSIAN_ROWS = 5000
DEFAULT_NEIGHBORS = 10
#: By default a dense spot has at least this many rows. With the second, DBSCAN leaves no specks.
LEAST_DEFAULT_SIZE, MOST_DEFAULT_SAMPLES = 5, 100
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
    eps: float | str | None = None
    min_size: int | None = None
    min_samples: int | None = None
    resolution: float | None = None
    reduce: str | None = None
    seed: int = 0
    device: str = "auto"
    memory_limit: int | str | None = None
    checkpoint: str | os.PathLike[str] | None = None

    def check(self) -> None:
        """Refuse what can be refused before any data is read."""
        check_option("--method", self.name, METHODS)
        check_option("--metric", self.distance, (*METRIC_NAMES, "precomputed"))
        if self.reduce is not None and self.metric in ("precomputed", "haversine"):
            raise ValueError(f"--reduce does not go with --metric {self.metric}")
        given = [name for name in SPECIAL_OPTIONS if getattr(self, name, None) is not None]
        self.method.check(self.after_reduction().distance, given, prefix="--")
        self._check_count()
        if self.criterion is not None:
            check_option("--criterion", self.criterion, CRITERIA)
            if self.k != "auto":
                raise ValueError("--criterion goes with -k auto")
        check_integer("--max-k", self.max_k, 2)
        check_integer("--seed", self.seed, 0)
        for name, least in ("neighbors", 1), ("min_size", 2), ("min_samples", 1):
            if getattr(self, name) is not None:
                check_integer(flag_of(name), getattr(self, name), least)
        for name in "eps", "resolution":
            value = getattr(self, name)
            is_number = isinstance(value, Real) and 0 < float(value) < math.inf
            if not (is_number or value is None or (name, value) == ("eps", "auto")):
                raise ValueError(f"--{name} must be a number above 0, not {value!r}")
        if self.covariance is not None:
            check_option("--covariance", self.covariance, ("full", "tied", "diag", "spherical"))
        if self.fuzziness is not None and not self.fuzziness > 1:
            raise ValueError(f"--fuzziness must be above 1, not {self.fuzziness}")
        if self.p is not None and self.metric != "minkowski":
            raise ValueError("--p goes with --metric minkowski")

    def _check_count(self) -> None:
        if not self.method.needs_k:
            if self.k is not None:
                own = listed(flag_of(name) for name in self.method.options if name != "row_weights")
                raise ValueError(
                    f"--method {self.name} finds the number of clusters itself; leave out -k, and "
                    f"steer it with {own}"
                )
        elif self.k is None and self.threshold is None:
            other = ", or a --threshold" * ("threshold" in self.method.options)
            raise ValueError(f"say how many clusters: -k N, or -k auto{other}")
        elif self.k is not None and self.threshold is not None:
            raise ValueError("give -k or --threshold, not both")
        elif self.threshold is not None:
            check_number("--threshold", self.threshold)
        elif isinstance(self.k, str) and self.k != "auto":
            raise ValueError(f"-k must be a whole number or auto, not {self.k!r}")
        elif self.k != "auto":
            check_integer("-k", self.k)

    @property
    def reduction(self) -> Reduction | None:
        return None if self.reduce is None else Reduction.parse(self.reduce)

    @property
    def is_mapped(self) -> bool:
        """Whether the method sees the rows only as a map of their neighbours shows them."""
        return self.reduction is not None and self.reduction.reducer.is_map

    def after_reduction(self) -> Self:
        """The options of the method itself: a map has used up the metric."""
        return self._replace(metric=None, p=None) if self.is_mapped else self

    def for_words(self) -> Self:
        """With cosine unless a metric is stated. Texts have length 1, so Euclidean is as good."""
        is_able = self.is_mapped or "cosine" in (self.method.metrics or ["cosine"])
        return self._replace(metric=self.metric or "cosine") if is_able else self

    @property
    def radius(self) -> float:
        """What turns the estimator's distances into the user's: kilometres, for places."""
        return radius_of(self.distance)

    @property
    def method(self) -> Method:
        return METHODS[self.name]

    @property
    def distance(self) -> str:
        return self.metric or "euclidean"

    @property
    def measure(self) -> dict[str, Any]:
        """The keywords of a function that measures distances."""
        return {"metric": self.distance, "p": self.p, "device": self.device}

    def fit(
        self, X: Matrix | Data, sample: Matrix, notes: list[str], weights: Float64s | None = None
    ) -> Fitted:
        """`sample` is `X` itself, or rows that stand for it where it is streamed."""
        if weights is not None:
            self.method.check(self.distance, ["row_weights"], prefix="--")
        start = time.perf_counter()
        k, sweep, parameters = self.k, None, self._parameters(sample, weights, notes)
        if isinstance(k, str):
            sweep = self._choose_k(sample, parameters, notes)
            k = sweep.best_k_above_one
            if weights is not None:
                notes.append("The rows counted equally in the choice of k.")
        estimator = self.method.build(None if k is None else int(k), self.shared, **parameters)
        labels = estimator.fit_predict(X, **({} if weights is None else {"sample_weight": weights}))
        notes += self._settings(estimator)
        return Fitted(estimator, labels, sweep, time.perf_counter() - start)

    def _settings(self, estimator: Estimator) -> list[str]:
        """Say what took the place of k, since the user may have left it to the defaults."""
        found, unit = vars(estimator), " km" * (self.radius != 1)
        if "eps_" in found:
            eps = f"{found['eps_'] * self.radius:.4g}{unit}"
            knee = ", the knee of the distances to neighbours" * (found["eps"] == "auto")
            rows = counted(found["min_samples"], "row")
            return [f"A cluster grows where {rows} lie within {eps}{knee}; --eps changes that."]
        if "min_cluster_size" in found:
            rows = counted(found["min_cluster_size"], "row")
            return [f"A cluster has at least {rows}; --min-size changes that."]
        if "modularity_" in found:
            count = min(found["n_neighbors"], len(found["labels_"]) - 1)
            return [
                f"Linked each row to its nearest {count}, and reached a modularity "
                f"of {found['modularity_']:.3f} at resolution {found['resolution']:g}; a higher "
                "--resolution gives more clusters."
            ]
        return []

    def check_rows(self, n_rows: int) -> None:
        if not isinstance(self.k, str | None) and self.k > n_rows:
            raise ValueError(f"-k {self.k} is more than the {counted(n_rows, 'row')} to cluster")
        for name in "min_size", "min_samples":
            if (count := getattr(self, name) or 0) > n_rows:
                raise ValueError(
                    f"{flag_of(name)} {count} is more than the {counted(n_rows, 'row')} to cluster"
                )

    def _parameters(self, X: Matrix, weights: Float64s | None, notes: list[str]) -> dict[str, Any]:
        """The estimator's parameters that are particular to this method and data."""
        eps = None if self.eps is None or isinstance(self.eps, str) else self.eps / self.radius
        found: dict[str, Any] = self.method.parameters(self._asdict() | {"eps": eps})
        found = {**self.method.defaults, **found} | ({} if self.p is None else {"p": self.p})
        # Chance makes lumps of any fixed size in a large table.
        size = max(LEAST_DEFAULT_SIZE, math.isqrt(X.shape[0]) // 2)
        if found.get("eps") == "auto":  # a stated reach keeps its meaning, whatever the size
            weight = 1 if weights is None else math.fsum(weights) / len(weights)
            count = min(size, MOST_DEFAULT_SAMPLES) * weight
            return {"min_samples": max(round(count), 1)} | found
        if self.name == "hdbscan" and self.min_size is None:
            # Longer lists of neighbours cost time and memory, and find the same clusters.
            return {"min_cluster_size": size, "min_samples": min(size, DEFAULT_NEIGHBORS)} | found
        neighbors = self.neighbors
        if self.name == "spectral":
            if neighbors is None and X.shape[0] > MOST_GAUSSIAN_ROWS:
                neighbors = DEFAULT_NEIGHBORS
                notes.append(f"Linked each row to its {neighbors} nearest, as there are many.")
            if neighbors is None:
                return found | {"affinity": "rbf"}
            return found | {"affinity": "nearest_neighbors", "n_neighbors": neighbors}
        if neighbors is not None and "neighbors" not in self.method.renamed:
            found["connectivity"] = self.neighbor_graph(X)
        return found

    def neighbor_graph(self, X: Matrix) -> sparse.csr_array:
        """The links of ``--neighbors``, or all links if there are too few rows for them."""
        count = min(self.neighbors or DEFAULT_NEIGHBORS, X.shape[0] - 1)
        return gpuclust.kneighbors_graph(X, count, **self.measure)

    def finds_groups(self, X: Matrix, k: int) -> bool:
        """Whether `choose_k` tells the rows from one continuous cloud, with `k` among its tries."""
        method = "kmeans" if self.distance in ANGULAR else "average"
        options = self._replace(name=method, criterion="gap")  # which spares the refits
        return options._sweep(X, [1, k], {} if self.p is None else {"p": self.p}).best_k > 1

    @property
    def shared(self) -> dict[str, object]:
        """The parameters that go to any estimator or reducer that has them."""
        return {
            "distance_threshold": self.threshold and self.threshold / self.radius,
            "metric": self.distance,
            "metric_kwds": self.p and {"p": self.p},
            "random_state": self.seed,
            "device": self.device,
            "memory_limit": self.memory_limit,
            "checkpoint": self.checkpoint,
        }

    def _sweep(self, X: Matrix, ks: Iterable[int], parameters: dict[str, Any]) -> Sweep:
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

    def _choose_k(self, X: Matrix, parameters: dict[str, object], notes: list[str]) -> Sweep:
        """Sweep the number of clusters, and note the outcome."""
        if X.shape[0] < 3:
            raise ValueError("-k auto needs at least three rows")
        most = min(self.max_k, X.shape[0] - 1)
        sweep = self._sweep(X, range(1, most + 1), parameters)
        criterion = CRITERION_TITLES.get(sweep.criterion, f"the {sweep.criterion}")
        notes.append(f"Chose k = {sweep.best_k_above_one} from 2 to {most} by {criterion}.")
        notes += sweep.notes[sweep.best_k == 1 :]  # we word the lack of groups ourselves
        if sweep.best_k == 1:
            notes.insert(0, ONE_CLOUD)
        return sweep
