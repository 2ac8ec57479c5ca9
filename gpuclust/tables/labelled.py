"""The table that ``--out`` writes: ids, clusters and what else was asked for."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuclust.tables.columns import has_id_name
from gpuclust.tables.preparation import Prepared
from gpuclust.tables.table import Origin, distinct_names


class Labelled(NamedTuple):
    table: pd.DataFrame  #: what ``--out`` writes
    notes: list[str]
    untyped: list[str]  #: original columns of a text file, whose numbers are still text


class AllRows(NamedTuple):
    """Every row of a table, the dropped ones too."""

    ids: pd.DataFrame
    kept: np.ndarray
    original: pd.DataFrame | None = None  #: the other columns, if they were asked for
    untyped: bool = False

    @classmethod
    def of(cls, prepared: Prepared, keep_columns: bool) -> "AllRows":
        table, ids = prepared.table, prepared.ids
        if not keep_columns:
            return cls(ids, prepared.kept)
        same = [name for name in ids if name in table.frame and table.frame[name].equals(ids[name])]
        frame = table.spelled().loc[table.frame.index] if table.spelled else table.frame
        made = [part for parts in table.lists.values() for part in parts]
        original = frame.drop(columns=same + made, errors="ignore")
        return cls(ids, prepared.kept, original, table.origin is Origin.PAGE)


def labelled(
    all_rows: AllRows, labels: np.ndarray, extras: dict[str, np.ndarray], notes: list[str]
) -> Labelled:
    """Ids, then ``cluster`` and `extras`, which are empty in dropped rows, then the rest."""
    clusters = np.zeros(len(all_rows.kept), np.int32)
    clusters[all_rows.kept] = labels
    added: dict[str, Any] = {"cluster": pd.arrays.IntegerArray(clusters, ~all_rows.kept)}
    for name, values in extras.items():
        added[name] = np.full(len(clusters), np.nan, float if values.dtype.kind == "f" else object)
        added[name][all_rows.kept] = values
    parts = [all_rows.ids, pd.DataFrame(added, copy=False), all_rows.original]
    frame = pd.concat([x.reset_index(drop=True) for x in parts if x is not None], axis=1)
    # Where a name is taken twice, ours keeps it.
    n_ids = all_rows.ids.shape[1]
    names = distinct_names([*added, *all_rows.ids, *frame.columns[n_ids + len(added) :]])
    ours, theirs = names[: len(added)], names[len(added) :]
    frame.columns = [*theirs[:n_ids], *ours, *theirs[n_ids:]]
    untyped = [name for name in theirs[n_ids:] if all_rows.untyped and not has_id_name(name)]
    return Labelled(frame.set_axis(all_rows.ids.index), notes, untyped)
