"""Users' text and numbers, made ready to show in a terminal, a page or a picture."""

import math
import re
import statistics
import textwrap
import unicodedata
from collections.abc import Sequence

NAME_LETTERS = 32
#: Invisible, but part of the spelling in Persian and in Indian scripts.
JOINERS = "\u200c\u200d"


def shorten(text: object, most: int = NAME_LETTERS) -> str:
    """One printable line. The middle goes, since long names often differ only at one end.

    >>> shorten("European Union (27 countries)", 22)
    'European…countries)'
    """
    line = _one_line(text)
    most = _letters_within(most, line)
    if len(line) <= most:
        return line
    head, tail = line[: most // 2], line[most // 2 + 1 - most :]
    # Cut between words, if that costs few letters.
    head = re.sub(r" \S{0,5}$", "", head) if line[len(head)] != " " else head
    tail = re.sub(r"^\S{0,5} ", "", tail) if line[-len(tail) - 1] != " " else tail
    return f"{head}…{tail}"


def opening(text: str, most: int) -> str:
    """The start of a text as one printable line, which ends after a word if that costs little.

    >>> opening("Prose is known by its start", 20)
    'Prose is known by…'
    """
    line = _one_line(text[: 20 * most])
    most = _letters_within(most, line)
    return line if len(line) <= most else re.sub(r" \S{0,12}$", "", line[:most]) + "…"


def _one_line(text: object) -> str:
    return "".join(c for c in " ".join(str(text).split()) if c.isprintable() or c in JOINERS)


def wrap(text: object, width: int, most_lines: int = 2) -> str:
    line = shorten(text, (width - 8) * most_lines)
    return textwrap.fill(line, _letters_within(width, line))


def _letters_within(width: int, line: str) -> int:
    """How many of this line's letters fit the width of so many Latin ones. Chinese take two."""
    n_wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in line)
    return width * len(line) // (len(line) + n_wide) if n_wide else width


def natural_order(text: str) -> list[int | str]:
    """A key that sorts numbers by their value, so that ``15-24K`` comes before ``100-124K``."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]{1,99})", text))]


def numbers(values: Sequence[float], spread: float = 0) -> list[str]:
    """The values in one format, which shows a tenth of `spread`, three digits of the largest, and
    two of a typical one. NaN is a dash.

    >>> numbers([0.41, 0.9, 61.5]), numbers([2010.26, 2011], spread=0.5), numbers([3e-9, 0])
    (['0.41', '0.90', '61.50'], ['2,010.26', '2,011.00'], ['3.00e-09', '0.00e+00'])
    """
    spread = spread if math.isfinite(spread) else 0
    values = [0.0 if abs(value) <= 1e-9 * spread else value for value in values]
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    if not sizes:
        return ["0" if value == 0 else "-" for value in values]
    largest, typical = (math.floor(math.log10(pick(sizes))) for pick in (max, statistics.median))
    decimals = max(2 - largest, 1 - typical)
    if spread > 0:
        fine = 1 - math.floor(math.log10(spread))
        decimals = min(max(decimals, fine), fine + (1 if len(values) == 1 else 2), 14 - largest)
    if 1e-4 <= max(*sizes, spread) < 1e12:
        form = f"z,.{max(decimals, 0)}f"
    else:
        form = f".{max(decimals + largest, 2)}e"
    return [format(value, form) if math.isfinite(value) else "-" for value in values]


def percent(share: float) -> str:
    """A whole percentage that never rounds to all or nothing.

    >>> percent(0.417), percent(0.002), percent(0.999), percent(1)
    ('42%', '<1%', '>99%', '100%')
    """
    if math.isnan(share):
        return "-"
    if 0 < share < 0.005 + 1e-9:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"
