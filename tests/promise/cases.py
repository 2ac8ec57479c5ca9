"""One table of everything public, from which a name and a seed draw a call."""

import dataclasses
import functools
import inspect
import zlib
from typing import Any, NamedTuple

import numpy as np

import gpuclust
from gpuclust import metrics
from tests.promise import inputs
from tests.promise.inputs import near_an_edge, pick

LINKAGES = ("ward", "single", "average", "complete")
NEW_ROWS = 37


class Size(NamedTuple):
    """The most that a case may have. Its rows are at least an eighth of that."""

    rows: int
    values: int
    clusters: int
    iterations: int
    least_features: int = 0


SIZES = {
    "small": Size(128, 2500, 4, 3),  # what the emulator can afford
    "medium": Size(12_000, 100_000, 128, 12),
    "wide": Size(4096, 600_000, 512, 6, least_features=32),  # where screens take over
    "large": Size(65_536, 2_000_000, 512, 40),
}


class Draw:
    """The random choices of one case. `share` scales the size down for a dearer method."""

    def __init__(self, rng, size, share):
        self.rng, self.size = rng, size
        most = max(size.rows * share, SIZES["small"].rows)
        self.n = near_an_edge(rng, inputs.ROW_EDGES, most, most // 8)
        widest = max(size.values * most / size.rows / self.n, size.least_features)
        self.d = near_an_edge(rng, inputs.FEATURE_EDGES, widest, size.least_features)
        self.kind, dtype = self.pick(*inputs.KINDS), self.pick("f4", "f4", "f8")
        rows = inputs.matrix(rng, self.kind, self.n + NEW_ROWS, self.d, dtype)
        self.X, self.new = rows[: self.n], rows[self.n - 5 :]
        self._rows = rows

    def pick(self, *choices):
        return pick(self.rng, *choices)

    def k(self, most=np.inf):
        most = min(most, self.size.clusters, self.n // 4)
        return max(near_an_edge(self.rng, inputs.CLUSTER_EDGES, most), 2)

    def labels(self):
        """Groups that follow the first feature, but for some strays."""
        k = self.k()
        labels = np.argsort(np.argsort(self.X[:, 0], kind="stable")) * k // self.n
        return np.where(self.rng.random(self.n) < 0.1, self.rng.integers(k, size=self.n), labels)

    def seeded(self):
        return {"random_state": int(self.rng.integers(100)), "max_iter": self.size.iterations}

    def angle(self):
        """Euclidean distance, or an angle that these rows have."""
        shortest = np.float64(1e-300)  # a shorter row counts as zero
        defined = {
            "cosine": np.abs(self._rows).max(axis=1).min() > shortest,
            "correlation": np.ptp(self._rows, axis=1).min() > shortest,
        }
        return {"metric": self.pick("euclidean", "euclidean", *filter(defined.get, defined))}

    def metric(self, *others):
        name = self.pick(*["angle"] * 4, "sqeuclidean", "cityblock", "chebyshev", "p", *others)
        if name == "precomputed" and self.n <= 1025:
            self.new = gpuclust.pairwise_distances(self.new, self.X, device="cpu")
            self.X = gpuclust.pairwise_distances(self.X, device="cpu")
        elif name in ("angle", "precomputed"):
            return self.angle()
        return {"metric": "minkowski", "p": 2.5} if name == "p" else {"metric": name}

    def graph(self, **options):
        return gpuclust.kneighbors_graph(self.X, self.pick(2, 6), device="cpu", **options)

    def affinity(self):
        graph = self.graph(symmetry="symmetric")
        return graph.toarray() if self.n < 600 and self.pick(True, False) else graph


def _kmeans(draw):
    k = draw.k()
    init = draw.pick("k-means++", "k-means++", "random", draw.X[draw.rng.integers(k, size=k)])
    n_init = draw.pick("auto", 1, 2) if isinstance(init, str) else 1
    return {"n_clusters": k, "init": init, "n_init": n_init, **draw.angle(), **draw.seeded()}


def _lloyd(draw):
    return _kmeans(draw) | {"history": draw.pick(False, False, True)}


def _minibatch(draw):
    return _kmeans(draw) | {"batch_size": draw.n // draw.pick(2, 5), "max_iter": 2}


def _bisecting(draw):
    strategy = draw.pick("biggest_inertia", "largest_cluster")
    options = {"bisecting_strategy": strategy, "init": draw.pick("k-means++", "random")}
    return {"n_clusters": draw.k(16), **options, **draw.angle(), **draw.seeded()}


def _fuzzy(draw):
    options = {"m": draw.pick(2.0, 1.3, 3.0), "init": draw.pick("kmeans", "k-means++", "random")}
    return {"n_clusters": draw.k(32), **options, **draw.seeded()}


def _mixture(draw):
    return {
        "n_components": draw.k(16),
        "covariance_type": draw.pick("full", "tied", "diag", "spherical"),
        "init_params": draw.pick("kmeans", "k-means++", "random", "random_from_data"),
        **draw.seeded(),
    }


def _spectral(draw):
    options = {"affinity": "nearest_neighbors", "n_neighbors": draw.pick(4, 10), **draw.metric()}
    if draw.n < 1100 and draw.pick(True, False):
        options = {"affinity": "rbf", "gamma": "auto"}
    return options | {
        "n_clusters": draw.k(8),
        "laplacian": draw.pick("random_walk", "symmetric", "unnormalized"),
        "assign_labels": draw.pick("kmeans", "discretize", "cluster_qr"),
        "n_init": 1,
        "random_state": 0,
    }


def _umap(draw):
    shape = {"n_neighbors": draw.pick(3, 15), "n_components": draw.pick(1, 2, 2, 5)}
    options = {"n_epochs": draw.size.iterations, "init": draw.pick("spectral", "random")}
    return {**shape, **options, **draw.angle(), "random_state": 0}


def _tree(draw, keyword):
    method = draw.pick(*LINKAGES)
    options = {keyword: method, "connectivity": draw.pick(None, None, draw.graph())}
    return options if method == "ward" else options | draw.metric("precomputed")


def _leiden(draw):
    options = {"resolution": draw.pick(1, 0.2, 5), "n_neighbors": draw.pick(4, 15)}
    return options | {"random_state": 0} | draw.metric("precomputed")


def _pca(draw):
    count = min(draw.k(), draw.d)
    return {"n_components": draw.pick(count, count, 0.9), "whiten": draw.pick(False, True)}


def _radius(draw):
    """A metric, and a distance that some pair has under it, so that there is a tie."""
    options = draw.metric("precomputed")
    distances = gpuclust.nearest_neighbors(draw.X, 9, **options, device="cpu").distances
    return float(np.sort(distances, axis=None)[distances.size // 2]) or 1e-3, options


def _dbscan(draw):
    eps, options = _radius(draw)
    return {
        "eps": draw.pick("auto", eps, eps, 9 * eps),
        "min_samples": draw.pick(1, 3, 5),
        **options,
    }


def _radius_graph(draw):
    radius, options = _radius(draw)
    draw.X = (
        draw.X if options["metric"] == "precomputed" else draw.X[:2000]
    )  # copies are all linked
    return {"radius": radius, "mode": "distance", "include_self": draw.pick(False, True), **options}


def _hdbscan(draw):
    options = draw.metric("precomputed")
    return {
        "min_cluster_size": draw.k(40),
        "min_samples": draw.pick(None, 1, 4),
        "cluster_selection_method": draw.pick("eom", "eom", "leaf"),
        "metric_params": {"p": options.pop("p")} if "p" in options else None,
        **options,
    }


def _sweep(draw):
    others = "gmm", "fuzzy", "spectral", "bisecting", "divisive"
    criterion = draw.pick("auto", "silhouette", "elbow") if draw.n > 200 else "silhouette"
    return {"ks": (2, 3), "method": draw.pick("kmeans", *LINKAGES, *others), "criterion": criterion}


def _embedding(draw):
    draw.X = draw.affinity()
    return {"n_components": draw.k(8), "random_state": 0, "return_eigenvalues": True}


def _laplacian(draw):
    draw.X = draw.affinity()
    return {"kind": draw.pick("random_walk", "symmetric", "unnormalized"), "return_diag": True}


def _neighbors(draw):
    metric = draw.metric("precomputed")
    return {"n_neighbors": draw.k(32), "queries": draw.pick(None, None, draw.new), **metric}


def _neighbor_graph(draw):
    options = {"symmetry": draw.pick("directed", "symmetric", "mutual"), **draw.metric()}
    return {"n_neighbors": draw.k(16), "mode": draw.pick("distance", "gaussian"), **options}


def _labelled(draw):
    return {"labels": draw.labels()}


def _silhouette(draw):
    return _labelled(draw) | draw.metric("precomputed")


def _squares(draw):
    return _labelled(draw) | draw.angle() | {"sample_weight": inputs.weights(draw.rng, draw.n)}


def _two_labellings(draw):
    first, second = draw.labels(), draw.labels() * draw.pick(1, -7, 2**40)
    draw.X = first
    return {"labels_pred": second}


def _image(draw):
    return {"gamma": draw.pick(None, float(np.ptp(draw.X)) ** -2), "dtype": np.float64}


def _grid(draw):
    draw.X, mask = draw.n, draw.rng.random((draw.n, draw.d)) < 0.8
    return {"n_y": draw.d, "mask": draw.pick(None, mask)}


#: By name: the share of a `Size` that it can afford, and what draws its options.
SUBJECTS = {
    "KMeans": (1, _lloyd),
    "MiniBatchKMeans": (1, _minibatch),
    "BisectingKMeans": (1, _bisecting),
    "FuzzyCMeans": (0.5, _fuzzy),
    "GaussianMixture": (0.5, _mixture),
    "SpectralClustering": (0.2, _spectral),
    "AgglomerativeClustering": (0.5, lambda draw: {"n_clusters": 5} | _tree(draw, "linkage")),
    "DivisiveClustering": (0.1, lambda draw: {"n_clusters": 5} | draw.metric("precomputed")),
    "DBSCAN": (0.5, _dbscan),
    "HDBSCAN": (0.5, _hdbscan),
    "Leiden": (0.5, _leiden),
    "PCA": (1, _pca),
    "UMAP": (0.1, _umap),
    "pairwise_distances": (1, lambda draw: {"Y": draw.new} | draw.metric("gaussian")),
    "nearest_neighbors": (0.5, _neighbors),
    "kneighbors_graph": (0.5, _neighbor_graph),
    "radius_neighbors_graph": (0.2, _radius_graph),
    "grid_to_graph": (0.2, _grid),
    "img_to_graph": (0.2, _image),
    "laplacian": (0.2, _laplacian),
    "spectral_embedding": (0.2, _embedding),
    "linkage": (0.5, functools.partial(_tree, keyword="method")),
    "ward_tree": (0.5, lambda draw: {"return_distance": True}),
    "choose_k": (0.05, _sweep),
    "silhouette_samples": (0.5, _silhouette),
    "silhouette_by_cluster": (0.2, _silhouette),
    "silhouette_score": (0.2, _silhouette),
    "silhouette_estimate": (1, lambda draw: _silhouette(draw) | {"sample_size": draw.n // 3}),
    "calinski_harabasz_score": (1, _labelled),
    "davies_bouldin_score": (1, _labelled),
    "dbcv_score": (0.2, lambda draw: _labelled(draw) | draw.metric()),
    "inertia": (1, _squares),
    "quantization_error": (1, _squares),
}
#: Every other score compares two labellings.
SUBJECTS |= {
    name: (1, _two_labellings)
    for name in metrics.__all__
    if name not in SUBJECTS and name.islower()
}
ESTIMATORS = [name for name in SUBJECTS if not name.islower()]


def subject(name):
    return getattr(metrics if name in metrics.__all__ else gpuclust, name)


@dataclasses.dataclass
class Case:
    name: str
    X: Any  #: the first argument, or that of `fit`
    options: dict[str, Any]
    weights: np.ndarray | None  #: for `fit`
    new: np.ndarray  #: rows to predict, some of which are in `X`
    kind: str
    rng: np.random.Generator  #: for the choices of a property

    def __str__(self):
        given = {"X": self.X, **self.options, "weights": self.weights}
        shown = (f"{name}={_brief(value)}" for name, value in given.items() if value is not None)
        return f"{self.name}({', '.join(shown)}) on {self.kind}"


def _brief(value):
    return f"<{value.dtype} {value.shape}>" if hasattr(value, "shape") else repr(value)


def draw_case(name, size, seed):
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    share, draw_options = SUBJECTS[name]
    draw = Draw(rng, SIZES[size], share)
    options, weights = draw_options(draw), None
    if name in ESTIMATORS and "sample_weight" in inspect.signature(subject(name).fit).parameters:
        weights = inputs.weights(rng, draw.n)
    return Case(name, draw.X, options, weights, draw.new, draw.kind, rng)
