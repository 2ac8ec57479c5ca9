"""Judging a labelling by a table's features, or comparing it with another."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import gpuclust
from gpuclust.host.types import NOISE, Indices, Mask
from gpuclust.rows.features import PAIR_TERMS
from gpuclust.tables.cells import without_point_zero
from gpuclust.tables.choices import Choices
from gpuclust.tables.fit_options import FitOptions
from gpuclust.tables.preparation import Prepared, learn
from gpuclust.tables.problems import as_list
from gpuclust.tables.read import open_table
from gpuclust.tables.reshape import filter_rows, parse_conditions
from gpuclust.tables.separation import budgeted_dbcv, row_terms
from gpuclust.tables.table import Reading, Table, as_text
from gpuclust.tables.wording import counted, listed
from gpuclust.tables.write import unguarded

#: An exact silhouette of more distance terms than this takes over a few seconds on a laptop.
EXACT_TERMS = 1e11
ESTIMATE_ROWS = 2000


class Labelling(NamedTuple):
    codes: Indices  #: positions in `names`, or -1 for a blank
    names: list[str]


def score(
    path: str,
    other_path: str | None,
    labels: str | None,
    against: str | None,
    reading: Reading,
    choices: Choices,
    options: FitOptions,
) -> dict[str, Any]:
    """Compare where there are two labellings, and otherwise judge the one."""
    choices.check()
    table = open_table(path, reading, choices.spells, choices.text)
    other = None if other_path is None else open_table(other_path, Reading(), lambda name: True)
    own = table.find(labels or "cluster")
    if other is not None and own is None and len(table.names) == 1:
        own = table.names[0]
    if own is None and (other is None or against):
        own = table.column(labels or "cluster", "--labels")
    if own is not None and (other is not None or against):
        table = filter_rows(table, parse_conditions(choices.where))
        if other is None:
            second = _labels(table, table.column(against, "--against"))
        else:
            ids = table.frame.drop(columns=own)
            second = _aligned(other, _label_column(other, against, "--against"), ids, table.notes)
        return _compare(_labels(table, own), second, table.notes, options.device)

    if own is not None:
        choices = choices._replace(exclude=[*as_list(choices.exclude), own])
    plan, prepared = learn(table, choices, options.metric)
    if other is None:
        found = _labels(prepared.table, prepared.table.column(own, "--labels"))
    else:
        found = _aligned(other, _label_column(other, labels, "--labels"), prepared.ids, table.notes)
    return _judge(prepared, found, options.for_words() if plan.has_words else options)


def _label_column(table: Table, name: str | None, option: str) -> str:
    if name is None and table.find("cluster") is None:
        if len(table.names) > 2:
            raise ValueError(
                f"name the labels of {table.source} with {option}: {listed(table.names)}"
            )
        return table.names[-1]
    return table.column(name or "cluster", option)


def _labels(table: Table, name: str) -> Labelling:
    """``1.0`` is the label ``1``."""
    codes, distinct = pd.factorize(table.frame[name])
    text = without_point_zero(as_text(pd.Series(distinct)))
    merged, names = pd.factorize(text.to_pandas())
    return Labelling(np.append(merged, -1)[codes], names.tolist())


def _aligned(other: Table, column: str, ids: pd.DataFrame, notes: list[str]) -> Labelling:
    """The labels of `other` for the rows of `ids`: by the ids that both have, or by position."""
    labels = _labels(other, column)
    leading = other.names[: other.names.index(column)] or other.names[1:]
    shared = [name for name in leading if name in ids]
    if shared and all(other.text(name).equals(as_text(ids[name])) for name in shared):
        notes.append(f"Matched rows by {listed(shared)}.")
        return labels
    for count in range(1, len(shared) + 1):
        theirs, ours = _keys(other.frame[shared[:count]]), _keys(ids[shared[:count]])
        if len(theirs.unique()) < len(theirs):
            continue
        positions = pc.index_in(ours, theirs).fill_null(-1).to_numpy()
        if (positions < 0).all():
            raise ValueError(f"no {shared[0]} in {other.source} matches one in the table")
        notes.append(f"Matched rows by {listed(shared[:count])}.")
        return labels._replace(codes=np.append(labels.codes, -1)[positions])
    if len(other) != len(ids):
        raise ValueError(
            f"{other.source} has {counted(len(other), 'label')} for {counted(len(ids), 'row')}, "
            "and no column of distinct ids that the table has too"
        )
    if shared and not _keys(other.frame[shared[:1]]).equals(_keys(ids[shared[:1]])):
        raise ValueError(f"{shared[0]} repeats in {other.source}, so its rows cannot be matched")
    notes.append("Matched rows by position.")
    return labels


def _keys(ids: pd.DataFrame) -> pa.Array:
    """One text for each row."""
    parts = [unguarded(as_text(column)).fill_null("") for _, column in ids.items()]
    return pc.binary_join_element_wise(*parts, pa.scalar("\0", parts[0].type))


def _note_blanks(present: Mask, notes: list[str]) -> None:
    if not present.any():
        raise ValueError("no row has a label")
    if not present.all():
        notes.append(f"Left out {counted((~present).sum(), 'row')} without a label.")


def _noise(labels: Labelling) -> Mask:
    """The rows labelled -1. Among classes that do not count from 0, as -1 and 1, it is a class."""
    names = labels.names
    if str(NOISE) not in names or ("0" not in names and len(names) > 1):
        return np.zeros(len(labels.codes), bool)
    return labels.codes == names.index(str(NOISE))


def _note_noise(noise: Mask, exception: str, notes: list[str]) -> None:
    if noise.all():
        raise ValueError("every row with a label is noise, so there is no cluster to score")
    if noise.any():
        notes.append(f"Left {counted(noise.sum(), 'row')} of noise out of all but {exception}.")


def _compare(first: Labelling, second: Labelling, notes: list[str], device: str) -> dict[str, Any]:
    (found, names), (true, true_names) = first, second
    _note_blanks(present := (found >= 0) & (true >= 0), notes)
    noise, metrics = (_noise(first) | _noise(second))[present], gpuclust.metrics
    _note_noise(noise, "the second adjusted Rand", notes)
    pair = true[present], found[present]
    scores: dict[str, Any] = {"rows": len(noise)}
    if noise.any():
        scores["noise"] = int(noise.sum())
        scores["adjusted_rand_with_noise"] = metrics.adjusted_rand_score(*pair, device=device)
        pair = pair[0][~noise], pair[1][~noise]
    homogeneity, completeness, v = metrics.homogeneity_completeness_v_measure(*pair, device=device)
    matching = metrics.match_labels(*pair)
    return scores | {
        "adjusted_rand": metrics.adjusted_rand_score(*pair, device=device),
        "rand": metrics.rand_score(*pair, device=device),
        "normalized_mutual_info": metrics.normalized_mutual_info_score(*pair, device=device),
        "homogeneity": homogeneity,
        "completeness": completeness,
        "v_measure": v,
        "accuracy": matching.accuracy,
        "matching": dict(sorted((names[a], true_names[b]) for a, b in matching.mapping.items())),
        "notes": notes,
    }


def _judge(prepared: Prepared, labels: Labelling, options: FitOptions) -> dict[str, Any]:
    metric, device = options.distance, options.device
    notes, X, metrics = prepared.table.notes, prepared.features, gpuclust.metrics
    codes, noise = labels.codes[prepared.kept], _noise(labels)[prepared.kept]
    _note_blanks(present := codes >= 0, notes)
    _note_noise(noise[present], "DBCV", notes)
    members, with_noise = present & ~noise, np.where(noise, NOISE, codes)[present]
    if not members.all():
        X = X[np.ix_(members, members) if metric == "precomputed" else members]
        codes = codes[members]
    scores: dict[str, Any] = {"rows": int(present.sum()), "clusters": len(np.unique(codes))}
    if not 1 < scores["clusters"] < len(codes):
        raise ValueError(
            f"the labels put {counted(len(codes), 'row')} in "
            f"{counted(scores['clusters'], 'cluster')}; scores need two clusters, and one of them "
            "with two rows"
        )
    if noise.any():
        scores["noise"] = int(noise.sum())
    most_rows = math.sqrt(EXACT_TERMS / (row_terms(X, metric) + PAIR_TERMS))
    exact = metric == "precomputed" or len(codes) <= most_rows
    if dbcv := budgeted_dbcv(prepared.features[present], with_noise, EXACT_TERMS, options):
        scores["dbcv"] = dbcv.score
        if dbcv.n_sampled:
            notes.append(f"DBCV is that of a sample of {dbcv.n_sampled:,} rows.")
    estimate = metrics.silhouette_estimate(
        X, codes, sample_size=len(codes) if exact else ESTIMATE_ROWS, **options.measure
    )
    scores["silhouette"] = estimate.score
    if not exact:
        notes.append(
            f"The silhouette is estimated from {estimate.n_sampled:,} rows; its 95% interval is "
            f"{estimate.low:.3f} to {estimate.high:.3f}."
        )
    if metric == "euclidean":
        scores["inertia"] = metrics.inertia(X, codes, device=device)
        scores["mean_squared_error"] = scores["inertia"] / len(codes)
        scores["calinski_harabasz"] = metrics.calinski_harabasz_score(X, codes, device=device)
        scores["davies_bouldin"] = metrics.davies_bouldin_score(X, codes, device=device)
    return scores | {"notes": notes}
