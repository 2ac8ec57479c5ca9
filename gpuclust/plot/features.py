"""Where the clusters lie on each feature, in that feature's own units."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from gpuclust.estimator import check_integer
from gpuclust.host.text import wrap
from gpuclust.host.types import Floats, Integers
from gpuclust.plot import canvas
from gpuclust.plot.dots import MOST_VECTOR_DOTS
from gpuclust.plot.groups import Groups
from gpuclust.plot.palette import FAINT, INK, MUTED
from gpuclust.plot.plane import SAMPLE_VALUES
from gpuclust.plot.text import LITERAL, column_names
from gpuclust.rows.inputs import as_matrix, host_array

#: Quartiles come from a sample of this many rows. Means come from all.
QUARTILE_ROWS = 20_000
#: Up to this many clusters have a lane each. More share one, and show their means alone.
MOST_LANES = 12
#: The heights of a feature's name, of a lane and of its scale, in inches.
TITLE, LANE, SCALE = 0.26, 0.075, 0.2
SECOND_LINE = 0.14
TITLE_LETTERS = 96


def profiles(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    feature_names: Sequence[object] | None = None,
    max_features: int = 12,
    ax: canvas.Target = None,
) -> Axes:
    """Each cluster's centre on each feature, with the middle half of its rows.

    Every feature has a scale of its own, so pass the data in its original units, even if it was
    scaled for the fit. Missing values (NaN) count in no figure.

    Parameters
    ----------
    X : array or data frame of shape (n_samples, n_features)
    labels : array of shape (n_samples,)
    feature_names : sequence of length n_features, optional
        Defaults to a frame's columns.
    max_features : int, default 12
        Of more features, show those whose variance the clusters explain best.
    """
    matrix = host_array(as_matrix(X), "X")
    is_finite = np.isfinite([np.fmin.reduce(matrix), np.fmax.reduce(matrix)]).all(axis=0)
    if not is_finite.all():
        raise ValueError(f"column {is_finite.argmin()} of X has an infinite value, or none at all")
    groups, titles = Groups.of(labels, len(matrix)), column_names(feature_names, X, matrix.shape[1])
    rows = groups.sample(min(QUARTILE_ROWS, max(SAMPLE_VALUES // len(titles), 500)))
    sample, codes = pd.DataFrame(matrix[rows], dtype=float), groups.codes[rows]
    by_cluster = sample.groupby(codes)
    shown = telling_features(
        by_cluster.mean().fillna(sample.mean()).to_numpy(),
        by_cluster.size().to_numpy(),
        (sample - sample.min()).std(ddof=0).to_numpy(),
        check_integer("max_features", max_features),
    )
    in_lanes = len(groups.clusters) <= MOST_LANES
    lanes = LANE * (np.arange(groups.n_clusters) + 1.0 if in_lanes else np.ones(groups.n_clusters))
    band = lanes.max() + LANE
    texts = [wrap(titles[column], TITLE_LETTERS) for column in shown]
    heights = [TITLE + SECOND_LINE * text.count("\n") + band + SCALE for text in texts]
    bottoms = np.cumsum(heights)

    ax = canvas.open_axes(ax, height=0.6 + bottoms[-1])
    ax.set(xlim=(0, 1), ylim=(bottoms[-1], 0), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    for column, title, bottom in zip(shown, texts, bottoms, strict=True):
        values = pd.Series(matrix[:, column], dtype=float)
        means, overall = values.groupby(groups.codes).mean().to_numpy(), values.mean()
        halves = np.column_stack([means, means])
        if in_lanes:
            halves = by_cluster[column].quantile([0.25, 0.75]).to_numpy().reshape(-1, 2)
        top = bottom - SCALE - band
        ax.text(0, top - 0.04, title, va="bottom", color=INK, fontsize=canvas.SMALL, **LITERAL)
        low, width = _draw_scale(ax, np.r_[means, halves.ravel()], top, top + band)
        ax.vlines((overall - low) / width, top, top + band, color=MUTED, linewidth=0.9)
        if in_lanes:
            starts, ends = (halves.T - low) / width
            ax.hlines(top + lanes, starts, ends, color=groups.colours, linewidth=3, alpha=0.45)
        ax.scatter(
            (means - low) / width,
            top + lanes,
            s=36 if in_lanes else 16,
            c=groups.colours,
            edgecolors="white",
            linewidths=0.5,
            rasterized=groups.n_clusters * len(shown) > MOST_VECTOR_DOTS,
            zorder=3,
        )
    groups.add_legend(ax)
    cut = f"The {len(shown)} of {len(titles):,} features that tell the clusters apart best."
    canvas.note(
        ax,
        cut if len(shown) < len(titles) else "",
        "Dots are the clusters' means"
        + (", bars the middle half of their rows" if in_lanes else "")
        + "; the upright line is the mean of all rows.",
    )
    return ax


def telling_features(means: Floats, sizes: Integers, deviations: Floats, most: int) -> np.ndarray:
    """The `most` features with the largest share of their variance between clusters, in order.

    `means` has a row for each cluster, and `deviations` is each feature's standard deviation.
    """
    offsets = means - np.average(means, axis=0, weights=sizes)
    between = sizes @ (offsets / np.where(deviations > 0, deviations, np.inf)) ** 2
    return np.sort(np.argsort(-between, kind="stable")[:most])


def _draw_scale(ax: Axes, values: Floats, top: float, bottom: float) -> tuple[float, float]:
    """A band with round numbers under it. Returns the value at its left, and its range."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    pad = 0.04 * (high - low) if high - low > 1e-9 * abs(high) else abs(high) / 2 or 1
    low, width = low - pad, high - low + 2 * pad
    ticks = np.array(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, low + width))
    decimals = max(0, -int(np.floor(np.log10(ticks[1] - ticks[0]) + 1e-6)))
    ticks = ticks[(ticks > low + 0.015 * width) & (ticks < low + 0.985 * width)]
    ax.axhspan(top, bottom, color=FAINT, alpha=0.55, linewidth=0, zorder=0)
    ax.vlines((ticks - low) / width, top, bottom, color="white", linewidth=1.2, zorder=0.5)
    for tick in ticks:
        plain = decimals <= 6 and abs(tick) < 1e13
        text = f"{round(tick, decimals) + 0.0:,.{decimals}f}" if plain else f"{tick:.6g}"
        ax.text(
            (tick - low) / width,
            bottom + 0.03,
            text.replace("-", "−"),
            ha="center",
            va="top",
            color=MUTED,
            fontsize=7.5,
        )
    return low, width
