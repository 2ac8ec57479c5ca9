"""The table of methods: what each name stands for, and which options it takes.

`choose_k`, the tables, the command line and the report all read it, so a new method needs one
entry here. It imports no estimator until one is built, because ``--help`` lists the methods.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import gpuclust

if TYPE_CHECKING:
    from gpuclust.estimator import Estimator

EUCLIDEAN = ("euclidean", "l2")
ANGULAR = (*EUCLIDEAN, "cosine", "correlation")
STREAMING = ("memory_limit", "checkpoint")
#: The estimators' names for the options that they take as they are.
PARAMETERS = {
    "covariance": "covariance_type",
    "fuzziness": "m",
    "eps": "eps",
    "min_size": "min_cluster_size",
    "min_samples": "min_samples",
    "resolution": "resolution",
}


class Method(NamedTuple):
    name: str
    title: str  #: as a sentence would name it
    estimator: str  #: the class, by its public name
    metrics: tuple[str, ...] | None  #: None for every metric, and for a table of distances
    options: tuple[str, ...]  #: those of the command line's that only some methods take
    criterion: str = "stability"  #: what picks k by default
    is_linear: bool = False  #: its time grows in proportion to the rows
    is_soft: bool = False  #: each row has a confidence
    by_centres: bool = False  #: a row's distances to the centres decide its cluster
    by_nearest_row: bool = False  #: a new row joins the cluster of its nearest training row
    follows_shapes: bool = False  #: it links neighbours, so its clusters need not be compact
    needs_k: bool = True
    less_noise: str = ""  #: what to change if too many rows are noise; empty if none can be
    renamed: Mapping[str, str] = {}  #: where it departs from `PARAMETERS`
    defaults: Mapping[str, object] = {}  #: the parameters with which a table departs from its own

    @property
    def has_noise(self) -> bool:
        return bool(self.less_noise)

    def parameters(self, options: Mapping[str, object]) -> dict[str, object]:
        """The estimator's parameters for those of its `options` that are set."""
        names = {**PARAMETERS, **self.renamed}
        own = (name for name in self.options if name in names and options[name] is not None)
        return {names[name]: options[name] for name in own}

    def check(self, metric: str, options: Iterable[str] = (), prefix: str = "") -> None:
        """Refuse a metric or options that it does not take. `prefix` is ``--`` for a command."""
        for option in options:
            self._require(option.replace("_", "-"), prefix, takers(option))
        able = [name for name, m in METHODS.items() if m.metrics is None or metric in m.metrics]
        self._require(f"metric {metric}", prefix, able)

    def _require(self, what: str, prefix: str, able: list[str]) -> None:
        if self.name not in able:
            names = "|".join(able)
            raise ValueError(f"{prefix}{what} goes with {prefix}method {names}, not {self.name}")

    def build(self, k: int | None, shared: Mapping[str, object], **own: object) -> "Estimator":
        """The unfitted estimator, with its `own` parameters and those of `shared` that it has."""
        kind = getattr(gpuclust, self.estimator)
        if "p" in own and not hasattr(kind(), "p") and hasattr(kind(), "metric_params"):
            own["metric_params"] = {"p": own.pop("p")}
        model = kind(k, **own) if self.needs_k else kind(**own)
        shared = {"linkage": self.name, **shared}
        return model.set_params(**{name: shared[name] for name in shared.keys() & vars(model)})


def _centres(name: str, title: str, estimator: str, options: tuple[str, ...]) -> Method:
    options = (*options, "row_weights")
    metrics = (*ANGULAR, "haversine")
    return Method(name, title, estimator, metrics, options, is_linear=True, by_centres=True)


def _soft(name: str, title: str, estimator: str, option: str) -> Method:
    options = (option, *STREAMING, "row_weights")
    return Method(name, title, estimator, EUCLIDEAN, options, is_linear=True, is_soft=True)


def _pairwise(name: str, title: str, estimator: str, *options: str) -> Method:
    return Method(name, title, estimator, None, options, by_nearest_row=True)


def _linkage(name: str, title: str) -> Method:
    return _pairwise(name, title, "AgglomerativeClustering", "threshold", "neighbors")


def _without_k(name: str, title: str, *options: str) -> Method:
    return Method(name, title, title, None, options, follows_shapes=True, needs_k=False)


METHODS = {
    method.name: method
    for method in (
        _centres("kmeans", "k-means", "KMeans", STREAMING),
        _centres("minibatch", "mini-batch k-means", "MiniBatchKMeans", ()),
        _centres("bisecting", "bisecting k-means", "BisectingKMeans", ("threshold",)),
        _soft("fuzzy", "fuzzy c-means", "FuzzyCMeans", "fuzziness")._replace(by_centres=True),
        _soft("gmm", "a Gaussian mixture", "GaussianMixture", "covariance")._replace(
            criterion="bic"
        ),
        _pairwise("spectral", "spectral clustering", "SpectralClustering", "neighbors")._replace(
            criterion="eigengap", follows_shapes=True
        ),
        _linkage("ward", "Ward's linkage")._replace(metrics=EUCLIDEAN),
        _linkage("average", "average linkage"),
        _linkage("complete", "complete linkage"),
        _linkage("single", "single linkage")._replace(follows_shapes=True),
        _pairwise("divisive", "divisive clustering", "DivisiveClustering", "threshold"),
        _without_k("dbscan", "DBSCAN", "eps", "min_samples", "row_weights")._replace(
            less_noise="raise --eps, or lower --min-samples", defaults={"eps": "auto"}
        ),
        _without_k("hdbscan", "HDBSCAN", "min_size", "min_samples", "eps")._replace(
            less_noise="lower --min-size or --min-samples",
            renamed={"eps": "cluster_selection_epsilon"},
        ),
        _without_k("leiden", "Leiden", "resolution", "neighbors")._replace(
            renamed={"neighbors": "n_neighbors"}
        ),
    )
}
#: The options that only some methods take.
SPECIAL_OPTIONS = tuple(dict.fromkeys(name for m in METHODS.values() for name in m.options))


def takers(option: str) -> list[str]:
    """The names of the methods that take one of `SPECIAL_OPTIONS`."""
    return [name for name, method in METHODS.items() if option in method.options]


#: The methods that can fit rows which are not all in memory.
STREAMED = takers("memory_limit")
#: The methods that are told how many clusters to find.
WITH_K = [name for name, method in METHODS.items() if method.needs_k]


class Reducer(NamedTuple):
    """A step that gives the method fewer features."""

    title: str  #: also its class's public name
    #: It maps neighbours under the metric, and the method then measures in that Euclidean map.
    is_map: bool = False
    parameters: Mapping[str, object] = {}


REDUCERS = {
    "pca": Reducer("PCA"),
    # Rows that are kept apart for the eye would blur the densities that a method looks for.
    "umap": Reducer("UMAP", is_map=True, parameters={"min_dist": 0.0}),
}
