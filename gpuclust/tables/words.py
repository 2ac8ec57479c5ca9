"""A column of text as sparse rows: TF-IDF, over the words that scikit-learn's vectoriser finds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from gpuclust.backends import cpu_backend
from gpuclust.host.types import Float64s

#: A word that occurs in one text makes no two texts alike.
LEAST_TEXTS = 2


class Terms(NamedTuple):
    """Which terms each row holds."""

    matrix: sparse.csr_array
    names: Sequence[str] | None  #: None for the columns of a matrix, which have only numbers


def find_words(texts: pa.Array) -> Terms:
    """Count the words that several texts share, common English ones aside. There may be none."""
    from sklearn.feature_extraction.text import CountVectorizer

    vectoriser = CountVectorizer(min_df=LEAST_TEXTS, stop_words="english", dtype=np.float32)
    try:
        counts = vectoriser.fit_transform(texts.fill_null("").to_pylist())
    except ValueError:  # its three ways of saying that no word is left
        return Terms(sparse.csr_array((len(texts), 0), dtype=np.float32), ())
    return Terms(sparse.csr_array(counts), tuple(vectoriser.get_feature_names_out()))


def count_words(texts: pa.Array, vocabulary: Sequence[str]) -> sparse.csr_array:
    """Count each word of `vocabulary` in each text."""
    from sklearn.feature_extraction.text import CountVectorizer

    vectoriser = CountVectorizer(vocabulary=vocabulary, dtype=np.float32)
    return sparse.csr_array(vectoriser.transform(texts.fill_null("").to_pylist()))


def inverse_frequencies(counts: sparse.csr_array) -> Float64s:
    """Return each word's weight, as `TfidfVectorizer` does, but by the same bits on any machine."""
    n_texts, n_words = counts.shape
    frequencies = np.bincount(counts.indices, minlength=n_words)
    return 1 + cpu_backend().elementary("log", (1 + n_texts) / (1 + frequencies))


def tf_idf(counts: sparse.csr_array, idf: Float64s) -> sparse.csr_array:
    """Weigh `counts` in place, and scale each row that has a word to length 1."""
    counts.sort_indices()  # so that a text's length is summed in one order, new or not
    rows = np.repeat(np.arange(counts.shape[0], dtype=np.int32), np.diff(counts.indptr))
    weights = counts.data * idf[counts.indices]
    counts.data[:] = weights / np.sqrt(np.bincount(rows, weights * weights))[rows]
    return counts
