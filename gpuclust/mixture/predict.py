"""What a fitted model makes of each row, in a precision that no other row sways."""

import operator
from fractions import Fraction
from typing import Literal

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.mixture import PackedComponents, SoftLabels, mixture_kernels
from gpuclust.backends.records import FLOAT32, FLOAT64, Array, Points
from gpuclust.mixture.components import Components, pack
from gpuclust.rows.base import Rows, Shard
from gpuclust.rows.inputs import Prepared, natural_dtype

Field = Literal["labels", "scores", "confidences", "memberships"]

CUTOFF = {FLOAT32: 87.0, FLOAT64: 708.0}  #: shares reach down to the least normal number
FLOAT32_SCORE = 2.0**60  #: a row that scores beyond this may have overflowed, and is done again


def evaluate(components: Components, field: Field, backend: Backend, prepared: Prepared) -> Array:
    """One field of `SoftLabels`. Scores are float64; memberships have the rows' own precision."""
    points, d = prepared.points, components.centres.shape[1]
    if points.n_features != d:
        raise ValueError(f"X has {points.n_features} features, but the model's centres have {d}")
    dtype = max(natural_dtype(points.data.dtype), components.least)
    packed = _packed(backend, components, dtype)
    return _evaluate(backend, points, packed, field, components.score_shift)


def ones(backend: Backend, prepared: Prepared) -> Array:
    return backend.xp.ones(len(prepared.points))


def labels(rows: Rows, components: Components) -> Array:
    return rows.collect(_labels, *_packed_for_any(rows, components))


def total_score(rows: Rows, components: Components) -> Fraction:
    """The weighted sum of the rows' scores."""
    packed = _packed_for_any(rows, components)
    return rows.reduce(_total_score, operator.add, components.score_shift, *packed)


def _packed(backend: Backend, components: Components, dtype: np.dtype) -> list[PackedComponents]:
    """In float32 if that is the precision to try first, and then in float64."""
    dtypes: list[np.dtype] = [FLOAT32, FLOAT64] if dtype == FLOAT32 else [FLOAT64]
    return [pack(backend, components, each, CUTOFF[each]) for each in dtypes]


def _packed_for_any(rows: Rows, components: Components) -> list[PackedComponents]:
    """Only a shard knows how its rows are stored."""
    return _packed(rows.backend, components, components.least)


def _labels(shard: Shard, *packed: PackedComponents) -> Array:
    return _evaluate(shard.backend, shard.points, list(packed), "labels", 0.0)


def _total_score(shard: Shard, shift: float, *packed: PackedComponents) -> Fraction:
    scores = _evaluate(shard.backend, shard.points, list(packed), "scores", shift)
    return shard.backend.exact_total(scores, shard.weights)


def _evaluate(
    backend: Backend, points: Points, packed: list[PackedComponents], field: Field, shift: float
) -> Array:
    natural = natural_dtype(points.data.dtype)

    def soft_labels(part: Points, model: PackedComponents) -> SoftLabels:
        part = Points(part.data, model.vectors.dtype)
        return mixture_kernels(backend).soft_labels(part, model, field == "memberships")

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
