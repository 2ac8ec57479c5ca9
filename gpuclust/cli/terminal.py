"""Printing: users' text stays text, and a closed pipe is no error."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator
from typing import IO

from rich.console import Console

#: Output that goes to a file or a pipe is not wrapped to a window.
PIPE_WIDTH = 120


class _Console(Console):
    def on_broken_pipe(self) -> None:
        _discard(self.file)


@contextlib.contextmanager
def until_reader_leaves(stream: IO[str]) -> Iterator[None]:
    """End the block quietly if `stream` is a pipe that was closed, as ``head`` does."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        _discard(stream)


def _discard(stream: IO[str]) -> None:
    """Send the rest nowhere. Otherwise Python's own last flush fails too."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def open_console(stderr: bool = False) -> Console:
    console = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, PIPE_WIDTH)
    return console


def printable(text: str) -> str:
    return re.sub("[\0-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def print_notes(console: Console, notes: list[str]) -> None:
    for note in notes:
        console.print(printable(note), soft_wrap=True, style="dim")


def print_warnings(console: Console, warnings: list[str]) -> None:
    for warning in warnings:
        console.print(printable(warning), soft_wrap=True, style="bold yellow")


def print_json(content: dict[str, object]) -> None:
    finite = json.loads(json.dumps(content), parse_constant=lambda _: None)  # JSON has no NaN
    with until_reader_leaves(sys.stdout):
        print(json.dumps(finite, indent=2))


def figure(value: float, digits: int = 4) -> str:
    """Rounded for reading, in exponent form only at the extremes."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"
