"""Rows in a plane: as dots when they are few, and as a density when they are many."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gpuclust.host.types import Floats, Integers
from gpuclust.plot import canvas
from gpuclust.plot.groups import Groups
from gpuclust.plot.palette import INK, text_color
from gpuclust.plot.plane import limits
from gpuclust.plot.text import LITERAL

#: Above this, dots hide each other, and those drawn last would seem to be the most.
MOST_DOTS = 30_000
#: Vector files grow slow with more dots than this, so these are stored as pixels.
MOST_VECTOR_DOTS = 1000
#: A density has between these many cells an inch: more rows support finer cells.
CELLS_PER_INCH = (50, 80)
#: A cluster this small would vanish in a density, and keeps its dots.
SMALL_CLUSTER = 100
#: Rows that fall into no more cells than this get a dot for each cell.
FEW_CELLS = 1000
MOST_BADGES = 40
#: Noise stands back: its dots have this share of the area, and its density of the opacity.
NOISE_AREA, NOISE_OPACITY = 0.5, 0.6
#: Axes share one scale unless one range is more than this many times the other.
MOST_STRETCH = 5


class View(NamedTuple):
    left: float
    right: float
    bottom: float
    top: float

    @classmethod
    def of(cls, points: Floats, margin: float = 0.05) -> "View":
        return cls(*limits(points[:, 0], margin), *limits(points[:, 1], margin))

    @property
    def slope(self) -> float:
        return (self.top - self.bottom) / (self.right - self.left)

    @property
    def is_true_to_scale(self) -> bool:
        return 1 / MOST_STRETCH <= self.slope <= MOST_STRETCH

    def widened(self, least: float, most: float) -> "View":
        """With one range grown until the slope lies between `least` and `most`."""
        if not self.is_true_to_scale:
            return self
        width, height = self.right - self.left, self.top - self.bottom
        x, y = max(height / most - width, 0) / 2, max(width * least - height, 0) / 2
        return View(self.left - x, self.right + x, self.bottom - y, self.top + y)

    def contains(self, points: Floats) -> np.ndarray:
        x, y = points.T
        return (x >= self.left) & (x < self.right) & (y >= self.bottom) & (y < self.top)

    def apply(self, ax: Axes, true_to_scale: bool) -> None:
        ax.set(xlim=self[:2], ylim=self[2:], aspect="equal" if true_to_scale else "auto")


def draw_rows(ax: Axes, points: Floats, groups: Groups, view: View, opacity: float = 0.8) -> str:
    """Draw the rows within `view`, and return a note for the reader."""
    inside = view.contains(points)
    n_outside = len(points) - int(inside.sum())
    notes = [f"Out of view, far from the rest: {n_outside:,} of the rows."] if n_outside else []
    area, is_noise = _dot_area(ax, len(points)), groups.is_noise[groups.codes]
    if len(points) > MOST_DOTS:
        for layer, strength in (inside & is_noise, NOISE_OPACITY), (inside & ~is_noise, 1):
            if layer.any():
                _density(ax, points[layer], groups.codes[layer], groups.colours, view, strength)
        notes.insert(0, f"All {len(points):,} rows: the stronger the colour, the denser they lie.")
        is_small = groups.sizes <= SMALL_CLUSTER
        inside &= is_small[groups.codes]
        area = min(9, _dot_area(ax, groups.sizes[is_small].sum()))
    # In random order, so that no cluster lies on top of another. Noise lies under them all.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(inside))[:MOST_DOTS]
    rows = rows[np.argsort(~is_noise[rows], kind="stable")]
    ax.scatter(
        points[rows, 0],
        points[rows, 1],
        s=np.where(is_noise[rows], NOISE_AREA * area, area) if groups.n_noise else area,
        c=groups.colours[groups.codes[rows]],
        alpha=1 if area > 20 else opacity,
        edgecolors="white",
        linewidths=0.5 if area > 20 else 0,
        rasterized=len(rows) > MOST_VECTOR_DOTS,
        zorder=2,
    )
    return " ".join(notes)


def _dot_area(ax: Axes, n_dots: int) -> float:
    """In square points: all dots together cover about the same share of any picture."""
    width, height = canvas.inches(ax)
    return float(np.clip(200 * width * height / max(n_dots, 1) ** 0.9, 2.5, 42))


def _density(
    ax: Axes, points: Floats, codes: Integers, colours: Floats, view: View, strength: float
) -> None:
    """Each cell takes its rows' mean colour, and an opacity that grows with their number."""
    fineness = np.interp(np.log10(len(points) + 1), (4.5, 6), CELLS_PER_INCH)
    width, height = canvas.inches(ax)
    if view.is_true_to_scale:
        width = min(width, height / view.slope)
        height = width * view.slope
    across, up = (max(int(fineness * side), 32) for side in (width, height))
    column = (points[:, 0] - view.left) * (across / (view.right - view.left))
    row = (points[:, 1] - view.bottom) * (up / (view.top - view.bottom))
    cells = np.minimum(row.astype(np.intp), up - 1) * across
    cells += np.minimum(column.astype(np.intp), across - 1)
    counts = np.bincount(cells, minlength=up * across)
    image = np.ones((up * across, 4))
    filled = counts > 0
    for channel in range(3):
        totals = np.bincount(cells, colours[:, channel][codes], up * across)
        image[filled, channel] = totals[filled] / counts[filled]
    full = np.quantile(counts[filled], 0.97) if filled.any() else 1
    image[:, 3] = strength * filled * (0.18 + 0.82 * np.sqrt(np.minimum(counts / full, 1)))
    image = image.clip(0, 1)
    if filled.sum() <= FEW_CELLS:  # as with whole numbers: lone cells would be too faint to see
        x, y = (
            np.bincount(cells, values, up * across)[filled] / counts[filled] for values in points.T
        )
        size = _dot_area(ax, len(x))
        ax.scatter(x, y, s=size, c=image[filled], linewidths=0, zorder=1)
        return
    ax.imshow(
        image.reshape(up, across, 4),
        extent=view,
        origin="lower",
        aspect=ax.get_aspect(),
        interpolation="bilinear",
        zorder=1,
    )


def draw_centres(ax: Axes, points: Floats, colours: Floats, names: Sequence[str]) -> None:
    """Badges with the clusters' names, or plain marks where those would cover the picture."""
    if len(points) > MOST_BADGES:
        ax.scatter(points[:, 0], points[:, 1], s=4, c=INK, linewidths=0, zorder=4)
        return
    for point, colour, name in zip(points, colours, names, strict=True):
        shape = "circle,pad=0.25" if len(name) <= 2 else "round,pad=0.25"
        ax.annotate(
            name,
            point,
            ha="center",
            va="center_baseline",
            color=text_color(colour),
            fontsize=canvas.SMALL if len(points) <= 16 else 6.5,
            fontweight="bold",
            bbox={"boxstyle": shape, "facecolor": colour, "edgecolor": "white", "linewidth": 1.4},
            zorder=4,
            in_layout=False,
            **LITERAL,
        )
