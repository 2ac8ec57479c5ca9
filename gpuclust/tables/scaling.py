"""Putting columns on one scale, and refusing a table that needs it."""

from collections.abc import Sequence

import numpy as np

from gpuclust.rows.inputs import natural_dtype
from gpuclust.tables.features import blocks, moments
from gpuclust.tables.plan import Preparation
from gpuclust.tables.table import Table
from gpuclust.tables.wording import listed

SCALES = ("none", "standard", "minmax")
#: A column drowns the others when its variance is this many times theirs together.
DROWNING_RATIO = 50
#: So do this many columns, if each does and they are the minority.
MOST_DROWNING = 3
#: Rows enough to compare the spreads of columns.
SPREAD_ROWS = 20_000


def learn_scale(table: Table, values: np.ndarray, scale: str | None, plan: Preparation) -> None:
    plan.scale = scale or "none"
    plan.shift, spread = np.zeros(values.shape[1]), np.ones(values.shape[1])
    if scale is None:
        check_drowning(values[:: max(1, len(values) // SPREAD_ROWS)], plan.names)
    elif scale == "standard":
        plan.shift, spread = moments(values)
        table.notes.append("Scaled each column to mean 0 and standard deviation 1.")
    elif scale == "minmax":
        plan.shift = values.min(axis=0).astype(np.float64)
        spread = values.max(axis=0) - plan.shift
        table.notes.append("Scaled each column to run from 0 to 1.")
    plan.divisor = np.where(spread > 0, spread, 1.0)


def check_drowning(values: np.ndarray, names: Sequence[str]) -> None:
    """Refuse data whose distances would ignore most of its columns."""
    spread = moments(values)[1]
    order = np.argsort(-spread, kind="stable")[: np.count_nonzero(spread)]
    variance = np.square(spread[order])
    for count in range(1, min(MOST_DROWNING, len(order) // 2) + 1):
        if variance[count - 1] > DROWNING_RATIO * variance[count:].sum():
            loud, runner_up = listed(repr(names[j]) for j in order[:count]), order[count]
            raise ValueError(
                f"{loud} would drown the other columns, with a standard deviation of "
                f"{spread[order[count - 1]]:.4g} against {spread[runner_up]:.4g} for "
                f"{names[runner_up]!r}. Choose --scale standard or --scale minmax to give each "
                "column a say, or --scale none to keep the units"
            )


def scaled(values: np.ndarray, plan: Preparation) -> np.ndarray:
    if plan.scale == "none":
        return values
    result = np.empty(values.shape, natural_dtype(values.dtype))
    for rows, block in blocks(values):
        result[rows] = (block - plan.shift) / plan.divisor
    return result
