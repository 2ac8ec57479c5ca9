"""The check for a cluster that is an artefact: one extreme value, repeated or in a lone row."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gpuclust.host.text import numbers
from gpuclust.host.types import Indices, Integers, Labels, Numbers
from gpuclust.tables.profiles import noise_last
from gpuclust.tables.wording import counted, listed

#: A cluster is one value if this share of its rows hold it.
REPEATED_SHARE = 0.9
#: That value is extreme if it lies further from the column's other values than they span. Fewer
#: other rows than this show no span.
LEAST_OTHERS = 8
#: A cluster's first rows show which columns are worth a look.
FIRST_ROWS = 20
MOST_CAUTIONS = 5


def extreme_clusters(
    values: pd.DataFrame, labels: Labels, sizes: Integers, name_rows: Callable[[Indices], list[str]]
) -> list[str]:
    """A sentence for each such cluster. `sizes` also counts streamed rows that `values` lacks."""
    labels = noise_last(labels)
    matrix, counts = values.to_numpy(), np.bincount(labels)
    found: dict[int, list[tuple[str, float, float, float]]] = {}
    for column in _suspect_columns(matrix, labels, counts):
        cells = matrix[:, column]
        for end in np.fmin.reduce(cells), np.fmax.reduce(cells):
            rest = cells[(cells < end) | (cells > end)]
            if len(rest) < max(LEAST_OTHERS, (cells == end).sum()):  # most rows are not extreme
                continue
            low, high = float(rest.min()), float(rest.max())
            if 0 < high - low < max(low - float(end), float(end) - high):
                shares = np.bincount(labels[cells == end], minlength=len(counts)) / counts
                for cluster in np.flatnonzero(shares[: len(sizes)] >= REPEATED_SHARE).tolist():
                    found.setdefault(cluster, []).append((values.columns[column], end, low, high))
    cautions = []
    for cluster in sorted(found)[:MOST_CAUTIONS]:
        name, value, low, high = max(found[cluster], key=_remoteness)
        low_text, high_text = numbers([low, high])
        span = f"the other values of {name} lie between {low_text} and {high_text}"
        text = f"{value:,.0f}" if value % 1 == 0 and abs(value) < 1e15 else f"{value:g}"
        if sizes[cluster] == 1:
            (row,) = name_rows(np.flatnonzero(labels == cluster))
            cautions.append(
                f"Cluster {cluster} is a lone row, {row!r}, that dwarfs the rest: its {name} is "
                f"{text}, and {span}. If it is a total or an error, leave it out; --where can."
            )
        else:
            columns = listed(
                (column for column, same, *_ in found[cluster] if same == value), most=4
            )
            cautions.append(
                f"Cluster {cluster} is {counted(sizes[cluster], 'row')} with one extreme value, "
                f"{text}, in {columns}, and {span}. It may be a code for a missing value; "
                f"--na={np.format_float_positional(value, trim='-')} declares that."
            )
    return cautions


def _remoteness(extreme: tuple[str, float, float, float]) -> float:
    _, value, low, high = extreme
    return abs(float(value) - (low + high) / 2) / (high - low)


def _suspect_columns(matrix: Numbers, labels: Labels, counts: Integers) -> Indices:
    """The columns in which at least half of some cluster's first rows repeat the one before."""
    order = np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")
    is_suspect = np.zeros(matrix.shape[1], bool)
    for start, count in zip(np.cumsum(counts) - counts, counts, strict=True):
        first = matrix[order[start : start + min(count, FIRST_ROWS)]]
        is_suspect |= 2 * (first[1:] == first[:-1]).sum(axis=0) >= len(first) - 1
    return np.flatnonzero(is_suspect)
