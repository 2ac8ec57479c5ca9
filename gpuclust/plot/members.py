"""How well each row fits its cluster: its silhouette, and its distance to each centre."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from numpy.typing import ArrayLike

from gpuclust import metrics
from gpuclust.host.types import Floats, Integers
from gpuclust.neighbors.distances import pairwise_distances
from gpuclust.plot import canvas
from gpuclust.plot.dots import MOST_VECTOR_DOTS
from gpuclust.plot.groups import Groups, host_matrix, host_rows, sampling_note
from gpuclust.plot.lines import (
    cluster_note,
    colour_strip,
    drawn_clusters,
    open_lines,
    runs,
    sample_among,
    sample_lines,
    take_rows,
)
from gpuclust.plot.palette import FAINT, RULE
from gpuclust.plot.plane import limits
from gpuclust.plot.text import MOST_NAMED, row_names
from gpuclust.rows.features import PAIR_TERMS
from gpuclust.rows.inputs import host_array

#: A picture has about this many lines of pixels, so more rows would add nothing to it.
MOST_LINES = 1000
#: Silhouettes are quadratic. This many distance terms take a fraction of a second.
SILHOUETTE_TERMS = 4e9
#: Each row shows its distance to its own centre and to this many of the nearest.
MOST_CENTRES = 8


def silhouettes(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    names: Sequence[object] | None = None,
    ax: canvas.Target = None,
) -> Axes:
    """How well each row sits in its cluster: near 1 well inside, below 0 nearer to another.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), or (n_samples,)
        Of many rows, a sample is scored. One value a row is taken as its silhouette, so the
        result of `metrics.silhouette_samples` gives the exact picture at any size.
    labels : array of shape (n_samples,)
        Noise, which is -1, is neither drawn nor measured against.
    metric : str
    p : float, optional
        As in `metrics.silhouette_samples`.
    names : sequence of length n_samples, optional
        Shown for up to 60 rows. Defaults to a frame's index.
    """
    given = np.ndim(X) == 1
    data = host_array(X, "X") if given else host_rows(X, metric)
    groups, names = Groups.of(labels, data.shape[0]), row_names(names, X, data.shape[0])
    drawn_clusters(groups)  # which refuses labels that are all noise
    if given:
        rows = np.flatnonzero(~groups.is_noise[groups.codes])
        values = host_matrix(np.where(groups.is_noise[groups.codes], 0, data)[:, None])[rows, 0]
        if abs(values).max() > 1:
            raise ValueError("X has one value a row, but silhouettes lie between -1 and 1")
    else:
        terms = data.size / data.shape[0] + PAIR_TERMS  # a sparse size counts entries
        most = max(int(round((SILHOUETTE_TERMS / terms) ** 0.5, -3)), MOST_LINES)
        rows = sample_among(groups, ~groups.is_noise, most)
        values = metrics.silhouette_samples(
            take_rows(data, rows, metric), groups.codes[rows], metric=metric, p=p
        )
    codes = groups.codes[rows]
    # The sample holds more than its share of a small cluster.
    mean = np.average(values, weights=groups.sizes[codes] / np.bincount(codes)[codes])
    return draw_silhouettes(groups, rows, values, float(mean), names, ax)


def draw_silhouettes(
    groups: Groups,
    rows: Integers,
    values: Floats,
    mean: float,
    names: Sequence[object] | None,
    ax: canvas.Target,
) -> Axes:
    """`values` are those of `rows`, which may be a sample of the rows of `groups`."""
    codes = groups.codes[rows]
    order = np.lexsort((-values, codes))
    order = order[drawn_clusters(groups)[codes[order]]]
    order = order[np.linspace(0, len(order) - 1, min(len(order), MOST_LINES)).round().astype(int)]
    ax = open_lines(ax, groups, rows[order], names)
    outlines, colours = [], []
    for code, start, stop in runs(codes[order]):
        edges = np.repeat(np.arange(start, stop + 1) - 0.5, 2)
        outlines.append(
            np.column_stack([np.r_[0, np.repeat(values[order[start:stop]], 2), 0], edges])
        )
        colours.append(groups.colours[code])
    ax.add_collection(PolyCollection(outlines, facecolors=colours, linewidths=0))
    if len(order) <= MOST_NAMED:
        ax.hlines(np.arange(len(order)) + 0.5, -1, 1, color="white", linewidth=2)
    ax.tick_params(axis="y", pad=4)
    if names is not None and len(order) <= MOST_NAMED:
        groups.add_legend(ax)
    ax.axvline(0, color=RULE, linewidth=0.8)
    canvas.mark(ax, mean, f"mean {mean:.2f}".replace("-", "−"))
    ax.set(xlabel="silhouette", xlim=(min(values.min() - 0.03, -0.02), 1))
    n_members = len(groups.codes) - groups.n_noise
    canvas.note(ax, sampling_note(len(rows), n_members), cluster_note(groups))
    return ax


def distances(
    X: ArrayLike,
    labels: ArrayLike,
    centers: ArrayLike,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    radius: float = 1,
    names: Sequence[object] | None = None,
    ax: canvas.Target = None,
) -> Axes:
    """Each row's distance to each centre. A borderline row has two dots close together.

    `centers` has shape (n_clusters, n_features), and the rest is as in `silhouettes`. Above 1,000
    rows a sample is drawn, and above eight centres each row's nearest. `radius` multiplies every
    distance: under haversine, 6371 gives kilometres.
    """
    matrix = host_rows(X, metric)
    groups, names = Groups.of(labels, matrix.shape[0]), row_names(names, X, matrix.shape[0])
    rows, note = sample_lines(groups, MOST_LINES)
    centres = groups.centres(centers, matrix.shape[1])
    table = radius * pairwise_distances(matrix[rows], centres, metric, p=p, device="cpu")
    own = table[np.arange(len(rows)), np.searchsorted(groups.clusters, groups.codes[rows])]
    order = np.lexsort((own, groups.codes[rows]))
    rows, table, own = rows[order], table[order], own[order]
    codes, few = groups.codes[rows], len(rows) <= MOST_NAMED

    ax = open_lines(ax, groups, rows, names)
    colour_strip(ax, groups, codes)
    nearest = np.argsort(table, axis=1)[:, :MOST_CENTRES]
    lines, ranks = np.nonzero(groups.clusters[nearest] != codes[:, None])
    others = nearest[lines, ranks]
    colours = groups.colours[groups.clusters[others]]
    look: dict[str, Any] = {"s": 3, "c": colours, "linewidths": 0, "alpha": 0.6}
    if few:
        look = {"s": 24, "c": "white", "edgecolors": colours, "linewidths": 1.2}
        ax.hlines(range(len(rows)), 0, table.max(), color=FAINT, linewidth=0.8, zorder=0)
    ax.scatter(table[lines, others], lines, rasterized=len(lines) > MOST_VECTOR_DOTS, **look)
    ax.scatter(own, range(len(rows)), s=42 if few else 9, c=groups.colours[codes], linewidths=0)
    reach = limits(np.r_[own, table[lines, others]])[1]
    ax.set(xlabel="distance to each centre", xlim=(-0.015 * reach, reach))
    groups.add_legend(ax)
    canvas.note(
        ax,
        note,
        f"{'Filled' if few else 'Large'} dots are for a row's own centre.",
        f"Only its {MOST_CENTRES} nearest centres are shown."
        if len(centres) > MOST_CENTRES
        else "",
    )
    return ax
