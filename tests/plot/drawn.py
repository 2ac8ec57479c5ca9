"""Reading back what a picture shows."""

import io
from xml.etree import ElementTree

import numpy as np
from matplotlib import rc_context
from matplotlib.colors import to_hex
from matplotlib.text import Text

#: Mathematics that does not parse and that does, a hidden legend entry, and markup.
AWKWARD = ["$5 to $9 ^_", "$x^2$", "_private", "<b>&amp;", "50% \\alpha"]


def written(ax):
    """The lines of text in the finished picture."""
    svg = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    texts = ElementTree.fromstring(svg.getvalue()).iter("{http://www.w3.org/2000/svg}text")
    return [text.text for text in texts]


def prose(ax):
    return " ".join(" ".join(text.get_text() for text in ax.findobj(Text)).split())


def hexes(colours):
    return [to_hex(colour) for colour in colours]


def row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def dots(collection):
    """The colour at each place of a scatter."""
    places = map(tuple, np.asarray(collection.get_offsets()).tolist())
    return dict(zip(places, hexes(collection.get_facecolors()), strict=True))


def pixel(image, x, y):
    left, right, bottom, top = image.get_extent()
    up, across = image.get_array().shape[:2]
    row, column = int((y - bottom) / (top - bottom) * up), int((x - left) / (right - left) * across)
    return np.asarray(image.get_array()[row, column])
