"""`cluster`: read, prepare, fit and number."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gpuclust.tables.fit_options import FitOptions
from gpuclust.tables.labelled import Roster
from gpuclust.tables.model import centres_of, number_by_size
from gpuclust.tables.preparation import Choices, Prepared, learn
from gpuclust.tables.read import open_table
from gpuclust.tables.result import Clustering
from gpuclust.tables.table import Reading
from gpuclust.tables.wording import counted


def cluster(
    data: Any,
    k: int | str | None = None,
    *,
    method: str = "kmeans",
    keep_columns: bool = False,
    distance: bool = False,
    **options: Any,
) -> Clustering:
    """Cluster the rows of a table, with the options of ``gpuclust cluster``.

    Parameters
    ----------
    data : DataFrame, array, or the path of a CSV, TSV, xlsx, Parquet or .npy file
    k : int or "auto"
    method : str, default "kmeans"
        ``kmeans``, ``minibatch``, ``bisecting``, ``fuzzy``, ``gmm``, ``spectral``, ``ward``,
        ``average``, ``complete``, ``single`` or ``divisive``.
    keep_columns, distance : bool
        Add the original columns, or the distance to the centre, to the result's `table`.
    id, columns, exclude : a name or a list of names
        By default the features are the columns of numbers that do not look like ids.
    where : "COLUMN=VALUE", a list of such, or a dict
    pivot : the names of the ROWS, COLUMNS and VALUES of a long table
    max_missing : int
        Drop the rows that lack more values than this, before `missing` applies.
    missing : {"error", "mean", "drop-rows", "drop-columns"}, default "error"
    scale : {"none", "standard", "minmax"}
        If unset, none; but a column that would drown the others is then an error.
    threshold, max_k, metric, p, neighbors, covariance, fuzziness, seed, device
        See docs/command-line.md. The seed is 0, so runs repeat.
    sheet, separator, encoding, header_row, decimal, date_format
        How to read a file, where detection would not do.

    Returns
    -------
    Clustering

    Examples
    --------
    >>> shops = pd.DataFrame({"shop": list("abcde"), "sales": ["$1", "$9", "$2", "$8", "$7"]})
    >>> result = cluster(shops, 2)
    >>> result.labels, result.members(1), result.profiles["sales"].tolist()
    (array([1, 0, 1, 0, 0], dtype=int32), ['a', 'c'], [8.0, 1.5])
    """
    reading, choices, recipe = split_options({"k": k, "name": method}, options)
    return cluster_table(data, reading, choices, recipe, keep_columns, distance)


def split_options(
    fixed: dict[str, Any], options: dict[str, Any]
) -> tuple[Reading, Choices, FitOptions]:
    known = {*Reading._fields, *Choices._fields, *FitOptions._fields} - {*fixed}
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"there is no option {unknown[0]!r}; there are {', '.join(sorted(known))}")
    reading, choices, method = (
        {name: value for name, value in (options | fixed).items() if name in record._fields}
        for record in (Reading, Choices, FitOptions)
    )
    return Reading(**reading), Choices(**choices), FitOptions(**method)


def cluster_table(
    data: Any,
    reading: Reading,
    choices: Choices,
    method: FitOptions,
    keep_columns: bool = False,
    distance: bool = False,
    before_fit: Callable[[Prepared], None] | None = None,
) -> Clustering:
    choices.check()
    method.check()
    table = open_table(data, reading, lambda name: keep_columns or choices.spells(name))
    plan, prepared = learn(table, choices, method.metric)
    if before_fit:
        before_fit(prepared)
    X, source, notes = prepared.features, table.source, table.notes
    roster = Roster.of(prepared, keep_columns)
    names = plan.names[: prepared.values.shape[1]]
    values = pd.DataFrame(prepared.values, columns=names, copy=False)
    if method.distance in ("cosine", "correlation"):
        _check_angles(prepared, method.distance)
    del table, prepared  # the text of a large file need not outlive this

    method.check_rows(len(X))
    fitted = method.fit(X, X, notes)
    found, centres = fitted.labels, centres_of(fitted.estimator)
    n_labels = found.max() + 1 if centres is None else len(centres)
    if method.method.by_nearest_row:
        found = _equal_rows_together(X, found, notes)
    first_rows = np.full(n_labels, len(found))
    np.minimum.at(first_rows, found, np.arange(len(found)))
    numbering = number_by_size(np.bincount(found, minlength=n_labels), first_rows)
    return Clustering.of(
        fitted,
        method,
        plan,
        labels=numbering[found],
        features=X,
        values=values,
        ids=roster.ids if roster.kept.all() else roster.ids[roster.kept],
        numbering=numbering,
        notes=notes,
        source=source,
        roster=roster,
        with_distance=distance,
    )


def _equal_rows_together(X: np.ndarray, labels: np.ndarray, notes: list[str]) -> np.ndarray:
    """A tree or a graph may part equal rows, but no model could: each joins the first of them."""
    hashes = np.zeros(len(X), np.uint64)
    for column in X.T:  # adding 0 turns -0 into 0
        hashes = pd.util.hash_array(hashes) ^ pd.util.hash_array(column + 0.0)
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    twins = firsts[kinds]
    moved = np.flatnonzero(labels != labels[twins])
    moved = moved[(X[moved] == X[twins[moved]]).all(axis=1)]
    if len(moved):
        notes.append(f"Moved {counted(len(moved), 'row')} to the cluster of an identical row.")
        labels = labels.copy()
        labels[moved] = labels[twins[moved]]
    return labels


def _check_angles(prepared: Prepared, metric: str) -> None:
    """The estimator would refuse these rows too, but could not call them by the table's names."""
    low, high = prepared.features.min(axis=1), prepared.features.max(axis=1)
    flat = (low == high) & ((low == 0) | (metric == "correlation"))
    if flat.any():
        row = prepared.table.row_name(np.flatnonzero(prepared.kept)[flat.argmax()])
        what = "all zero" if metric == "cosine" else "constant"
        raise ValueError(f"{row} is {what}, so its {metric} distance is undefined; remove it")
