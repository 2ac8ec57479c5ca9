"""Users' arrays on the host, and their labels as clusters with names and colours."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import Metric
from gpuclust.host.text import shorten
from gpuclust.host.types import NOISE, Floats, Integers, Mask
from gpuclust.metrics.labels import encode
from gpuclust.plot import canvas
from gpuclust.plot.palette import rgb
from gpuclust.rows.inputs import as_matrix, host_array, prepare

#: More colours than this cannot be looked up in a key.
MOST_KEYS = 16
#: A sample keeps this many rows of even the smallest cluster.
LEAST_SAMPLED = 5


def host_matrix(X: ArrayLike, name: str = "X") -> np.ndarray:
    """Finite rows on the host. Rows that are there already are not copied."""
    return prepare(cpu_backend(), as_matrix(X, name), Metric(), name).points.data


def host_rows(X: ArrayLike, metric: str) -> np.ndarray | sparse.csr_array:
    """`host_matrix`, but sparse features stay sparse."""
    is_kept = sparse.issparse(X) and metric != "precomputed"
    return sparse.csr_array(X) if is_kept else host_matrix(X)


def sample_rows(n_rows: int, most: int) -> np.ndarray:
    """All rows, or the same random `most` of them each time, ascending."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))


def sampling_note(n_shown: int, n_rows: int) -> str:
    return f"A sample of {n_shown:,} of the {n_rows:,} rows." if n_shown < n_rows else ""


class Groups(NamedTuple):
    codes: Integers  #: each row's position in `labels`
    labels: Integers  #: the distinct labels, sorted
    sizes: Integers
    colours: Floats  #: red, green and blue for each of `labels`

    @classmethod
    def of(cls, labels: ArrayLike, n_rows: int) -> "Groups":
        codes, distinct, sizes = encode(cpu_backend(), labels, n_rows=n_rows)
        kind = distinct.dtype.kind
        if kind == "f" and np.all((distinct % 1 == 0) & (abs(distinct) < 2**53)):
            distinct, kind = distinct.astype(np.int64), "i"
        numbers = distinct if kind in "iu" else np.arange(len(distinct))
        return cls(codes, distinct, sizes, rgb(numbers))

    @property
    def n_clusters(self) -> int:
        """How many labels there are, that of noise included."""
        return len(self.labels)

    @property
    def is_noise(self) -> Mask:
        """Whether each of `labels` is that of the rows in no cluster."""
        if self.labels.dtype.kind == "i":
            return self.labels == NOISE
        return np.zeros(len(self.labels), bool)

    @property
    def n_noise(self) -> int:
        return int(self.sizes[self.is_noise].sum())

    @property
    def clusters(self) -> np.ndarray:
        """The codes that are not noise."""
        return np.flatnonzero(~self.is_noise)

    def name(self, code: int) -> str:
        return "noise" if self.is_noise[code] else shorten(self.labels[code], 20)

    def sample(self, most: int) -> np.ndarray:
        """About `most` rows, ascending, among which no cluster is missing if they can hold all."""
        rows = sample_rows(len(self.codes), most)
        wanted = np.minimum(self.sizes, min(LEAST_SAMPLED, most // self.n_clusters))
        short = np.bincount(self.codes[rows], minlength=self.n_clusters) < wanted
        candidates = np.flatnonzero(short[self.codes])
        candidates = candidates[np.argsort(self.codes[candidates], kind="stable")]
        codes = self.codes[candidates]
        rank = np.arange(len(codes)) - np.searchsorted(codes, codes)
        return np.union1d(rows[~short[self.codes[rows]]], candidates[rank < wanted[codes]])

    def centres(self, centers: ArrayLike, n_features: int) -> np.ndarray:
        """The row of `centers` for each of `clusters`: by its number, or else in sorted order."""
        centres, labels = host_matrix(centers, "centers"), self.labels[self.clusters]
        if centres.shape[1] != n_features:
            raise ValueError(f"centers has {centres.shape[1]} features, but X has {n_features}")
        if len(centres) == self.n_clusters > len(labels):  # the first is the mean of the noise
            return centres[self.clusters]
        if labels.dtype.kind in "iu" and np.all((labels >= 0) & (labels < len(centres))):
            return centres[labels]
        if len(centres) != len(labels):
            raise ValueError(f"there are {len(centres)} centers for {len(labels)} clusters")
        return centres

    def add_legend(self, ax: Axes) -> None:
        """A key to the clusters if they are few, and to noise in any case."""
        codes = [*self.clusters] * (len(self.clusters) <= MOST_KEYS)
        if codes := [*codes, *np.flatnonzero(self.is_noise)]:
            texts = [f"{self.name(code)}  ({self.sizes[code]:,})" for code in codes]
            swatches = list(map(canvas.swatch, self.colours[codes]))
            canvas.legend(ax, swatches, texts, "cluster (rows)")


def renumbering(numbering: ArrayLike | None, n_clusters: int) -> np.ndarray:
    """The number under which each of a model's labels is shown."""
    if numbering is None:
        return np.arange(n_clusters)
    numbers = host_array(numbering, "numbering")
    if numbers.ndim != 1 or len(numbers) < n_clusters or numbers.dtype.kind not in "iu":
        raise ValueError(f"numbering must hold one integer for each of {n_clusters} clusters")
    return numbers[:n_clusters]  # a model may have found fewer clusters than were asked for


def fitted(model: BaseEstimator, attribute: str, example: str) -> np.ndarray:
    """A model's fitted array, on the host."""
    if not hasattr(model, attribute):
        raise ValueError(
            f"this {type(model).__name__} has no {attribute}; pass a fitted model such as {example}"
        )
    return host_array(getattr(model, attribute), attribute)
