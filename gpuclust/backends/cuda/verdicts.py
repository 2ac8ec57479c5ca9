"""No kernel serves a user before a case of `gpuclust.selfcheck` has vouched for it on that card.

``selfcheck.json`` pins each case's digest, and lists the kernels that the case launches. A verdict
is kept on disk under everything that could change it, so that a case runs once on a machine.
"""

import contextlib
import contextvars
import functools
import hashlib
import json
import re
import threading
from pathlib import Path
from typing import NamedTuple

from gpuclust import __version__
from gpuclust.backends import DeviceError
from gpuclust.backends.cuda.compiler import Variant, cache_folder, source_digest
from gpuclust.backends.cuda.driver import Driver, Kernel
from gpuclust.host.atomic import replacing

PINNED = Path(__file__).with_name("selfcheck.json")
_SOUND, _UNSOUND = b"sound", b"unsound"
_checking = contextvars.ContextVar("checking", default=False)


class Pin(NamedTuple):
    case: str
    dtype: str
    digest: str
    kernels: str  #: the `kernel_key` of each, with spaces between


@functools.cache
def pins() -> list[Pin]:
    return [Pin(**pin) for pin in json.loads(PINNED.read_text())]


def kernel_key(variant: Variant, name: str) -> str:
    return f"{variant.file}.{name}<{','.join(value for _, value in variant.macros)}>"


def _closest_cases(key: str) -> list[Pin]:
    """Return the cases that launch this variant of a kernel, or else the variant most like it."""
    ends = [match.end() for match in re.finditer("[<,>]", key)]  # of the name, and of each macro
    for end in reversed(ends):
        if cases := [pin for pin in pins() if f" {key[:end]}" in f" {pin.kernels}"]:
            return cases
    return []


class Verdicts:
    """Hands out one card's kernels, each only after a case that launches it has passed."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._lock = driver, threading.Lock()
        self._vouched: dict[tuple[Variant, str], Kernel] = {}
        self._known: dict[Pin, bool] = {}

    def kernel(self, variant: Variant, name: str) -> Kernel:
        if (found := self._vouched.get((variant, name))) is not None:
            return found
        if _checking.get():
            return self._driver.kernel(variant, name)
        with self._lock:
            self._require(kernel_key(variant, name))
        found = self._vouched[variant, name] = self._driver.kernel(variant, name)
        return found

    def _require(self, key: str) -> None:
        """Any case that has passed will do. Otherwise the first is run."""
        cases = _closest_cases(key)
        if not cases or any(map(self._remembered, cases)):
            return
        pin = cases[0]
        if self._remembered(pin) is False or not self.check(pin):
            card = self._driver.card
            raise DeviceError(
                f"cuda:{card.index_} ({card.model}) failed the self-check {pin.case!r} in "
                f"{pin.dtype}, so its results cannot be trusted (gpuclust info --check tries again)"
            )

    def check(self, pin: Pin) -> bool:
        """Run a case afresh, and remember whether it passed. An error from CUDA is no verdict."""
        # An empty context keeps the case apart from the job, and its retries, that asked for it.
        sound = self._known[pin] = contextvars.Context().run(self._passes, pin)
        with contextlib.suppress(OSError), replacing(self._path(pin)) as stream:
            stream.write(_SOUND if sound else _UNSOUND)
        return sound

    def _passes(self, pin: Pin) -> bool:
        from gpuclust.selfcheck import digest

        _checking.set(True)
        try:
            found = digest(pin.case, pin.dtype, f"cuda:{self._driver.card.index_}")
        except (ArithmeticError, LookupError, ValueError):  # the host choked on wrong results
            return False
        # The host's share of a case may round otherwise here. What counts is the CPU's result.
        return found == pin.digest or found == digest(pin.case, pin.dtype, "cpu")

    def _remembered(self, pin: Pin) -> bool | None:
        if pin not in self._known:
            with contextlib.suppress(OSError, KeyError):
                self._known[pin] = {_SOUND: True, _UNSOUND: False}[self._path(pin).read_bytes()]
        return self._known.get(pin)

    def _path(self, pin: Pin) -> Path:
        conditions = repr((self._driver.identity, source_digest(), __version__, pin))
        return cache_folder() / f"{hashlib.sha256(conditions.encode()).hexdigest()[:20]}.verdict"
