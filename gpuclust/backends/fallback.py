"""Carrying on when a card runs short of memory: the job starts again, with less or on the CPU.

Every attempt gives the same bits, so an attempt must leave no trace. Its random draws are taken
back, provided that their source went through `rewindable`.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import numpy as np

from gpuclust import backends
from gpuclust.backends.base import Backend

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Source = TypeVar("Source", np.random.Generator, np.random.RandomState)

#: The shares of a card's free memory that one attempt after another may plan with.
SHARES = (0.9, 0.4, 0.1)


class _AgainError(Exception):
    """Ends an attempt that another can follow."""


class _Attempts:
    """Steps down through `shares` of the card. With none left, ``"auto"`` means the CPU."""

    def __init__(self, shares: tuple[float, ...]) -> None:
        self.shares = shares
        self.rewinds: list[Callable[[], None]] = []

    def run(self, attempt: Callable[[], Result]) -> Result:
        """``attempt()``, again each time that a `guarded` card fills up."""
        outer, token = _current.get(), _current.set(self)
        try:
            while True:
                try:
                    return attempt()
                except _AgainError:
                    self.shares = self.shares[1:]
                    while self.rewinds:
                        self.rewinds.pop()()
        finally:
            _current.reset(token)
            if outer:
                outer.rewinds += self.rewinds
            self.rewinds = []


_current = contextvars.ContextVar[_Attempts | None]("attempts", default=None)


class Fallback:
    """For a job that can stream its rows, and so plan by its share of the card."""

    def __init__(self, device: str, backend: Backend) -> None:
        self._device, self._backend, self._attempts = device, backend, _Attempts(SHARES)

    def run(self, attempt: Callable[[Backend, float], Result]) -> Result:
        """``attempt(backend, share)``. A later run starts where the last one ended up."""

        def with_share() -> Result:
            with guarded(self._backend, self._device) as backend:
                return attempt(backend, (self._attempts.shares or (1.0,))[0])

        return self._attempts.run(with_share)


def moves_to_cpu(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a call that holds all its rows under `use_backend`: the whole card, or else the CPU."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return _Attempts((1.0,)).run(functools.partial(function, *arguments, **options))

    return call


def guarded(backend: Backend, device: str) -> contextlib.AbstractContextManager[Backend]:
    """The back end that `device` chose, made current; or the CPU, if that has proved too small."""
    if backend.on_host:
        return contextlib.nullcontext(backend)
    attempts = _current.get()
    if attempts and not attempts.shares and device == "auto":
        return contextlib.nullcontext(backends.cpu_backend())
    return _on_card(backend, bool(attempts and (device == "auto" or attempts.shares[1:])))


@contextlib.contextmanager
def _on_card(backend: Backend, can_repeat: bool) -> Iterator[Backend]:
    try:
        with backend.active():
            yield backend
    except Exception as error:
        if not backend.ran_short(error):
            raise
        if can_repeat:
            raise _AgainError from None
        raise MemoryError(
            f"{backend.name} has too little free memory for this job ({error}); "
            "with device='auto' it would move to the CPU"
        ) from None


def rewindable(source: Source) -> Source:
    """`source`, which goes back to its present state if the job starts again."""
    if attempts := _current.get():
        if isinstance(source, np.random.Generator):
            bits = source.bit_generator
            attempts.rewinds.append(functools.partial(setattr, bits, "state", bits.state))
        else:
            state = source.get_state(legacy=False)
            attempts.rewinds.append(functools.partial(source.set_state, state))
    return source
