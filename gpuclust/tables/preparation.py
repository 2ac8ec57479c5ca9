"""From a table to the matrix that is clustered: learned once, then applied to new rows alike."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from gpuclust.host.types import Float64s, Mask, Numbers
from gpuclust.rows.inputs import natural_dtype
from gpuclust.tables import columns, distance_tables, missing, places, reshape, sparse_columns
from gpuclust.tables.choices import Choices, choose_columns, column_weights, row_weights
from gpuclust.tables.features import Feature, encode
from gpuclust.tables.plan import Preparation
from gpuclust.tables.problems import TableError, as_list, diagnosed, flag_of
from gpuclust.tables.scaling import check_drowning, learn_factors, learn_scale, scaled
from gpuclust.tables.sparse_columns import Matrix, Parts
from gpuclust.tables.table import Reading, Table, distinct_names, listed_rows
from gpuclust.tables.vectors import with_blank_vectors
from gpuclust.tables.wording import counted, listed

Rows = TypeVar("Rows", np.ndarray, sparse.csr_array)
#: Among the parts, this stands for a table that is one sparse matrix. No column has a blank name.
WHOLE = ""


class Prepared(NamedTuple):
    table: Table  #: after `where` and `pivot`
    ids: pd.DataFrame  #: of every row of `table`
    kept: Mask  #: which of those rows the matrices hold
    values: Numbers  #: in the original units, with gaps filled
    features: Matrix  #: scaled, and with the sparse features
    observed: Numbers  #: `values` with NaN in the gaps; the same array if there are none
    parts: Parts  #: the sparse features of the kept rows, unscaled
    weights: Float64s | None = None  #: of the kept rows


def learn(table: Table, choices: Choices, metric: str | None) -> tuple[Preparation, Prepared]:
    """Prepare a training table. A `TableError` lists all that stands in the way."""

    def attempt(options: dict[str, Any]) -> tuple[Preparation, Prepared]:
        chosen = Choices(*(options[name] for name in Choices._fields))
        plan, prepared = _learn(_read_with(table, options), chosen, options["metric"])
        return plan, with_directions(prepared, options["metric"], learning=True)

    given = table.reading._asdict() | choices._asdict() | {"metric": metric, "method": None}
    return diagnosed(attempt, given)


def apply(plan: Preparation, table: Table) -> Prepared:
    """Prepare new rows. The codes that were missing values in training still are."""

    def attempt(options: dict[str, Any]) -> Prepared:
        codes = {"na": as_list(plan.reading.na) + as_list(options["na"])}
        policy = dataclasses.replace(plan, missing=options["missing"])
        return _apply(policy, _read_with(table, options | codes))

    return diagnosed(attempt, table.reading._asdict() | {"missing": plan.missing})


def with_directions(prepared: Prepared, metric: str | None, learning: bool = False) -> Prepared:
    """Without the rows that have no direction, if `metric` compares directions.

    Scaling or a reduction makes such a row of one that lies at the mean.
    """
    table, ids, kept, values, X, observed, parts, weights = prepared
    if metric not in ("cosine", "correlation"):
        return prepared
    level = X[:, :1] if metric == "correlation" and not sparse.issparse(X) else 0
    differs: Matrix = level != X
    if (has_direction := differs.sum(axis=1) > 0).all():
        return prepared
    what = "all zero" if metric == "cosine" else "constant"
    if learning and not has_direction.any():
        raise ValueError(
            f"{table.row_name(int(kept.argmax()))} is {what}, as is every other, so their {metric} "
            "distances are undefined"
        )
    lost = np.flatnonzero(kept)[~has_direction]
    table.notes.append(
        f"Gave no cluster to {counted(len(lost), 'row')} without a direction ({what}, after any "
        f"scaling or reduction): {listed_rows(ids, lost)}."
    )
    kept = kept.copy()
    kept[lost] = False
    values, X, observed = (matrix[has_direction] for matrix in (values, X, observed))
    parts = {name: part[has_direction] for name, part in parts.items()}
    weights = None if weights is None else weights[has_direction]
    return Prepared(table, ids, kept, values, X, observed, parts, weights)


def _read_with(table: Table, options: dict[str, Any]) -> Table:
    reading = Reading(*(options[name] for name in Reading._fields))
    return dataclasses.replace(table, reading=reading._replace(na=as_list(reading.na) or None))


def _learn(table: Table, choices: Choices, metric: str | None) -> tuple[Preparation, Prepared]:
    if table.matrix is not None:
        return _learn_matrix(table, table.matrix, choices, metric)
    where = reshape.parse_conditions(choices.where)
    table = reshape.filter_rows(table, where)
    pivot = table.columns(choices.pivot, "--pivot")
    table = reshape.pivot(table, pivot) if pivot else table
    plan = Preparation([], [], where, pivot, source=table.source, reading=table.reading)
    plan.unnamed_width = None if table.named else len(table.names)
    if metric == "precomputed":
        return _learn_distances(table, choices, plan)
    if metric is None:
        distance_tables.refuse_undeclared(table, table.columns(choices.id, "--id"))
    if metric == "haversine":
        choices, plan.is_spherical = places.with_coordinates(table, choices), True
    choose_columns(table, choices, plan)
    plan.column_weights = column_weights(table, choices, plan.features)
    plan.max_missing, plan.missing = choices.max_missing, choices.policy
    plan.decimal, plan.scale = table.reading.decimal or table.evident_mark, choices.scale or "none"

    ids, values = id_frame(table, plan.ids), encode(table, plan.features)
    plan.dtype, weights = natural_dtype(values.dtype).name, row_weights(table, choices)
    plan.features, parts = sparse_columns.learn_parts(table, plan.features)
    gaps = missing.find_gaps(table, values, plan.features)
    kept = missing.rows_to_keep(table, ids, gaps, plan) & _usable(table, ids, values, parts, plan)
    if not kept.any():
        setting = {"missing": "median", "max_missing": None}
        raise TableError("every row has too many missing values", setting=setting)
    values, gaps = _rows(values, kept), _rows(gaps, kept)
    weights = None if weights is None else weights[kept]
    if plan.missing in (*missing.FILLING, "drop-columns") and gaps.any():
        values, gaps = missing.drop_columns(table, values, gaps, plan)
    if plan.missing in missing.FILLING:
        plan.means = missing.learn_fill(values, weights, plan)
    filled = missing.fill(table, values, gaps, kept, plan, learning=True)
    learn_scale(filled, weights, plan, table.notes)
    parts = {name: _rows(part, kept) for name, part in parts.items()}
    learn_factors(parts, weights, plan)
    dense = _dense_features(filled, plan)
    if choices.scale is None and not plan.is_spherical:
        check_drowning(dense, plan)
    features = sparse_columns.joined(dense, parts, plan.features)
    return plan, Prepared(table, ids, kept, filled, features, values, parts, weights)


def _usable(
    table: Table, ids: pd.DataFrame, values: Numbers, parts: Parts, plan: Preparation
) -> Mask:
    """Refuse degrees that are no place, and return which rows are not empty documents."""
    if plan.is_spherical:
        places.check_degrees(table, values, [feature.column for feature in plan.features])
    for name in (feature.column for feature in plan.features if feature.kind == columns.WORDS):
        has_words = np.diff(parts[name].indptr) > 0
        if len(empty := np.flatnonzero(~has_words)):
            table.notes.append(
                f"Gave no cluster to {counted(len(empty), 'row')} whose {name} is empty, or has no "
                f"word of the vocabulary: {listed_rows(ids, empty)}."
            )
        return has_words
    return np.ones(len(table), bool)


def _dense_features(values: Numbers, plan: Preparation) -> Numbers:
    return places.radians(values) if plan.is_spherical else scaled(values, plan)


def _apply(plan: Preparation, table: Table) -> Prepared:
    """Columns are matched by name. A filter or pivot whose columns are absent is not needed."""
    if plan.matrix_width or table.matrix is not None:
        return _apply_to_matrix(plan, table)
    if plan.decimal and not table.evident_mark:
        table.expected_marks = plan.decimal
    table = reshape.filter_rows(table, [c for c in plan.where if table.find(c.column)])
    if plan.pivot and all(map(table.find, plan.pivot)):
        table = reshape.pivot(table, plan.pivot)
    table = with_blank_vectors(table, plan.names)
    features = match_columns(table, plan)
    ids, values = id_frame(table, match_ids(table, plan, features)), encode(table, features)
    if natural_dtype(values.dtype) < plan.dtype:
        values = values.astype(plan.dtype)
    parts = {
        own.column: sparse_columns.encode_part(table, feature)
        for own, feature in zip(plan.features, features, strict=True)
        if own.is_sparse
    }
    gaps = missing.find_gaps(table, values, features)
    dropped = [f._replace(column=name) for f in plan.dropped if (name := table.find(f.column))]
    other_gaps = 0
    if dropped and plan.max_missing is not None:
        other_gaps = missing.find_gaps(table, encode(table, dropped), dropped).sum(axis=1)
    kept = missing.rows_to_keep(table, ids, gaps, plan, other_gaps)
    kept &= _usable(table, ids, values, parts, plan)
    values, parts = _rows(values, kept), {name: _rows(part, kept) for name, part in parts.items()}
    filled = missing.fill(table, values, _rows(gaps, kept), kept, plan)
    matrix = sparse_columns.joined(_dense_features(filled, plan), parts, plan.features)
    return Prepared(table, ids, kept, filled, matrix, values, parts)


def _learn_matrix(
    table: Table, matrix: sparse.csr_array, choices: Choices, metric: str | None
) -> tuple[Preparation, Prepared]:
    _refuse_others(choices, Choices(), "a sparse matrix")
    if metric in ("precomputed", "haversine"):
        raise ValueError(f"a sparse matrix holds features, so it takes no --metric {metric}")
    plan = Preparation([], source=table.source, matrix_width=matrix.shape[1])
    if not matrix.nnz:
        raise ValueError(f"{table.source} holds only zeros")
    return plan, _apply_to_matrix(plan, table)


def _apply_to_matrix(plan: Preparation, table: Table) -> Prepared:
    matrix, ids, kept = table.matrix, id_frame(table, []), np.ones(len(table), bool)
    if matrix is None or matrix.shape[1] != plan.matrix_width:
        needs = f"a sparse matrix of {counted(plan.width, 'column')}"
        has = "is no sparse matrix" if matrix is None else f"has {matrix.shape[1]:,}"
        if not plan.matrix_width:
            needs, has = f"a table with {listed(plan.titles)}", "is a sparse matrix"
        raise ValueError(f"the model needs {needs}, but {table.source} {has}")
    values = np.empty((len(table), 0), np.float32)
    return Prepared(table, ids, kept, values, matrix, values, {WHOLE: matrix})


def _refuse_others(choices: Choices, plain: Choices, what: str) -> None:
    """Refuse each of `choices` that is not as in `plain`."""
    if given := {
        name: default
        for name, default in plain._asdict().items()
        if getattr(choices, name) is not default and getattr(choices, name) not in (default, "none")
    }:
        raise TableError(f"{what} takes no {listed(map(flag_of, given))}", setting=given)


def _learn_distances(
    table: Table, choices: Choices, plan: Preparation
) -> tuple[Preparation, Prepared]:
    plain = Choices(choices.id, choices.columns, choices.exclude, choices.where, choices.pivot)
    _refuse_others(choices, plain, "a table of distances")
    ids = table.columns(choices.id, "--id")
    chosen = table.columns(choices.columns, "--columns") or table.names
    excluded = table.columns(choices.exclude, "--exclude")
    names = [name for name in chosen if name not in excluded]
    plan.ids, names, matrix = distance_tables.read_square(table, ids, names)
    plan.features = [Feature(name) for name in names]
    kept = np.ones(len(table), bool)
    values = matrix[:, :0]
    return plan, Prepared(table, id_frame(table, plan.ids), kept, values, matrix, values, {})


def match_columns(table: Table, plan: Preparation) -> list[Feature]:
    """The plan's features under a new table's column names; by position where names are lacking."""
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
                f"the model needs {len(plan.features):,}: {listed(plan.names or plan.titles)}"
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
    """The id columns, after a column of row numbers if `names` asks for one or is empty."""
    frame = table.frame[[name for name in names if name != columns.ROW_NUMBER]].copy()
    if columns.ROW_NUMBER in names or not names:
        frame.insert(0, distinct_names([*frame, "row"])[-1], table.row_ids)
    return frame


def _rows(matrix: Rows, kept: Mask) -> Rows:
    return matrix if kept.all() else matrix[kept]
