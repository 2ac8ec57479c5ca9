"""The features that stay sparse: the words of a text, many categories, and a SciPy matrix.

They have no columns among a table's `values`, and follow those in the matrix that is clustered.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import Metric
from gpuclust.host.types import Numbers
from gpuclust.rows.inputs import natural_dtype
from gpuclust.rows.sparse import prepare_sparse
from gpuclust.tables import words
from gpuclust.tables.columns import LEVELS, WORDS
from gpuclust.tables.features import Feature, level_codes
from gpuclust.tables.table import Origin, Reading, Table
from gpuclust.tables.wording import counted

#: The rows of each sparse feature, by its column's name in the training table.
Parts: TypeAlias = dict[str, sparse.csr_array]
#: What an estimator is given.
Matrix: TypeAlias = Numbers | sparse.csr_array
#: Sparse rows are made dense this many values at a time.
DENSE_VALUES = 2**24


def read_npz(path: Path, reading: Reading) -> Table:
    """Open what `scipy.sparse.save_npz` wrote."""
    try:
        if hasattr(matrix := sparse.load_npz(path), "check_format"):
            matrix.check_format()  # SciPy trusts the indices, even those from a file
    except Exception as error:  # a damaged archive raises whatever it trips over
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise ValueError(
            f"{path.name} is damaged, or is no matrix from scipy.sparse.save_npz; save a dense "
            "array as .npy"
        ) from error
    return from_sparse(matrix, path.name, reading)


def from_sparse(matrix: sparse.sparray, source: str, reading: Reading) -> Table:
    """Return a table without columns, which carries a copy of `matrix` with no stored zeros."""
    prepare_sparse(cpu_backend(), matrix, Metric(), source)  # which refuses what is no such matrix
    rows = sparse.csr_array(matrix, dtype=natural_dtype(matrix.dtype), copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    frame = pd.DataFrame(index=pd.RangeIndex(rows.shape[0]))
    return Table(frame, source, [], reading, Origin.MATRIX, named=False, matrix=rows)


def learn_parts(table: Table, features: Sequence[Feature]) -> tuple[list[Feature], Parts]:
    """Return the features with the vocabulary of their text, and the rows of the sparse ones."""
    learned, parts = [], {}
    for feature in features:
        name = feature.column
        if feature.kind == WORDS:
            counts, vocabulary = words.find_words(table.text(name))
            if not vocabulary:
                raise ValueError(
                    f"no two texts in {name!r} share a word, common English ones aside"
                )
            idf = words.inverse_frequencies(counts)
            feature = feature._replace(categories=tuple(vocabulary), idf=idf)
            parts[name] = words.tf_idf(counts, idf)
            table.notes.append(f"Weighed the {counted(len(idf), 'word')} of {name} by TF-IDF.")
        elif feature.kind == LEVELS:
            parts[name] = encode_part(table, feature)
        learned.append(feature)
    return learned, parts


def encode_part(table: Table, feature: Feature) -> sparse.csr_array:
    """Return one sparse feature's rows. An unknown word or category, or a blank, has no entry."""
    if feature.idf is not None:
        counts = words.count_words(table.text(feature.column), feature.categories)
        return words.tf_idf(counts, feature.idf)
    codes = level_codes(table, feature)
    is_known, shape = codes >= 0, (len(codes), len(feature.categories))
    ones = np.ones(is_known.sum(), np.float32)
    return sparse.csr_array((ones, codes[is_known], np.r_[0, np.cumsum(is_known)]), shape)


def joined(dense: Numbers, parts: Parts, features: Sequence[Feature]) -> Matrix:
    """Return the scaled columns and the scaled sparse features side by side."""
    blocks = [
        parts[f.column] if f.factor == 1 else parts[f.column].astype(dense.dtype) * f.factor
        for f in features
        if f.is_sparse
    ]
    if not blocks:
        return dense
    if dense.shape[1]:
        blocks.insert(0, sparse.csr_array(dense.astype(natural_dtype(dense.dtype), copy=False)))
    return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, "csr")


def dense_blocks(X: Matrix) -> Iterator[Numbers]:
    """Yield dense rows as they are, and sparse ones a few at a time."""
    if isinstance(X, np.ndarray):
        yield X
        return
    step = max(1, DENSE_VALUES // X.shape[1])
    for start in range(0, X.shape[0], step):
        yield X[start : start + step].toarray()
