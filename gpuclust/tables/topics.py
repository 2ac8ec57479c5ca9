"""Clusters in words: the terms that set each apart, and names made of those."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from gpuclust.host.text import shorten
from gpuclust.host.types import Float64s, Indices, Integers, Labels
from gpuclust.tables.words import Terms, find_words

MOST_WORDS, NAME_WORDS = 10, 3
#: Texts that were not clustered are read for about this many rows, but this many of each cluster.
READ_ROWS, LEAST_READ = 100_000, 200
#: Typical texts that differ are sought among this many of a cluster's most central rows.
SEARCHED_TEXTS = 1000


class Word(NamedTuple):
    """A word that is commoner in a cluster's texts than in all."""

    word: str
    share: float  #: of the cluster's texts that hold it
    overall: float


class Excerpt(NamedTuple):
    id: str
    text: str


def words_of_texts(texts: pa.Array, groups: Labels) -> list[list[Word]]:
    """Return `distinctive_words`, from a seeded sample of each group if there are many texts."""
    sizes, rows = np.bincount(groups), np.arange(len(groups))
    if len(groups) > READ_ROWS:
        chances = max(READ_ROWS // len(sizes), LEAST_READ) / sizes
        rows = np.flatnonzero(np.random.default_rng(0).random(len(groups)) < chances[groups])
    return distinctive_words(find_words(texts.take(rows)), groups[rows], sizes)


def distinctive_words(terms: Terms, groups: Labels, sizes: Integers) -> list[list[Word]]:
    """Return the words of each group, most telling first. `terms` may be a sample of `sizes` rows.

    A word that a share p of a group's texts hold, and q of all, scores p·log²(p / q), so it must
    be both common and particular. Without the square, filler such as "having" would win too often.
    """
    matrix, n_rows = terms.matrix, len(groups)
    columns, places = np.unique(matrix.indices, return_inverse=True)  # a matrix may be very wide
    held = sparse.csr_array((np.ones(matrix.nnz), places, matrix.indptr), (n_rows, len(columns)))
    members = sparse.csr_array((np.ones(n_rows), (groups, np.arange(n_rows))), (len(sizes), n_rows))
    counts, n_read = members @ held, np.bincount(groups, minlength=len(sizes))
    overall = (sizes / np.maximum(n_read, 1)) @ counts / sizes.sum()
    found = []
    for group, (start, stop) in enumerate(zip(counts.indptr, counts.indptr[1:], strict=False)):
        is_shared = counts.data[start:stop] >= min(2, n_read[group])
        at = counts.indices[start:stop][is_shared]
        shares = counts.data[start:stop][is_shared] / n_read[group]
        best = _most_telling(shares, overall[at], at)
        names = [terms.names[j] if terms.names else f"x{j + 1}" for j in columns[at[best]]]
        words = map(Word, names, shares[best].tolist(), overall[at[best]].tolist())
        found.append(_without_plurals(list(words))[:MOST_WORDS])
    return found


def _most_telling(shares: Float64s, overall: Float64s, columns: Integers) -> Integers:
    """Scores are rounded, so that no last bit of a logarithm decides between equal words."""
    scores = (shares * np.square(np.log(np.maximum(shares / overall, 1)))).round(9)
    return np.lexsort((columns, -scores))[: min(2 * MOST_WORDS, (scores > 0).sum())]


def _without_plurals(words: list[Word]) -> list[Word]:
    """Of ``bird`` and ``birds``, keep the first."""
    firsts: dict[str, Word] = {}
    for word in words:
        firsts.setdefault(re.sub("(?<=...)s$", "", word.word), word)
    return list(firsts.values())


def nearest_texts(texts: pa.Array, rows: Indices, distances: Float64s) -> pd.Series:
    """Return the different texts of the `rows` that lie nearest, in that order, by their rows."""
    rows = rows[np.argsort(distances, kind="stable")[:SEARCHED_TEXTS]]
    return pd.Series(texts.take(rows).to_pylist(), rows).dropna().drop_duplicates()


def topic_name(words: Sequence[Word]) -> str:
    return ", ".join(shorten(word.word) for word in words[:NAME_WORDS])
