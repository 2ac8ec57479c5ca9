"""A small weighted sample that stands in for all rows while centres are sought (a coreset).

A row is kept with a chance that grows with its weight and with its squared distance from a rough
solution, and is then weighted by the inverse of that chance. So the sample's inertia estimates the
data's for any centres, and a few far-away rows are kept where a uniform sample would miss them.
"""

import operator
from fractions import Fraction

import numpy as np

from gpuclust.backends.records import Magnitudes
from gpuclust.host.types import Float64s, Floats, Indices
from gpuclust.kmeans.lloyd import nearest_squares
from gpuclust.kmeans.seeding import Sample, kmeans_plus_plus
from gpuclust.rows.base import Rows, Shard, concatenate_columns
from gpuclust.rows.features import as_float64
from gpuclust.rows.memory import ArrayRows, take_points
from gpuclust.rows.random import Drawn, draw_rows, draw_seed

LEAST_ROWS = 6_000
ROWS_PER_CLUSTER = 32, 128  # at least, and as far as a twelfth of the rows allows
ROUGH_TRIALS = 2  # the rough solution need only leave no large group uncovered


def sample_size(n_rows: int, n_clusters: int) -> int:
    """About how many rows are drawn. Inputs of up to twice that are their own sample."""
    least, most = (rows * n_clusters for rows in ROWS_PER_CLUSTER)
    size = max(LEAST_ROWS, least, min(most, n_rows // 12))
    return n_rows if n_rows <= 2 * size else size


def draw_sample(rows: Rows, n_clusters: int, rng: np.random.Generator, size: int = 0) -> Sample:
    """Return about `size` weighted rows, by default `sample_size`. None has weight zero."""
    size = size or sample_size(rows.n_rows, n_clusters)
    if size == rows.n_rows:
        indices, weights = rows.reduce(_every_row, concatenate_columns)
    else:
        uniform = np.sort((rng.random(size // 2) * rows.n_rows).astype(np.int64))
        pilot = Sample(rows.backend, take_points(rows, uniform), np.ones(len(uniform)))
        rough = kmeans_plus_plus(pilot, n_clusters, rng, ROUGH_TRIALS)
        cost, weight, *counts = map(float, rows.reduce(_totals, operator.add, rough))
        # The three parts of a row's chance. Without the last, a small cluster that has a rough
        # centre of its own would be lost, since it adds no cost.
        per_cost = size / 2 / cost if cost > 1e-290 else 0.0
        per_weight = size * 3 / 8 / weight
        per_member = rows.backend.to_device(size / 8 / n_clusters / np.maximum(counts, 1))
        arguments = rough, per_cost, per_weight, per_member, draw_seed(rng)
        indices, weights = rows.reduce(_draw, concatenate_columns, *arguments)
    if isinstance(rows, ArrayRows) and len(indices) == rows.n_rows:
        return Sample(rows.backend, rows.points, weights)
    return Sample(rows.backend, take_points(rows, indices), weights)


def as_rows(sample: Sample, magnitudes: Magnitudes | None = None) -> ArrayRows:
    """For Lloyd's algorithm. `magnitudes` are those of the rows that it was drawn from."""
    weights = None if (sample.weights == 1).all() else sample.weights
    return ArrayRows(sample.backend, sample.points, magnitudes, weights)


def total_weight(shard: Shard) -> Fraction:
    if shard.weights is None:
        return Fraction(len(shard.points))
    ones = shard.backend.xp.full(len(shard.points), 1, shard.points.dtype)  # no second precision
    return shard.backend.exact_total(ones, shard.weights)


def _every_row(shard: Shard) -> Drawn:
    weights = (
        np.ones(len(shard.points))
        if shard.weights is None
        else shard.backend.to_host(shard.weights)
    )
    kept = np.flatnonzero(weights)
    return shard.first_row + kept, weights[kept]


def _totals(shard: Shard, rough: Floats) -> np.ndarray:
    """The cost, the weight, and the rows in each cluster."""
    backend = shard.backend
    labels, squares = nearest_squares(backend, shard.points, rough)
    shard.state["rough labels"], shard.state["rough squares"] = labels, squares
    counts = backend.to_host(backend.xp.bincount(labels, minlength=len(rough)))
    cost = backend.exact_total(squares, shard.weights)
    return np.array([cost, total_weight(shard), *counts.tolist()], object)


def _draw(
    shard: Shard, rough: Floats, per_cost: float, per_weight: float, per_member: Float64s, seed: int
) -> Drawn:
    backend = shard.backend
    labels, squares = (shard.state.pop(f"rough {name}", None) for name in ("labels", "squares"))
    if labels is None or squares is None:
        labels, squares = nearest_squares(backend, shard.points, rough)

    def chances(rows: slice | Indices) -> Float64s:
        chance = as_float64(backend, squares[rows]) * per_cost + per_weight
        if shard.weights is None:
            return chance + per_member.take(labels[rows])
        weights = shard.weights[rows]
        return chance * weights + per_member.take(labels[rows]) * (weights > 0)

    return draw_rows(shard, seed, chances)
