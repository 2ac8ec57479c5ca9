"""From a table to the matrix that is clustered: learned once, then applied to new rows alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuclust.estimator import check_integer, check_option
from gpuclust.rows.inputs import natural_dtype
from gpuclust.tables import columns, distance_tables, reshape
from gpuclust.tables.features import Feature, blocks, encode, learn_feature
from gpuclust.tables.missing import MISSING_POLICIES, drop_columns, fill, find_gaps, rows_to_keep
from gpuclust.tables.plan import Preparation
from gpuclust.tables.scaling import SCALES, learn_scale, scaled
from gpuclust.tables.table import Names, Table, as_list, distinct_names, plain_name
from gpuclust.tables.wording import counted, listed


class Choices(NamedTuple):
    """The options that shape a table, as the user gave them."""

    id: Names = None
    columns: Names = None
    exclude: Names = None
    where: object = None
    pivot: Names = None
    max_missing: int | None = None
    missing: str = "error"
    scale: str | None = None

    def check(self) -> None:
        check_option("--missing", self.missing, MISSING_POLICIES)
        check_option("--scale", self.scale or "none", SCALES)
        if self.max_missing is not None:
            check_integer("--max-missing", self.max_missing, 0)

    @property
    def spells(self) -> Callable[[str], bool]:
        """Whether a column's spelling matters, as that of an id or a key does."""
        conditions = reshape.parse_conditions(self.where)
        given = [*as_list(self.id), *as_list(self.pivot), *(c.column for c in conditions)]
        parts = {plain_name(part) for item in map(str, given) for part in (item, *item.split(","))}
        return lambda name: columns.has_id_name(name) or (bool(parts) and plain_name(name) in parts)


class Prepared(NamedTuple):
    table: Table  #: after `where` and `pivot`
    ids: pd.DataFrame  #: of every row of `table`
    kept: np.ndarray  #: which of those rows the matrices hold
    values: np.ndarray  #: in the original units, with gaps filled
    features: np.ndarray  #: scaled
    observed: np.ndarray  #: `values` with NaN in the gaps; the same array if there are none
    weights: np.ndarray | None = None  #: of the kept rows


def learn(table: Table, choices: Choices, metric: str | None) -> tuple[Preparation, Prepared]:
    where = reshape.parse_conditions(choices.where)
    table = reshape.filter_rows(table, where)
    pivot = table.columns(choices.pivot, "--pivot")
    table = reshape.pivot(table, pivot) if pivot else table
    plan = Preparation([], table.columns(choices.id, "--id"), where, pivot)
    plan.source, plan.reading = table.source, table.reading
    plan.unnamed_width = None if table.named else len(table.names)
    if metric == "precomputed":
        return _learn_distances(table, choices, plan)
    if metric is None:
        distance_tables.refuse_undeclared(table, plan.ids)
    plan.ids, plan.features = choose_columns(table, choices, plan.ids)
    plan.max_missing, plan.missing = choices.max_missing, choices.missing
    plan.decimal = table.reading.decimal or table.evident_mark

    ids, values = id_frame(table, plan.ids), encode(table, plan.features)
    plan.dtype = natural_dtype(values.dtype).name
    gaps = find_gaps(values, plan.features)
    kept = rows_to_keep(table, ids, gaps, plan)
    values, gaps = _rows(values, kept), _rows(gaps, kept)
    if not len(values):
        raise ValueError("every row has too many missing values; try --missing mean")
    if plan.missing in ("mean", "drop-columns") and gaps.any():
        values, gaps = drop_columns(table, values, gaps, plan)
    if plan.missing == "mean":
        present = (~np.isnan(values)).sum(axis=0)
        plan.means = np.sum([np.nansum(block, axis=0) for _, block in blocks(values)], 0) / present
    filled = fill(table, values, gaps, kept, plan, learning=True)
    learn_scale(table, filled, choices.scale, plan)
    return plan, Prepared(table, ids, kept, filled, scaled(filled, plan), values)


def apply(plan: Preparation, table: Table) -> Prepared:
    """Columns are matched by name. A filter or pivot whose columns are absent is not needed."""
    if plan.decimal and not table.evident_mark:
        table.expected_marks = plan.decimal
    table = reshape.filter_rows(table, [c for c in plan.where if table.find(c.column)])
    if plan.pivot and all(map(table.find, plan.pivot)):
        table = reshape.pivot(table, plan.pivot)
    features = match_columns(table, plan)
    ids, values = id_frame(table, match_ids(table, plan, features)), encode(table, features)
    if natural_dtype(values.dtype) < plan.dtype:
        values = values.astype(plan.dtype)
    gaps = find_gaps(values, features)
    dropped = [f._replace(column=name) for f in plan.dropped if (name := table.find(f.column))]
    other_gaps = None
    if dropped and plan.max_missing is not None:
        other_gaps = find_gaps(encode(table, dropped), dropped).sum(axis=1)
    kept = rows_to_keep(table, ids, gaps, plan, other_gaps)
    values = _rows(values, kept)
    filled = fill(table, values, _rows(gaps, kept), kept, plan)
    return Prepared(table, ids, kept, filled, scaled(filled, plan), values)


def _learn_distances(
    table: Table, choices: Choices, plan: Preparation
) -> tuple[Preparation, Prepared]:
    if choices.scale not in (None, "none") or choices.missing != "error" or choices.max_missing:
        raise ValueError("--scale, --missing and --max-missing do not apply to distances")
    chosen = table.columns(choices.columns, "--columns") or table.names
    excluded = table.columns(choices.exclude, "--exclude")
    names = [name for name in chosen if name not in excluded]
    plan.ids, names, matrix = distance_tables.read_square(table, plan.ids, names)
    plan.features = [Feature(name) for name in names]
    kept = np.ones(len(table), bool)
    values = matrix[:, :0]
    return plan, Prepared(table, id_frame(table, plan.ids), kept, values, matrix, values)


def choose_columns(
    table: Table, choices: Choices, ids: list[str]
) -> tuple[list[str], list[Feature]]:
    excluded = set(table.columns(choices.exclude, "--exclude"))
    kinds = columns.kinds_of(table, [name for name in table.names if name not in excluded])
    for name in columns.earlier_results(table.names):
        if kinds.get(name) == columns.NUMBER:
            kinds[name] = columns.RESULT
    names = [name for name in table.columns(choices.columns, "--columns") if name in kinds]
    if is_default := not as_list(choices.columns):
        # A column that --where fixed is constant, so it says nothing.
        fixed = [c.column for c in reshape.parse_conditions(choices.where) if c.relation == "="]
        fixed = [table.find(name) or "" for name in fixed if fixed.count(name) == 1]
        names = columns.choose_features(table, kinds, [*ids, *table.ids, *fixed])
    elif not names:
        raise ValueError("--exclude leaves none of --columns")
    ids = ids or columns.choose_ids(table, kinds, set(names))
    unused = [
        n for n in kinds if kinds[n] not in (columns.NUMBER, columns.VECTORS) and n not in ids
    ]
    unused = [n for n in unused if kinds[n] != columns.EMPTY or not n.startswith("column ")]
    if is_default and unused:
        table.notes.append(
            f"Left out {columns.describe(kinds, unused)}; --columns can choose them."
        )
    if ids and not choices.id and not table.ids:
        repeats = " and by their numbers, since it repeats" * (columns.ROW_NUMBER in ids)
        table.notes.append(
            f"Rows are named by {ids[-1]}, which is not clustered{',' * bool(repeats)}{repeats}."
        )
    return ids, [learn_feature(table, name, kinds[name]) for name in names]


def match_columns(table: Table, plan: Preparation) -> list[Feature]:
    if not table.named and len(table.names) == len(plan.features):
        found: Sequence[str | None] = table.names
    elif plan.by_position and not all(table.find(name) for name in plan.names):
        found = [n for n, k in columns.kinds_of(table, table.names).items() if k == columns.NUMBER]
        if len(found) != len(plan.features):
            raise ValueError(
                f"{table.source} has {counted(len(found), 'column')} of numbers, but the model "
                f"needs {len(plan.features):,}"
            )
        table.notes.append(f"The model's columns have no names, so it takes {listed(found)}.")
    else:
        found = [table.find(feature.column) for feature in plan.features]
        if not table.named and len(table.names) != plan.unnamed_width:
            raise ValueError(
                f"{table.source} has {counted(len(table.names), 'column')} and no header, but "
                f"the model needs {len(plan.features):,}: {listed(plan.names)}"
            )
    if absent := [f.column for f, name in zip(plan.features, found, strict=True) if name is None]:
        raise ValueError(
            f"{table.source} lacks {counted(len(absent), 'column')} that the model needs: "
            f"{listed(absent)}"
        )
    return [f._replace(column=name or "") for f, name in zip(plan.features, found, strict=True)]


def match_ids(table: Table, plan: Preparation, features: Sequence[Feature]) -> list[str]:
    """The training table's ids, or where a new table lacks them, its own."""
    if found := [name for name in map(table.find, plan.ids) if name]:
        return [columns.ROW_NUMBER] * (columns.ROW_NUMBER in plan.ids) + found
    if not (plan.ids or plan.by_position or table.ids):
        return []
    used = {feature.column for feature in features}
    kinds = columns.kinds_of(table, [name for name in table.names if name not in used])
    return columns.choose_ids(table, kinds, used)


def id_frame(table: Table, names: list[str]) -> pd.DataFrame:
    frame = table.frame[[name for name in names if name != columns.ROW_NUMBER]].copy()
    if columns.ROW_NUMBER in names or not names:
        frame.insert(0, distinct_names([*frame, "row"])[-1], table.row_ids)
    return frame


def _rows(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return matrix if kept.all() else matrix[kept]
