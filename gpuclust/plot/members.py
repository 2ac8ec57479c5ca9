"""Pictures with one line for each row, sorted by cluster: silhouettes, similarities, distances."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from scipy import sparse

from gpuclust import metrics
from gpuclust.graphs.distances import pairwise_distances
from gpuclust.plot import canvas
from gpuclust.plot.dots import MOST_VECTOR_DOTS
from gpuclust.plot.groups import Groups, host_array, host_matrix, sampling_note
from gpuclust.plot.palette import FAINT, INK, MUTED, RULE
from gpuclust.plot.plane import limits
from gpuclust.plot.text import LITERAL, MOST_NAMED, number, row_names, shorten

#: A picture has about this many lines of pixels, so more rows would add nothing to it.
MOST_LINES = 1000
MATRIX_SIDE = 500
#: Silhouettes are quadratic. This many distance terms take a fraction of a second.
SILHOUETTE_TERMS = 4e9
#: A pair costs about as much again as this many features.
PAIR_TERMS = 8
#: Of more clusters than this, each would be a sliver, so only the largest are drawn.
MOST_CLUSTERS = 30
#: Each row shows its distance to its own centre and to this many of the nearest.
MOST_CENTRES = 8
#: Names of clusters stand at least this share of the axis apart.
LEAST_LABEL_GAP = 0.03
SHADES = LinearSegmentedColormap.from_list("shades", ["white", "#9fb3c8", "#102a43"])


def silhouettes(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    names: Sequence[Any] | None = None,
    ax: canvas.Target = None,
) -> Axes:
    """How well each row sits in its cluster: near 1 well inside, below 0 nearer to another.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), or (n_samples,)
        Of many rows, a sample is scored. One value a row is taken as its silhouette, so the
        result of `metrics.silhouette_samples` gives the exact picture at any size.
    labels : array of shape (n_samples,)
    metric : str
    p : float, optional
        As in `metrics.silhouette_samples`.
    names : sequence of length n_samples, optional
        Shown for up to 60 rows. Defaults to a frame's index.
    """
    given = np.ndim(X) == 1
    data = host_matrix(host_array(X, "X")[:, None] if given else X)
    groups, names = Groups.of(labels, len(data)), row_names(names, X, len(data))
    if given:
        rows, values = np.arange(len(data)), data[:, 0]
        if abs(values).max() > 1:
            raise ValueError("X has one value a row, but silhouettes lie between -1 and 1")
    else:
        terms = data.shape[1] + PAIR_TERMS
        rows = groups.sample(max(int(round((SILHOUETTE_TERMS / terms) ** 0.5, -3)), MOST_LINES))
        values = metrics.silhouette_samples(
            _take(data, rows, metric), groups.codes[rows], metric=metric, p=p
        )
    codes = groups.codes[rows]
    # The sample holds more than its share of a small cluster.
    mean = np.average(values, weights=groups.sizes[codes] / np.bincount(codes)[codes])
    order = np.lexsort((-values, codes))
    order = order[_drawn_clusters(groups)[codes[order]]]
    order = order[np.linspace(0, len(order) - 1, min(len(order), MOST_LINES)).round().astype(int)]
    ax = _open_lines(ax, groups, rows[order], names)
    outlines, colours = [], []
    for code, start, stop in _runs(codes[order]):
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
    canvas.note(ax, sampling_note(len(rows), len(data)), _cluster_note(groups))
    return ax


def distances(
    X: Any,
    labels: Any,
    centers: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    names: Sequence[Any] | None = None,
    ax: canvas.Target = None,
) -> Axes:
    """Each row's distance to each centre. A borderline row has two dots close together.

    `centers` has shape (n_clusters, n_features), and the rest is as in `silhouettes`. Above 1,000
    rows a sample is drawn, and above eight centres each row's nearest.
    """
    matrix = host_matrix(X)
    groups, names = Groups.of(labels, len(matrix)), row_names(names, X, len(matrix))
    rows, note = _sample(groups, MOST_LINES)
    centres = groups.centres(centers, matrix.shape[1])
    table = pairwise_distances(matrix[rows], centres, metric, p=p, device="cpu")
    own = table[np.arange(len(rows)), groups.codes[rows]]
    order = np.lexsort((own, groups.codes[rows]))
    rows, table, own = rows[order], table[order], own[order]
    codes, few = groups.codes[rows], len(rows) <= MOST_NAMED

    ax = _open_lines(ax, groups, rows, names)
    _colour_strip(ax, groups, codes)
    nearest = np.argsort(table, axis=1)[:, :MOST_CENTRES]
    lines, ranks = np.nonzero(nearest != codes[:, None])
    others = nearest[lines, ranks]
    colours = groups.colours[others]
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
        if groups.n_clusters > MOST_CENTRES
        else "",
    )
    return ax


def similarity(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    names: Sequence[Any] | None = None,
    ax: canvas.Target = None,
) -> Axes:
    """The similarity of each pair of rows, sorted by cluster. Good clusters are dark squares.

    Similarity is Gaussian, and halves at the upper quartile of the distances within clusters. With
    ``metric="precomputed"``, `X` holds distances; with ``metric="affinity"`` it holds similarities,
    dense or sparse, which are drawn as they are. Above 500 rows a sample is drawn, or for an
    affinity the means of blocks.
    """
    data = sparse.csr_array(X) if metric == "affinity" and sparse.issparse(X) else host_matrix(X)
    n_rows = data.shape[0]
    groups, names = Groups.of(labels, n_rows), row_names(names, X, n_rows)
    if metric == "affinity":
        rows, image, note = _block_means(data, groups)
    else:
        rows, image, note = _similarities(data, groups, metric, p)

    ax = _open_lines(ax, groups, rows, names, square=True)
    strongest = np.quantile(image[image > 0], 0.99) if metric == "affinity" and image.any() else 1
    drawn = ax.imshow(image, SHADES, vmin=0, vmax=strongest, aspect="auto", interpolation="none")
    for below in False, True:
        _colour_strip(ax, groups, groups.codes[rows], below)
    ax.set_xticks(
        *_cluster_ticks(groups, groups.codes[rows], 1.4 * LEAST_LABEL_GAP), color=INK, **LITERAL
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
    data: np.ndarray, groups: Groups, metric: str, p: float | None
) -> tuple[np.ndarray, np.ndarray, str]:
    """Sampled rows, the most central of each cluster first; their similarities; and a note."""
    rows, note = _sample(groups, MATRIX_SIDE)
    table = _take(data, rows, metric)
    if metric != "precomputed":
        table = pairwise_distances(table, metric=metric, p=p, device="cpu")
    codes = groups.codes[rows]
    together = codes[:, None] == codes
    within = table[together & (table > 0)]
    half = float(np.quantile(within, 0.75) if len(within) else table.max() / 4 or 1)
    image = 0.5 ** np.minimum(table / half, 30.0) ** 2
    order = np.lexsort((-(image * together).sum(axis=1), codes))
    note = f"{note} Similarity halves at distance {number(half)}."
    return rows[order], image[np.ix_(order, order)], note.strip()


def _block_means(affinity: Any, groups: Groups) -> tuple[np.ndarray, np.ndarray, str]:
    """The first row of each block of sorted rows, the mean of each pair of blocks, and a note."""
    n_rows = _check_square(affinity, "affinity")
    side = min(n_rows, MATRIX_SIDE)
    order = np.argsort(groups.codes, kind="stable")
    blocks = np.arange(n_rows) * side // n_rows
    mean_of = sparse.csr_array((1 / np.bincount(blocks)[blocks], (blocks, order)))
    image = mean_of @ affinity @ mean_of.T
    note = f"Means over blocks of about {n_rows / side:,.0f} rows." if side < n_rows else ""
    first_rows = order[np.searchsorted(blocks, range(side))]
    return first_rows, image.toarray() if sparse.issparse(image) else image, note


def _check_square(table: Any, metric: str) -> int:
    if table.shape[0] != table.shape[1]:
        raise ValueError(f"metric={metric!r} needs a square matrix, not shape {table.shape}")
    return table.shape[0]


def _take(data: np.ndarray, rows: np.ndarray, metric: str) -> np.ndarray:
    if metric != "precomputed":
        return data[rows]
    _check_square(data, metric)
    return data[np.ix_(rows, rows)]


def _drawn_clusters(groups: Groups) -> np.ndarray:
    """Whether each cluster is among those that get lines."""
    most = MOST_CLUSTERS if len(groups.codes) > MOST_NAMED else groups.n_clusters
    return np.argsort(np.argsort(-groups.sizes, kind="stable")) < most


def _cluster_note(groups: Groups) -> str:
    if (drawn := _drawn_clusters(groups)).all():
        return ""
    return f"Only the {drawn.sum()} largest of the {len(drawn):,} clusters are drawn."


def _sample(groups: Groups, most: int) -> tuple[np.ndarray, str]:
    """About `most` rows of the clusters that are drawn, and a note on what that leaves out."""
    among = np.flatnonzero(_drawn_clusters(groups)[groups.codes])
    rows = among[Groups.of(groups.codes[among], len(among)).sample(most)]
    return rows, f"{_cluster_note(groups)} {sampling_note(len(rows), len(among))}".strip()


def _runs(codes: np.ndarray) -> list[tuple[int, int, int]]:
    """The code, start and stop of each cluster among sorted `codes`."""
    present, starts = np.unique(codes, return_index=True)
    return list(zip(present, starts, [*starts[1:], len(codes)], strict=True))


def _open_lines(
    target: canvas.Target,
    groups: Groups,
    rows: np.ndarray,
    names: Sequence[Any] | None,
    square: bool = False,
) -> Axes:
    """Axes with a line for each of `rows`, from the top, named by row or else by cluster."""
    codes, named = groups.codes[rows], names is not None and len(rows) <= MOST_NAMED
    height = 1.1 + canvas.LINE * max(len(rows), 6) if named else canvas.HEIGHT
    width = canvas.WIDTH
    if square:
        height, width = (0.8 * height, min(0.8 * height + 1.9, width)) if named else (5.6, 6.2)
    ax = canvas.open_axes(target, height, width)
    if names is not None and named:
        places, texts = list(range(len(rows))), [shorten(names[row]) for row in rows]
    else:
        places, texts = _cluster_ticks(groups, codes, LEAST_LABEL_GAP)
        ax.set_ylabel("cluster")
    ax.set_yticks(places, texts, color=INK, **LITERAL)
    ax.tick_params(axis="y", length=0, pad=12)
    ax.spines["left"].set_visible(False)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return ax


def _cluster_ticks(groups: Groups, codes: np.ndarray, gap: float) -> tuple[list[Any], list[str]]:
    """The middle and the name of each cluster among sorted `codes`, where there is room."""
    places: list[float] = []
    texts = []
    for code, start, stop in _runs(codes):
        place, name = (start + stop - 1) / 2, groups.name(code)
        if not places or place - places[-1] >= gap * len(codes):
            places.append(place)
            texts.append(name)
    return places, texts


def _colour_strip(ax: Axes, groups: Groups, codes: np.ndarray, below: bool = False) -> None:
    """Each cluster's colour beside its rows, just outside the axes."""
    runs = _runs(codes)
    ends = np.array([[(0, start - 0.5), (0, stop - 0.5)] for _, start, stop in runs])
    if below:
        ends, place = ends[..., ::-1], canvas.shifted(ax, ax.get_xaxis_transform(), 0, -5)
    else:
        place = canvas.shifted(ax, ax.get_yaxis_transform(), -5, 0)
    colours = groups.colours[[code for code, _, _ in runs]]
    strip = LineCollection(list(ends), colors=colours, linewidths=5, capstyle="butt")
    strip.set(transform=place, clip_on=False)
    ax.add_collection(strip, autolim=False)
