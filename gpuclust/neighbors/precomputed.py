"""The one check of a matrix that is given in place of features. It reads a block at a time."""

import math

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.host.types import Float64s, Numbers
from gpuclust.rows.inputs import natural_dtype, prepare

SIDE = 240  # rows of a strip: no power of two, or its mirror image would share few cache sets
STRIP = 2**22  # cells compared between two looks at the result


def check_distances(
    backend: Backend,
    matrix: Numbers,
    name: str = "X",
    *,
    square: bool = True,
    symmetric: bool = True,
    zero_diagonal: bool = True,
    what: str = "distance",
) -> Points:
    """Return an `as_matrix` table on the back end, once it is finite, not negative, and as asked.

    Asymmetry and a diagonal at the level of rounding are accepted, and left as they are. Entries
    that have rounded to just below zero become zero, in a copy.
    """
    if square and matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"a precomputed {what} matrix must be square, but {name} has shape {matrix.shape}"
        )
    given = prepare(backend, matrix, Metric(), name).points.data
    data = clip_rounding(backend, given)
    if data is not given and (cell := _first_negative(backend, data)) is not None:
        raise ValueError(
            f"Negative values in data: {name} has {_value(backend, data, *cell):g} at row "
            f"{cell[0]}, column {cell[1]}, but no {what} can be negative"
        )
    if square and zero_diagonal and (row := _first_on_diagonal(backend, data)) is not None:
        raise ValueError(
            f"{name} has {_value(backend, data, row, row):g} on its diagonal at row {row}, but a "
            f"row's {what} to itself is zero; if these are similarities, convert them first"
        )
    if (
        square
        and symmetric
        and (cell := _first_asymmetry(backend, data, *_rounding(backend, data)))
    ):
        i, j = cell
        raise ValueError(
            f"{name} is not symmetric: {name}[{i}, {j}] is {_value(backend, data, i, j):.9g}, but "
            f"{name}[{j}, {i}] is {_value(backend, data, j, i):.9g}; use ({name} + {name}.T) / 2"
        )
    return Points(data, natural_dtype(data.dtype))


def clip_rounding(backend: Backend, data: Numbers) -> Numbers:
    """Return a table or vector of distances with zero where rounding has left a negative entry.

    One minus a cosine does that. The result is a copy if any entry is negative, and else `data`.
    """
    table = data if data.ndim == 2 else data[:, None]
    if not data.size or _first_negative(backend, table) is None:
        return data
    table, tolerance = table.copy(), _rounding(backend, table)[1]
    step = max(1, STRIP // table.shape[1])
    for start in range(0, len(table), step):
        block = table[start : start + step]
        values = _exact(backend, block)
        block[(values < 0) & (values >= -tolerance)] = 0
    return table.reshape(data.shape)


def looks_like_distances(backend: Backend, matrix: Numbers) -> bool:
    """Whether a table would pass `check_distances`, and is not all zero."""
    if matrix.shape[0] != matrix.shape[1]:
        return False
    try:
        return backend.magnitudes(check_distances(backend, matrix)).largest > 0
    except ValueError:
        return False


def _exact(backend: Backend, block: Numbers) -> Float64s:
    return backend.read(Points(block, FLOAT64))


def _value(backend: Backend, data: Numbers, row: int, column: int) -> float:
    return float(_exact(backend, data[row : row + 1, column : column + 1])[0, 0])


def _first_negative(backend: Backend, data: Numbers) -> tuple[int, int] | None:
    step = max(1, STRIP // data.shape[1])
    for start in range(0, len(data), step):
        block = data[start : start + step]
        if block.dtype == np.float32:  # by its bits, since a GPU compares subnormals as zero
            bits = backend.xp.ascontiguousarray(block).view(np.int32)
            negative = bits.min() < 0 and ((bits < 0) & (bits != -(2**31))).any()
        else:
            negative = block.min() < 0
        if negative:
            row, column = divmod(int((_exact(backend, block) < 0).argmax()), data.shape[1])
            return start + row, column
    return None


def _rounding(backend: Backend, data: Numbers) -> tuple[float, float]:
    """Return the relative and the absolute difference that rounding explains.

    That is far more than one unit in the last place, since tables often come from the dot form,
    which cancels, or from text. The absolute part follows the median, which outliers do not sway.
    Where most rows are equal the median is itself rounding, so a few units of 1 count too.
    """
    if data.dtype.kind != "f":
        return 0.0, 0.0
    relative, step = {2: 2e-3, 4: 1e-4, 8: 1e-6}[data.itemsize], math.ceil(len(data) / 64)
    sample = np.nan_to_num(np.abs(backend.to_host(_exact(backend, data[::step, ::step]))))
    least = min(8 * float(np.finfo(data.dtype.name).eps), relative * float(sample.max()))
    return relative, max(relative * float(np.median(sample)), least)


def _first_on_diagonal(backend: Backend, data: Numbers) -> int | None:
    rows = backend.xp.arange(len(data))
    wrong = _exact(backend, data[rows, rows].reshape(-1, 1)) > _rounding(backend, data)[1]
    return int(wrong.argmax()) if wrong.any() else None


def is_exactly_symmetric(backend: Backend, data: Numbers) -> bool:
    return _first_asymmetry(backend, data, 0.0, 0.0) is None


def _first_asymmetry(
    backend: Backend, data: Numbers, relative: float, absolute: float
) -> tuple[int, int] | None:
    xp = backend.xp
    for top in range(0, len(data), SIDE):
        for left in range(top, len(data), STRIP // SIDE):
            rows, columns = slice(top, top + SIDE), slice(left, left + STRIP // SIDE)
            # The copy reads whole cache lines, which a direct comparison with the transpose won't.
            block, mirror = data[rows, columns], data[columns, rows].copy().T
            if (block == mirror).all():
                continue
            block, mirror = _exact(backend, block), _exact(backend, mirror)
            wrong = xp.abs(block - mirror) > relative * xp.maximum(block, mirror) + absolute
            if wrong.any():
                row, column = divmod(int(wrong.argmax()), wrong.shape[1])
                return top + row, left + column
    return None
