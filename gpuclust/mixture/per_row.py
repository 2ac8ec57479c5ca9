"""What a fitted model makes of each row, in a precision that no other row sways."""

import operator
from fractions import Fraction
from typing import Literal

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT32, FLOAT64, Array, Points
from gpuclust.backends.soft import Components, SoftLabels
from gpuclust.mixture.blueprint import Blueprint, components
from gpuclust.rows.base import Rows, Shard
from gpuclust.rows.inputs import Prepared, natural_dtype

Field = Literal["labels", "scores", "confidences", "memberships"]

CUTOFF = {FLOAT32: 87.0, FLOAT64: 708.0}  #: shares reach down to the least normal number
FLOAT32_SCORE = 2.0**60  #: a row that scores beyond this may have overflowed, and is done again


def evaluate(blueprint: Blueprint, field: Field, backend: Backend, prepared: Prepared) -> Array:
    """One field of `SoftLabels`. Scores are float64; memberships have the rows' own precision."""
    points, d = prepared.points, blueprint.centres.shape[1]
    if points.n_features != d:
        raise ValueError(f"X has {points.n_features} features, but the model's centres have {d}")
    dtype = max(natural_dtype(points.data.dtype), blueprint.least)
    packed = _packed(backend, blueprint, dtype)
    return _evaluate(backend, points, packed, field, blueprint.score_shift)


def ones(backend: Backend, prepared: Prepared) -> Array:
    return backend.xp.ones(len(prepared.points))


def labels(rows: Rows, blueprint: Blueprint) -> Array:
    return rows.collect(_labels, *_packed_for_any(rows, blueprint))


def total_score(rows: Rows, blueprint: Blueprint) -> Fraction:
    """The weighted sum of the rows' scores."""
    packed = _packed_for_any(rows, blueprint)
    return rows.reduce(_total_score, operator.add, blueprint.score_shift, *packed)


def _packed(backend: Backend, blueprint: Blueprint, dtype: np.dtype) -> list[Components]:
    """In float32 if that is the precision to try first, and then in float64."""
    dtypes: list[np.dtype] = [FLOAT32, FLOAT64] if dtype == FLOAT32 else [FLOAT64]
    return [components(backend, blueprint, each, CUTOFF[each]) for each in dtypes]


def _packed_for_any(rows: Rows, blueprint: Blueprint) -> list[Components]:
    """Only a shard knows how its rows are stored."""
    return _packed(rows.backend, blueprint, blueprint.least)


def _labels(shard: Shard, *packed: Components) -> Array:
    return _evaluate(shard.backend, shard.points, list(packed), "labels", 0.0)


def _total_score(shard: Shard, shift: float, *packed: Components) -> Fraction:
    scores = _evaluate(shard.backend, shard.points, list(packed), "scores", shift)
    return shard.backend.exact_total(scores, shard.weights)


def _evaluate(
    backend: Backend, points: Points, packed: list[Components], field: Field, shift: float
) -> Array:
    natural = natural_dtype(points.data.dtype)

    def soft_labels(part: Points, model: Components) -> SoftLabels:
        part = Points(part.data, model.vectors.dtype)
        return backend.soft_labels(part, model, field == "memberships")

    def chosen(found: SoftLabels) -> Array:
        values = getattr(found, field)
        if field == "labels":
            return values
        dtype = FLOAT64 if field == "scores" else natural
        if values.dtype != dtype:
            values = backend.read(Points(values.reshape(-1, 1), dtype)).reshape(values.shape)
        if field == "scores":
            values += shift
        return values

    found = soft_labels(points, packed[0 if natural == FLOAT32 else -1])
    result = chosen(found)
    if found.scores.dtype == FLOAT32:
        remote = backend.xp.flatnonzero(abs(found.scores) > FLOAT32_SCORE)
        if len(remote):
            result[remote] = chosen(soft_labels(points[remote], packed[-1]))
    return result
