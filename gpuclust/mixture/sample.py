"""Weighted samples on the host, and the scales of the columns, on which a mixture's defaults rest.

Nothing here depends on a column's unit: multiplying a column multiplies its scales, and no more.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.families.mixture import Products, Rule
from gpuclust.backends.records import FLOAT64, Points
from gpuclust.host.types import Float64s, FloatType, Indices
from gpuclust.mixture import predict
from gpuclust.mixture.components import Components, nearest_of
from gpuclust.mixture.e_step import EStep
from gpuclust.rows.base import Shard, concatenate_columns
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.random import Drawn, draw_rows

PILOT_ROWS = 1024  #: about so many rows describe the columns
#: Of these quantiles of a Gaussian, neighbours typically lie a twentieth of a deviation apart.
LEVELS, GAPS_IN_A_DEVIATION = (np.arange(64) + 0.5) / 64, 20


class Sample(NamedTuple):
    X: Float64s
    weights: Float64s  #: each row's own, over its chance of being drawn
    dtype: FloatType  #: the working precision of the rows that it was drawn from

    def rows(self) -> ArrayRows:
        weights = None if np.ptp(self.weights) == 0 else self.weights
        points = Points.of(np.ascontiguousarray(self.X, self.dtype))
        return ArrayRows(cpu_backend(), points, None, weights)


class Columns(NamedTuple):
    pilot: Sample  #: what the rest was measured on
    spreads: Float64s  #: above zero: like deviations, but blind to outliers and to empty stretches
    steps: Float64s  #: what values appear to be rounded to; tiny if they are continuous


def describe_columns(e_step: EStep, k: int) -> Columns:
    """Measure the columns on a fixed sample, so that a fit from a given start needs no seed."""
    pilot = _draw(e_step, PILOT_ROWS, 0, None, 0.0)
    spreads, steps, n_values = np.transpose([measure_column(x, pilot.weights) for x in pilot.X.T])
    if not spreads.all():  # rows outside the sample may differ
        whole = Components(Rule.NEAREST, pilot.X[:1], FLOAT64)
        variances = e_step.moments(whole, whole.centres, Products.SQUARES, FLOAT64).covariances[0]
        for fallback in np.sqrt(np.maximum(variances, 0)), np.abs(pilot.X[0]), 1.0:
            spreads = np.where(spreads > 0, spreads, fallback)
    if n_values.max() <= k and len(np.unique(pilot.X, axis=0)) <= k:
        steps[:] = 0  # copies of a few rows are those rows exactly
    return Columns(pilot, np.maximum(spreads, 1e-150), steps)


def importance_sample(e_step: EStep, columns: Columns, size: int, seed: int) -> Sample:
    """Draw about `size` rows, and favour remote ones, so that a small far group is not missed."""
    pilot = columns.pilot
    if e_step.rows.n_rows <= size:
        return _draw(e_step, size, seed, None, 0.0)
    middle = np.median(pilot.X, axis=0, keepdims=True)
    rough = nearest_of(middle, 1 / columns.spreads)
    squares = pilot.rows().collect(predict.of_shard, rough, "scores")
    squares = np.minimum(squares, np.quantile(squares, 0.99))  # one outlier must not hide others
    typical = np.average(squares, weights=pilot.weights / pilot.weights.max())
    return _draw(e_step, size, seed, rough, max(float(typical), 1e-6))


def measure_column(column: Float64s, weights: Float64s) -> tuple[float, float, int]:
    """Return a column's spread, its step, and its number of distinct values."""
    values, places = np.unique(column, return_inverse=True)
    if len(values) == 1:
        return 0.0, 0.0, 1
    masses = np.bincount(places, weights).astype(FLOAT64)
    quantiles = _quantiles(values, masses, LEVELS)
    spread, gaps = values[-1] - values[0], np.diff(quantiles)
    if gaps.any():
        spread = min(quantiles.std(), GAPS_IN_A_DEVIATION * np.median(gaps[gaps > 0]))
    # The step is a small gap between common values. A few imputed values make smaller, rarer ones.
    gaps = np.diff(values)
    order = np.argsort(gaps, kind="stable")
    step = _quantiles(gaps[order], np.minimum(masses[:-1], masses[1:])[order], np.array(0.25))
    return float(spread), float(step), len(values)


def _quantiles(rising: Float64s, masses: Float64s, levels: Float64s) -> Float64s:
    below = masses.cumsum()
    return rising[below.searchsorted(levels * below[-1])]


def _draw(e_step: EStep, size: int, seed: int, rough: Components | None, typical: float) -> Sample:
    """Give each row a chance by its weight, and half of that by its score under `rough`, if any."""
    rows = e_step.rows
    rate = np.inf if rows.n_rows <= size else size / float(e_step.total_weight)
    drawn: tuple[np.ndarray, ...]
    drawn = rows.reduce(_draw_shard, concatenate_columns, rate, seed, rough, typical)
    return Sample(rows.backend.to_host(rows.take(drawn[0])).astype(FLOAT64), drawn[1], rows.dtype)


def _draw_shard(
    shard: Shard, rate: float, seed: int, rough: Components | None, typical: float
) -> Drawn:
    xp = shard.backend.xp
    scores = None if rough is None else predict.of_shard(shard, rough, "scores")
    ones = xp.broadcast_to(xp.ones(1), (len(shard.points),))
    weights = ones if shard.weights is None else shard.weights

    def chances(rows: slice | Indices) -> Float64s:
        chance = xp.where(weights[rows] > 0, 1.0, 0.0) if rate == np.inf else weights[rows] * rate
        if scores is not None:
            chance *= 0.5 + xp.minimum(scores[rows], 1e200) * (0.5 / typical)
        return chance

    return draw_rows(shard, seed, chances)
