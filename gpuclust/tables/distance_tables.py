"""Square tables of distances, as in a road atlas."""

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.host.types import Numbers
from gpuclust.neighbors.precomputed import looks_like_distances
from gpuclust.tables.features import Feature, encode
from gpuclust.tables.problems import TableError
from gpuclust.tables.table import Table


def read_square(
    table: Table, ids: list[str], names: list[str]
) -> tuple[list[str], list[str], Numbers]:
    """The id columns, the other columns in the order of the rows, and their matrix.

    A blank diagonal is zero, and a blank cell takes the value of its mirror image.
    """
    ids = ids or list(table.ids) or (names[:1] if len(names) == len(table) + 1 else [])
    names = [name for name in names if name not in ids]
    if len(names) != len(table):
        raise ValueError(
            f"a table of distances is square, but {table.source} has {len(table):,} rows and "
            f"{len(names):,} columns besides its names"
        )
    if len(ids) == 1:
        by_row = [table.find(name) for name in table.text(ids[0]).to_pylist()]
        names = [name for name in by_row if name] if set(by_row) == set(names) else names
    matrix = encode(table, [Feature(name) for name in names])
    if np.isnan(matrix.min()):
        matrix = np.where(np.isnan(matrix), matrix.T, matrix)
        np.fill_diagonal(matrix, np.nan_to_num(matrix.diagonal()))
        if np.isnan(matrix.min()):
            row, column = np.unravel_index(np.isnan(matrix).argmax(), matrix.shape)
            raise ValueError(
                f"{table.row_name(int(row))}, column {names[column]!r} has no distance"
            )
    return ids, names, matrix


def refuse_undeclared(table: Table, ids: list[str]) -> None:
    if abs(len(table.names) - len(table)) > 1 + len(ids) + len(table.ids):
        return
    try:
        matrix = read_square(table, ids, table.names)[2]
    except ValueError:
        return
    if looks_like_distances(cpu_backend(), matrix):
        raise TableError(
            f"{table.source} is square and symmetric with a zero diagonal, like a table of "
            "distances. If it is one, pass --metric precomputed and a --method such as average; "
            "if its columns are features, pass --metric euclidean",
            setting={"metric": "precomputed", "method": "average"},
        )
