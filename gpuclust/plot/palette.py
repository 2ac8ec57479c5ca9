"""The colour of each cluster, and the greys around them."""

import numpy as np
from matplotlib.colors import hsv_to_rgb, to_hex, to_rgba_array

from gpuclust.host.types import Integers

INK, MUTED, RULE, FAINT = "#1f2933", "#616e7c", "#b8c0c9", "#e8ebef"

#: Neighbours in this list differ in lightness as well as hue, for colour-blind readers.
FIRST_COLOURS = to_rgba_array(
    [
        *("#2a6fbb", "#f0922b", "#35b690", "#c9364a", "#8e6bc9", "#56bfe6"),
        *("#8a5a2b", "#ec8fc3", "#a8b820", "#1d3f66", "#e3c231", "#0f6357"),
    ]
)[:, :3]
UNLABELLED = to_rgba_array("#9aa5b1")[0, :3]
#: Steps of this share of the hue circle keep any run of numbers far apart.
GOLDEN_TURN = (3 - 5**0.5) / 2


def rgb(numbers: Integers) -> np.ndarray:
    """Red, green and blue for each cluster number."""
    numbers = np.asarray(numbers, np.int64)
    hue = numbers % 2**20 * GOLDEN_TURN % 1
    saturation, value = 0.42 + 0.26 * (numbers % 2), 0.56 + 0.14 * (numbers % 3)
    colours = hsv_to_rgb(np.column_stack([hue, saturation, value]))
    listed = (numbers >= 0) & (numbers < len(FIRST_COLOURS))
    colours[listed] = FIRST_COLOURS[numbers[listed]]
    colours[numbers < 0] = UNLABELLED
    return colours


def color(label: int) -> str:
    """The colour of a cluster in every picture and in the report. Negative labels are grey.

    Labels that are not whole numbers take the colours of 0, 1, 2, ... in sorted order.

    >>> color(0)
    '#2a6fbb'
    """
    return to_hex(tuple(rgb(np.array([label]))[0]))


def text_color(background: str | np.ndarray) -> str:
    """White or ink, whichever reads better on `background`."""
    luminance = to_rgba_array(background)[0, :3] ** 2.2 @ [0.2126, 0.7152, 0.0722]
    return "white" if luminance < 0.22 else INK
