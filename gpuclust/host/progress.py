"""A progress bar on standard error, which appears only once a job has proved long."""

import sys
import time
from types import TracebackType
from typing import Any

PATIENCE = 2.0  # seconds


class Progress:
    """Shows on a terminal after `PATIENCE` seconds, or anywhere at once if `verbose`."""

    def __init__(self, verbose: bool | int = False) -> None:
        self._verbose = bool(verbose)
        wanted = verbose or (sys.stderr is not None and sys.stderr.isatty())
        self._show_from = time.monotonic() + PATIENCE * (not verbose) if wanted else None
        self._bar: Any = None

    def __call__(self, stage: str, done: float, total: float) -> None:
        if self._show_from is None or time.monotonic() < self._show_from:
            return
        if self._bar is None:
            self._bar = _start_bar(keep=self._verbose)
        self._bar.update(self._bar.task_ids[0], description=stage, completed=done, total=total)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.stop()


def _start_bar(keep: bool) -> Any:
    from rich import console, progress

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    bar = progress.Progress(
        "{task.description}",
        *columns,
        console=console.Console(stderr=True),
        transient=not keep,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("")
    bar.start()
    return bar


def silent(stage: str, done: float, total: float) -> None:
    """In place of a `Progress`."""
