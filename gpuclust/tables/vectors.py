"""Columns of vectors, such as embeddings: lists, tensors, or text like ``[0.1, 0.2]``."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.host.types import Numbers
from gpuclust.rows.parquet import is_vector, matrix_of
from gpuclust.tables.problems import TableError
from gpuclust.tables.table import Table

_WRITTEN = re.compile(r"\s*[\[{]\s*[-+]?\.?[0-9][-+.eE0-9]*[,;\s][-+.eE0-9,;\s]+[\]}]\s*")


def with_vectors(table: Table) -> Table:
    """Add a column of numbers, ``name[j]``, for each place in each column of vectors.

    A column whose vectors make no matrix gets none, and is an error only once it is chosen.
    """
    names = [name for name, dtype in table.dtypes.items() if dtype.kind in "OU"]
    frames, lists = [table.frame], {}
    for name in names:
        if _holds_vectors(table.frame[name]):
            try:
                matrix = vectors_in(table, name)
            except ValueError:
                matrix = np.empty((len(table), 0))
            lists[name] = [f"{name}[{j}]" for j in range(matrix.shape[1])]
            frames.append(pd.DataFrame(matrix, table.frame.index, lists[name], copy=False))
    return (
        dataclasses.replace(table, frame=pd.concat(frames, axis=1), lists=lists) if lists else table
    )


def with_blank_vectors(table: Table, needed: Iterable[str]) -> Table:
    """Add, as gaps, the `needed` places of columns that hold no vector to show their length."""
    places: dict[str, list[str]] = {}
    for place in needed:
        if (name := table.find(place.rpartition("[")[0])) and not table.find(place):
            places.setdefault(name, []).append(place)
    blank = {name: own for name, own in places.items() if table.frame[name].isna().all()}
    if not blank:
        return table
    gaps = (pd.DataFrame(np.nan, table.frame.index, own) for own in blank.values())
    frame = pd.concat([table.frame, *gaps], axis=1)
    return dataclasses.replace(table, frame=frame, lists=table.lists | blank)


def _holds_vectors(column: pd.Series) -> bool:
    """Judged by the type, or else by the first cell that is not blank."""
    if isinstance(column.dtype, pd.ArrowDtype) and is_vector(column.dtype.pyarrow_dtype):
        return True
    first = column.iloc[column.notna().to_numpy().argmax()]
    if isinstance(first, list | tuple | np.ndarray):
        return len(first) > 0 and isinstance(first[0], int | float | np.number)
    return isinstance(first, str) and bool(_WRITTEN.fullmatch(first))


def vectors_in(table: Table, name: str) -> Numbers:
    """A column of vectors as a matrix. The error says why they make none."""
    try:
        column = pa.chunked_array(pa.array(table.frame[name], from_pandas=True)).combine_chunks()
        if not is_vector(column.type):
            inside = pc.utf8_trim(table.text(name), "[]{} \n")
            column = pc.split_pattern_regex(inside, r"[,;\s]+").cast(pa.large_list(pa.float64()))
        return matrix_of(column, lambda row: f"at {table.row_name(row)}, column {name!r}")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        problem = f"column {name!r} holds vectors, but not only numbers: {error}"
    except ValueError as error:
        problem = str(error)
    raise TableError(problem, adding={"exclude": [name]})
