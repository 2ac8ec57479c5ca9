"""Axes with one line for each row, sorted by cluster, and the choice of those rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy import sparse

from gpuclust.host.text import shorten
from gpuclust.host.types import Integers, Mask, Numbers
from gpuclust.plot import canvas
from gpuclust.plot.groups import Groups, sampling_note
from gpuclust.plot.palette import INK
from gpuclust.plot.text import LITERAL, MOST_NAMED

#: Of more clusters than this, each would be a sliver, so only the largest are drawn.
MOST_CLUSTERS = 30
#: Names of clusters stand at least this share of the axis apart.
LEAST_LABEL_GAP = 0.03


def check_square(table: Numbers | sparse.csr_array, metric: str) -> int:
    if table.shape[0] != table.shape[1]:
        raise ValueError(f"metric={metric!r} needs a square matrix, not shape {table.shape}")
    return table.shape[0]


def take_rows(data: Numbers, rows: Integers, metric: str) -> np.ndarray:
    if metric != "precomputed":
        return data[rows]
    check_square(data, metric)
    return data[np.ix_(rows, rows)]


def drawn_clusters(groups: Groups) -> np.ndarray:
    """Whether each cluster is among those that get lines. Noise gets none."""
    most = MOST_CLUSTERS if len(groups.codes) > MOST_NAMED else groups.n_clusters
    if groups.is_noise.all():
        raise ValueError("every row is noise, so there is no cluster to draw")
    ranks = np.argsort(np.lexsort((-groups.sizes, groups.is_noise)))
    return (ranks < most) & ~groups.is_noise


def cluster_note(groups: Groups) -> str:
    n_drawn, count = drawn_clusters(groups).sum(), len(groups.clusters)
    cut = f"Only the {n_drawn} largest of the {count:,} clusters are drawn." * int(n_drawn < count)
    noise = f" Noise is left out: {groups.n_noise:,} of the rows." * bool(groups.n_noise)
    return (cut + noise).strip()


def sample_among(groups: Groups, wanted: Mask, most: int) -> np.ndarray:
    """About `most` rows of the `wanted` clusters, ascending."""
    among = np.flatnonzero(wanted[groups.codes])
    return among[Groups.of(groups.codes[among], len(among)).sample(most)]


def sample_lines(groups: Groups, most: int) -> tuple[np.ndarray, str]:
    """About `most` rows of the clusters that are drawn, and a note on what that leaves out."""
    rows = sample_among(groups, drawn := drawn_clusters(groups), most)
    note = sampling_note(len(rows), groups.sizes[drawn].sum())
    return rows, f"{cluster_note(groups)} {note}".strip()


def runs(codes: Integers) -> list[tuple[int, int, int]]:
    """The code, start and stop of each cluster among sorted `codes`."""
    present, starts = np.unique(codes, return_index=True)
    return list(zip(present, starts, [*starts[1:], len(codes)], strict=True))


def open_lines(
    target: canvas.Target,
    groups: Groups,
    rows: Integers,
    names: Sequence[object] | None,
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
        places, texts = cluster_ticks(groups, codes, LEAST_LABEL_GAP)
        ax.set_ylabel("cluster")
    ax.set_yticks(places, texts, color=INK, **LITERAL)
    ax.tick_params(axis="y", length=0, pad=12)
    ax.spines["left"].set_visible(False)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return ax


def cluster_ticks(groups: Groups, codes: Integers, gap: float) -> tuple[list[Any], list[str]]:
    """The middle and the name of each cluster among sorted `codes`, where there is room."""
    places: list[float] = []
    texts = []
    for code, start, stop in runs(codes):
        place, name = (start + stop - 1) / 2, groups.name(code)
        if not places or place - places[-1] >= gap * len(codes):
            places.append(place)
            texts.append(name)
    return places, texts


def colour_strip(ax: Axes, groups: Groups, codes: Integers, below: bool = False) -> None:
    """Each cluster's colour beside its rows, just outside the axes."""
    spans = runs(codes)
    ends = np.array([[(0, start - 0.5), (0, stop - 0.5)] for _, start, stop in spans])
    if below:
        ends, place = ends[..., ::-1], canvas.shifted(ax, ax.get_xaxis_transform(), 0, -5)
    else:
        place = canvas.shifted(ax, ax.get_yaxis_transform(), -5, 0)
    colours = groups.colours[[code for code, _, _ in spans]]
    strip = LineCollection(list(ends), colors=colours, linewidths=5, capstyle="butt")
    strip.set(transform=place, clip_on=False)
    ax.add_collection(strip, autolim=False)
