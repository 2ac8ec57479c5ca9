"""`cluster`: read, prepare, fit and number."""

import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.host.types import NOISE, Float64s, Labels
from gpuclust.neighbors.duplicates import first_equal_rows
from gpuclust.rows.inputs import is_sparse
from gpuclust.rows.sparse import prepare_sparse
from gpuclust.tables import sparse_columns
from gpuclust.tables.columns import WORDS
from gpuclust.tables.fit_options import FitOptions
from gpuclust.tables.labelled import AllRows
from gpuclust.tables.model import centres_of, number_by_size, renumbered
from gpuclust.tables.other_columns import other_columns
from gpuclust.tables.plan import Preparation
from gpuclust.tables.preparation import Choices, Prepared, learn
from gpuclust.tables.problems import TableError
from gpuclust.tables.read import open_table
from gpuclust.tables.result import Added, Clustering
from gpuclust.tables.sparse_columns import Matrix, Parts
from gpuclust.tables.table import Reading
from gpuclust.tables.wording import counted
from gpuclust.tables.words import Terms


class ReadyTable(NamedTuple):
    """What the fit and its result need of a table. The file's text, which is large, is not here."""

    plan: Preparation
    features: Matrix
    values: pd.DataFrame  #: the features in their original units
    observed: pd.DataFrame  #: `values`, with NaN where a gap was filled
    others: pd.DataFrame  #: the columns that only describe the clusters
    weights: Float64s | None
    all_rows: AllRows
    notes: list[str]
    shape: tuple[int, int]  #: the rows of the output, and how many original columns it keeps
    parts: Parts  #: the sparse features, unscaled
    texts: pa.Array | None  #: those that describe the clusters


def cluster(
    data: object,
    k: int | str | None = None,
    *,
    method: str = "kmeans",
    keep_columns: bool = False,
    distance: bool = False,
    names: bool = False,
    **options: object,
) -> Clustering:
    """Cluster the rows of a table, with the options of ``gpuclust cluster``.

    Parameters
    ----------
    data : DataFrame, array, sparse matrix, or the path of a file or folder
        A file is CSV, a workbook, Parquet, ``.npy`` or SciPy's ``.npz``.
    k : int or "auto"
    method : str, default "kmeans"
        ``kmeans``, ``minibatch``, ``bisecting``, ``fuzzy``, ``gmm``, ``spectral``, ``ward``,
        ``average``, ``complete``, ``single`` or ``divisive``; or, without `k`, ``dbscan``,
        ``hdbscan`` or ``leiden``.
    keep_columns, distance, names : bool
        Add the original columns, the distance to the centre, or the cluster's name to `table`.
    id, columns, include, exclude, categories : a name or a list of names
        By default the features are the columns of numbers that do not look like ids.
    text : the name of a column of prose
        Its words describe the clusters. They are the features too, unless there are vectors or
        `columns`.
    reduce : "pca:N" or "umap:N"
        The method then gets N features.
    where : "COLUMN=VALUE", a list of such, or a dict
    pivot : the names of the ROWS, COLUMNS and VALUES of a long table
    max_missing : int
        Drop the rows that lack more values than this, before `missing` applies.
    missing : {"error", "median", "mean", "drop-rows", "drop-columns"}, default "error"
        ``"category"``, alone or as in ``"median,category"``, makes blanks a category.
    column_weights : dict of names and weights
    row_weights : the name of a column
    scale : {"none", "log", "standard", "robust", "minmax"}
        If unset, none; but a column that would drown the others is then an error.
    threshold, max_k, criterion, metric, p, neighbors, covariance, fuzziness, seed, device
        See docs/command-line.md. The seed is 0, so runs repeat.
    eps, min_size, min_samples, resolution
        These steer the methods that take no `k`.
    sheet, separator, encoding, header_row, decimal, date_format, na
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
    reading, choices, fit = split_options({"k": k, "name": method}, options)
    choices.check()
    fit.check()
    try:
        table = prepare_table(data, reading, choices, fit.metric, keep_columns)
    except TableError as error:
        added = {"keep_columns": keep_columns, "distance": distance, "names": names}
        stated = {"method": method} | {name: True for name in added if added[name]}
        error.complete_call(data, k, stated | options)
        raise
    return fit_table(table, fit, Added(distance, names))


def split_options(
    fixed: dict[str, object], options: dict[str, object]
) -> tuple[Reading, Choices, FitOptions]:
    """Sort keyword options into those that read, prepare and fit."""
    known = {*Reading._fields, *Choices._fields, *FitOptions._fields} - {*fixed}
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"there is no option {unknown[0]!r}; there are {', '.join(sorted(known))}")
    given: dict[str, Any] = options | fixed
    reading, choices, fit = (
        {name: given[name] for name in record._fields if name in given}
        for record in (Reading, Choices, FitOptions)
    )
    return Reading(**reading), Choices(**choices), FitOptions(**fit)


def prepare_table(
    data: object, reading: Reading, choices: Choices, metric: str | None, keep_columns: bool
) -> ReadyTable:
    """Read `data`, and choose, fill and scale its features."""
    table = open_table(
        data, reading, lambda name: keep_columns or choices.spells(name), choices.text
    )
    plan, prepared = learn(table, choices, metric)
    if metric in ("cosine", "correlation") and not is_sparse(prepared.features):
        _check_angles(prepared, metric)
    names = plan.names[: prepared.values.shape[1]]
    values, observed = (
        pd.DataFrame(x, columns=names, copy=False) for x in (prepared.values, prepared.observed)
    )
    others = other_columns(prepared, plan, choices.row_weights)
    shape = len(prepared.table), len(prepared.table.names) if keep_columns else 0
    all_rows = AllRows.of(prepared, keep_columns)
    return ReadyTable(
        plan,
        prepared.features,
        values,
        observed,
        others,
        prepared.weights,
        all_rows,
        table.notes,
        shape,
        prepared.parts or {},
        prepared.table.text(plan.text).filter(prepared.kept) if plan.text else None,
    )


def fit_table(table: ReadyTable, options: FitOptions, added: Added) -> Clustering:
    """Reduce the features if that is asked, fit the estimator, and number its clusters by size."""
    X, all_rows, reducer, start = table.features, table.all_rows, None, time.perf_counter()
    options = options.for_words() if table.plan.has_words else options
    options.check_rows(X.shape[0])
    if options.reduction is not None:
        reducer, X = options.reduction.fit(X, options.shared, table.notes)
        options = options.after_reduction()
        if table.weights is not None:
            table.notes.append("The rows counted equally in the reduction.")
    try:
        fitted = options.fit(X, X, table.notes, table.weights)
    except TypeError as error:
        if "gpuclust.PCA" not in str(error):  # by which a method refuses large sparse rows
            raise
        raise TableError(
            f"--method {options.name} with {options.distance} distance needs dense rows, and "
            f"{X.shape[0]:,} of {X.shape[1]:,} features are too many; --reduce them first",
            setting={"reduce": "pca:50"},
        ) from None
    labels, centres = fitted.labels, centres_of(fitted.estimator)
    n_labels = labels.max() + 1 if centres is None else len(centres)
    if options.method.by_nearest_row:
        labels = _equal_rows_together(X, labels, table.notes)
    first_rows = np.full(n_labels + 1, len(labels))  # noise takes the last place
    np.minimum.at(first_rows, labels, np.arange(len(labels)))
    sizes = np.bincount(labels - NOISE, minlength=n_labels + 1)[1:]
    numbering = number_by_size(sizes, first_rows[:-1])
    return Clustering.of(
        fitted._replace(seconds=time.perf_counter() - start),
        options,
        table.plan,
        labels=renumbered(labels, numbering),
        features=X,
        values=table.values,
        observed_values=table.observed,
        others=table.others,
        weights=table.weights,
        ids=all_rows.ids if all_rows.kept.all() else all_rows.ids[all_rows.kept],
        numbering=numbering,
        notes=table.notes,
        source=table.plan.source,
        all_rows=all_rows,
        added=added,
        reducer=reducer,
        categories=sparse_columns.categories_of(table.parts, table.plan.features),
        texts=table.texts,
        terms=_terms(table),
    )


def _terms(table: ReadyTable) -> Terms | None:
    if table.plan.matrix_width:
        return Terms(table.features, None)
    words = (feature for feature in table.plan.features if feature.kind == WORDS)
    return next((Terms(table.parts[f.column], f.categories) for f in words), None)


def _equal_rows_together(X: Matrix, labels: Labels, notes: list[str]) -> Labels:
    """A tree or a graph may part equal rows, but no model could: each joins the first of them."""
    backend = cpu_backend()
    points = prepare_sparse(backend, X, Metric())[0] if is_sparse(X) else Points(X, FLOAT64)
    joined = labels[first_equal_rows(backend, points)]
    if n_moved := int((joined != labels).sum()):
        notes.append(f"Moved {counted(n_moved, 'row')} to the cluster of an identical row.")
    return joined


def _check_angles(prepared: Prepared, metric: str) -> None:
    """The estimator would refuse these rows too, but could not call them by the table's names."""
    low, high = prepared.features.min(axis=1), prepared.features.max(axis=1)
    flat = (low == high) & ((low == 0) | (metric == "correlation"))
    if flat.any():
        row = prepared.table.row_name(np.flatnonzero(prepared.kept)[flat.argmax()])
        what = "all zero" if metric == "cosine" else "constant"
        raise ValueError(f"{row} is {what}, so its {metric} distance is undefined; remove it")
