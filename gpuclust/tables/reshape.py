"""Choosing rows (``--where``), and turning a long table into a wide one (``--pivot``)."""

import operator
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.backends import cpu_backend
from gpuclust.host.types import Mask
from gpuclust.rows.inputs import require_memory
from gpuclust.tables import cells
from gpuclust.tables.columns import DATE, NUMBER, kind_of
from gpuclust.tables.problems import as_list
from gpuclust.tables.table import Names, Origin, Table, distinct_names
from gpuclust.tables.wording import counted, listed

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Condition(NamedTuple):
    column: str
    relation: str
    value: str

    def __str__(self) -> str:
        return "".join(self)


def parse_conditions(where: object) -> list[Condition]:
    """From ``"TIME=2010"``, a list of such, or ``{"TIME": 2010}``."""
    if isinstance(where, Mapping):
        return [Condition(str(name), "=", str(v)) for name in where for v in as_list(where[name])]
    conditions = []
    for text in as_list(where):
        if not (parts := re.fullmatch(r"\s*(.+?)\s*(!=|<=|>=|==?|<|>)\s*(.*?)\s*", str(text))):
            raise ValueError(f"--where takes COLUMN=VALUE (or !=, <, <=, >, >=), not {text!r}")
        conditions.append(Condition(parts[1], parts[2].replace("==", "="), parts[3]))
    return conditions


def filter_rows(table: Table, conditions: Sequence[Condition]) -> Table:
    """The rows that meet every condition. Several ``=`` on one column are alternatives."""
    if not conditions:
        return table
    groups: dict[str | Condition, Mask] = {}
    for condition in conditions:
        name = table.column(condition.column, "--where")
        matches = _matches(table, name, condition)
        if condition.relation == "=" and not matches.any() and not table.partial:
            values = table.text(name).drop_null().unique()
            known = listed(values[:12].to_pylist(), len(values))
            raise ValueError(f"--where: no row has {condition}; {name} holds {known}")
        key = name if condition.relation == "=" else condition
        groups[key] = groups.get(key, False) | matches
    rows = np.flatnonzero(np.logical_and.reduce(list(groups.values())))
    wording = listed(conditions)
    if table.partial:
        return table.take(rows)
    if not len(rows):
        raise ValueError(f"--where: no row has {wording}")
    table.notes.append(f"Kept {len(rows):,} of {counted(len(table), 'row')}, where {wording}.")
    return table.take(rows)


def _matches(table: Table, name: str, condition: Condition) -> Mask:
    _, relation, value = condition
    is_figure = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value)
    kind = kind_of(table, name)
    if relation in ("=", "!="):
        (spelled,) = cells.one_spelling_of_truth(pa.array([value])).to_pylist()
        equal = np.asarray(pc.equal(table.text(name).fill_null(""), spelled))
        if is_figure and (kind == NUMBER or table.holds_numbers(name)) and len(value) < 16:
            equal = equal | (table.parse(name).values == float(value))
        return equal if relation == "=" else ~equal
    if kind == DATE and re.match(r"\d{4}-\d\d", value):
        moment = cells.days(pd.Series([pd.Timestamp(value)]))[0]
        return _ORDERS[relation](table.days(name, table.date_format(name)), moment)
    if kind == DATE or not is_figure:
        raise ValueError(f"--where {condition}: compare with a number, or a date like 2024-01-31")
    return _ORDERS[relation](table.numbers(name), float(value))


def pivot(table: Table, names: Names) -> Table:
    """One row for each key and one column for each heading, in order of first appearance."""
    found = table.columns(names, "--pivot")
    if len(found) < 3:
        raise ValueError("--pivot takes three different columns: ROWS,COLUMNS,VALUES")
    *keys, heading, value = found
    texts = {name: table.text(name) for name in (*keys, heading)}
    for name, text in texts.items():
        blank = np.flatnonzero(text.is_null().to_numpy(zero_copy_only=False))
        table.refuse(name, blank, "is blank, so --pivot has no place for the row")
    labels = pd.DataFrame({name: text.to_pandas() for name, text in texts.items()})
    row = labels.groupby(keys, sort=False).ngroup().to_numpy()
    column, headings = pd.factorize(labels[heading])
    ids = labels[keys].drop_duplicates()

    cell = row * len(headings) + column
    if len(repeats := np.flatnonzero(pd.Index(cell).duplicated())):
        first, second = np.flatnonzero(cell == cell[repeats[0]])[:2]
        place = " and ".join(f"{name} {labels[name][first]!r}" for name in texts)
        rest = [name for name in table.names if name not in found]
        differ = [name for name in rest if len(table.take([first, second]).text(name).unique()) > 1]
        fix = f"they differ in {listed(differ)}, so choose with --where" if differ else "remove one"
        raise ValueError(
            f"--pivot: {table.row_name(first)} and {table.row_name(second)} both give the "
            f"{value} for {place} ({counted(len(repeats), 'repeat')} in all); {fix}"
        )
    shape = len(ids), len(headings)
    what = f"a pivot of {shape[0]:,} rows by {shape[1]:,} columns"
    require_memory(cpu_backend(), 24 * shape[0] * shape[1], what, "check the order in --pivot")
    wide = np.full(shape, np.nan)
    wide[row, column] = table.numbers(value)
    frame = pd.concat([ids.reset_index(drop=True), pd.DataFrame(wide, copy=False)], axis=1)
    frame.columns = distinct_names([*keys, *headings])
    frame.index = pd.MultiIndex.from_frame(ids) if len(keys) > 1 else pd.Index(ids[keys[0]])
    frame.index.names = [None] * len(keys)
    table.notes.append(
        f"Pivoted {value} to {counted(shape[0], 'row')} ({listed(keys)}) by "
        f"{counted(shape[1], 'column')} ({heading})."
    )
    return Table(frame, table.source, table.notes, table.reading, Origin.MATRIX, ids=keys)
