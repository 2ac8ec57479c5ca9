"""`cluster`: read, prepare, fit and number."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.host.types import NOISE, Labels
from gpuclust.neighbors.duplicates import first_equal_rows
from gpuclust.rows.inputs import is_sparse
from gpuclust.rows.sparse import prepare_sparse
from gpuclust.tables.columns import LEVELS, WORDS
from gpuclust.tables.features import level_codes
from gpuclust.tables.fit_options import FitOptions
from gpuclust.tables.labelled import AllRows
from gpuclust.tables.model import centres_of, number_by_size, renumbered
from gpuclust.tables.other_columns import other_columns
from gpuclust.tables.plan import Preparation
from gpuclust.tables.preparation import WHOLE, Choices, Prepared, learn, with_directions
from gpuclust.tables.problems import TableError
from gpuclust.tables.read import open_table
from gpuclust.tables.result import Added, Clustering
from gpuclust.tables.sparse_columns import Matrix
from gpuclust.tables.table import Reading
from gpuclust.tables.wording import counted
from gpuclust.tables.words import Terms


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
    added = Added(keep_columns, distance, names)
    try:
        return fit_table(data, reading, choices, fit, added)
    except TableError as error:
        stated = {"method": method} | {name: True for name, on in added._asdict().items() if on}
        error.complete_call(data, k, stated | options)
        raise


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


def fit_table(
    data: object,
    reading: Reading,
    choices: Choices,
    options: FitOptions,
    added: Added,
    before_fit: Callable[[int, int], None] | None = None,
) -> Clustering:
    """Read and prepare `data`, reduce it if that is asked, fit it, and number its clusters by size.

    `before_fit` is told the rows of the output, and how many original columns that keeps.
    """
    table = open_table(data, reading, choices.spells, choices.text)
    plan, prepared = learn(table, choices, options.metric)
    if before_fit:
        before_fit(len(prepared.table), len(prepared.table.names) * added.keep_columns)
    options = options.for_words() if plan.has_words else options
    notes, reducer, start = table.notes, None, time.perf_counter()
    options.check_rows(len(prepared.values))
    if options.reduction is not None:
        reducer, reduced = options.reduction.fit(prepared.features, options.shared, notes)
        options = options.after_reduction()
        prepared = with_directions(prepared._replace(features=reduced), options.metric, True)
        if prepared.weights is not None:
            notes.append("The rows counted equally in the reduction.")
    X, weights, described = prepared.features, prepared.weights, _described(prepared, plan, choices)
    all_rows = AllRows.of(prepared, added.keep_columns)
    del table, prepared  # the file's text is large
    try:
        fitted = options.fit(X, X, notes, weights)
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
        labels = _equal_rows_together(X, labels, notes)
    first_rows = np.full(n_labels + 1, len(labels))  # noise takes the last place
    np.minimum.at(first_rows, labels, np.arange(len(labels)))
    sizes = np.bincount(labels - NOISE, minlength=n_labels + 1)[1:]
    numbering = number_by_size(sizes, first_rows[:-1])
    return Clustering.of(
        fitted._replace(seconds=time.perf_counter() - start),
        options,
        plan,
        labels=renumbered(labels, numbering),
        features=X,
        weights=weights,
        ids=all_rows.ids if all_rows.kept.all() else all_rows.ids[all_rows.kept],
        numbering=numbering,
        notes=notes,
        source=plan.source,
        all_rows=all_rows,
        added=added,
        reducer=reducer,
        **described,
    )


def _described(prepared: Prepared, plan: Preparation, choices: Choices) -> dict[str, object]:
    """The fields of `Clustering` that describe the clusters in the table's own terms."""
    table, kept, parts = prepared.table, prepared.kept, prepared.parts
    names = plan.names[: prepared.values.shape[1]]
    terms = (Terms(parts[f.column], f.categories) for f in plan.features if f.kind == WORDS)
    return {
        "values": pd.DataFrame(prepared.values, columns=names, copy=False),
        "observed_values": pd.DataFrame(prepared.observed, columns=names, copy=False),
        "others": other_columns(prepared, plan, choices.row_weights),
        "categories": {
            f.column: pd.Categorical.from_codes(level_codes(table, f)[kept], f.categories)
            for f in plan.features
            if f.kind == LEVELS
        },
        "texts": table.text(plan.text).filter(kept) if plan.text else None,
        "terms": Terms(parts[WHOLE], None) if plan.matrix_width else next(terms, None),
    }


def _equal_rows_together(X: Matrix, labels: Labels, notes: list[str]) -> Labels:
    """A tree or a graph may part equal rows, but no model could: each joins the first of them."""
    backend = cpu_backend()
    points = prepare_sparse(backend, X, Metric())[0] if is_sparse(X) else Points(X, FLOAT64)
    joined = labels[first_equal_rows(backend, points)]
    if n_moved := int((joined != labels).sum()):
        notes.append(f"Moved {counted(n_moved, 'row')} to the cluster of an identical row.")
    return joined
