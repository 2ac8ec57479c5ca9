"""The columns that were not clustered, kept so that they can describe the clusters."""

import contextlib

import numpy as np
import pandas as pd

from gpuclust.host.text import natural_order
from gpuclust.tables import columns
from gpuclust.tables.plan import Preparation
from gpuclust.tables.preparation import Prepared
from gpuclust.tables.table import Table

#: Nobody reads more columns than this, and text with more values is names or prose.
MOST_COLUMNS, MOST_CATEGORIES = 40, 200


def other_columns(prepared: Prepared, plan: Preparation, weights: str | None) -> pd.DataFrame:
    """Amounts as floats and categories as pandas categoricals, for the rows that are clustered.

    The column of `weights` is not among them, since its figures would be weighted by itself.
    """
    table = prepared.table
    found: dict[str, np.ndarray | pd.Categorical] = {}
    taken = {*prepared.ids, *(feature.column for feature in (*plan.features, *plan.dropped))}
    taken.update(columns.earlier_results(table.names), *table.lists.values())
    taken.update(table.columns(weights, "--row-weights"), filter(None, [plan.text]))
    for name in table.names:
        if name not in taken and len(found) < MOST_COLUMNS:
            # A column that cannot be read was no obstacle to the fit, and is none now.
            with contextlib.suppress(ValueError):
                if (column := _read(table, name)) is not None:
                    found[name] = column[prepared.kept]
    return pd.DataFrame(found, pd.RangeIndex(len(prepared.values)), copy=False)


def _read(table: Table, name: str) -> np.ndarray | pd.Categorical | None:
    """None for a column that says nothing of groups: a date, prose, an id or a constant."""
    kind = columns.kind_of(table, name)
    if kind == columns.NUMBER:
        values = table.numbers(name)
        return values if np.fmin.reduce(values) < np.fmax.reduce(values) else None
    if kind in (columns.DATE, columns.EMPTY, columns.VECTORS):
        return None
    encoded = table.text(name).dictionary_encode()
    n_levels, n_present = len(encoded.dictionary), len(encoded) - encoded.null_count
    if not 1 < n_levels <= min(MOST_CATEGORIES, n_present / 2):
        return None
    levels = encoded.dictionary.to_pylist()
    column = pd.Categorical.from_codes(encoded.indices.fill_null(-1).to_numpy(), levels)
    return column.reorder_categories(sorted(levels, key=natural_order))
