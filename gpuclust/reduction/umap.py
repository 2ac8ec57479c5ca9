"""The `UMAP` estimator."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from gpuclust.backends import cpu_backend, deliver, moves_to_cpu
from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import Merge, Neighbors
from gpuclust.backends.records import FLOAT64, Graph, Metric, Points
from gpuclust.estimator import Estimator, check_integer, check_number, check_option
from gpuclust.graphs.knn_graph import neighbor_graph
from gpuclust.host import threads
from gpuclust.host.progress import Progress
from gpuclust.host.types import Float32s, Float64s, Seed
from gpuclust.neighbors.distances import parse_metric, prepare_pair
from gpuclust.neighbors.duplicates import first_equal_rows, number_sets
from gpuclust.neighbors.recall import required_recall
from gpuclust.neighbors.search import neighbors_at_recall, searching
from gpuclust.reduction.layout import Descent, fit_curve, lay_out, settle
from gpuclust.reduction.start import SIDE, spectral_start
from gpuclust.rows.features import AnyPoints, as_features, kept_copy, take_rows
from gpuclust.rows.inputs import as_matrix
from gpuclust.rows.random import draw_seed, generator, row_uniforms
from gpuclust.spectral.predict import fitted_neighbors

EDGE_BYTES = 100  # for each neighbour: its list, both graphs, and its share of the schedule
NEWTON_STEPS = 8  # for a row's bandwidth; they reach four digits on all but the oddest rows
MOST_COMPONENTS = 256  # the start takes their cube, and a map gains nothing from so many
LARGEST_SETTING = 1e6  # of a length, a rate or a strength: positions stay far inside float32


class UMAP(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Uniform manifold approximation and projection: a few columns that keep neighbours near.

    A `random_state` gives the same map on every device and for any number of threads.
    Equal rows count once, and share a position.

    Parameters
    ----------
    n_neighbors : int, default 15
        The rows in a neighbourhood, with the row itself. More show the larger structure.
    n_components : int, default 2
        At most 256.
    metric : str, default "euclidean"
        Or ``cosine``, ``correlation``, ``manhattan``, ``chebyshev``, ``sqeuclidean``,
        ``minkowski``.
    metric_kwds : dict, optional
        ``{"p": 3}`` is Minkowski's exponent.
    n_epochs : int, optional
        By default 500, or 200 for more than 10,000 rows.
    learning_rate : float, default 1
    init : {"spectral", "random"} or array of shape (n_samples, n_components)
        ``"spectral"`` starts near the leading eigenvectors of the neighbour graph.
    min_dist, spread : float, default 0.1 and 1
        How closely neighbours may pack, and the scale of the map. Use ``min_dist=0`` to cluster it.
    low_memory : bool
        Accepted for umap-learn's sake, with no effect.
    n_jobs : int, optional
        The most threads to use.
    repulsion_strength : float, default 1
    negative_sample_rate : int, default 5
        The random rows that push a row away, for each neighbour that pulls it.
    a, b : float, optional
        Rows at a distance d on the map are as similar as ``1 / (1 + a · d^2b)``. Given together,
        they replace `min_dist` and `spread`.
    random_state : int, RandomState, Generator or None
    recall : float, None or "auto", default "auto"
        The least share of true neighbours to find. None is the exact search, and ``"auto"`` is
        exact up to 20,000 rows and 0.95 above.
    verbose : bool, default False
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Attributes
    ----------
    embedding_ : float32 array of shape (n_samples, n_components)
    recall_ : float
        The share of true neighbours that the search found, measured on a sample.
    a_, b_ : float
    device_ : str

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 10))
    >>> UMAP(random_state=0).fit_transform(X).shape
    (100, 2)
    """

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        metric: str = "euclidean",
        *,
        metric_kwds: Mapping[str, float] | None = None,
        n_epochs: int | None = None,
        learning_rate: float = 1.0,
        init: str | ArrayLike = "spectral",
        min_dist: float = 0.1,
        spread: float = 1.0,
        low_memory: bool = True,
        n_jobs: int | None = None,
        repulsion_strength: float = 1.0,
        negative_sample_rate: int = 5,
        a: float | None = None,
        b: float | None = None,
        random_state: Seed = None,
        recall: float | str | None = "auto",
        verbose: bool | int = False,
        device: str = "auto",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.metric = metric
        self.metric_kwds = metric_kwds
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.init = init
        self.min_dist = min_dist
        self.spread = spread
        self.low_memory = low_memory
        self.n_jobs = n_jobs
        self.repulsion_strength = repulsion_strength
        self.negative_sample_rate = negative_sample_rate
        self.a = a
        self.b = b
        self.random_state = random_state
        self.recall = recall
        self.verbose = verbose
        self.device = device

    @moves_to_cpu
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Map the rows of `X`. `y` is ignored."""
        matrix = as_features(X, metric := self._metric())
        n = matrix.shape[0]
        k = min(check_integer("n_neighbors", self.n_neighbors, 2), n)
        if (n_components := check_integer("n_components", self.n_components)) > MOST_COMPONENTS:
            raise ValueError(f"n_components must be at most {MOST_COMPONENTS}, not {n_components}")
        descent, given, rng = self._descent(n), self._given_start(n), generator(self.random_state)
        required_recall(self.recall, n)
        with (
            Progress(self.verbose),
            searching(self.device, matrix, n, k, metric, EDGE_BYTES) as backend,
            threads.limited(self.n_jobs),
        ):
            points = prepare_pair(backend, matrix, None, metric)[0]
            # Copies would be each other's only neighbours, and drift off as an island.
            rows, places = number_sets(backend, first_equal_rows(backend, points))
            points = points if len(rows) == n else take_rows(backend, points, rows)
            positions, recall = backend.xp.zeros((1, n_components), np.float32), 1.0
            if len(rows) > 1:
                graph, recall = _fuzzy_graph(backend, points, metric, k, self.recall)
                if given is not None:
                    start = backend.to_device(given)[rows]
                elif self.init == "random":
                    draws = row_uniforms(backend.xp, draw_seed(rng), 0, len(rows) * n_components)
                    start = (SIDE * draws).astype(np.float32).reshape(-1, n_components)
                else:
                    start = spectral_start(backend, points, metric, graph, n_components, rng)
                positions = lay_out(backend, graph, start, descent, rng)
                del graph
            del points
            self.embedding_ = deliver(backend, positions[places], matrix)
            self._fit_X = kept_copy(matrix)
        self.recall_, self.a_, self.b_, self.device_ = recall, descent.a, descent.b, backend.name
        self._remember_columns(X, matrix)
        return self

    def fit_transform(self, X: ArrayLike, y: object = None) -> Float32s:
        """Map the rows of `X`, and return their positions."""
        return self.fit(X).embedding_.copy()

    @moves_to_cpu
    def transform(self, X: ArrayLike) -> Float32s:
        """Place new rows on the map, each among its nearest rows of the fit.

        A row's position does not depend on the others in `X`. A row of the fit gets its own.
        """
        matrix = self._new_features(X, metric := self._metric())
        m, n = matrix.shape[0], len(self.embedding_)
        k = min(self.n_neighbors, n)
        with (
            searching(self._inference_device(), self._fit_X, m, k, metric, EDGE_BYTES) as backend,
            threads.limited(self.n_jobs),
        ):
            found = fitted_neighbors(backend, matrix, self._fit_X, metric, k)
            embedding = backend.to_device(self.embedding_)
            start, graph = (
                embedding[found.indices[:, 0]],
                _directed_graph(backend, found, n, k + 1),
            )
            settled = settle(backend, graph, start, embedding, self.a_, self.b_)
            is_known = found.distances[:, :1] == 0
            return deliver(backend, backend.xp.where(is_known, start, settled), matrix)

    def _metric(self) -> Metric:
        others = dict(self.metric_kwds or {})
        p = others.pop("p", None) if self.metric == "minkowski" else None
        if others:
            raise ValueError(f"metric_kwds takes only 'p', for 'minkowski', not {list(others)}")
        return parse_metric(self.metric, p)

    def _descent(self, n: int) -> Descent:
        if (self.a is None) != (self.b is None):
            raise ValueError(f"a and b go together, but a={self.a!r} and b={self.b!r}")
        if self.a is None:
            spread, min_dist = self._setting("spread", 1e-6), self._setting("min_dist")
            if min_dist > spread:
                raise ValueError(f"min_dist={min_dist:g} must be at most spread={spread:g}")
            a, b = fit_curve(spread, min_dist)
        else:
            a, b = self._setting("a", 1e-6), self._setting("b", 1e-6)
        n_epochs = (500 if n <= 10_000 else 200) if self.n_epochs is None else self.n_epochs
        return Descent(
            a,
            b,
            self._setting("repulsion_strength"),
            check_integer("negative_sample_rate", self.negative_sample_rate, 0),
            check_integer("n_epochs", n_epochs, 0),
            self._setting("learning_rate"),
        )

    def _setting(self, name: str, least: float = 0) -> float:
        if (value := check_number(name, getattr(self, name), least)) > LARGEST_SETTING:
            raise ValueError(f"{name} must be at most {LARGEST_SETTING:g}, not {value:g}")
        return value

    def _given_start(self, n: int) -> Float32s | None:
        """Return an `init` that is an array, with each column scaled as a layout's start is."""
        if isinstance(self.init, str):
            check_option("init", self.init, ("spectral", "random"))
            return None
        start = cpu_backend().to_device(as_matrix(self.init, "init")).astype(np.float64)
        if start.shape != (n, self.n_components):
            raise ValueError(f"init must have shape {n, self.n_components}, not {start.shape}")
        if not np.isfinite(widths := np.ptp(start, axis=0)).all():
            raise ValueError("init must be finite, but holds NaN or infinity")
        shares = (start - start.min(axis=0)) / np.where(widths > 0, widths, 1)
        # Rows that all share a coordinate would never leave it.
        jitter = 1e-4 * row_uniforms(np, 0, 0, start.size).reshape(start.shape)
        return (SIDE * shares + jitter).astype(np.float32)

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.input_tags.sparse = True
        return tags


def _fuzzy_graph(
    backend: Backend,
    points: AnyPoints,
    metric: Metric,
    n_neighbors: int,
    recall: float | str | None,
) -> tuple[Graph, float]:
    """Return the symmetric graph of memberships, and the recall of its search."""
    n_neighbors = min(n_neighbors, len(points))
    found = neighbors_at_recall(backend, points, metric, n_neighbors - 1, recall)
    directed = _directed_graph(backend, found, len(points), n_neighbors)
    return backend.symmetrized(directed, Merge.FUZZY), found.recall


def _directed_graph(backend: Backend, found: Neighbors, n_columns: int, size: int) -> Graph:
    """Link each row to its neighbours, by weights that add up to the bits of a neighbourhood."""
    distances = backend.read(Points(found.distances, FLOAT64))
    weights = memberships(backend, distances, round(math.log2(size), 6))
    return neighbor_graph(backend, found, n_columns, weights)


@np.errstate(over="ignore")
def memberships(backend: Backend, distances: Float64s, total: float) -> Float64s:
    """Return ``exp(-beta · (d - nearest))`` for each row's rising distances d.

    A row's beta makes its weights add up to `total`. It is found by Newton's method on the
    logarithm of their sum, from zero, and is at most 1000 over the row's mean distance.
    """
    xp, columns = backend.xp, backend.xp.ascontiguousarray(distances.T)  # `sum` adds them in order
    gaps, weights, beta = columns - columns[0], xp.ones(columns.shape), xp.zeros(len(distances))
    steepest = 1000 * len(columns) / sum(columns, 1e-300)
    for _ in range(NEWTON_STEPS):
        mass, slope = sum(weights[1:], weights[0]), sum(weights * gaps)
        step = backend.elementary("log", mass / total) * mass / xp.where(slope > 0, slope, np.inf)
        beta = xp.minimum(beta + xp.maximum(step, 0.0), steepest)
        weights = backend.elementary("exp", gaps * -beta)
    return weights.T
