"""Parquet and ``.npy`` files that are too large or too many to load, here or on Dask workers."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpuclust.estimator import Estimator
from gpuclust.host.types import Indices, Labels, Numbers
from gpuclust.methods import STREAMED
from gpuclust.rows.data import on_cluster
from gpuclust.rows.files import Files, with_columns
from gpuclust.rows.source import Data
from gpuclust.tables.choices import Choices, choose_columns
from gpuclust.tables.columns import FLAG, NUMBER, ROW_NUMBER
from gpuclust.tables.fit_options import FitOptions
from gpuclust.tables.labelled import AllRows, labelled
from gpuclust.tables.model import NAME_COLUMN, TableModel, centres_of, number_by_size
from gpuclust.tables.plan import Preparation
from gpuclust.tables.preparation import id_frame, match_columns, match_ids
from gpuclust.tables.problems import diagnosed
from gpuclust.tables.result import Clustering
from gpuclust.tables.scaling import check_drowning
from gpuclust.tables.table import Reading, Table, as_text
from gpuclust.tables.typed import StoredTable
from gpuclust.tables.vectors import with_blank_vectors
from gpuclust.tables.wording import counted, listed

#: The sample that describes the clusters: at most this many rows and values, from this many files.
SAMPLE_ROWS, SAMPLE_VALUES, SAMPLE_FILES = 20_000, 2**21, 16
BATCH_BYTES = 2**22
MOST_NOTES = 5


def _open(stored: StoredTable, head: Table, plan: Preparation) -> Files:
    """The files as a matrix of the features that `plan` names in their first rows, `head`."""
    names = [feature.column for feature in plan.features]
    if other := [feature.column for feature in plan.features if feature.kind not in (NUMBER, FLAG)]:
        raise ValueError(f"streamed features must be numbers, unlike {listed(other)}")
    if not head.named:
        if names != head.names or plan.ids:
            raise ValueError("every column of a streamed .npy file is a feature")
        return Files(stored.paths, None)
    whole = {part: name for name, parts in head.lists.items() for part in parts}
    columns = list(dict.fromkeys(whole.get(name, name) for name in names))
    if names != head.columns(columns, "--columns"):
        raise ValueError("a streamed list column is used whole, or not at all")
    return Files(stored.paths, [stored.stored_names[name] for name in columns])


def _with_ids(
    stored: StoredTable, files: Files, ids: list[str], results: np.ndarray
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Each chunk's ids, as a table in memory would give them, and its part of `results`."""
    for start, columns, found in with_columns(files, stored.id_columns(ids), results):
        yield id_frame(stored.table_of(columns, start), ids), found


@contextlib.contextmanager
def cluster_files(
    source: str,
    choices: Choices,
    method: FitOptions,
    scheduler: str | None,
    names: bool,
    before_fit: Callable[[int], None],
) -> Iterator[tuple[Clustering, Iterator[pd.DataFrame]]]:
    """A sample with a row of every cluster, and batches of every row's id and label.

    Columns are chosen as for a table, by the first rows. Take the batches within the block.
    """
    stored = StoredTable(source, Reading())
    head = stored.head()
    plan = Preparation([], unnamed_width=None if head.named else len(head.names))
    diagnosed(lambda given: choose_columns(head, Choices(**given), plan), choices._asdict())
    ids, text = plan.ids, [plan.text] if plan.text and plan.text not in plan.ids else []
    files, notes = _open(stored, head, plan), head.notes
    before_fit(files.n_rows)
    method.check_rows(files.n_rows)
    with contextlib.nullcontext(files) if scheduler is None else on_cluster(scheduler, files) as X:
        rows = _sample_rows(files)
        sample = _take(files, rows)
        if choices.scale is None and np.isfinite(sample).all():  # the fit names a bad value
            check_drowning(sample, plan, "none")
        fitted = method.fit(X, sample, notes)
        estimator, found = fitted.estimator, fitted.labels
        estimator.__dict__.pop("labels_", None)  # a saved model must not grow with the rows

        centres = centres_of(estimator)
        assert centres is not None
        sizes, first_rows, member_ids, labels = _census(
            _with_ids(stored, files, (ids or [ROW_NUMBER]) + text, found), len(centres), rows
        )
        numbering = number_by_size(sizes, first_rows)
        extra = np.setdiff1d(member_ids.index, rows)
        if len(extra):
            order = np.argsort(np.concatenate([rows, extra]))
            sample = np.concatenate([sample, _take(files, extra)])[order]
        notes.append(
            f"Streamed {counted(files.n_rows, 'row')} from {counted(len(files.paths), 'file')}."
        )
        if len(sample) < files.n_rows:
            notes.append(f"The clusters are described from a sample of {len(sample):,} rows.")
        described = Clustering.of(
            fitted,
            method,
            plan,
            labels=numbering[labels],
            features=sample,
            values=pd.DataFrame(sample, columns=plan.names, copy=False),
            ids=member_ids.drop(columns=text),
            texts=as_text(member_ids[plan.text]) if plan.text else None,
            numbering=numbering,
            notes=notes,
            source=stored.source,
            streamed_sizes=np.sort(sizes[sizes > 0])[::-1],
        )
        yield described, _batches(stored, files, ids, described.model, names, found, estimator, X)


def _sample_rows(files: Files) -> Indices:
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


def _take(files: Files, rows: Indices) -> Numbers:
    """Some rows, ascending."""
    taken = []
    for wanted in np.split(rows, np.searchsorted(rows, files.edges[1:-1])):
        if len(wanted):
            start = int(wanted[0])
            for batch in files.batches(start, int(wanted[-1]) + 1, BATCH_BYTES):
                taken.append(batch[_within(wanted, start, len(batch))])
                start += len(batch)
    return np.concatenate(taken)


def _within(rows: Indices, start: int, count: int) -> Indices:
    return rows[slice(*np.searchsorted(rows, [start, start + count]))] - start


def _census(
    chunks: Iterator[tuple[pd.DataFrame, Labels]], k: int, rows: Indices
) -> tuple[Indices, Indices, pd.DataFrame, Labels]:
    """Each label's size and first row, and the ids and labels of a sample that has every label."""
    sizes, first_rows = np.zeros(k, int), np.full(k, np.iinfo(int).max)
    start, id_parts, label_parts = 0, [], []
    for ids, labels in chunks:
        counts = np.bincount(labels, minlength=k)
        picked = _within(rows, start, len(labels))
        if (new := (counts > 0) & (sizes == 0)).any():
            values, firsts = np.unique(labels, return_index=True)
            first_rows[new] = start + firsts[new[values]]
            picked = np.union1d(picked, firsts[new[values]])
        id_parts.append(ids.iloc[picked].set_axis(start + picked))
        label_parts.append(labels[picked])
        sizes, start = sizes + counts, start + len(labels)
    ids, labels = pd.concat(id_parts), np.concatenate(label_parts)
    sampled = ids.index.isin(rows)
    wanted = sampled | ~np.isin(labels, labels[sampled])
    return sizes, first_rows, ids[wanted], labels[wanted]


def _batches(
    stored: StoredTable,
    files: Files,
    ids: list[str],
    model: TableModel,
    names: bool,
    found: Labels,
    estimator: Estimator,
    X: Data,
) -> Iterator[pd.DataFrame]:
    """What ``--out`` writes, a chunk at a time."""
    is_soft = hasattr(estimator, "confidence")
    confidences = _with_ids(stored, files, ids, estimator.confidence(X)) if is_soft else None
    for id_values, labels in _with_ids(stored, files, ids, found):
        extras = {"confidence": next(confidences)[1]} if confidences else {}
        rows, clusters = AllRows(id_values, np.ones(len(labels), bool)), model.numbering[labels]
        extras |= {NAME_COLUMN: model.names_of(clusters)} if names else {}
        yield labelled(rows, clusters, extras, []).table


def label_files(
    model: TableModel,
    source: str,
    scheduler: str | None,
    memory_limit: int | str | None,
    notes: list[str],
    options: dict[str, Any],
) -> Generator[pd.DataFrame]:
    """`TableModel.label`, a chunk at a time. `notes` grows meanwhile."""
    stored, plan = StoredTable(source, Reading()), model.preparation
    head = with_blank_vectors(stored.head(), plan.names)
    if plan.pivot and all(map(head.find, plan.pivot)):
        raise ValueError("the model's --pivot needs all rows in memory, so they cannot be streamed")
    features = match_columns(head, plan)
    ids = head.columns(options["id"], "--id") or match_ids(head, plan, features)
    if scheduler is not None:
        _check_plain(model, head, options)
        files = _open(stored, head, dataclasses.replace(plan, features=features, ids=ids))
        model.label(head, device="cpu", drift=options["drift"])  # only these rows pass by here
        estimator = model.on_device(options["device"])
        estimator.memory_limit = memory_limit
        if hasattr(files.header, "columns"):
            estimator.feature_names_in_ = np.array(files.columns, object)
        with on_cluster(scheduler, files) as X:
            found = estimator.predict(X)
            yield from _batches(stored, files, ids, model, options["names"], found, estimator, X)
        return
    n_notes = 0
    for chunk in stored.chunks():
        chunk.ids = ids or [ROW_NUMBER]
        chunk.reading = Reading(**{name: options[name] for name in Reading._fields})
        table, found_notes, _ = model.label(chunk, **options)
        shown = found_notes[: max(0, MOST_NOTES - n_notes)]
        notes += [f"In a part of {chunk.source}: {note}" for note in shown]
        n_notes += len(found_notes)
        yield table
    if n_notes > MOST_NOTES:
        notes.append(f"There are {counted(n_notes - MOST_NOTES, 'more such note')}.")


def _check_plain(model: TableModel, head: Table, options: dict[str, Any]) -> None:
    """Workers label rows as they are stored, so refuse whatever would change them."""
    plan = model.preparation
    filters = any(head.find(condition.column) for condition in plan.where)
    asked = any(options[name] for name in ("where", "missing", "keep_columns", "distance", "na"))
    changes = plan.rescales or plan.is_spherical or plan.reading.na or model.reducer is not None
    if model.method not in STREAMED or changes or filters or asked:
        raise ValueError(
            f"with --scheduler, a {'|'.join(STREAMED)} model labels rows as they are stored; "
            "leave it out to scale, reduce, filter, drop rows or add columns"
        )
