"""Showing users' text as text: no markup, emoji codes or control characters."""

import json
import math
import re

from rich.console import Console

#: Output that goes to a file or a pipe is not wrapped to a window.
PIPE_WIDTH = 120


def open_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, PIPE_WIDTH)
    return console


def printable(text: str) -> str:
    return re.sub("[\0-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def print_notes(console: Console, notes: list[str]) -> None:
    for note in notes:
        console.print(printable(note), soft_wrap=True, style="dim")


def print_json(content: dict[str, object]) -> None:
    print(json.dumps(_finite(content), indent=2, allow_nan=False))


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def figure(value: float, digits: int = 4) -> str:
    """Rounded for reading, in exponent form only at the extremes."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"
