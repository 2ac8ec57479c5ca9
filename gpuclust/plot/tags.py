"""Names beside their dots, placed so that none covers another."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.lines import Line2D
from matplotlib.transforms import IdentityTransform

from gpuclust.host.types import Floats
from gpuclust.plot.palette import INK, MUTED
from gpuclust.plot.text import LITERAL

#: The sides of a dot, best first, and the distances in points at which each is tried.
SIDES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (1, -1), (-1, 1), (-1, -1)])
REACHES = np.array([5.5, 14, 24, 36, 50])
#: How much room a dot or a centre keeps, in points.
CLEARANCE = 3.5
#: What keeps a name legible over other rows.
BOX = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none", "alpha": 0.8}
ACROSS, UP = ("center", "left", "right"), ("center", "bottom", "top")


class NameTags(Artist):
    """A name that has to stand off gets a line to its dot, and one without room is left out.

    Places are chosen on each drawing, when the size of the axes is known, so zooming in shows more.
    """

    def __init__(
        self, ax: Axes, points: Floats, names: Sequence[str], centres: Floats, boxed: bool = False
    ) -> None:
        super().__init__()
        self.set(zorder=1.2, in_layout=False)  # before the names, and under the dots
        self._ax, self._points, self._centres = ax, points, centres
        look = {"color": INK, "fontsize": 7.5, "zorder": 5, "in_layout": False, **LITERAL}
        look["bbox"] = BOX if boxed else None
        self._tags = [
            ax.annotate(name, point, (0, 0), textcoords="offset points", **look)
            for point, name in zip(points, names, strict=True)
        ]

    def draw(self, renderer: RendererBase) -> None:
        pixels = np.asarray(renderer.points_to_pixels(1))
        dots = self._ax.transData.transform(np.vstack([self._points, self._centres]))
        taken = np.hstack([dots - CLEARANCE * pixels, dots + CLEARANCE * pixels])
        waiting, names_taken = {}, np.empty((0, 4))
        for index, tag in enumerate(self._tags):
            tag.set_visible(True)
            if self._ax.bbox.contains(*dots[index]):
                waiting[index] = tag.get_window_extent(renderer).size
            tag.set_visible(False)
        # Every name tries the near places before any takes a far one.
        for reach in REACHES:
            offsets = reach * SIDES / np.hypot(*SIDES.T)[:, None]
            for index, size in list(waiting.items()):
                anchors = dots[index] + pixels * offsets
                corners = anchors + (SIDES - 1) * size / 2
                boxes = np.hstack([corners, corners + size])
                # A line is a row of boxes without size, and may cross dots but no name.
                lines = np.tile(
                    np.linspace(dots[index], anchors, int(reach) // 3, endpoint=False), 2
                )
                clear = self._are_free(lines.reshape(-1, 4), names_taken).reshape(-1, len(SIDES))
                if not len(
                    free := np.flatnonzero(self._are_free(boxes, taken) & clear.all(axis=0))
                ):
                    continue
                side, (right, up) = free[0], SIDES[free[0]]
                self._tags[index].set(
                    visible=True, position=offsets[side], ha=ACROSS[right], va=UP[up]
                )
                taken = np.vstack([taken, boxes[side]])
                names_taken = np.vstack([names_taken, boxes[side]])
                del waiting[index]
                if reach > REACHES[0]:
                    taken = np.vstack([taken, lines[:, side]])
                    line = Line2D(*np.transpose([dots[index], anchors[side]]), color=MUTED)
                    line.set(linewidth=0.5, transform=IdentityTransform())
                    line.draw(renderer)

    def _are_free(self, boxes: Floats, taken: Floats) -> np.ndarray:
        """Boxes are rows of left, bottom, right and top."""
        low, high, room = boxes[:, None, :2], boxes[:, None, 2:], self._ax.bbox
        overlaps = np.any(((low < taken[:, 2:]) & (high > taken[:, :2])).all(axis=2), axis=1)
        return ~overlaps & ((low >= room.p0) & (high <= room.p1)).all(axis=(1, 2))
