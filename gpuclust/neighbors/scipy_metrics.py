"""Callables, and the metrics that we have no kernel for. SciPy measures those, on the host."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.host import progress
from gpuclust.host.types import Float64s, Indices, Numbers
from gpuclust.neighbors.precomputed import clip_rounding
from gpuclust.rows.inputs import LARGEST, prepare, require_memory

MetricLike: TypeAlias = str | Callable[..., float]  #: what users may pass as `metric`

#: For these, any value other than zero is true.
BOOLEAN_NAMES = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
SCIPY_NAMES = (
    *("braycurtis", "canberra", "hamming", "jensenshannon", "mahalanobis", "seuclidean"),
    *BOOLEAN_NAMES,
)
_SPELLINGS = {
    "l1": "cityblock",
    "manhattan": "cityblock",
    "l2": "euclidean",
    "infinity": "chebyshev",
}
#: The metrics that take something other than weights `w` alone.
_PARAMETERS = {
    "minkowski": ["p", "w"],
    "seuclidean": ["V"],
    "mahalanobis": ["VI"],
    "jensenshannon": [],
    "precomputed": [],
}
MOST_ROWS = 20_000  #: their table takes 3.2 GB, and a named metric about a minute
STRIP_CELLS = 2**18  # measured in one call, which takes a callable about a second


def is_scipy_metric(metric: MetricLike | None) -> bool:
    return callable(metric) or (isinstance(metric, str) and metric in SCIPY_NAMES)


class ScipyMetric(NamedTuple):
    metric: MetricLike
    parameters: Mapping[str, object]  #: its keyword arguments

    @classmethod
    def of(cls, metric: MetricLike, parameters: Mapping[str, object]) -> "ScipyMetric":
        """Check that a named metric takes these parameters."""
        if isinstance(metric, str):
            for unknown in sorted(set(parameters) - set(_PARAMETERS.get(metric, ["w"]))):
                raise TypeError(f"metric={metric!r} takes no parameter {unknown!r}")
        return cls(metric, parameters)

    def check_size(self, n_pairs: float) -> None:
        if n_pairs > MOST_ROWS**2:
            raise ValueError(
                f"metric={self.metric!r} runs in SciPy, on up to {MOST_ROWS:,} x {MOST_ROWS:,} "
                f"pairs of rows, but this needs {n_pairs:,.0f}; take a sample, or use a built-in "
                "metric such as 'euclidean', 'manhattan' or 'cosine'"
            )


class ScipyTable:
    """The distances from the rows of `X` to those of `Y`, measured when they are asked for.

    Without `Y` the columns are the rows of `X`, each at distance zero from itself.
    """

    def __init__(
        self,
        metric: ScipyMetric,
        X: Numbers,
        Y: Numbers | None = None,
        names: tuple[str, str] = ("X", "Y"),
    ) -> None:
        if Y is not None and Y.shape[1] != X.shape[1]:
            raise ValueError(
                f"{names[0]} has {X.shape[1]} features, but {names[1]} has {Y.shape[1]}"
            )
        name, self.parameters = metric.metric, dict(metric.parameters)
        self._metric = _SPELLINGS.get(name, name) if isinstance(name, str) else name
        self._is_square, self._rows = Y is None, self._checked(X, names[0])
        self._columns = self._rows if Y is None else self._checked(Y, names[1])
        self.shape = len(self._rows), len(self._columns)
        # SciPy would estimate these anew from each block.
        sets = [self._rows] if Y is None else [self._rows, self._columns]
        if name == "seuclidean" and "V" not in self.parameters:
            self.parameters["V"] = np.var(np.vstack(sets), axis=0, ddof=1)
        if name == "mahalanobis" and "VI" not in self.parameters:
            covariance = np.atleast_2d(np.cov(np.vstack(sets).T))
            if np.linalg.matrix_rank(covariance) < len(covariance):
                raise ValueError(
                    "the Mahalanobis distance needs a covariance that can be inverted, but the "
                    "features are constant, dependent or more than the rows; drop some, or pass VI"
                )
            self.parameters["VI"] = np.linalg.inv(covariance).T

    def _checked(self, X: Numbers, name: str) -> Numbers:
        host = cpu_backend()
        rows = host.read(Points(prepare(host, X, Metric(), name).points.data, FLOAT64))
        return rows.astype(bool) if self._metric in BOOLEAN_NAMES else rows

    def block(self, rows: slice | Indices, columns: slice = slice(None)) -> Float64s:
        """Return part of the table, once its entries are finite and not negative."""
        from scipy.spatial.distance import cdist

        block = cdist(self._rows[rows], self._columns[columns], self._metric, **self.parameters)
        down, across = np.arange(self.shape[0])[rows], np.arange(self.shape[1])[columns]
        if self._is_square:
            block[down[:, None] == across] = 0
        if not (block.min() >= 0 and block.max() <= LARGEST):
            block = clip_rounding(cpu_backend(), block)
            for i, j in np.argwhere(~((block >= 0) & (block <= LARGEST)))[:1]:
                raise ValueError(
                    f"metric={self._metric!r} gives {block[i, j]:g} between rows {down[i]} and "
                    f"{across[j]}, but a distance must be finite and not negative"
                )
        return block

    def strips(self) -> list[slice]:
        step = max(1, STRIP_CELLS // self.shape[1])
        return [slice(start, start + step) for start in range(0, self.shape[0], step)]

    def whole(self) -> Float64s:
        """Return the table. A square one is measured above its diagonal, and mirrored."""
        out = _new_table(self.shape[0] * self.shape[1]).reshape(self.shape)
        for rows in progress.steps(self.strips(), "distances"):
            if self._is_square:
                rest = slice(rows.start, None)
                out[rows, rest] = upper = np.triu(self.block(rows, rest))
                out[rest, rows] += upper.T
            else:
                out[rows] = self.block(rows)
        return out


def condensed_distances(X: Numbers, metric: MetricLike) -> Float64s:
    """Return the distances between the rows of `X` on the host, in the order of `pdist`."""
    n, parsed = len(X), ScipyMetric(metric, {})
    parsed.check_size(n * n)
    table, out, filled = ScipyTable(parsed, X), _new_table(n * (n - 1) // 2), 0
    with progress.Progress():
        for rows in progress.steps(table.strips(), "distances"):
            block = table.block(rows, slice(rows.start, None))
            upper = block[np.triu(np.ones(block.shape, bool), 1)]
            out[filled : filled + len(upper)] = upper
            filled += len(upper)
    return out


def _new_table(size: int) -> Float64s:
    require_memory(cpu_backend(), 8 * size, f"a table of {size:,} distances", "take a sample")
    return np.zeros(size)
