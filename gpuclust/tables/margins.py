"""Rows that belong to the page, not to the data: blank rows, footnotes and labelled summaries."""

import itertools
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.host.types import Indices, Mask
from gpuclust.tables import cells
from gpuclust.tables.columns import mean_words
from gpuclust.tables.layout import HEAD_COLUMNS
from gpuclust.tables.table import Table
from gpuclust.tables.wording import counted, listed

_SUMS = (
    "totals?|totale|totaal|sum|summe|suma|somme|gesamt|insgesamt|ergebnis"
    "|итого|всего|合计|合計|总计"
)
_MEANS = "averages?|avg|mean|durchschnitt|mittelwert|moyenne"
_SUBTOTALS = "sub-?total|sous-total|zwischensumme"
#: A label that is nothing but "Total", as against "North Total" or the shop "Total Wine".
_BARE = rf"^(grand |overall )?({_SUMS})( \(.*\))?:?$"
#: A label that ends in such a word, as "North Total" does and the film "Mean Girls" does not.
_ENDING = rf"(^|\s)({_SUMS}|{_MEANS}):?$"
#: A note has a colon, opens with a sign, or is a sentence.
_NOTE = re.compile(r"^[*#(©`]|: |:$|(\S+ ){5}")
#: Rounded parts miss their total by about this share.
TOTAL_TOLERANCE = 1e-3
#: A row labelled as the average lies within this many standard deviations of it, weighted or not.
MEAN_TOLERANCE = 0.25
#: At most this many rows below the data are taken for notes.
FOOT_ROWS = 30
#: A summary's label is in one of the first few columns of text.
LABEL_COLUMNS = 3
#: A column with more words a cell than this holds prose, and no labels.
LABEL_WORDS = 6


def trim_page(table: Table, prose: str | None) -> Table:
    """A text file or sheet without blank rows, footnotes and summaries, its rows counted anew.

    In a table that has the column `prose`, any row may read like a note or a total, and is none.
    Where that is the only column, a blank row is an empty text.
    """
    if prose and table.find(prose):
        table = _without_blank_rows(table) if len(table.names) > 1 else table
    else:
        table = _without_footnotes(_without_blank_rows(table))
        texts = (name for name in table.names if not table.holds_numbers(name))
        for name in list(itertools.islice(texts, LABEL_COLUMNS)):
            table = _without_summaries(table, name)
    table.row_ids = pd.RangeIndex(len(table))
    return table


def _without_summaries(table: Table, name: str) -> Table:
    """Drop the rows that column `name` labels as summaries, if their figures bear that out."""
    text = table.text(name)
    if pc.all(pc.ascii_is_decimal(text)).as_py():  # quicker than a pattern
        return table
    rows = np.flatnonzero(_matching(text, rf"^all |(^|\s)({_SUMS}|{_MEANS}|{_SUBTOTALS})($|[\s:])"))
    if not 0 < len(rows) <= len(table) / 2:
        return table
    if mean_words(table.sample(name)) > LABEL_WORDS:
        return table
    labels = text.take(rows)
    # A label that recurs is a category, such as the sex "Total", which --where may ask for.
    is_single = ~labels.to_pandas().duplicated(keep=False).to_numpy()
    dropped = _matching(labels, _SUBTOTALS) | (is_single & _are_summaries(table, rows, labels))
    if len(doubtful := labels.filter(~dropped & _matching(labels, _ENDING))):
        table.notes.append(
            f"{counted(len(doubtful), 'row')} named like “{doubtful[0]}” may hold totals; "
            f"--where '{name}!={doubtful[0]}' leaves out those of that name."
        )
    if not dropped.any():
        return table
    shown = listed(f"“{label}”" for label in labels.filter(dropped).to_pylist())
    first = table.row_name(rows[dropped][0])
    table.notes.append(f"Left out {counted(dropped.sum(), 'summary row')}, from {first}: {shown}.")
    return table.take(np.delete(np.arange(len(table)), rows[dropped]))


def _are_summaries(table: Table, rows: Indices, labels: pa.Array) -> Mask:
    """Whether each of `rows` averages the other rows, or adds up all, or those since the last."""
    n_figures, n_sums, n_telling, n_misses, n_towering, n_central = np.zeros((6, len(rows)), int)
    for name in filter(table.mostly_numbers, table.names[:HEAD_COLUMNS]):
        try:
            values = table.parse(name).values
        except ValueError:  # ambiguous, which matters only if the column is used
            continue
        figures, others = values[rows], values.copy()
        others[rows] = np.nan
        if np.isnan(others).all():
            continue
        total, group = np.nansum(others), np.diff(np.nancumsum(others)[rows], prepend=0)
        n_figures += ~np.isnan(figures)
        misses = np.minimum(abs(figures - total), abs(figures - group))
        is_sum = misses < TOTAL_TOLERANCE * abs(figures)
        n_sums += is_sum
        # A figure that an ordinary row has too, such as a staff of 3, may be a sum by chance.
        n_telling += is_sum & ~np.isin(figures, others)
        n_misses += (misses > 0) & ~is_sum
        n_towering += figures > max(total, 2 * np.nanmax(others), 0)
        n_central += abs(figures - np.nanmean(others)) <= MEAN_TOLERANCE * np.nanstd(others)
    # Formulas that were never computed leave no figures, and filters a sum of more than is there.
    is_total = _matching(labels, _BARE) & ((n_figures == 0) | (n_sums + n_towering > 0))
    is_mean = _matching(labels, _MEANS) & (n_central == n_figures) & (n_figures > 0)
    n_above = rows - np.arange(len(rows))  # of the ordinary rows
    is_mean &= _matching(labels, _ENDING) | (n_above == 0) | (n_above == len(table) - len(rows))
    adds_up = (n_sums >= np.maximum(n_figures / 3, 1)) & ((n_telling > 0) | (n_misses == 0))
    return is_total | is_mean | adds_up


def _matching(text: pa.Array, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(text, pattern, ignore_case=True).fill_null(False))


def _without_blank_rows(table: Table) -> Table:
    blank = np.ones(len(table), bool)
    for name in table.names:
        if not (blank := blank & table.frame[name].isna().to_numpy()).any():
            return table
    rows = np.flatnonzero(~blank)
    if len(rows) and (inside := rows[-1] + 1 - rows[0] - len(rows)):
        table.notes.append(f"Skipped {counted(inside, 'blank row')}.")
    return table.take(rows)


def _without_footnotes(table: Table) -> Table:
    """Last rows with words and no figures, if they read like notes or follow a blank row."""
    if len(table.names) < 2:
        return table
    end, lines = len(table), table.frame.index
    for position in range(len(table) - 1, max(0, len(table) - FOOT_ROWS), -1):
        filled = table.frame.iloc[position, :HEAD_COLUMNS].dropna()
        if len(filled) > min(2, len(table.names) - 1) or any(
            not isinstance(cell, str) or cells.is_number(cell) for cell in filled
        ):
            break
        after_gap = lines[position] > lines[position - 1] + 1
        if after_gap or (end == position + 1 and _NOTE.search(" ".join(filled))):
            end = position
    if end == len(table):
        return table
    first = " ".join(table.frame.iloc[end].dropna())[:60]
    table.notes.append(f"Skipped the notes below the data, from “{first}”.")
    return table.take(slice(end))
