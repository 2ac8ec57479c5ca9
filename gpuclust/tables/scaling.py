"""Putting columns on one scale, weighting them, and refusing a table that needs it."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
from scipy import sparse

from gpuclust.backends import cpu_backend
from gpuclust.host.types import Float64s, Numbers
from gpuclust.rows.inputs import natural_dtype
from gpuclust.tables.columns import FLAG, LEVELS, NUMBER, TEXT
from gpuclust.tables.features import blocks, moments, quantiles, starts
from gpuclust.tables.plan import Preparation
from gpuclust.tables.problems import TableError
from gpuclust.tables.wording import listed

SCALES = ("none", "standard", "minmax", "robust", "log")
#: A column drowns the others when its variance is this many times theirs together.
DROWNING_RATIO = 50
#: So do this many columns, if each does and they are the minority.
MOST_DROWNING = 3
#: Rows enough to compare the spreads of columns.
SPREAD_ROWS = 20_000
#: The interquartile range of a normal distribution, in standard deviations.
NORMAL_IQR = 1.349
#: Below this skewness a column counts as symmetric.
LEAST_SKEW = 0.5
#: This quantile of the amounts that are not zero is the unit u in log(1 + x / u). Then zeros have
#: a place just below the small amounts, and cents give the same clusters as dollars.
UNIT_QUANTILE = 0.05

_NOTES = {
    "standard": "Scaled each column of numbers to mean 0 and standard deviation 1.",
    "minmax": "Scaled each column of numbers to run from 0 to 1.",
    "robust": "Scaled each column of numbers by its median and interquartile range.",
}


def learn_scale(
    values: Numbers, weights: Float64s | None, plan: Preparation, notes: list[str]
) -> None:
    """Fill in the plan's `shift`, `divisor` and `log_units`. `weights` are those of the rows."""
    shift, spread = np.zeros(values.shape[1]), np.ones(values.shape[1])
    if plan.scale == "log":
        plan.log_units = units = _log_units(values, weights, plan)
        if units.any():
            skewed = listed(itertools.compress(plan.names, units))
            notes.append(f"Took the logarithm of the skewed amounts: {skewed}.")
        values = _logarithms(values, units)
    if plan.scale != "none":
        shift, deviation = moments(values, weights)
        spread = deviation.copy()
        if plan.scale == "minmax":
            shift = values.min(axis=0).astype(np.float64)
            spread = values.max(axis=0) - shift
        elif plan.scale == "robust":
            low, shift, high = quantiles(values, [0.25, 0.5, 0.75], weights)
            # A column that is mostly one value, such as zero, has no such range.
            spread = np.where(high > low, high - low, NORMAL_IQR * deviation)
        for feature, start in zip(plan.features, starts(plan.features), strict=True):
            if feature.kind in (TEXT, FLAG):
                levels = slice(start, start + len(feature.names))
                spread[levels] = _category_spread(deviation[levels], feature.kind, plan.scale)
        notes += [_NOTES.get(plan.scale, _NOTES["standard"])] * bool(values.shape[1])
    plan.shift, plan.divisor = shift, np.where(spread > 0, spread, 1.0)
    if plan.column_weights:
        factors = [plan.column_weights.get(f.column, 1) for f in plan.features for _ in f.names]
        plan.divisor /= np.sqrt(factors)  # distances are squared


def learn_factors(
    parts: Mapping[str, sparse.csr_array], weights: Float64s | None, plan: Preparation
) -> None:
    """Fill in the `factor` of each sparse feature. A text has length 1, as one column would."""
    for j, feature in enumerate(plan.features):
        if feature.is_sparse:
            factor = math.sqrt(plan.column_weights.get(feature.column, 1))
            if feature.kind == LEVELS and plan.scale != "none":
                deviations = _level_deviations(parts[feature.column], weights)
                factor /= _category_spread(deviations, TEXT, plan.scale)
            plan.features[j] = feature._replace(factor=factor)


def _level_deviations(ones: sparse.csr_array, weights: Float64s | None) -> Float64s:
    weights = np.ones(ones.shape[0]) if weights is None else weights
    shares = np.bincount(ones.indices, weights[np.diff(ones.indptr) > 0]) / weights.sum()
    return np.sqrt(shares * abs(1 - shares))


def _category_spread(deviations: Float64s, kind: str, scale: str) -> float:
    """The one divisor of a category's columns, so that any two of its levels are equally far apart.

    Together the columns get the variance of one column of numbers. Where one level prevails, that
    would put the rare ones far out, so they are never further apart than two even halves would be.
    """
    squared_distance = 1 if kind == FLAG else 2  # between two levels, before scaling
    if scale == "minmax":
        return float(np.sqrt(squared_distance))
    variance = max(np.square(deviations).sum(), squared_distance / 4)
    return float(np.sqrt(variance) * (NORMAL_IQR if scale == "robust" else 1))


def _log_units(values: Numbers, weights: Float64s | None, plan: Preparation) -> Float64s:
    """For each column, the unit of its logarithm, or 0 where that would not make it less skewed."""
    units, skews = np.zeros(values.shape[1]), _skewness(values, weights)
    for j in np.flatnonzero(plan.is_of_kind(NUMBER) & (skews > LEAST_SKEW)):
        sizes = np.where(values[:, [j]] == 0, np.nan, abs(values[:, [j]].astype(np.float64)))
        units[j] = quantiles(sizes, [UNIT_QUANTILE], weights)[0, 0]
    return np.where(abs(_skewness(_logarithms(values, units), weights)) < skews, units, 0)


def _skewness(values: Numbers, weights: Float64s | None) -> Float64s:
    mean, deviation = moments(values, weights)
    scores = (values - mean) / np.where(deviation > 0, deviation, 1)
    return moments(scores * scores * scores, weights)[0]


def _logarithms(values: Numbers, units: Float64s) -> Float64s:
    """±log(1 + |x| / unit) in the columns that have a unit, by the same bits on any machine."""
    result, logged = values.astype(np.float64), np.flatnonzero(units)
    if len(logged):
        amounts = np.ascontiguousarray(result[:, logged])
        sizes = cpu_backend().elementary("log", 1 + abs(amounts) / units[logged])
        result[:, logged] = np.copysign(sizes, amounts)
    return result


def check_drowning(values: Numbers, plan: Preparation, cure: str | None = None) -> None:
    """Refuse data whose distances would ignore most columns, or all of the categories.

    `cure` is a scale to propose.
    """
    values, wide = (
        values[:: max(1, len(values) // SPREAD_ROWS)],
        [f for f in plan.features if f.is_sparse],
    )
    # A sparse feature's rows have length 1, and its columns together at most that spread.
    names = plan.names + [feature.column for feature in wide]
    spread = np.r_[moments(values)[1], [feature.factor for feature in wide]]
    is_category = np.r_[plan.is_of_kind(TEXT), np.ones(len(wide), bool)]
    order = np.argsort(-spread, kind="stable")[: np.count_nonzero(spread)]
    contests = [(order[:n], order[n:]) for n in range(1, min(MOST_DROWNING, len(order) // 2) + 1)]
    contests.append((order[:1], order[is_category[order]]))
    for loud, quiet in contests:
        if len(quiet) and spread[loud[-1]] ** 2 > DROWNING_RATIO * np.square(spread[quiet]).sum():
            skews = _skewness(values[:, loud[loud < values.shape[1]]], None)
            is_skewed = skews.max(initial=0) > LEAST_SKEW
            raise TableError(
                f"{listed(repr(names[j]) for j in loud)} would drown other columns, with a "
                f"standard deviation of {spread[loud[-1]]:.4g} against {spread[quiet[0]]:.4g} for "
                f"{names[quiet[0]]!r}. Choose --scale standard, log (for skewed amounts), robust "
                "or minmax to give each column a say, or --scale none to keep the units",
                setting={"scale": cure or ("log" if is_skewed else "standard")},
            )


def scaled(values: Numbers, plan: Preparation) -> Numbers:
    if not plan.rescales or plan.shift is None or plan.divisor is None:
        return values
    result = np.empty(values.shape, natural_dtype(values.dtype))
    for rows, block in blocks(values):
        if plan.log_units is not None:
            block = _logarithms(block, plan.log_units)
        result[rows] = (block - plan.shift) / plan.divisor
    return result
