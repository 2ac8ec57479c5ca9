"""A progress bar on standard error, which appears only once a job has proved long.

A public function opens ``with Progress(verbose):``. Code at any depth below it calls `report`, or
loops over `steps`, and needs no parameter for that. Long `threads.parallel` loops report unasked.
"""

import contextlib
import contextvars
import math
import sys
import time
from collections.abc import Collection, Iterator
from typing import IO, TYPE_CHECKING, TypeVar, cast

if TYPE_CHECKING:
    import rich.progress

Item = TypeVar("Item")
PATIENCE = 2.0  # seconds


class Progress:
    """Shows on a terminal after `PATIENCE` seconds, or anywhere at once if `verbose`.

    Jobs within a job share its bar and its clock. The bar shows the outermost of them that has
    reported within the last `PATIENCE` seconds.
    """

    def __init__(self, verbose: bool | int = False) -> None:
        outer = _current.get()
        self._depth: int = outer._depth + 1 if outer else 0
        self._bar: _Bar | None = outer._bar if outer else None
        self._owns_bar = self._bar is None and (bool(verbose) or _Stderr().isatty())
        if self._owns_bar:
            self._bar = _Bar(bool(verbose))

    def __call__(self, stage: str, done: float, total: float, inner: bool = False) -> None:
        if self._bar is not None:
            self._bar.show(self._depth + 0.5 * inner, stage, done, total)

    def __enter__(self) -> "Progress":
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)
        if self._owns_bar and self._bar is not None and self._bar.display is not None:
            self._bar.display.stop()


_current = contextvars.ContextVar[Progress | None]("progress", default=None)


def report(stage: str, done: float, total: float, inner: bool = False) -> None:
    """Tell this thread's open `Progress`, if any. An `inner` loop yields to the one around it."""
    if (progress := _current.get()) is not None:
        progress(stage, done, total, inner)


def steps(items: Collection[Item], stage: str, inner: bool = False) -> Iterator[Item]:
    """Iterate over `items`, and `report` each one once it is done."""
    for done, item in enumerate(items, 1):
        yield item
        report(stage, done, len(items), inner)


class _Bar:
    def __init__(self, verbose: bool) -> None:
        self._keep, self._show_from = verbose, time.monotonic() + PATIENCE * (not verbose)
        self._depth, self._reported_at = math.inf, 0.0
        self.display: rich.progress.Progress | None = None

    def show(self, depth: float, stage: str, done: float, total: float) -> None:
        now = time.monotonic()
        if depth > self._depth and now < self._reported_at + PATIENCE:
            return
        self._depth, self._reported_at = depth, now
        if now >= self._show_from:
            display = self.display = self.display or self._start()
            display.update(display.task_ids[0], description=stage, completed=done, total=total)

    def _start(self) -> "rich.progress.Progress":
        from rich import console, progress

        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
        display = progress.Progress(
            "{task.description}",
            *columns,
            console=console.Console(file=cast(IO[str], _Stderr())),
            transient=not self._keep,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        display.add_task("")
        display.start()
        return display


class _Stderr:
    """Standard error. If it is absent, partial or closed, the job goes on."""

    def __init__(self) -> None:
        self.encoding = getattr(sys.stderr, "encoding", None)

    def write(self, text: str) -> None:
        self._call("write", text)

    def flush(self) -> None:
        self._call("flush")

    def isatty(self) -> bool:
        return bool(self._call("isatty"))

    def _call(self, method: str, *arguments: str) -> object:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            return getattr(sys.stderr, method)(*arguments)
        return None
