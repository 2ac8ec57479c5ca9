"""Missing values: finding them, and dropping or filling them as the plan says."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuclust.tables.features import Feature, starts
from gpuclust.tables.plan import Preparation
from gpuclust.tables.table import Table, id_names
from gpuclust.tables.wording import counted, listed

MISSING_POLICIES = ("error", "mean", "drop-rows", "drop-columns")


def find_gaps(values: np.ndarray, features: Sequence[Feature]) -> np.ndarray:
    """Whether each row lacks each feature. A complete table's has no columns."""
    if values.dtype.kind != "f" or not np.isnan(values.min(initial=0)):
        return np.empty((len(values), 0), bool)
    return np.isnan(values)[:, starts(features)]


def rows_to_keep(
    table: Table, ids: pd.DataFrame, gaps: np.ndarray, plan: Preparation, other_gaps: Any = None
) -> np.ndarray:
    kept = np.ones(len(table), bool)
    if plan.max_missing is None and plan.missing != "drop-rows":
        return kept
    counts = gaps.sum(axis=1)
    reason = "missing values"
    if plan.max_missing is not None:
        kept = counts + (0 if other_gaps is None else other_gaps) <= plan.max_missing
    if plan.missing == "drop-rows":
        kept &= counts == 0
    elif plan.max_missing:
        reason = f"more than {counted(plan.max_missing, 'missing value')}"
    if len(dropped := np.flatnonzero(~kept)):
        names = listed(id_names(ids.iloc[dropped[:12]]), len(dropped))
        table.notes.append(f"Dropped {counted(len(dropped), 'row')} with {reason}: {names}.")
    return kept


def drop_columns(
    table: Table, values: np.ndarray, gaps: np.ndarray, plan: Preparation
) -> tuple[np.ndarray, np.ndarray]:
    """Drop the features with any gap, or, where gaps are filled, those that have no mean."""
    drop = gaps.sum(axis=0) >= (len(gaps) if plan.missing == "mean" else 1)
    if drop.all():
        raise ValueError(
            "every column has missing values; try --max-missing, or --missing mean or drop-rows"
        )
    if not drop.any():
        return values, gaps
    widths = [len(feature.names) for feature in plan.features]
    plan.dropped = [f for f, out in zip(plan.features, drop, strict=True) if out]
    plan.features = [f for f, out in zip(plan.features, drop, strict=True) if not out]
    names = listed(feature.column for feature in plan.dropped)
    table.notes.append(f"Dropped {counted(drop.sum(), 'column')} with missing values: {names}.")
    return values[:, np.repeat(~drop, widths)], gaps[:, ~drop]


def fill(
    table: Table,
    values: np.ndarray,
    gaps: np.ndarray,
    kept: np.ndarray,
    plan: Preparation,
    learning: bool = False,
) -> np.ndarray:
    if not gaps.any():
        return values
    counts = gaps.sum(axis=0)
    total = counted(counts.sum(), "missing value")
    places = [f"{f.column} ({n:,})" for f, n in zip(plan.features, counts, strict=True) if n]
    if plan.means is None or plan.missing != "mean":
        row = gaps.any(axis=1).argmax()
        first = plan.features[gaps[row].argmax()].column
        advice = (
            "mean, drop-rows or drop-columns, or --max-missing N to drop rows that lack more than N"
            if learning
            else "drop-rows to leave such rows without a cluster"
        )
        raise ValueError(
            f"{table.source} has {total}, the first in "
            f"{table.row_name(np.flatnonzero(kept)[row])}, column {first!r}. Choose --missing "
            f"{advice}. By column: {listed(places, most=40)}"
        )
    table.notes.append(f"Filled {total} with the column's mean, in {listed(places)}.")
    return np.where(np.isnan(values), plan.means.astype(values.dtype), values)
