"""The similarity of each pair of rows, sorted by cluster."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from numpy.typing import ArrayLike
from scipy import sparse

from gpuclust.host.types import Numbers
from gpuclust.neighbors.distances import pairwise_distances
from gpuclust.plot import canvas
from gpuclust.plot.groups import Groups, host_rows
from gpuclust.plot.lines import (
    LEAST_LABEL_GAP,
    check_square,
    cluster_ticks,
    colour_strip,
    open_lines,
    sample_lines,
    take_rows,
)
from gpuclust.plot.palette import INK, MUTED, RULE
from gpuclust.plot.text import LITERAL, number, row_names

#: The picture has about this many pixels a side.
MATRIX_SIDE = 500
SHADES = LinearSegmentedColormap.from_list("shades", ["white", "#9fb3c8", "#102a43"])


def similarity(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    radius: float = 1,
    names: Sequence[object] | None = None,
    ax: canvas.Target = None,
) -> Axes:
    """The similarity of each pair of rows, sorted by cluster. Good clusters are dark squares.

    Similarity is Gaussian, and halves at the upper quartile of the distances within clusters. With
    ``metric="precomputed"``, `X` holds distances; with ``metric="affinity"`` it holds similarities,
    dense or sparse, which are drawn as they are. Above 500 rows a sample is drawn, or for an
    affinity the means of blocks. `radius` multiplies the distance that the note gives: under
    haversine, 6371 makes it kilometres.
    """
    data = host_rows(X, metric)
    n_rows = data.shape[0]
    groups, names = Groups.of(labels, n_rows), row_names(names, X, n_rows)
    if metric == "affinity":
        rows, image, note = _block_means(data, groups)
    else:
        rows, image, note = _similarities(data, groups, metric, p, radius)

    ax = open_lines(ax, groups, rows, names, square=True)
    strongest = np.quantile(image[image > 0], 0.99) if metric == "affinity" and image.any() else 1
    drawn = ax.imshow(image, SHADES, vmin=0, vmax=strongest, aspect="auto", interpolation="none")
    for below in False, True:
        colour_strip(ax, groups, groups.codes[rows], below)
    ax.set_xticks(
        *cluster_ticks(groups, groups.codes[rows], 1.4 * LEAST_LABEL_GAP), color=INK, **LITERAL
    )
    ax.tick_params(axis="x", length=0, pad=11)
    ax.set_xlabel("cluster")
    if max(map(len, map(groups.name, np.unique(groups.codes[rows])))) > 2:
        ax.tick_params(axis="x", rotation=90)
    ax.spines[:].set_visible(False)
    bar = ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.025, 0.4)))
    bar.set_label("similarity", color=INK, fontsize=canvas.NORMAL)
    bar.ax.tick_params(color=RULE, labelcolor=MUTED, labelsize=canvas.SMALL)
    bar.ax.spines[:].set_color(RULE)
    canvas.note(ax, note)
    return ax


def _similarities(
    data: Numbers, groups: Groups, metric: str, p: float | None, radius: float
) -> tuple[np.ndarray, np.ndarray, str]:
    """Sampled rows, the most central of each cluster first; their similarities; and a note."""
    rows, note = sample_lines(groups, MATRIX_SIDE)
    table = take_rows(data, rows, metric)
    if metric != "precomputed":
        table = pairwise_distances(table, metric=metric, p=p, device="cpu")
    codes = groups.codes[rows]
    together = codes[:, None] == codes
    within = table[together & (table > 0)]
    half = float(np.quantile(within, 0.75) if len(within) else table.max() / 4 or 1)
    image = 0.5 ** np.minimum(table / half, 30.0) ** 2
    order = np.lexsort((-(image * together).sum(axis=1), codes))
    note = f"{note} Similarity halves at distance {number(radius * half)}."
    return rows[order], image[np.ix_(order, order)], note.strip()


def _block_means(
    affinity: Numbers | sparse.csr_array, groups: Groups
) -> tuple[np.ndarray, np.ndarray, str]:
    """The first row of each block of sorted rows, the mean of each pair of blocks, and a note."""
    n_rows = check_square(affinity, "affinity")
    side = min(n_rows, MATRIX_SIDE)
    order = np.argsort(groups.codes, kind="stable")
    blocks = np.arange(n_rows) * side // n_rows
    mean_of = sparse.csr_array((1 / np.bincount(blocks)[blocks], (blocks, order)))
    image = mean_of @ affinity @ mean_of.T
    note = f"Means over blocks of about {n_rows / side:,.0f} rows." if side < n_rows else ""
    first_rows = order[np.searchsorted(blocks, range(side))]
    return first_rows, image.toarray() if sparse.issparse(image) else image, note
