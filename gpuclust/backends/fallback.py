"""The one way to run a job on a card: start it again if the card fills up or fails.

A function that uses a card is decorated with `moves_to_cpu` and takes its back end from
`use_backend`. When the card's memory runs out, a job that streams its rows starts again with a
smaller `card_share`. After that, or after a `DeviceError`, ``device="auto"`` moves to the CPU.

Every attempt gives the same bits, so an attempt must leave no trace. Its random draws are taken
back, provided that their source went through `rewindable`.
"""

import contextlib
import contextvars
import functools
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar, cast

import numpy as np

from gpuclust import backends
from gpuclust.backends.base import Backend

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Source = TypeVar("Source", np.random.Generator, np.random.RandomState)

#: The shares of a card's free memory that one attempt after another may plan with.
SHARES = (0.9, 0.4, 0.1)
CALLER_LEVEL = 4  #: the `stacklevel` that makes a `moves_to_cpu` function warn its caller


class _RetryError(Exception):
    """Ends an attempt that another can follow."""


class Attempts:
    """A job's way down through `SHARES` to the CPU. A later `run` starts where the last ended."""

    def __init__(self) -> None:
        self.shares: tuple[float, ...] = SHARES  #: with none left, ``"auto"`` means the CPU
        self.rewinds: list[Callable[[], None]] = []
        self.kept: dict[str, object] = {}  #: see `across_attempts`

    def run(self, attempt: Callable[[], Result]) -> Result:
        """Return ``attempt()``, which is called again each time that a `guarded` card gives out."""
        outer, token = _current.get(), _current.set(self)
        try:
            while True:
                try:
                    return attempt()
                except _RetryError as retry:
                    traceback.clear_frames(retry.__traceback__)  # they hold arrays on the card
                    while self.rewinds:
                        self.rewinds.pop()()
        finally:
            _current.reset(token)
            if outer:
                outer.rewinds += self.rewinds
            self.rewinds = []


_current = contextvars.ContextVar[Attempts | None]("attempts", default=None)


def moves_to_cpu(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run each call of `function` as `Attempts`. It must have no side effects before it ends."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return Attempts().run(functools.partial(function, *arguments, **options))

    return call


def card_share() -> float:
    """The share of its card's free memory that the running attempt may plan with."""
    attempts = _current.get()
    return attempts.shares[0] if attempts and attempts.shares else SHARES[0]


@contextlib.contextmanager
def guarded(backend: Backend, device: str, streams: bool = False) -> Iterator[Backend]:
    """Make `backend` current and yield it, or yield the CPU if the job has given up its card."""
    attempts = _current.get()
    if backend.on_host or (attempts and not attempts.shares):
        yield backend if backend.on_host else backends.cpu_backend()
        return
    try:
        with backend.active():
            yield backend
    except Exception as error:
        if backend.ran_short(error):
            left = attempts.shares[1:] if attempts and streams else ()
            if not (attempts and (left or device == "auto")):
                raise MemoryError(
                    f"{backend.name} has too little free memory for this job ({error}); "
                    "with device='auto' it would move to the CPU"
                ) from None
            attempts.shares = left
        elif attempts and device == "auto" and isinstance(error, backends.DeviceError):
            warn_of_fault(str(error))
            attempts.shares = ()
        else:
            raise
        raise _RetryError from None


def across_attempts(name: str, make: Callable[[], Result]) -> Result:
    """Return ``make()``, which only the first attempt of the running `moves_to_cpu` call calls."""
    kept = attempts.kept if (attempts := _current.get()) else {}
    if name not in kept:
        kept[name] = make()
    return cast(Result, kept[name])


@functools.cache
def warn_of_fault(fault: str) -> None:
    """Say, once in a process, why ``"auto"`` has left a card."""
    warnings.warn(f"{fault}; using the CPU instead", RuntimeWarning, stacklevel=1)


def rewindable(source: Source) -> Source:
    """Return `source`, which goes back to its present state if the job starts again."""
    if attempts := _current.get():
        if isinstance(source, np.random.Generator):
            bits = source.bit_generator
            attempts.rewinds.append(functools.partial(setattr, bits, "state", bits.state))
        else:
            state = source.get_state(legacy=False)
            attempts.rewinds.append(functools.partial(source.set_state, state))
    return source
