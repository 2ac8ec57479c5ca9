"""Parquet and ``.npy`` files that are too large or too many to load, here or on Dask workers."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuclust.methods import STREAMED
from gpuclust.rows.data import on_cluster
from gpuclust.rows.files import Files, column_kinds, find_files, open_files, with_ids
from gpuclust.tables.columns import NUMBER
from gpuclust.tables.fit_options import FitOptions
from gpuclust.tables.model import TableModel, centres_of, number_by_size
from gpuclust.tables.plan import Preparation
from gpuclust.tables.preparation import Choices, choose_columns, match_columns
from gpuclust.tables.read import read_pieces
from gpuclust.tables.result import Clustering
from gpuclust.tables.scaling import check_drowning
from gpuclust.tables.table import Table
from gpuclust.tables.wording import counted, listed
from gpuclust.tables.write import as_arrow

#: The sample that describes the clusters: at most this many rows and values, from this many files.
SAMPLE_ROWS, SAMPLE_VALUES, SAMPLE_FILES = 20_000, 2**21, 16
BATCH_BYTES = 2**22
MOST_NOTES = 5


def _first_piece(source: str) -> Table:
    for path in find_files(source):
        with contextlib.closing(read_pieces(path)) as pieces:
            for piece in pieces:
                return piece
    raise ValueError(f"{source} has no rows of data")


def _open(source: str, head: Table, plan: Preparation) -> Files:
    """The files, with the columns that `plan` names in their first rows, `head`."""
    names = [feature.column for feature in plan.features]
    if other := [feature.column for feature in plan.features if feature.kind != NUMBER]:
        raise ValueError(f"streamed features must be numbers, unlike {listed(other)}")
    if not head.named:
        if names != head.names or plan.ids:
            raise ValueError("every column of a streamed .npy file is a feature")
        return open_files(source)
    if len(plan.ids) > 1:
        raise ValueError(
            f"streamed rows have one id column; choose an --id from {listed(plan.ids)}"
        )
    whole = {part: name for name, parts in head.lists.items() for part in parts}
    columns = list(dict.fromkeys(whole.get(name, name) for name in names))
    if names != head.columns(columns, "--columns"):
        raise ValueError("a streamed list column is used whole, or not at all")
    # An index without a name is stored under one of pandas' own, which `open_files` knows.
    return open_files(
        source, columns, next((n for n in plan.ids if n in column_kinds(source)), None)
    )


def _id_name(files: Files, ids: list[str]) -> str:
    if files.id_column is None:
        return "row"
    return ids[0] if ids else "row" if files.id_column.startswith("__index") else files.id_column


@contextlib.contextmanager
def cluster_files(
    source: str,
    choices: Choices,
    method: FitOptions,
    scheduler: str | None,
    before_fit: Callable[[int], None],
) -> Iterator[tuple[Clustering, Iterator[pa.Table]]]:
    """A sample with a row of every cluster, and batches of every row's id and label.

    Columns are chosen as for a table, by the first rows. Take the batches within the block.
    """
    head = _first_piece(source)
    ids, features = choose_columns(head, choices, head.columns(choices.id, "--id"))
    plan = Preparation(features, ids, unnamed_width=None if head.named else len(head.names))
    files, notes = _open(source, head, plan), head.notes
    before_fit(files.n_rows)
    method.check_rows(files.n_rows)
    with contextlib.nullcontext(files) if scheduler is None else on_cluster(scheduler, files) as X:
        rows = _sample_rows(files)
        sample = _take(files, rows)
        if choices.scale is None and np.isfinite(sample).all():  # the fit names a bad value
            check_drowning(sample, plan.names)
        estimator, found, *_ = fitted = method.fit(X, sample, notes)
        vars(estimator).pop("labels_", None)  # so that the saved model does not grow with the rows

        centres = centres_of(estimator)
        assert centres is not None
        sizes, first_rows, members = _census(files, found, len(centres), rows)
        numbering = number_by_size(sizes, first_rows)
        extra = np.setdiff1d(members.index, rows)
        if len(extra):
            order = np.argsort(np.concatenate([rows, extra]))
            sample = np.concatenate([sample, _take(files, extra)])[order]
        notes.append(
            f"Streamed {counted(files.n_rows, 'row')} from {counted(len(files.paths), 'file')}."
        )
        if len(sample) < files.n_rows:
            notes.append(f"The clusters are described from a sample of {len(sample):,} rows.")
        id_name = _id_name(files, ids)
        described = Clustering.of(
            fitted,
            method,
            plan,
            labels=numbering[members["label"].to_numpy()],
            features=sample,
            values=pd.DataFrame(sample, columns=plan.names, copy=False),
            ids=members[["id"]].set_axis([id_name], axis=1),
            numbering=numbering,
            notes=notes,
            source=Path(source).name or source,
            streamed_sizes=np.sort(sizes[sizes > 0])[::-1],
        )
        yield described, _batches(files, id_name, numbering, found, estimator, X)


def _sample_rows(files: Files) -> np.ndarray:
    """Seeded, and from a few files only, since a Parquet file has to be decoded to be sampled."""
    spans = [span for span in itertools.pairwise(files.edges) if span[0] < span[1]]
    count = min(SAMPLE_ROWS, max(SAMPLE_VALUES // files.n_features, 100))
    rng, n_rows = np.random.default_rng(0), 0
    chosen: list[tuple[int, int]] = []
    for number in rng.permutation(len(spans)):
        if len(chosen) < SAMPLE_FILES or n_rows < count:
            chosen.append(spans[number])
            n_rows += spans[number][1] - spans[number][0]
    starts, stops = np.array(sorted(chosen)).T
    picks = np.sort(rng.choice(n_rows, min(count, n_rows), replace=False))
    ends = np.cumsum(stops - starts)
    span = np.searchsorted(ends, picks, "right")
    return picks + (stops - ends)[span]


def _take(files: Files, rows: np.ndarray) -> np.ndarray:
    """Some rows, ascending."""
    taken = []
    for wanted in np.split(rows, np.searchsorted(rows, files.edges[1:-1])):
        if len(wanted):
            start = int(wanted[0])
            for batch in files.batches(start, int(wanted[-1]) + 1, BATCH_BYTES):
                taken.append(batch[_within(wanted, start, len(batch))])
                start += len(batch)
    return np.concatenate(taken)


def _within(rows: np.ndarray, start: int, count: int) -> np.ndarray:
    return rows[slice(*np.searchsorted(rows, [start, start + count]))] - start


def _census(
    files: Files, found: Any, k: int, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Each label's size and first row, and the id and label of a sample that has every label."""
    sizes, first_rows = np.zeros(k, int), np.full(k, files.n_rows)
    start, pieces = 0, []
    for ids, labels in with_ids(files, found):
        counts = np.bincount(labels, minlength=k)
        picked = _within(rows, start, len(labels))
        if (new := (counts > 0) & (sizes == 0)).any():
            values, firsts = np.unique(labels, return_index=True)
            first_rows[new] = start + firsts[new[values]]
            picked = np.union1d(picked, firsts[new[values]])
        piece = {"id": ids.take(picked).to_pylist(), "label": labels[picked]}
        pieces += [pd.DataFrame(piece, start + picked)] if len(picked) else []
        sizes, start = sizes + counts, start + len(labels)
    members = pd.concat(pieces)
    sampled = members.index.isin(rows)
    return sizes, first_rows, members[sampled | ~members["label"].isin(members["label"][sampled])]


def _batches(
    files: Files, id_name: str, numbering: np.ndarray, found: Any, estimator: Any, X: Any
) -> Iterator[pa.Table]:
    is_soft = hasattr(estimator, "confidence")
    confidences = with_ids(files, estimator.confidence(X)) if is_soft else None
    names = ["cluster", "confidence"][: 1 + is_soft]
    names.insert(0, f"{id_name} (2)" if id_name in names else id_name)
    for ids, labels in with_ids(files, found):
        more = [next(confidences)[1].astype(np.float64)] if confidences else []
        yield pa.table([ids, numbering[labels], *more], names)


def label_files(
    model: TableModel,
    source: str,
    scheduler: str | None,
    memory_limit: Any,
    notes: list[str],
    options: dict[str, Any],
) -> Generator[pa.Table]:
    """`TableModel.label`, a piece at a time. `notes` grows meanwhile."""
    head, plan = _first_piece(source), model.preparation
    if plan.pivot and all(map(head.find, plan.pivot)):
        raise ValueError("the model's --pivot needs all rows in memory, so they cannot be streamed")
    if scheduler is not None:
        yield from _label_on_workers(model, source, head, scheduler, memory_limit, options)
        return
    start, n_notes, names = 0, 0, None
    for path in find_files(source):
        for piece in read_pieces(path):
            if isinstance(piece.row_ids, pd.RangeIndex):
                piece.row_ids = pd.RangeIndex(start, start + len(piece))
            piece.partial, start = True, start + len(piece)
            table, found, _ = model.label(piece, **options)
            if names not in (None, names := list(table)):
                raise ValueError(f"{path} has other columns than the files before it; pass --id")
            notes += [
                f"In a part of {path.name}: {n}" for n in found[: max(0, MOST_NOTES - n_notes)]
            ]
            n_notes += len(found)
            yield as_arrow(table)
    if n_notes > MOST_NOTES:
        notes.append(f"There are {counted(n_notes - MOST_NOTES, 'more such note')}.")


def _label_on_workers(
    model: TableModel,
    source: str,
    head: Table,
    scheduler: str,
    memory_limit: Any,
    options: dict[str, Any],
) -> Iterator[pa.Table]:
    plan = model.preparation
    filters = any(head.find(condition.column) for condition in plan.where)
    asked = any(options[name] for name in ("where", "missing", "keep_columns", "distance"))
    if model.method not in STREAMED or plan.scale != "none" or filters or asked:
        raise ValueError(
            f"with --scheduler, a {'|'.join(STREAMED)} model labels rows as they are stored; "
            "leave it out to scale, filter, drop rows or add columns"
        )
    ids = head.columns(options["id"], "--id") or [n for n in map(head.find, plan.ids) if n]
    files = _open(
        source, head, dataclasses.replace(plan, features=match_columns(head, plan), ids=ids)
    )
    estimator = model.on_device(options["device"])
    estimator.memory_limit = memory_limit
    if hasattr(files.header, "columns"):
        estimator.feature_names_in_ = np.array(files.columns, object)
    with on_cluster(scheduler, files) as X:
        id_name = _id_name(files, ids)
        yield from _batches(files, id_name, model.numbering, estimator.predict(X), estimator, X)
