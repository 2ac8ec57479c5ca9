"""Reading a report without a browser."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from tests.data import blobs

#: Markup, template syntax, mathematics, quotes and other scripts.
AWKWARD = [
    "<script>document.title='ran'</script>",
    '"><img src=x>&amp;',
    "{{ 7 * 7 }}",
    "$5 to $9 ^_",
    "_東京 שלום",
]


def shops(n_rows=36, n_features=3, n_clusters=3, spread=1.0):
    X, _ = blobs(n_rows, n_features, n_clusters, spread=spread)
    frame = pd.DataFrame(X, columns=[f"measure {j}" for j in range(n_features)])
    frame.insert(0, "shop", np.char.add("shop ", np.arange(n_rows).astype(str)))
    return frame


def parse(html):
    """The page's body as a tree. It parses only if every tag is closed and all text is escaped."""
    body = html[html.index("<body") : html.index("</html>")]
    body = re.sub("<style>.*?</style>", "", body, flags=re.DOTALL)
    return ElementTree.fromstring(re.sub(r"(<img [^>]*)>", r"\1/>", body))


def text(element):
    return " ".join("".join(element.itertext()).split())


def listed(card, kind):
    return [name.text for name in card.findall(f".//ul[@class='names {kind}']/li/bdi")]


def pictures(page):
    """Each picture's SVG source, by its title."""
    return {
        image.get("alt"): base64.b64decode(image.get("src").split(",")[1]).decode()
        for image in page.iter("img")
    }
