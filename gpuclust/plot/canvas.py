"""Axes to draw on, and the furniture that all pictures share."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import ScalarFormatter
from matplotlib.transforms import Bbox, ScaledTranslation, Transform
from matplotlib.typing import ColorType

from gpuclust.plot.palette import INK, MUTED, RULE
from gpuclust.plot.text import LITERAL

#: Where a picture goes: on given axes, on an empty figure, or on a new pyplot figure.
Target = Axes | Figure | None
#: Where a picture of several panels goes: on a `Target`, or on one given Axes for each.
Panels = Target | Sequence[Axes] | np.ndarray

WIDTH, HEIGHT = 7.5, 4.8  # inches
SMALL, NORMAL = 8.5, 9.5  # points
#: The height of a named row, in inches.
LINE = 0.19
#: Letters of small text that fit an inch.
LETTERS_PER_INCH = 16


def open_axes(target: Target, height: float = HEIGHT, width: float = WIDTH) -> Axes:
    if not isinstance(target, Axes):
        target = _open_figure(target, width, height).add_subplot()
    return _style(target)


def open_panels(target: Panels, shape: tuple[int, int], height: float, width: float) -> np.ndarray:
    """A grid of axes: the given ones, or new ones that share the place of a single `target`."""
    if isinstance(target, Axes):
        place = target.get_subplotspec()
        if place is None:
            raise ValueError("ax must be a subplot, or one Axes for each panel")
        target.remove()
        panels = place.subgridspec(*shape).subplots(squeeze=False)
    elif target is None or isinstance(target, Figure):
        panels = _open_figure(target, width, height).subplots(*shape, squeeze=False)
    else:
        panels = np.asarray(target, object)
        if panels.size != shape[0] * shape[1]:
            raise ValueError(f"ax holds {panels.size} axes for {shape[0]} x {shape[1]} panels")
    panels = np.reshape(panels, shape)
    for panel in panels.flat:
        _style(panel)
    return panels


def _open_figure(figure: Figure | None, width: float, height: float) -> Figure:
    if figure is None:
        from matplotlib import pyplot  # which picks a window system

        figure = pyplot.figure()
    if not isinstance(figure, Figure) or figure.axes:
        raise TypeError("ax must be a Matplotlib Axes, an empty Figure or None")
    figure.set_size_inches(width, height)
    figure.set_layout_engine("compressed", w_pad=0.07, h_pad=0.07)
    return figure


def _style(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["bottom", "left"]].set_color(RULE)
    ax.tick_params(color=RULE, labelcolor=MUTED, labelsize=SMALL, length=3)
    for axis in ax.xaxis, ax.yaxis:
        axis.label.set(color=INK, fontsize=NORMAL, **LITERAL)
        axis.get_offset_text().set(color=MUTED, fontsize=SMALL)
        if type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(formatter := _GroupedDigits(useOffset=False))
            formatter.set_powerlimits((-4, 8))
    return ax


class _GroupedDigits(ScalarFormatter):
    """Separates thousands from five digits on, which leaves years alone."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return re.sub(r"(?<![.\d])\d{5,}", lambda run: f"{int(run[0]):,}", super().__call__(x, pos))


def frame(ax: Axes) -> None:
    """A plain box without scales, for a small panel."""
    ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
    ax.spines[:].set(visible=True, color=RULE, linewidth=0.6)


def inches(ax: Axes) -> tuple[float, float]:
    """The width and height of the place that `ax` has, with its labels."""
    place = ax.get_subplotspec()
    figure: Any = ax.figure
    box = place.get_position(figure) if place else ax.get_position()
    return box.width * figure.bbox.width / figure.dpi, box.height * figure.bbox.height / figure.dpi


def note(ax: Axes, *sentences: str) -> None:
    """Small print under the picture: what it leaves out, and how to read it."""
    if not any(sentences):
        return

    def below(renderer: RendererBase) -> Bbox:
        scales = [axis.get_tightbbox(renderer) for axis in (ax.xaxis, ax.yaxis)]
        return Bbox.union([ax.bbox, *filter(None, scales)])

    width = max(int(LETTERS_PER_INCH * inches(ax)[0]), 20)
    ax.annotate(
        textwrap.fill(" ".join(filter(None, sentences)), width),
        (0, 0),
        (0, -6),
        xycoords=below,
        textcoords="offset points",
        va="top",
        color=MUTED,
        fontsize=SMALL,
        annotation_clip=False,
        **LITERAL,
    )


def mark(ax: Axes, x: float, text: str) -> None:
    """A dashed upright line, with its meaning above it."""
    ax.axvline(x, color=INK, linewidth=0.9, linestyle=(0, (3, 3)))
    above = shifted(ax, ax.get_xaxis_transform(), 0, 3)
    ax.text(x, 1, text, transform=above, ha="center", va="bottom", color=INK, fontsize=SMALL)


def shifted(ax: Axes, transform: Transform, right: float, up: float) -> Transform:
    """`transform`, moved by a distance in points."""
    return transform + ScaledTranslation(right / 72, up / 72, ax.figure.dpi_scale_trans)


def swatch(colour: ColorType) -> Line2D:
    return Line2D([], [], marker="o", markersize=7, markeredgewidth=0, linestyle="", color=colour)


def legend(ax: Axes, handles: Sequence[Artist], texts: Sequence[str], title: str) -> None:
    """A key to the right of the picture."""
    key = ax.legend(
        handles,
        ["-"] * len(texts),  # older Matplotlib drops entries that start with an underscore
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        alignment="left",
        frameon=False,
        fontsize=SMALL,
        title_fontsize=SMALL,
        labelcolor=INK,
        handlelength=1,
        handletextpad=0.5,
        borderaxespad=0,
    )
    key.get_title().set_color(MUTED)
    for entry, text in zip(key.get_texts(), texts, strict=True):
        entry.set(text=text, **LITERAL)
