"""Metrics by name, and tables of pairwise distances."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from numbers import Real
from typing import cast, overload

from numpy.typing import ArrayLike

from gpuclust.backends import deliver, moves_to_cpu, select_backend, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Finish, Metric, Norm, Points
from gpuclust.host import threads
from gpuclust.host.progress import Progress
from gpuclust.host.types import Floats, Numbers
from gpuclust.neighbors.scipy_metrics import (
    SCIPY_NAMES,
    MetricLike,
    ScipyMetric,
    ScipyTable,
    is_scipy_metric,
)
from gpuclust.rows.features import (
    AnyPoints,
    Features,
    as_features,
    feature_cost,
    prepare_sets,
    widened,
)
from gpuclust.rows.inputs import require_memory

EUCLIDEAN = Metric(finish=Finish.ROOT)
SQUARED = Metric()
HAVERSINE = Metric(finish=Finish.ARC)

_METRICS = {
    **dict.fromkeys(["euclidean", "l2"], EUCLIDEAN),
    "sqeuclidean": SQUARED,
    **dict.fromkeys(["manhattan", "cityblock", "l1"], Metric(Norm.MANHATTAN)),
    **dict.fromkeys(["chebyshev", "infinity"], Metric(Norm.CHEBYSHEV)),
    "cosine": Metric(finish=Finish.HALF, unit=True),
    "correlation": Metric(finish=Finish.HALF, unit=True, centred=True),
    "haversine": HAVERSINE,
}
METRIC_NAMES = (*_METRICS, "minkowski")


def parse_metric(name: str, p: float | None = None) -> Metric:
    """A metric from its SciPy or scikit-learn spelling. `p` counts for Minkowski alone."""
    if not isinstance(name, str) or name not in METRIC_NAMES:
        raise ValueError(f"metric must be one of {', '.join(METRIC_NAMES)}, not {name!r}")
    if name != "minkowski":
        return _METRICS[name]
    p = 2 if p is None else p
    if not (isinstance(p, Real) and p >= 1):
        raise ValueError(f"the Minkowski metric needs p >= 1, not p={p!r}")
    plain = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}.get(p)
    return _METRICS[plain] if plain else Metric(Norm.MINKOWSKI, parameter=float(p))


def metric_or_table(metric: str, p: float | None) -> Metric | None:
    """`parse_metric`, or None for ``"precomputed"``. A `p` that would be ignored is refused."""
    is_table = isinstance(metric, str) and metric == "precomputed"
    parsed = None if is_table else parse_metric(metric, p)
    if p not in (None, 2) and metric != "minkowski" and parsed != parse_metric("minkowski", p):
        raise ValueError(f"p={p!r} goes with metric='minkowski', but metric={metric!r}")
    return parsed


def resolve_metric(
    metric: MetricLike, p: float | None, parameters: Mapping[str, object] | None = None
) -> Metric | ScipyMetric | None:
    """Do as `metric_or_table`, but leave its other metrics, and any `parameters`, to SciPy."""
    parameters = dict(parameters or {})
    if isinstance(metric, str) and not is_scipy_metric(metric):
        if metric not in (*METRIC_NAMES, "precomputed"):
            names = ", ".join((*METRIC_NAMES, *SCIPY_NAMES))
            raise ValueError(f"metric must be one of {names}, or a callable, not {metric!r}")
        p = cast(float | None, parameters.pop("p", p))
        parsed = metric_or_table(metric, p)
        if not parameters:
            return parsed
        p = p if metric == "minkowski" else None
    elif not is_scipy_metric(metric):
        raise ValueError(f"metric must be one of the known names or a callable, not {metric!r}")
    return ScipyMetric.of(metric, parameters if p is None else {"p": p, **parameters})


def use_metric_backend(
    device: str,
    X: Features,
    metric: Metric | ScipyMetric | None,
    n_pairs: float,
    terms: float,
    extra_bytes: int = 0,
) -> AbstractContextManager[Backend]:
    """Do as `use_backend`, but keep SciPy's metrics on the host, and to the size that they suit."""
    if isinstance(metric, ScipyMetric):
        metric.check_size(n_pairs)
        select_backend(device)  # a wrong device is still an error
        device = "cpu"
    return use_backend(device, X, 0 if metric is None else terms, extra_bytes)


def gaussian_metric(gamma: float) -> Metric:
    """``exp(-gamma · d²)``."""
    if not (isinstance(gamma, Real) and 0 <= gamma < math.inf):
        raise ValueError(f"gamma must be a finite number that is not negative, not {gamma!r}")
    return Metric(finish=Finish.GAUSSIAN, parameter=float(gamma))


@overload
def prepare_pair(
    backend: Backend, X: Numbers, Y: Numbers | None, metric: Metric, name: str = "Y"
) -> tuple[Points, Points]: ...
@overload
def prepare_pair(
    backend: Backend, X: Features, Y: Features | None, metric: Metric, name: str = "Y"
) -> tuple[AnyPoints, AnyPoints]: ...
def prepare_pair(
    backend: Backend, X: Features, Y: Features | None, metric: Metric, name: str = "Y"
) -> tuple[AnyPoints, AnyPoints]:
    """Check two sets of rows, and give them one kind and precision. Without `Y`, both are `X`."""
    if Y is not None and Y.shape[1] != X.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but {name} has {Y.shape[1]}")
    sets = prepare_sets(backend, {"X": X} if Y is None else {"X": X, name: Y}, metric)[0]
    dtype = max(points.dtype for points in sets)
    if metric.parameter > 1e38:  # infinite in float32
        dtype = FLOAT64
    sets = [widened(backend, points, dtype) for points in sets]
    return sets[0], sets[-1]


def distance_table(backend: Backend, rows: AnyPoints, columns: AnyPoints, metric: Metric) -> Floats:
    """`Backend.distances`, refused at once if the table cannot fit."""
    what = f"a table of {len(rows):,} x {len(columns):,} distances"
    n_bytes = len(rows) * len(columns) * rows.dtype.itemsize
    require_memory(backend, n_bytes, what, "compute it a block of rows at a time")
    return backend.distances(rows, columns, metric)


@moves_to_cpu
def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    metric: MetricLike = "euclidean",
    *,
    p: float | None = None,
    gamma: float | None = None,
    n_jobs: int | None = None,
    device: str = "auto",
    **parameters: object,
) -> Floats:
    """The distance between every row of `X` and every row of `Y`.

    Distances come from direct differences, so they keep their digits far from the origin. The
    table of a set with itself is exactly symmetric, with a zero diagonal.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    Y : array or sparse matrix of shape (n_others, n_features), optional
        Defaults to `X`.
    metric : str or callable
        ``euclidean`` (``l2``), ``sqeuclidean``, ``manhattan`` (``cityblock``, ``l1``),
        ``chebyshev``, ``minkowski``, ``cosine`` or ``correlation``; ``haversine`` for the arc
        between (latitude, longitude) pairs, all in radians and in float64; or ``gaussian``
        (``rbf``) for the similarity ``exp(-gamma · d²)``. SciPy's other metrics, and a callable of
        two rows, run in SciPy on the host, for up to 20,000 x 20,000 pairs.
    p : float, default 2
        Minkowski's exponent, at least 1.
    gamma : float, default 1 / n_features
    n_jobs : int, optional
        The most threads to use.
    device : {"auto", "cpu", "cuda", "cuda:N"}
    **parameters
        For a metric that SciPy runs, such as ``w``, ``V`` or ``VI``.

    Returns
    -------
    array of shape (n_samples, n_others), in the working precision

    Examples
    --------
    >>> pairwise_distances([[0, 0], [3, 4]])
    array([[0., 5.],
           [5., 0.]])
    """
    parsed: Metric | ScipyMetric | None
    if metric in ("gaussian", "rbf") and p is None and not parameters:
        parsed = gaussian_metric(1 / as_features(X, SQUARED).shape[1] if gamma is None else gamma)
    elif callable(metric):
        parsed = resolve_metric(metric, p, parameters | ({} if gamma is None else {"gamma": gamma}))
    elif gamma is not None or (p is not None and metric != "minkowski"):
        raise ValueError(
            f"p goes with 'minkowski' and gamma with 'gaussian', but metric={metric!r}"
        )
    else:
        parsed = resolve_metric(metric, p, parameters)
    if parsed is None:
        raise ValueError("metric must be one of the distances: 'precomputed' leaves nothing to do")
    X, Y = as_features(X, parsed), None if Y is None else as_features(Y, parsed, "Y")
    # The table has to cross the bus, which takes as long as the CPU needs for 64 features.
    n_pairs = X.shape[0] * (X if Y is None else Y).shape[0]
    terms = n_pairs * max(feature_cost(X) - 64, 0)
    with (
        use_metric_backend(device, X, parsed, n_pairs, terms, 8 * n_pairs) as backend,
        threads.limited(n_jobs),
        Progress(),
    ):
        if isinstance(parsed, ScipyMetric):
            return deliver(backend, ScipyTable(parsed, X, Y).whole(), X)
        rows, columns = prepare_pair(backend, X, Y, parsed)
        return deliver(backend, distance_table(backend, rows, columns, parsed), X)
