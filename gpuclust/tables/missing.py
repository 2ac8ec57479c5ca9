"""Missing values: finding them, and dropping or filling them as the plan says."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuclust.host.types import Float64s, Integers, Mask, Numbers
from gpuclust.tables.columns import FLAG, LEVELS, TEXT
from gpuclust.tables.features import BLANK, Feature, blanks, blocks, quantiles, starts
from gpuclust.tables.plan import Preparation
from gpuclust.tables.problems import TableError
from gpuclust.tables.table import Table, listed_rows
from gpuclust.tables.wording import counted, listed

FILLING = ("mean", "median")
MISSING_POLICIES = ("error", *FILLING, "drop-rows", "drop-columns")


def find_gaps(table: Table, values: Numbers, features: Sequence[Feature]) -> Mask:
    """Whether each row lacks each feature. A complete table's has no columns.

    An empty text is no gap, since no policy could fill it.
    """
    levels = {j: blanks(table, f) for j, f in enumerate(features) if f.kind == LEVELS}
    has_nan = values.dtype.kind == "f" and np.isnan(values.min(initial=0))
    if not (has_nan or any(column.any() for column in levels.values())):
        return np.empty((len(values), 0), bool)
    gaps = np.zeros((len(values), len(features)), bool)
    is_dense = np.array([not feature.is_sparse for feature in features])
    gaps[:, is_dense] = np.isnan(values)[:, starts(features)[is_dense]]
    for j, column in levels.items():
        gaps[:, j] = column
    return gaps


def rows_to_keep(
    table: Table, ids: pd.DataFrame, gaps: Mask, plan: Preparation, other_gaps: Integers | int = 0
) -> Mask:
    """The rows that the plan does not drop. `other_gaps` counts each row's in dropped columns."""
    kept = np.ones(len(table), bool)
    if plan.max_missing is None and plan.missing != "drop-rows":
        return kept
    counts = gaps.sum(axis=1)
    reason = "missing values"
    if plan.max_missing is not None:
        kept = counts + other_gaps <= plan.max_missing
    if plan.missing == "drop-rows":
        kept &= counts == 0
    elif plan.max_missing:
        reason = f"more than {counted(plan.max_missing, 'missing value')}"
    if len(dropped := np.flatnonzero(~kept)):
        names = listed_rows(ids, dropped)
        table.notes.append(f"Dropped {counted(len(dropped), 'row')} with {reason}: {names}.")
    return kept


def drop_columns(
    table: Table, values: Numbers, gaps: Mask, plan: Preparation
) -> tuple[Numbers, Mask]:
    """Drop the features with any gap, or, where gaps are filled, those that have no mean."""
    drop = gaps.sum(axis=0) >= (len(gaps) if plan.missing in FILLING else 1)
    if drop.all():
        raise TableError(
            "every column has missing values; try --max-missing, or --missing median or drop-rows",
            setting={"missing": "median"},
        )
    if not drop.any():
        return values, gaps
    widths = [len(feature.names) for feature in plan.features]
    plan.dropped = [f for f, out in zip(plan.features, drop, strict=True) if out]
    plan.features = [f for f, out in zip(plan.features, drop, strict=True) if not out]
    names = listed(feature.column for feature in plan.dropped)
    table.notes.append(f"Dropped {counted(drop.sum(), 'column')} with missing values: {names}.")
    return values[:, np.repeat(~drop, widths)], gaps[:, ~drop]


def learn_fill(values: Numbers, weights: Float64s | None, plan: Preparation) -> Float64s:
    """Each column's mean or median. A category has no median, so it gets the levels' shares."""
    sums, counts = np.zeros((2, values.shape[1]))
    for rows, block in blocks(values):
        factors = 1 if weights is None else weights[rows, None]
        sums += np.nansum(block * factors, axis=0)
        counts += (~np.isnan(block) * factors).sum(axis=0)
    if plan.missing == "mean" or not len(sums):
        return sums / counts
    return np.where(
        plan.is_of_kind(TEXT, FLAG), sums / counts, quantiles(values, [0.5], weights)[0]
    )


def fill(
    table: Table, values: Numbers, gaps: Mask, kept: Mask, plan: Preparation, learning: bool = False
) -> Numbers:
    """`values` with their gaps filled, or an error that lists them if the plan fills none."""
    if not gaps.any():
        return values
    counts = gaps.sum(axis=0)
    total = counted(counts.sum(), "missing value")
    places = [f"{f.column} ({n:,})" for f, n in zip(plan.features, counts, strict=True) if n]
    if plan.means is None or plan.missing not in FILLING:
        row = gaps.any(axis=1).argmax()
        first = plan.features[gaps[row].argmax()].column
        advice, proposal = "drop-rows to leave such rows without a cluster", "drop-rows"
        if learning:
            advice = (
                "median, mean, drop-rows, drop-columns or (for categories) category, or "
                "--max-missing N to drop rows that lack more than N"
            )
            keeps_blanks = any(BLANK in feature.categories for feature in plan.features)
            proposal = "median,category" if keeps_blanks else "median"
        raise TableError(
            f"{table.source} has {total}, the first in "
            f"{table.row_name(np.flatnonzero(kept)[row])}, column {first!r}. Choose --missing "
            f"{advice}. By column: {listed(places, most=40)}",
            setting={"missing": proposal},
        )
    kinds = {feature.kind for feature, n in zip(plan.features, counts, strict=True) if n}
    filling = f"the column's {plan.missing}" + " (for a category, its shares)" * (TEXT in kinds)
    filling += " (for one of many categories, none of them)" * (LEVELS in kinds)
    table.notes.append(f"Filled {total} with {filling}, in {listed(places)}.")
    return np.where(np.isnan(values), plan.means.astype(values.dtype), values)
