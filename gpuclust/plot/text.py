"""Users' text and numbers, made ready to draw."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import Any

import pandas as pd

#: Keywords under which Matplotlib draws a string as it is, dollar signs and all.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
NAME_LETTERS = 32
#: Invisible, but part of the spelling in Persian and in Indian scripts.
JOINERS = "\u200c\u200d"
#: A picture names its rows if there are no more than this.
MOST_NAMED = 60


def shorten(text: object, most: int = NAME_LETTERS) -> str:
    """One printable line. The middle goes, since long names often differ only at one end.

    >>> shorten("European Union (27 countries)", 22)
    'European…countries)'
    """
    line = "".join(c for c in " ".join(str(text).split()) if c.isprintable() or c in JOINERS)
    most = _letters_within(most, line)
    if len(line) <= most:
        return line
    head, tail = line[: most // 2], line[most // 2 + 1 - most :]
    # Cut between words, if that costs few letters.
    head = re.sub(r" \S{0,5}$", "", head) if line[len(head)] != " " else head
    tail = re.sub(r"^\S{0,5} ", "", tail) if line[-len(tail) - 1] != " " else tail
    return f"{head}…{tail}"


def wrap(text: object, width: int, most_lines: int = 2) -> str:
    line = shorten(text, (width - 8) * most_lines)
    return textwrap.fill(line, _letters_within(width, line))


def _letters_within(width: int, line: str) -> int:
    """How many of this line's letters fit the width of so many Latin ones. Chinese take two."""
    n_wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in line)
    return width * len(line) // (len(line) + n_wide) if n_wide else width


def number(value: float, spread: float = 0) -> str:
    """Three digits or more: enough to show a tenth of `spread`, however large the value.

    >>> number(0.012345), number(1234567.8), number(2010.26, spread=0.5), number(3e-9)
    ('0.0123', '1,234,568', '2,010.26', '3.00e−09')
    """
    if not math.isfinite(value):
        return "–"
    if abs(value) <= 1e-9 * spread:
        return "0"
    size = math.floor(math.log10(abs(value)))
    decimals = 2 - size
    if spread > 0:
        fine = 1 - math.floor(math.log10(spread))
        decimals = min(max(decimals, fine), fine + 1, 14 - size)
    if 1e-4 <= max(abs(value), spread) < 1e12:
        decimals = max(decimals, 0)
        text = f"{round(value, decimals) + 0.0:,.{decimals}f}"
    else:
        text = f"{value:.{max(decimals + size, 2)}e}"
    return text.replace("-", "−")


def row_names(names: Sequence[object] | None, X: object, n_rows: int) -> Sequence[object] | None:
    """`names`, or else a data frame's index unless that only counts rows."""
    if names is None:
        if isinstance(X, pd.DataFrame | pd.Series) and X.index.dtype.kind not in "iu":
            return X.index
        return None
    if len(names) != n_rows:
        raise ValueError(f"there are {len(names):,} names for {n_rows:,} rows")
    if isinstance(names, pd.Series):
        return names.array  # by position, not by index
    return names if hasattr(names, "__getitem__") else list(names)


def column_names(names: Sequence[object] | None, X: object, n_features: int) -> list[str]:
    """`names`, or else a data frame's columns, or else numbers."""
    if names is None:
        names = getattr(X, "columns", [f"feature {j}" for j in range(n_features)])
    if len(names) != n_features:
        raise ValueError(f"there are {len(names):,} feature_names for {n_features:,} features")
    return [str(name) for name in names]
