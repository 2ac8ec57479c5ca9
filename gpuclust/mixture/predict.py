"""Each row's label, score or memberships under a fitted model. No row affects another's result."""

import operator
from fractions import Fraction
from typing import Literal

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.mixture import mixture_kernels
from gpuclust.backends.records import FLOAT32, FLOAT64, Points
from gpuclust.host.types import Float64s, FloatType, Labels
from gpuclust.mixture.components import Components, pack
from gpuclust.rows.base import Rows, Shard
from gpuclust.rows.inputs import Prepared, natural_dtype

Field = Literal["labels", "scores", "confidences", "memberships"]

CUTOFF = {FLOAT32: 87.0, FLOAT64: 708.0}  #: shares reach down to the least normal number
FLOAT32_SCORE = 2.0**60  #: a row that scores beyond this may have overflowed, and is done again


def evaluate(
    model: Components, field: Field, backend: Backend, rows: Prepared | Shard
) -> np.ndarray:
    """Return one field of `SoftLabels`. Scores are float64, and shares in the rows' precision."""
    points, d = rows.points, model.centres.shape[1]
    if points.n_features != d:
        raise ValueError(f"X has {points.n_features} features, but the model's centres have {d}")
    natural = natural_dtype(points.data.dtype)
    wanted = FLOAT64 if field == "scores" else natural

    def field_and_scores(part: Points, dtype: FloatType) -> tuple[np.ndarray, np.ndarray]:
        packed, part = pack(backend, model, dtype, CUTOFF[dtype]), Points(part.data, dtype)
        found = mixture_kernels(backend).soft_labels(part, packed, field == "memberships")
        values = getattr(found, field)
        if field != "labels" and values.dtype != wanted:
            values = backend.read(Points(values.reshape(-1, 1), wanted)).reshape(values.shape)
        if field == "scores":
            values += model.score_shift
        return values, found.scores

    result, scores = field_and_scores(points, max(natural, model.least))
    if scores.dtype == FLOAT32:
        remote = backend.xp.flatnonzero(abs(scores) > FLOAT32_SCORE)
        if len(remote):
            result[remote] = field_and_scores(points[remote], FLOAT64)[0]
    return result


def ones(backend: Backend, prepared: Prepared) -> Float64s:
    return backend.xp.ones(len(prepared.points))


def labels(rows: Rows, model: Components) -> Labels:
    return rows.collect(of_shard, model, "labels")


def total_score(rows: Rows, model: Components) -> Fraction:
    """Return the weighted sum of the rows' scores."""
    return rows.reduce(_total_score, operator.add, model)


def of_shard(shard: Shard, model: Components, field: Field) -> np.ndarray:
    return evaluate(model, field, shard.backend, shard)


def _total_score(shard: Shard, model: Components) -> Fraction:
    return shard.backend.exact_total(of_shard(shard, model, "scores"), shard.weights)
